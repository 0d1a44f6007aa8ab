"""What differs between SQLite and PostgreSQL: connecting, locking and compacting."""

import sqlite3
import time
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import Any, Literal, Protocol

from filelock import FileLock
from sqlalchemy import URL, Connection, Engine, create_engine, event, make_url
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import ArgumentError

from semantic_retriever.errors import StorageError
from semantic_retriever.ledger.schema import tables

#: "read" sees one snapshot. "write" runs beside other writes, and "exclusive" alone.
Mode = Literal["read", "write", "exclusive"]

LEDGER_FILE = "ledger.sqlite"

_WAIT_SECONDS = 120
_ENGINE = {"isolation_level": "AUTOCOMMIT", "hide_parameters": True, "max_overflow": -1}


class Database(Protocol):
    engine: Engine
    insert: Any
    file: Path | None

    def setting_up(self) -> AbstractContextManager[Any]: ...

    def begin(self, connection: Connection, mode: Mode) -> None: ...

    def compact(self, connection: Connection) -> None: ...


class Sqlite:
    insert: Any = staticmethod(sqlite.insert)

    def __init__(self, file: Path) -> None:
        self.file: Path | None = file
        self.engine = create_engine(
            URL.create("sqlite", database=str(file)),
            connect_args={"timeout": _WAIT_SECONDS},
            pool_use_lifo=True,
            **_ENGINE,
        )
        event.listen(self.engine, "connect", self._configure)

    @staticmethod
    def _configure(connection: sqlite3.Connection, _: object) -> None:
        connection.executescript(
            "PRAGMA page_size=16384; PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL;"
            "PRAGMA journal_size_limit=67108864;"
        )

    def setting_up(self) -> AbstractContextManager[Any]:
        # The switch to WAL does not wait for a process that is making it too; it fails.
        return FileLock(f"{self.file}.lock", timeout=_WAIT_SECONDS)

    def begin(self, connection: Connection, mode: Mode) -> None:
        driver: Any = connection.connection.driver_connection
        driver.execute("BEGIN" if mode == "read" else "BEGIN IMMEDIATE")

    def compact(self, connection: Connection) -> None:
        connection.exec_driver_sql("VACUUM")
        # A checkpoint keeps writers out while it waits for readers, and a search that catches
        # Chroma up is both. So the wait is kept short, and tried again.
        connection.exec_driver_sql("PRAGMA busy_timeout=300")
        deadline = time.monotonic() + _WAIT_SECONDS
        try:
            while connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").one()[0]:
                if time.monotonic() > deadline:
                    raise StorageError("A long read kept the log from being erased. Run repair().")
                time.sleep(0.3)
        finally:
            connection.invalidate()  # Its short timeout must not reach the pool.


class Postgres:
    insert: Any = staticmethod(postgresql.insert)
    file: Path | None = None

    def __init__(self, url: URL) -> None:
        patience = {"connect_timeout": "10", "keepalives_idle": "30", "tcp_user_timeout": "30000"}
        url = url.set(drivername="postgresql+psycopg", query={**patience, **url.query})
        try:
            self.engine = create_engine(url, pool_pre_ping=True, **_ENGINE)
        except ImportError as error:
            raise StorageError(
                "PostgreSQL needs the extra 'postgres': install semantic-retriever[postgres]."
            ) from error

    def setting_up(self) -> AbstractContextManager[Any]:
        return nullcontext()

    def begin(self, connection: Connection, mode: Mode) -> None:
        timeout = f"SET LOCAL statement_timeout = '{_WAIT_SECONDS}s'"
        if mode == "read":
            statement = f"BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {timeout}"
        else:
            lock = "pg_advisory_xact_lock" + ("_shared" if mode == "write" else "")
            statement = (
                f"BEGIN ISOLATION LEVEL READ COMMITTED; {timeout};"
                f"SELECT {lock}(hashtext('semantic-retriever'), hashtext(current_schema()))"
            )
        driver: Any = connection.connection.driver_connection
        driver.execute(statement, prepare=False)

    def compact(self, connection: Connection) -> None:
        # VACUUM FULL would stop every machine's searches, and still leave the write-ahead log.
        connection.exec_driver_sql(f"VACUUM {', '.join(tables.tables)}")


def database(folder: Path, url: str | None) -> Database:
    if url is None:
        return Sqlite(folder / LEDGER_FILE)
    try:
        parsed = make_url(url)
    except (ArgumentError, ValueError):
        parsed = URL.create("unknown")
    # An unescaped "@" in a password would put the rest of it into the host, and so into errors.
    leaky = parsed.password is not None and str(url).split(":", 2)[-1].count("@") > 1
    if parsed.get_backend_name() in ("postgresql", "postgres") and not leaky:
        with suppress(ArgumentError):
            return Postgres(parsed)
    if parsed.get_backend_name() == "sqlite" and parsed.database not in (None, "", ":memory:"):
        return Sqlite(Path(str(parsed.database)).resolve())
    raise StorageError(
        "database_url must look like postgresql://user:password@host/database, "
        "with special characters percent-encoded."
    )
