"""LlamaIndex's `MetadataFilters` in the index's filter language."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from llama_index.core.vector_stores.types import (
    FilterCondition,
    FilterOperator,
    MetadataFilter,
    MetadataFilters,
)

from semantic_retriever import FilterError, Scope
from semantic_retriever.adapters import ID_KEY, PARENT_KEY, Json, brief, limits
from semantic_retriever.adapters.options import all_of

_OPERATORS = {
    FilterOperator.EQ: "$eq",
    FilterOperator.NE: "$ne",
    FilterOperator.GT: "$gt",
    FilterOperator.GTE: "$gte",
    FilterOperator.LT: "$lt",
    FilterOperator.LTE: "$lte",
    FilterOperator.CONTAINS: "$contains",
    FilterOperator.IN: "$in",
    FilterOperator.ANY: "$in",
    FilterOperator.NIN: "$nin",
    FilterOperator.ALL: "$all",
    FilterOperator.TEXT_MATCH: "$wildcard",
    FilterOperator.TEXT_MATCH_INSENSITIVE: "$iwildcard",
}
# Other stores write a node's ref_doc_id into its metadata under these names.
_PARENT_ALIASES = ("ref_doc_id", "doc_id", "document_id")
_FLAGS = {"true": True, 1: True, "false": False, 0: False}


def translate(given: Any, scope: Scope, depth: int = 0) -> Any:
    """A filter that is already in the index's language passes unchanged, as does None."""
    if depth > limits.FILTER_DEPTH:
        raise FilterError(f"The filter is nested more than {limits.FILTER_DEPTH} deep.")
    if isinstance(given, MetadataFilter):
        own = _test(given.key, given, scope)
        if given.key not in _PARENT_ALIASES:
            return own
        has_own = {given.key: {"$exists": True}}
        parent = {"$and": [{"$not": has_own}, _test(PARENT_KEY, given, scope)]}
        return {"$or": [{"$and": [has_own, own]}, parent]}
    if not isinstance(given, MetadataFilters):
        return given
    parts = [translate(part, scope, depth + 1) for part in given.filters]
    if given.condition == FilterCondition.NOT:
        return {"$not": {"$or": parts}}
    # In LlamaIndex an empty group passes everything, whatever its condition.
    return {"$or" if parts and given.condition == FilterCondition.OR else "$and": parts}


def of_documents(ids: Sequence[object]) -> Json:
    """The nodes of these documents. A node with no source is a document itself."""
    if isinstance(ids, str):
        raise FilterError(f"'doc_ids' must be a list, not {brief(ids)}.")
    ids = list(map(str, ids))
    whole = {ID_KEY: {"$in": ids}, PARENT_KEY: {"$exists": False}}
    return {"$or": [{PARENT_KEY: {"$in": ids}}, whole]}


def stored_key(key: Any, scope: Scope) -> Any:
    """The key to group or order by. A name for the source's id gives way to the nodes' own key."""
    if key in _PARENT_ALIASES and not scope.count({key: {"$exists": True}}):
        return PARENT_KEY
    return key


def facets_of(key: str, filter: Any, scope: Scope) -> dict[Any, int]:
    """Each node counts under the value by which `MetadataFilters` would find it."""
    counts = scope.facets(key, filter)
    if key not in _PARENT_ALIASES:
        return counts
    parents = scope.facets(PARENT_KEY, all_of(filter, {key: {"$exists": False}}))
    return dict((Counter(counts) + Counter(parents)).most_common())


def _test(key: str, given: MetadataFilter, scope: Scope) -> Json:
    declared = scope.catalog.mapping.fields.get(key)
    kind = declared.options.value_type if declared else None
    if given.operator == FilterOperator.IS_EMPTY:
        return {"$or": [{key: {"$empty": True}}, {key: 0 if kind == "token_count" else ""}]}
    operator, value = _OPERATORS[given.operator], given.value
    if operator in ("$wildcard", "$iwildcard"):
        if not isinstance(value, str):
            raise FilterError(f"Filter on {brief(key)}: {given.operator.value} takes a string.")
        return {key: {operator: "*" + re.sub(r"[*?\\]", r"\\\g<0>", value) + "*"}}
    operand = _as_flag(value) if kind == "boolean" else value
    if operator in ("$in", "$nin", "$all") and not isinstance(operand, list):
        operand = [operand]
    return {key: {operator: operand, **({"$exists": True} if operator == "$all" else {})}}


def _as_flag(value: Any) -> Any:
    """`MetadataFilter` cannot hold a boolean, so a boolean field takes its usual spellings."""
    if isinstance(value, list):
        return list(map(_as_flag, value))
    return _FLAGS.get(value.lower() if isinstance(value, str) else value, value)
