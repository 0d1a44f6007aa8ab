"""Pooling the legs' best items, and scoring each by every leg."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from semantic_retriever.documents import Floats, Ints
from semantic_retriever.schema.catalog import IndexedField
from semantic_retriever.search.context import ROW, Leg, SearchContext, by_part
from semantic_retriever.search.dense import DenseLeg
from semantic_retriever.segments.arrays import Array, distinct

_ITEM, _DOCUMENT, _FIELD, _PASSAGE = range(4)


class Pool(NamedTuple):
    """A column for each candidate.

    `places` has a row each for the items, their documents, the numbers of their fields, and the
    rows of the passages that stand for them, which are -1 until they are chosen.
    `scores` has a row for each leg, and a last one for the best cosine.
    """

    places: Ints
    scores: Floats

    @property
    def items(self) -> Ints:
        return self.places[_ITEM]  # type: ignore[no-any-return]

    @property
    def documents(self) -> Ints:
        return self.places[_DOCUMENT]  # type: ignore[no-any-return]

    @property
    def fields(self) -> Ints:
        return self.places[_FIELD]  # type: ignore[no-any-return]

    @property
    def passages(self) -> Ints:
        return self.places[_PASSAGE]  # type: ignore[no-any-return]

    def showing(self, fields: Ints, passages: Ints) -> "Pool":
        places = self.places.copy()
        places[_FIELD], places[_PASSAGE] = fields, passages
        return Pool(places, self.scores)

    @staticmethod
    def joined(pools: "list[Pool]") -> "Pool":
        return Pool(*(np.concatenate(rows, axis=1) for rows in zip(*pools, strict=True)))

    def take(self, columns: Array) -> "Pool":
        return Pool(self.places.take(columns, 1), self.scores.take(columns, 1))

    def between(self, first: int, last: int) -> "Pool":
        return Pool(self.places[:, first:last], self.scores[:, first:last])


def fields_of(legs: Sequence[Leg]) -> list[IndexedField]:
    return list({leg.query.field.id: leg.query.field for leg in legs}.values())


def pool_of(context: SearchContext, legs: Sequence[Leg], tops: Sequence[Ints]) -> Pool:
    """In the order that breaks ties: by id, tenant, field and offset.

    A document is scored by all legs, and a passage by the legs of its own field.
    """
    if context.by_document:
        pool = _scored(context, legs, dict(enumerate(tops)), None, 0)
    else:
        pools = []
        for number, field in enumerate(fields_of(legs)):
            own = {at: tops[at] for at, leg in enumerate(legs) if leg.query.field is field}
            pools.append(_scored(context, legs, own, field, number))
        pool = pools[0] if len(pools) == 1 else Pool.joined(pools)
    order = _id_order(context, pool.documents)
    if least := context.request.min_relevance:
        order = order[pool.scores[-1].take(order) >= np.float32(least)]
    return pool.take(order)


def _scored(
    context: SearchContext,
    legs: Sequence[Leg],
    tops: dict[int, Ints],
    field: IndexedField | None,
    field_number: int,
) -> Pool:
    found = list(tops.values())
    items = found[0] if len(found) == 1 else distinct(np.concatenate(found))
    places = np.empty((4, len(items)), np.int64)
    places[:_FIELD], places[_FIELD], places[_PASSAGE] = items, field_number, -1
    if field:
        data = context.data(field)
        places[_DOCUMENT] = (items & ~ROW) + by_part(
            items, lambda n, rows: data[n].owners.take(rows)
        )
    scores = np.full((len(legs) + 1, len(items)), np.nan, np.float32)
    for at in tops:
        if isinstance(leg := legs[at], DenseLeg):
            scores[at], cosines = leg.measure(items)
            np.fmax(scores[-1], cosines, out=scores[-1])
        else:
            scores[at] = leg.score(items)
    return Pool(places, scores)


def _id_order(context: SearchContext, documents: Ints) -> Ints:
    parts = context.selected
    if len(parts) == 1:
        return parts[0].segment.id_ranks.take(documents).argsort(kind="stable")
    names = [
        (parts[item >> 32].segment.ids[item & ROW], parts[item >> 32].tenant.name)
        for item in documents.tolist()
    ]
    return np.array(sorted(range(len(names)), key=names.__getitem__), np.int64)
