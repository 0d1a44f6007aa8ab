"""What a scope sees of the segments, in one snapshot of the ledger."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from semantic_retriever.access import Access, expired
from semantic_retriever.documents import Ints, Mask
from semantic_retriever.filters.tree import EVERYTHING, NOTHING, Node, check_bounds, negation
from semantic_retriever.ledger import Reader
from semantic_retriever.ledger.rows import Tenant
from semantic_retriever.segments.cache import Cache
from semantic_retriever.segments.masks import SegmentTable
from semantic_retriever.segments.segment import Segment
from semantic_retriever.segments.snapshot import Snapshot


class _Sized(Protocol):
    @property
    def nbytes(self) -> int: ...


T = TypeVar("T", bound=_Sized)


class Part(NamedTuple):
    """Some of a segment's documents: `size` of them, which pass `mask` unless that is all."""

    segment: Segment
    access: Access
    tenant: Tenant
    mask: Mask | None
    size: int

    @property
    def rows(self) -> Ints:
        return np.arange(self.size) if self.mask is None else self.mask.nonzero()[0]

    def within(self, mask: Mask | None) -> "Part":
        """Those that also pass `mask`, which this takes over."""
        if mask is None:
            return self
        if self.mask is not None:
            mask &= self.mask
        count = int(np.count_nonzero(mask))
        return Part(
            self.segment, self.access, self.tenant, None if count == len(mask) else mask, count
        )


class View:
    """`parts` has the visible documents of each segment of each of the scope's tenants."""

    def __init__(
        self, reader: Reader, cache: Cache, snapshots: Sequence[tuple[Access, Snapshot]]
    ) -> None:
        self.reader = reader
        self.cache = cache
        #: The scope's own tenant.
        self.tenant = snapshots[0][1].tenant
        self.parts: list[Part] = []
        self._group, names, self.dense_values = snapshots[0][1].token, [], 0
        for access, snapshot in snapshots:
            self.dense_values += snapshot.dense_values
            names.append((snapshot.token, self._add_visible(access, snapshot)))
        self._name = tuple(names)

    def select(self, node: Node) -> list[Part]:
        """The visible documents that pass a filter, part for part."""
        return self._select(self.parts, node)

    def table(self, part: Part) -> SegmentTable:
        return SegmentTable(part.segment, part.tenant, self.reader, self.cache)

    def remember(self, name: Hashable, compute: Callable[[], T]) -> T:
        """A value that holds for this scope until the next write to one of its tenants."""
        value: T | None = self.cache.get(self._group, (self._name, name))
        if value is None:
            value = compute()
            self.cache.put(self._group, (self._name, name), value, value.nbytes)
        return value

    def _select(self, parts: list[Part], node: Node, *, pinned: bool = False) -> list[Part]:
        if node is EVERYTHING:
            return parts
        tables = [(part, self.table(part)) for part in parts]

        def any_passes(node: Node) -> bool:
            return any(part.within(table.mask(node)).size for part, table in tables)

        check_bounds(node, any_passes, pinned=pinned)
        return [part.within(table.mask(node)) for part, table in tables]

    def _add_visible(self, access: Access, snapshot: Snapshot) -> Hashable:
        """Returns a name for what the scope sees of this snapshot."""
        tenant = snapshot.tenant
        name: tuple[object, ...] = (access.key,)
        gone = NOTHING if access.with_expired else expired(self.reader.catalog)
        if gone is not NOTHING:
            # Documents only ever expire, so their number tells which have.
            tables = (
                SegmentTable(it.segment, tenant, self.reader, self.cache) for it in snapshot.chain
            )
            counts = [np.count_nonzero(table.mask(gone)) for table in tables]
            name += (self.reader.catalog.settings.expiry_field, *counts)
        masks: list[Any] | None = self.cache.get(snapshot.token, name)
        if masks is None:
            parts = [
                Part(
                    s,
                    access,
                    tenant,
                    alive,
                    len(s) if alive is None else int(np.count_nonzero(alive)),
                )
                for s, alive, _ in snapshot.chain
            ]
            # Each filter is applied by itself, so that what it may refuse depends only on the
            # documents that were visible before it was pinned.
            for node in (negation(gone), *access.filters):
                parts = self._select(parts, node, pinned=True)
            masks = [(part.mask, part.size) for part in parts]
            self.cache.put(snapshot.token, name, masks, sum([len(part.segment) for part in parts]))
        for (segment, _, _), (mask, size) in zip(snapshot.chain, masks, strict=True):
            if size:
                self.parts.append(Part(segment, access, tenant, mask, size))
        return name
