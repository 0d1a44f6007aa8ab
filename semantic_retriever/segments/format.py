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

#: Raise this when anything changes in what a segment holds.
LAYOUT = 4

#: The header's size, where the last part starts and ends, and the checksums before and of that.
#: The last part has the large matrices, of which a search reads and checks only a few rows.
_PREAMBLE = struct.Struct("<5Q")
_ALIGNMENT = 64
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
        self._arrays: list[tuple[Array, list[Any]]] = []
        self._add(root)
        self.size = 0
        self.parts: tuple[list[Array], list[Array]] = [], []
        for array, node in sorted(self._arrays, key=lambda pair: is_checked_by_row(pair[0])):
            self.parts[is_checked_by_row(array)].append(array)
            node.append(self.size)
            self.size += _aligned(array.nbytes)

    def _add(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._add(item) for key, item in value.items()}
        if not isinstance(value, np.ndarray) and not is_dataclass(value):
            return value
        if id(value) not in self._numbers:
            if isinstance(value, np.ndarray):
                node = ["array", value.dtype.str, value.shape]
                self._arrays.append((value, node))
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
    unfinished, ends, checksums = path.with_suffix(".new"), [], []
    try:
        with unfinished.open("wb") as file:
            file.seek(_PREAMBLE.size)
            for opening, arrays in zip((header, b""), flat.parts, strict=True):
                pieces: list[Any] = [opening]
                for array in arrays:
                    pieces += array.ravel().view(np.uint8), bytes(-array.nbytes % _ALIGNMENT)
                checksum = xxh3_64()
                for piece in pieces:
                    file.write(piece)
                    checksum.update(piece)
                ends.append(file.tell())
                checksums.append(checksum.intdigest())
            file.seek(0)
            file.write(_PREAMBLE.pack(len(header), *ends, *checksums))
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)


def read(path: str, check: Literal["nothing", "usual", "all"] = "usual") -> SegmentFile | None:
    """None if the file is missing or damaged."""
    try:
        with open(path, "rb", buffering=0) as file:
            status = os.fstat(file.fileno())
            if mapped := _may_map(status.st_size):
                _maps.add(content := mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
            data = memoryview(content if mapped else file.read())
        header_size, middle, size, first, second = _PREAMBLE.unpack_from(data)
        body = data[_PREAMBLE.size :]
        if (
            size != len(data)
            or (check != "nothing" and xxh3_64_intdigest(data[_PREAMBLE.size : middle]) != first)
            or (check == "all" and xxh3_64_intdigest(data[middle:]) != second)
        ):
            return None
        segment = _restored(orjson.loads(body[:header_size]), body[header_size:])
    except (FileNotFoundError, ValueError, TypeError, LookupError, struct.error):
        return None
    _sizes[segment] = size
    return SegmentFile(segment, path, (size, status.st_mtime_ns, status.st_ino), mapped)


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
    segment = made[-1]
    made.clear()  # The function above refers to itself, and that cycle would keep the file mapped.
    return segment


def _aligned(size: int) -> int:
    return size + -size % _ALIGNMENT
