"""What a search runs over, and what all of its legs have in common.

An item is a document or a passage: the number of its part, times 2**32, plus its row there.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from semantic_retriever.documents import Floats, Ints, Mask
from semantic_retriever.schema.catalog import IndexedField
from semantic_retriever.search.queries import LegQuery
from semantic_retriever.search.request import Request
from semantic_retriever.segments.arrays import Array
from semantic_retriever.segments.segment import FieldData
from semantic_retriever.segments.view import Part, View

ROW = 2**32 - 1
NO_ITEMS: Ints = np.zeros(0, np.int64)
NO_SCORES: Floats = np.zeros(0, np.float32)

_SAMPLING = 16


@dataclass(frozen=True)
class SearchContext:
    """Statistics come from all that the scope sees, `view.parts`. Hits come from `selected`,
    which has, part for part, the documents that also pass the search's filter."""

    request: Request
    view: View
    selected: list[Part]
    by_document: bool

    def data(self, field: IndexedField) -> list[FieldData]:
        return [part.segment.fields[field.path] for part in self.selected]


class Scale(NamedTuple):
    """A leg's score adds `(score - floor) * slope` to the default fusion.

    A dense leg's best score lies `prominence` standard deviations above its usual one.
    """

    floor: float
    slope: float
    prominence: float = math.inf


class Leg(Protocol):
    """A leg ranks documents, or its field's passages. Items are always in ascending order."""

    query: LegQuery

    def top(self, depth: int) -> tuple[Ints, Floats]:
        """The best selected items, any that tie with the last, and their scores."""

    def score(self, items: Ints) -> Floats:
        """NaN where the leg has nothing to say."""

    def score_passages(self, number: int, rows: Ints) -> Floats:
        """The scores of some passages of a part, whatever the search's unit."""

    def scale(self, best: float) -> Scale:
        """Makes this leg comparable with others, given its best score."""


def by_part(items: Ints, compute: Callable[[int, Ints], Array]) -> Array:
    """Join what `compute` gives for the number and the rows of each part among ascending items."""
    if not len(items) or items[-1] <= ROW:
        return compute(0, items)
    first, last = int(items[0]) >> 32, int(items[-1]) >> 32
    cuts = items.searchsorted(np.arange(first, last + 2) << 32).tolist()
    runs = zip(range(first, last + 1), cuts, cuts[1:], strict=False)
    return np.concatenate([compute(n, items[a:b] & ROW) for n, a, b in runs if a < b], axis=-1)


def top_of_parts(tops: Sequence[tuple[int, Ints, Floats]], depth: int) -> tuple[Ints, Floats]:
    """The best items, from the number of each part with the rows and scores of its best."""
    if len(tops) == 1 and not tops[0][0]:
        return tops[0][1:]
    items = np.concatenate([NO_ITEMS, *(rows + (number << 32) for number, rows, _ in tops)])
    return top_k(items, np.concatenate([NO_SCORES, *(scores for _, _, scores in tops)]), depth)


def top_k(rows: Ints | None, scores: Floats, depth: int) -> tuple[Ints, Floats]:
    """The `depth` best and all that tie with the last. With no `rows`, each score's place."""
    kept = (scores >= kth_best(scores, depth)).nonzero()[0]
    return kept if rows is None else rows.take(kept), scores.take(kept)


def kth_best(scores: Floats, k: int) -> float:
    if len(scores) <= k:
        return -np.inf
    if len(scores) > 8 * _SAMPLING * k:
        # A sample's k-th best is no better than the true one, and cheaply rules most scores out.
        scores = scores[scores >= kth_best(scores[::_SAMPLING], k)]
    scores = scores.copy()
    scores.partition(-k)
    return scores[-k]  # type: ignore[no-any-return]


def best_by_document(
    data: FieldData, rows: Ints | None, scores: Floats
) -> tuple[Ints | None, Floats]:
    """The documents of these ascending passages, or of all, each with its best score."""
    if data.one_each or not len(scores):
        return rows, scores
    owners = data.owners if rows is None else data.owners.take(rows)
    firsts = np.diff(owners, prepend=-1).nonzero()[0]
    return owners.take(firsts).astype(np.int64), np.maximum.reduceat(scores, firsts)


def passages_of(data: FieldData, part: Part) -> Mask | None:
    return None if part.mask is None else data.spread(part.mask)


def look_up(known: Array, values: Array, wanted: Array, missing: float = np.nan) -> Floats:
    """The values of `wanted` among the ascending `known`."""
    if not len(known):
        return np.full(len(wanted), missing, np.float32)
    places = known.searchsorted(wanted)
    found = known.take(places, mode="clip") == wanted
    return np.where(found, values.take(places, mode="clip"), np.float32(missing))
