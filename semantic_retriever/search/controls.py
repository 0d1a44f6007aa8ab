"""Changing a ranking by metadata: favouring recent documents, and keeping a hit for each value."""

import time
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from semantic_retriever.documents import Ints
from semantic_retriever.search.context import ROW, SearchContext, by_part
from semantic_retriever.search.fusion import Scores
from semantic_retriever.search.request import Recency
from semantic_retriever.search.values import KeyValues

#: The oldest documents keep this share of their score, so a new one still has to be relevant.
_KEPT_SHARE = 0.5
_HOUR = 3600
_GROUPED_AT_ONCE = 256


class _Newest(NamedTuple):
    instant: float
    nbytes: int = 0


def recency_factors(context: SearchContext, recency: Recency, documents: Ints) -> Scores:
    """Age counts from the scope's newest document, or from now if that lies in the future."""
    values, parts = KeyValues(context.view, recency.key), context.view.parts

    def find_newest() -> _Newest:
        instants = [values.instants(part)[part.rows] for part in parts]
        return _Newest(np.fmax.reduce(np.concatenate(instants)))

    # Whole hours keep the clock from reordering the hits between one page and the next.
    now = (time.time() // _HOUR + 1) * _HOUR * 1e6
    newest = min(now, context.view.remember(("newest", recency.key), find_newest).instant)
    ascending, places = np.unique(documents, return_inverse=True)
    ages = newest - by_part(ascending, lambda n, rows: values.instants(parts[n])[rows])[places]
    freshness = np.exp2(-np.maximum(ages, 0) / (recency.half_life.total_seconds() * 1e6))
    factors: Scores = _KEPT_SHARE + (1 - _KEPT_SHARE) * np.nan_to_num(freshness)
    return factors


def group_leaders(context: SearchContext, key: str, documents: Ints, wanted: int) -> Ints:
    """The places of the first ranked documents that have a value which no better one has.

    Those without the key are one group.
    """
    values, leaders = KeyValues(context.view, key), []
    seen: set[Hashable] = set()
    for start in range(0, len(documents), _GROUPED_AT_ONCE):
        batch = documents[start : start + _GROUPED_AT_ONCE]
        groups: dict[int, set[Hashable]] = {}
        for number in set((batch >> 32).tolist()):
            places = (batch >> 32 == number).nonzero()[0]
            found = values.groups(context.selected[number], batch[places] & ROW)
            groups.update(zip(places.tolist(), found, strict=True))
        for place in range(len(batch)):
            if not (own := groups[place] or {None}) <= seen:
                seen |= own
                leaders.append(start + place)
        if len(leaders) >= wanted:
            break
    return np.array(leaders, np.int64)
