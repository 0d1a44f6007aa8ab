"""From documents to passages and their embeddings."""

from bisect import bisect
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import accumulate, pairwise
from operator import itemgetter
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
from semantic_retriever.schema.values import is_searchable, texts
from semantic_retriever.segments.build import digests
from semantic_retriever.segments.view import View
from semantic_retriever.text.chunking import check_passage_count, chunk_spans
from semantic_retriever.text.markdown import WORD_CHARACTER, Outline, outline_of
from semantic_retriever.text.pruning import Pruning
from semantic_retriever.text.splitting import split_along, with_context
from semantic_retriever.text.term_vectors import term_vector
from semantic_retriever.text.unicode import is_blank

#: A document's passages, by the id of each semantic field.
EncodedDocument = dict[int, Passages]
_DEFAULT_PRUNING = Pruning.model_validate({})


class Encoded(NamedTuple):
    """The documents up to the first that failed, if one did."""

    documents: list[EncodedDocument]
    failure: SemanticRetrieverError | None


class _Cuts:
    """The passages of one field in a batch. Those of document n start at `starts[n]`.

    `vectors` has the stored form of those that are known. Flat lists spare the garbage collector.
    """

    def __init__(self, field: IndexedField, model: Model | None) -> None:
        self.field, self.model, self.starts = field, model, [0]
        self.spans: list[tuple[int, int, int]] = []
        self.texts: list[str] = []
        self.contexts: list[str] = []
        self.vectors: list[bytes | None] = []

    def add(self, record: Record) -> None:
        field, given = self.field, record.vector
        if isinstance(given, OwnVectors):
            given = given.get(field.id)
        elif not field.external:
            given = None
        vector = None if given is None else np.asarray(given, "<f4").tobytes()
        for item, string in enumerate(texts(field, record.source)):
            outline = outline_of(string) if vector is None else Outline(string, [], [])
            for start, end in (
                _pieces(field, self.model, outline) if vector is None else [(0, len(string))]
            ):
                if is_searchable(field, text := string[start:end]):
                    self.spans.append((item, start, end))
                    self.texts.append(text)
                    self.contexts.append(outline.context(start, end)[1])
                    self.vectors.append(vector)
            check_passage_count(len(self.spans) - self.starts[-1])
        self.starts.append(len(self.spans))

    def inputs(self, first: int, last: int) -> dict[int, str]:
        """By passage, what the model has to be given of some documents."""
        return {
            at: with_context(self.contexts[at], self.texts[at], self.model.full_window)
            for at in range(self.starts[first], self.starts[last])
            if self.vectors[at] is None and self.model
        }

    def passages(self, number: int, inputs: dict[int, str], embedded: dict[str, Any]) -> Passages:
        (first, last), vectors = self.starts[number : number + 2], []
        for at in range(first, last):
            if (vector := self.vectors[at]) is None:
                if isinstance(embedding := embedded[inputs[at]], Exception):
                    raise embedding
                if isinstance(embedding, dict) and (options := self.field.semantic):
                    pruning = options.sparse_encoding_config or _DEFAULT_PRUNING
                    embedding = term_vector(pruning.apply(embedding))
                vector = embedding.tobytes()
            vectors.append(vector)
        return Passages(packed_spans(self.spans[first:last], map(len, vectors)), b"".join(vectors))


def encode(
    engine: Engine,
    fields: Sequence[IndexedField],
    batch: Sequence[tuple[str, Record]],
    *,
    reuse: bool = False,
    batch_size: int | None = None,
) -> Encoded:
    """Encode each (tenant, record). With `reuse`, no field embeds text that its tenant holds."""
    by_field = [_Cuts(field, engine.model(field)) for field in fields]
    failure: SemanticRetrieverError | None = None
    for number, (_, record) in enumerate(batch):
        try:
            for cuts in by_field:
                cuts.add(record)
        except Exception as error:
            batch, failure = batch[:number], DocumentError(refused(record.id, error))
            break
    for cuts in by_field:
        if (
            cuts.model
            and (options := cuts.field.semantic)
            and (reuse or options.skip_existing_embedding)
        ):
            by_tenant: defaultdict[str, list[int]] = defaultdict(list)
            for (tenant, _), (start, end) in zip(batch, pairwise(cuts.starts), strict=False):
                by_tenant[tenant] += [at for at in range(start, end) if cuts.vectors[at] is None]
            for tenant, wanted in by_tenant.items():
                operator = Access(tenant, ALL_ROLES, with_expired=True)
                found = engine.view(operator, partial(_stored_vectors, cuts, wanted))
                for at, vector in zip(wanted, found, strict=False):
                    cuts.vectors[at] = vector

    settings = engine.ledger.latest_catalog.settings
    step = (None if batch_size else settings.batch_size) or len(batch) or 1
    encoded: list[EncodedDocument] = []
    for first in range(0, len(batch), step):
        last, embedded = min(first + step, len(batch)), {}
        due = [(cuts, cuts.inputs(first, last)) for cuts in by_field]
        for model in {id(cuts.model): cuts.model for cuts in by_field if cuts.model}.values():
            own = [pair for pair in due if pair[0].model is model]
            embedded[id(model)] = _embed(model, _by_document(own), settings.call_limits, batch_size)
        for number in range(first, last):
            try:
                encoded.append(
                    {
                        cuts.field.id: cuts.passages(
                            number, inputs, embedded.get(id(cuts.model), {})
                        )
                        for cuts, inputs in due
                    }
                )
            except ModelError as outage:
                return Encoded(encoded, outage)
            except (TextRefused, DocumentError) as error:
                failure = DocumentError(refused(batch[number][1].id, error))
                failure.__cause__ = error.__cause__
                return Encoded(encoded, failure)
    return Encoded(encoded, failure)


def _by_document(due: list[tuple[_Cuts, dict[int, str]]]) -> list[str]:
    """Distinct inputs in the documents' order, so that a failure leaves earlier documents whole."""
    numbered = [(bisect(it.starts, at), text) for it, inputs in due for at, text in inputs.items()]
    return list(dict.fromkeys(map(itemgetter(1), sorted(numbered, key=itemgetter(0)))))


def _pieces(
    field: IndexedField, model: Model | None, outline: Outline
) -> Iterable[tuple[int, int]]:
    assert field.semantic
    text, stages = outline.text, () if field.external else field.semantic.chunking
    if model is None or (field.external and is_blank(text)):
        return []
    if stages is None:
        return model.own_split(text) if model.own_split else split_along(outline, model.window)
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


def _stored_vectors(cuts: _Cuts, passages: list[int], view: View) -> list[bytes | None]:
    """Those of some passages, where the tenant already has their text in this field."""
    field = cuts.field
    if (current := view.reader.catalog.fields.get(field.path)) is None or current.id != field.id:
        return []
    wanted = digests([cuts.contexts[at] + cuts.texts[at] for at in passages])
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
    return list(map(found.get, wanted.tolist()))


def _embed(model: Model, inputs: list[str], *limits: Any) -> dict[str, Any]:
    """By input, its embedding, or the failure that came before it was embedded."""
    try:
        return dict(zip(inputs, model.embed(inputs, *limits), strict=True))
    except (TextRefused, ModelError) as failure:
        return dict.fromkeys(inputs, failure) | dict(zip(inputs, failure.embedded, strict=False))
