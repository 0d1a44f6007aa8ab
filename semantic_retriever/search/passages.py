"""Choosing the passage that stands for each candidate, and rescoring the best by proximity."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from semantic_retriever.documents import Ints
from semantic_retriever.search.context import ROW, Leg, Scale, SearchContext
from semantic_retriever.search.fusion import Scores
from semantic_retriever.search.lexical import KeywordLeg
from semantic_retriever.search.pool import Pool, fields_of
from semantic_retriever.segments.arrays import owners_of, spanned, starts_of

#: Of each field of a document, this many of the best passages are rescored.
_CONTENDERS = 3


class _Contenders(NamedTuple):
    """Passages of one field: each one's column in the pool, its item and its score."""

    columns: Ints
    items: Ints
    scores: Scores


def with_passages(
    context: SearchContext,
    legs: Sequence[Leg],
    scales: Callable[[], Sequence[Scale]],
    pool: Pool,
    rewards: dict[KeywordLeg, float],
) -> tuple[Pool, Scores]:
    """The pool with each candidate's best passage, and what proximity adds to its score.

    `rewards` has the legs whose words' proximity counts, each with its weight.
    """
    fields, bonuses = fields_of(legs), np.zeros(len(pool.items))
    if not context.by_document or (
        len(fields) == 1 and all(data.one_each for data in context.data(fields[0]))
    ):
        for leg, weight in rewards.items():
            own = (pool.fields == fields.index(leg.query.field)).nonzero()[0]
            bonuses[own] += weight * leg.bonuses(pool.items.take(own))[context.by_document]
        return pool.showing(pool.fields, pool.items & ROW), bonuses
    numbers, rows = np.zeros((2, len(bonuses)), np.int64)
    best = np.full(len(bonuses), -np.inf)
    for number, field in enumerate(fields):
        own_legs = [at for at, leg in enumerate(legs) if leg.query.field is field]
        if not (found := list(_contenders(context, legs, own_legs, scales(), pool))):
            continue
        columns, items, scores = map(np.concatenate, zip(*found, strict=True))
        added = np.zeros((2, len(items)))
        for leg, weight in rewards.items():
            if leg.query.field is field:
                added += weight * np.array(leg.bonuses(items))
        scores += added[0]
        np.maximum.at(bonuses, columns, added[1])
        order = np.lexsort((-scores, columns))
        winners = order[np.diff(columns[order], prepend=-1) > 0]
        winners = winners[scores[winners] > best[columns[winners]]]
        won = columns[winners]
        best[won], rows[won], numbers[won] = scores[winners], items[winners] & ROW, number
    return pool.showing(numbers, rows), bonuses


def _contenders(
    context: SearchContext, legs: Sequence[Leg], own: list[int], scales: Sequence[Scale], pool: Pool
) -> Iterator[_Contenders]:
    """For each part, the passages that add most to the documents that the `own` legs scored."""
    scored, parts = ~np.isnan(pool.scores[own]).all(axis=0), pool.items >> 32
    for part in set(parts.tolist()):
        columns = (scored & (parts == part)).nonzero()[0]
        starts = context.data(legs[own[0]].query.field)[part].starts
        columns = columns[np.diff(starts[(pool.items[columns] & ROW) + [[0], [1]]], axis=0)[0] > 0]
        passages, sizes = spanned(starts, pool.items[columns] & ROW)
        if not len(passages):
            continue
        owners, firsts = owners_of(sizes), starts_of(sizes)[:-1]
        totals = np.zeros(len(passages))
        for at in own:
            scores = legs[at].score_passages(part, passages)
            if isinstance(legs[at], KeywordLeg):  # Its best passage gets the document's score.
                highest, whole = np.maximum.reduceat(scores, firsts), pool.scores[at, columns]
                scores = scores * (whole / np.where(highest > 0, highest, 1))[owners]
            shares = (scores - scales[at].floor) * scales[at].slope
            totals += np.where(shares == shares, shares, 0)
        order = np.lexsort((-totals, owners))
        kept = order[np.arange(len(order)) - firsts[owners] < _CONTENDERS]
        yield _Contenders(columns[owners[kept]], passages[kept] + (part << 32), totals[kept])
