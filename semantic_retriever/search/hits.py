"""Loading ranked candidates from the ledger, each checked once more against the scope."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import inf

import numpy as np

from semantic_retriever.documents import Floats, Hit, Json, made, strings_at, values_at
from semantic_retriever.schema.catalog import IndexedField
from semantic_retriever.schema.values import decoded
from semantic_retriever.search.candidates import Located
from semantic_retriever.search.controls import Ranked
from semantic_retriever.search.dense import DenseLeg
from semantic_retriever.search.lexical import KeywordLeg
from semantic_retriever.search.ranking import Ranking
from semantic_retriever.search.request import Request
from semantic_retriever.segments.vectors import Damaged
from semantic_retriever.segments.view import View


@dataclass(slots=True)
class Loaded:
    """A hit, its start, end and string with `context`, and what MMR needs of it."""

    hit: Hit
    around: tuple[int, int, str] | None = None
    vector: Floats | None = None
    cosine: float = 0


def load(request: Request, ranking: Ranking, ranked: Ranked) -> list[Loaded]:
    if not len(places := ranked.places):
        return []
    kinds, by_leg = [leg.query.kind for leg in ranking.legs], {}
    for kind, leg in zip(kinds, ranking.legs, strict=True):
        own = (leg.plain_scores if isinstance(leg, KeywordLeg) else leg.scores)(places).tolist()
        own = [0.0 if it == -inf else it for it in own] if -inf in own else own
        by_leg[f"{kind}:{leg.query.field.path}" if kinds.count(kind) > 1 else kind] = own
    scores = [dict(zip(by_leg, own, strict=True)) for own in zip(*by_leg.values(), strict=True)]
    columns = zip(ranked.scores.tolist(), ranked.relevance.tolist(), scores, strict=True)
    hits = hits_of(ranking.candidates.view, shown := ranking.shown(places), columns)
    loaded = list(map(Loaded, hits))
    if request.context:
        for entry, located in zip(loaded, shown, strict=True):
            entry.around = _around(entry.hit, located, request.context)
    if request.mmr:
        dense = next(leg for leg in ranking.legs if isinstance(leg, DenseLeg))
        for entry, located, cosine in zip(loaded, shown, dense.cosines(places), strict=True):
            entry.vector, entry.cosine = _vector(dense.query.field, located), max(0, cosine)
    return loaded


def hits_of(
    view: View, shown: list[Located], scored: Iterable[tuple[float, float | None, Json]] = ()
) -> list[Hit]:
    """`scored` has each one's score, relevance and legs' scores. Passages share their source."""
    keys = [(part.tenant.key, part.segment.serials.item(owner)) for part, owner, _, _ in shown]
    hits, parsed = [], {}
    for tenant in dict(keys):
        for stored in view.reader.documents(tenant, {n for own, n in keys if own == tenant}):
            parsed[tenant, stored.serial] = stored.parsed()
    columns = shown, map(parsed.__getitem__, keys), scored or [(0.0, None, {}) for _ in keys]
    for (part, _, field, row), document, (score, relevance, scores) in zip(*columns, strict=True):
        name, source, parent, attachment = document
        if field:
            data = part.segment.fields[field.path]
            item, start, end = data.spans[row].tolist()
            headings = data.headings_of(row) if data.headings.values.size else ()
            if type(text := source.get(field.source_path)) is not str or not field.plain:
                item, text = _string_at(field, source, item)
        else:  # A document with no passage to show is shown by its first searchable string.
            fields = list(view.reader.catalog.fields.values())
            filled = [field for field in fields if strings_at(source, field.source_path)]
            field = (filled or fields)[0]
            item, text = _string_at(field, source, 0) if filled else (0, "")
            start, end, headings = 0, len(text), ()
        members = {
            "id": name,
            "score": score,
            "text": text[start:end],
            "field": field.source_path,
            "start": start,
            "end": end,
            "source": source,
            "scores": scores,
            "relevance": relevance,
            "item": item,
            "parent": parent,
            "attachment": attachment,
            "headings": headings,
            "tenant": part.tenant.name,
        }
        hits.append(hit := made(Hit, members))
        if not part.access.sees(hit):
            raise Damaged
    return hits


def _string_at(field: IndexedField, source: Json, which: int) -> tuple[int, str]:
    """One of a field's strings, and its place among the values, which may include nulls."""
    values = enumerate(values_at(source, field.source_path))
    item, value = [(at, value) for at, value in values if type(value) is str][which]
    return item, decoded(field, value)


def _around(hit: Hit, located: Located, reach: int) -> tuple[int, int, str]:
    part, owner, field, row = located
    if not field:
        return hit.start, hit.end, hit.text
    data = part.segment.fields[field.path]
    (first, last), which = data.starts[owner : owner + 2], data.spans[row, 0]
    spans = data.spans[max(first, row - reach) : min(last, row + reach + 1)]
    _, starts, ends = spans[spans[:, 0] == which].T
    return int(starts.min()), int(ends.max()), _string_at(field, hit.source, which)[1]


def _vector(field: IndexedField, located: Located) -> Floats | None:
    """That of the passage, or if another field's is shown, the mean of the document's."""
    part, owner, shown, row = located
    data = part.segment.fields[field.path]
    if shown is field:
        return data.vectors.take(np.array([row]))[0]  # type: ignore[no-any-return]
    rows = np.arange(*data.starts[owner : owner + 2])
    return data.vectors.take(rows).mean(axis=0) if len(rows) else None
