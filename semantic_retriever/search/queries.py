"""Choosing a search's legs, and encoding the query for each. No snapshot is open meanwhile."""

from collections.abc import Callable
from itertools import repeat
from typing import Literal, NamedTuple

import regex
from numpy.linalg import norm

from semantic_retriever.documents import Floats
from semantic_retriever.encoders.literacy import is_literate
from semantic_retriever.encoders.model import Embedding, Model
from semantic_retriever.encoders.query_analyzers import query_analyzer
from semantic_retriever.errors import QueryError, brief
from semantic_retriever.schema.catalog import Catalog, IndexedField
from semantic_retriever.search import constants
from semantic_retriever.search.request import Request
from semantic_retriever.text.analyzers import KeywordQuery, analyzer
from semantic_retriever.text.frequencies import foreign_script, frequencies
from semantic_retriever.text.unicode import normalized

#: Gives the model that encodes queries for a field, if there is one.
ModelFinder = Callable[[IndexedField, Catalog], Model | None]
#: Queries that have been encoded.
Embedded = dict[object, Embedding]

_MOST_SYNONYMS = 32
#: Terms leave out the signs of "C++", and do not tell where a Korean word starts.
_BY_LETTERS = regex.compile(r"\p{Hangul}|^\W|\W$")


class LegQuery(NamedTuple):
    """`embedding` is a dense vector, a sparse one, or the analysed keywords.

    `fluency` is how far the default fusion can trust the model with this query.
    """

    kind: Literal["semantic", "keyword"]
    field: IndexedField
    weight: float
    embedding: Embedding | KeywordQuery
    fluency: float = 1

    @property
    def dense(self) -> bool:
        return self.kind == "semantic" and self.field.dense


def searched_fields(request: Request, catalog: Catalog) -> list[tuple[IndexedField, float]]:
    if request.fields is None and (request.unit == "document" or len(catalog.fields) == 1):
        return list(zip(catalog.fields.values(), repeat(1.0)))
    weights = request.fields or dict.fromkeys(catalog.fields, 1.0)
    for path in weights.keys() - catalog.fields.keys():
        raise QueryError(f"{brief(path)} cannot be searched. Use {', '.join(catalog.fields)}.")
    fields = [field for path, field in catalog.fields.items() if weights.get(path)]
    if request.unit == "passage":  # A multi-field would give its parent's text a second time.
        paths = {field.path for field in fields}
        fields = [field for field in fields if field.source_path not in paths - {field.path}]
    return [(field, weights[field.path]) for field in fields]


def leg_queries(
    request: Request, catalog: Catalog, model_for: ModelFinder, embedded: Embedded | None = None
) -> list[LegQuery]:
    """The semantic legs come first."""
    fields, text, legs = searched_fields(request, catalog), request.query or "", []
    synonyms = synonyms_in(request) if request.synonyms else []
    by_default = request.mode == "hybrid" and request.fusion.method == "auto"
    if request.mode != "keyword":
        given = () if request.vector is None else _takers_of_vector(request.vector, fields)
        encoded = {} if embedded is None else embedded
        for field, weight in fields:
            if not (options := field.semantic) or not (text or field.id in given):
                continue
            name = options.semantic_field_search_analyzer
            model_id = name or options.search_model_id or options.model_id
            if field.id in given and request.vector is not None:
                embedding: Embedding = request.vector
                # No model is loaded just to ask whether it can read an English query.
                asked = by_default and text and foreign_script(text)
                model = model_for(field, catalog) if asked else None
            else:
                model = None if name else model_for(field, catalog)
                if (key := (text, model_id, catalog.revision)) not in encoded:
                    encoded[key] = _encode(text, field, model, synonyms)
                embedding = encoded[key]
            trusted = not (by_default and text) or request.fusion.weights
            own = 1 if trusted else fluency(model_id, model, text, embedding)
            legs.append(LegQuery("semantic", field, weight, embedding, own))
    for field, weight in fields if request.mode != "semantic" else ():
        if field.analyzer and text:
            reader = analyzer(field.options.search_analyzer or field.analyzer)
            keywords = reader.query(text, synonyms)
            if by_default and legs and legs[0].kind == "semantic":
                keywords = keywords._replace(priors=priors_of(keywords))
            legs.append(LegQuery("keyword", field, weight, keywords))
    if not legs:
        raise QueryError(f"None of the searched fields supports {request.mode} search.")
    if (shares := request.fusion.weights) and not any(shares[leg.kind] for leg in legs):
        raise QueryError("'weights' gives 0 to every leg of this search.")
    if request.mmr and not any(leg.dense for leg in legs):
        raise QueryError("'mmr' needs a dense leg, and this search has none.")
    return legs


def fluency(name: str, model: Model | None, query: str, embedding: object) -> float:
    """From 0 to 1, how far a model can be trusted with a query."""
    if model and (stated := model.fluency(query)) is not None:
        return float(stated)
    if not (script := foreign_script(query)) or is_literate(name, model, query, script, embedding):
        return 1
    return constants.ILLITERATE_IN_LATIN if script == "LATIN" else constants.ILLITERATE


def synonyms_in(request: Request) -> list[tuple[str, str]]:
    """Each word or phrase of `synonyms` that the query has, with each thing that it also finds."""
    text, found = normalized(request.query or ""), []
    sequence = (terms := analyzer("default")).sequence(text)
    for word, others in (request.synonyms or {}).items():
        own, folded = terms.sequence(word), normalized(word).casefold()
        if _BY_LETTERS.search(folded):
            end = r"(?!\p{Latin})" if folded[-1].isalpha() else ""
            there = bool(regex.search(rf"(?<!\w){regex.escape(folded)}{end}", text.casefold()))
        else:
            there = any(sequence[at : at + len(own)] == own for at in range(len(sequence)) if own)
        # An acronym such as "IT" is not meant by the common word that it spells.
        mistakable = there and word.isupper() and word not in text
        if there and not (mistakable and frequencies([folded])[0] > constants.COMMON_WORD):
            found += [(word, other) for other in others]
    return found[:_MOST_SYNONYMS]


def priors_of(keywords: KeywordQuery) -> list[float]:
    rare, common = constants.PRIOR_FREQUENCIES
    return [
        1 if known <= rare else max(constants.LEAST_PRIOR, (common - known) / (common - rare))
        for known in frequencies(keywords.words)
    ]


def _takers_of_vector(vector: Floats, fields: list[tuple[IndexedField, float]]) -> set[int]:
    dense = [it for it, _ in fields if it.external] or [it for it, _ in fields if it.dense]
    fingerprints = {it.fingerprint.token: it.fingerprint for it in dense if it.fingerprint}
    if len(fingerprints) != 1:
        raise QueryError("'vector' needs dense fields of exactly one model. Choose with fields=.")
    (fingerprint,) = fingerprints.values()
    if fingerprint.dimension not in (None, given := len(vector)):
        path, dimension = brief(dense[0].path), fingerprint.dimension
        raise QueryError(f"The vector has {given} dimensions, and {path} has {dimension}.")
    if fingerprint.space == "cosinesimil" and not vector.any():
        raise QueryError("The vector is all zeros, which has no cosine.")
    return {field.id for field in dense}


def _encode(
    text: str, field: IndexedField, model: Model | None, synonyms: list[tuple[str, str]]
) -> Embedding:
    if name := field.semantic and field.semantic.semantic_field_search_analyzer:
        encode: Callable[[str], Embedding] = query_analyzer(name)
    elif model:
        encode = model.query
    else:
        raise QueryError(
            f"Field {brief(field.path)} is external, so the query needs a vector. Pass vector=, "
            "give its model to the store as embedding= (or to LlamaIndex's as_index() or "
            "as_retriever() as embed_model=), or search by keyword."
        )
    embedding = encode(text)
    if synonyms:
        other, share = encode(", ".join([it for _, it in synonyms])), constants.SYNONYM
        if isinstance(embedding, dict):
            embedding = {token: share * weight for token, weight in dict(other).items()} | embedding
        elif not isinstance(other, dict):
            embedding = embedding + other * (share * norm(embedding) / (norm(other) or 1))
    return embedding
