"""LlamaIndex's `MetadataFilters` in the index's filter language."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

from llama_index.core.vector_stores.types import (
    FilterCondition,
    FilterOperator,
    MetadataFilter,
    MetadataFilters,
)

from semantic_retriever import FilterError, Scope, limits
from semantic_retriever.documents import ID_KEY, PARENT_KEY, Json
from semantic_retriever.errors import brief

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


def translate(filters: Any, scope: Scope) -> Any:
    """A filter that is already in the index's language passes unchanged."""
    return {} if filters is None else _Translator(scope).filter(filters, depth=0)


def of_documents(ids: Sequence[str]) -> Json:
    """The nodes of these documents. A node with no source is a document itself."""
    whole = {ID_KEY: {"$in": ids}, PARENT_KEY: {"$exists": False}}
    return {"$or": [{PARENT_KEY: {"$in": ids}}, whole]}


def declared(mapping: Json, prefix: str = "") -> Iterator[tuple[str, Json]]:
    """Each field of a mapping, with its dotted path."""
    for name, field in mapping.get("properties", {}).items():
        yield prefix + name, field
        yield from declared(field, f"{prefix}{name}.")


class _Translator:
    def __init__(self, scope: Scope) -> None:
        self._scope = scope

    @cached_property
    def _types(self) -> Json:
        fields = declared(self._scope.mapping)
        return {path: field.get("raw_field_type", field.get("type")) for path, field in fields}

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
            blank = 0 if self._types.get(key) == "token_count" else ""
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
            return [self._coerced(key, one) for one in value]
        flag = _FLAGS.get(value.lower() if isinstance(value, str) else value)
        return flag if flag is not None and self._types.get(key) == "boolean" else value
