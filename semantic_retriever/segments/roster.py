"""A tenant's documents at one version, in segments.

A segment never changes: a delete only clears a bit, and new documents make a new segment.
Small neighbours merge, as in a log-structured tree, so a write costs time in its own size.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, compress, pairwise

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from semantic_retriever.documents import Ints, Mask
from semantic_retriever.ledger import Reader
from semantic_retriever.ledger.rows import Tenant

#: Segments this small always merge: reloading them costs less than searching them apart.
_TINY = 16


@dataclass(frozen=True, eq=False)
class Segment:
    """Documents in serial order. `sizes` has their passage counts, by layer."""

    tenant_key: int
    serials: Ints
    ids: list[bytes]
    id_hashes: NDArray[np.uint64]
    sizes: dict[int, Ints]

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def key(self) -> tuple[int, int, int, int]:
        """A range of serials only ever loses documents, so this identifies the content."""
        return self.tenant_key, int(self.serials[0]), int(self.serials[-1]), len(self)

    @cached_property
    def passages(self) -> dict[int, int]:
        return {layer: int(sizes.sum()) for layer, sizes in self.sizes.items()}

    @cached_property
    def one_each(self) -> set[int]:
        """The layers in which every document has exactly one passage."""
        return {layer for layer, sizes in self.sizes.items() if (sizes == 1).all()}

    @cached_property
    def weight(self) -> int:
        return max(len(self), *self.passages.values(), 0)

    @cached_property
    def nbytes(self) -> int:
        return sum(map(len, self.ids)) + len(self) * (64 + 8 * len(self.sizes)) + 2048

    def part(self, start: int, end: int) -> "Segment":
        rows = slice(start, end)
        sizes = {layer: sizes[rows].copy() for layer, sizes in self.sizes.items()}
        serials, hashes = self.serials[rows].copy(), self.id_hashes[rows].copy()
        return Segment(self.tenant_key, serials, self.ids[rows], hashes, sizes)


#: A segment, and which of its documents still exist.
_Live = tuple[Segment, Mask]


class Roster:
    """Documents are addressed by position: their place in the segments laid end to end."""

    def __init__(self, tenant: Tenant, revision: str, live: list[_Live]) -> None:
        self.tenant = tenant
        self.revision = revision
        #: Names what is derived from this roster. Another of its version may differ in positions.
        self.token = object()
        self.segments = [segment for segment, _ in live]
        self.offsets = list(accumulate(map(len, self.segments), initial=0))
        self.size = self.offsets[-1]
        self.alive: Mask = np.concatenate([np.zeros(0, bool), *(alive for _, alive in live)])
        self.serials: Ints = np.concatenate([np.zeros(0, int), *(s.serials for s in self.segments)])
        self.nbytes = sum(segment.nbytes for segment in self.segments) + 9 * self.size

    def slices(self) -> Iterator[tuple[Segment, slice]]:
        for segment, (start, end) in zip(self.segments, pairwise(self.offsets), strict=True):
            yield segment, slice(start, end)

    def ids(self, positions: Ints) -> list[bytes]:
        numbers = (np.searchsorted(self.offsets, positions, "right") - 1).tolist()
        segments, offsets = self.segments, self.offsets
        return [
            segments[number].ids[position - offsets[number]]
            for number, position in zip(numbers, positions.tolist(), strict=True)
        ]

    def locate(self, serials: list[int]) -> tuple[Ints, Mask]:
        """The positions of serials, and which of them are here at all."""
        wanted = np.array(serials, np.int64)
        if not self.size:
            return np.zeros_like(wanted), np.zeros(len(wanted), bool)
        positions = np.minimum(np.searchsorted(self.serials, wanted), self.size - 1)
        return positions, self.serials[positions] == wanted


def advance(known: Roster | None, tenant: Tenant, reader: Reader, largest: int) -> Roster:
    """The roster at the reader's version. No segment has much more than `largest` passages."""
    live: list[_Live] = []
    after = 0
    revision = reader.catalog.revision
    if (
        known
        and (known.tenant.key, known.revision) == (tenant.key, revision)
        and tenant.horizon <= known.tenant.version <= tenant.version
    ):
        after = known.tenant.version
        if after == tenant.version:
            return known
        alive = known.alive.copy()
        positions, here = known.locate([one.serial for one in reader.tombstones(tenant.key, after)])
        alive[positions[here]] = False
        live = [(segment, alive[rows]) for segment, rows in known.slices()]
    live += [(new, np.ones(len(new), bool)) for new in _load(tenant.key, reader, after, largest)]
    return Roster(tenant, revision, _tidy(live, largest))


def _load(key: int, reader: Reader, after: int, largest: int) -> list[Segment]:
    serials, ids = [], []
    for serial, document_id in reader.ids_after(key, after):
        serials.append(serial)
        ids.append(document_id)
    if not ids:
        return []
    sizes = {
        layer: np.array(reader.sizes_after(key, layer, after), np.int64)
        for layer in reader.catalog.layer_ids.values()
    }
    hashes = np.fromiter(map(xxh3_64_intdigest, ids), np.uint64, len(ids))
    whole = Segment(key, np.array(serials, np.int64), ids, hashes, sizes)
    if whole.weight <= largest:
        return [whole]
    load = np.maximum.reduce([np.ones(len(whole), np.int64), *sizes.values()]).cumsum()
    cuts = (np.flatnonzero(np.diff((load - 1) // largest)) + 1).tolist()
    return [whole.part(start, end) for start, end in pairwise([0, *cuts, len(whole)])]


def _tidy(live: list[_Live], largest: int) -> list[_Live]:
    tidy: list[_Live] = []
    for segment, alive in live:
        living = np.count_nonzero(alive)
        if not living:
            continue
        tidy.append(_merged([(segment, alive)]) if 2 * living < len(alive) else (segment, alive))
        while len(tidy) > 1:
            earlier, later = tidy[-2][0].weight, tidy[-1][0].weight
            if earlier > max(_TINY, later) or earlier + later > largest:
                break
            tidy[-2:] = [_merged(tidy[-2:])]
    return tidy


def _merged(live: list[_Live]) -> _Live:
    first = live[0][0]
    merged = Segment(
        first.tenant_key,
        np.concatenate([segment.serials[alive] for segment, alive in live]),
        [one for segment, alive in live for one in compress(segment.ids, alive.tolist())],
        np.concatenate([segment.id_hashes[alive] for segment, alive in live]),
        {at: np.concatenate([s.sizes[at][alive] for s, alive in live]) for at in first.sizes},
    )
    return merged, np.ones(len(merged), bool)
