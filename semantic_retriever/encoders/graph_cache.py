"""Traced graphs on disk, one file each. Any of them may be deleted at any time."""

import hashlib
import logging
import os
import secrets
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path
from xxhash import xxh3_64

_log = logging.getLogger(__name__)

#: Change this with what a graph's file holds, or with how a model is traced.
_LAYOUT = b"3"
_MOST_FILES = 16
#: A file this large belongs to no model that is traced, and reading it would take seconds.
_MOST_HASHED_BYTES = 2**30


def key_of(folder: Path) -> str:
    """A digest of a model's files."""
    digest = xxh3_64(_LAYOUT)
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for file in (Path(parent, name) for name in sorted(names)):
            if file.is_file() and os.access(file, os.R_OK):
                digest.update(ascii((file.relative_to(folder).parts, _content(file))).encode())
    return digest.hexdigest()


def find(key: str) -> Path | None:
    """The stored graph, if it is whole. Its name holds its checksum."""
    with suppress(OSError):
        for file in _folder().glob(f"{key}-*.onnx"):
            if file.stem == f"{key}-{_checksum(file)}":
                with suppress(OSError):
                    os.utime(file)  # The least recently used are deleted first.
                return file
    return None


def store(key: str, graph: bytes) -> Path | None:
    """None if the cache cannot be written."""
    file = _folder() / f"{key}-{xxh3_64(graph).hexdigest()}.onnx"
    partial = file.with_name(f"{secrets.token_hex(8)}.partial.onnx")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        partial.write_bytes(graph)
        partial.replace(file)
    except OSError as error:
        _log.warning("Each process traces the model anew, since it cannot be cached: %s", error)
        with suppress(OSError):
            partial.unlink()
        return None
    with suppress(OSError):
        for old in sorted(file.parent.glob("*.onnx"), key=os.path.getmtime)[:-_MOST_FILES]:
            old.unlink()
    return file


def _folder() -> Path:
    root = os.environ.get("SEMANTIC_RETRIEVER_CACHE") or user_cache_path("semantic-retriever")
    return Path(root, "traced-models")


def _content(file: Path) -> object:
    if (blob := file.resolve()).parent.name == "blobs":  # The hub names a blob by its hash.
        return blob.name
    stat = file.stat()
    return _checksum(file) if stat.st_size < _MOST_HASHED_BYTES else (stat.st_size, stat.st_mtime)


def _checksum(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, xxh3_64).hexdigest()
