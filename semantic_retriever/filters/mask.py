"""Evaluating a filter over many documents at once."""

import sys
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, islice, takewhile
from typing import Any

import numpy as np

from semantic_retriever.documents import Json, Mask
from semantic_retriever.filters.tree import (
    And,
    Bound,
    ColumnKey,
    Node,
    Not,
    OneOf,
    Or,
    Pattern,
    Predicate,
)

_FEW_RANGES = 8
_SHORT = 64


class ColumnBuilder:
    def __init__(self, facet: ColumnKey) -> None:
        self._facet = facet
        self._rows_of: defaultdict[Any, list[int]] = defaultdict(list)
        # Most metadata is a few plain values many times over. Each needs reading only once.
        self._rows_of_value: defaultdict[str | int, list[int]] = defaultdict(list)

    def add(self, rows: Sequence[int], documents: Sequence[Json]) -> None:
        facet, rows_of, rows_of_value = self._facet, self._rows_of, self._rows_of_value
        path = None if "." in facet.path else facet.path
        for row, document in zip(rows, documents, strict=True):
            value = document.get(path) if path else None
            if (type(value) is str and len(value) <= _SHORT) or type(value) is int:
                rows_of_value[value].append(row)
            elif path is None or path in document:
                for key in facet.keys(document):
                    rows_of[key].append(row)

    def build(self, size: int) -> "Column":
        for value, rows in self._rows_of_value.items():
            for key in self._facet.keys({self._facet.path: value}):
                self._rows_of[key] += rows
        return Column(self._rows_of, size)


class Column:
    """The rows of each key of a facet, in key order, so that a range is one slice."""

    def __init__(self, rows_of: Mapping[Any, list[int]], size: int) -> None:
        self._size = size
        self._keys = sorted(rows_of)
        groups = [rows_of[key] for key in self._keys]
        counts = list(map(len, groups))
        self._starts = np.cumsum([0, *counts])
        self._rows = np.fromiter(chain.from_iterable(groups), np.intp, self._starts[-1])
        # Where no row has two keys, comparing each row's rank is quicker than marking rows.
        ranks = np.full(size, len(groups), np.min_scalar_type(len(groups)))
        ranks[self._rows] = np.repeat(np.arange(len(groups)), counts)
        self._ranks = ranks if np.count_nonzero(ranks < len(groups)) == len(self._rows) else None
        key_bytes = sum(map(sys.getsizeof, self._keys)) + 16 * len(self._keys)
        self.nbytes = self._rows.nbytes + ranks.nbytes + key_bytes

    def mask(self, test: Predicate) -> Mask:
        mask, ranks, ranges = np.zeros(self._size, bool), self._ranks, self._ranges(test)
        for first, last in ranges:
            if ranks is None or len(ranges) > _FEW_RANGES:
                mask[self._rows[self._starts[first] : self._starts[last]]] = True
            elif first < last:
                mask |= ranks == first if last - first == 1 else (ranks >= first) & (ranks < last)
        return mask

    def _ranges(self, test: Predicate) -> list[tuple[int, int]]:
        keys = self._keys
        if isinstance(test, Bound):
            bisect = bisect_left if test.operator in ("$gte", "$lt") else bisect_right
            cut = bisect(keys, test.limit)
            return [(cut, len(keys)) if test.operator in ("$gt", "$gte") else (0, cut)]
        if isinstance(test, OneOf) and len(test.keys) < len(keys):
            return [(bisect_left(keys, key), bisect_right(keys, key)) for key in test.keys]
        candidates: Iterable[tuple[int, Any]] = enumerate(keys)
        if isinstance(test, Pattern):
            first = bisect_left(keys, test.prefix)
            run = takewhile(lambda key: key.startswith(test.prefix), islice(keys, first, None))
            candidates = enumerate(run, first)
        return [(at, at + 1) for at, key in candidates if test.admits(key)]


def mask(node: Node, columns: Mapping[ColumnKey, Column], size: int) -> Mask:
    if isinstance(node, Not):
        return ~mask(node.part, columns, size)
    if not isinstance(node, And | Or):
        return columns[node.facet].mask(node)
    combine = np.logical_and if isinstance(node, And) else np.logical_or
    result = np.full(size, isinstance(node, And))
    for part in node.parts:
        combine(result, mask(part, columns, size), out=result)
    return result
