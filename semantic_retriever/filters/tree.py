"""The filter tree, and the plain evaluator that defines what it means."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from semantic_retriever.dates import instant, period_start
from semantic_retriever.documents import Json, entries_at, flattened, strings_at, values_at
from semantic_retriever.errors import FilterError, brief
from semantic_retriever.text.analyzers import analyzer
from semantic_retriever.text.tokenizers import tokens
from semantic_retriever.text.unicode import normalized

_FEW_WORDS = 16
_PLAIN_WORD = re.compile("[a-z]{1,64}")

#: "present" holds for any entry, even an empty list, and "filled" for any value but null.
#: "flag" reads true, false and null. "period" reads a year or a month as its first instant.
Kind = Literal[
    "present", "filled", "flag", "number", "string", "instant", "period", "term", "term_count"
]


class ColumnKey(NamedTuple):
    """One way to read the values at a path, which gives keys that all compare with each other.

    Terms come from the `analyzer`, and with one the kind "string" has their text. Strings of more
    than `longest` characters are passed over.
    """

    path: str
    kind: Kind
    analyzer: str = ""
    longest: int | None = None

    def keys(self, document: Json) -> list[Any]:
        entries = entries_at(document, self.path)
        if self.kind == "present":
            return [True] if entries else []
        values = flattened(entries)
        if self.longest is not None:
            values = [v for v in values if type(v) is not str or len(normalized(v)) <= self.longest]
        if self.analyzer:
            strings, reader = [v for v in values if type(v) is str], analyzer(self.analyzer)
            if self.kind == "term_count":
                return list(map(reader.length, strings))
            if self.kind == "string":
                return [term for s in strings for term in reader.document_terms(normalized(s))]
            return [term for string in strings for term in reader.terms(string)]
        if self.kind == "filled":
            return [True] if any(value is not None for value in values) else []
        return [key for value in values for kind, key in readings(value) if kind == self.kind]


def readings(value: Any) -> list[tuple[Kind, Any]]:
    """Each kind as which a JSON value can be read, with its key. An object has none."""
    if type(value) is str:
        found: list[tuple[Kind, Any]] = [("string", normalized(value))]
        if value[:4].isdigit() and not value[4:5].isdigit():  # A date starts with its year.
            if (moment := instant(value)) is not None:
                found.append(("instant", moment))
            elif (moment := period_start(value)) is not None:
                found.append(("period", moment))
        return found
    if value is None or type(value) is bool:
        return [("flag", str(value))]
    return [] if type(value) is dict else [("number", value)]


@dataclass(frozen=True, slots=True)
class OneOf:
    """`within` is a further condition, which is quick to test and leaves few documents to read."""

    column: ColumnKey
    keys: frozenset[Any]
    within: "OneOf | None" = None

    def admits(self, key: Any) -> bool:
        return key in self.keys


@dataclass(frozen=True, slots=True)
class OtherThan:
    column: ColumnKey
    keys: frozenset[Any]

    def admits(self, key: Any) -> bool:
        return key not in self.keys


@dataclass(frozen=True, slots=True)
class Bound:
    """`refuses_dates` marks a caller's bound that is no date: see `check_bounds`.

    If the limit depends on the present instant, `limit_at` works it out from that.
    """

    column: ColumnKey
    operator: Literal["$gt", "$gte", "$lt", "$lte"]
    limit: Any
    refuses_dates: bool = False
    limit_at: Callable[[int], float] | None = field(default=None, compare=False, repr=False)

    def admits(self, key: Any) -> bool:
        if key == self.limit:
            return self.operator in ("$gte", "$lte")
        return bool(key > self.limit) == (self.operator in ("$gt", "$gte"))


@dataclass(frozen=True, slots=True)
class Pattern:
    """Strings that start with `prefix` and, if there is an `expression`, match it whole.

    `near` is a word, and how many edits away from it they may be. Every match holds the `clue`
    once its ASCII letters are in lower case, which is far quicker to test. A few other letters
    can stand for its i and s.
    """

    column: ColumnKey
    prefix: str
    expression: str | None = None
    near: tuple[str, int] | None = None
    clue: bytes = b""

    def admits(self, key: str) -> bool:
        if not key.startswith(self.prefix):
            return False
        if self.near:
            return _is_within(key, *self.near)
        return self.expression is None or re.fullmatch(self.expression, key) is not None


def _is_within(first: str, second: str, edits: int) -> bool:
    """Whether so many letters added, dropped, changed or swapped turn one word into the other."""
    if not edits or abs(len(first) - len(second)) > edits:
        return first == second
    while first and first[:1] == second[:1]:
        first, second = first[1:], second[1:]
    skips = [(1, 1), (1, 0), (0, 1)] + [(2, 2)] * (first[:2] == second[1::-1])
    return any(_is_within(first[a:], second[b:], edits - 1) for a, b in skips)


@dataclass(frozen=True, slots=True)
class Phrase:
    """Holds if these two or more terms follow each other in one of the column's strings."""

    column: ColumnKey
    terms: tuple[int, ...]

    def occurs_in(self, document: Json) -> bool:
        strings, size = strings_at(document, self.column.path), len(self.terms)
        return any(
            tuple(sequence[at : at + size]) == self.terms
            for sequence in map(analyzer(self.column.analyzer).sequence, strings)
            for at, term in enumerate(sequence)
            if term == self.terms[0]
        )


@dataclass(frozen=True, slots=True)
class And:
    parts: tuple["Node", ...]


@dataclass(frozen=True, slots=True)
class Or:
    parts: tuple["Node", ...]


@dataclass(frozen=True, slots=True)
class AtLeast:
    """Holds if `count` of the parts do, which is more than one of them and fewer than all."""

    parts: tuple["Node", ...]
    count: int


@dataclass(frozen=True, slots=True)
class Not:
    part: "Node"


@dataclass(frozen=True, slots=True)
class AnyElement:
    """Holds if a single value at `path` passes all of `part`, whose paths start at the root."""

    path: str
    part: "Node"


Predicate = OneOf | OtherThan | Bound | Pattern
Group = And | Or | AtLeast
Node = Predicate | Phrase | Group | Not | AnyElement
EVERYTHING = And(())
NOTHING = Or(())


def all_of(parts: Iterable[Node]) -> Node:
    return _joined(And, NOTHING, parts)


def any_of(parts: Iterable[Node]) -> Node:
    return _joined(Or, EVERYTHING, parts)


def _joined(group: type[And | Or], decisive: Node, parts: Iterable[Node]) -> Node:
    flat: list[Node] = []
    decided = False
    for part in parts:
        if type(part) is group:
            flat += part.parts
        else:
            flat.append(part)
            decided = decided or (type(part) is type(decisive) and part == decisive)
    return decisive if decided else flat[0] if len(flat) == 1 else group(tuple(flat))


def at_least(count: int, parts: Sequence[Node]) -> Node:
    count -= parts.count(EVERYTHING)
    undecided = tuple(part for part in parts if part not in (EVERYTHING, NOTHING))
    if not 0 < count <= len(undecided):
        return NOTHING if count > 0 else EVERYTHING
    if count == len(undecided):
        return all_of(undecided)
    return any_of(undecided) if count == 1 else AtLeast(undecided, count)


def any_element(path: str, part: Node) -> Node:
    return NOTHING if part == NOTHING else AnyElement(path, part)


def negation(part: Node) -> Node:
    return EVERYTHING if part == NOTHING else NOTHING if part == EVERYTHING else Not(part)


def has(path: str, kind: Kind) -> Node:
    """Holds where the path has any key of this kind."""
    return OtherThan(ColumnKey(path, kind), frozenset())


def predicates(node: Node) -> Iterator[Predicate | Phrase]:
    if isinstance(node, Group):
        for part in node.parts:
            yield from predicates(part)
    elif isinstance(node, Not | AnyElement):
        yield from predicates(node.part)
    else:
        yield node


def follows_the_clock(node: Node) -> bool:
    return any(isinstance(bound, Bound) and bound.limit_at for bound in predicates(node))


def as_of(node: Node, now: int) -> Node:
    """The same filter at another instant."""
    if isinstance(node, Group):
        return replace(node, parts=tuple(as_of(part, now) for part in node.parts))
    if isinstance(node, Not | AnyElement):
        return replace(node, part=as_of(node.part, now))
    if isinstance(node, Bound) and node.limit_at:
        return replace(node, limit=node.limit_at(now))
    return node


def elements(document: Json, path: str) -> list[Json]:
    """Each value at a path, as a document that holds nothing else."""
    return [{path: value} for value in values_at(document, path)]


def matches(node: Node, document: Json) -> bool:
    """The reference evaluator: a predicate holds if any of the document's keys passes it."""
    if isinstance(node, Not):
        return not matches(node.part, document)
    if isinstance(node, AnyElement):
        return any(matches(node.part, element) for element in elements(document, node.path))
    if isinstance(node, And | Or):
        combine = all if isinstance(node, And) else any
        return combine(matches(part, document) for part in node.parts)
    if isinstance(node, AtLeast):
        return sum(matches(part, document) for part in node.parts) >= node.count
    if isinstance(node, Phrase):
        return node.occurs_in(document)
    if isinstance(node, OneOf) and node.within:
        return has_written(node, document) and matches(node.within, document)
    return any(map(node.admits, node.column.keys(document)))


def has_written(words: OneOf, document: Json) -> bool:
    """Whether one of the words stands in the text as it is, apart from case."""
    text = normalized(" ".join(["", *strings_at(document, words.column.path), ""]))
    if few := len(words.keys) <= _FEW_WORDS:  # Looking for each is far quicker than tokenising all.
        for word in words.keys:
            if f" {word} " in text and _PLAIN_WORD.fullmatch(word):
                return True
    chunks: Iterable[str] = text.split(" ")
    if few:
        chunks = (chunk for chunk in chunks for word in words.keys if word in chunk.lower())
    return any(token.lower() in words.keys for chunk in chunks for token in tokens(chunk))


def check_bounds(node: Node, any_passes: Callable[[Node], bool], *, pinned: bool = False) -> None:
    """Refuse a bound that is no date where the documents hold dates, since none could pass it.

    `any_passes` says whether any of the documents in question passes a filter. Among numbers, and
    in a pinned filter, which one stray date must not disable, other values settle the doubt.
    """
    for bound in predicates(node):
        if isinstance(bound, Bound) and bound.refuses_dates:
            path, kind, _, _ = bound.column
            dated = has(path, "instant")
            others = has(path, kind) if kind == "number" else And((has(path, kind), Not(dated)))
            if any_passes(dated) and not ((pinned or kind == "number") and any_passes(others)):
                raise FilterError(
                    f"Filter on {brief(path)}: the field holds dates, and {brief(bound.limit)} "
                    "is not a date. Give a date object, or write the year first: 2024-03-01."
                )
