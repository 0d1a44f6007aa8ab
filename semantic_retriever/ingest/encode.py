"""From documents to passages and their embeddings."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from semantic_retriever.access import ALL_ROLES, Access
from semantic_retriever.documents import Record
from semantic_retriever.encoders.calls import TextRefused
from semantic_retriever.encoders.model import Model
from semantic_retriever.engine import Engine
from semantic_retriever.errors import DocumentError, ModelError, SemanticRetrieverError
from semantic_retriever.ledger.rows import SPAN, Passages, packed_spans
from semantic_retriever.schema.catalog import IndexedField
from semantic_retriever.schema.validation import OwnVectors, refused
from semantic_retriever.schema.values import Passage, is_searchable, passages_at, texts
from semantic_retriever.segments.build import digests
from semantic_retriever.segments.view import View
from semantic_retriever.text.chunking import check_passage_count, chunk_spans
from semantic_retriever.text.markdown import WORD_CHARACTER
from semantic_retriever.text.pruning import Pruning
from semantic_retriever.text.splitting import split, with_context
from semantic_retriever.text.term_vectors import term_vector
from semantic_retriever.text.unicode import is_blank

#: A document's passages, by the id of each semantic field.
EncodedDocument = dict[int, Passages]
_DEFAULT_PRUNING = Pruning.model_validate({})


class Encoded(NamedTuple):
    """The documents up to the first that failed, if one did."""

    documents: list[EncodedDocument]
    failure: SemanticRetrieverError | None


class _Cut(NamedTuple):
    """One field of one document. `vectors` has the stored form of those that are known."""

    field: IndexedField
    model: Model | None
    spans: list[tuple[int, int, int]]
    passages: list[Passage]
    vectors: list[bytes | None]

    def inputs(self) -> list[tuple[int, str]]:
        """The number of each passage that has to be embedded, and the model's input for it."""
        assert self.model
        window = self.model.full_window
        return [
            (at, with_context(passage.context, passage.text, window))
            for at, passage in enumerate(self.passages)
            if self.vectors[at] is None
        ]


def encode(
    engine: Engine,
    fields: Sequence[IndexedField],
    batch: Sequence[tuple[str, Record]],
    *,
    reuse: bool = False,
    batch_size: int | None = None,
) -> Encoded:
    """Encode each (tenant, record). With `reuse`, no field embeds text that its tenant holds."""
    models = [(field, engine.model(field)) for field in fields]
    documents: list[list[_Cut]] = []
    failure: SemanticRetrieverError | None = None
    for _, record in batch:
        try:
            documents.append([_cut(field, model, record) for field, model in models])
        except Exception as error:
            failure = DocumentError(refused(record.id, error))
            break
    for number, (field, model) in enumerate(models):
        if model and field.semantic and (reuse or field.semantic.skip_existing_embedding):
            by_tenant = defaultdict(list)
            for (tenant, _), cuts in zip(batch, documents, strict=False):
                by_tenant[tenant].append(cuts[number])
            for tenant, cuts in by_tenant.items():
                engine.view(
                    Access(tenant, ALL_ROLES, with_expired=True),
                    partial(_take_stored_vectors, field, cuts),
                )

    settings = engine.ledger.latest_catalog.settings
    step = (None if batch_size else settings.batch_size) or len(batch) or 1
    encoded: list[EncodedDocument] = []
    for start in range(0, len(documents), step):
        group = documents[start : start + step]
        inputs = [[cut.inputs() if cut.model else [] for cut in cuts] for cuts in group]
        embedded = {}
        for model in {id(model): model for _, model in models if model}.values():
            own = [at for at, (_, other) in enumerate(models) if other is model]
            wanted = {text: None for row in inputs for at in own for _, text in row[at]}
            embedded[id(model)] = _embed(model, list(wanted), settings.call_limits, batch_size)
        for (_, record), cuts, row in zip(batch[start:], group, inputs, strict=False):
            try:
                encoded.append(
                    {
                        cut.field.id: _passages(cut, texts, embedded.get(id(cut.model), {}))
                        for cut, texts in zip(cuts, row, strict=True)
                    }
                )
            except ModelError as outage:
                return Encoded(encoded, outage)
            except (TextRefused, DocumentError) as error:
                failure = DocumentError(refused(record.id, error))
                failure.__cause__ = error.__cause__
                return Encoded(encoded, failure)
    return Encoded(encoded, failure)


def _cut(field: IndexedField, model: Model | None, record: Record) -> _Cut:
    given = record.vector.get(field.id) if isinstance(record.vector, OwnVectors) else None
    if field.external and not isinstance(record.vector, OwnVectors):
        given = record.vector
    strings, spans = texts(field, record.source), []
    for item, string in enumerate(strings):
        pieces = [(0, len(string))] if given is not None else _pieces(field, model, string)
        spans += [
            (item, start, end) for start, end in pieces if is_searchable(field, string[start:end])
        ]
        check_passage_count(len(spans))
    if given is not None:
        return _Cut(field, None, spans, [], [np.asarray(given, "<f4").tobytes()] * len(spans))
    return _Cut(field, model, spans, passages_at(strings, spans), [None] * len(spans))


def _pieces(field: IndexedField, model: Model | None, text: str) -> Iterable[tuple[int, int]]:
    assert field.semantic
    stages = () if field.external else field.semantic.chunking
    if model is None or (field.external and is_blank(text)):
        return []
    if stages is None:
        return model.own_split(text) if model.own_split else split(text, model.window)
    if not stages:
        return [(0, len(text))]
    fitted = model.own_split or model.full_window.split
    # OpenSearch's tokenizers find no token in some words, such as "½", and then give no chunk.
    whole = [(0, len(text))] if WORD_CHARACTER.search(text) else []
    return (
        (start + first, start + last)
        for start, end in chunk_spans(text, stages) or whole
        for first, last in fitted(text[start:end])
    )


def _take_stored_vectors(field: IndexedField, cuts: list[_Cut], view: View) -> None:
    """Fill in the vectors of the passages that the tenant already has in this field."""
    if (current := view.reader.catalog.fields.get(field.path)) is None or current.id != field.id:
        return
    wanted = digests([passage for cut in cuts for passage in cut.passages])
    found: dict[int, bytes] = {}
    for part in view.parts:
        data = part.segment.fields[field.path]
        rows = np.isin(data.digests, wanted).nonzero()[0]
        rows = rows if part.mask is None else rows[part.mask[data.owners[rows]]]
        rows = rows[np.unique(data.digests[rows], return_index=True)[1]]
        needed: defaultdict[int, dict[tuple[int, ...], int]] = defaultdict(dict)
        columns = part.segment.serials[data.owners[rows]], data.spans[rows], data.digests[rows]
        for serial, span, digest in zip(*(column.tolist() for column in columns), strict=True):
            needed[serial][tuple(span)] = digest
        for ref, stored in view.reader.passages_by_serial(part.tenant.key, field.id, needed):
            spans = np.frombuffer(stored.spans, SPAN).tolist()
            for (*span, size), end in zip(spans, accumulate(s[-1] for s in spans), strict=True):
                if (digest := needed[ref.serial].get(tuple(span))) is not None:
                    found[digest] = stored.vectors[end - size : end]
    remaining = iter(wanted.tolist())
    for cut in cuts:
        for at in range(len(cut.passages)):
            cut.vectors[at] = found.get(next(remaining))


def _embed(model: Model, inputs: list[str], *limits: Any) -> dict[str, Any]:
    """By input, its embedding, or the failure that came before it was embedded."""
    try:
        return dict(zip(inputs, model.embed(inputs, *limits), strict=True))
    except (TextRefused, ModelError) as failure:
        return dict.fromkeys(inputs, failure) | dict(zip(inputs, failure.embedded, strict=False))


def _passages(cut: _Cut, inputs: list[tuple[int, str]], embedded: dict[str, Any]) -> Passages:
    assert cut.field.semantic
    vectors: list[Any] = cut.vectors
    for at, text in inputs:
        if isinstance(embedding := embedded[text], Exception):
            raise embedding
        if isinstance(embedding, dict):
            pruning = cut.field.semantic.sparse_encoding_config or _DEFAULT_PRUNING
            embedding = term_vector(pruning.apply(embedding))
        vectors[at] = embedding.tobytes()
    return Passages(packed_spans(cut.spans, map(len, vectors)), b"".join(vectors))
