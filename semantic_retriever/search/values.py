"""Documents' values of one key, read from the columns, to sort, group, count or date them by."""

from collections import Counter
from collections.abc import Hashable
from functools import cached_property
from typing import Any

import numpy as np

from semantic_retriever.documents import Floats, Ints
from semantic_retriever.filters.tree import ColumnKey, Kind
from semantic_retriever.schema.fields import DATE_TYPES
from semantic_retriever.segments.arrays import Array, starts_of
from semantic_retriever.segments.view import Part, View

_FLAGS = {"True": True, "False": False}
_VALUE_KINDS: tuple[Kind, ...] = ("flag", "number", "string")
_DATE_KINDS: tuple[Kind, ...] = ("number", "period", "instant")
_SORT_CLASSES: dict[Kind, int] = {"instant": 0, "period": 0, "number": 1, "string": 2, "flag": 3}
#: Undeclared numbers under this are read as Unix seconds, and larger ones as milliseconds.
_LEAST_MILLISECONDS = 1e11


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
        values: Counter[Any] = Counter()
        for (kind, key), count in sorted(counts.items()):
            values[_FLAGS[key] if kind == "flag" else key] += count
        return dict(values.most_common())

    def groups(self, part: Part, rows: Ints) -> list[set[Hashable]]:
        """Each document's values but null, in a form that is equal only for equal values."""
        found: list[set[Hashable]] = [set() for _ in rows]
        for kind in _VALUE_KINDS:
            column = ColumnKey(self._path, kind)
            columns, entries = self._view.table(part).forward(column)
            if len(entries.values):
                null = columns.entry_of(column, str(None)) if kind == "flag" else -1
                bounds = zip(
                    entries.starts[rows].tolist(), entries.starts[rows + 1].tolist(), strict=True
                )
                for values, (start, end) in zip(found, bounds, strict=True):
                    held = entries.values[start:end].tolist()
                    values.update([columns.names[at] for at in held if at != null])
        return found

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

    def instants(self, part: Part) -> Floats:
        """The latest instant of each document of a part's segment, or NaN."""

        def load() -> tuple[Floats, int]:
            rows, latest = np.arange(len(part.segment)), np.full(len(part.segment), np.nan)
            for column in [ColumnKey(self._path, kind) for kind in _DATE_KINDS]:
                entries = self._extreme_entries(part, column, rows, descending=True)
                keys = part.segment.columns.nearest_floats(column, entries[entries >= 0])
                if column.kind == "number":
                    keys *= np.where(self._declared_date | (keys >= _LEAST_MILLISECONDS), 1e3, 1e6)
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
