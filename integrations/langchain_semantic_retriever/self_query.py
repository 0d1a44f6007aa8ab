"""From the structured query that a model wrote to a filter."""

import re
from typing import Any

from langchain_core.structured_query import (
    Comparator,
    Comparison,
    Operation,
    Operator,
    StructuredQuery,
    Visitor,
)

from semantic_retriever.adapters import Json


class SemanticFieldTranslator(Visitor):
    """Pass one to `SelfQueryRetriever` as `structured_query_translator`."""

    allowed_operators = tuple(Operator)
    allowed_comparators = tuple(Comparator)

    def visit_operation(self, operation: Operation) -> Json:
        parts = [argument.accept(self) for argument in operation.arguments]
        if operation.operator == Operator.NOT:
            return {"$not": {"$or": parts}}
        return {f"${operation.operator.value}": parts}

    def visit_comparison(self, comparison: Comparison) -> Json:
        value = _plain(comparison.value)
        match comparison.comparator:
            case Comparator.LIKE:
                condition = {"$iwildcard": _wildcard(str(value))}
            case Comparator.CONTAIN:
                condition = {"$all" if isinstance(value, list) else "$contains": value}
            case Comparator.IN | Comparator.NIN if not isinstance(value, list):
                return self.visit_comparison(comparison.model_copy(update={"value": [value]}))
            case comparator:
                condition = {f"${comparator.value}": value}
        return {comparison.attribute: condition}

    def visit_structured_query(self, structured_query: StructuredQuery) -> tuple[str, Json]:
        # Under the key "filter", it would replace the developer's own in `search_kwargs`.
        generated = structured_query.filter.accept(self) if structured_query.filter else {}
        return structured_query.query, {"generated_filter": generated}


def _plain(value: Any) -> Any:
    """LangChain's parser wraps a date as `{"type": "date", "date": "2024-01-01"}`."""
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, dict) and value.get("type") in ("date", "datetime"):
        return value.get(value["type"], value)
    return value


def _wildcard(like: str) -> str:
    """`%` stands for any text. A pattern without one may occur anywhere."""
    pattern = re.sub(r"[*?\\]", r"\\\g<0>", like)
    return pattern.replace("%", "*") if "%" in like else f"*{pattern}*"
