"""An allow-listed field as a tool's argument: its name, its schema and the filter it becomes.

Each field is one property, whose schema is a single value, a list of strings, or null. Gemini keeps
only the last of those forms and takes only strings in an enum, so the list can say everything,
ranges included. Anthropic's strict mode allows 16 unions in a request, so a field makes only one.
"""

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
    BeforeValidator,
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
_BOUNDS = {">=": "gte", ">": "gt", "<=": "lte", "<": "lt"}
# Only a number or a date follows the sign, so that a value such as "<none>" stays a value.
_COMPARISON = re.compile(r"([<>]=?) ?(-?[0-9][0-9.:TZe +-]*)")
_QUOTED = re.compile(r"true|false|-?(0|[1-9][0-9]{0,17})(\.[0-9]{1,17})?")
# Models often quote numbers, which pydantic reads. It would read true as 1 as well.
_NO_FLAG = WrapValidator(lambda value, check: check(None if isinstance(value, bool) else value))


def optional(kind: Any, forms: list[Json], description: str) -> tuple[Any, Any]:
    """An argument that may be null. Its schema is written out, as some providers take no $ref."""
    schema = WithJsonSchema({"anyOf": [*forms, {"type": "null"}]})
    return Annotated[kind | None, schema], Field(None, description=description)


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
    #: The only values that the model may send, by the strings that stand for them in the schema.
    choices: dict[str, Any] | None = None

    def field(self) -> tuple[Any, Any]:
        one, takes = TypeAdapter(self.value), self.takes
        text: Json = {"type": "string", **({"enum": list(self.choices)} if self.choices else {})}
        single = text if self.choices else one.json_schema()
        forms = list(single.get("anyOf", [single]))
        listed = self.value is not bool and self.kind != "words"
        ranged = self.kind in ("number", "date", "untyped")
        if listed:
            forms.append({"type": "array", "items": text})
            takes += ", or a list of which any may match"
        if ranged:
            low, high = ("2024-01-01", "2024-07-01") if self.kind == "date" else (10, 20)
            takes += f', or a range such as [">={low}", "<{high}"] (either end may be left out)'

        def terms(given: Any) -> Iterable[tuple[str, Any]]:
            if ranged and isinstance(given, dict) and given.keys() <= {*_BOUNDS.values()}:
                yield from ((end, value) for end, value in given.items() if value is not None)
                return
            for value in given if listed and isinstance(given, list) else [given]:
                found = ranged and isinstance(value, str) and _COMPARISON.fullmatch(value)
                yield (_BOUNDS[found[1]], found[2]) if found else ("eq", value)

        def read(given: Any) -> list[tuple[str, Any]] | None:
            """Each value, with the comparison that is asked for."""
            if given is None:
                return None
            try:
                return [(sign, one.validate_python(value)) for sign, value in terms(given)]
            except ValidationError:
                raise ValueError(f"give {takes}, not {brief(given)}") from None

        kind = Annotated[Any, AfterValidator(read)]
        return optional(kind, forms, f"Optional filter on {self.path}: {takes}.")

    def counts(self, scope: Scope, filter: Any) -> list[tuple[Any, int]]:
        """The values that the model may send, commonest first, with their numbers of documents."""
        allowed, found = self.choices, scope.facets(self.path, filter).items()
        counts = [
            (getattr(value, "value", value), n) for value, n in found
        ]  # A flag may be an enum.
        return [(value, n) for value, n in counts if not allowed or value in allowed.values()]

    def condition(self, terms: list[tuple[str, Any]], scope: Scope) -> Json:
        """One of the plain values has to match, and every comparison."""
        values = [value for sign, value in terms if sign == "eq"]
        bounds = [{f"${sign}": value} for sign, value in terms if sign != "eq"]
        conditions = [self._within(bound, scope) for bound in bounds]
        return {"$and": [*conditions, self._any_of(values)] if values else conditions}

    def _within(self, bound: Json, scope: Scope) -> Json:
        unquoted = {sign: _unquoted(value) for sign, value in bound.items()}
        if self.kind != "untyped" or unquoted == bound:
            return {self.path: bound}
        # "2024" may mean a number or a year, and the stored values may refuse either reading.
        readings = [{self.path: bound}, {self.path: unquoted}]
        return {"$or": [reading for reading in readings if _usable(reading, scope)] or readings}

    def _any_of(self, values: list[Any]) -> Json:
        if self.kind == "date":  # As a range, a bare date covers its whole day.
            return {"$or": [{self.path: {"$gte": day, "$lte": day}} for day in values]}
        if self.kind == "untyped":  # Not told the type, a model may write "2024" for 2024.
            values = [*values, *map(_unquoted, values)]
        return {self.path: {"$match": values[0]} if self.kind == "words" else {"$in": values}}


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
        choices = {v if isinstance(v, str) else json.dumps(v): v for v in get_args(kind)}
        chosen = BeforeValidator(lambda v: choices.get(v, v) if isinstance(v, str) else v)
        takes = f"one of {json.dumps(list(choices), ensure_ascii=False)}"
        return FieldFilter(path, Annotated[kind, chosen], takes, choices=choices)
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
