"""The search tool that an agent is handed, free of any framework.

The model chooses a query and values for allow-listed fields. The scope comes from the developer.
"""

import json
import re
from bisect import bisect_right
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model

from semantic_retriever.adapters.binding import Binding
from semantic_retriever.adapters.options import SEARCH_OPTIONS, all_of, refuse_unknown
from semantic_retriever.adapters.tool_filters import FieldFilter, argument_name, field_filter
from semantic_retriever.documents import ROLES_KEY, TENANT_KEY, Hit, Json, entries_at
from semantic_retriever.errors import FilterError, QueryError, brief
from semantic_retriever.filters.parse import parse_filter
from semantic_retriever.schema.fields import TEXT_TYPES
from semantic_retriever.schema.mapping import FieldMapping, parse_mapping
from semantic_retriever.schema.values import texts
from semantic_retriever.scope import Scope
from semantic_retriever.search.request import Request, parse_request

NOTHING_MATCHED = "No results: nothing matched. Try other words, or fewer filters."

_OPTIONS = SEARCH_OPTIONS - {"vector"} | {"filterable", "metadata", "max_chars"}
_LEFT_OUT = "({} more left out for lack of room.)"
_LEAST_CHARS = 100
# JSON leaves these unescaped, yet they can end a line or command a terminal.
_CONTROLS = re.compile("[\x7f-\x9f\u2028\u2029]")
_dumps = json.JSONEncoder(ensure_ascii=False).encode


@dataclass(frozen=True)
class ToolResult:
    """`text` is for the model and `hits` are those it cites. `refused` marks a bad argument."""

    text: str
    hits: list[Hit]
    refused: bool = False


class SearchTool:
    """Searches passages with a model's arguments, and answers with one JSON object a line.

    Args:
        mapping: A mapping, or a scope of the index that has it. It gives fields their types.
        filterable: The fields that the model may filter on, as names or as `{name: type}`. A type
            is `str`, `int`, `float`, `bool`, `date`, a `Literal`, an `Enum` or a mapping type.
        metadata: The fields that the model is shown beside each passage.
        max_chars: The longest answer.
        search_options: Passed to `Scope.search`. A `filter` is combined with the model's.
    """

    def __init__(
        self,
        mapping: Scope | Mapping[str, Any] | None = None,
        *,
        k: int = 4,
        filterable: Iterable[str] | Mapping[str, Any] | None = (),
        metadata: Iterable[str] | None = (),
        max_chars: int = 8000,
        **search_options: Any,
    ) -> None:
        if isinstance(mapping, Scope):
            declared = mapping._catalog.mapping.fields
        else:
            declared = parse_mapping(mapping)[0].fields if mapping else {}
        if type(max_chars) is not int or max_chars < _LEAST_CHARS:
            raise QueryError(f"'max_chars' must be {_LEAST_CHARS} or more, not {brief(max_chars)}.")
        self._searched = _checked_options(k, search_options, declared).fields
        self._pinned = search_options.pop("filter", None)
        self._options = {"k": k, "unit": "passage", **search_options}
        self._metadata = _paths("metadata", metadata)
        self._max_chars = max_chars
        self._filters: dict[str, FieldFilter] = {}
        for path in _paths("filterable", filterable):
            given = filterable[path] if isinstance(filterable, Mapping) else None
            name = argument_name(path, self._filters)
            self._filters[name] = field_filter(path, given, declared.get(path))
        fields: Json = {name: filter.field() for name, filter in self._filters.items()}
        self.arguments: type[BaseModel] = create_model(
            "SearchArguments",
            __config__=ConfigDict(extra="forbid", protected_namespaces=()),
            query=(str, Field(description="What to look for: a question or a few keywords.")),
            **fields,
        )

    def run(self, target: Scope | Binding, arguments: Mapping[str, Any]) -> ToolResult:
        """Search `target`. A bad argument is answered; scope and storage errors are raised."""
        try:
            given = dict(self.arguments.model_validate(arguments))
        except ValidationError as error:
            return self.refusal(error)
        query = given.pop("query")
        if not query.strip():
            return self._refuse("'query' is empty. Say what to look for.")
        try:
            parse_request(query, 1)
        except QueryError as error:
            return self._refuse(str(error))
        scope = target if isinstance(target, Scope) else target.scope
        try:
            conditions = [
                self._filters[name].condition(value, scope)
                for name, value in given.items()
                if value not in (None, [], {})
            ]
            hits = target.search(query, filter=all_of(self._pinned, *conditions), **self._options)
        except FilterError as error:
            # This raises if the developer's own filter is at fault, which no model can correct.
            scope.count(self._pinned)
            return self._refuse(str(error))
        return self.render(hits)

    def fetch(self, scope: Scope, document_id: str, offset: int = 0) -> ToolResult:
        """A document's searched text from `offset` on, with `next_offset` if there is more."""
        found = scope.narrow(filter=self._pinned).get([document_id])
        if not found:  # A hidden document gets the same answer as a missing one.
            return self._refuse(f"No document has the id {brief(document_id)}.")
        source, searched = found[0].source, self._searched
        fields = {
            field.source_path: field
            for path, field in scope._catalog.fields.items()
            if not searched or searched.get(path)
        }
        whole = "\n\n".join(text for field in fields.values() for text in texts(field, source))
        if not 0 <= offset <= len(whole):
            return self._refuse(f"'offset' must be from 0 to {len(whole)}.")
        cited = _cited(document_id, self.shown_metadata(source), self._max_chars // 20)

        def page(size: int) -> str:
            more = {"next_offset": offset + size} if offset + size < len(whole) else {}
            return json_line({**cited, "text": whole[offset : offset + size], **more})

        sizes = range(1, self._max_chars)
        size = bisect_right(sizes, self._max_chars, key=lambda size: len(page(size)))
        return ToolResult(page(size) if size else _LEFT_OUT.format(1), [])

    def refusal(self, error: ValidationError, model: type[BaseModel] | None = None) -> ToolResult:
        """The answer to arguments that `model`, by default `arguments`, did not validate."""
        known = ", ".join((model or self.arguments).model_fields)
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

        shown = [(hit, self.shown_metadata(hit.source)) for hit in hits]

        def text(count: int, longest: int) -> str:
            lines = [_line(hit, metadata, longest) for hit, metadata in shown[:count]]
            note = [_LEFT_OUT.format(len(hits) - count)] if count < len(hits) else []
            return "\n".join(lines + note)

        room, count = self._max_chars, len(hits)
        if len(whole := text(count, room)) <= room:
            return ToolResult(whole, hits)
        if len(text(count, room // 100)) > room:
            count = bisect_right(range(1, count), room, key=lambda n: len(text(n, room // 100)))
        longest = bisect_right(range(1, room + 1), room, key=lambda n: len(text(count, n)))
        return ToolResult(text(count, longest), hits[:count])

    def _refuse(self, cause: str) -> ToolResult:
        text = f"Invalid arguments. {cause} Correct this and call the tool again."
        return ToolResult(text[: self._max_chars], [], refused=True)


def text_fields(mapping: Json) -> dict[str, FieldMapping]:
    """The fields that a search reads, semantic ones first."""
    fields = parse_mapping(mapping)[0].fields
    plain = {
        path: field
        for path, field in fields.items()
        if field.options.value_type in TEXT_TYPES and field.options.index
    }
    return {path: field for path, field in fields.items() if field.semantic} | plain


def json_line(value: Any) -> str:
    """One line that no string inside can end, with text in any script left readable."""
    return _CONTROLS.sub(lambda found: f"\\u{ord(found[0]):04x}", _dumps(value))


def _line(hit: Hit, metadata: Json, longest: int) -> str:
    line = _cited(hit.id, metadata, longest)
    if hit.headings:
        line["headings"] = [_cut(heading, longest) for heading in hit.headings]
    return json_line(line | {"text": _cut(hit.text, longest)})


def _cited(document_id: str, metadata: Json, longest: int) -> Json:
    shown = {key: _cut(value, longest) for key, value in metadata.items()}
    return {"id": document_id, "metadata": shown} if shown else {"id": document_id}


def _cut(value: Any, longest: int) -> Any:
    text = value if isinstance(value, str) else _dumps(value)
    return value if len(text) <= longest else text[:longest] + "…"


def _checked_options(k: int, options: Json, declared: Mapping[str, FieldMapping]) -> Request:
    refuse_unknown(options, _OPTIONS)
    request = parse_request("any query", k, **options)
    parse_filter(request.filter, declared)
    for name in request.fields or ():
        if declared and name not in declared:
            raise QueryError(f"'fields' names {brief(name)}, which the mapping does not declare.")
    return request


def _paths(option: str, given: Any) -> list[str]:
    if given is None:
        return []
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
