"""Making a segment from the ledger's rows."""

from array import array
from collections.abc import Iterable, Iterator
from hashlib import sha256
from itertools import islice, repeat

import numpy as np

from semantic_retriever.documents import filterable
from semantic_retriever.ledger import Reader
from semantic_retriever.ledger.rows import (
    SPAN,
    DocumentRef,
    Passages,
    Tenant,
    packed_spans,
)
from semantic_retriever.schema.catalog import IndexedField
from semantic_retriever.schema.values import is_searchable, passages_at, texts
from semantic_retriever.segments.arrays import Array, Ragged, starts_of
from semantic_retriever.segments.columns import Columns
from semantic_retriever.segments.postings import Postings
from semantic_retriever.segments.segment import (
    IN_TITLE,
    FieldData,
    Keywords,
    Segment,
    id_arrays,
    passage_layout,
)
from semantic_retriever.segments.vectors import Vectors
from semantic_retriever.text.analyzers import BREAK, Analyzer, analyzer
from semantic_retriever.text.term_vectors import ENTRY

_BATCH_BYTES = 12 * 2**20


def build_after(reader: Reader, tenant: Tenant, after: int) -> Iterator[Segment]:
    """Segments of all documents after a serial, each of a size that suits memory."""
    refs: list[DocumentRef] = []
    weight = 0
    while later := reader.refs_after(tenant.key, refs[-1].serial if refs else after):
        for ref in later:
            if weight >= _BATCH_BYTES:
                yield _build(reader, tenant, refs, after, refs[-1].serial)
                after, refs, weight = refs[-1].serial, [], 0
            refs.append(ref)
            weight += ref.weight + 1000  # Python's objects weigh something too.
    if refs:
        yield _build(reader, tenant, refs, after, tenant.version)


def _build(
    reader: Reader, tenant: Tenant, refs: list[DocumentRef], after: int, upto: int
) -> Segment:
    sources = [stored.parsed() for stored in reader.load(tenant.key, refs)]
    fields, title = {}, reader.catalog.title
    for path, field in reader.catalog.fields.items():
        strings = [texts(field, source) for _, source, _, _ in sources]
        if field.semantic:
            stored = reader.passages(tenant.key, field.id, refs)
        else:
            stored = list(map(_whole_strings, strings))
        titles = [title.text(it[1]) for it in sources] if title and title.of == path else []
        fields[path] = _field_data(field, strings, stored, titles)
    filtered = (
        filterable(source, name, parent, tenant.name) for name, source, parent, _ in sources
    )
    return Segment(
        after,
        upto,
        tenant.version,
        np.array([ref.serial for ref in refs], np.int64),
        np.array([ref.edit for ref in refs], np.int64),
        *id_arrays([ref.id for ref in refs]),
        Columns.of_documents(enumerate(filtered)),
        fields,
    )


def digests(passages: Iterable[str]) -> Array:
    """By these, of each in its context, a write finds passages that have been embedded before."""
    found = b"".join([sha256(passage.encode()).digest() for passage in passages])
    return np.frombuffer(found, np.uint64)[::4].copy()


def _whole_strings(strings: list[str]) -> Passages:
    """A field with no model is not split, so the ledger has no passages for it."""
    spans = [(item, 0, len(string)) for item, string in enumerate(strings)]
    return Passages(packed_spans(spans, repeat(0)))


def _field_data(
    field: IndexedField, strings: list[list[str]], stored: list[Passages], titles: list[str]
) -> FieldData:
    spans = Ragged.of_bytes([document.spans for document in stored], SPAN)
    places = spans.values.view("<i4").reshape(-1, 4)[:, :3]
    listed, searchable, in_context, headings = zip(*places.T.tolist(), strict=True), [], [], []
    for own, size in zip(strings, spans.sizes.tolist(), strict=True):
        for text, above, context in passages_at(own, islice(listed, size)):
            searchable.append(is_searchable(field, text))
            if searchable[-1]:
                in_context.append(context + text)
                headings.append("\n".join(above).encode())
    kept = np.array(searchable, bool)
    vectors = b"".join([document.vectors for document in stored])
    dense = sparse = None
    if field.dense:
        matrix = np.frombuffer(vectors, "<f4").reshape(-1, field.dimension)
        dense = Vectors.of(matrix if kept.all() else matrix[kept])
    elif field.semantic:
        sizes = spans.values["vector_bytes"] // ENTRY.itemsize
        entries = Ragged(np.frombuffer(vectors, ENTRY), starts_of(sizes))
        sparse = Postings.of_term_vectors(entries.kept(kept))
    starts, owners, one_each = passage_layout(np.diff(starts_of(kept)[spans.starts]))
    places = places[kept]
    keywords = None
    if field.analyzer:
        tokens = _tokens(field, strings, in_context, owners, places, one_each)
        keywords = _keywords(analyzer(field.analyzer), *tokens, titles, starts)
    lines, hashes = Ragged.of_bytes(headings), digests(in_context)
    return FieldData(starts, owners, one_each, places, lines, hashes, keywords, dense, sparse)


def _tokens(
    field: IndexedField,
    strings: list[list[str]],
    passages: list[str],
    owners: Array,
    places: Array,
    one_each: bool,
) -> tuple[list[bytes], list[bytes]]:
    """Those of each passage, and of each document."""
    assert field.analyzer
    analyse = analyzer(field.analyzer).tokens
    if field.analyzer != "keyword":
        by_passage = list(map(analyse, passages))
        return by_passage, by_passage if one_each else [b"".join(map(analyse, t)) for t in strings]
    # The term is the whole value, in each of its passages.
    longest = field.options.ignore_above
    values = [
        [analyse(text) if longest is None or len(text) <= longest else b"" for text in texts]
        for texts in strings
    ]
    items = zip(owners.tolist(), places[:, 0].tolist(), strict=True)
    return [values[owner][item] for owner, item in items], list(map(b"".join, values))


def _keywords(
    reader: Analyzer,
    by_passage: list[bytes],
    by_document: list[bytes],
    titles: list[str],
    starts: Array,
) -> Keywords:
    tokens = counted = Ragged.of_bytes(by_passage, np.uint64)
    if any(titles):
        same, ordered = by_document is by_passage, list(by_passage)
        by_passage, by_document = list(by_passage), list(by_document)
        for row, title in enumerate(titles):
            if title:
                own = array("Q", reader.tokens(title))
                marked = [token if token == BREAK else token ^ IN_TITLE << 1 for token in own]
                in_text = {token | 1 for token in array("Q", by_document[row])}
                lacking = {token | 1 for token in own} - in_text - {BREAK}
                by_document[row] += own + array("Q", [token ^ IN_TITLE << 1 for token in lacking])
                for at in range(starts[row], starts[row + 1]):
                    by_passage[at] += own
                    ordered[at] = array("Q", [*marked, BREAK]).tobytes() + ordered[at]
        by_passage = by_document if same else by_passage
        tokens, counted = (Ragged.of_bytes(rows, np.uint64) for rows in (ordered, by_passage))
    postings = documents = Postings.of_tokens(counted)
    if by_document is not by_passage:
        documents = Postings.of_tokens(Ragged.of_bytes(by_document, np.uint64))
    return Keywords(postings, documents, Ragged(tokens.values.astype(np.uint32), tokens.starts))
