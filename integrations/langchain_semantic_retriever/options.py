"""Keyword arguments, which LangChain passes along unchecked."""

import inspect
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from semantic_retriever import DocumentError, QueryError, Scope, SemanticRetrieverError
from semantic_retriever.errors import brief

_CORE = inspect.signature(Scope.search).parameters.keys() - {"self", "query"}


def search_options(search_type: str | None = None) -> set[str]:
    of_type = ("fetch_k", "lambda_mult") if search_type == "mmr" else ()
    return {*_CORE, "score_threshold", "offsets", *of_type}


def refuse_unknown(
    given: Mapping[str, Any],
    known: Collection[str],
    error: type[SemanticRetrieverError] = QueryError,
) -> None:
    for name in given:
        if name not in known:
            raise error(f"{brief(name)} is not an option here. Use {', '.join(sorted(known))}.")


def all_of(*filters: Any) -> Any:
    """One filter that passes only what each of them does. None is no filter."""
    given = [one for one in filters if one is not None]
    return {"$and": given} if len(given) > 1 else next(iter(given), None)


def in_core_terms(options: Mapping[str, Any]) -> dict[str, Any]:
    """LangChain's `score_threshold` is the core's `min_relevance`."""
    renamed = dict(options)
    if (threshold := renamed.pop("score_threshold", None)) is not None:
        if renamed.get("min_relevance") is not None:
            raise QueryError("'score_threshold' and 'min_relevance' are one option. Give one.")
        renamed["min_relevance"] = threshold
    return renamed


def positive(name: str, value: Any, error: type[SemanticRetrieverError] = QueryError) -> int:
    if type(value) is not int or value < 1:
        raise error(f"{name!r} must be an integer of 1 or more, not {brief(value)}.")
    return value


def one_each(name: str, given: Any, count: int) -> list[Any]:
    """An entry for each document. LangChain's own methods drop the documents that have none."""
    if given is None:
        return [None] * count
    if isinstance(given, str | Mapping) or not isinstance(given, Iterable):
        raise DocumentError(f"{name!r} must be a list, not {brief(given)}.")
    if len(entries := list(given)) != count:
        raise DocumentError(
            f"There are {len(entries)} {name} for {count} documents. Give one each."
        )
    return entries
