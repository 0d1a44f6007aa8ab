"""A segment as a file: a preamble, a JSON header, and arrays that each start at a cache line."""

import mmap
import os
import struct
import sys
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple
from weakref import WeakKeyDictionary, WeakSet

import numpy as np
import orjson
from xxhash import xxh3_64, xxh3_64_intdigest

from semantic_retriever.segments.arrays import Array, Ragged
from semantic_retriever.segments.columns import Columns
from semantic_retriever.segments.postings import Postings
from semantic_retriever.segments.segment import FieldData, Keywords, Segment
from semantic_retriever.segments.vectors import Quantized, Vectors, is_checked_by_row
from semantic_retriever.threads import cores, helpers

#: Raise this when anything changes in what a segment holds.
LAYOUT = 6

#: The header's size and checksum, and the file's size. The header has each array's checksum.
_PREAMBLE = struct.Struct("<3Q")
_ALIGNMENT = 64
#: From this size on, a file is checked by several threads.
_SHARED_BYTES = 2**23
#: A map costs a file descriptor for as long as it lives. So a small file is read whole, and so is
#: any but a large one once maps have taken their share of the descriptors.
_LEAST_MAPPED, _ALWAYS_MAPPED, _DESCRIPTORS_A_MAP = 2**18, 2**25, 4
_CLASSES = {
    kind.__name__: kind
    for kind in (Segment, FieldData, Keywords, Vectors, Quantized, Postings, Columns, Ragged)
}
_sizes: WeakKeyDictionary[object, int] = WeakKeyDictionary()
_maps: WeakSet[mmap.mmap] = WeakSet()

#: A file's size, time and inode.
Stamp = tuple[int, int, int]


class SegmentFile(NamedTuple):
    segment: Segment
    path: str
    stamp: Stamp
    mapped: bool

    def unchanged(self) -> bool:
        return stamp_of(self.path) == self.stamp


class _Flattened:
    """A tree of dataclasses as JSON, with its arrays set aside. What occurs twice is kept once."""

    def __init__(self, root: object) -> None:
        self.nodes: list[Any] = []
        self._numbers: dict[int, int] = {}
        self.arrays: list[Array] = []
        self.size = 0
        self._add(root)

    def _add(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._add(item) for key, item in value.items()}
        if not isinstance(value, np.ndarray) and not is_dataclass(value):
            return value
        if id(value) not in self._numbers:
            if isinstance(value, np.ndarray):
                self.arrays.append(raw := value.ravel().view(np.uint8))
                node = ["array", value.dtype.str, value.shape, self.size, _checksum(raw)]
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
        _sizes[value] = _array_bytes(value)
    return _sizes[value]


def _array_bytes(value: object) -> int:
    if isinstance(value, np.ndarray):
        return _aligned(value.nbytes)
    members = vars(value) if type(value).__name__ in _CLASSES else value
    if not isinstance(members, dict):
        return 0
    return sum(map(_array_bytes, {id(member): member for member in members.values()}.values()))


def write(segment: Segment, path: Path) -> None:
    """It is not synced, since a file that a power cut has torn fails its checksums."""
    flat = _Flattened(segment)
    header = orjson.dumps(flat.nodes)
    header = header.ljust(_aligned(_PREAMBLE.size + len(header)) - _PREAMBLE.size)
    size = _PREAMBLE.size + len(header) + flat.size
    unfinished = path.with_suffix(".new")
    try:
        with unfinished.open("wb") as file:
            file.write(_PREAMBLE.pack(len(header), xxh3_64_intdigest(header), size) + header)
            for array in flat.arrays:
                file.writelines([array.data, bytes(-len(array) % _ALIGNMENT)])
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)


def read(path: str, check: Literal["header", "usual", "all"] = "usual") -> SegmentFile | None:
    """None if the file is missing or damaged. A large matrix is usually checked row by row."""
    try:
        with open(path, "rb", buffering=0) as file:
            status = os.fstat(file.fileno())
            if mapped := _may_map(status.st_size):
                _maps.add(content := mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
            data = memoryview(content if mapped else file.read())
        header_size, checksum, size = _PREAMBLE.unpack_from(data)
        header = data[_PREAMBLE.size : (start := _PREAMBLE.size + header_size)]
        if size != len(data) or xxh3_64_intdigest(header) != checksum:
            return None
        segment, arrays = _restored(orjson.loads(header), data[start:])
        if check != "header":
            due = [it for it in arrays if check == "all" or not is_checked_by_row(it[0])]
            due.sort(key=lambda it: -it[0].nbytes)
            helpers.share(_verify, due, cores() if size >= _SHARED_BYTES else 1)
    except (FileNotFoundError, ValueError, TypeError, LookupError, struct.error):
        return None
    _sizes[segment] = size
    return SegmentFile(segment, path, (size, status.st_mtime_ns, status.st_ino), mapped)


def _verify(stored: tuple[Array, int]) -> None:
    if _checksum(stored[0]) != stored[1]:
        raise ValueError("an array has changed")


def _checksum(array: Array) -> int:
    digest = xxh3_64()
    digest.update(array.data)  # Unlike the one-step function, this lets other threads run.
    return digest.intdigest()


def stamp_of(path: str) -> Stamp | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns, status.st_ino


def _may_map(size: int) -> bool:
    if size < _LEAST_MAPPED or size >= _ALWAYS_MAPPED or sys.platform == "win32":
        return size >= _LEAST_MAPPED
    return len(_maps) < min(os.sysconf("SC_OPEN_MAX") // _DESCRIPTORS_A_MAP, 2**13)


def _restored(nodes: list[Any], data: memoryview) -> tuple[Any, list[tuple[Array, int]]]:
    """The segment, and each of its arrays with the checksum that it should have."""
    made: list[Any] = []
    arrays = []

    def resolved(member: Any) -> Any:
        if isinstance(member, dict):
            return {key: resolved(item) for key, item in member.items()}
        return made[member[0]] if isinstance(member, list) else member

    for kind, *members in nodes:
        if kind == "array":
            dtype, shape, offset, checksum = members
            if np.dtype(dtype).kind not in "iuf":
                raise ValueError("a segment holds nothing but numbers")
            made.append(np.ndarray(shape, dtype, data, offset))
            arrays.append((made[-1], checksum))
        else:
            made.append(_CLASSES[kind](*map(resolved, members)))
    segment = made[-1]
    made.clear()  # The function above refers to itself, and that cycle would keep the file mapped.
    return segment, arrays


def _aligned(size: int) -> int:
    return size + -size % _ALIGNMENT
