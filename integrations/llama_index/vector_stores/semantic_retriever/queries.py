"""A `VectorStoreQuery` as the arguments of `Scope.search`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from llama_index.core.vector_stores.types import VectorStoreQuery

from semantic_retriever import Fusion, Hit, Mmr, QueryError
from semantic_retriever.adapters import Json, brief, limits
from semantic_retriever.adapters.binding import Binding
from semantic_retriever.adapters.options import SEARCH_OPTIONS, all_of, refuse_unknown
from semantic_retriever.adapters.sharing import filter_named

from .filters import of_documents, stored_key, translate

_MODES = {
    "default": "semantic",
    "hybrid": "hybrid",
    "sparse": "keyword",
    "text_search": "keyword",
    "mmr": "semantic",
}
_MMR_OPTIONS = ("mmr_threshold", "mmr_prefetch_k", "mmr_prefetch_factor")
# The query itself says how many nodes it wants and how, and a node is always a whole document.
_SEARCH_OPTIONS = SEARCH_OPTIONS - {"k", "mode", "vector", "mmr", "unit"}
_OPTIONS = _SEARCH_OPTIONS | {*_MMR_OPTIONS, "offsets"}
_BELONGS_TO = {
    "alpha": ("hybrid",),
    "hybrid_top_k": ("hybrid",),
    "sparse_top_k": ("hybrid", "sparse", "text_search"),
    **dict.fromkeys(_MMR_OPTIONS, ("mmr",)),
}


def search_arguments(query: VectorStoreQuery, options: Mapping[str, Any], binding: Binding) -> Json:
    """All but the query's text."""
    mode = checked_mode(query, options)
    given = {name: value for name, value in {**vars(query), **options}.items() if value is not None}
    top_k = "hybrid_top_k" if mode == "hybrid" else "sparse_top_k"
    arguments = {name: given[name] for name in _SEARCH_OPTIONS if name in given}
    k = _positive("top_k", given.get(top_k, query.similarity_top_k))
    arguments |= {"mode": _MODES[mode], "k": k}
    if "group_by" in arguments:
        arguments["group_by"] = stored_key(arguments["group_by"], binding.scope)

    conditions = [translate(own, binding.scope) for own in (query.filters, options.get("filter"))]
    if query.node_ids:  # The stock retriever sends [] for "any node".
        conditions.append(filter_named(binding.scope, list(map(str, query.node_ids))))
    if query.doc_ids is not None:
        conditions.append(of_documents(query.doc_ids))
    arguments["filter"] = all_of(*conditions)

    if query.embedding_field is not None:
        if "fields" in arguments:
            raise QueryError("Give 'embedding_field' or 'fields', not both.")
        arguments["fields"] = query.embedding_field
    if mode == "hybrid":
        arguments |= _hybrid(query, arguments.get("fusion"))
    elif mode == "mmr":
        arguments["mmr"] = _mmr(given, k)
    elif mode == "sparse" and "fields" not in arguments and (fields := binding.sparse_fields):
        arguments |= {"mode": "semantic", "fields": fields}

    vector = query.query_embedding
    if vector is not None and len(vector) and arguments["mode"] != "keyword":
        # A vector may be another model's, so it gives way to a text that the field can embed.
        trusted = binding.accepts(vector) and binding.uses_vector(arguments)
        if trusted or not (query.query_str or "").strip():
            arguments["vector"] = vector
    return arguments


def node_score(hit: Hit, options: Mapping[str, Any]) -> float:
    """In hybrid mode it is the relevance, which a `SimilarityPostprocessor` can cut at.

    LlamaIndex sorts nodes by score, so where an option sets another order, its score is kept.
    """
    fusion = options.get("fusion") or "auto"
    plain = (
        options.get("mode", "hybrid") == "hybrid" and getattr(fusion, "method", fusion) == "auto"
    )
    reordered = any(options.get(name) for name in ("rerank", "recency", "mmr"))
    return hit.relevance if plain and not reordered and hit.relevance is not None else hit.score


def is_listing(query: VectorStoreQuery) -> bool:
    vector = query.query_embedding
    blank = not (query.query_str or "").strip() and (vector is None or not len(vector))
    return blank and query.filters is not None


def checked_mode(query: VectorStoreQuery, options: Mapping[str, Any]) -> str:
    """The mode's name, once every option is known to mean something in it."""
    mode = str(getattr(query.mode, "value", query.mode))
    if mode not in _MODES:
        raise QueryError(f"Mode {brief(mode)} is not supported. Use {', '.join(_MODES)}.")
    refuse_unknown(options, _OPTIONS)
    for name, modes in _BELONGS_TO.items():
        if mode not in modes and options.get(name, getattr(query, name, None)) is not None:
            raise QueryError(f"{name!r} has no meaning in mode {mode!r}. Use {' or '.join(modes)}.")
    return mode


def _hybrid(query: VectorStoreQuery, chosen: Any) -> Json:
    fusion = chosen if isinstance(chosen, Fusion) else Fusion(chosen or "auto")
    # In hybrid mode these two count each leg's candidates.
    for name in ("similarity_top_k", "sparse_top_k"):
        if (count := getattr(query, name)) is not None:
            fusion = replace(fusion, depth=max(fusion.depth, _positive(name, count)))
    alpha = query.alpha
    if alpha is None:
        return {"fusion": fusion}
    if not isinstance(alpha, int | float) or not 0 <= alpha <= 1:
        raise QueryError(f"'alpha' must be from 0 (keyword) to 1 (vector), not {brief(alpha)}.")
    if fusion.weights is not None:
        raise QueryError("Give 'alpha' or a Fusion with weights, not both.")
    if alpha in (0, 1):  # A leg of no weight would still pad the results.
        return {"mode": "semantic" if alpha else "keyword"}
    return {"fusion": replace(fusion, weights={"semantic": alpha, "keyword": 1 - alpha})}


def _mmr(given: Json, k: int) -> Mmr:
    if "mmr_prefetch_k" in given and "mmr_prefetch_factor" in given:
        raise QueryError("Give 'mmr_prefetch_k' or 'mmr_prefetch_factor', not both.")
    fetch_k = given.get("mmr_prefetch_k", min(max(4 * k, Mmr.fetch_k), limits.K))
    if "mmr_prefetch_factor" in given:
        fetch_k = int(k * _positive("mmr_prefetch_factor", given["mmr_prefetch_factor"]))
    return Mmr(given.get("mmr_threshold", Mmr.lambda_mult), fetch_k)


def _positive(name: str, value: Any) -> Any:
    if not isinstance(value, int | float) or not 1 <= value <= limits.K:
        raise QueryError(f"{name!r} must be a number from 1 to {limits.K:,}, not {brief(value)}.")
    return value
