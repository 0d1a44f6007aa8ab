"""What can become a hit, numbered from 0, so that a leg's scores are one array."""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import NamedTuple, Protocol

import numpy as np

from semantic_retriever.documents import Floats, Ints, Mask
from semantic_retriever.schema.catalog import IndexedField
from semantic_retriever.segments.arrays import Array, spanned, starts_of
from semantic_retriever.segments.view import Part, View

_SAMPLING = 16


class Leg(Protocol):
    """One way to score candidates. A candidate that it does not match scores `nothing`."""

    @property
    def nothing(self) -> float: ...

    def bounds(self, depth: int) -> tuple[Floats, bool]:
        """What each candidate scores at most, and whether those are the scores themselves.

        Bounds are cheaper than scores. They should be close enough to tell the best `depth`.
        """

    def scores(self, places: Ints) -> Floats: ...


class Block(NamedTuple):
    """The candidates of one segment: documents, or with a `field` its passages.

    `number` is the part's place in the view. Without `rows`, all of the segment's are meant.
    """

    number: int
    part: Part
    field: IndexedField | None
    rows: Ints | None
    size: int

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
        if not self.field:
            passages, sizes = (
                (None, np.diff(data.starts)) if rows is None else spanned(data.starts, rows)
            )
            if (filled := sizes > 0).any():
                best[filled] = np.maximum.reduceat(score(passages), starts_of(sizes)[:-1][filled])
        return best


class Candidates:
    """A place is a candidate's number. Statistics come from all of `view`, not from these."""

    def __init__(self, view: View, blocks: list[Block]) -> None:
        self.view = view
        self.blocks = [block for block in blocks if block.size]
        self.starts = [0, *accumulate([block.size for block in self.blocks])]
        self.size = self.starts[-1]
        self.by_document = not (blocks and blocks[0].field)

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
            for number, part, _, rows, _ in self.blocks:
                data = part.segment.fields[field.path]
                own = rows if rows is None or data.one_each else spanned(data.starts, rows)[0]
                blocks.append(Block(number, part, field, own, len(data if own is None else own)))
        return Candidates(self.view, blocks)

    def among(self, places: Ints) -> "Candidates":
        """Those at some ascending places, numbered anew."""
        blocks = [b._replace(rows=rows, size=len(rows)) for b, rows, _ in self.split(places)]
        return Candidates(self.view, blocks)

    def each(self, compute: Callable[[Block, Ints | None], Array]) -> Array:
        """Join what `compute` gives for the rows of each block."""
        if len(self.blocks) == 1:
            return compute(self.blocks[0], self.blocks[0].rows)
        return np.concatenate([compute(block, block.rows) for block in self.blocks])

    def at(self, places: Ints, compute: Callable[[Block, Ints], Array]) -> Array:
        """The same for some places, in their order."""
        if len(self.blocks) == 1:
            block = self.blocks[0]
            return compute(block, places if block.rows is None else block.rows.take(places))
        found = [(compute(block, rows), own) for block, rows, own in self.split(places)]
        joined = np.empty(len(places), found[0][0].dtype)
        for values, own in found:
            joined[own] = values
        return joined

    def split(self, places: Ints) -> list[tuple[Block, Ints, Mask]]:
        """Each block with the rows of those of the places that lie in it, and which those are."""
        found = []
        for block, start in zip(self.blocks, self.starts, strict=False):
            own = (places >= start) & (places < start + block.size)
            local = places[own] - start
            found.append((block, local if block.rows is None else block.rows.take(local), own))
        return [entry for entry in found if len(entry[1])] or found[:1]

    def locate(self, places: Ints) -> list[tuple[Block, int]]:
        rows = self.at(places, lambda _, rows: rows).tolist()
        if len(self.blocks) == 1:
            return [(self.blocks[0], row) for row in rows]
        numbers = np.searchsorted(self.starts[1:], places, "right").tolist()
        return [(self.blocks[number], row) for number, row in zip(numbers, rows, strict=True)]

    def top(self, leg: Leg, depth: int) -> tuple[Ints, Floats]:
        """The places and scores of a leg's best matches, in order."""
        bounds, exact = leg.bounds(depth)
        places = leading(bounds, depth if exact else 2 * depth, leg.nothing)
        scores = bounds.take(places)
        if not exact and len(places):
            # Only what can reach the best of those that promise most has to be scored.
            promised, scores = scores.min(), leg.scores(places)
            if (least := _kth_best(scores, depth)) < promised:
                scores = leg.scores(places := _reaching(bounds, least, leg.nothing))
            kept = leading(scores, depth, leg.nothing)
            places, scores = places.take(kept), scores.take(kept)
        order = self.order(places, scores)[:depth]
        return places.take(order), scores.take(order)

    def order(self, places: Ints, scores: Array) -> Ints:
        """Best first. Ties break by id, tenant, field and offset."""
        if len(self.blocks) == 1:
            (block,) = self.blocks
            rows = block.documents(places if block.rows is None else block.rows.take(places))
            return np.lexsort((places, block.part.segment.id_ranks.take(rows), -scores))
        order = (-scores).argsort()
        ranked = scores.take(order)
        if not len(ties := (ranked[1:] == ranked[:-1]).nonzero()[0]):
            return order
        tied = order.take(np.union1d(ties, ties + 1))
        documents = self.at(places.take(tied), Block.documents).tolist()
        names = [
            (block.part.segment.ids[row], block.part.tenant.name)
            for (block, _), row in zip(self.locate(places.take(tied)), documents, strict=True)
        ]
        numbers = {name: number for number, name in enumerate(sorted(set(names)))}
        (ranks := np.zeros(len(places), np.int64))[tied] = [numbers[name] for name in names]
        return np.lexsort((places, ranks, -scores))


def leading(scores: Floats, k: int, nothing: float) -> Ints:
    """The places of the best `k` matches, and of those that tie with the last."""
    if len(scores) > 8 * _SAMPLING * k:
        # A sample's k-th best is no better than the true one, and cheaply rules most scores out.
        places = (scores > _kth_best(scores[::_SAMPLING], k)).nonzero()[0]
        if len(places) >= k:
            return places.take(leading(scores.take(places), k, nothing))
    return _reaching(scores, _kth_best(scores, k), nothing)


def _kth_best(scores: Floats, k: int) -> float:
    if len(scores) < k:
        return -np.inf
    scores = scores.copy()
    scores.sort()  # A partition is several times slower where most scores are the same.
    return scores[-k]  # type: ignore[no-any-return]


def _reaching(scores: Floats, least: float, nothing: float) -> Ints:
    return (scores >= least if least > nothing else scores > nothing).nonzero()[0]
