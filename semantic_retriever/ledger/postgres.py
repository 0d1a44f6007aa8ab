"""The ledger in PostgreSQL. Nothing here outlasts a transaction, so PgBouncer may sit between."""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any, TypeVar
from urllib.parse import parse_qsl

from semantic_retriever.errors import StorageError, brief, needs_extra
from semantic_retriever.ledger.database import Connection, Database, Mode
from semantic_retriever.ledger.schema import AMONG, EACH, INDEXES, TABLES
from semantic_retriever.locks import WAIT_SECONDS, Gate, wait_for

T = TypeVar("T")

SCHEME = re.compile(r"postgres(ql)?(\+\w+)?://", re.IGNORECASE)
BAD_URL = (
    "database_url must look like postgresql://user:password@host/database, "
    "with special characters percent-encoded."
)

_PATIENCE = {"connect_timeout": "10", "keepalives_idle": "30", "tcp_user_timeout": "30000"}
# Every statement has an index to use, also for each joined row, whatever the planner estimates.
# A scan that is turned off counts as so costly that PostgreSQL would compile the statement.
_SETTINGS = f"""SET LOCAL statement_timeout = '{WAIT_SECONDS}s'; SET LOCAL enable_seqscan = off;
    SET LOCAL enable_bitmapscan = off; SET LOCAL jit = off;
    SET LOCAL enable_hashjoin = off; SET LOCAL enable_mergejoin = off"""
_LIST = "translate(?, '[]', '{}')::bigint[]"
# As a subquery, the list is read once for the statement, and the planner takes it for a short one.
_AMONG, _EACH = f"= ANY((SELECT {_LIST})::bigint[])", f"unnest({_LIST}) AS value"
_LIVE_ROWS = " WHERE deleted IS NULL"
_LOCK = "SELECT {}(hashtext('{}'), hashtext(current_schema()))"
_BEGIN = {
    "read": "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {settings}",
    "write": "BEGIN ISOLATION LEVEL READ COMMITTED; {settings};"
    + _LOCK.format("pg_advisory_xact_lock_shared", "semantic-retriever"),
    "exclusive": "BEGIN ISOLATION LEVEL READ COMMITTED; {settings};"
    + _LOCK.format("pg_advisory_xact_lock", "semantic-retriever"),
}
_SCHEMA = "SELECT current_schema(), quote_ident(current_schema()), current_setting('search_path')"
_EXISTS = "SELECT 1 FROM pg_tables WHERE schemaname = current_schema() AND tablename = 'sr_state'"


class Postgres(Database):
    for_update = "FOR UPDATE"
    remote = True

    def __init__(self, url: str, max_connections: int) -> None:
        try:
            import psycopg
        except ImportError as error:
            raise StorageError(needs_extra("PostgreSQL", "postgres")) from error
        super().__init__()
        self.error = psycopg.Error
        parameters = _parameters(url)
        self._open = partial(psycopg.connect, **parameters, autocommit=True, prepare_threshold=None)
        self._max_connections = max_connections
        self._settings = _SETTINGS
        self._make_gates()

    def run(self, mode: Mode, work: Callable[[Connection], T]) -> T:
        begin = _BEGIN[mode].format(settings=self._settings)
        transaction = partial(self._connections.run, partial(self._transaction, begin, work))
        return transaction() if mode == "read" else self._writers.run(transaction)

    def alone(self, name: str, work: Callable[[], T]) -> T:
        results: list[T] = []

        def attempt(connection: Connection) -> bool:
            lock = _LOCK.format("pg_try_advisory_xact_lock", f"semantic-retriever {name}")
            if connection.execute(lock).fetchone()[0]:
                results.append(work())
            return bool(results)

        holding = partial(self._transaction, f"BEGIN; {self._settings}", attempt)
        wait_for(partial(self._connections.run, holding), f"the {name} lock")
        return results[0]

    def exists(self) -> bool:
        return self.run("read", self._exists)

    def create(self, work: Callable[[Connection], None]) -> None:
        self.run("exclusive", lambda db: None if db.execute(_EXISTS).fetchall() else work(db))

    def adapt_tables(self, connection: Connection) -> None:
        """Make every plan depend on the size of a table alone, and not on the last ANALYZE.

        A tenant that is newer than the statistics seems to have one row, so the planner would read
        all of its rows to find any. So would it through an index that it takes to be nearly empty.
        """
        for index in INDEXES:
            if index.endswith(_LIVE_ROWS):
                connection.execute(f"DROP INDEX {index.split()[0]}")
        for table in ("sr_documents", "sr_edits", "sr_edited", "sr_passages"):
            # Setting a column's type, even to the one that it has, removes its statistics.
            columns = re.findall(r"(\w+) BIGINT", TABLES[table])
            changes = (
                f"ALTER {name} TYPE BIGINT, ALTER {name} SET STATISTICS 0" for name in columns
            )
            connection.execute(f"ALTER TABLE {table} {', '.join(changes)}")
        for index in INDEXES:
            connection.execute(f"CREATE INDEX IF NOT EXISTS {index.removesuffix(_LIVE_ROWS)}")

    def erase(self, *, rewrite: bool) -> None:
        # VACUUM FULL would stop every machine's searches, and still leave the write-ahead log.
        if rewrite:
            vacuum = f"VACUUM {', '.join(f'{self._schema}.{table}' for table in TABLES)}"
            self._connections.run(partial(self._transaction, None, lambda db: db.execute(vacuum)))
            self.run("write", lambda db: db.execute("UPDATE sr_state SET moved = 0"))

    def after_fork(self) -> None:
        super().after_fork()
        self._make_gates()

    def _make_gates(self) -> None:
        self._connections = Gate(self._max_connections, "a free connection")
        # Writers may wait long for a row's lock, so they leave half of the pool to searches.
        self._writers = Gate(self._max_connections // 2, "a free connection to write with")

    def _exists(self, connection: Connection) -> bool:
        """Also fixes the schema, so that no later statement finds another schema's tables."""
        schema, quoted, search_path = connection.execute(_SCHEMA).fetchone()
        names = [name.strip(' "').lower() for name in search_path.split(",")]
        first, *later = [name for name in names if name != "$user"] or [""]
        if schema is None or (schema.lower() != first and schema.lower() in later):
            raise StorageError(
                f"The schema {brief(first)}, which comes first in search_path, does not exist or "
                "may not be used. Create it, so that it can hold an index of its own."
            )
        self._schema = quoted
        self._settings = f"{_SETTINGS}; SET LOCAL search_path = {quoted}"
        return bool(connection.execute(_EXISTS).fetchall())

    def _connect(self) -> Connection:
        return _Connection(self._open())


class _Connection:
    def __init__(self, connection: Any) -> None:
        self._connection = connection
        self.rollback, self.close = connection.rollback, connection.close

    def execute(self, statement: str, parameters: Sequence[Any] = (), /) -> Any:
        if not parameters:
            return self._connection.execute(statement)
        return self._connection.execute(_translated(statement), parameters, binary=True)

    def executemany(self, statement: str, rows: Iterable[Sequence[Any]], /) -> None:
        self._connection.cursor().executemany(_translated(statement), rows)


@lru_cache
def _translated(statement: str) -> str:
    return statement.replace(AMONG, _AMONG).replace(EACH, _EACH).replace("?", "%s")


def _parameters(url: str) -> dict[str, Any]:
    """libpq reads the URL, which may list several hosts. Its own errors would quote the URL."""
    import psycopg

    location, _, query = SCHEME.sub("postgresql://", url, count=1).partition("?")
    with suppress(psycopg.Error, ValueError):
        given = psycopg.conninfo.conninfo_to_dict(location)
        # A password with a bare "@", "/" or "?" would be read as part of a host, a port or the
        # database's name, and so get into errors.
        logins = (url if "password" in given else location).count("@")
        if logins <= ("user" in given or "password" in given) and re.fullmatch(
            r"[\d,]*", str(given.get("port", ""))
        ):
            return {**_PATIENCE, **given, **dict(parse_qsl(query))}
    raise StorageError(BAD_URL)
