"""Evaluating a filter over many documents at once."""

import sys
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import chain, islice, takewhile
from typing import Any

import numpy as np

from semantic_retriever.documents import Json, Mask
from semantic_retriever.filters.tree import And, Bound, Facet, Node, Not, OneOf, Or, Test


class ColumnBuilder:
    def __init__(self, facet: Facet) -> None:
        self._facet = facet
        self._rows_of: defaultdict[Any, list[int]] = defaultdict(list)

    def add(self, documents: Iterable[tuple[int, Json]]) -> None:
        keys, rows_of = self._facet.keys, self._rows_of
        for row, document in documents:
            for key in keys(document):
                rows_of[key].append(row)

    def build(self) -> "Column":
        return Column(self._rows_of)


class Column:
    """The rows of each key of a facet, in key order, so that a range is one slice."""

    def __init__(self, rows_of: Mapping[Any, list[int]]) -> None:
        self._keys = sorted(rows_of)
        groups = [rows_of[key] for key in self._keys]
        self._starts = np.cumsum([0, *map(len, groups)])
        self._rows = np.fromiter(chain.from_iterable(groups), np.intp, self._starts[-1])
        key_bytes = sum(map(sys.getsizeof, self._keys)) + 16 * len(self._keys)
        self.nbytes = self._rows.nbytes + key_bytes

    def mask(self, test: Test, size: int) -> Mask:
        mask = np.zeros(size, bool)
        for first, last in self._ranges(test):
            mask[self._rows[self._starts[first] : self._starts[last]]] = True
        return mask

    def _ranges(self, test: Test) -> list[tuple[int, int]]:
        keys = self._keys
        if isinstance(test, Bound):
            bisect = bisect_left if test.operator in ("$gte", "$lt") else bisect_right
            cut = bisect(keys, test.limit)
            return [(cut, len(keys)) if test.operator in ("$gt", "$gte") else (0, cut)]
        if isinstance(test, OneOf):
            if len(test.keys) < len(keys):
                return [(bisect_left(keys, key), bisect_right(keys, key)) for key in test.keys]
            candidates: Iterable[tuple[int, Any]] = enumerate(keys)
        else:
            first = bisect_left(keys, test.prefix)
            run = takewhile(lambda key: key.startswith(test.prefix), islice(keys, first, None))
            candidates = enumerate(run, first)
        return [(at, at + 1) for at, key in candidates if test.admits(key)]


def mask(node: Node, columns: Mapping[Facet, Column], size: int) -> Mask:
    if isinstance(node, Not):
        return ~mask(node.part, columns, size)
    if not isinstance(node, And | Or):
        return columns[node.facet].mask(node, size)
    combine = np.logical_and if isinstance(node, And) else np.logical_or
    result = np.full(size, isinstance(node, And))
    for part in node.parts:
        combine(result, mask(part, columns, size), out=result)
    return result
