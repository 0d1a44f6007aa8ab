"""What `update` does to a document's source."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import combinations
from typing import Any, Literal, NamedTuple

from semantic_retriever.documents import (
    ID_KEY,
    PARENT_KEY,
    TENANT_KEY,
    VECTOR_KEY,
    Json,
    entries_at,
    json_copy,
)
from semantic_retriever.errors import DocumentError, brief
from semantic_retriever.filters.tree import readings
from semantic_retriever.schema.catalog import Catalog


class Operation(NamedTuple):
    """For "add" and "remove", `value` is a list of members."""

    verb: Literal["set", "unset", "add", "remove"]
    path: str
    value: Any = None

    def touches(self, path: str) -> bool:
        return f"{self.path}.".startswith(f"{path}.") or path.startswith(f"{self.path}.")


def parse_operations(set: object, unset: object, add: object, remove: object) -> list[Operation]:
    if set is unset is add is remove is None:
        raise DocumentError("update() needs one of set=, unset=, add= and remove=.")
    paths = [] if unset is None else [unset] if isinstance(unset, str) else unset
    if isinstance(paths, Mapping) or not isinstance(paths, Iterable):
        raise DocumentError(f"'unset' takes a list of keys, not {brief(unset)}.")
    operations = [Operation("unset", path) for path in paths]
    operations += [Operation("set", *pair) for pair in _values("set", set).items()]
    operations += [
        Operation("remove", key, _members(v)) for key, v in _values("remove", remove).items()
    ]
    operations += [Operation("add", key, _members(v)) for key, v in _values("add", add).items()]
    for operation in operations:
        if not isinstance(operation.path, str) or not operation.path:
            raise DocumentError(f"{brief(operation.path)} is not a key.")
    for first, second in combinations(operations, 2):
        alike = (first.verb, second.verb) in (("remove", "add"), ("unset", "unset"))
        if first.touches(second.path) and not (alike and first.path == second.path):
            raise DocumentError(f"update() was given two changes to {brief(first.path)}.")
    return operations


def check_operations(operations: list[Operation], catalog: Catalog) -> None:
    for operation in operations:
        if operation.path.partition(".")[0] in (TENANT_KEY, ID_KEY, PARENT_KEY, VECTOR_KEY):
            raise DocumentError(f"update() cannot change {brief(operation.path)}. Use upsert().")
        for path in (field.source_path for field in catalog.embedded.values()):
            if operation.touches(path):
                raise DocumentError(
                    f"update() cannot change the semantic field {brief(path)}. Use upsert()."
                )


def apply(operation: Operation, source: Json) -> None:
    """Change a source in place, wherever a filter would find the path. Raises a ValueError."""
    places = list(_places(source, operation.path))
    if not places and (operation.verb == "set" or (operation.verb == "add" and operation.value)):
        places = [_new_place(source, operation.path)]
    for holder, key in places:
        if operation.verb == "set":
            holder[key] = operation.value
        elif operation.verb == "unset":
            del holder[key]
        else:
            held = [] if holder.get(key) is None else _members(holder[key])
            if len(changed := _with_members(held, operation)) != len(held):
                holder[key] = changed


def _with_members(held: list[Any], operation: Operation) -> list[Any]:
    members = {_identity(member): member for member in operation.value}
    if operation.verb == "remove":
        return [member for member in held if _identity(member) not in members]
    known = {_identity(member) for member in held}
    return held + [member for name, member in members.items() if name not in known]


def _places(node: Json, path: str) -> Iterator[tuple[Json, str]]:
    """Each object that has the last key of a dotted path, and that key. Keys may hold dots."""
    if path in node:
        yield node, path
    for head, rest in _splits(path):
        if isinstance(child := node.get(head), dict):
            yield from _places(child, rest)
        elif entries_at(child, rest):
            raise _no_object(head)


def _new_place(node: Json, path: str) -> tuple[Json, str]:
    """Makes the objects on the way that are missing."""
    if not (splits := _splits(path)):
        return node, path
    head, rest = next((split for split in splits if split[0] in node), splits[0])
    if node.get(head) is None:
        node[head] = {}
    if not isinstance(node[head], dict):
        raise _no_object(head)
    return _new_place(node[head], rest)


def _splits(path: str) -> list[tuple[str, str]]:
    return [(path[:at], path[at + 1 :]) for at, character in enumerate(path) if character == "."]


def _no_object(key: str) -> ValueError:
    return ValueError(f"{brief(key)} holds no single object, so set the whole of it")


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
