"""Changing a ranking by metadata: favouring recent documents, and keeping a hit for each value."""

import time
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from semantic_retriever.documents import Floats, Ints
from semantic_retriever.search.candidates import Block, Candidates
from semantic_retriever.search.constants import RECENCY_FLOOR
from semantic_retriever.search.request import Recency
from semantic_retriever.segments.arrays import Array, distinct, spanned
from semantic_retriever.segments.values import KeyValues

_HOUR = 3600
_DEEPER = 8


class Ranked(NamedTuple):
    """Candidates, best first."""

    places: Ints
    scores: Floats
    relevance: Floats

    def take(self, index: Array | slice) -> "Ranked":
        return Ranked(self.places[index], self.scores[index], self.relevance[index])


def recency_factors(candidates: Candidates, recency: Recency) -> Floats:
    """Age counts from the scope's newest document, or from now if that lies in the future."""
    view = candidates.view
    values = KeyValues(view, recency.key)

    def find_newest() -> Any:
        return np.fmax.reduce(np.concatenate([values.instants(it)[it.rows] for it in view.parts]))

    def instants(block: Block, rows: Ints | None) -> Floats:
        rows = np.arange(block.size) if rows is None else rows
        return values.instants(block.part).take(block.documents(rows))

    # Whole hours keep the clock from reordering the hits between one page and the next.
    now = (time.time() // _HOUR + 1) * _HOUR * 1e6
    newest = min(now, view.remember(("newest", recency.key), find_newest))
    ages = newest - candidates.at(None, instants)
    freshness = np.exp2(-np.maximum(ages, 0) / (recency.half_life.total_seconds() * 1e6))
    factors: Floats = RECENCY_FLOOR + (1 - RECENCY_FLOOR) * np.nan_to_num(freshness)
    return factors.astype(np.float32)


class Groups:
    """The candidates' values of one key."""

    def __init__(self, candidates: Candidates, key: str) -> None:
        self._candidates, self._values = candidates, KeyValues(candidates.view, key)

    @cached_property
    def _count(self) -> int:
        return len(distinct(self._values_at(np.arange(self._candidates.size))[0]))

    def leading(self, first: Callable[[int], Ranked], count: int) -> Ranked:
        """The first of a ranking that have a value which no better one has."""
        depth = count
        while True:
            values, owners = self._values_at((ranked := first(depth)).places)
            order = owners.argsort()
            firsts = np.unique(values.take(order), return_index=True)[1]
            leaders = distinct(owners.take(order).take(firsts))
            if len(leaders) >= count or len(ranked.places) < depth or len(firsts) == self._count:
                return ranked.take(leaders[:count])
            depth *= _DEEPER

    def _values_at(self, places: Ints) -> tuple[Array, Array]:
        values, owners = [], []
        for block, rows, own in self._candidates.split(places):
            groups = self._values.groups(block.part)
            found, sizes = spanned(groups.starts, block.documents(rows))
            values.append(groups.values.take(found))
            owners.append(own.repeat(sizes))
        return np.concatenate(values), np.concatenate(owners)
