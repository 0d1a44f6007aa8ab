"""Choosing the passage that stands for each ranked document."""

from collections.abc import Sequence

import numpy as np

from semantic_retriever.documents import Ints
from semantic_retriever.search.context import ROW, Leg, SearchContext
from semantic_retriever.search.lexical import KeywordLeg
from semantic_retriever.search.pool import Pool, fields_of
from semantic_retriever.search.ranking import Ranking
from semantic_retriever.segments.arrays import owners_of, spanned, starts_of


def best_passages(
    context: SearchContext, legs: Sequence[Leg], ranking: Ranking, pool: Pool
) -> tuple[Ints, Ints]:
    """For each candidate, the field's number and the row of the passage that adds most to it."""
    fields, rows = fields_of(legs), pool.items & ROW
    if not context.by_document or (
        len(fields) == 1 and all(data.one_each for data in context.data(fields[0]))
    ):
        return pool.fields, rows
    numbers, best_rows = np.zeros((2, len(rows)), np.int64)
    best = np.full(len(rows), -np.inf)
    for part in set((pool.items >> 32).tolist()):
        for field_number, field in enumerate(fields):
            own = [at for at, leg in enumerate(legs) if leg.query.field is field]
            scored = ~np.isnan(pool.scores[own]).all(axis=0)
            columns = (scored & (pool.items >> 32 == part)).nonzero()[0]
            passages, sizes = spanned(context.data(field)[part].starts, rows[columns])
            if not len(passages):
                continue
            owners, firsts = owners_of(sizes), starts_of(sizes)[:-1]
            totals = np.zeros(len(passages))
            for at in own:
                scores = legs[at].score_passages(part, passages)
                whole = pool.scores[at, columns]
                if isinstance(legs[at], KeywordLeg):  # Its best passage gets the document's score.
                    highest = np.maximum.reduceat(scores, firsts)
                    scores = scores * (whole / np.where(highest > 0, highest, 1))[owners]
                floor, slope = ranking.scales[at]
                totals += np.nan_to_num((scores - floor) * slope)
            winners = np.lexsort((-totals, owners))[firsts]
            better = totals[winners] > best[columns]
            columns, winners = columns[better], winners[better]
            best[columns], best_rows[columns] = totals[winners], passages[winners]
            numbers[columns] = field_number
    return numbers, best_rows
