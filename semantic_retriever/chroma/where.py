"""Chroma's view of metadata, and filters compiled against it.

Chroma holds neither nested nor mixed values, compares numbers inexactly, and keeps every key
it has ever seen. So a record carries a fixed set of keys: its tenant, one list of hashed
`path=value` tags, and numbered slots for numbers and instants. A `where` over these admits
every document that the filter admits, and perhaps more; the mask has the last word.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np
from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest

from semantic_retriever.documents import ADDED_KEYS, ROLES_KEY, Json
from semantic_retriever.filters.tree import (
    And,
    AnyElement,
    AtLeast,
    Bound,
    Group,
    Node,
    Not,
    OneOf,
    Or,
    Phrase,
    Predicate,
    readings,
)

# Chroma Cloud allows 32 keys, values of 8 kB, and 8 predicates in a `where`.
_SLOTS = 28
_MOST_TAGS = 200
_MOST_PREDICATES = 8
_LONGEST_TAGGED = 64
_SLOTTED = ("number", "instant", "period")
_FLOAT32_MAX = 1e38
#: The tag of a record whose metadata does not fit this scheme. It passes every filter.
_IRREGULAR = "irregular"
#: The tag of a record with no roles. Chroma finds a tag sooner than the lack of one.
_OPEN = "open"

#: A clause and the predicates in it. None admits everything.
_Compiled = tuple[Json, int] | None


def chroma_metadata(tenant_key: int, source: Json) -> Json:
    tags = set() if ROLES_KEY in source else {_OPEN}
    slots: Json = {}
    for path, value in _leaves(source, ""):
        if type(value) is str and len(value) > 4 * _LONGEST_TAGGED:
            continue
        for kind, key in readings(value):
            fits = True
            if kind in _SLOTTED:
                fits = slots.setdefault(_slot(path, kind), _rounded(key)) == _rounded(key)
            elif len(key) <= _LONGEST_TAGGED:
                tags.add(_tag(path, kind, key))
            if not fits or len(tags) > _MOST_TAGS:
                return {"tenant": str(tenant_key), "tags": [_IRREGULAR]}
    return {"tenant": str(tenant_key), **slots, **({"tags": sorted(tags)} if tags else {})}


def chroma_where(tenant_key: int, node: Node) -> Json:
    tenant = {"tenant": str(tenant_key)}
    compiled = _compile(node, False, _MOST_PREDICATES - 2)
    if compiled is None:
        return tenant
    return {"$and": [tenant, {"$or": [compiled[0], {"tags": {"$contains": _IRREGULAR}}]}]}


def _compile(node: Node, negated: bool, room: int) -> _Compiled:
    if isinstance(node, Not):
        return _compile(node.part, not negated, room)
    if isinstance(node, AnyElement):
        # Without a negation in it, what one element passes the whole document passes.
        return None if negated or _negates(node.part) else _compile(node.part, False, room)
    if isinstance(node, AtLeast):
        # Where it holds some part holds, and where it fails some part fails.
        return _compile((And if negated else Or)(node.parts), negated, room)
    if isinstance(node, Phrase):
        return None
    if not isinstance(node, And | Or):
        return _compile_predicate(node, negated, room)
    conjunction = isinstance(node, And) != negated
    clauses, used = [], 0
    for part in node.parts:
        if compiled := _compile(part, negated, room - used):
            clauses.append(compiled[0])
            used += compiled[1]
        elif not conjunction:
            return None
    return _group("$and" if conjunction else "$or", clauses, used)


def _negates(node: Node) -> bool:
    if isinstance(node, Group):
        return any(map(_negates, node.parts))
    return isinstance(node, Not | AnyElement)


def _compile_predicate(predicate: Predicate, negated: bool, room: int) -> _Compiled:
    path, kind, analyzer, longest = predicate.column
    needed = len(predicate.keys) if isinstance(predicate, OneOf) else 1
    if needed > room or path in ADDED_KEYS or analyzer or longest is not None:
        return None
    if isinstance(predicate, OneOf) and (
        kind == "flag"
        or (kind == "string" and max(map(len, predicate.keys), default=0) <= _LONGEST_TAGGED)
    ):
        operator = "$not_contains" if negated else "$contains"
        tags = [{"tags": {operator: _tag(path, kind, key)}} for key in sorted(predicate.keys)]
        return _group("$and" if negated else "$or", tags, needed)
    if negated:
        return (
            ({"tags": {"$contains": _OPEN}}, 1) if (path, kind) == (ROLES_KEY, "present") else None
        )
    if kind not in _SLOTTED:
        return None
    if isinstance(predicate, Bound):
        return _beyond(_slot(path, kind), predicate.operator[:3], predicate.limit), 1
    if isinstance(predicate, OneOf) and room >= 2:
        ends = [("$gt", min(predicate.keys)), ("$lt", max(predicate.keys))]
        return _group("$and", [_beyond(_slot(path, kind), *end) for end in ends], 2)
    return None


def _group(operator: str, clauses: list[Any], used: int) -> _Compiled:
    if not clauses:
        return None
    return (clauses[0] if len(clauses) == 1 else {operator: clauses}), used


def _beyond(slot: str, operator: str, limit: float) -> Json:
    """A bound moved outwards by one float32 step, which covers all rounding on the way."""
    outwards = np.float32(-np.inf if operator == "$gt" else np.inf)
    return {slot: {operator: float(np.nextafter(np.float32(_rounded(limit)), outwards))}}


def _rounded(number: float) -> float:
    return float(np.float32(max(-_FLOAT32_MAX, min(_FLOAT32_MAX, number))))


def _leaves(node: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    pairs = node.items() if type(node) is dict else ((None, item) for item in node)
    for key, value in pairs:
        path = prefix if key is None else prefix + key
        if type(value) is dict:
            yield from _leaves(value, f"{path}.")
        elif type(value) is list:
            yield from _leaves(value, path)
        elif path not in ADDED_KEYS:
            yield path, value


@lru_cache(maxsize=4096)
def _tag(path: str, kind: str, key: str) -> str:
    return xxh3_64_hexdigest(ascii((path, kind, key)).encode())


@lru_cache(maxsize=1024)
def _slot(path: str, kind: str) -> str:
    return f"n{xxh3_64_intdigest(ascii((path, kind)).encode()) % _SLOTS}"
