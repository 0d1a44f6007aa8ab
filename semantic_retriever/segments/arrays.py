"""The array shapes that segments are made of."""

from bisect import bisect
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from semantic_retriever.documents import Ints, Mask

Array = NDArray[Any]
_SAMPLING = 16
_CASE_BIT = 32
_LOW_BITS = 2**12 - 1


@dataclass(frozen=True, eq=False)
class Ragged:
    """Rows of different lengths, end to end. Row n is `values[starts[n]:starts[n + 1]]`."""

    values: Array
    starts: Ints

    @classmethod
    def of_bytes(cls, rows: Sequence[bytes], dtype: Any = np.uint8) -> "Ragged":
        values = np.frombuffer(b"".join(rows), dtype)
        sizes = np.fromiter(map(len, rows), np.int64, len(rows))
        return cls(values, starts_of(sizes // values.itemsize))

    @classmethod
    def joined(cls, parts: Iterable["Ragged"]) -> "Ragged":
        values, sizes = zip(*((part.values, part.sizes) for part in parts), strict=True)
        return cls(np.concatenate(values), starts_of(np.concatenate(sizes)))

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, row: int) -> bytes:
        values, starts = self._views
        return values[starts[row] : starts[row + 1]].tobytes()

    @property
    def sizes(self) -> Ints:
        return self.starts[1:] - self.starts[:-1]

    def take(self, rows: Array) -> list[bytes]:
        """Several rows as bytes, sooner than one at a time."""
        spans = map(slice, self.starts.take(rows).tolist(), self.starts[1:].take(rows).tolist())
        return list(map(bytes, map(self._views[0].__getitem__, spans)))

    def slice(self, first: int, last: int) -> list[bytes]:
        """Several rows of bytes, much sooner than one at a time."""
        starts = self.starts[first : last + 1]
        data = self.values[starts[0] : starts[-1]].tobytes()
        return [data[start:end] for start, end in pairwise((starts - starts[0]).tolist())]

    def rows_with(self, clue: bytes, first: int, last: int) -> Iterator[int]:
        """At least those of some rows of bytes that hold `clue`, whatever its letters' case."""
        starts = (self.starts[first : last + 1] - self.starts[first]).tolist()
        data = (self.values[self.starts[first] : self.starts[last]] | _CASE_BIT).tobytes()
        clue, row = bytes([byte | _CASE_BIT for byte in clue]), 0
        while row < last - first and (found := data.find(clue, starts[row])) >= 0:
            row = bisect(starts, found, row)  # The search goes on in the next row.
            yield first + row - 1

    def kept(self, rows: Mask | None) -> "Ragged":
        if rows is None:
            return self
        return Ragged(self.values[rows.repeat(self.sizes)], starts_of(self.sizes[rows]))

    def inserted(self, places: Array, rows: "Ragged") -> "Ragged":
        values = rows.spliced_into(self.values, self.starts[places])
        return Ragged(values, starts_of(np.insert(self.sizes, places, rows.sizes)))

    def spliced_into(self, values: Array, positions: Array) -> Array:
        """Each row goes before its position. `np.insert` would move the values one by one."""
        around, own = np.split(values, positions), np.split(self.values, self.starts[1:])
        return np.concatenate([*chain.from_iterable(zip(around, own, strict=True))])

    @cached_property
    def _views(self) -> tuple[memoryview, memoryview]:
        return self.values.data, self.starts.data  # These index several times sooner than arrays.


def starts_of(sizes: Array) -> Ints:
    starts = np.zeros(len(sizes) + 1, np.int64)
    sizes.cumsum(out=starts[1:])
    return starts


def owners_of(sizes: Array) -> Array:
    """For each value of a ragged array, its row."""
    return np.arange(len(sizes), dtype=np.int32).repeat(sizes)


def spanned(starts: Ints, rows: Array) -> tuple[Ints, Ints]:
    """The positions of all the values of some rows of a ragged array, and each row's size."""
    firsts = starts.take(rows)
    sizes = starts.take(rows + 1) - firsts
    return (firsts - sizes.cumsum() + sizes).repeat(sizes) + np.arange(sizes.sum()), sizes


def distinct(values: Array) -> Array:
    """Like `np.unique`, which takes several times as long on a short array, and imports much."""
    values = np.sort(values)
    kept: Array = values[firsts_of(values)]
    return kept


def firsts_of(values: Array) -> Mask:
    """Where each run of equal values starts."""
    first = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=first[1:])
    return first


def order_of_hashes(hashes: Array) -> Ints:
    """A stable `argsort`. Sorting with each place in its hash's lowest bits does most of it."""
    low = np.uint64(2 ** len(hashes).bit_length() - 1)
    places = np.arange(len(hashes), dtype=np.uint64)
    order: Ints = (np.sort(hashes & ~low | places) & low).view(np.int64)
    return order.take(hashes.take(order).argsort(kind="stable"))


def leading(scores: Array, k: int, nothing: float) -> Ints:
    """The places of the best `k` scores above `nothing`, and of those that tie with the last."""
    if len(scores) > 8 * _SAMPLING * k:
        # A sample's k-th best is no better than the true one, and cheaply rules most scores out.
        places = (scores > kth_best(scores[::_SAMPLING], k)).nonzero()[0]
        if len(places) >= k:
            return places.take(leading(scores.take(places), k, nothing))
    least = kth_best(scores, k)
    places = (scores >= least if least > nothing else scores > nothing).nonzero()[0]
    return places


def kth_best(scores: Array, k: int) -> float:
    if len(scores) < k:
        return -np.inf
    scores = scores.copy()
    scores.sort()  # A partition is several times slower where most scores are the same.
    return scores[-k]  # type: ignore[no-any-return]


def positions_of(values: Array, wanted: Array) -> tuple[Ints, Ints]:
    """Where some hashes occur among many, and which of them stands in each of those places."""
    likely = np.zeros(_LOW_BITS + 1, bool)  # This rules most out, far sooner than a search.
    likely[wanted & _LOW_BITS] = True
    places = likely.take(values & _LOW_BITS).nonzero()[0]
    order, values = wanted.argsort(), values.take(places)
    found = order.take(wanted.take(order).searchsorted(values), mode="clip")
    there = wanted.take(found) == values
    return places[there], found[there]


def inverted(keys: Array, rows: Array, key_count: int) -> Ragged:
    """For each numbered key its distinct rows in order."""
    pairs = distinct(keys.astype(np.int64) << 32 | rows)
    return Ragged(pairs.astype(np.int32), starts_of(np.bincount(pairs >> 32, minlength=key_count)))
