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
from semantic_retriever.adapters.binding import Binding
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


def translate(filters: Any, binding: Binding) -> Any:
    """A filter that is already in the index's language passes unchanged."""
    return None if filters is None else _Translator(binding).filter(filters, depth=0)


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


class _Translator:
    def __init__(self, binding: Binding) -> None:
        self._declared = binding.declared

    def _type(self, key: str) -> str | None:
        return self._declared[key].options.value_type if key in self._declared else None

    def filter(self, given: Any, depth: int) -> Any:
        if depth > limits.FILTER_DEPTH:
            raise FilterError(f"The filter is nested more than {limits.FILTER_DEPTH} deep.")
        if isinstance(given, MetadataFilter):
            own = self._test(given.key, given)
            if given.key not in _PARENT_ALIASES:
                return own
            has_own = {given.key: {"$exists": True}}
            parent = {"$and": [{"$not": has_own}, self._test(PARENT_KEY, given)]}
            return {"$or": [{"$and": [has_own, own]}, parent]}
        if not isinstance(given, MetadataFilters):
            return given
        parts = [self.filter(part, depth + 1) for part in given.filters]
        if given.condition == FilterCondition.NOT:
            return {"$not": {"$or": parts}}
        # In LlamaIndex an empty group passes everything, whatever its condition.
        return {"$or" if parts and given.condition == FilterCondition.OR else "$and": parts}

    def _test(self, key: str, given: MetadataFilter) -> Json:
        if given.operator == FilterOperator.IS_EMPTY:
            blank = 0 if self._type(key) == "token_count" else ""
            return {"$or": [{key: {"$empty": True}}, {key: blank}]}
        operator, value = _OPERATORS[given.operator], given.value
        if operator in ("$wildcard", "$iwildcard"):
            if not isinstance(value, str):
                raise FilterError(f"Filter on {brief(key)}: {given.operator.value} takes a string.")
            return {key: {operator: "*" + re.sub(r"[*?\\]", r"\\\g<0>", value) + "*"}}
        operand = self._coerced(key, value)
        if operator in ("$in", "$nin", "$all") and not isinstance(operand, list):
            operand = [operand]
        return {key: {operator: operand, **({"$exists": True} if operator == "$all" else {})}}

    def _coerced(self, key: str, value: Any) -> Any:
        """`MetadataFilter` cannot hold a boolean, so a boolean field takes its usual spellings."""
        if isinstance(value, list):
            return [self._coerced(key, item) for item in value]
        flag = _FLAGS.get(value.lower() if isinstance(value, str) else value)
        return flag if flag is not None and self._type(key) == "boolean" else value
