"""Keyword arguments, which LangChain passes along unchecked."""

from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

from semantic_retriever import DocumentError, QueryError
from semantic_retriever.adapters import brief
from semantic_retriever.adapters.options import SEARCH_OPTIONS


@cache
def search_options(search_type: str | None = None) -> frozenset[str]:
    of_type = ("fetch_k", "lambda_mult") if search_type == "mmr" else ()
    return SEARCH_OPTIONS | {"score_threshold", "offsets", *of_type}


def in_core_terms(options: Mapping[str, Any]) -> dict[str, Any]:
    """LangChain's `score_threshold` is the core's `min_relevance`."""
    renamed = dict(options)
    if (threshold := renamed.pop("score_threshold", None)) is not None:
        if renamed.get("min_relevance") is not None:
            raise QueryError("'score_threshold' and 'min_relevance' are one option. Give one.")
        renamed["min_relevance"] = threshold
    return renamed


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
