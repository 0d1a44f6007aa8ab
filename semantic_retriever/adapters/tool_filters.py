"""An allow-listed field as a tool's argument: its name, its schema and the filter it becomes."""

import json
import keyword
import re
from collections.abc import Iterable
from datetime import date, datetime
from enum import Enum
from typing import Annotated, Any, Literal, NamedTuple, get_args, get_origin

from pydantic import (
    AfterValidator,
    AllowInfNan,
    BaseModel,
    Field,
    FiniteFloat,
    StrictBool,
    StrictFloat,
    StrictInt,
    TypeAdapter,
    ValidationError,
    WithJsonSchema,
    WrapValidator,
)

from semantic_retriever.dates import instant
from semantic_retriever.documents import Json
from semantic_retriever.errors import FilterError, QueryError, brief
from semantic_retriever.schema.fields import DATE_TYPES, FLOAT_TYPES, INTEGER_RANGES, TEXT_TYPES
from semantic_retriever.schema.mapping import FieldMapping
from semantic_retriever.scope import Scope

_OWN_ARGUMENTS = ("query", "offset", "values_of")
_BOUNDS = ("gte", "gt", "lte", "lt")
_QUOTED = re.compile(r"true|false|-?(0|[1-9][0-9]{0,17})(\.[0-9]{1,17})?")
# Models often quote numbers, which pydantic reads. It would read true as 1 as well.
_NO_FLAG = WrapValidator(lambda value, check: check(None if isinstance(value, bool) else value))


def argument_name(path: str, taken: Iterable[str]) -> str:
    """Providers want ASCII identifiers, and pydantic and the frameworks keep some names."""
    name = re.sub(r"\W+", "_", path, flags=re.ASCII).strip("_")[:50]
    if not name[:1].isalpha():
        name = f"field_{name}".rstrip("_")
    kept = {*_OWN_ARGUMENTS, "self", "config", "runtime", "callbacks", "run_manager", "ctx", *taken}
    candidates = (name, f"{name}_filter", *(f"{name}_{n}" for n in range(2, len(kept) + 2)))
    return next(
        name
        for name in candidates
        if name not in kept and not keyword.iskeyword(name) and not hasattr(BaseModel, name)
    )


def _date(text: str) -> str:
    if instant(text) is None:
        raise ValueError("not a date")
    return text


class FieldFilter(NamedTuple):
    """One allow-listed field: `value` is the type of one value, and `takes` says so in words."""

    path: str
    value: Any
    takes: str
    kind: Literal["equal", "words", "number", "date", "untyped"] = "equal"

    def field(self) -> tuple[Any, Any]:
        value, takes = self.value, self.takes
        accepted, single = value, TypeAdapter(value).json_schema()
        singles = single.get("anyOf", [single])
        forms = list(singles)
        if value is not bool and self.kind != "words":
            accepted = accepted | list[value]  # type: ignore[valid-type]
            forms.append({"type": "array", "items": single})
            takes += ", or a list of which any may match"
        if self.kind in ("number", "date", "untyped"):
            accepted = accepted | dict[Literal[_BOUNDS], value | None]  # type: ignore[valid-type]
            # Strict tool calling makes every key required, so an unused bound is sent as null.
            bounds = {bound: {"anyOf": [*singles, {"type": "null"}]} for bound in _BOUNDS}
            forms.append({"type": "object", "properties": bounds, "additionalProperties": False})
            takes += (
                ', or a range such as {"gte": low, "lte": high} (also gt, lt; each may be null)'
            )

        def check(given: Any, validate: Any) -> Any:
            try:
                return validate(given)
            except ValidationError:
                raise ValueError(f"give {takes}, not {brief(given)}") from None

        # Written out, because several providers follow no $ref.
        schema = WithJsonSchema({"anyOf": [*forms, {"type": "null"}]})
        description = f"Optional filter on {self.path}: {takes}."
        annotation = Annotated[accepted | None, WrapValidator(check), schema]  # type: ignore[valid-type]
        return annotation, Field(None, description=description)

    def counts(self, scope: Scope, filter: Any) -> list[tuple[Any, int]]:
        """The values that the model may send, commonest first, with their numbers of documents."""
        allowed = get_args(self.value) if get_origin(self.value) is Literal else None
        counts = scope.facets(self.path, filter).items()
        return [(value, count) for value, count in counts if not allowed or value in allowed]

    def condition(self, given: Any, scope: Scope) -> Json:
        if isinstance(given, dict):
            ends = {f"${end}": value for end, value in given.items() if value is not None}
            unquoted = {end: _unquoted(value) for end, value in ends.items()}
            if self.kind != "untyped" or unquoted == ends:
                return {self.path: ends} if ends else {}
            # "2024" may mean a number or a year, and the stored values may refuse either reading.
            readings = [{self.path: ends}, {self.path: unquoted}]
            return {"$or": [reading for reading in readings if _usable(reading, scope)] or readings}
        values = given if isinstance(given, list) else [given]
        if self.kind == "date":  # As a range, a bare date covers its whole day.
            return {"$or": [{self.path: {"$gte": day, "$lte": day}} for day in values]}
        if self.kind == "untyped":  # Not told the type, a model may write "2024" for 2024.
            values = [*values, *map(_unquoted, values)]
        return {self.path: {"$match": given} if self.kind == "words" else {"$in": values}}


def _usable(filter: Json, scope: Scope) -> bool:
    try:
        scope.count(filter)
    except FilterError:
        return False
    return True


def _unquoted(value: Any) -> Any:
    return json.loads(value) if isinstance(value, str) and _QUOTED.fullmatch(value) else value


def field_filter(path: str, given: Any, declared: FieldMapping | None) -> FieldFilter:
    if declared and (not declared.options.index or declared.options.value_type == "binary"):
        raise QueryError(f"The mapping does not let {brief(path)} be filtered on.")
    kind = given or (declared.options.value_type if declared else None)
    if get_origin(kind) is list:
        (kind,) = get_args(kind)
    if isinstance(kind, type) and issubclass(kind, Enum):
        kind = Literal[tuple(member.value for member in kind)]
    if get_origin(kind) is Literal:
        return FieldFilter(path, kind, f"one of {json.dumps(get_args(kind), ensure_ascii=False)}")
    if kind is None:
        scalar = str | StrictBool | StrictInt | Annotated[StrictFloat, AllowInfNan(False)]
        return FieldFilter(path, scalar, "an exact value", "untyped")
    if kind in (str, "str", "keyword", "wildcard"):
        return FieldFilter(path, str, "an exact string")
    if kind in TEXT_TYPES:
        return FieldFilter(path, str, "words that it must all hold", "words")
    if kind in (bool, "bool", "boolean"):
        return FieldFilter(path, bool, "true or false")
    if kind in (int, "int", "token_count", *INTEGER_RANGES):
        return FieldFilter(path, Annotated[int, _NO_FLAG], "a whole number", "number")
    if kind in (float, *FLOAT_TYPES):
        return FieldFilter(path, Annotated[FiniteFloat, _NO_FLAG], "a number", "number")
    if kind in (date, datetime, *DATE_TYPES):
        return FieldFilter(path, Annotated[str, AfterValidator(_date)], "a YYYY-MM-DD date", "date")
    raise QueryError(
        f"'filterable' gives {brief(path)} the type {brief(given)}. Use str, int, float, bool, "
        "date, a Literal, an Enum or a mapping type such as 'keyword'."
    )
