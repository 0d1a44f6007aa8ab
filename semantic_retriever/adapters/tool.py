"""The tools that an agent is handed, free of any framework.

The model chooses a query and values for allow-listed fields. The scope comes from the developer.
"""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, ValidationError, create_model

from semantic_retriever.adapters.answers import (
    ToolResult,
    document_line,
    passage_lines,
    value_lines,
)
from semantic_retriever.adapters.binding import Binding
from semantic_retriever.adapters.options import SEARCH_OPTIONS, all_of, refuse_unknown
from semantic_retriever.adapters.sharing import get_named
from semantic_retriever.adapters.tool_filters import (
    FieldFilter,
    argument_name,
    field_filter,
    optional,
)
from semantic_retriever.documents import (
    ROLES_KEY,
    TENANT_KEY,
    Hit,
    Json,
    Record,
    entries_at,
    values_at,
)
from semantic_retriever.errors import (
    FilterError,
    MappingError,
    ModelError,
    QueryError,
    StorageError,
    brief,
)
from semantic_retriever.filters.parse import parse_filter
from semantic_retriever.schema.mapping import FieldMapping, parse_mapping
from semantic_retriever.schema.values import texts
from semantic_retriever.scope import Scope
from semantic_retriever.search.request import Request, parse_request

__all__ = ["FetchTool", "SearchTool", "Tool", "ToolResult"]

_log = logging.getLogger(__name__)

NOTHING_MATCHED = "No results: nothing matched. Try other words, or fewer filters."
NOTHING_RELEVANT = (
    "No results: nothing relevant matched. Try other words or fewer filters, "
    "or say that the documents do not answer this."
)
_NO_MORE = "No more results."
_OUTAGE = "Search is unavailable for now, whatever the arguments. Try again later."
_FAILED = "The search failed on this query. Try a shorter one, or try again later."

_OPTIONS = SEARCH_OPTIONS - {"vector", "offset"} | {"filterable", "metadata", "max_chars"}
_LEAST_CHARS = 100
#: Each page ranks all those before it again, so a model may not skip more hits than this.
_MOST_SKIPPED = 1000
_BETWEEN_TEXTS = "\n\n"

Target = Scope | Binding


class Tool(ABC):
    """Whatever it returns or raises may be shown to a model."""

    arguments: type[BaseModel]
    max_chars: int

    def run(self, target: Target, arguments: Mapping[str, Any]) -> ToolResult:
        """A bad argument and a model's failure are answered. Other errors are raised."""
        try:
            given = dict(self.arguments.model_validate(arguments))
        except ValidationError as error:
            return self._refuse(" ".join(map(self._problem, error.errors())))
        # An error that quotes a provider or a database can hold a key or an address.
        try:
            return self._answer(target, given)
        except (ModelError, QueryError) as error:
            if error.__cause__ is None:
                raise
            _log.warning("A tool's search failed: %s", error)
            return ToolResult(_OUTAGE if isinstance(error, ModelError) else _FAILED, refused=True)
        except (MappingError, StorageError) as error:
            if error.__context__ is None:
                raise
            _log.warning("A tool's search failed: %s", error)
            kind = StorageError if isinstance(error, StorageError) else MappingError
            raise kind("The index cannot be used. The cause has been logged.") from error

    @abstractmethod
    def _answer(self, target: Target, given: Json) -> ToolResult: ...

    def _problem(self, problem: Mapping[str, Any]) -> str:
        name = brief(problem["loc"][0]) if problem["loc"] else "The arguments"
        if problem["type"] == "extra_forbidden":
            known = ", ".join(self.arguments.model_fields)
            return f"{name} is not an argument; the arguments are {known}."
        return f"{name}: {problem['msg'].removeprefix('Value error, ')}."

    def _refuse(self, cause: str) -> ToolResult:
        text = f"Invalid arguments. {cause} Correct this and call the tool again."
        return ToolResult(text[: self.max_chars], refused=True)


class SearchTool(Tool):
    """Searches passages with a model's arguments, or lists the values of a filterable field.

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
            declared = mapping.catalog.mapping.fields
        else:
            declared = parse_mapping(mapping)[0].fields if mapping else {}
        if type(max_chars) is not int or max_chars < _LEAST_CHARS:
            raise QueryError(f"'max_chars' must be {_LEAST_CHARS} or more, not {brief(max_chars)}.")
        self.max_chars = max_chars
        self._request = _checked_options(k, search_options, declared)
        self.pinned = search_options.pop("filter", None)
        self.options = {"unit": "passage", **search_options}
        self._metadata = _paths("metadata", metadata)
        self._filters: dict[str, FieldFilter] = {}
        for path in _paths("filterable", filterable):
            given = filterable[path] if isinstance(filterable, Mapping) else None
            name = argument_name(path, self._filters)
            self._filters[name] = field_filter(path, given, declared.get(path))
        self.arguments = _search_arguments(self._filters)

    def citation(self, scope: Scope, stored: Record | Hit) -> Json:
        """What names a document, and the part of its metadata that the model may see."""
        citation: Json = {"id": stored.id}
        if scope.shared:
            citation["tenant"] = stored.tenant
        found = {path: entries_at(stored.source, path) for path in self._metadata}
        if shown := {path: got[0] if len(got) == 1 else got for path, got in found.items() if got}:
            citation["metadata"] = shown
        return citation

    def texts(self, target: Target, source: Json) -> dict[str, list[str]]:
        """By path, the strings that `fetch` joins: those of each field that a hit can show."""
        content = target.field if isinstance(target, Binding) else None
        searched = self._request.fields
        return {
            field.source_path: texts(field, source)
            for path, field in _scope_of(target).catalog.fields.items()
            if not searched or searched.get(path) or path == content
        }

    def _answer(self, target: Target, given: Json) -> ToolResult:
        scope, query = _scope_of(target), given.pop("query")
        offset, listed = given.pop("offset") or 0, given.pop("values_of", None)
        if listed is None and (problem := _unsearchable(query, offset)):
            return self._refuse(problem)
        try:
            conditions = [
                self._filters[name].condition(terms, scope)
                for name, terms in given.items()
                if terms
            ]
            filter = all_of(self.pinned, *conditions)
            if listed is None:
                answer = self._passages(target, query, filter, offset)
            else:
                counts = self._filters[listed].counts(scope, filter)[offset:]
                answer = value_lines(counts, self.max_chars)
        except FilterError as error:
            # This raises if the developer's own filter is at fault, which no model can correct.
            scope.count(self.pinned)
            return self._refuse(str(error))
        if answer.text or offset:
            return answer if answer.text else ToolResult(_NO_MORE)
        thresholded = listed is None and self._request.min_relevance
        return ToolResult(NOTHING_RELEVANT if thresholded else NOTHING_MATCHED)

    def _passages(self, target: Target, query: str, filter: Any, offset: int) -> ToolResult:
        options = {"distinct": lambda hit: (hit.headings, hit.text.strip()), **self.options}
        hits = target.search(query, self._request.k, filter=filter, offset=offset, **options)
        return passage_lines(hits, [self._located(target, hit) for hit in hits], self.max_chars)

    def _located(self, target: Target, hit: Hit) -> Json:
        """A hit that is its document's whole first text needs no offset."""
        citation, by_path = self.citation(_scope_of(target), hit), self.texts(target, hit.source)
        if hit.headings:
            citation["headings"] = hit.headings
        paths = list(by_path)
        before = [text for path in paths[: paths.index(hit.field)] for text in by_path[path]]
        own = by_path[hit.field]
        if hit.item:  # It also counts the nulls in a list, which have no text.
            before += own[: hit.item - values_at(hit.source, hit.field)[: hit.item].count(None)]
        if before or hit.text != own[0]:
            citation["offset"] = len(_BETWEEN_TEXTS.join([*before, ""])) + hit.start
        return citation


class FetchTool(Tool):
    """Reads the documents that `search` can find.

    It takes a hit's tenant too, unless every call has `scope` and that shares none.
    """

    name = "fetch_document"
    description = (
        "Read a document that a search found, from its start or from a result's offset. "
        "A long one comes in parts: pass next_offset as offset."
    )

    def __init__(self, search: SearchTool, scope: Scope | None) -> None:
        self._search, self.max_chars = search, search.max_chars
        fields: Json = {
            "id": (str, Field(description="The id of a search result.")),
            "offset": _offset("A result's offset, or a next_offset."),
        }
        if scope is None or scope.shared:
            fields["tenant"] = optional(str, [{"type": "string"}], "That result's tenant, if any.")
        self.arguments = _closed("FetchArguments", fields)

    def _answer(self, target: Target, given: Json) -> ToolResult:
        scope, offset = _scope_of(target), given["offset"] or 0
        readable, found = scope.narrow(filter=self._search.pinned), []
        if not (tenant := given.get("tenant")):
            found = get_named(readable, [given["id"]])
        elif tenant in (scope.tenant, *scope.shared):
            found = readable.within(tenant).get([given["id"]])
        if not found:  # A hidden document or tenant gets the same answer as a missing one.
            return self._refuse(f"No document has the id {brief(given['id'])}.")
        by_path = self._search.texts(target, found[0].source)
        text = _BETWEEN_TEXTS.join(string for strings in by_path.values() for string in strings)
        if offset > len(text):
            return self._refuse(f"'offset' must be from 0 to {len(text)}.")
        return document_line(self._search.citation(scope, found[0]), text, offset, self.max_chars)


def _scope_of(target: Target) -> Scope:
    return target if isinstance(target, Scope) else target.scope


def _unsearchable(query: str, offset: int) -> str | None:
    if not query.strip():
        return "'query' is empty. Say what to look for."
    if offset > _MOST_SKIPPED:
        return f"'offset' counts results, and can be at most {_MOST_SKIPPED}."
    try:
        parse_request(query, 1)
    except QueryError as error:
        return str(error)
    return None


def _search_arguments(filters: Mapping[str, FieldFilter]) -> type[BaseModel]:
    paging = "For the next page: how many results the same search has given you so far."
    fields: Json = {
        "query": (str, Field(description="What to look for: a question or a few keywords.")),
        **{name: filter.field() for name, filter in filters.items()},
        "offset": _offset(paging),
    }
    if filters:
        listing = (
            "Lists the values of this filter, commonest first, in place of a search. "
            "The filters that you give apply, and the query may be empty."
        )
        names = [{"type": "string", "enum": list(filters)}]
        fields["values_of"] = optional(Literal[tuple(filters)], names, listing)
    return _closed("SearchArguments", fields)


def _offset(description: str) -> tuple[Any, Any]:
    return optional(NonNegativeInt, [{"type": "integer"}], description)


def _closed(name: str, fields: Json) -> type[BaseModel]:
    config = ConfigDict(extra="forbid", protected_namespaces=())
    model: type[BaseModel] = create_model(name, __config__=config, **fields)
    return model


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
                "and the model cannot choose them."
            )
    return list(dict.fromkeys(paths))
