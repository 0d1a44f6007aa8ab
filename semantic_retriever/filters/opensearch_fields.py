"""What OpenSearch's clauses mean on a field, given the field's declared type."""

import json
import re
from collections.abc import Collection, Iterable, Mapping
from datetime import UTC
from typing import Any

from semantic_retriever import limits
from semantic_retriever.dates import instant, is_year, period_start
from semantic_retriever.documents import ADDED_KEYS, ROLES_KEY, json_scalar, name_of
from semantic_retriever.errors import brief
from semantic_retriever.filters.budget import Budget
from semantic_retriever.filters.date_math import (
    DEFAULT_FORMAT,
    is_date_math,
    parse_date_math,
    time_zone,
)
from semantic_retriever.filters.operators import FieldRef
from semantic_retriever.filters.tree import (
    Bound,
    ColumnKey,
    Kind,
    Node,
    Not,
    OneOf,
    OtherThan,
    Pattern,
    Phrase,
    all_of,
    any_element,
    any_of,
    at_least,
    has,
)
from semantic_retriever.schema.fields import DATE_TYPES, FLOAT_TYPES, INTEGER_RANGES, TEXT_TYPES
from semantic_retriever.schema.mapping import FieldMapping
from semantic_retriever.text.analyzers import analyzer, term_of
from semantic_retriever.text.unicode import normalized

BOUNDS = ("gt", "gte", "lt", "lte")
_NUMBER_TYPES = (*INTEGER_RANGES, *FLOAT_TYPES, "token_count")
_NUMERAL = re.compile(r"-?\d{1,30}(\.\d+)?([eE][-+]?\d\d?)?", re.ASCII)
_FLAGS = {"true": True, "false": False}


class ClauseField(FieldRef):
    """With `keyword`, the field's strings are taken whole, however it was declared."""

    def __init__(
        self, path: str, declared: FieldMapping | None, budget: Budget, now: int, *, keyword: bool
    ) -> None:
        super().__init__(path, declared)
        self._budget, self._now = budget, now
        if keyword or path in (*ADDED_KEYS, ROLES_KEY):
            self._type = "keyword"

    @property
    def analysed(self) -> bool:
        """As in OpenSearch's dynamic mapping, `match` takes an undeclared string for text."""
        return self._type is None or self._type in TEXT_TYPES

    def exists(self) -> Node:
        if self._options and not self._options.index:
            raise self.error("the field is declared with 'index': false")
        return OtherThan(self._column("filled"), frozenset())

    def terms(self, given: Collection[Any]) -> Node:
        """A date stands for all the time that it covers."""
        self._require_supported("$in")
        self._budget.spend("values", len(given))
        exact, dates = [], []
        for value in map(self._value, given):
            if self._type in DATE_TYPES or (self._type is None and _is_date(value)):
                self._budget.spend("clauses", 1)
                dates.append(self.range({"gte": value, "lte": value}))
            else:
                exact += self._spellings(value)
        return any_of([self._one_of(exact), *dates])

    def term(self, given: Any, *, ignore_case: bool) -> Node:
        node = self.terms([given])
        if not ignore_case or not self._holds_strings:
            return node
        return any_of([node, self.wildcard(_escaped(self.text(given)), ignore_case=True)])

    def prefix(self, given: Any, *, ignore_case: bool) -> Node:
        if ignore_case:
            return self.wildcard(_escaped(self.text(given)) + "*", ignore_case=True)
        return self._pattern("$prefix", given)

    def wildcard(self, given: Any, *, ignore_case: bool) -> Node:
        self._budget.spend("wildcards", 1)
        return self._pattern("$iwildcard" if ignore_case else "$wildcard", given)

    def near(self, word: str, edits: int, kept: int, *, analysed: bool) -> Node:
        """Strings, or in text words, within some edits of a word, with its first `kept` letters."""
        self._require_supported("$match" if analysed else "$prefix")
        self._budget.spend("wildcards", 1)
        words = analysed or self._type in TEXT_TYPES
        column = (
            ColumnKey(self.source_path, "string", "standard") if words else self._column("string")
        )
        near = Pattern(column, word[:kept], near=(word, edits))
        return any_of([near, all_of(self.words(word) or [near])]) if analysed else near

    def match(self, given: Any, words: list[Node], needed: int) -> Node:
        """Unless some words are `needed`, any term will do by which keyword search finds it."""
        if needed:
            return self._or_typed(given, at_least(needed, words))
        terms = frozenset(self._search_analyzer.query(self.text(given)).weights)
        return self._or_typed(given, OneOf(self._column("term"), terms))

    def phrase(self, given: Any, words: list[Node]) -> Node:
        terms = tuple(self._search_analyzer.sequence(self.text(given)))
        found = Phrase(self._column("term"), terms) if len(terms) > 1 else all_of(words)
        return self._or_typed(given, found)

    def range(self, options: Mapping[str, Any]) -> Node:
        """One value has to lie within all of the bounds."""
        self._require_supported("$gt")
        if self._type in (*TEXT_TYPES, "boolean"):
            raise self.error(f"a range is not supported on the type {self._type}")
        bounds = [
            self._bound(f"${name}", self._value(options[name]), options)
            for name in BOUNDS
            if name in options
        ]
        if not bounds:
            raise self.error("a range needs gt, gte, lt or lte; for any value, use exists")
        return bounds[0] if len(bounds) == 1 else any_element(self.source_path, all_of(bounds))

    def text(self, given: Any) -> str:
        text = _text(self._value(given))
        if len(text) > limits.QUERY_CHARS:
            raise self.error(f"the text is over the limit of {limits.QUERY_CHARS:,} characters")
        return text

    def words(self, text: str) -> list[Node]:
        self._require_supported("$match")
        return super().words(text)

    @property
    def _holds_strings(self) -> bool:
        return self._type not in (*_NUMBER_TYPES, *DATE_TYPES, "boolean")

    def _column(self, kind: Kind) -> ColumnKey:
        """On text, term-level clauses see single words, which OpenSearch by default never stems."""
        if kind != "string" or self._type not in TEXT_TYPES:
            return super()._column(kind)
        name = super()._column("term").analyzer
        return ColumnKey(self.source_path, kind, "standard" if name == "default" else name)

    def _one_of(self, operands: Iterable[Any]) -> Node:
        """On text, the field's postings answer. They hold stems, so they may only narrow down."""
        if self._type not in TEXT_TYPES or not (words := frozenset(operands)):
            return super()._one_of(operands)
        column, written = self._column("term"), self._column("string")
        if written.analyzer == column.analyzer:
            return OneOf(column, frozenset(map(term_of, words)))
        sequences = list(map(analyzer(column.analyzer).sequence, words))
        stems = frozenset(sequence[0] for sequence in sequences if sequence)
        return OneOf(written, words, OneOf(column, stems) if all(sequences) else None)

    def _value(self, given: Any) -> Any:
        try:
            value = json_scalar(name_of(given) if self.path in ADDED_KEYS else given)
        except ValueError as error:
            raise self.error(f"cannot compare with {error}") from None
        if value is None:
            raise self.error("null is no value; to find missing ones, use exists under must_not")
        return normalized(value) if type(value) is str else value

    def _spellings(self, value: Any) -> list[Any]:
        """OpenSearch reads a value as the field's type. An undeclared field may be of any."""
        text, number = _text(value), _number(value)
        if self._type is None:
            return [found for found in (text, number, _FLAGS.get(text)) if found is not None]
        if self._holds_strings:
            return [text]
        if (typed := _FLAGS.get(text) if self._type == "boolean" else number) is None:
            raise self.error(f"{brief(value)} is not of the type {self._type}")
        return [typed]

    def _pattern(self, operator: str, given: Any) -> Node:
        if not self._holds_strings:
            raise self.error(f"prefix and wildcard are not supported on the type {self._type}")
        return self.condition(operator, self.text(given))

    def _or_typed(self, given: Any, as_text: Node) -> Node:
        """In an undeclared field, numbers, flags and dates match by value, and not by words."""
        value = self._value(given)
        if self._type is not None:
            return as_text
        if _is_date(value):
            as_text = all_of([as_text, Not(has(self.source_path, "instant"))])
            return any_of([as_text, self.terms([value])])
        return any_of([as_text, self._one_of(self._spellings(value)[1:])])

    def _bound(self, operator: Any, value: Any, options: Mapping[str, Any]) -> Node:
        if type(value) is bool:
            raise self.error(f"{operator[1:]} takes a number, a date or a string, not {value}")
        if self._type in _NUMBER_TYPES:
            return self._range(operator, *self._spellings(value))
        if self._type in DATE_TYPES:
            return self._date_bound(operator, value, options)
        if self._type is not None:
            value = _text(value)
        number = _number(value) if self._type is None else None
        numbers = [] if number is None else [Bound(self._column("number"), operator, number)]
        is_text = type(value) is str
        if "format" in options or (is_text and (is_date_math(value) or _is_date(value))):
            return any_of([self._date_bound(operator, value, options), *numbers])
        if is_text and period_start(value) is not None:
            dates = self._date_bound(operator, value, options)
            return any_of([dates, self._codes(operator, value, "instant", "period"), *numbers])
        if is_year(value):
            dated = [self._date_bound(operator, value, options), has(self.source_path, "instant")]
            return any_of([all_of(dated), *numbers])
        return any_of([self._range(operator, self._scalar(value)), *(numbers if is_text else [])])

    def _date_bound(self, operator: Any, value: Any, options: Mapping[str, Any]) -> Node:
        formats = options.get("format", DEFAULT_FORMAT)
        if not isinstance(formats, str):
            raise self.error(f"the format must be a string, not {brief(formats)}")
        try:
            zone = time_zone(options["time_zone"]) if "time_zone" in options else UTC
            round_up = operator in ("$gt", "$lte")
            date = parse_date_math(_text(value), formats, zone, round_up=round_up)
            moment = date.at(self._now)
        except ValueError as error:
            raise self.error(str(error)) from None
        return self._date_range(operator, moment, date.at if date.anchor is None else None)


def _is_date(value: Any) -> bool:
    return type(value) is str and instant(value) is not None


def _text(value: Any) -> str:
    return value if type(value) is str else json.dumps(value)


def _number(value: Any) -> float | None:
    if type(value) is not str:
        return None if type(value) is bool else value
    if not (found := _NUMERAL.fullmatch(value)):
        return None
    return float(value) if found.lastindex else int(value)


def _escaped(text: str) -> str:
    return re.sub(r"[*?\\]", r"\\\g<0>", text)
