"""Embedded Chroma, with a directory for each collection. Only the worker process opens them.

Opening a damaged store can hang or crash. So after each change a seal lists the directory's files,
and a directory that does not match its seal is removed unread.
"""

import json
import os
import shutil
import struct
from contextlib import suppress
from pathlib import Path
from typing import Any

from semantic_retriever.chroma.client import ChromaUnavailable, Client, Collection
from semantic_retriever.chroma.collections import PREFIX, Method
from semantic_retriever.documents import Json

LOCK_FILE, ADDRESS_FILE, DIRECTORIES = "chroma.lock", "chroma.address", "chroma"

_SEAL = "seal.json"
_MOST_OPEN = 32
#: The start of an HNSW header.bin: its version, how many slots are in use, and a slot's size.
_HEADER = struct.Struct("<i16xQQ")


class Directories:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._open: dict[str, Collection] = {}

    def inventory(self) -> dict[str, int | None]:
        found = {path.name: _sealed_changes(path) for path in self._root.glob(f"{PREFIX}*")}
        for name in found.keys() | self._open.keys():
            if found.get(name) is None:
                self.drop(name)
        return {name: changes for name, changes in found.items() if changes is not None}

    def create(self, name: str, hnsw: Json) -> None:
        client = Client.in_folder(self._root / name)
        try:
            client.create(name, hnsw)
        finally:
            client.close()
        _seal(self._root / name, 0)

    def call(self, name: str, method: Method, *arguments: Any) -> Any:
        directory, collection = self._root / name, self._open.pop(name, None)
        changing = method == "apply" or collection is None  # Loading writes files too.
        changes = _sealed_changes(directory) if changing else 0
        try:
            if changes is None:
                raise ChromaUnavailable(f"{directory} has changed or was not closed cleanly.")
            if changing:
                (directory / _SEAL).unlink()
            if collection is None:
                collection = Client.in_folder(directory).collection(name)
                collection.count()
            result = getattr(collection, method)(*arguments)
            if changing:
                _seal(directory, changes + (sum(map(len, arguments)) if method == "apply" else 0))
        except BaseException:
            self.distrust(name)
            if collection:
                collection.client.close()
            raise
        self._open[name] = collection
        while len(self._open) > _MOST_OPEN:
            self._close(next(iter(self._open)))
        return result

    def drop(self, name: str) -> None:
        self._close(name)
        with suppress(FileNotFoundError):
            shutil.rmtree(self._root / name)

    def distrust(self, name: str) -> None:
        (self._root / name / _SEAL).unlink(missing_ok=True)

    def close(self) -> None:
        for name in list(self._open):
            self._close(name)

    def _close(self, name: str) -> None:
        if collection := self._open.pop(name, None):
            collection.client.close()


def _seal(directory: Path, changes: int) -> None:
    # A graph's files start out as uninitialised memory, which has held other tenants' vectors.
    for header in directory.glob("*/header.bin"):
        version, used, slot = _HEADER.unpack_from(header.read_bytes())
        if version == 1:
            _zero_from(header.with_name("data_level0.bin"), used * slot)
            _zero_from(header.with_name("length.bin"), used * 4)
    for file in _files(directory):  # Chroma does not flush its HNSW files.
        if file.suffix != ".sqlite3":
            with file.open("r+b") as opened:
                os.fsync(opened.fileno())
    (directory / _SEAL).write_text(json.dumps([changes, _listing(directory)]))


def _sealed_changes(directory: Path) -> int | None:
    """How many records have been added and removed. None unless the seal matches the files."""
    with suppress(OSError, ValueError, TypeError):
        changes, listing = json.loads((directory / _SEAL).read_bytes())
        if listing == _listing(directory):
            return int(changes)
    return None


def _files(directory: Path) -> list[Path]:
    return sorted(path for path in directory.rglob("*") if path.is_file() and path.name != _SEAL)


def _listing(directory: Path) -> list[list[Any]]:
    found = ((file.relative_to(directory).as_posix(), file.stat()) for file in _files(directory))
    return [[name, status.st_size, status.st_mtime_ns] for name, status in found]


def _zero_from(file: Path, offset: int) -> None:
    with file.open("r+b") as opened:
        opened.seek(offset)
        if (slack := opened.read()) != (zeros := bytes(len(slack))):
            opened.seek(offset)
            opened.write(zeros)
