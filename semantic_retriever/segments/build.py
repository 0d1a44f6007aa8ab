"""Making a segment from the ledger's rows."""

from collections.abc import Iterator
from hashlib import sha256
from itertools import repeat

import numpy as np

from semantic_retriever.documents import Json, Record, filterable
from semantic_retriever.ledger import Reader
from semantic_retriever.ledger.rows import SPAN, DocumentRef, Passages, Tenant, packed_spans
from semantic_retriever.schema.catalog import IndexedField
from semantic_retriever.schema.values import Passage, is_searchable, passages_at, texts
from semantic_retriever.segments.arrays import Array, Ragged, starts_of
from semantic_retriever.segments.columns import Columns
from semantic_retriever.segments.postings import Postings
from semantic_retriever.segments.segment import (
    FieldData,
    Keywords,
    Segment,
    id_arrays,
    passage_layout,
)
from semantic_retriever.segments.vectors import Vectors
from semantic_retriever.text.analyzers import analyzer
from semantic_retriever.text.term_vectors import ENTRY

_BATCH_BYTES = 8 * 2**20


def build_after(reader: Reader, tenant: Tenant, after: int) -> Iterator[Segment]:
    """Segments of all the tenant's documents after a serial, each of a size that suits memory."""
    refs: list[DocumentRef] = []
    weight = 0
    for page in reader.pages_after(tenant.key, after):
        if weight >= _BATCH_BYTES:
            yield _build(reader, tenant, refs, after, refs[-1].serial)
            after, refs, weight = refs[-1].serial, [], 0
        refs += page
        weight += sum([ref.weight + 1000 for ref in page])  # Python's objects weigh something too.
    if refs:
        yield _build(reader, tenant, refs, after, tenant.version)


def _build(
    reader: Reader, tenant: Tenant, refs: list[DocumentRef], after: int, upto: int
) -> Segment:
    records = [stored.record() for stored in reader.load(tenant.key, refs)]
    fields = {}
    for path, field in reader.catalog.fields.items():
        strings = [texts(field, record.source) for record in records]
        if field.semantic:
            stored = reader.passages(tenant.key, field.id, refs)
        else:
            stored = list(map(_whole_strings, strings))
        fields[path] = _field_data(field, strings, stored)
    return Segment(
        after,
        upto,
        tenant.version,
        np.array([ref.serial for ref in refs], np.int64),
        *id_arrays([ref.id for ref in refs]),
        Columns.of_documents(as_filtered(record, tenant) for record in records),
        fields,
    )


def as_filtered(record: Record, tenant: Tenant) -> Json:
    """What filters see of a record that nobody else holds."""
    return filterable(record.source, record.id, record.parent, tenant.name)


def digests(passages: list[Passage]) -> Array:
    """By these a write finds passages that have been embedded before."""
    found = [sha256(passage.in_context.encode()).digest()[:8] for passage in passages]
    return np.frombuffer(b"".join(found), np.uint64)


def _whole_strings(strings: list[str]) -> Passages:
    """A field with no model is not split, so the ledger has no passages for it."""
    spans = [(item, 0, len(string)) for item, string in enumerate(strings)]
    return Passages(packed_spans(spans, repeat(0)))


def _field_data(field: IndexedField, strings: list[list[str]], stored: list[Passages]) -> FieldData:
    spans = Ragged.of_bytes([document.spans for document in stored], SPAN)
    places = spans.values.view("<i4").reshape(-1, 4)[:, :3]
    listed, starts = places.tolist(), spans.starts.tolist()
    passages = [
        passage
        for texts, first, last in zip(strings, starts, starts[1:], strict=False)
        for passage in passages_at(texts, listed[first:last])
    ]
    kept = np.array([is_searchable(field, passage.text) for passage in passages], bool)
    vectors = b"".join([document.vectors for document in stored])
    dense = sparse = None
    if field.dense:
        matrix = np.frombuffer(vectors, "<f4").reshape(-1, field.dimension)
        dense = Vectors.of(matrix if kept.all() else matrix[kept])
    elif field.semantic:
        sizes = spans.values["vector_bytes"] // ENTRY.itemsize
        entries = Ragged(np.frombuffer(vectors, ENTRY), starts_of(sizes))
        sparse = Postings.of_term_vectors(entries.kept(kept))
    passages = [passage for passage, keep in zip(passages, kept.tolist(), strict=True) if keep]
    starts, owners, one_each = passage_layout(np.diff(starts_of(kept)[spans.starts]))
    places = places[kept]
    return FieldData(
        starts,
        owners,
        one_each,
        places,
        Ragged.of_bytes(["\n".join(passage.headings).encode() for passage in passages]),
        digests(passages),
        _keywords(field, strings, passages, owners, places, one_each) if field.analyzer else None,
        dense,
        sparse,
    )


def _keywords(
    field: IndexedField,
    strings: list[list[str]],
    passages: list[Passage],
    owners: Array,
    places: Array,
    one_each: bool,
) -> Keywords:
    assert field.analyzer
    analyse = analyzer(field.analyzer).tokens
    if field.analyzer == "keyword":  # The term is the whole value, in each of its passages.
        longest = field.options.ignore_above
        values = [
            [analyse(text) if longest is None or len(text) <= longest else b"" for text in texts]
            for texts in strings
        ]
        items = zip(owners.tolist(), places[:, 0].tolist(), strict=True)
        by_passage = [values[owner][item] for owner, item in items]
        by_document = list(map(b"".join, values))
    else:
        by_passage = [analyse(passage.in_context) for passage in passages]
        by_document = by_passage if one_each else [b"".join(map(analyse, t)) for t in strings]
    tokens = Ragged.of_bytes(by_passage, np.uint64)
    postings = Postings.of_tokens(tokens)
    return Keywords(
        postings,
        postings if one_each else Postings.of_tokens(Ragged.of_bytes(by_document, np.uint64)),
        Ragged(tokens.values.astype(np.uint32), tokens.starts),
    )
