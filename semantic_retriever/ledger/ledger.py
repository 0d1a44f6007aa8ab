"""Opening the ledger, and its transactions."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

from sqlalchemy import Connection, inspect, select
from sqlalchemy.exc import SQLAlchemyError

from semantic_retriever.errors import StorageError
from semantic_retriever.forks import ForkAware, abandon
from semantic_retriever.ledger.databases import LEDGER_FILE, database
from semantic_retriever.ledger.reader import Reader
from semantic_retriever.ledger.schema import FORMAT, state, tables
from semantic_retriever.ledger.writer import Writer
from semantic_retriever.schema.catalog import Catalog, new_token

#: SQLite files that another thread had open when this process was forked. SQLite would take the
#: parent's locks for its own here, and could lose writes.
_unsafe_files: set[Path] = set()


class Ledger(ForkAware):
    def __init__(self, folder: Path, url: str | None) -> None:
        self._database = database(folder, url)
        self._errors = (SQLAlchemyError, self._database.engine.dialect.loaded_dbapi.Error)
        self._in_use: set[object] = set()
        self._closed = False
        self._catalog = Catalog()
        super().__init__()

    def open(self, create: Callable[[], Catalog]) -> Catalog:
        """The stored catalog. A new ledger starts with the one that `create` makes."""
        try:
            with self._database.setting_up(), self._connection() as connection:
                exists = _exists(connection)
        except OSError as error:
            raise StorageError(f"The index's folder cannot be used: {error}.") from error
        if not exists:
            catalog = create()
            with self._connection() as connection:
                self._database.begin(connection, "exclusive")
                if not _exists(connection):
                    tables.create_all(connection)
                    row = {
                        "format": FORMAT,
                        "revision": catalog.revision,
                        "catalog": catalog.dump(),
                    }
                    connection.execute(state.insert(), row)
                connection.commit()
        return self.catalog()

    @property
    def latest_catalog(self) -> Catalog:
        """The catalog that the latest transaction saw. It may be out of date."""
        return self._catalog

    def catalog(self) -> Catalog:
        with self.read() as reader:
            return reader.catalog

    @contextmanager
    def read(self) -> Iterator[Reader]:
        with self._connection() as connection:
            self._database.begin(connection, "read")
            yield Reader(connection, self._catalog_at)

    @contextmanager
    def write(self, mode: Literal["write", "exclusive"] = "write") -> Iterator[Writer]:
        with self._connection() as connection:
            self._database.begin(connection, mode)
            yield Writer(connection, self._catalog_at, self._database.insert)
            connection.commit()

    def compact(self) -> None:
        """Reclaim the space of what was deleted. SQLite's files keep no trace of it."""
        with self._connection() as connection:
            self._database.compact(connection)

    def copy_to(self, folder: Path) -> None:
        """The copy appears whole or not at all."""
        if self._database.file is None:
            raise StorageError("Back up a PostgreSQL ledger with pg_dump.")
        with TemporaryDirectory(prefix="unfinished-", dir=folder) as scratch:
            file = Path(scratch, LEDGER_FILE)
            with self._connection() as connection:
                connection.exec_driver_sql("VACUUM INTO ?", (str(file),))
            # Chroma moves on after this, so a restored copy must not take up its collections.
            with closing(Ledger(file.parent, None)) as copy:
                copy.start_generation()
            file.rename(folder / LEDGER_FILE)

    def start_generation(self) -> None:
        """Have every handle give up its Chroma collections, and build new ones."""
        with self.write("exclusive") as writer:
            writer.save_catalog(replace(writer.catalog, generation=new_token()))

    def close(self) -> None:
        self._closed = True
        self._database.engine.dispose()

    def before_fork(self) -> None:
        if self._database.file:
            self._database.engine.pool.dispose()  # Closes idle connections.

    def after_fork(self) -> None:
        pool: Any = self._database.engine.pool
        if self._database.file and (self._in_use or pool.checkedin()):
            _unsafe_files.add(self._database.file)
        abandon((pool, self._in_use))
        self._in_use = set()
        self._database.engine.dispose(close=False)

    @contextmanager
    def _connection(self) -> Iterator[Connection]:
        if self._closed:
            raise StorageError("The index is closed. Open it again.")
        if self._database.file in _unsafe_files:
            raise StorageError(
                "This process was forked while another thread was using the index. "
                "Fork before starting threads, or use the 'spawn' start method."
            )
        in_use, use = self._in_use, object()
        in_use.add(use)
        try:
            with self._database.engine.connect() as connection:
                yield connection
        except self._errors as error:
            cause = str(getattr(error, "orig", error)).partition("\n")[0]
            raise StorageError(f"The ledger cannot be used: {cause}.") from None
        finally:
            in_use.discard(use)

    def _catalog_at(self, connection: Connection, revision: str) -> Catalog:
        catalog = self._catalog
        if catalog.revision != revision:
            stored_format, stored = connection.execute(
                select(state.c.format, state.c.catalog)
            ).one()
            _require_known(stored_format)
            catalog = self._catalog = Catalog.load(stored)
        return catalog


def _exists(connection: Connection) -> bool:
    if not inspect(connection).has_table(state.name):
        return False
    _require_known(connection.execute(select(state.c.format)).scalar_one())
    return True


def _require_known(stored_format: int) -> None:
    if stored_format != FORMAT:
        raise StorageError(
            f"The index has format {stored_format}, which is newer than format {FORMAT}, "
            "the one this version reads. Upgrade semantic-retriever."
        )
