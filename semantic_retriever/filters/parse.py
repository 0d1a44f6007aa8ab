"""From a caller's filter to a tree."""

from collections.abc import Mapping
from typing import Any

from semantic_retriever import limits
from semantic_retriever.documents import MAPPINGS
from semantic_retriever.errors import FilterError, brief
from semantic_retriever.filters import opensearch, qdrant
from semantic_retriever.filters.budget import Budget
from semantic_retriever.filters.operators import LIST_OPERATORS, PATTERN_OPERATORS, FieldRef
from semantic_retriever.filters.tree import EVERYTHING, Node, all_of, any_element, any_of, negation
from semantic_retriever.schema.mapping import FieldMapping


def parse_filter(given: object, fields: Mapping[str, FieldMapping]) -> Node:
    return EVERYTHING if given is None else _Parser(fields).filter(given, depth=0)


class _Parser:
    def __init__(self, fields: Mapping[str, FieldMapping]) -> None:
        self._fields = fields
        self._budget = Budget()

    def filter(self, given: Any, depth: int, prefix: str = "") -> Node:
        """Inside `$elemMatch`, field names are relative to `prefix`."""
        if opensearch.is_opensearch(given):
            return opensearch.Translator(self._fields, self._budget, prefix).clause(given, depth)
        self._budget.descend(depth)
        if qdrant.is_qdrant(given):
            given = qdrant.translate(given)
        if not isinstance(given, MAPPINGS):
            raise FilterError(f"A filter is a dict such as {{'lang': 'en'}}, not {brief(given)}.")
        return all_of([self._entry(key, value, depth, prefix) for key, value in given.items()])

    def _entry(self, key: Any, value: Any, depth: int, prefix: str) -> Node:
        if not isinstance(key, str) or not 0 < len(key) <= limits.NAME_BYTES:
            raise FilterError(f"{brief(key)} is not a field name.")
        if not key.startswith("$"):
            path = prefix + key
            return self._conditions(FieldRef(path, self._fields.get(path)), value, depth)
        if key == "$not":
            return negation(self.filter(value, depth + 1, prefix))
        if key not in ("$and", "$or"):
            raise FilterError(
                f"{brief(key)} cannot stand here. Use $and, $or, $not or a field name."
            )
        if not isinstance(value, list | tuple):
            raise FilterError(f"{key} takes a list of filters, not {brief(value)}.")
        parts = [self.filter(part, depth + 1, prefix) for part in value]
        return all_of(parts) if key == "$and" else any_of(parts)

    def _conditions(self, field: FieldRef, given: Any, depth: int) -> Node:
        if not isinstance(given, MAPPINGS):
            return self._condition(field, "$eq", given, depth)
        if len(given) == 1:
            ((operator, operand),) = given.items()
            return self._condition(field, operator, operand, depth)
        if not given:
            raise field.error("an empty condition tests nothing; give an operator such as $eq")
        return all_of([self._condition(field, name, given[name], depth) for name in given])

    def _condition(self, field: FieldRef, operator: Any, operand: Any, depth: int) -> Node:
        if operator == "$not":
            self._budget.descend(depth + 1)
            return negation(self._conditions(field, operand, depth + 1))
        if operator == "$elemMatch":
            return any_element(field.source_path, self._element(field, operand, depth + 1))
        if operator in LIST_OPERATORS:
            operand = field.listed(operator, operand)
            self._budget.spend("clauses" if operator == "$all" else "values", len(operand))
        if operator in PATTERN_OPERATORS:
            self._budget.spend("wildcards", 1)
        self._budget.spend("clauses", 1)
        return field.condition(operator, operand)

    def _element(self, field: FieldRef, given: Any, depth: int) -> Node:
        """Operators test the element itself, and a filter tests the fields of an object."""
        if not isinstance(given, MAPPINGS) or not given:
            raise field.error(f"$elemMatch takes conditions or a filter, not {brief(given)}")
        if _tests_a_value(given):
            self._budget.descend(depth)
            return self._conditions(field, given, depth)
        return self.filter(given, depth, f"{field.path}.")


def _tests_a_value(given: Any) -> bool:
    for _ in range(limits.FILTER_DEPTH):
        if isinstance(given, MAPPINGS) and given.keys() == {"$not"}:
            given = given["$not"]
    return not isinstance(given, MAPPINGS) or any(
        str(key).startswith("$") and key not in ("$and", "$or", "$not") for key in given
    )
