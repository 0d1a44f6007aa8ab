"""Loading ranked items from the ledger, each checked once more against the scope."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from semantic_retriever.access import Access
from semantic_retriever.documents import Floats, Hit, values_at
from semantic_retriever.errors import StorageError
from semantic_retriever.ledger.rows import Passages
from semantic_retriever.schema.catalog import IndexedField
from semantic_retriever.schema.values import texts
from semantic_retriever.search.leg import Leg, Scale, SearchContext
from semantic_retriever.search.ranking import Ranked


class Loaded(NamedTuple):
    """A hit, and the dense vector that stands for it if MMR needs one."""

    hit: Hit
    vector: Floats | None


def load(
    ground: SearchContext,
    access: Access,
    legs: Sequence[Leg],
    ranked: list[Ranked],
    scales: list[Scale],
) -> list[Loaded]:
    view = ground.view
    stored = view.reader.documents_with_passages(view.tenant.key, {one.serial for one in ranked})
    records = {serial: document.record() for serial, (document, _) in stored.items()}
    if not all(map(access.sees, records.values())):
        raise StorageError("The side-index disagrees with the ledger. Open the index again.")
    kinds = Counter(leg.query.kind for leg in legs)
    names = [
        leg.query.kind + (f":{leg.query.layer.path}" if kinds[leg.query.kind] > 1 else "")
        for leg in legs
    ]
    dense = next((leg.query.layer for leg in legs if leg.query.dense), None)
    loaded = []
    for item in ranked:
        record, passages = records[item.serial], stored[item.serial][1]
        layer, ordinal = item.passage or _best_passage(legs, scales, item, passages)
        which, start, end = passages[layer.id].span(ordinal)
        values = values_at(record.source, layer.source_path)
        scores = zip(names, item.leg_scores, strict=True)
        hit = Hit(
            id=record.id,
            score=item.score,
            text=texts(layer, record.source)[which][start:end],
            field=layer.source_path,
            start=start,
            end=end,
            source=record.source,
            scores={name: 0.0 if math.isnan(score) else score for name, score in scores},
            relevance=item.relevance,
            item=[at for at, value in enumerate(values) if value is not None][which],
            parent=record.parent,
            attachment=record.attachment,
        )
        vector = None
        if ground.request.mmr and dense and passages[dense.id].size:
            matrix = passages[dense.id].matrix()
            vector = matrix[ordinal] if layer is dense else matrix.mean(axis=0)
        loaded.append(Loaded(hit, vector))
    return loaded


def _best_passage(
    legs: Sequence[Leg], scales: list[Scale], item: Ranked, passages: dict[int, Passages]
) -> tuple[IndexedField, int]:
    """The passage that adds most to its document's score."""
    scoring = [
        (leg, scale, score)
        for leg, scale, score in zip(legs, scales, item.leg_scores, strict=True)
        if not math.isnan(score)
    ]
    layers = {leg.query.layer.id: leg.query.layer for leg, _, _ in scoring}
    if sum(passages[at].size for at in layers) == 1:
        return scoring[0][0].query.layer, 0
    totals = {at: np.zeros(passages[at].size) for at in layers}
    for leg, (floor, slope), score in scoring:
        at = leg.query.layer.id
        totals[at] += (leg.passage_scores(passages[at], score) - floor) * slope
    best = max(totals, key=lambda at: totals[at].max())
    return layers[best], int(totals[best].argmax())
