"""What can become a hit, numbered from 0, so that a leg's scores are one array."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import repeat

import numpy as np

from semantic_retriever.documents import Floats, Ints, Mask
from semantic_retriever.schema.catalog import IndexedField
from semantic_retriever.segments.arrays import (
    Array,
    kth_best,
    leading,
    owners_of,
    spanned,
)
from semantic_retriever.segments.view import Part, View

#: A document's part and row, then a passage's field and row. With no field it is the document.
Located = tuple[Part, int, IndexedField | None, int]


class Leg:
    """A score for each candidate. One that the leg does not match scores `nothing`.

    Where `rough` is set, `known` is only an upper bound, until `measure` has given the score.
    """

    nothing = -math.inf
    rough: Mask | None = None

    def __init__(self, known: Floats) -> None:
        self.known = known

    def measure(self, places: Ints) -> Floats:
        return self.known.take(places)

    def scores(self, places: Ints) -> Floats:
        if self.rough is not None and len(due := places[self.rough.take(places)]):
            self.known[due], self.rough[due] = self.measure(due), False
        return self.known.take(places)


@dataclass(slots=True)
class Block:
    """The candidates of one segment: documents, or with a `field` its passages.

    `number` is the part's place in the view. Without `rows`, all of the segment's are meant.
    """

    number: int
    part: Part
    field: IndexedField | None
    rows: Ints | None
    size: int

    def rows_at(self, places: Ints) -> Ints:
        return places if self.rows is None else self.rows.take(places)

    def documents(self, rows: Ints) -> Ints:
        owners: Ints = rows
        return self.part.segment.fields[self.field.path].owners.take(rows) if self.field else owners

    def best(
        self, field: IndexedField, rows: Ints | None, score: Callable[[Ints | None], Floats]
    ) -> Floats:
        """`score` scores passages of a field. A document scores as its best, and -inf with none."""
        data = self.part.segment.fields[field.path]
        if self.field is field or (data.one_each and not self.field):
            return score(rows)
        best = np.full(self.size if rows is None else len(rows), -np.inf, np.float32)
        if not self.field and len(data):
            passages, sizes = (None, None) if rows is None else spanned(data.starts, rows)
            np.maximum.at(best, data.owners if sizes is None else owners_of(sizes), score(passages))
        return best


class Candidates:
    """A place is a candidate's number. Statistics come from all of `view`, not from these."""

    def __init__(self, view: View, blocks: list[Block]) -> None:
        self.view, self.by_document = view, not (blocks and blocks[0].field)
        self.blocks: list[Block] = []
        self.starts, self.size = [0], 0
        for block in blocks:
            if block.size:
                self.size += block.size
                self.blocks.append(block)
                self.starts.append(self.size)

    @classmethod
    def of(cls, view: View, selected: list[Part]) -> "Candidates":
        """The documents of these parts of a view."""
        blocks = [
            Block(n, part, None, None if part.mask is None else part.mask.nonzero()[0], part.size)
            for n, part in enumerate(selected)
        ]
        return cls(view, blocks)

    def passages(self, fields: Sequence[IndexedField]) -> "Candidates":
        """The passages of these documents, field after field."""
        blocks = []
        for field in fields:
            for it in self.blocks:
                data, rows = it.part.segment.fields[field.path], it.rows
                own = rows if rows is None or data.one_each else spanned(data.starts, rows)[0]
                size = len(data if own is None else own)
                blocks.append(Block(it.number, it.part, field, own, size))
        return Candidates(self.view, blocks)

    def among(self, places: Ints) -> "Candidates":
        """Those at some ascending places, numbered anew."""
        split = self.split(places)
        return Candidates(
            self.view, [Block(b.number, b.part, b.field, r, len(r)) for b, r, _ in split]
        )

    def at(self, places: Ints | None, compute: Callable[[Block, Ints | None], Array]) -> Array:
        """What `compute` gives for each block's rows: at some places in their order, or at all."""
        if len(self.blocks) == 1:
            (block,) = self.blocks
            return compute(block, block.rows if places is None else block.rows_at(places))
        if places is None:
            return np.concatenate([compute(block, block.rows) for block in self.blocks])
        found = [(compute(block, rows), own) for block, rows, own in self.split(places)]
        joined = np.empty(len(places), found[0][0].dtype)
        for values, own in found:
            joined[own] = values
        return joined

    def split(self, places: Ints) -> list[tuple[Block, Ints, Ints]]:
        """Each block with the rows of those of the places that lie in it, and which those are."""
        found, numbers = [], np.array(self.starts[1:]).searchsorted(places, "right")
        for number in sorted({*numbers.tolist()}) or [0]:
            block, own = self.blocks[number], (numbers == number).nonzero()[0]
            found.append((block, block.rows_at(places.take(own) - self.starts[number]), own))
        return found

    def locate(self, places: Ints, shown_by: IndexedField | None = None) -> list[Located]:
        """`shown_by` is a field in which each document has exactly one passage."""

        def located(block: Block, rows: Ints) -> Iterator[Located]:
            owners, field = block.documents(rows).tolist(), block.field or shown_by
            return zip(repeat(block.part), owners, repeat(field), rows.tolist())

        if len(self.blocks) == 1:
            block = self.blocks[0]
            return list(located(block, block.rows_at(places)))
        found: dict[int, Located] = {}
        for block, rows, own in self.split(places):
            found.update(zip(own.tolist(), located(block, rows), strict=True))
        return list(map(found.__getitem__, range(len(places))))

    def top(self, leg: Leg, depth: int) -> tuple[Ints, Floats]:
        """The places and scores of a leg's best matches, in order."""
        if leg.rough is not None:
            # Only what can reach the best of those that promise most has to be measured.
            promising = leg.scores(leading(leg.known, 2 * depth, leg.nothing))
            places = (leg.known >= kth_best(promising, depth)).nonzero()[0]
            places = places.take(leading(leg.scores(places), depth, leg.nothing))
        else:
            places = leading(leg.known, depth, leg.nothing)
        scores = leg.known.take(places)
        order = self.order(places, scores, depth)[:depth]
        return places.take(order), scores.take(order)

    def order(self, places: Ints, scores: Array, depth: int) -> Ints:
        """Best first. Down to `depth`, ties break by id, tenant, field and offset."""
        if len(self.blocks) == 1:
            (block,) = self.blocks
            ranks = block.part.segment.id_ranks.take(block.documents(block.rows_at(places)))
            return np.lexsort((places, ranks, -scores))
        order = (falling := -scores).argsort()
        ranked = falling.take(order)
        ranked = ranked[: ranked.searchsorted(ranked[:depth][-1], "right") if len(order) else 0]
        if np.count_nonzero(ranked[1:] == ranked[:-1]):
            keys: list[tuple[float, bytes, str, int, int]] = []
            for block, rows, own in self.split(first := places.take(order[: len(ranked)])):
                ids = block.part.segment.ids.take(block.documents(rows))
                after = repeat(block.part.tenant.name), first[own].tolist(), order[own].tolist()
                keys += zip(ranked.take(own).tolist(), ids, *after, strict=False)
            order[: len(ranked)] = [key[-1] for key in sorted(keys)]
        return order
