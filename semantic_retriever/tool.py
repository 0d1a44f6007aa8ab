"""The search tool that an agent is handed, free of any framework.

The model chooses a query and values for allow-listed fields. The scope comes from the developer.
"""

import inspect
import json
import keyword
import re
from bisect import bisect_right
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import date, datetime
from enum import Enum
from typing import Annotated, Any, Literal, NamedTuple, get_args, get_origin

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    StrictBool,
    StrictFloat,
    StrictInt,
    TypeAdapter,
    ValidationError,
    WithJsonSchema,
    WrapValidator,
    create_model,
)

from semantic_retriever.dates import instant
from semantic_retriever.documents import ROLES_KEY, TENANT_KEY, Hit, Json, entries_at
from semantic_retriever.errors import FilterError, QueryError, brief
from semantic_retriever.filters.parse import parse_filter
from semantic_retriever.mapping.declaration import Declared, parse_mapping
from semantic_retriever.mapping.fields import DATE_TYPES, FLOAT_TYPES, INTEGER_BITS, TEXT_TYPES
from semantic_retriever.scope import Scope
from semantic_retriever.search.request import parse_request

NOTHING_MATCHED = "No results: nothing matched. Try other words, or fewer filters."

_OPTIONS = inspect.signature(parse_request).parameters.keys() - {"query", "k", "vector"}
_BOUNDS = ("gte", "gt", "lte", "lt")
_LEFT_OUT = "({} more left out for lack of room.)"
_LEAST_CHARS = 100
# JSON leaves these unescaped, and some readers take them for the end of a line.
_LINE_BREAKS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}


@dataclass(frozen=True)
class ToolResult:
    """`text` is for the model and `hits` are those it cites. `refused` marks a bad argument."""

    text: str
    hits: list[Hit]
    refused: bool = False


class SearchTool:
    """Searches passages with a model's arguments, and answers with one JSON object a line.

    Args:
        mapping: `scope.mapping`, which gives declared fields their types.
        filterable: The fields that the model may filter on, as names or as `{name: type}`. A type
            is `str`, `int`, `float`, `bool`, `date`, a `Literal`, an `Enum` or a mapping type.
        metadata: The fields that the model is shown beside each passage.
        max_chars: The longest answer.
        search_options: Passed to `Scope.search`. A `filter` is combined with the model's.
    """

    def __init__(
        self,
        mapping: Mapping[str, Any] | None = None,
        *,
        k: int = 4,
        filterable: Iterable[str] | Mapping[str, Any] = (),
        metadata: Iterable[str] = (),
        max_chars: int = 8000,
        **search_options: Any,
    ) -> None:
        declared = parse_mapping(mapping)[0].fields if mapping else {}
        if type(max_chars) is not int or max_chars < _LEAST_CHARS:
            raise QueryError(f"'max_chars' must be {_LEAST_CHARS} or more, not {brief(max_chars)}.")
        _check_options(k, search_options, declared)
        self._pinned = search_options.pop("filter", None)
        self._options = {"k": k, "unit": "passage", **search_options}
        self._metadata = _paths("metadata", metadata)
        self._max_chars = max_chars
        self._filters: dict[str, _Filter] = {}
        for path in _paths("filterable", filterable):
            given = filterable[path] if isinstance(filterable, Mapping) else None
            name = _argument_name(path, self._filters)
            self._filters[name] = _filter(path, given, declared.get(path))
        fields: Json = {name: one.field() for name, one in self._filters.items()}
        self.arguments: type[BaseModel] = create_model(
            "SearchArguments",
            __config__=ConfigDict(extra="forbid", protected_namespaces=()),
            query=(str, Field(description="What to look for: a question or a few keywords.")),
            **fields,
        )

    def run(self, scope: Scope, arguments: Mapping[str, Any]) -> ToolResult:
        """Search `scope`. A bad argument is answered; scope and storage errors are raised."""
        try:
            given = dict(self.arguments.model_validate(arguments))
        except ValidationError as error:
            return self.refusal(error)
        query = given.pop("query")
        if not query.strip():
            return self._refuse("'query' is empty. Say what to look for.")
        conditions = [
            self._filters[name].condition(value)
            for name, value in given.items()
            if value not in (None, [], {})
        ]
        try:
            parse_request(query, 1)
            narrowed = scope.narrow(filter={"$and": conditions})
        except (QueryError, FilterError) as error:
            return self._refuse(str(error))
        return self.render(narrowed.search(query, filter=self._pinned, **self._options))

    def refusal(self, error: ValidationError) -> ToolResult:
        """The answer to arguments that `arguments` did not validate."""
        known = ", ".join(self.arguments.model_fields)
        problems = []
        for problem in error.errors():
            name = brief(problem["loc"][0]) if problem["loc"] else "The arguments"
            if problem["type"] == "extra_forbidden":
                problems.append(f"{name} is not an argument; the arguments are {known}.")
            else:
                problems.append(f"{name}: {problem['msg'].removeprefix('Value error, ')}.")
        return self._refuse(" ".join(problems))

    def shown_metadata(self, source: Json) -> Json:
        """The part of a document's source that the model may see."""
        found = {path: entries_at(source, path) for path in self._metadata}
        return {path: got[0] if len(got) == 1 else got for path, got in found.items() if got}

    def render(self, hits: list[Hit]) -> ToolResult:
        """The hits within `max_chars`: long values are cut first, then the last hits dropped."""
        if not hits:
            return ToolResult(NOTHING_MATCHED, [])

        def text(count: int, longest: int) -> str:
            lines = [self._line(hit, longest) for hit in hits[:count]]
            note = [_LEFT_OUT.format(len(hits) - count)] if count < len(hits) else []
            return "\n".join(lines + note)

        room = self._max_chars
        counts, lengths = range(1, len(hits) + 1), range(1, room + 1)
        count = bisect_right(counts, room, key=lambda count: len(text(count, room // 100)))
        longest = bisect_right(lengths, room, key=lambda longest: len(text(count, longest)))
        return ToolResult(text(count, longest), hits[:count])

    def _line(self, hit: Hit, longest: int) -> str:
        shown = {key: _cut(got, longest) for key, got in self.shown_metadata(hit.source).items()}
        metadata = {"metadata": shown} if shown else {}
        return json_line({"id": hit.id, **metadata, "text": _cut(hit.text, longest)})

    def _refuse(self, cause: str) -> ToolResult:
        text = f"Invalid arguments. {cause} Correct this and call the tool again."
        return ToolResult(text[: self._max_chars], [], refused=True)


def json_line(value: Json) -> str:
    """One line that no string inside can end, with text in any script left readable."""
    return json.dumps(value, ensure_ascii=False).translate(_LINE_BREAKS)


def _cut(value: Any, longest: int) -> Any:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return value if len(text) <= longest else text[:longest] + "…"


def _check_options(k: int, options: Json, declared: Mapping[str, Declared]) -> None:
    if unknown := sorted(options.keys() - _OPTIONS):
        raise QueryError(
            f"{brief(unknown[0])} is not an option of the search tool. Beside k, filterable, "
            f"metadata and max_chars it takes {', '.join(sorted(_OPTIONS))}."
        )
    request = parse_request("any query", k, **options)
    parse_filter(request.filter, declared)
    for name in request.fields or ():
        if declared and name not in declared:
            raise QueryError(f"'fields' names {brief(name)}, which the mapping does not declare.")


def _paths(option: str, given: Any) -> list[str]:
    paths = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    for path in paths:
        if not isinstance(path, str) or not path or path.startswith("$"):
            raise QueryError(f"{option!r} takes field names, not {brief(path)}.")
        if path.partition(".")[0] in (TENANT_KEY, ROLES_KEY):
            raise QueryError(
                f"Remove {path!r} from {option!r}: tenant and roles belong to the scope, "
                "and the model neither sees nor chooses them."
            )
    return list(dict.fromkeys(paths))


def _argument_name(path: str, taken: Iterable[str]) -> str:
    """Providers want ASCII identifiers, and pydantic and the frameworks keep some names."""
    name = re.sub(r"\W+", "_", path, flags=re.ASCII).strip("_")[:50]
    if not name[:1].isalpha():
        name = f"field_{name}".rstrip("_")
    kept = {"query", "self", "config", "runtime", "callbacks", "run_manager", "kwargs", *taken}
    candidates = (name, f"{name}_filter", *(f"{name}_{n}" for n in range(2, len(kept) + 2)))
    return next(
        one
        for one in candidates
        if one not in kept and not keyword.iskeyword(one) and not hasattr(BaseModel, one)
    )


def _date(text: str) -> str:
    if instant(text) is None:
        raise ValueError("not a date")
    return text


def _no_flag(value: Any, check: Any) -> Any:
    return check(None if isinstance(value, bool) else value)


class _Filter(NamedTuple):
    """One allow-listed field: `value` is the type of one value, and `takes` says so in words."""

    path: str
    value: Any
    takes: str
    kind: Literal["equal", "words", "number", "date"] = "equal"

    def field(self) -> tuple[Any, Any]:
        value, takes = self.value, self.takes
        accepted, one = value, TypeAdapter(value).json_schema()
        forms = list(one.get("anyOf", [one]))
        if value is not bool and self.kind != "words":
            accepted = accepted | list[value]
            forms.append({"type": "array", "items": one})
            takes += ", or a list of which any may match"
        if self.kind in ("number", "date"):
            accepted = accepted | dict[Literal[_BOUNDS], value | None]  # type: ignore[valid-type]
            bounds = dict.fromkeys(_BOUNDS, one)
            forms.append({"type": "object", "properties": bounds, "additionalProperties": False})
            takes += ', or a range such as {"gte": low, "lte": high} (also gt, lt; each optional)'

        def check(given: Any, validate: Any) -> Any:
            try:
                return validate(given)
            except ValidationError:
                raise ValueError(f"give {takes}") from None

        # Written out, because several providers follow no $ref.
        schema = WithJsonSchema({"anyOf": [*forms, {"type": "null"}]})
        description = f"Optional filter on {self.path}: {takes}."
        annotation = Annotated[accepted | None, WrapValidator(check), schema]  # type: ignore[valid-type]
        return annotation, Field(None, description=description)

    def condition(self, given: Any) -> Json:
        if isinstance(given, dict):
            ends = [(f"${end}", value) for end, value in given.items() if value is not None]
            return {self.path: dict(ends)} if ends else {}
        values = given if isinstance(given, list) else [given]
        if self.kind == "date":  # As a range, a bare date covers its whole day.
            return {"$or": [{self.path: {"$gte": day, "$lte": day}} for day in values]}
        return {self.path: {"$match": given} if self.kind == "words" else {"$in": values}}


def _filter(path: str, given: Any, declared: Declared | None) -> _Filter:
    if declared and (not declared.options.index or declared.options.value_type == "binary"):
        raise QueryError(f"The mapping does not let {brief(path)} be filtered on.")
    kind = given or (declared.options.value_type if declared else None)
    if get_origin(kind) is list:
        (kind,) = get_args(kind)
    if isinstance(kind, type) and issubclass(kind, Enum):
        kind = Literal[tuple(member.value for member in kind)]
    if get_origin(kind) is Literal:
        return _Filter(path, kind, f"one of {json.dumps(get_args(kind), ensure_ascii=False)}")
    if kind is None:
        return _Filter(path, str | StrictBool | StrictInt | StrictFloat, "an exact value")
    if kind in (str, "keyword", "wildcard"):
        return _Filter(path, str, "an exact string")
    if kind in TEXT_TYPES:
        return _Filter(path, str, "words that it must all hold", "words")
    if kind in (bool, "boolean"):
        return _Filter(path, bool, "true or false")
    if kind in (int, "token_count", *INTEGER_BITS):
        return _Filter(path, Annotated[int, WrapValidator(_no_flag)], "a whole number", "number")
    if kind in (float, *FLOAT_TYPES):
        return _Filter(path, Annotated[float, WrapValidator(_no_flag)], "a number", "number")
    if kind in (date, datetime, *DATE_TYPES):
        return _Filter(path, Annotated[str, AfterValidator(_date)], "a YYYY-MM-DD date", "date")
    raise QueryError(
        f"'filterable' gives {brief(path)} the type {brief(given)}. Use str, int, float, bool, "
        "date, a Literal, an Enum or a mapping type such as 'keyword'."
    )
