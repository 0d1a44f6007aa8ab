"""What each operator means on a field, given the field's declared type."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Set
from dataclasses import replace
from typing import Any, NamedTuple, cast

import regex

from semantic_retriever import limits
from semantic_retriever.dates import (
    DAY,
    instant,
    is_whole_day,
    is_year,
    looks_like_a_date,
    period_start,
)
from semantic_retriever.documents import ADDED_KEYS, json_scalar, name_of
from semantic_retriever.errors import FilterError, brief
from semantic_retriever.filters.date_math import is_date_math
from semantic_retriever.filters.tree import (
    NOTHING,
    Bound,
    ColumnKey,
    Kind,
    Node,
    Not,
    OneOf,
    OtherThan,
    Pattern,
    all_of,
    any_element,
    any_of,
    has,
    negation,
)
from semantic_retriever.schema.fields import DATE_TYPES, TEXT_TYPES
from semantic_retriever.schema.mapping import FieldMapping
from semantic_retriever.text.analyzers import Analyzer, analyzer
from semantic_retriever.text.unicode import normalized

LIST_OPERATORS = ("$in", "$nin", "$all", "$except")
PATTERN_OPERATORS = ("$wildcard", "$iwildcard")
#: A number between these may have been meant as a date: a year, 20240301, or a Unix time.
_YEAR, _UNIX_MICROSECONDS = 1000, 5e15
_RANGES = ("$gt", "$gte", "$lt", "$lte")
_ON_TEXT = ("$match", "$prefix", *PATTERN_OPERATORS)
_OPERATORS = ("$eq", "$ne", "$contains", "$exists", "$empty", *LIST_OPERATORS, *_RANGES, *_ON_TEXT)
#: Characters that have no other case, or one in ASCII.
_PLAIN_RUNS = regex.compile(r"[[\p{ASCII}\p{Lo}]--[*?\\]]+", regex.V1)


class Instant(NamedTuple):
    """A bound that covers no whole day, and that stored years and months never pass."""

    microseconds: int


class FieldRef:
    """The field that a condition is about."""

    def __init__(self, path: str, declared: FieldMapping | None) -> None:
        self.path = path
        self.source_path = declared.source_path if declared else path
        self._options = declared.options if declared else None
        self._type = declared.options.value_type if declared else None

    def error(self, cause: str) -> FilterError:
        return FilterError(f"Filter on {brief(self.path)}: {cause}.")

    def listed(self, operator: str, operand: Any) -> Collection[Any]:
        """The values of a list, a set, a dict's keys or an array of one dimension."""
        if isinstance(operand, list | tuple | Set) or getattr(operand, "ndim", None) == 1:
            return cast(Collection[Any], operand)
        raise self.error(f"{operator} takes a list, not {brief(operand)}")

    def condition(self, operator: Any, operand: Any) -> Node:
        self._require_supported(operator)
        if operator in _RANGES:
            if not isinstance(operand, Instant):
                return self._range(operator, self._scalar(operand))
            if self._type in DATE_TYPES:
                return self._date_range(operator, operand.microseconds)
            return Bound(self._column("instant"), operator, operand.microseconds)
        match operator:
            case "$eq" | "$contains" if type(operand) is str and self._type not in DATE_TYPES:
                return OneOf(self._column("string"), frozenset([self._scalar(operand)]))
            case "$eq" | "$contains":
                return self._one_of([operand])
            case "$ne":
                return negation(self._one_of([operand]))
            case "$in":
                return self._one_of(operand)
            case "$nin":
                return negation(self._one_of(operand))
            case "$all":
                return all_of(self._one_of([value]) for value in operand)
            case "$except":
                keys = self._keys(operand)
                keys["flag"].add(str(None))
                strings: Kind = "instant" if self._type in DATE_TYPES else "string"
                kinds: list[Kind] = [strings, "number", "flag"]
                return any_of(OtherThan(self._column(k), frozenset(keys[k])) for k in kinds)
            case "$exists" | "$empty":
                if not isinstance(operand, bool):
                    raise self.error(f"{operator} takes true or false, not {brief(operand)}")
                there = has(self.source_path, "present" if operator == "$exists" else "filled")
                return there if operand == (operator == "$exists") else negation(there)
        return self._on_text(operator, self._scalar(operand))

    def _require_supported(self, operator: Any) -> None:
        if operator not in _OPERATORS:
            raise self.error(
                f"{brief(operator)} is not an operator. Use one of {' '.join(_OPERATORS)} $not "
                "$elemMatch, and a dotted path such as 'author.name' to reach into objects"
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

    def _column(self, kind: Kind) -> ColumnKey:
        if (options := self._options) is None and kind != "term":
            return ColumnKey(self.source_path, kind)
        if kind == "number" and self._type == "token_count":
            kind = "term_count"
        if kind in ("term", "term_count"):
            return ColumnKey(self.source_path, kind, (options and options.analyzer) or "default")
        if options is None or kind in ("number", "flag"):
            return ColumnKey(self.source_path, kind)
        return ColumnKey(self.source_path, kind, longest=options.ignore_above)

    def _scalar(self, operand: Any) -> Any:
        try:
            value = json_scalar(name_of(operand) if self.path in ADDED_KEYS else operand)
        except ValueError as error:
            hint = "; for several values use $in or $all" if isinstance(operand, list) else ""
            raise self.error(f"cannot compare with {error}{hint}") from None
        if type(value) is not str:
            return value
        if self._type == "token_count":
            raise self.error("a token_count field compares with its number of tokens")
        return normalized(value)

    def _one_of(self, operands: Iterable[Any]) -> Node:
        keys = self._keys(operands)
        return any_of([OneOf(self._column(kind), frozenset(keys[kind])) for kind in keys])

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

    def _range(self, operator: Any, value: Any) -> Node:
        if value is None or type(value) is bool:
            raise self.error(f"{operator} takes a number, a date or a string, not {value}")
        is_text, declared_date = type(value) is str, self._type in DATE_TYPES
        if declared_date and is_year(value):
            is_text, value = True, str(value)
        if is_text and (start := period_start(value)) is not None:
            return self._period_range(operator, value, start)
        moment = _moment(value) if is_text or declared_date else None
        if moment is None:
            # Compared as text, such a bound would pass or fail documents by their spelling.
            if is_text and is_date_math(value):
                clause = {"range": {self.path: {operator[1:]: value[:40]}}}
                raise self.error(
                    f"{brief(value)} is not a date. Give a date object, or for date math use "
                    f"OpenSearch's clause {clause}"
                )
            if declared_date or (is_text and looks_like_a_date(value)):
                raise self.error(
                    f"{brief(value)} is not a date such as 2024-08-15T09:30Z, with the year first"
                )
            column = self._column("string" if is_text else "number")
            as_date = is_text or (column.kind == "number" and _YEAR <= value < _UNIX_MICROSECONDS)
            bound = Bound(column, operator, value, refuses_dates=as_date)
            # A date never compares as text with what is no date.
            return all_of([bound, Not(has(column.path, "instant"))]) if is_text else bound
        if is_text and is_whole_day(value) and operator in ("$lte", "$gt"):
            moment += DAY - 1
        return self._date_range(operator, moment)

    def _date_range(
        self, operator: Any, moment: float, moment_at: Callable[[int], float] | None = None
    ) -> Node:
        """A declared field also holds epoch milliseconds, and any other years and months."""
        dates = Bound(self._column("instant"), operator, moment, limit_at=moment_at)
        if self._type not in DATE_TYPES:
            return any_of([dates, replace(dates, column=self._column("period"))])
        limit_at = None if moment_at is None else lambda now: moment_at(now) / 1000
        numbers = Bound(self._column("number"), operator, moment / 1000, limit_at=limit_at)
        return any_of([dates, numbers])

    def _period_range(self, operator: Any, period: str, start: int) -> Node:
        """A year or a month sorts just before its first day, as it does in ISO text."""
        side: Any = "$gte" if operator in ("$gt", "$gte") else "$lt"
        if self._type in DATE_TYPES:
            return self._date_range(side, start)
        dates = Bound(self._column("instant"), side, start)
        if period.isdigit():  # As text, a year already compares rightly with months and years.
            return any_of([dates, self._codes(operator, period, "instant")])
        months = Bound(self._column("period"), operator, start)
        return any_of([dates, months, self._codes(operator, period, "instant", "period")])

    def _codes(self, operator: Any, period: str, *dated: Kind) -> Node:
        """A period may also be a plain code, so it compares as text with strings that start with
        a digit and are of no `dated` kind. A placeholder such as "unknown" is in no period.
        """
        strings = self._column("string")
        numerals = [Bound(strings, "$gte", "0"), Bound(strings, "$lt", ":")]
        undated = [Not(has(self.source_path, kind)) for kind in dated]
        codes = all_of([Bound(strings, operator, period), *undated, *numerals])
        return any_element(self.source_path, codes)

    def _on_text(self, operator: str, text: Any) -> Node:
        longest = limits.WILDCARD_CHARS if operator in PATTERN_OPERATORS else limits.QUERY_CHARS
        if not isinstance(text, str) or len(text) > longest:
            raise self.error(
                f"{operator} takes a string within the limit of {longest:,} characters"
            )
        if operator == "$prefix":
            return Pattern(self._column("string"), text)
        if operator in PATTERN_OPERATORS:
            flags = "(?si)" if operator == "$iwildcard" else "(?s)"
            clue = max(_PLAIN_RUNS.findall(text), key=len, default="").encode().lower()
            return Pattern(
                self._column("string"), "", flags + _wildcard_expression(text), clue=clue
            )
        if self._options and self._type not in TEXT_TYPES:
            return self._one_of([text])
        return all_of(self.words(text) or [NOTHING])

    @property
    def _search_analyzer(self) -> Analyzer:
        chosen = self._options and self._options.search_analyzer
        return analyzer(chosen or self._column("term").analyzer)

    def words(self, text: str) -> list[Node]:
        """For each distinct word of the text, the condition that the field has it."""
        column = self._column("term")
        words = list(dict.fromkeys(self._search_analyzer.spellings(text)))
        if sum(len(terms) for word in words for terms in word) > limits.FILTER_CLAUSES:
            raise self.error(f"the text has more than the limit of {limits.FILTER_CLAUSES:,} terms")
        return [
            any_of(all_of(OneOf(column, frozenset([term])) for term in terms) for terms in word)
            for word in words
        ]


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
