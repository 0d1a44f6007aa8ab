"""Seals, which vouch for the directories of embedded Chroma. Each collection has a directory.

Opening a damaged store can hang or crash. So a seal lists a directory's files, and a directory that
does not match its seal is removed unread.
"""

import json
import os
import shutil
import struct
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from semantic_retriever.chroma.client import PREFIX, ChromaUnavailable

SEAL = "seal.json"
#: The start of an HNSW header.bin: its version, how many slots are in use, and a slot's size.
_HEADER = struct.Struct("<i16xQQ")


def sealed_count(directory: Path) -> int | None:
    """How many records have been sent to a collection. None unless its seal matches the files."""
    with suppress(OSError, ValueError, TypeError):
        count, listing = json.loads((directory / SEAL).read_bytes())
        if listing in ((files := _listing(directory)), files[1:]):
            return int(count)
    return None


def loosen(directory: Path) -> int:
    """Leave Chroma's SQLite file out of the seal, as it survives a kill. Returns the count.

    Only a kill while the graph is being saved then costs a rebuild.
    """
    if (count := sealed_count(directory)) is None:
        raise ChromaUnavailable(f"{directory} has changed or was not closed cleanly.")
    _write(directory, count, _listing(directory)[1:])
    return count


def seal(directory: Path, count: int) -> None:
    if sealed_count(directory) is None:
        # A graph's files start out as uninitialised memory, which has held other tenants' vectors.
        for header in directory.glob("*/header.bin"):
            version, used, slot = _HEADER.unpack_from(header.read_bytes())
            if version == 1:
                _zero_from(header.with_name("data_level0.bin"), used * slot)
                _zero_from(header.with_name("length.bin"), used * 4)
        for file in directory.glob("*/*"):  # Chroma does not flush the graph's files.
            with file.open("r+b") as opened:
                os.fsync(opened.fileno())
    _write(directory, count, _listing(directory))


def inventory(root: Path, close: Callable[[str], None]) -> dict[str, int]:
    """A collection that does not match its seal is removed."""
    found = {path.name: sealed_count(path) for path in root.glob(f"{PREFIX}*")}
    for name in [name for name, count in found.items() if count is None]:
        drop(root, close, name)
    return {name: count for name, count in found.items() if count is not None}


def drop(root: Path, close: Callable[[str], None], name: str) -> None:
    close(name)
    with suppress(FileNotFoundError):
        shutil.rmtree(root / name)


#: What is asked of a folder without opening Chroma.
METHODS: dict[str, Callable[..., Any]] = {"inventory": inventory, "drop": drop}


def _write(directory: Path, count: int, listing: list[Any]) -> None:
    (new := directory / f"{SEAL}.new").write_text(json.dumps([count, listing]))
    new.replace(directory / SEAL)


def _listing(directory: Path) -> list[Any]:
    files = [directory / "chroma.sqlite3", *sorted(directory.glob("*/*"))]
    return [[file.name, (status := file.stat()).st_size, status.st_mtime_ns] for file in files]


def _zero_from(file: Path, offset: int) -> None:
    with file.open("r+b") as opened:
        opened.seek(offset)
        if (slack := opened.read()) != (zeros := bytes(len(slack))):
            opened.seek(offset)
            opened.write(zeros)
