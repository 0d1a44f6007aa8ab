"""What all legs have in common."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from semantic_retriever.documents import Floats, Ints, Mask
from semantic_retriever.filters.tree import Node
from semantic_retriever.ledger.rows import Passages
from semantic_retriever.search.queries import LegQuery
from semantic_retriever.search.request import Request
from semantic_retriever.segments.view import View

_SAMPLING = 32


@dataclass(frozen=True)
class SearchContext:
    """What a search runs over.

    Statistics come from the documents that the scope sees, `visible`, which `scope_key` names.
    Hits come from `selected`, those that also pass the search's filter; `filter` says both.
    """

    request: Request
    view: View
    visible: Mask
    selected: Mask
    scope_key: bytes
    filter: Node

    @property
    def by_document(self) -> bool:
        return self.request.unit == "document"


class Scale(NamedTuple):
    """A leg's score adds `(score - floor) * slope` to the default fusion."""

    floor: float
    slope: float


class Leg(Protocol):
    """A leg ranks items: documents by position, or its layer's passages by row."""

    query: LegQuery

    def top(self, depth: int) -> Ints:
        """The best selected items, and any that tie with the last."""

    def score(self, items: Ints) -> Floats:
        """The scores of ascending items, NaN where the leg has nothing to say."""

    def scale(self, best: float) -> Scale:
        """Makes this leg comparable with others, given the best score among the candidates."""

    def passage_scores(self, passages: Passages, score: float) -> Floats:
        """The scores of the passages of one document, whose own score is `score`."""


def leaders(items: Ints, scores: Floats, depth: int, slack: float = 0) -> Ints:
    """The `depth` best items, and all that are within `slack` of the last."""
    if len(items) <= depth:
        return items
    for stride in (_SAMPLING, 1) if len(items) > 4 * _SAMPLING * depth else (1,):
        # A sample's last leader is no better than the true one, and cheaply rules most items out.
        kept = np.flatnonzero(scores >= np.partition(scores[::stride], -depth)[-depth] - slack)
        items, scores = items.take(kept), scores.take(kept)
    return items


def look_up(known: Ints, scores: Floats, items: Ints) -> Floats:
    """The scores of `items` among the ascending `known`, NaN for the others."""
    if not len(known):
        return np.full(len(items), np.nan, np.float32)
    places = np.minimum(known.searchsorted(items), len(known) - 1)
    return np.where(known[places] == items, scores[places], np.float32("nan"))
