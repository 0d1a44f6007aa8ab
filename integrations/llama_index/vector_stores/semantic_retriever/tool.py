"""The search tool for agents."""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from inspect import isawaitable, signature
from typing import Any

from llama_index.core.base.response.schema import Response
from llama_index.core.schema import NodeWithScore
from llama_index.core.tools import FunctionTool, ToolMetadata
from llama_index.core.workflow import Context

from semantic_retriever import QueryError, Scope, ScopeError
from semantic_retriever.tool import SearchTool

from .content import content_field_of
from .identity import checked_scope, identifying
from .nodes import to_node

_DESCRIPTION = "Search the knowledge base. Returns the best passages, each with its document's id."


def create_search_tool(
    scope: Scope | Callable[..., Any],
    *,
    name: str = "search_documents",
    description: str = _DESCRIPTION,
    k: int = 4,
    filterable: Iterable[str] | Mapping[str, Any] = (),
    mapping: Mapping[str, Any] | None = None,
    content_field: str | None = None,
    return_direct: bool = False,
    **options: Any,
) -> FunctionTool:
    """A tool whose output is bounded text, with the cited nodes in `raw_output.source_nodes`.

    Args:
        scope: A scope, or a function, sync or async, that returns one for each call. If it takes
            an argument, that is the agent run's workflow `Context`.
        filterable: The fields that the model may filter on, as names or as `{name: type}`.
        mapping: Gives those fields their types where `scope` is a function.
        options: `metadata` (the fields to show), `max_chars`, and those of `Scope.search`.
    """
    if not callable(scope):
        mapping = mapping or checked_scope(scope).mapping
        if "external" in scope.semantic_fields.values():
            options.setdefault("mode", "keyword")  # The model cannot supply a vector.
    tool = SearchTool(mapping, k=k, filterable=filterable, **options)
    metadata = ToolMetadata(description, name, tool.arguments, return_direct)

    def answer(within: Scope, arguments: Mapping[str, Any]) -> Response:
        result, field = tool.run(within, arguments), content_field_of(within, content_field)
        best = {hit.id: hit for hit in reversed(result.hits)}
        hits = [hit for hit in result.hits if best[hit.id] is hit]
        nodes = [NodeWithScore(node=to_node(hit, field), score=hit.score) for hit in hits]
        return Response(result.text, nodes)

    async def identify(*context: object) -> Scope:
        with identifying():
            found = await asyncio.to_thread(scope, *context) if callable(scope) else scope
            return checked_scope(await found if isawaitable(found) else found)

    # The scope stays in these closures: a model's argument would override `partial_params`.
    def search(query: Any = None, **arguments: Any) -> Response:
        return answer(checked_scope(scope), {"query": query, **arguments})

    async def search_per_call(query: Any = None, **arguments: Any) -> Response:
        return await asyncio.to_thread(answer, await identify(), {"query": query, **arguments})

    async def search_per_run(query: Any = None, *, ctx: Context, **arguments: Any) -> Response:
        if not isinstance(ctx, Context):
            raise ScopeError("This request has no identity: 'ctx' must be the run's Context.")
        return await asyncio.to_thread(answer, await identify(ctx), {"query": query, **arguments})

    if not callable(scope):
        return FunctionTool(search, metadata)
    if not any(one.default is one.empty for one in signature(scope).parameters.values()):
        return FunctionTool(search_per_call, metadata)
    if "ctx" in tool.arguments.model_fields:
        raise QueryError("Remove 'ctx' from 'filterable': LlamaIndex passes the Context by it.")
    return FunctionTool(search_per_run, metadata)
