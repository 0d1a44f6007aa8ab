"""Loading ranked items from the ledger, each checked once more against the scope."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from semantic_retriever.documents import Floats, Hit, Record, strings_at, values_at
from semantic_retriever.errors import StorageError
from semantic_retriever.schema.catalog import IndexedField
from semantic_retriever.schema.values import decoded
from semantic_retriever.search.context import ROW, Leg, SearchContext
from semantic_retriever.search.pool import fields_of
from semantic_retriever.search.ranking import Ranked


class Loaded(NamedTuple):
    """A hit, the dense vector that stands for it if MMR needs one, and its text with `context`."""

    hit: Hit
    vector: Floats | None = None
    widened: tuple[int, int, str] | None = None


def load(context: SearchContext, legs: Sequence[Leg], ranked: Ranked) -> list[Loaded]:
    documents = ranked.pool.documents.tolist()
    records = _records(context, documents)
    fields, names = fields_of(legs), _leg_names(legs)
    dense = next((leg.query.field for leg in legs if leg.query.dense), None)
    columns = ranked.fused, ranked.pool.scores.T, ranked.pool.fields, ranked.pool.passages
    loaded = []
    for document, score, (*scores, cosine), number, row in zip(
        documents, *[column.tolist() for column in columns], strict=True
    ):
        part, field, record = context.selected[document >> 32], fields[number], records[document]
        data = part.segment.fields[field.path]
        which, start, end = data.spans[row].tolist()
        item, text = _string_at(field, record, which)
        headings = data.headings[row] if len(data.headings.values) else b""
        hit = Hit(
            record.id,
            score,
            text[start:end],
            field.source_path,
            start,
            end,
            record.source,
            {name: own if own == own else 0.0 for name, own in zip(names, scores, strict=True)},
            (min(cosine, 1.0) if cosine > 0 else 0.0) if dense else None,
            item,
            record.parent,
            record.attachment,
            tuple(headings.decode().split("\n")) if headings else (),
            part.tenant.name,
        )
        vector = widened = None
        if reach := context.request.context:
            first, last = data.starts[document & ROW :][:2]
            around = data.spans[max(first, row - reach) : min(last, row + reach + 1)]
            _, starts, ends = around[around[:, 0] == which].T
            widened = int(starts.min()), int(ends.max()), text
        if context.request.mmr and dense:
            vector = _vector(context, dense, document, row if field is dense else None)
        loaded.append(Loaded(hit, vector, widened))
    return loaded


def load_whole(context: SearchContext, documents: list[int]) -> list[Hit]:
    """Hits for documents that no leg has scored, each shown by its first searchable string."""
    hits, fields = [], list(context.view.reader.catalog.fields.values())
    records = _records(context, documents)
    for document in documents:
        record, tenant = records[document], context.selected[document >> 32].tenant.name
        field = next((f for f in fields if strings_at(record.source, f.source_path)), None)
        item, text = _string_at(field, record, 0) if field else (0, "")
        place = text, (field or fields[0]).source_path, 0, len(text)
        kept = item, record.parent, record.attachment
        hits.append(Hit(record.id, 0.0, *place, record.source, {}, None, *kept, tenant=tenant))
    return hits


def _records(context: SearchContext, documents: list[int]) -> dict[int, Record]:
    by_tenant: defaultdict[int, dict[int, int]] = defaultdict(dict)
    for document in documents:
        part = context.selected[document >> 32]
        by_tenant[part.tenant.key][part.segment.serials.item(document & ROW)] = document
    records = {}
    for key, wanted in by_tenant.items():
        stored = context.view.reader.documents(key, wanted)
        for document, row in zip(wanted.values(), stored, strict=True):
            records[document] = record = row.record()
            if not context.selected[document >> 32].access.sees(record):
                raise StorageError("The segments disagree with the ledger. Run check().")
    return records


def _string_at(field: IndexedField, record: Record, which: int) -> tuple[int, str]:
    """One of a field's strings, and its place among the values, which may include nulls."""
    item, value = 0, record.source.get(field.source_path)
    if type(value) is not str or "." in field.source_path:
        values = enumerate(values_at(record.source, field.source_path))
        item, value = [(at, value) for at, value in values if type(value) is str][which]
    return item, decoded(field, value)


def _leg_names(legs: Sequence[Leg]) -> list[str]:
    kinds = [leg.query.kind for leg in legs]
    return [
        f"{kind}:{leg.query.field.path}" if kinds.count(kind) > 1 else kind
        for kind, leg in zip(kinds, legs, strict=True)
    ]


def _vector(
    context: SearchContext, field: IndexedField, document: int, row: int | None
) -> Floats | None:
    """That of the passage, or if another field's is shown, the mean of the document's."""
    data = context.data(field)[document >> 32]
    assert data.dense
    first, last = data.starts[document & ROW :][:2] if row is None else (row, row + 1)
    return data.dense.matrix[first:last].mean(axis=0) if first < last else None
