"""One tenant in one snapshot. Each part of each segment is loaded when first needed."""

from collections.abc import Callable, Collection, Hashable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, Literal, Protocol, TypeVar, get_args

import numpy as np
from pydantic_core import from_json

from semantic_retriever.documents import ADDED_KEYS, Floats, Ints, Mask, filterable
from semantic_retriever.filters.mask import Column, ColumnBuilder, mask
from semantic_retriever.filters.tree import EVERYTHING, ColumnKey, Node, tests
from semantic_retriever.ledger import Ledger, Reader
from semantic_retriever.ledger.rows import SPAN, Tenant
from semantic_retriever.schema.catalog import IndexedField
from semantic_retriever.segments.cache import Cache
from semantic_retriever.segments.layout import Layout
from semantic_retriever.segments.postings import Postings
from semantic_retriever.segments.roster import Roster, Segment, advance
from semantic_retriever.segments.vectors import Rounded, Vectors
from semantic_retriever.text.bags import ENTRY, TermVector


class _Sized(Protocol):
    @property
    def nbytes(self) -> int: ...


T = TypeVar("T", bound=_Sized)
Blob = Literal["terms", "whole_terms", "vectors"]
_MOST_REFRESHED = 32


class SideIndex:
    def __init__(self, ledger: Ledger, budget: int) -> None:
        self._ledger = ledger
        self.cache = Cache(budget)
        # A tenant beyond the budget passes through memory a segment at a time.
        self._largest = min(60_000, max(256, budget // 2**15))

    @contextmanager
    def snapshot(self, name: str) -> Iterator["View"]:
        known = self.cache.get(name, "roster")  # Taken first, so never newer than the snapshot.
        with self._ledger.read() as reader:
            yield self._view(reader, reader.tenant(name) or Tenant(0, name, 0, 0), known)

    def refresh(self, name: str) -> None:
        """After a write, load for a tenant in use what its next search would have to."""
        known: Roster | None = self.cache.get(name, "roster")
        if known and known.segments and (parts := self.cache.names(known.segments[-1].key)):
            with self.snapshot(name) as view:
                new = [one for one in view.roster.segments if one not in known.segments]
                view.load(new, parts[:_MOST_REFRESHED])

    def view(self, reader: Reader, locked: Tenant) -> "View":
        return self._view(reader, locked, self.cache.get(locked.name, "roster"))

    def _view(self, reader: Reader, tenant: Tenant, known: Roster | None) -> "View":
        roster = advance(known, tenant, reader, self._largest)
        if roster is not known:
            if known:
                self.cache.discard(known.token)
                for gone in {s.key for s in known.segments} - {s.key for s in roster.segments}:
                    self.cache.discard(gone)
            self.cache.put(tenant.name, "roster", roster, roster.nbytes)
        return View(reader, roster, self.cache)


class View:
    def __init__(self, reader: Reader, roster: Roster, cache: Cache) -> None:
        self.reader = reader
        self.roster = roster
        self.tenant = roster.tenant
        self._cache = cache
        self._layouts: dict[int, Layout] = {}

    def remember(self, name: Hashable, compute: Callable[[], T]) -> T:
        """A value that holds until the tenant's next write."""
        value: T | None = self._cache.get(self.roster.token, name)
        if value is None:
            value = compute()
            self._cache.put(self.roster.token, name, value, value.nbytes)
        return value

    def layout(self, layer: IndexedField) -> Layout:
        if layer.id not in self._layouts:
            build = partial(Layout, self.roster.segments, layer.id)
            self._layouts[layer.id] = self.remember(layer.id, build)
        return self._layouts[layer.id]

    def masks(self, *nodes: Node) -> list[Mask]:
        """Which living documents pass each filter. One pass over the ledger serves them all."""
        results = [self.roster.alive.copy() for _ in nodes]
        facets = {test.facet for node in nodes for test in tests(node)}
        for segment, rows in self.roster.slices():
            columns = self._parts(segment, facets, self._load_columns)
            for node, result in zip(nodes, results, strict=True):
                if node != EVERYTHING:
                    result[rows] &= mask(node, columns, len(segment))
        return results

    def postings(self, segment: Segment, layer: IndexedField, blob: Blob) -> Postings:
        """Rows are documents for "whole_terms", and passages otherwise."""
        name = (layer.id, blob)
        found: Postings = self._parts(segment, [name], self._load_postings)[name]
        return found

    def load(self, segments: list[Segment], parts: list[Any]) -> None:
        """Load parts by their names in the cache."""
        for segment in segments:
            self._parts(
                segment, [one for one in parts if type(one) is ColumnKey], self._load_columns
            )
            for layer in self.reader.catalog.fields.values():
                if layer.id in parts and self.vectors_fit(layer):
                    self.vectors(segment, layer)
                    if (layer.id, "rounded") in parts:
                        self.rounded(segment, layer)
                for blob in get_args(Blob):
                    if (layer.id, blob) in parts:
                        self.postings(segment, layer, blob)

    def vectors_fit(self, layer: IndexedField) -> bool:
        """A tenant's unrounded vectors may take half of the budget. Smaller fields come first."""
        dense = [one for one in self.reader.catalog.fields.values() if one.dense]
        sizes = {one.id: 4 * _dimension(one) * self.layout(one).size for one in dense}
        taken = sum(size for at, size in sizes.items() if (size, at) <= (sizes[layer.id], layer.id))
        return taken <= self._cache.budget // 2

    def hot_vectors(self, segment: Segment, layer: IndexedField) -> Vectors | None:
        found: Vectors | None = self._cached(segment, layer.id)
        return found

    def vectors(self, segment: Segment, layer: IndexedField) -> Vectors:
        def load(segment: Segment, _: object) -> dict[int, Vectors]:
            return {layer.id: self._load_vectors(segment, layer)}

        if not self.vectors_fit(layer):
            return self._load_vectors(segment, layer)
        found: Vectors = self._parts(segment, [layer.id], load)[layer.id]
        return found

    def rounded(self, segment: Segment, layer: IndexedField) -> Rounded:
        name = (layer.id, "rounded")
        vectors = self.vectors(segment, layer)
        found: Rounded = self._parts(segment, [name], lambda *_: {name: Rounded.of(vectors)})[name]
        return found

    def vectors_at(self, layer: IndexedField, rows: Ints) -> Floats:
        """The vectors of a few ascending rows: from memory if they are hot, else the ledger."""
        layout = self.layout(layer)
        matrix = np.empty((len(rows), _dimension(layer)), np.float32)
        cuts = rows.searchsorted([part.stop for part in layout.slices]).tolist()
        cold: list[int] = []
        for segment, part, start, end in zip(
            self.roster.segments, layout.slices, [0, *cuts], cuts, strict=False
        ):
            if start < end and (hot := self.hot_vectors(segment, layer)):
                hot.matrix.take(rows[start:end] - part.start, 0, matrix[start:end], "clip")
            else:
                cold += range(start, end)
        if cold:
            places, ordinals = np.array(cold), layout.ordinals(rows[cold])
            serials = self.roster.serials[layout.owners(rows[cold])]
            wanted, firsts = np.unique(serials, return_index=True)
            bounds = [*firsts.tolist(), len(serials)]
            runs = {one: slice(*bounds[at : at + 2]) for at, one in enumerate(wanted.tolist())}
            for serial, passages in self.reader.passages(self.tenant.key, layer.id, runs):
                matrix[places[runs[serial]]] = passages.matrix()[ordinals[runs[serial]]]
        return matrix

    def _cached(self, segment: Segment, name: Hashable) -> Any:
        entry = self._cache.get(segment.key, name)
        # A part that was loaded at a later version lacks the documents deleted in between.
        return entry[1] if entry and entry[0] <= self.tenant.version else None

    def _parts(
        self, segment: Segment, names: Collection[Any], load: Callable[[Segment, Any], Any]
    ) -> dict[Any, Any]:
        parts = {name: self._cached(segment, name) for name in names}
        if any(part is None for part in parts.values()):
            with self._cache.loading(segment.key):
                parts = {name: part or self._cached(segment, name) for name, part in parts.items()}
                if missing := [name for name, part in parts.items() if part is None]:
                    for name, part in load(segment, missing).items():
                        self._cache.put(segment.key, name, (self.tenant.version, part), part.nbytes)
                        parts[name] = part
        return parts

    def _load_columns(self, segment: Segment, facets: list[ColumnKey]) -> dict[ColumnKey, Column]:
        builders = {facet: ColumnBuilder(facet) for facet in facets}
        key, first, last, _ = segment.key
        # Adding these keys is a third of the work, and few filters look at them.
        adding = any(facet.path.partition(".")[0] in ADDED_KEYS for facet in facets)
        names = ("source", "id", "parent") if adding else ("source",)
        for serials, sources, *added in self.reader.documents_between(key, first, last, *names):
            rows = segment.serials.searchsorted(serials).tolist()
            documents = list(map(from_json, sources))
            if adding:
                for one, name, parent in zip(documents, *added, strict=True):
                    filterable(one, name.decode(), parent and parent.decode(), self.tenant.name)
            for builder in builders.values():
                builder.add(rows, documents)
        return {facet: builder.build(len(segment)) for facet, builder in builders.items()}

    def _load_postings(
        self, segment: Segment, names: list[tuple[int, Blob]]
    ) -> dict[Any, Postings]:
        ((layer_id, blob),) = names
        whole = blob == "whole_terms"
        sizes = np.zeros(len(segment) if whole else segment.passages[layer_id], np.int64)
        bags: list[TermVector] = []
        key, first, last, _ = segment.key
        pages = self.reader.blobs_between(key, layer_id, first, last, blob, "spans")
        rows_of = _row_finder(segment, layer_id)
        for serials, blobs, spans in pages:
            bags.append(np.frombuffer(b"".join(blobs), ENTRY))
            if whole:
                sizes[segment.serials.searchsorted(serials)] = list(map(len, blobs))
            else:
                sizes[rows_of(serials)] = np.frombuffer(b"".join(spans), SPAN)[blob]
        return {names[0]: Postings(bags, sizes // ENTRY.itemsize)}

    def _load_vectors(self, segment: Segment, layer: IndexedField) -> Vectors:
        matrix = np.zeros((segment.passages[layer.id], _dimension(layer)), np.float32)
        key, first, last, _ = segment.key
        rows_of = _row_finder(segment, layer.id)
        for serials, blobs in self.reader.blobs_between(key, layer.id, first, last, "vectors"):
            page = np.frombuffer(b"".join(blobs), "<f4")
            matrix[rows_of(serials)] = page.reshape(-1, matrix.shape[1])
        return Vectors.of(matrix)


def _row_finder(segment: Segment, layer_id: int) -> Callable[[Any], Ints]:
    """From serials to the rows of their passages within the segment."""
    layout = Layout([segment], layer_id)
    return lambda serials: layout.rows(segment.serials.searchsorted(serials))


def _dimension(layer: IndexedField) -> int:
    return (layer.fingerprint and layer.fingerprint.dimension) or 1
