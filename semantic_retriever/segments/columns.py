"""Metadata as one sorted dictionary, in which any predicate is a few runs of entries.

An entry's name is its path, its kind and its key, encoded so that the bytes sort as the keys do.
"""

import re
import struct
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from hashlib import blake2b
from itertools import chain, islice
from typing import Any, Literal, get_args

import numpy as np

from semantic_retriever.documents import Floats, Json, Mask
from semantic_retriever.filters.tree import (
    Bound,
    ColumnKey,
    Kind,
    OneOf,
    OtherThan,
    Predicate,
    readings,
)
from semantic_retriever.segments.arrays import (
    Array,
    Ragged,
    inverted,
    owners_of,
    spanned,
    starts_of,
)
from semantic_retriever.text.unicode import normalized

#: Longer strings are left out, and their rows are marked "long".
LONGEST_STRING = 256
#: A path is marked "several" where some document has more than one value at it.
Marker = Literal["long", "several"]

_KINDS = {kind: f"{kind}\0".encode() for kind in (*get_args(Kind), *get_args(Marker))}
_DOUBLE, _BITS = struct.Struct(">d"), struct.Struct(">Q")
_SIGN, _ALL_BITS = 2**63, 2**64 - 1
_ZERO = _BITS.pack(_SIGN)
_TEXT_KINDS = ("string", "flag")
_NUMBER_KINDS = ("number", "instant", "period", "term", "term_count")
#: Normalising joins at most four characters into one.
_SURELY_LONG = 4 * LONGEST_STRING + 4
_REMEMBERED_POSITIONS = 512
_LONGEST_PATH = 100
_AT_ONCE = 128
# In the builder these stand for values that are not kept. Flags are wrapped likewise, as True == 1.
_OBJECT, _LIST, _LONG, _NULL = ("object",), ("list",), ("long",), (None,)


@dataclass(frozen=True, eq=False)
class Columns:
    """`rows` has the rows that hold each of the sorted `names`."""

    names: Ragged
    rows: Ragged

    @classmethod
    def of_documents(cls, documents: Iterable[tuple[int, Json]]) -> "Columns":
        """Every path, in every kind that needs no analyzer, from (row, document)."""
        by_path: defaultdict[str, defaultdict[Any, list[int]]]
        by_path, remaining = defaultdict(lambda: defaultdict(list)), iter(documents)
        while some := list(islice(remaining, _AT_ONCE)):
            alike = defaultdict(list)
            for row, document in some:
                alike[tuple(document)].append((row, *document.values()))
            for keys, listed in alike.items():
                own, *by_key = zip(*listed, strict=True)
                for key, values in zip(keys, by_key, strict=True):
                    _collect_column(values, _extended("", key), own, by_path)
        rows_of: defaultdict[bytes, list[int]] = defaultdict(list)
        for path, by_value in by_path.items():
            for name, rows in _entries(path, by_value):
                rows_of[name] += rows
        return cls._of(rows_of)

    @classmethod
    def of_column(cls, column: ColumnKey, keys: Iterable[tuple[int, list[Any]]]) -> "Columns":
        """One column, from each row with its keys."""
        by_key: defaultdict[Any, list[int]] = defaultdict(list)
        for row, own in keys:
            for key in own:
                by_key[key].append(row)
        return cls._of({_name(column, key): rows for key, rows in by_key.items()})

    @classmethod
    def _of(cls, rows_of: Mapping[bytes, list[int]]) -> "Columns":
        names = sorted(rows_of)
        groups = [rows_of[name] for name in names]
        sizes = np.fromiter(map(len, groups), np.int64, len(groups))
        rows = np.fromiter(chain.from_iterable(groups), np.int64, sizes.sum())
        return cls(Ragged.of_bytes(names), inverted(owners_of(sizes), rows, len(names)))

    def edited(self, edits: Sequence[tuple[list[str], Json]], users: Ragged) -> "Columns":
        """With each edit's values in its `users`, in place of all at and under its names.

        An entry that loses its last row stays until the next merge.
        """
        starts, values, stale = self.rows.starts, self.rows.values, [np.zeros(0, np.intp)]
        naming = defaultdict(list)
        for number, (names, _) in enumerate(edits):
            for name in names:
                naming[name].append(number)
        for name, numbers in naming.items():
            rows = users.values.take(spanned(users.starts, np.array(numbers))[0])
            path = _extended("", name).encode(errors="surrogatepass")
            for bounds in ((b".", b"/"), (b"\xff", b"\xff\xff")):
                first, last = (starts[self._position(path + end)] for end in bounds)
                stale.append(first + np.isin(values[first:last], rows).nonzero()[0])
        gone = np.sort(np.concatenate(stale))
        kept = Ragged(np.delete(values, gone), starts - gone.searchsorted(starts))
        new = Columns.of_documents(enumerate([values for _, values in edits]))
        places, sizes = spanned(users.starts, new.rows.values)
        added = Ragged(users.values.take(places), starts_of(sizes).take(new.rows.starts))
        return Columns(self.names, kept).joined(Columns(new.names, added))

    def joined(self, added: "Columns") -> "Columns":
        """With more entries, or more rows in its own."""
        starts, values = self.rows.starts, self.rows.values
        around = map(self._around, added.names.slice(0, len(added.names)))
        places, ends = np.array(list(around), np.intp).reshape(-1, 2).T
        values = added.rows.spliced_into(values, starts[places])
        sizes, new, names = np.diff(starts), places == ends, self.names
        sizes[places[~new]] += added.rows.sizes[~new]
        if new.any():
            sizes = np.insert(sizes, places[new], added.rows.sizes[new])
            names = names.inserted(places[new], added.names.kept(new))
        return Columns(names, Ragged(values, starts_of(sizes)))

    @cached_property
    def token(self) -> object:
        """Names what is derived from these columns, without keeping their file mapped."""
        return object()

    def has(self, path: str, kind: Kind | Marker) -> bool:
        first, last = self._extent(path, kind)
        return first < last

    def mask(self, predicate: Predicate, size: int) -> Mask:
        mask, starts = np.zeros(size, bool), self.rows.starts
        for first, last in self._runs(predicate):
            mask[self.rows.values[starts[first] : starts[last]].astype(np.intp)] = True
        return mask

    def rows_with(self, path: str, marker: Marker) -> Array:
        first, last = self._extent(path, marker)
        return self.rows.values[self.rows.starts[first] : self.rows.starts[last]]

    def entries(self, column: ColumnKey) -> tuple[int, Ragged]:
        """The number of a column's first entry, and the rows of each of its entries."""
        first, last = self._extent(column.path, column.kind)
        starts = self.rows.starts[first : last + 1]
        return first, Ragged(self.rows.values[starts[0] : starts[-1]], starts - starts[0])

    def entry_of(self, column: ColumnKey, key: Any) -> int:
        """-1 if no row has this key."""
        at, after = self._around(_name(column, key))
        return at if at < after else -1

    def key(self, column: ColumnKey, entry: int) -> Any:
        return _decoded(column.kind, self.names[entry][len(_prefix(column.path, column.kind)) :])

    def nearest_floats(self, column: ColumnKey, entries: Array) -> Floats:
        """The keys of many entries of numbers, as floats."""
        starts = self.names.starts[entries] + len(_prefix(column.path, column.kind))
        bits = self.names.values[starts[:, None] + np.arange(8)].view(">u8").ravel()
        floats: Floats = np.where(bits >= _SIGN, bits ^ np.uint64(_SIGN), ~bits).view(np.float64)
        return floats

    def _runs(self, predicate: Predicate) -> Iterator[tuple[int, int]]:
        column = predicate.column
        first, last = self._extent(column.path, column.kind)
        if first == last:
            return
        if isinstance(predicate, Bound):
            before, after = self._around(_name(column, predicate.limit))
            cut = before if predicate.operator in ("$gte", "$lt") else after
            yield (cut, last) if predicate.operator in ("$gt", "$gte") else (first, cut)
        elif isinstance(predicate, OneOf | OtherThan):
            found = self._positions({_name(column, key) for key in predicate.keys}, first, last)
            if isinstance(predicate, OneOf):
                yield from ((at, at + 1) for at in found)
            else:
                yield from zip([first, *(at + 1 for at in found)], [*found, last], strict=True)
        else:
            start = _name(column, predicate.prefix)
            first, last = self._position(start), self._position(start + b"\xff")
            if predicate.expression is None and predicate.near is None:
                yield first, last
                return
            skipped, clue = len(_prefix(column.path, column.kind)), predicate.clue
            if self._has_latin_extended:  # "İ" and "ı" match an i, and "ſ" matches an s.
                clue = max(re.split(b"[is]", clue), key=len)
            for at in self.names.rows_with(clue, first, last):
                if predicate.admits(self.names[at][skipped:].decode()):
                    yield at, at + 1

    def _positions(self, names: set[bytes], first: int, last: int) -> list[int]:
        if len(names) > 16 + (last - first) // 32:  # Reading the whole column is quicker then.
            listed = enumerate(self.names.slice(first, last), first)
            return [at for at, name in listed if name in names]
        return sorted(at for at, after in map(self._around, names) if at < after)

    def _around(self, name: bytes) -> tuple[int, int]:
        at = self._position(name)
        return at, at + (at < len(self.names) and self.names[at] == name)

    def _extent(self, path: str, kind: Kind | Marker) -> tuple[int, int]:
        prefix = _prefix(path, kind)
        return self._position(prefix), self._position(prefix[:-1] + b"\1")

    def _position(self, name: bytes) -> int:
        known = self._known_positions
        if (position := known.get(name)) is None:
            if len(known) >= _REMEMBERED_POSITIONS:
                known.clear()
            position = bisect_left(self.names, name)
            if len(name) < LONGEST_STRING:
                known[name] = position
        return position

    @cached_property
    def _has_latin_extended(self) -> bool:
        """Whether any byte is C4 or C5, with which UTF-8 starts those letters."""
        return bool((self.names.values | 1 == 0xC5).any())

    @cached_property
    def _known_positions(self) -> dict[bytes, int]:
        return {}


def _collect_column(values: Sequence[Any], path: str, rows: Sequence[int], by_path: Any) -> None:
    """Most columns hold only numbers or only short strings, which need no look at each value."""
    kinds = {*map(type, values)}
    if kinds <= {int, float} or (kinds == {str} and max(map(len, values)) <= LONGEST_STRING):
        by_value = by_path[path]
        for value, row in zip(values, rows, strict=True):
            by_value[value].append(row)
    else:
        for value, row in zip(values, rows, strict=True):
            _collect(value, path, row, by_path)


def _extended(prefix: str, key: str) -> str:
    """The path of a key. A long one is hashed, or each key under it would repeat all of it."""
    if len(path := prefix + key) <= _LONGEST_PATH:
        return path
    for name in key.split("."):
        if len(path := prefix + name) > _LONGEST_PATH:
            digest = blake2b(path.encode(errors="surrogatepass"), digest_size=16).hexdigest()
            # No document's key holds a lone surrogate.
            path = "".join(prefix.partition(".")[:2]) + f"\udc80{digest}"
        prefix = f"{path}."
    return path


def _collect(value: Any, path: str, row: int, by_path: Any) -> None:
    if type(value) is str:
        if len(value) > LONGEST_STRING and len(normalized(value[:_SURELY_LONG])) > LONGEST_STRING:
            value = _LONG
    elif type(value) is dict:
        for key, item in value.items():
            _collect(item, _extended(f"{path}.", key), row, by_path)
        value = _OBJECT
    elif type(value) is list:
        for item in value:
            _collect(item, path, row, by_path)
        value = _LIST
    elif value is None or type(value) is bool:
        value = (value,)
    by_path[path][value].append(row)


def _entries(path: str, by_value: Mapping[Any, list[int]]) -> Iterator[tuple[bytes, list[int]]]:
    start = _start(path)
    values: list[int] = []
    filled: list[int] = []
    for value, rows in by_value.items():
        if value is _LIST:
            continue
        values += rows
        filled += rows if value != _NULL else ()
        if value is _LONG:
            yield start + _KINDS["long"], rows
        elif value is not _OBJECT:
            for kind, key in readings(value[0] if type(value) is tuple else value):
                yield start + _KINDS[kind] + _encoded(kind, key), rows
    yield start + _KINDS["present"], values + by_value.get(_LIST, [])
    if filled:
        yield start + _KINDS["filled"], filled
    if len(set(values)) < len(values):
        yield start + _KINDS["several"], values


@lru_cache(maxsize=4096)
def _prefix(path: str, kind: Kind | Marker) -> bytes:
    return _start(_extended("", path)) + _KINDS[kind]


def _start(path: str) -> bytes:
    return path.encode(errors="surrogatepass") + b"\xff"


def _name(column: ColumnKey, key: Any) -> bytes:
    return _prefix(column.path, column.kind) + _encoded(column.kind, key)


def _encoded(kind: Kind, key: Any) -> bytes:
    if kind in _TEXT_KINDS:
        return bytes(key.encode())
    if kind not in _NUMBER_KINDS:
        return b""
    # A number is its nearest float, then likewise what that leaves out, down to a final zero.
    encoded = b""
    while key:
        (bits,) = _BITS.unpack(_DOUBLE.pack(nearest := float(key)))
        encoded += _BITS.pack(bits ^ (_ALL_BITS if nearest < 0 else _SIGN))
        key = key - int(nearest) if type(key) is int else 0
    return encoded + _ZERO


def _decoded(kind: Kind, encoded: bytes) -> Any:
    if kind in _TEXT_KINDS:
        return encoded.decode()
    parts = [
        _DOUBLE.unpack(_BITS.pack(bits ^ (_SIGN if bits & _SIGN else _ALL_BITS)))[0]
        for (bits,) in _BITS.iter_unpack(encoded)
    ]
    return sum(map(int, parts)) if parts[0].is_integer() else parts[0]
