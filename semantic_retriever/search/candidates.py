"""What can become a hit, numbered from 0, so that a leg's scores are one array."""

from bisect import bisect
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import NamedTuple, Protocol

import numpy as np

from semantic_retriever.documents import Floats, Ints, Mask
from semantic_retriever.schema.catalog import IndexedField
from semantic_retriever.segments.arrays import Array, distinct, spanned, starts_of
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
        if len(found) == 1:
            return found[0][0]
        joined = np.empty(len(places), found[0][0].dtype)
        for values, own in found:
            joined[own] = values
        return joined

    def split(self, places: Ints) -> list[tuple[Block, Ints, Mask]]:
        """Each block with the rows of those of the places that lie in it, and which those are."""
        found, numbers = [], np.array(self.starts[1:]).searchsorted(places, "right")
        for number in sorted({*numbers.tolist()}) or [0]:
            block, own = self.blocks[number], numbers == number
            local = places[own] - self.starts[number]
            found.append((block, local if block.rows is None else block.rows.take(local), own))
        return found

    def locate(self, places: Ints) -> list[tuple[Block, int]]:
        found = []
        for place in places.tolist():
            number = bisect(self.starts, place) - 1
            block, local = self.blocks[number], place - self.starts[number]
            found.append((block, local if block.rows is None else block.rows.item(local)))
        return found

    def documents(self, places: Ints) -> list[tuple[Part, int]]:
        return [
            (part, part.segment.fields[field.path].owners.item(row) if field else row)
            for (_, part, field, _, _), row in self.locate(places)
        ]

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
        order = np.lexsort((places, -scores))
        ranked = scores.take(order)
        if len(ties := (ranked[1:] == ranked[:-1]).nonzero()[0]):
            tied = order.take(at := distinct(np.concatenate([ties, ties + 1])))
            documents = self.documents(places.take(tied))
            keys = [
                (score, part.segment.ids[row], part.tenant.name)
                for score, (part, row) in zip((-ranked.take(at)).tolist(), documents, strict=True)
            ]
            order[at] = tied.take(sorted(range(len(keys)), key=keys.__getitem__))
        return order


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
