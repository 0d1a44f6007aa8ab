"""What differs between SQLite and PostgreSQL: connecting, locking and compacting."""

import sqlite3
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any, Literal, Protocol

from filelock import FileLock
from sqlalchemy import URL, Connection, Engine, create_engine, event, make_url
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import ArgumentError, OperationalError

from semantic_retriever.errors import StorageError
from semantic_retriever.storage.ledger.schema import tables

#: "read" sees one snapshot. "write" runs beside other writes, and "exclusive" alone.
Mode = Literal["read", "write", "exclusive"]

LEDGER_FILE = "ledger.sqlite"

_WAIT_SECONDS = 120
_LOCK_NOT_AVAILABLE = "55P03"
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
        # This does not wait for another connection's checkpoint; it says that it was busy.
        _persist(lambda: not connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").one()[0])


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
        # Everyone queues behind a waiting VACUUM FULL, also the second connection of a search
        # that it is waiting for. PostgreSQL cannot see that deadlock, so the wait is kept short.
        connection.exec_driver_sql("SET lock_timeout = '500ms'")
        try:
            for table in tables.tables:
                _persist(partial(self._rewrite, connection, table))
        finally:
            connection.invalidate()  # The setting must not reach the pool.

    @staticmethod
    def _rewrite(connection: Connection, table: str) -> bool:
        try:
            connection.exec_driver_sql(f"VACUUM FULL {table}")
        except OperationalError as error:
            if getattr(error.orig, "sqlstate", None) != _LOCK_NOT_AVAILABLE:
                raise
            return False
        return True


def _persist(attempt: Callable[[], bool]) -> None:
    deadline = time.monotonic() + _WAIT_SECONDS
    while not attempt():
        if time.monotonic() > deadline:
            raise StorageError("A long transaction kept the ledger from compacting. Run repair().")
        time.sleep(0.1)


def database(folder: Path, url: str | None) -> Database:
    if url is None:
        return Sqlite(folder / LEDGER_FILE)
    try:
        parsed = make_url(url)
    except (ArgumentError, ValueError):
        parsed = URL.create("unknown")
    # An unescaped "@" in a password would put the rest of it into the host, and so into errors.
    leaky = "@" in f"{parsed.host}{parsed.database}" or any("@" in key for key in parsed.query)
    if parsed.get_backend_name() in ("postgresql", "postgres") and not leaky:
        with suppress(ArgumentError):
            return Postgres(parsed)
    if parsed.get_backend_name() == "sqlite" and parsed.database not in (None, "", ":memory:"):
        return Sqlite(Path(str(parsed.database)).resolve())
    raise StorageError(
        "database_url must look like postgresql://user:password@host/database, "
        "with special characters percent-encoded."
    )
