"""From documents to passages with their terms and embeddings."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from semantic_retriever.documents import Record
from semantic_retriever.encoders.calls import CallLimits, TextRefused
from semantic_retriever.encoders.model import Model
from semantic_retriever.engine import Engine
from semantic_retriever.errors import DocumentError, ModelError
from semantic_retriever.ingest.validation import refused
from semantic_retriever.ledger.rows import SPAN, Passages
from semantic_retriever.schema.catalog import IndexedField
from semantic_retriever.schema.values import texts
from semantic_retriever.text.analyzers import analyzer
from semantic_retriever.text.bags import bag
from semantic_retriever.text.chunking import check_passage_count, chunk_spans
from semantic_retriever.text.pruning import Pruning

_DEFAULT_PRUNING = Pruning.model_validate({})


class EncodedDocument(NamedTuple):
    """A document's passages by layer, and the digests under which they can be reused."""

    passages: dict[int, Passages]
    digests: set[int]


class _Cut(NamedTuple):
    strings: list[str]
    spans: list[tuple[int, int, int]]
    texts: list[str]


def build(
    engine: Engine, layers: Sequence[IndexedField], batch: Sequence[tuple[str, Record]]
) -> Iterator[EncodedDocument]:
    """Each (tenant, record) in order, with one call per model. A bad one raises in its turn."""
    models = {layer.id: engine.model(layer) for layer in layers}
    cuts: list[dict[int, _Cut]] = []
    failure = None
    for _, record in batch:
        try:
            cuts.append({layer.id: _cut(layer, models[layer.id], record) for layer in layers})
        except Exception as error:
            failure = DocumentError(refused(record.id, error))
            break
    batch = batch[: len(cuts)]
    reusing = [one for one in layers if models[one.id] and _reuses(one)]
    stored = _stored_vectors(engine, reusing, batch, cuts) if reusing else {}

    wanted: defaultdict[int, dict[str, None]] = defaultdict(dict)
    for (tenant, _), cut in zip(batch, cuts, strict=True):
        for at, model in models.items():
            if model:
                new = (text for text in cut[at].texts if (tenant, at, text) not in stored)
                wanted[id(model)].update(dict.fromkeys(new))
    call_limits = engine.ledger.latest_catalog.settings.call_limits
    embedded = {
        id(model): _embed(model, list(wanted.pop(id(model))), call_limits)
        for model in models.values()
        if model and wanted.get(id(model))
    }

    for (tenant, record), cut in zip(batch, cuts, strict=True):
        built = EncodedDocument(
            {}, {_digest(one, text) for one in reusing for text in cut[one.id].texts}
        )
        for layer in layers:
            if model := models[layer.id]:
                vectors = [
                    stored[key]
                    if (key := (tenant, layer.id, text)) in stored
                    else _as_stored(layer, embedded[id(model)][text], record)
                    for text in cut[layer.id].texts
                ]
            else:
                given = np.asarray(record.vector, "<f4").tobytes() if layer.external else b""
                vectors = [given] * len(cut[layer.id].texts)
            built.passages[layer.id] = _assemble(layer, cut[layer.id], vectors)
        yield built
    if failure:
        raise failure


def _reuses(layer: IndexedField) -> bool:
    return bool(layer.semantic and layer.semantic.skip_existing_embedding)


def _cut(layer: IndexedField, model: Model | None, record: Record) -> _Cut:
    strings = texts(layer, record.source)
    stages = layer.semantic.chunking if layer.semantic else ()
    spans = []
    for item, string in enumerate(strings):
        for start, end in chunk_spans(string, stages or ()):
            fitted: Iterable[tuple[int, int]] = [(0, end - start)]
            if model and stages != ():
                window = model.full_window if stages else model.window
                fitted = (model.own_split or window.split)(string[start:end])
            spans += [(item, start + first, start + last) for first, last in fitted]
        check_passage_count(len(spans))
    return _Cut(strings, spans, [strings[item][start:end] for item, start, end in spans])


def _stored_vectors(
    engine: Engine,
    layers: Sequence[IndexedField],
    batch: Sequence[tuple[str, Record]],
    cuts: Sequence[dict[int, _Cut]],
) -> dict[tuple[str, int, str], bytes]:
    """By (tenant, layer, text): vectors that the same tenant has stored for the same text."""
    wanted: defaultdict[str, tuple[set[bytes], set[int]]] = defaultdict(lambda: (set(), set()))
    for (name, record), cut in zip(batch, cuts, strict=True):
        wanted[name][0].add(record.id.encode())
        wanted[name][1].update(_digest(one, text) for one in layers for text in cut[one.id].texts)
    found = {}
    with engine.ledger.read() as reader:
        for name, (ids, digests) in wanted.items():
            if (tenant := reader.tenant(name)) is None:
                continue
            # The old version has no digests if it was written before the option was turned on.
            serials = {old.serial for old in reader.documents_by_id(tenant.key, ids)}
            serials |= reader.serials_holding(tenant.key, digests)
            for donor, passages in reader.documents_with_passages(tenant.key, serials).values():
                source = donor.record().source
                for layer in (one for one in layers if one.id in passages):
                    strings = texts(layer, source)
                    for ordinal, vector in enumerate(passages[layer.id].pieces("vectors")):
                        item, start, end = passages[layer.id].span(ordinal)
                        found[name, layer.id, strings[item][start:end]] = vector
    return found


def _digest(layer: IndexedField, text: str) -> int:
    return xxh3_64_intdigest(text.encode(), layer.id) >> 1


def _embed(model: Model, passages: list[str], call_limits: CallLimits) -> dict[str, Any]:
    """By text, its embedding, or the failure that came before it was embedded."""
    try:
        return dict(zip(passages, model.embed(passages, call_limits), strict=True))
    except (TextRefused, ModelError) as failure:
        return dict.fromkeys(passages, failure) | dict(
            zip(passages, failure.embedded, strict=False)
        )


def _as_stored(layer: IndexedField, embedding: Any, record: Record) -> bytes:
    assert layer.semantic
    if isinstance(embedding, ModelError):
        raise embedding
    if isinstance(embedding, TextRefused):
        raise DocumentError(refused(record.id, embedding)) from embedding.__cause__
    try:
        if not isinstance(embedding, dict):
            return bytes(embedding.astype("<f4", copy=False).tobytes())
        pruning = layer.semantic.sparse_encoding_config or _DEFAULT_PRUNING
        return bag(pruning.apply(embedding)).tobytes()
    except (ValueError, TypeError, AttributeError) as error:
        raise DocumentError(refused(record.id, f"the model failed on it: {error}")) from None


def _assemble(layer: IndexedField, cut: _Cut, vectors: list[bytes]) -> Passages:
    bags, whole = [b""] * len(cut.texts), None
    if layer.analyzer:
        terms = analyzer(layer.analyzer).document_terms
        strings, units = cut.strings, [[text] for text in cut.texts]
        if layer.analyzer == "keyword":  # The term is the whole value, in each of its passages.
            longest = layer.options.ignore_above
            kept = [[one] if longest is None or len(one) <= longest else [] for one in strings]
            strings, units = list(chain(*kept)), [kept[item] for item, _, _ in cut.spans]
        bags = [_counted(terms, unit) for unit in units]
        if len(units) > 1:
            whole = _counted(terms, strings)
    rows = [
        (*span, len(counts), len(vector))
        for span, counts, vector in zip(cut.spans, bags, vectors, strict=True)
    ]
    spans = np.array(rows, SPAN).tobytes()
    return Passages(len(rows), spans, b"".join(bags), whole, b"".join(vectors))


def _counted(terms: Callable[[str], list[str]], strings: list[str]) -> bytes:
    counts: Counter[str] = Counter()
    for string in strings:
        counts.update(terms(string))
    return bag(counts).tobytes()
