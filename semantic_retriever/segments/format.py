"""A segment as a file: a preamble, a JSON header, and arrays that each start at a cache line."""

import mmap
import os
import struct
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import orjson
from xxhash import xxh3_64, xxh3_64_intdigest

from semantic_retriever.segments.arrays import Array, Ragged
from semantic_retriever.segments.columns import Columns
from semantic_retriever.segments.postings import Postings
from semantic_retriever.segments.segment import FieldData, Keywords, Segment
from semantic_retriever.segments.vectors import Quantized, Vectors

#: Raise this when anything changes in what a segment holds.
LAYOUT = 2

#: The header's size, the file's, and a checksum of all that follows the preamble.
_PREAMBLE = struct.Struct("<QQQ")
_ALIGNMENT = 64
#: A map costs a descriptor for as long as it lives, so smaller files are read whole.
_LEAST_MAPPED = 2**18
#: Files are given this time, in seconds. One that has another has been changed or copied since.
_UNTOUCHED = 1_000_000_000
_CLASSES = {
    kind.__name__: kind
    for kind in (Segment, FieldData, Keywords, Vectors, Quantized, Postings, Columns, Ragged)
}
_sizes: WeakKeyDictionary[object, int] = WeakKeyDictionary()


class SegmentFile(NamedTuple):
    """`stamp` is the file's size, time and inode when it was opened."""

    segment: Segment
    path: str
    stamp: tuple[int, int, int]

    @property
    def mapped(self) -> bool:
        return self.stamp[0] >= _LEAST_MAPPED

    def unchanged(self) -> bool:
        try:
            status = os.stat(self.path)
        except OSError:
            return False
        return _stamp(status) == self.stamp


class _Flattened:
    """A tree of dataclasses as JSON, with its arrays set aside. What occurs twice is kept once."""

    def __init__(self, root: object) -> None:
        self.arrays: list[Array] = []
        self.nodes: list[Any] = []
        self.size = 0
        self._numbers: dict[int, int] = {}
        self._add(root)

    def _add(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._add(item) for key, item in value.items()}
        if not isinstance(value, np.ndarray) and not is_dataclass(value):
            return value
        if id(value) not in self._numbers:
            if isinstance(value, np.ndarray):
                node = ["array", value.dtype.str, value.shape, self.size]
                self.arrays.append(value)
                self.size += _aligned(value.nbytes)
            else:
                members = [self._add(getattr(value, field.name)) for field in fields(value)]
                node = [type(value).__name__, *members]
            self._numbers[id(value)] = len(self.nodes)
            self.nodes.append(node)
        return [self._numbers[id(value)]]


def size_of(value: object) -> int:
    """The bytes of a segment or a part of one."""
    if value not in _sizes:
        _sizes[value] = _Flattened(value).size
    return _sizes[value]


def write(segment: Segment, path: Path) -> None:
    """The file appears whole or not at all."""
    flat, checksum = _Flattened(segment), xxh3_64()
    header = orjson.dumps(flat.nodes)
    header = header.ljust(_aligned(_PREAMBLE.size + len(header)) - _PREAMBLE.size)
    unfinished = path.with_suffix(".new")
    try:
        with unfinished.open("wb") as file:
            file.seek(_PREAMBLE.size)
            pieces: list[Any] = [header]
            for array in flat.arrays:
                pieces += array.ravel().view(np.uint8), bytes(-array.nbytes % _ALIGNMENT)
            for piece in pieces:
                file.write(piece)
                checksum.update(piece)
            size = file.tell()
            file.seek(0)
            file.write(_PREAMBLE.pack(len(header), size, checksum.intdigest()))
            file.flush()
            os.fsync(file.fileno())
        os.utime(unfinished, (_UNTOUCHED, _UNTOUCHED))
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)


def read(path: str, *, verify: bool = False) -> SegmentFile | None:
    """None if the file is missing or damaged. One that has been touched is verified first."""
    try:
        with open(path, "rb", buffering=0) as file:
            status = os.fstat(file.fileno())
            if status.st_size < _LEAST_MAPPED:
                data = memoryview(file.read())
            else:
                data = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        header_size, size, checksum = _PREAMBLE.unpack_from(data)
        body = data[_PREAMBLE.size :]
        suspect = verify or status.st_mtime != _UNTOUCHED
        if size != len(data) or (suspect and xxh3_64_intdigest(body) != checksum):
            return None
        segment = _restored(orjson.loads(body[:header_size]), body[header_size:])
    except (OSError, ValueError, TypeError, LookupError, struct.error):
        return None
    _sizes[segment] = size
    return SegmentFile(segment, path, _stamp(status))


def _stamp(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_size, status.st_mtime_ns, status.st_ino


def _restored(nodes: list[Any], data: memoryview) -> Any:
    made: list[Any] = []

    def resolved(member: Any) -> Any:
        if isinstance(member, dict):
            return {key: resolved(item) for key, item in member.items()}
        return made[member[0]] if isinstance(member, list) else member

    for kind, *members in nodes:
        if kind == "array":
            dtype, shape, offset = members
            if np.dtype(dtype).kind not in "iuf":
                raise ValueError("a segment holds nothing but numbers")
            made.append(np.ndarray(shape, dtype, data, offset))
        else:
            made.append(_CLASSES[kind](*map(resolved, members)))
    return made[-1]


def _aligned(size: int) -> int:
    return size + -size % _ALIGNMENT
