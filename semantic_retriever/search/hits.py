"""Loading ranked candidates from the ledger, each checked once more against the scope."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from semantic_retriever.documents import Floats, Hit, Record, strings_at, values_at
from semantic_retriever.schema.catalog import IndexedField
from semantic_retriever.schema.values import decoded
from semantic_retriever.search.controls import Ranked
from semantic_retriever.search.dense import DenseLeg
from semantic_retriever.search.ranking import FieldLeg, Ranking
from semantic_retriever.search.request import Request
from semantic_retriever.segments.segment import FieldData
from semantic_retriever.segments.vectors import Damaged
from semantic_retriever.segments.view import Part, View

#: A passage's field and row. None stands for a document that has no passage to show.
Shown = tuple[IndexedField, int] | None


class Loaded(NamedTuple):
    """A hit, its start, end and string with `context`, and what MMR needs of it."""

    hit: Hit
    around: tuple[int, int, str] | None = None
    vector: Floats | None = None
    cosine: float = 0


def load(request: Request, ranking: Ranking, ranked: Ranked) -> list[Loaded]:
    if not len(places := ranked.places):
        return []
    view, documents = ranking.candidates.view, ranking.candidates.documents(places)
    passages, names = ranking.passages(places), _leg_names(ranking.legs)
    by_leg = zip(*map(_own_scores, ranking.legs, ranked.by_leg), strict=True)
    scores = [dict(zip(names, own, strict=True)) for own in by_leg]
    columns = ranked.scores.tolist(), ranked.relevance.tolist(), scores
    hits = map(partial(hit_of, view), documents, records(view, documents), passages, *columns)
    loaded = list(map(Loaded, hits))
    if request.context:
        pairs = zip(loaded, documents, passages, strict=True)
        loaded = [
            Loaded(it.hit, _around(it.hit, at, own, request.context)) for it, at, own in pairs
        ]
    if request.mmr:
        legs = zip(ranking.legs, ranked.by_leg, strict=True)
        leg, own = next((leg, own) for leg, own in legs if isinstance(leg, DenseLeg))
        cosines = np.maximum(leg.cosines(places, own), 0).tolist()
        loaded = [
            entry._replace(vector=_vector(leg.query.field, document, shown), cosine=cosine)
            for entry, document, shown, cosine in zip(
                loaded, documents, passages, cosines, strict=True
            )
        ]
    return loaded


def records(view: View, documents: Sequence[tuple[Part, int]]) -> list[Record]:
    """Passages of one document share its record."""
    keys = [(part.tenant.key, part.segment.serials.item(row)) for part, row in documents]
    by_tenant: defaultdict[int, dict[int, Part]] = defaultdict(dict)
    for (key, serial), (part, _) in zip(keys, documents, strict=True):
        by_tenant[key][serial] = part
    found = {}
    for key, wanted in by_tenant.items():
        for stored in view.reader.documents(key, wanted):
            found[key, stored.serial] = record = stored.record()
            if not wanted[stored.serial].access.sees(record):
                raise Damaged
    return [found[key] for key in keys]


def hit_of(
    view: View,
    document: tuple[Part, int],
    record: Record,
    shown: Shown,
    score: float,
    relevance: float | None,
    scores: dict[str, float],
) -> Hit:
    """A document with no passage to show is shown by its first searchable string."""
    part, headings = document[0], []
    if shown:
        field, row = shown
        data = part.segment.fields[field.path]
        which, start, end = data.spans[row].tolist()
        item, text = _string_at(field, record, which)
        if len(data.headings.values) and (lines := data.headings[row]):
            headings = lines.decode().split("\n")
    else:
        fields = list(view.reader.catalog.fields.values())
        filled = [field for field in fields if strings_at(record.source, field.source_path)]
        field = (filled or fields)[0]
        item, text = _string_at(field, record, 0) if filled else (0, "")
        start, end = 0, len(text)
    hit = object.__new__(Hit)  # A frozen class's own constructor takes three times as long.
    vars(hit).update(
        id=record.id,
        score=score,
        text=text[start:end],
        field=field.source_path,
        start=start,
        end=end,
        source=record.source,
        scores=scores,
        relevance=relevance,
        item=item,
        parent=record.parent,
        attachment=record.attachment,
        headings=tuple(headings),
        tenant=part.tenant.name,
    )
    return hit


def _string_at(field: IndexedField, record: Record, which: int) -> tuple[int, str]:
    """One of a field's strings, and its place among the values, which may include nulls."""
    item, value = 0, record.source.get(field.source_path)
    if type(value) is not str or "." in field.source_path:
        values = enumerate(values_at(record.source, field.source_path))
        item, value = [(at, value) for at, value in values if type(value) is str][which]
    return item, decoded(field, value) if field.binary else value


def _own_scores(leg: FieldLeg, scores: Floats) -> list[float]:
    return [score if score > leg.nothing else 0.0 for score in scores.tolist()]


def _leg_names(legs: Sequence[FieldLeg]) -> list[str]:
    kinds = [leg.query.kind for leg in legs]
    return [
        f"{kind}:{leg.query.field.path}" if kinds.count(kind) > 1 else kind
        for kind, leg in zip(kinds, legs, strict=True)
    ]


def _around(hit: Hit, document: tuple[Part, int], shown: Shown, reach: int) -> tuple[int, int, str]:
    if not shown:
        return hit.start, hit.end, hit.text
    (field, row), (data, first, last) = shown, _passages(shown[0], document)
    which, spans = (
        data.spans[row, 0],
        data.spans[max(first, row - reach) : min(last, row + reach + 1)],
    )
    _, starts, ends = spans[spans[:, 0] == which].T
    return int(starts.min()), int(ends.max()), _string_at(field, Record("", hit.source), which)[1]


def _vector(field: IndexedField, document: tuple[Part, int], shown: Shown) -> Floats | None:
    """That of the passage, or if another field's is shown, the mean of the document's."""
    data, first, last = _passages(field, document)
    assert data.dense
    rows = np.array([shown[1]]) if shown and shown[0] is field else np.arange(first, last)
    return data.dense.take(rows).mean(axis=0) if len(rows) else None


def _passages(field: IndexedField, document: tuple[Part, int]) -> tuple[FieldData, int, int]:
    data, row = document[0].segment.fields[field.path], document[1]
    return data, data.starts.item(row), data.starts.item(row + 1)
