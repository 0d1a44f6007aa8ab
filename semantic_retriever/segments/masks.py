"""Evaluating a filter over all the rows of a segment at once."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple, TypeVar

import numpy as np

from semantic_retriever.documents import Ints, Json, Mask, filterable, strings_at
from semantic_retriever.filters.tree import (
    And,
    AnyElement,
    AtLeast,
    ColumnKey,
    Node,
    Not,
    OneOf,
    Or,
    Phrase,
    Predicate,
    all_of,
    any_of,
    elements,
    has,
    has_written,
    predicates,
)
from semantic_retriever.ledger import Reader
from semantic_retriever.ledger.rows import Tenant
from semantic_retriever.segments.arrays import Ragged, distinct, inverted, owners_of, starts_of
from semantic_retriever.segments.cache import Cache
from semantic_retriever.segments.columns import LONGEST_STRING, Columns
from semantic_retriever.segments.format import size_of
from semantic_retriever.segments.postings import have_phrase
from semantic_retriever.segments.segment import IN_TITLE, FieldData, Segment
from semantic_retriever.text.analyzers import analyzer

T = TypeVar("T")

#: Up to this share of the rows are read for one phrase. For more, all rows' tokens are kept.
_FEW_ROWS = 0.1
#: A token that takes a position and is no word, so that no phrase runs on into the next string.
_GAP = bytes(8)


class _Elements(NamedTuple):
    """The values at a path as rows of their own. Those of row n start at `starts[n]`."""

    columns: Columns
    starts: Ints


class Table(ABC):
    """Rows with columns. What the columns leave out is read from documents, and remembered."""

    def __init__(self, size: int, columns: Columns) -> None:
        self._size, self._columns = size, columns

    @abstractmethod
    def documents_at(self, rows: Ints) -> Iterator[tuple[int, Json]]:
        """Each of these ascending rows that still exists, with its document."""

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
        if isinstance(node, AtLeast):
            counts = np.zeros(self._size, np.int16)
            for part in node.parts:
                counts += self.mask(part)
            return counts >= node.count
        return self._phrase(node) if isinstance(node, Phrase) else self._predicate(node)

    def columns_with(self, column: ColumnKey) -> Columns:
        """Columns that have every key of this one."""
        path, kind, analyzer, longest = column
        if analyzer or (longest is not None and longest < LONGEST_STRING):
            stored = False
        else:
            stored = (kind != "string" and longest is None) or not self._columns.has(path, "long")
        if stored or not self._columns.has(path, "present"):
            return self._columns

        def load() -> tuple[Columns, int]:
            long = distinct(self._columns.rows_with(path, "long"))
            if column == ColumnKey(path, "string") and len(long) <= _FEW_ROWS * self._size:
                lacking = (
                    (row, [key for key in column.keys(document) if len(key) > LONGEST_STRING])
                    for row, document in self.documents_at(long)
                )
                columns = self._columns.joined(Columns.of_column(column, lacking))
            else:
                keys = ((row, column.keys(document)) for row, document in self._having(path))
                columns = Columns.of_column(column, keys)
            return columns, size_of(columns)

        return self.remember(column, load)

    def forward(self, column: ColumnKey) -> tuple[Columns, Ragged]:
        """Columns with this one, and each row's entries in it, lowest first."""
        columns = self.columns_with(column)

        def load() -> tuple[Ragged, int]:
            first, rows = columns.entries(column)
            entries = inverted(rows.values, owners_of(rows.sizes) + first, self._size)
            return entries, size_of(entries)

        # A column that was loaded again may number its entries differently.
        return columns, self.remember((columns.token, column), load)

    def _having(self, path: str) -> Iterator[tuple[int, Json]]:
        return self.documents_at(self.mask(has(path, "present")).nonzero()[0])

    def _predicate(self, predicate: Predicate) -> Mask:
        column = predicate.column
        if isinstance(predicate, OneOf) and predicate.within:
            return self._written(predicate, predicate.within)
        if isinstance(predicate, OneOf) and column.kind == "string" and not column.analyzer:
            longest = LONGEST_STRING if column.longest is None else column.longest
            if max(map(len, predicate.keys), default=0) <= min(longest, LONGEST_STRING):
                return self._columns.mask(predicate, self._size)
        return self.columns_with(column).mask(predicate, self._size)

    def _written(self, words: OneOf, stems: OneOf) -> Mask:
        def load() -> tuple[Mask, int]:
            mask = self.mask(stems)
            for row, document in self.documents_at(mask.nonzero()[0]):
                mask[row] = has_written(words, document)
            return mask, mask.nbytes + 150 * len(words.keys)

        return self.remember(words, load).copy()

    def _phrase(self, phrase: Phrase) -> Mask:
        def load() -> tuple[Ints, int]:
            terms = all_of(OneOf(phrase.column, frozenset([term])) for term in set(phrase.terms))
            rows = self._with_phrase(phrase, self.mask(terms).nonzero()[0])
            return rows, rows.nbytes + 40 * len(phrase.terms)

        mask = np.zeros(self._size, bool)
        mask[self.remember(phrase, load)] = True
        return mask

    def _with_phrase(self, phrase: Phrase, rows: Ints) -> Ints:
        """Of the rows that have all of its terms, those that have the phrase."""
        if len(rows) <= _FEW_ROWS * self._size:
            found = [row for row, document in self.documents_at(rows) if phrase.occurs_in(document)]
            return np.array(found, np.int64)
        column = phrase.column

        def load() -> tuple[Ragged, int]:
            by_row, analyse = [b""] * self._size, analyzer(column.analyzer).tokens
            for row, document in self._having(column.path):
                tokens = _GAP.join(map(analyse, strings_at(document, column.path)))
                by_row[row] = np.frombuffer(tokens, np.uint64).astype(np.uint32).tobytes()
            return (ragged := Ragged.of_bytes(by_row, np.uint32)), size_of(ragged)

        return rows[have_phrase(self.remember(("tokens", column), load), rows, phrase.terms)]

    def _any_element(self, node: AnyElement) -> Mask:
        if not self._columns.has(path := node.path, "present"):
            return np.zeros(self._size, bool)
        own = all(predicate.column.path == path for predicate in predicates(node.part))
        if own and not self._columns.has(path, "several"):
            return self.mask(And((any_of([has(path, "filled"), has(path, "flag")]), node.part)))

        def load() -> tuple[_Elements, int]:
            sizes = np.zeros(self._size, np.int64)

            def counted() -> Iterator[Json]:
                for row, document in self._having(path):
                    sizes[row] = len(found := elements(document, path))
                    yield from found

            columns = Columns.of_documents(enumerate(counted()))
            return _Elements(columns, starts_of(sizes)), size_of(columns) + sizes.nbytes

        loaded = self.remember(path, load)
        passing = _ElementTable(self, path, loaded).mask(node.part)
        return np.diff(starts_of(passing)[loaded.starts]) > 0


class _ElementTable(Table):
    def __init__(self, parent: Table, path: str, loaded: _Elements) -> None:
        super().__init__(loaded.starts[-1], loaded.columns)
        self._parent, self._path, self._loaded = parent, path, loaded

    def documents_at(self, rows: Ints) -> Iterator[tuple[int, Json]]:
        owners, wanted = self._loaded.starts.searchsorted(rows, "right") - 1, set(rows.tolist())
        for row, document in self._parent.documents_at(distinct(owners)):
            found = enumerate(elements(document, self._path), self._loaded.starts[row])
            yield from (pair for pair in found if pair[0] in wanted)

    def remember(self, name: Hashable, load: Callable[[], tuple[T, int]]) -> T:
        return self._parent.remember((self._loaded.columns.token, name), load)


class SegmentTable(Table):
    def __init__(self, segment: Segment, tenant: Tenant, reader: Reader, cache: Cache) -> None:
        super().__init__(len(segment), segment.columns)
        self._segment, self._tenant, self._reader, self._cache = segment, tenant, reader, cache

    def _indexed(self, column: ColumnKey) -> FieldData | None:
        """The searchable field that has the terms of this column, if there is one."""
        for path, field in self._reader.catalog.fields.items() if column.kind == "term" else ():
            if (field.source_path, field.analyzer) == (column.path, column.analyzer):
                return self._segment.fields[path]
        return None

    def _predicate(self, predicate: Predicate) -> Mask:
        data = self._indexed(predicate.column)
        if not (data and data.keywords and isinstance(predicate, OneOf)):
            return super()._predicate(predicate)
        mask, postings = np.zeros(self._size, bool), data.keywords.documents
        terms, held = list(predicate.keys), postings.rows.values
        titled = postings.find([term ^ IN_TITLE for term in terms])
        for span, in_title in zip(postings.find(terms), titled, strict=True):
            rows = held[span]
            if len(held[in_title]):  # These have the word only in their titles.
                rows = np.setdiff1d(rows, held[in_title], assume_unique=True)
            mask[rows] = True
        return mask

    def _with_phrase(self, phrase: Phrase, rows: Ints) -> Ints:
        """A phrase may cross from one passage to the next, so split documents have to be read."""
        if not (data := self._indexed(phrase.column)) or not data.keywords:
            return super()._with_phrase(phrase, rows)
        whole = data.starts[rows + 1] - data.starts[rows] == 1
        having = have_phrase(data.keywords.tokens, data.starts[rows[whole]], phrase.terms)
        return np.concatenate([rows[whole][having], super()._with_phrase(phrase, rows[~whole])])

    def documents_at(self, rows: Ints) -> Iterator[tuple[int, Json]]:
        stored = self._reader.existing(self._tenant.key, self._segment.serials[rows].tolist())
        for row, document in zip(rows.tolist(), stored, strict=True):
            if document:
                name, source, parent, _ = document.parsed()
                yield row, filterable(source, name, parent, self._tenant.name)

    def remember(self, name: Hashable, load: Callable[[], tuple[T, int]]) -> T:
        entry: tuple[int, T] | None = self._cache.get(self._segment.token, name)
        # What was loaded at a later version lacks the documents that were deleted in between.
        if entry and entry[0] <= self._tenant.version:
            return entry[1]
        value, size = load()
        self._cache.put(self._segment.token, name, (self._tenant.version, value), size)
        return value
