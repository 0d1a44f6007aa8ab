"""Where Chroma runs: embedded in the index's folder, or on a server."""

import logging
import os
import shutil
import struct
import sys
from contextlib import suppress
from inspect import iscoroutinefunction
from pathlib import Path
from typing import Any, Protocol

from filelock import FileLock, Timeout

from semantic_retriever.chroma.client import Client, server_options
from semantic_retriever.errors import StorageError
from semantic_retriever.forks import ForkAware, abandon
from semantic_retriever.ledger import Ledger
from semantic_retriever.schema.catalog import Catalog

_log = logging.getLogger(__name__)

_PREFIX = "semantic-retriever-"
#: The start of an HNSW header.bin: its version, how many slots are in use, and a slot's size.
_HEADER = struct.Struct("<i16xQQ")


def collection_prefix(catalog: Catalog) -> str:
    return f"{_PREFIX}{catalog.index_id}-{catalog.generation}-"


class Host(Protocol):
    def check_pairing(self, ledger: Ledger) -> None:
        """Refuse a Chroma that belongs to another index."""

    def connect(self, catalog: Catalog) -> Client | None:
        """None if this process cannot have this Chroma now."""

    def disconnect(self, client: Client, *, sound: bool) -> None: ...

    def discard_old(self, ledger: Ledger, client: Client | None) -> None:
        """Erase what earlier generations left."""

    def wipe_slack(self) -> None:
        """Erase what Chroma wrote to its files by accident."""


class _Process(ForkAware):
    """Once a process has run embedded Chroma, it hangs in any child that is forked from it."""

    may_run_chroma = True

    def after_fork(self) -> None:
        # Chroma imports this for the first embedded client, be it ours or the application's.
        self.may_run_chroma = "chromadb.api.rust" not in sys.modules


_PROCESS = _Process()


class Folder(ForkAware):
    """Embedded Chroma, held by one process at a time.

    Opening a damaged store can hang or crash. So a clean close leaves a seal that lists the
    files, and a store that does not match its seal is deleted unread.
    """

    def __init__(self, index_folder: Path) -> None:
        super().__init__()
        self._root = index_folder / "chroma"
        self._seal = index_folder / "chroma.seal"
        self._lock = FileLock(index_folder / "chroma.lock", thread_local=False)

    def after_fork(self) -> None:
        abandon(self._lock)
        self._lock = FileLock(self._lock.lock_file, thread_local=False)

    def check_pairing(self, ledger: Ledger) -> None:
        own = f"{_PREFIX}{ledger.catalog().index_id}-"
        if any(not store.name.startswith(own) for store in self._stores()):
            raise StorageError(
                f"{self._root} belongs to another index than this ledger. Check the path and "
                "database_url, or delete that folder: it is rebuilt from the ledger."
            )

    def connect(self, catalog: Catalog) -> Client | None:
        if not _PROCESS.may_run_chroma:
            return None
        try:
            self._lock.acquire(blocking=False)
        except Timeout:
            return None
        try:
            sealed = self._seal.is_file() and self._seal.read_bytes() == self._listing()
            self._seal.unlink(missing_ok=True)
            if not sealed and self._root.exists():
                _log.warning("%s was not closed cleanly or has changed: rebuilding it.", self._root)
                shutil.rmtree(self._root)
            return Client.in_folder(self._root / collection_prefix(catalog).rstrip("-"))
        except BaseException:
            self._lock.release()
            raise

    def disconnect(self, client: Client, *, sound: bool) -> None:
        try:
            client.close()
            if sound:
                for file in self._files():  # Chroma does not flush its HNSW files.
                    with file.open("r+b") as opened:
                        os.fsync(opened.fileno())
                self._seal.write_bytes(self._listing())
        finally:
            self._lock.release()

    def discard_old(self, ledger: Ledger, client: Client | None) -> None:
        # This needs no lock: a process that still holds an old store never reads it again.
        stores = self._stores()
        current = collection_prefix(ledger.catalog()).rstrip("-")
        for store in stores:
            if store.name != current:
                shutil.rmtree(store, ignore_errors=True)

    def wipe_slack(self) -> None:
        # A graph's files start out as uninitialised memory, which has held erased documents.
        for header in self._root.glob("*/*/header.bin"):
            with suppress(FileNotFoundError, struct.error):  # Someone's repair is deleting it.
                version, used, slot = _HEADER.unpack_from(header.read_bytes())
                if version == 1:
                    _zero_from(header.with_name("data_level0.bin"), used * slot)
                    _zero_from(header.with_name("length.bin"), used * 4)

    def _stores(self) -> list[Path]:
        return list(self._root.glob(f"{_PREFIX}*"))

    def _files(self) -> list[Path]:
        return sorted(path for path in self._root.rglob("*") if path.is_file())

    def _listing(self) -> bytes:
        found = ((file.relative_to(self._root).as_posix(), file.stat()) for file in self._files())
        return ascii([(name, stat.st_size, stat.st_mtime_ns) for name, stat in found]).encode()


def _zero_from(file: Path, offset: int) -> None:
    with file.open("r+b") as opened:
        opened.seek(offset)
        if (slack := opened.read()) != (zeros := bytes(len(slack))):
            opened.seek(offset)
            opened.write(zeros)


class Server(ForkAware):
    """A URL, or a client that the caller made. Several indexes can share a server."""

    def __init__(self, chroma: Any) -> None:
        super().__init__()
        create = getattr(chroma, "get_or_create_collection", None)
        if create is None or iscoroutinefunction(create):
            server_options(chroma if isinstance(chroma, str) else "")
        self._chroma = chroma

    def after_fork(self) -> None:
        if not isinstance(self._chroma, str):  # Its sockets, or its threads, are the parent's.
            abandon(self._chroma)
            self._chroma = None

    def check_pairing(self, ledger: Ledger) -> None:
        with ledger.read() as reader:
            catalog, has_been_paired = reader.catalog, reader.has_cursor("server:")
        if has_been_paired and (client := self.connect(catalog)):
            try:
                names = [name for name in client.names() if name.startswith(_PREFIX)]
            finally:
                self.disconnect(client, sound=True)
            if names and not any(name.startswith(_PREFIX + catalog.index_id) for name in names):
                raise StorageError(
                    "This Chroma holds another index's collections and none of this ledger's. "
                    "Check the path, database_url and chroma. To move the index here on purpose, "
                    "first open it without chroma= and run repair()."
                )

    def connect(self, catalog: Catalog) -> Client | None:
        if isinstance(self._chroma, str):
            return Client.at_url(self._chroma)
        return None if self._chroma is None else Client.around(self._chroma)

    def disconnect(self, client: Client, *, sound: bool) -> None:
        if isinstance(self._chroma, str):
            client.close()

    def discard_old(self, ledger: Ledger, client: Client | None) -> None:
        if client is None:
            return
        # Listing comes first: whatever is listed and not in a later catalog is old for certain.
        names = client.names()
        catalog = ledger.catalog()
        own, current = _PREFIX + catalog.index_id, collection_prefix(catalog)
        for name in names:
            if name.startswith(own) and not name.startswith(current):
                client.drop(name)

    def wipe_slack(self) -> None:
        """A server's files are out of reach."""
