"""What `update` does to a document's source."""

from collections.abc import Iterable, Mapping
from itertools import combinations
from typing import Any, Literal, NamedTuple

from semantic_retriever.documents import (
    ID_KEY,
    PARENT_KEY,
    TENANT_KEY,
    VECTOR_KEY,
    Json,
    json_copy,
)
from semantic_retriever.errors import DocumentError, brief
from semantic_retriever.filters.tree import readings
from semantic_retriever.schema.catalog import Catalog


class Edit(NamedTuple):
    """For "add" and "remove", `value` is a list of members."""

    operation: Literal["set", "unset", "add", "remove"]
    path: str
    value: Any = None


def parse_edits(set: object, unset: object, add: object, remove: object) -> list[Edit]:
    if set is unset is add is remove is None:
        raise DocumentError("update() needs one of set=, unset=, add= and remove=.")
    paths = [] if unset is None else [unset] if isinstance(unset, str) else unset
    if isinstance(paths, Mapping) or not isinstance(paths, Iterable):
        raise DocumentError(f"'unset' takes a list of keys, not {brief(unset)}.")
    edits = [Edit("unset", path) for path in paths]
    edits += [Edit("set", *pair) for pair in _values("set", set).items()]
    edits += [Edit("remove", key, _members(v)) for key, v in _values("remove", remove).items()]
    edits += [Edit("add", key, _members(v)) for key, v in _values("add", add).items()]
    for edit in edits:
        if not isinstance(edit.path, str) or not edit.path:
            raise DocumentError(f"{brief(edit.path)} is not a key.")
    for first, second in combinations(edits, 2):
        alike = (first.operation, second.operation) in (("remove", "add"), ("unset", "unset"))
        if _overlap(first.path, second.path) and not (alike and first.path == second.path):
            raise DocumentError(f"update() was given two changes to {brief(first.path)}.")
    return edits


def check_edits(edits: list[Edit], catalog: Catalog) -> None:
    for edit in edits:
        if edit.path.partition(".")[0] in (TENANT_KEY, ID_KEY, PARENT_KEY, VECTOR_KEY):
            raise DocumentError(f"update() cannot change {brief(edit.path)}. Use upsert().")
        for path in catalog.mapping.semantic:
            if _overlap(edit.path, path):
                raise DocumentError(
                    f"update() cannot change the semantic field {brief(path)}. Use upsert()."
                )


def apply(edit: Edit, source: Json) -> None:
    """Change a source in place. Raises a ValueError."""
    creating = edit.operation in ("set", "add")
    holder, key = _holder(source, edit.path, creating)
    if edit.operation == "set":
        holder[key] = edit.value
    elif edit.operation == "unset":
        holder.pop(key, None)
    else:
        stored = holder.get(key)
        members = {_identity(member): member for member in edit.value}
        held = [] if stored is None else _members(stored)
        if creating:
            known = {_identity(member) for member in held}
            changed = held + [member for name, member in members.items() if name not in known]
        else:
            changed = [member for member in held if _identity(member) not in members]
        if len(changed) != len(held):
            holder[key] = changed


def _holder(node: Json, path: str, creating: bool) -> tuple[Json, str]:
    """The object that holds the last key of a dotted path, and that key. Keys may hold dots."""
    if path in node or "." not in path:
        return node, path
    heads = [path[:at] for at, character in enumerate(path) if character == "."]
    head = next((head for head in heads if head in node), heads[0])
    if node.get(head) is None:
        if not creating:
            return {}, path
        node[head] = {}
    if not isinstance(node[head], dict):
        raise ValueError(f"{brief(head)} holds no single object, so set the whole of it")
    return _holder(node[head], path[len(head) + 1 :], creating)


def _values(name: str, given: object) -> Json:
    if not isinstance(given, Mapping | None):
        raise DocumentError(f"{name!r} takes a dict from keys to values, not {brief(given)}.")
    try:
        values: Json = json_copy(given or {})
    except ValueError as error:
        raise DocumentError(f"{name!r} cannot be stored: {error}.") from None
    return values


def _members(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _identity(value: Any) -> object:
    """Equal for values that a filter finds equal."""
    if isinstance(value, dict):
        return frozenset((key, _identity(item)) for key, item in value.items())
    return tuple(map(_identity, value)) if isinstance(value, list) else readings(value)[0]


def _overlap(first: str, second: str) -> bool:
    return f"{first}.".startswith(f"{second}.") or f"{second}.".startswith(f"{first}.")
