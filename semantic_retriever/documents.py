"""What callers put in and get out: records, hits, and the JSON inside them."""

import math
import re
import struct
import sys
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from datetime import date, time
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from typing import Any, TypeVar
from uuid import UUID

import numpy as np
from numpy.typing import NDArray

from semantic_retriever import limits
from semantic_retriever.errors import brief

T = TypeVar("T")
Json = dict[str, Any]
Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]
Vector = Sequence[float] | NDArray[np.floating[Any]]

TENANT_KEY = "tenant_id"
ROLES_KEY = "allowed_roles"
ID_KEY = "_id"
PARENT_KEY = "_parent"
VECTOR_KEY = "_vector"
#: What filters see beside a document's source.
ADDED_KEYS = (ID_KEY, PARENT_KEY, TENANT_KEY)
DEFAULT_TENANT = "default"
#: `isinstance` is slow with an abstract class, so the usual one is tried first.
MAPPINGS = dict, Mapping

_SCALARS, _CONTAINERS = (str, int, float), (dict, list, tuple, Mapping, Set, np.ndarray)
#: What pandas and NumPy have for a missing value.
_MISSING = ("NAType", "NaTType", "MaskedConstant")
_ORDINARY, _NUMBERS, _ONLY_STR = 2**63, {int, float, bool}, {str}
_new, _set = object.__new__, object.__setattr__
_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True)
class Record:
    """A stored document.

    `parent` can be filtered on as `_parent`. `attachment` is JSON that is kept but never
    searched. `vector` is for a field whose `model_id` is "external". `tenant` says where `get`
    or `scan` found it. A scope refuses to write back a record of one of its shared tenants.
    `whole` names the file or source document that this is a page, row or node of, whose roles a
    new part takes over. If it is `loose`, that holds only once `update` has set roles there.
    """

    id: str
    source: Json
    parent: str | None = None
    attachment: Any = None
    vector: Vector | None = field(default=None, compare=False, repr=False, kw_only=True)
    tenant: str | None = field(default=None, compare=False, repr=False, kw_only=True)
    whole: str | None = field(default=None, compare=False, repr=False, kw_only=True)
    loose: bool = field(default=False, compare=False, repr=False, kw_only=True)


@dataclass(frozen=True, kw_only=True)
class ExportedRecord(Record):
    """With what an export keeps beside it: the roles that `update` took away, and its whole."""

    revoked: list[str] | None
    whole_hash: int | None


@dataclass(frozen=True)
class Hit:
    """A search result: `text` is `source[field][start:end]`.

    Where the field holds several strings, `item` says which. `score` orders hits, and `scores` has
    each leg's own. `relevance` rises with the score from 0 to 1, and in semantic mode is the
    cosine. `headings` are those above the passage, outermost first. `tenant` tells hits apart in a
    scope with shared tenants.
    """

    id: str
    score: float
    text: str
    field: str
    start: int
    end: int
    source: Json
    scores: dict[str, float]
    relevance: float | None = None
    item: int = 0
    parent: str | None = None
    attachment: Any = None
    headings: tuple[str, ...] = ()
    tenant: str = DEFAULT_TENANT

    def __post_init__(self) -> None:
        if type(self.headings) is not tuple:  # A serialiser gives a tuple back as a list.
            object.__setattr__(self, "headings", tuple(self.headings))

    def _asdict(self) -> Json:
        """LangGraph calls this as it puts a hit into a checkpoint."""
        allow_hits_in_checkpoints()
        return dict(vars(self))


def made(kind: type[T], members: Json) -> T:
    """A frozen class's own constructor takes several times as long."""
    _set(instance := _new(kind), "__dict__", members)
    return instance


def allow_hits_in_checkpoints() -> None:
    """Add `Hit`, which is plain data, to the classes that LangGraph loads without a warning.

    LangGraph has no public way for a library to do so. It is never imported here, because it
    reads its settings from the environment at that moment.
    """
    serde: Any = sys.modules.get("langgraph.checkpoint.serde._msgpack")
    if hasattr(serde, "SAFE_MSGPACK_TYPES"):
        serde.SAFE_MSGPACK_TYPES |= {(Hit.__module__, Hit.__name__)}


def filterable(copy: Json, document_id: str, parent: str | None, tenant: str) -> Json:
    """Turn a copy of a source into what filters see, by adding its id, parent and tenant."""
    copy[ID_KEY], copy[TENANT_KEY], copy[PARENT_KEY] = document_id, tenant, parent
    if parent is None:
        del copy[PARENT_KEY]
    return copy


def entries_at(node: Any, path: str) -> list[Any]:
    """What stands at a dotted path, through lists of objects and keys that hold dots."""
    if type(node) is list:
        return [entry for item in node for entry in entries_at(item, path)]
    if type(node) is not dict:
        return []
    found = [node[path]] if path in node else []
    dot = path.find(".")
    while dot >= 0:
        if path[:dot] in node:
            found += entries_at(node[path[:dot]], path[dot + 1 :])
        dot = path.find(".", dot + 1)
    return found


def values_at(source: Json, path: str) -> list[Any]:
    """The entries at a path, with lists flattened."""
    if "." not in path and type(source.get(path, [])) is not list:  # The usual case.
        return [source[path]]
    return flattened(entries_at(source, path))


def flattened(values: list[Any]) -> list[Any]:
    while list in map(type, values):
        values = [item for value in values for item in (value if type(value) is list else [value])]
    return values


def strings_at(source: Json, path: str) -> list[str]:
    return [value for value in values_at(source, path) if type(value) is str]


def json_scalar(value: object) -> str | int | float | bool | None:
    """A value in its usual JSON form, or a ValueError that says why it has none."""
    if isinstance(value, str):
        if not value.isascii() and _SURROGATE.search(value):  # UTF-8 cannot hold a lone one.
            return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        return str.__str__(value)
    if value is None or value is True or value is False:
        return value
    if isinstance(value, int):
        if value.bit_length() > limits.NUMBER_BITS:
            raise ValueError(f"an integer of more than {limits.NUMBER_BITS} bits")
        return int(value)
    if isinstance(value, float | np.floating | Decimal):
        missing = value.is_nan() if isinstance(value, Decimal) else value != value
        if math.isinf(number := math.nan if missing else float(value)):
            raise ValueError(f"{number}, which JSON cannot hold")
        whole = isinstance(value, Decimal) and not missing and value == value.to_integral_value()
        return json_scalar(int(value)) if whole else None if math.isnan(number) else number
    if type(value).__name__ in _MISSING:
        return None
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, Enum):
        return json_scalar(value.value)
    if isinstance(value, UUID | PurePath):
        return json_scalar(str(value))
    if isinstance(value, np.datetime64):  # Beyond microseconds, NumPy would give an integer.
        return json_scalar((value.astype("M8[us]") if type(value.item()) is int else value).item())
    if isinstance(value, np.integer | np.bool_) and not isinstance(value, np.timedelta64):
        return json_scalar(value.item())
    raise ValueError(f"a value of type {type(value).__name__}, which is not a JSON scalar")


def json_copy(value: object) -> Any:
    """A deep copy in plain JSON types, or a ValueError that names the offending path."""
    room = limits.DOCUMENT_BYTES
    if type(value) is dict and _is_plain(value, room):
        return value.copy()

    def copy(node: Any, path: tuple[str, ...], depth: int) -> Any:
        nonlocal room
        room -= len(node) if isinstance(node, str) else 8
        if room < 0:
            raise ValueError(f"it is larger than the limit of {limits.DOCUMENT_BYTES:,} bytes")
        if type(node) is str and node.isascii():
            return node
        if isinstance(node, np.ndarray) and not node.ndim:
            node = None if type(node).__name__ in _MISSING else node[()]
        try:
            if isinstance(node, _SCALARS) or not isinstance(node, _CONTAINERS):
                return json_scalar(node)
            if depth > limits.METADATA_DEPTH:
                raise ValueError(f"values nested more than {limits.METADATA_DEPTH} deep")
            keys = list(map(_key, node)) if isinstance(node, dict | Mapping) else []
        except ValueError as error:
            raise ValueError(f"{brief('.'.join(path)) if path else 'it'} holds {error}") from None
        if isinstance(node, dict | Mapping):
            pairs = zip(keys, node.values(), strict=True)
            return {key: copy(item, (*path, key), depth + 1) for key, item in pairs}
        items = [copy(item, path, depth + 1) for item in node]
        return sorted(items, key=_set_order) if isinstance(node, Set) else items

    return copy(value, (), 0)


def _is_plain(source: dict[Any, Any], room: int) -> bool:
    """Whether this is the usual flat document, in which nothing has to be converted."""
    if not (_ONLY_STR.issuperset(map(type, source)) and all(map(str.isascii, source))):
        return False
    for value in source.values():
        if type(value) is str and (value.isascii() or not _SURROGATE.search(value)):
            room -= len(value)
        elif type(value) not in _NUMBERS or not abs(value) < _ORDINARY:
            return False
    return room >= 0


def _key(key: object) -> str:
    if type(key) is str and key.isascii():
        return key
    if not isinstance(key, str):
        raise ValueError(f"the key {brief(key)}, which is not a string")
    return str(json_scalar(key))


def _set_order(item: Any) -> tuple[bool, Any]:
    """A set is stored sorted, so that an equal one is not taken for a change."""
    return (False, item) if type(item) in (int, float) else (True, str(item))


def name_of(given: object) -> object:
    """An integer or a UUID stands for its text, wherever an id or a tenant is named."""
    if isinstance(given, Enum):
        given = given.value
    if isinstance(given, int | np.integer) and not isinstance(given, bool):
        return str(json_scalar(given))
    return str(given) if isinstance(given, UUID) else given


def checked_name(name: object, what: str) -> str:
    """An id, a tenant or a role, or a ValueError."""
    if type(name) is str and name.isascii() and name.strip() and len(name) <= limits.NAME_BYTES:
        return name
    name = name_of(name)
    if not isinstance(name, str) or not name.strip():
        raise ValueError(f"{what} must be a non-empty string, not {brief(name)}")
    if len(name) > limits.NAME_BYTES or len(name.encode(errors="replace")) > limits.NAME_BYTES:
        raise ValueError(f"{what} is longer than the limit of {limits.NAME_BYTES:,} bytes")
    if not name.isascii() and _SURROGATE.search(name):
        raise ValueError(f"{what} holds a lone surrogate, which UTF-8 cannot hold")
    return str.__str__(name)


def checked_vector(vector: Any, dimension: int | None) -> Floats:
    """A dense vector as float32, or a ValueError."""
    try:
        if type(vector) is list:  # This reads numbers in half of NumPy's time.
            vector = np.frombuffer(struct.pack(f"{len(vector)}d", *vector))
        array = np.asarray(vector)
    except (ValueError, TypeError, struct.error):
        array = np.array(None)
    if array.ndim != 1 or array.dtype.kind not in "fiu" or not 0 < len(array) <= limits.DIMENSIONS:
        raise ValueError(f"a vector must be a list of 1 to {limits.DIMENSIONS:,} numbers")
    if dimension is not None and len(array) != dimension:
        raise ValueError(f"the vector has {len(array)} dimensions, and the field has {dimension}")
    largest = float(np.abs(array).max())
    if not largest <= limits.VECTOR_VALUE:
        raise ValueError(f"the vector holds NaN or a number beyond ±{limits.VECTOR_VALUE:g}")
    if 0 < largest < limits.VECTOR_SMALLEST:  # Its squares would vanish in float32.
        raise ValueError(f"all of the vector is within ±{limits.VECTOR_SMALLEST:g}; scale it up")
    return array.astype(np.float32)
