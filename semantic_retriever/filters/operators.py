"""What each operator means on a field, given the field's declared type."""

import re
from collections import defaultdict
from collections.abc import Iterable
from datetime import date
from typing import Any

from semantic_retriever import limits
from semantic_retriever.dates import DAY, instant, is_whole_day
from semantic_retriever.documents import json_scalar
from semantic_retriever.errors import FilterError, brief
from semantic_retriever.filters.tree import (
    NOTHING,
    Bound,
    ColumnKey,
    Kind,
    Node,
    OneOf,
    OtherThan,
    Pattern,
    all_of,
    any_of,
    negation,
)
from semantic_retriever.schema.fields import DATE_TYPES, TEXT_TYPES
from semantic_retriever.schema.mapping import FieldMapping
from semantic_retriever.text.analyzers import analyzer

LIST_OPERATORS = ("$in", "$nin", "$all", "$except")
PATTERN_OPERATORS = ("$wildcard", "$iwildcard")
_BUCKET = re.compile(r"\d{4}(-\d\d)?")
_RANGES = ("$gt", "$gte", "$lt", "$lte")
_ON_TEXT = ("$match", "$prefix", *PATTERN_OPERATORS)
_OPERATORS = ("$eq", "$ne", "$contains", "$exists", "$empty", *LIST_OPERATORS, *_RANGES, *_ON_TEXT)


class FieldRef:
    """The field that a condition is about."""

    def __init__(self, path: str, declared: FieldMapping | None) -> None:
        self._path = path
        self._source_path = declared.source_path if declared else path
        self._options = declared.options if declared else None
        self._type = declared.options.value_type if declared else None

    def error(self, cause: str) -> FilterError:
        return FilterError(f"Filter on {brief(self._path)}: {cause}.")

    def test(self, operator: Any, operand: Any) -> Node:
        self._require_supported(operator)
        match operator:
            case "$exists" | "$empty":
                if not isinstance(operand, bool):
                    raise self.error(f"{operator} takes true or false, not {brief(operand)}")
                kind: Kind = "present" if operator == "$exists" else "filled"
                there = OneOf(ColumnKey(self._source_path, kind), frozenset([True]))
                return there if operand == (operator == "$exists") else negation(there)
            case "$eq" | "$contains":
                return self._one_of([operand])
            case "$ne":
                return negation(self._one_of([operand]))
            case "$in":
                return self._one_of(operand)
            case "$nin":
                return negation(self._one_of(operand))
            case "$except":
                keys = self._keys(operand)
                keys["flag"].add(str(None))
                strings: Kind = "instant" if self._type in DATE_TYPES else "string"
                kinds: list[Kind] = [strings, "number", "flag"]
                return any_of(OtherThan(self._facet(one), frozenset(keys[one])) for one in kinds)
            case "$all":
                return all_of(self._one_of([value]) for value in operand)
        if operator in _RANGES:
            return self._range(operator, operand)
        text = self._scalar(operand)
        longest = limits.WILDCARD_CHARS if operator in PATTERN_OPERATORS else limits.QUERY_CHARS
        if not isinstance(text, str) or len(text) > longest:
            raise self.error(
                f"{operator} takes a string within the limit of {longest:,} characters"
            )
        if operator == "$match":
            return self._match(text)
        if operator == "$prefix":
            return Pattern(self._facet("string"), text)
        flags = "(?si)" if operator == "$iwildcard" else "(?s)"
        return Pattern(self._facet("string"), "", flags + _wildcard_expression(text))

    def _require_supported(self, operator: Any) -> None:
        if operator not in _OPERATORS:
            raise self.error(
                f"{brief(operator)} is not an operator. Use one of {' '.join(_OPERATORS)} $not, "
                "and a dotted path such as 'author.name' to reach into objects"
            )
        if self._options is None or operator in ("$exists", "$empty"):
            return
        if not self._options.index:
            raise self.error("the field is declared with 'index': false")
        if (
            self._type == "binary"
            or (self._type == "wildcard" and operator in _RANGES)
            or (self._type == "token_count" and operator in _ON_TEXT)
        ):
            raise self.error(f"the type {self._type} does not support {operator}")

    def _facet(self, kind: Kind) -> ColumnKey:
        options = self._options
        if kind == "number" and self._type == "token_count":
            kind = "term_count"
        if options and options.analyzer and kind in ("term", "term_count"):
            return ColumnKey(self._source_path, kind, options.analyzer)
        return ColumnKey(self._source_path, kind, longest=options.ignore_above if options else None)

    def _scalar(self, operand: Any) -> Any:
        try:
            value = json_scalar(operand)
        except ValueError as error:
            hint = "; for several values use $in or $all" if isinstance(operand, list) else ""
            raise self.error(f"cannot compare with {error}{hint}") from None
        if self._type == "token_count" and type(value) is str:
            raise self.error("a token_count field compares with its number of tokens")
        return value

    def _one_of(self, operands: Iterable[Any]) -> Node:
        keys = self._keys(operands)
        return any_of(OneOf(self._facet(kind), frozenset(found)) for kind, found in keys.items())

    def _keys(self, operands: Iterable[Any]) -> defaultdict[Kind, set[Any]]:
        keys: defaultdict[Kind, set[Any]] = defaultdict(set)
        for value in map(self._scalar, operands):
            if value is None or type(value) is bool:
                keys["flag"].add(str(value))
            elif self._type in DATE_TYPES and (moment := _moment(value)) is not None:
                keys["instant"].add(moment)
                keys["number"].add(moment / 1000)
            else:
                keys["string" if type(value) is str else "number"].add(value)
        return keys

    def _range(self, operator: Any, operand: Any) -> Node:
        value = self._scalar(operand)
        if value is None or type(value) is bool:
            raise self.error(f"{operator} takes a number, a date or a string, not {value}")
        declared_date = self._type in DATE_TYPES
        moment = _moment(value) if declared_date or type(value) is str else None
        if moment is None:
            if declared_date and not _BUCKET.fullmatch(value):
                raise self.error(f"{brief(value)} is not a date such as 2024-08-15T09:30Z")
            return Bound(self._facet("string" if type(value) is str else "number"), operator, value)
        if type(value) is str and is_whole_day(value) and operator in ("$lte", "$gt"):
            moment += DAY - 1
        parts = [Bound(self._facet("instant"), operator, moment)]
        if declared_date:
            parts.append(Bound(self._facet("number"), operator, moment / 1000))
        elif not isinstance(operand, date):
            parts.append(Bound(self._facet("undated"), operator, value))
        return any_of(parts)

    def _match(self, text: str) -> Node:
        if self._options and self._type not in TEXT_TYPES:
            return self._one_of([text])
        facet = self._facet("term")
        name = (self._options and self._options.search_analyzer) or facet.analyzer
        terms = sorted(set(analyzer(name).query_terms(text)))
        if len(terms) > limits.FILTER_CLAUSES:
            raise self.error(f"$match has more than the limit of {limits.FILTER_CLAUSES:,} terms")
        return all_of(OneOf(facet, frozenset([term])) for term in terms) if terms else NOTHING


def _moment(value: str | float) -> float | None:
    return instant(value) if isinstance(value, str) else value * 1000


def _wildcard_expression(pattern: str) -> str:
    pieces = [""]
    for token in re.findall(r"\\.|.", pattern, re.DOTALL):
        if token == "*":
            pieces.append("")
        else:
            pieces[-1] += "." if token == "?" else re.escape(token[-1])
    if len(pieces) == 1:
        return pieces[0]
    # Each middle piece takes its first occurrence for good, which rules out backtracking.
    return pieces[0] + "".join(f"(?>.*?{piece})" for piece in pieces[1:-1]) + ".*" + pieces[-1]
