"""Documents' values of one key, read from the columns, to sort, group, count or date them by."""

from collections import Counter
from enum import Enum
from functools import cached_property
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from semantic_retriever.dates import LEAST_MILLISECONDS
from semantic_retriever.documents import Floats, Ints
from semantic_retriever.filters.tree import ColumnKey, Kind
from semantic_retriever.schema.fields import DATE_TYPES
from semantic_retriever.segments.arrays import Array, Ragged, starts_of
from semantic_retriever.segments.format import size_of
from semantic_retriever.segments.view import Part, View

_FLAGS = {"True": True, "False": False}
_VALUE_KINDS: tuple[Kind, ...] = ("flag", "number", "string")
_DATE_KINDS: tuple[Kind, ...] = ("number", "period", "instant")
_SORT_CLASSES: dict[Kind, int] = {"instant": 0, "period": 0, "number": 1, "string": 2, "flag": 3}


class Flag(Enum):
    """What `facets` gives for true and false where a key also holds the number 1 or 0."""

    FALSE, TRUE = False, True

    def __bool__(self) -> bool:
        return bool(self.value)

    def __repr__(self) -> str:
        return repr(self.value)

    __str__ = __repr__


class KeyValues:
    def __init__(self, view: View, key: str) -> None:
        declared = view.reader.catalog.mapping.fields.get(key)
        self._view = view
        self._path = declared.source_path if declared else key
        self._declared_date = bool(declared and declared.options.value_type in DATE_TYPES)

    def counts(self, parts: list[Part]) -> dict[Any, int]:
        """How many documents have each value, commonest first. Null is no value."""
        counts: Counter[tuple[Kind, Any]] = Counter()
        for part in parts:
            for kind in _VALUE_KINDS if part.size else ():
                column = ColumnKey(self._path, kind)
                columns = self._view.table(part).columns_with(column)
                first, rows = columns.entries(column)
                sizes = rows.sizes
                if part.mask is not None:
                    sizes = np.diff(starts_of(part.mask.take(rows.values))[rows.starts])
                for at in sizes.nonzero()[0].tolist():
                    counts[kind, columns.key(column, first + at)] += sizes.item(at)
        del counts["flag", str(None)]
        # In a dict `True` is the key 1, so beside such a number a flag needs a key of its own.
        clash = any(
            ("number", int(_FLAGS[key])) in counts for kind, key in counts if kind == "flag"
        )
        return {
            (Flag(_FLAGS[key]) if clash else _FLAGS[key]) if kind == "flag" else key: count
            for (kind, key), count in sorted(counts.items(), key=lambda it: (-it[1], it[0]))
        }

    def groups(self, part: Part) -> Ragged:
        """A hash of each value of each document in a part's segment. Null and none are 0."""
        table = self._view.table(part)

        def load() -> tuple[Ragged, int]:
            hashes, owners = [], []
            for kind in _VALUE_KINDS:
                columns = table.columns_with(column := ColumnKey(self._path, kind))
                first, rows = columns.entries(column)
                names = columns.names.slice(first, first + len(rows))
                own = np.fromiter(map(xxh3_64_intdigest, names), np.uint64, len(names))
                if kind == "flag" and (null := columns.entry_of(column, str(None))) >= 0:
                    own[null - first] = 0
                hashes.append((own := own.repeat(rows.sizes))[own > 0])
                owners.append(rows.values[own > 0])
            sizes = np.bincount(np.concatenate(owners), minlength=len(part.segment))
            owners.append(lacking := (sizes == 0).nonzero()[0])
            values = np.concatenate([*hashes, np.zeros(len(lacking), np.uint64)])
            groups = Ragged(
                values[np.concatenate(owners).argsort()], starts_of(np.maximum(sizes, 1))
            )
            return groups, size_of(groups)

        return table.remember(("groups", self._path), load)

    def sort_keys(
        self, part: Part, descending: bool, most: int | None
    ) -> list[tuple[int, Any, int]]:
        """(class, key, row) of enough of a part's documents to find the first `most` among them.

        Dates come first, then numbers, strings and flags, and last the documents with none.
        """
        keys, rows = [], part.rows
        for kind, order in _SORT_CLASSES.items():
            if kind == "period" and not self._has_dates:
                continue
            column = ColumnKey(self._path, kind)
            entries = self._extreme_entries(part, column, rows, descending)
            columns = self._view.table(part).columns_with(column)
            if kind == "flag":
                entries[entries == columns.entry_of(column, str(None))] = -1
            having, entries, rows = rows[entries >= 0], entries[entries >= 0], rows[entries < 0]
            ranks = part.segment.id_ranks[having]
            chosen = np.lexsort((ranks, -entries if descending else entries))[:most]
            epoch = kind == "number" and self._declared_date
            for row, entry in zip(having[chosen].tolist(), entries[chosen].tolist(), strict=True):
                key = columns.key(column, entry)
                keys.append((0, key * 1000, row) if epoch else (order, key, row))
        rows = rows[part.segment.id_ranks[rows].argsort()[:most]]
        return keys + [(len(_SORT_CLASSES), 0, row) for row in rows.tolist()]

    def order(self, documents: list[tuple[Part, int]], descending: bool) -> list[int]:
        """The places of some (part, row) once sorted. Those with equal keys keep their order."""
        keys = {
            (part.segment, row): (-kind if descending else kind, key)
            for part in {part.segment: part for part, _ in documents}.values()
            for kind, key, row in self.sort_keys(part, descending, None)
        }
        listed = [keys[part.segment, row] for part, row in documents]
        return sorted(range(len(listed)), key=listed.__getitem__, reverse=descending)

    def instants(self, part: Part) -> Floats:
        """The latest instant of each document of a part's segment, or NaN."""

        def load() -> tuple[Floats, int]:
            rows, latest = np.arange(len(part.segment)), np.full(len(part.segment), np.nan)
            for column in [ColumnKey(self._path, kind) for kind in _DATE_KINDS]:
                entries = self._extreme_entries(part, column, rows, descending=True)
                keys = part.segment.columns.nearest_floats(column, entries[entries >= 0])
                if column.kind == "number":
                    keys *= np.where(self._declared_date | (keys >= LEAST_MILLISECONDS), 1e3, 1e6)
                latest[entries >= 0] = np.fmax(latest[entries >= 0], keys)
            return latest, latest.nbytes

        return self._view.table(part).remember(("instants", self._path, self._declared_date), load)

    @cached_property
    def _has_dates(self) -> bool:
        """Among dates "2024" is a year, and otherwise it is a string like any other."""
        column = ColumnKey(self._path, "instant")
        entries = (self._extreme_entries(p, column, p.rows, False) for p in self._view.parts)
        return self._declared_date or any((found >= 0).any() for found in entries)

    def _extreme_entries(
        self, part: Part, column: ColumnKey, rows: Ints, descending: bool
    ) -> Array:
        """The entry of each document's highest or lowest key, or -1."""
        _, entries = self._view.table(part).forward(column)
        starts, ends = entries.starts[rows], entries.starts[rows + 1]
        found = np.full(len(rows), -1)
        found[starts < ends] = entries.values[(ends - 1 if descending else starts)[starts < ends]]
        return found
