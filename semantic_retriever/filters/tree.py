"""The filter tree, and the plain evaluator that defines what it means."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from semantic_retriever.dates import instant
from semantic_retriever.documents import Json, entries_at, values_at
from semantic_retriever.text.analyzers import analyzer

Kind = Literal[
    "present", "filled", "flag", "number", "string", "instant", "undated", "term", "term_count"
]


class ColumnKey(NamedTuple):
    """One way to read the values at a path, giving keys that all compare with each other."""

    path: str
    kind: Kind
    analyzer: str = "default"
    longest: int | None = None

    def keys(self, document: Json) -> list[Any]:
        if self.kind == "present":
            return [True] if entries_at(document, self.path) else []
        values = values_at(document, self.path)
        if self.kind == "filled":
            return [True] if any(value is not None for value in values) else []
        if self.kind == "number":
            return [value for value in values if type(value) in (int, float)]
        if self.kind == "flag":
            return [str(value) for value in values if value is None or type(value) is bool]
        strings = [value for value in values if type(value) is str]
        if self.longest is not None:
            strings = [string for string in strings if len(string) <= self.longest]
        match self.kind:
            case "string":
                return strings
            case "instant":
                return [moment for moment in map(instant, strings) if moment is not None]
            case "undated":
                return [string for string in strings if instant(string) is None]
            case "term":
                terms = analyzer(self.analyzer).document_terms
                return [term for string in strings for term in terms(string)]
        return [len(analyzer(self.analyzer).query_terms(string)) for string in strings]


@dataclass(frozen=True, slots=True)
class OneOf:
    facet: ColumnKey
    keys: frozenset[Any]

    def admits(self, key: Any) -> bool:
        return key in self.keys


@dataclass(frozen=True, slots=True)
class OtherThan:
    facet: ColumnKey
    keys: frozenset[Any]

    def admits(self, key: Any) -> bool:
        return key not in self.keys


@dataclass(frozen=True, slots=True)
class Bound:
    facet: ColumnKey
    operator: Literal["$gt", "$gte", "$lt", "$lte"]
    limit: Any

    def admits(self, key: Any) -> bool:
        if key == self.limit:
            return self.operator in ("$gte", "$lte")
        return bool(key > self.limit) == (self.operator in ("$gt", "$gte"))


@dataclass(frozen=True, slots=True)
class Pattern:
    """Strings that start with `prefix` and, if there is an `expression`, match it whole."""

    facet: ColumnKey
    prefix: str
    expression: str | None = None

    def admits(self, key: str) -> bool:
        return key.startswith(self.prefix) and (
            self.expression is None or re.fullmatch(self.expression, key) is not None
        )


@dataclass(frozen=True, slots=True)
class And:
    parts: tuple["Node", ...]


@dataclass(frozen=True, slots=True)
class Or:
    parts: tuple["Node", ...]


@dataclass(frozen=True, slots=True)
class Not:
    part: "Node"


Predicate = OneOf | OtherThan | Bound | Pattern
Node = Predicate | And | Or | Not
EVERYTHING = And(())
NOTHING = Or(())


def all_of(parts: Iterable[Node]) -> Node:
    flat = [one for part in parts for one in (part.parts if isinstance(part, And) else [part])]
    return NOTHING if NOTHING in flat else flat[0] if len(flat) == 1 else And(tuple(flat))


def any_of(parts: Iterable[Node]) -> Node:
    flat = [one for part in parts for one in (part.parts if isinstance(part, Or) else [part])]
    return EVERYTHING if EVERYTHING in flat else flat[0] if len(flat) == 1 else Or(tuple(flat))


def negation(part: Node) -> Node:
    return EVERYTHING if part == NOTHING else NOTHING if part == EVERYTHING else Not(part)


def tests(node: Node) -> Iterator[Predicate]:
    if isinstance(node, And | Or):
        for part in node.parts:
            yield from tests(part)
    elif isinstance(node, Not):
        yield from tests(node.part)
    else:
        yield node


def matches(node: Node, document: Json) -> bool:
    """The reference evaluator: a test holds if any of the document's keys passes it."""
    if isinstance(node, Not):
        return not matches(node.part, document)
    if not isinstance(node, And | Or):
        return any(map(node.admits, node.facet.keys(document)))
    return (all if isinstance(node, And) else any)(matches(one, document) for one in node.parts)
