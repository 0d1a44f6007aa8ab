"""Evaluating a filter over all the rows of a segment at once."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple, TypeVar

import numpy as np

from semantic_retriever.documents import Ints, Json, Mask
from semantic_retriever.filters.tree import (
    And,
    AnyElement,
    ColumnKey,
    Node,
    Not,
    OneOf,
    Or,
    Predicate,
    any_of,
    elements,
    has,
    predicates,
)
from semantic_retriever.ledger import Reader
from semantic_retriever.ledger.rows import Tenant
from semantic_retriever.segments.arrays import Ragged, inverted, owners_of, starts_of
from semantic_retriever.segments.build import as_filtered
from semantic_retriever.segments.cache import Cache
from semantic_retriever.segments.columns import LONGEST_STRING, Columns
from semantic_retriever.segments.format import size_of
from semantic_retriever.segments.segment import Segment

T = TypeVar("T")


class _Elements(NamedTuple):
    """The values at a path as rows of their own. Those of row n start at `starts[n]`."""

    columns: Columns
    starts: Ints


class Table(ABC):
    """Rows with columns. What the columns leave out is read from documents, and remembered."""

    def __init__(self, size: int, columns: Columns) -> None:
        self._size, self._columns = size, columns

    @abstractmethod
    def documents(self) -> Iterator[tuple[int, Json]]:
        """Each row that still exists, with its document."""

    @abstractmethod
    def remember(self, name: Hashable, load: Callable[[], tuple[T, int]]) -> T:
        """`load` gives a value and its size in bytes."""

    def mask(self, node: Node) -> Mask:
        if isinstance(node, And | Or):
            if not node.parts:
                return np.full(self._size, isinstance(node, And))
            combine = np.logical_and if isinstance(node, And) else np.logical_or
            result = self.mask(node.parts[0])
            for part in node.parts[1:]:
                combine(result, self.mask(part), out=result)
            return result
        if isinstance(node, Not):
            return ~self.mask(node.part)
        if isinstance(node, AnyElement):
            return self._any_element(node)
        return self._predicate(node)

    def columns_with(self, column: ColumnKey) -> Columns:
        """Columns that have every key of this one."""
        if column.kind == "string":
            stored = not self._columns.has(column.path, "long") and column.longest is None
        else:
            stored = column.kind not in ("term", "term_count")
        if stored:
            return self._columns

        def load() -> tuple[Columns, int]:
            columns = Columns.of_column(column, self.documents())
            return columns, size_of(columns)

        return self.remember(column, load)

    def forward(self, column: ColumnKey) -> tuple[Columns, Ragged]:
        """Columns with this one, and each row's entries in it, lowest first."""
        columns = self.columns_with(column)

        def load() -> tuple[Ragged, int]:
            first, rows = columns.entries(column)
            entries, _ = inverted(rows.values, owners_of(rows.sizes) + first, self._size)
            return entries, size_of(entries)

        # A column that was loaded again may number its entries differently.
        return columns, self.remember((columns.token, column), load)

    def _predicate(self, predicate: Predicate) -> Mask:
        column = predicate.column
        if isinstance(predicate, OneOf) and column.kind == "string":
            longest = LONGEST_STRING if column.longest is None else column.longest
            if max(map(len, predicate.keys), default=0) <= min(longest, LONGEST_STRING):
                return self._columns.mask(predicate, self._size)
        return self.columns_with(column).mask(predicate, self._size)

    def _any_element(self, node: AnyElement) -> Mask:
        path = node.path
        own = all(predicate.column.path == path for predicate in predicates(node.part))
        if own and not self._columns.has(path, "several"):
            return self.mask(And((any_of([has(path, "filled"), has(path, "flag")]), node.part)))

        def load() -> tuple[_Elements, int]:
            sizes = np.zeros(self._size, np.int64)

            def counted() -> Iterator[Json]:
                for row, document in self.documents():
                    sizes[row] = len(found := elements(document, path))
                    yield from found

            columns = Columns.of_documents(counted())
            return _Elements(columns, starts_of(sizes)), size_of(columns) + sizes.nbytes

        loaded = self.remember(path, load)
        passing = _ElementTable(self, path, loaded).mask(node.part)
        return np.diff(starts_of(passing)[loaded.starts]) > 0


class _ElementTable(Table):
    def __init__(self, parent: Table, path: str, loaded: _Elements) -> None:
        super().__init__(loaded.starts[-1], loaded.columns)
        self._parent, self._path, self._loaded = parent, path, loaded

    def documents(self) -> Iterator[tuple[int, Json]]:
        for row, document in self._parent.documents():
            yield from enumerate(elements(document, self._path), self._loaded.starts[row])

    def remember(self, name: Hashable, load: Callable[[], tuple[T, int]]) -> T:
        return self._parent.remember((self._loaded.columns.token, name), load)


class SegmentTable(Table):
    def __init__(self, segment: Segment, tenant: Tenant, reader: Reader, cache: Cache) -> None:
        super().__init__(len(segment), segment.columns)
        self._segment, self._tenant, self._reader, self._cache = segment, tenant, reader, cache

    def _predicate(self, predicate: Predicate) -> Mask:
        """The words of a searchable field are in its postings."""
        column = predicate.column
        if column.kind == "term" and isinstance(predicate, OneOf):
            for path, field in self._reader.catalog.fields.items():
                if (field.source_path, field.analyzer) == (column.path, column.analyzer) and (
                    keywords := self._segment.fields[path].keywords
                ):
                    mask, postings = np.zeros(self._size, bool), keywords.documents
                    terms = np.array(list(predicate.keys), np.uint64)
                    for start, end in zip(*postings.find(terms), strict=True):
                        mask[postings.rows.values[start:end]] = True
                    return mask
        return super()._predicate(predicate)

    def documents(self) -> Iterator[tuple[int, Json]]:
        reader, tenant, segment = self._reader, self._tenant, self._segment
        refs = reader.refs_by_serial(tenant.key, segment.serials.tolist())
        rows = segment.rows_of([ref.serial for ref in refs]).tolist()
        for row, stored in zip(rows, reader.load(tenant.key, refs), strict=True):
            yield row, as_filtered(stored.record(), tenant)

    def remember(self, name: Hashable, load: Callable[[], tuple[T, int]]) -> T:
        entry: tuple[int, T] | None = self._cache.get(self._segment.token, name)
        # What was loaded at a later version lacks the documents that were deleted in between.
        if entry and entry[0] <= self._tenant.version:
            return entry[1]
        value, size = load()
        self._cache.put(self._segment.token, name, (self._tenant.version, value), size)
        return value
