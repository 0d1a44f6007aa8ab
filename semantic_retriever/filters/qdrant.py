"""Qdrant's filters, as objects or dicts, in our own language."""

from collections.abc import Mapping
from datetime import date
from typing import Any

from pydantic import BaseModel

from semantic_retriever import limits
from semantic_retriever.dates import instant
from semantic_retriever.documents import ID_KEY, MAPPINGS, Json
from semantic_retriever.errors import FilterError, brief
from semantic_retriever.filters.operators import Instant

_CLAUSES = {"must": "$and", "should": "$or", "must_not": "$or"}
_MATCHES = {
    "value": "$eq",
    "any": "$in",
    "except": "$except",
    "except_": "$except",
    "text": "$match",
}
_CONDITION_KEYS = {"key", "has_id", "is_empty", "is_null", "nested", "min_should", *_CLAUSES}


def is_qdrant(given: Any) -> bool:
    """Fields may be named `must` or `should`, so a dict's values decide."""
    if not isinstance(given, MAPPINGS):
        return isinstance(given, BaseModel) and "must_not" in type(given).model_fields
    if given.keys().isdisjoint(("min_should", *_CLAUSES)):
        return False
    if given.keys() == {"min_should", *_CLAUSES}:
        return True
    return any(
        isinstance(value, list | tuple | BaseModel)
        or (isinstance(value, Mapping) and not _CONDITION_KEYS.isdisjoint(value))
        for value in map(given.get, _CLAUSES)
    ) or bool(isinstance(some := given.get("min_should"), Mapping) and "conditions" in some)


def translate(given: Any) -> Json:
    """One level of a filter. Nested filters are left for the parser to bring back."""
    parts: list[Any] = []
    for clause, listed in _entries(given).items():
        if clause not in _CLAUSES:
            raise _unsupported(clause)
        conditions = listed if isinstance(listed, list | tuple) else [listed]
        if len(conditions) > limits.FILTER_CLAUSES:
            raise FilterError(f"The filter has more than {limits.FILTER_CLAUSES:,} clauses.")
        if conditions:
            group = {_CLAUSES[clause]: [_condition(condition) for condition in conditions]}
            parts.append({"$not": group} if clause == "must_not" else group)
    return parts[0] if len(parts) == 1 else {"$and": parts}


def _entries(given: Any) -> Json:
    if isinstance(given, BaseModel):
        given = dict(given)
    if not isinstance(given, Mapping):
        raise FilterError(f"Expected a part of a Qdrant filter, not {brief(given)}.")
    return {key: value for key, value in given.items() if value is not None}


def _condition(given: Any) -> Any:
    entries = _entries(given)
    if is_qdrant(given) or not entries:
        return given
    if entries.keys() == {"has_id"} and isinstance(entries["has_id"], list | tuple):
        return {ID_KEY: {"$in": [str(key) for key in entries["has_id"]]}}
    if entries.keys() == {"is_null"}:
        return {_path(_entries(entries["is_null"])): {"$eq": None}}
    if entries.keys() == {"is_empty"}:
        return {_path(_entries(entries["is_empty"])): {"$empty": True}}
    if entries.keys() == {"nested"}:
        nested = _entries(entries["nested"])
        if "filter" not in nested:
            raise FilterError("A Qdrant 'nested' condition needs a 'filter'.")
        return {_path(nested): {"$elemMatch": {"$and": [nested["filter"]]}}}
    for name in entries.keys() - {"key", "match", "range"}:
        raise _unsupported(name)
    path = _path(entries)
    conditions: Json = {}
    if bounds := _entries(entries.get("range", {})):
        # In Qdrant one element of a list has to lie within all of the bounds.
        conditions["$elemMatch"] = {f"${name}": _bound(name, bounds[name]) for name in bounds}
    for name, operand in _entries(entries.get("match", {})).items():
        if name not in _MATCHES:
            raise _unsupported(name)
        conditions[_MATCHES[name]] = operand
    return {path: conditions}


def _bound(name: str, given: Any) -> Any:
    """Qdrant reads a bare date as its midnight, and has no ranges of text."""
    if name not in ("gt", "gte", "lt", "lte"):
        raise _unsupported(name)
    if not isinstance(given, str | date):
        return given
    text = given if isinstance(given, str) else given.isoformat()
    if (moment := instant(text)) is None:
        raise FilterError(f"A Qdrant range takes numbers or dates, not {brief(given)}.")
    return Instant(moment)


def _path(entries: Json) -> str:
    key = entries.get("key")
    if not isinstance(key, str) or key.startswith("$"):
        raise FilterError(f"A Qdrant condition needs a field name as 'key', not {brief(key)}.")
    path = key.replace("[]", "")
    if not set(path).isdisjoint('[]"'):
        raise FilterError(
            f"The Qdrant key {brief(key)} is not supported: a key cannot pick a list element by "
            "position, or be quoted. Use a dotted path such as 'tags' or 'items[].name'."
        )
    return path


def _unsupported(name: object) -> FilterError:
    return FilterError(
        f"{brief(name)} is not supported in a Qdrant filter. Use must, should and must_not "
        "with match, range, nested, has_id, is_empty or is_null."
    )
