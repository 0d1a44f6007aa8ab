"""Opening the ledger, and its transactions."""

import secrets
import shutil
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal, TypeVar

from semantic_retriever.errors import StorageError
from semantic_retriever.ledger.database import Connection, Database
from semantic_retriever.ledger.migration import migrate
from semantic_retriever.ledger.postgres import BAD_URL, SCHEME, Postgres
from semantic_retriever.ledger.reader import Reader
from semantic_retriever.ledger.rows import Tenant, damaged
from semantic_retriever.ledger.schema import CREATE, CREATE_STATE, FORMAT
from semantic_retriever.ledger.sqlite import LEDGER_FILE, Sqlite, publish
from semantic_retriever.ledger.writer import Writer
from semantic_retriever.schema.catalog import Catalog

T = TypeVar("T")

UNFINISHED_BACKUP = "unfinished-"
_TOMBSTONES_AT_ONCE = 5000


class Ledger:
    def __init__(self, folder: Path, url: str | None, max_connections: int = 2) -> None:
        self.database = _database(folder, url, max_connections)
        #: The catalog that the latest transaction saw. It may be out of date.
        self.latest_catalog = Catalog()
        self._stand_in: TemporaryDirectory[str] | None = None

    def open(self, create: Callable[[], Catalog]) -> Catalog:
        """The stored catalog. A new ledger starts with the one that `create` makes."""
        try:
            if not self.database.exists():
                self.database.create(partial(self._create_tables, create()))
            if self.database.run("read", _format) < FORMAT:
                self._migrate()
        except OSError as error:
            raise StorageError(f"The index's folder cannot be used: {error}.") from error
        return self.catalog()

    def catalog(self) -> Catalog:
        return self.read(lambda reader: reader.catalog)

    def read(self, work: Callable[[Reader], T]) -> T:
        return self.database.run("read", lambda db: work(Reader(db, self._catalog_at)))

    def write(
        self, work: Callable[[Writer], T], mode: Literal["write", "exclusive"] = "write"
    ) -> T:
        locking = self.database.for_update
        return self.database.run(mode, lambda db: work(Writer(db, self._catalog_at, locking)))

    def reclaim(self, share: float) -> None:
        """Remove the tombstones, if there are many and more than `share` of the documents."""
        tombstones, documents, _ = self.read(Reader.waste)
        if tombstones > max(share * documents, 1000):
            for _ in range(0, tombstones, _TOMBSTONES_AT_ONCE):
                self.write(lambda w: w.remove_tombstones(_TOMBSTONES_AT_ONCE), "exclusive")

    def fold_edits(self) -> None:
        """Replace the rows that still hold values which an edit has changed or removed."""
        for tenant in self.read(Reader.tenants):
            serials = [0]
            while serials := self.read(partial(Reader.edited, key=tenant.key, serial=serials[-1])):
                self.write(partial(_fold_edits, tenant, serials))

    def erase(self) -> None:
        """Leave nothing in SQLite's files of what has been deleted."""
        self.database.erase(rewrite=self.read(Reader.waste)[2])

    def copy_to(self, folder: Path) -> None:
        """The copy appears whole. Until then the folder is marked, so that it cannot be opened."""
        if not isinstance(self.database, Sqlite):
            raise StorageError("Back up a PostgreSQL ledger with pg_dump.")
        scratch = folder / f"{UNFINISHED_BACKUP}{secrets.token_hex(4)}"
        scratch.mkdir(parents=True)
        self.database.copy_to(scratch / LEDGER_FILE)
        # Chroma moves on after this, so a restored copy must not take up its collections.
        with closing(Ledger(scratch, None)) as copy:
            copy.write(lambda w: w.placements.forget(w.placements.collections()))
            copy.fold_edits()
        publish(scratch / LEDGER_FILE, folder / LEDGER_FILE)
        for unfinished in folder.glob(f"{UNFINISHED_BACKUP}*"):
            shutil.rmtree(unfinished)

    def close(self) -> None:
        self.database.close()
        if self._stand_in:
            self._stand_in.cleanup()

    def _migrate(self) -> None:
        original = self.database
        if isinstance(original, Sqlite) and original.read_only:
            self._stand_in = TemporaryDirectory(prefix="semantic-retriever-")
            original.copy_to(file := Path(self._stand_in.name, LEDGER_FILE))
            original.close()
            self.database = Sqlite(file)
        self.database.run("exclusive", self._migrate_tables)
        self.database.erase(rewrite=True)
        self.database.read_only = original.read_only

    def _migrate_tables(self, connection: Connection) -> None:
        if _format(connection) < FORMAT:  # Another process may have just done it.
            migrate(connection)
            self.database.adapt_tables(connection)

    def _create_tables(self, catalog: Catalog, connection: Connection) -> None:
        for statement in (CREATE_STATE, *CREATE):
            connection.execute(statement)
        state = FORMAT, catalog.revision, catalog.dump()
        connection.execute("INSERT INTO sr_state VALUES (?, ?, ?, 0)", state)
        self.database.adapt_tables(connection)

    def _catalog_at(self, connection: Connection, revision: str) -> Catalog:
        catalog = self.latest_catalog
        if catalog.revision != revision:
            _format(connection)
            ((stored,),) = connection.execute("SELECT catalog FROM sr_state").fetchall()
            try:
                catalog = self.latest_catalog = Catalog.load(stored)
            except (ValueError, TypeError):
                raise damaged("its mapping cannot be read") from None
        return catalog


def _fold_edits(seen: Tenant, serials: list[int], writer: Writer) -> None:
    if not (tenant := writer.lock_if_kept(seen)):
        return
    for page in writer.with_refs(tenant.key, serials):
        if due := [stored.anew(ref) for ref, stored in page if stored.source() != stored.written]:
            tenant = writer.rewrite(tenant, due)


def _format(connection: Connection) -> int:
    rows = connection.execute("SELECT format FROM sr_state").fetchall()
    if len(rows) != 1 or type(stored := rows[0][0]) is not int or stored < 1:
        raise damaged("its mapping is missing")
    if stored > FORMAT:
        raise StorageError(
            f"The index has format {stored}, which is newer than format {FORMAT}, "
            "the one this version reads. Upgrade semantic-retriever."
        )
    return stored


def _database(folder: Path, url: str | None, max_connections: int) -> Database:
    if url is None:
        return Sqlite(folder / LEDGER_FILE)
    if isinstance(url, str):
        if SCHEME.match(url):
            return Postgres(url, max_connections)
        file = url.removeprefix("sqlite:///")
        if file not in (url, "", ":memory:"):
            return Sqlite(Path(file).resolve())
    raise StorageError(BAD_URL)
