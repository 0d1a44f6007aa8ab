"""The core's search tool as a LlamaIndex tool."""

import asyncio
from collections.abc import Callable
from typing import Any, cast

from llama_index.core.base.response.schema import Response
from llama_index.core.schema import NodeWithScore
from llama_index.core.tools import FunctionTool, ToolMetadata
from llama_index.core.workflow import Context

from semantic_retriever import Hit, Scope, ScopeError
from semantic_retriever.adapters import Json
from semantic_retriever.adapters.binding import Binding
from semantic_retriever.adapters.tool import SearchTool

from .identity import Identity, scope_of_run, takes_context
from .nodes import to_node


def function_tool(
    tool: SearchTool, metadata: ToolMetadata, identity: Identity, bind: Callable[[Scope], Binding]
) -> FunctionTool:
    """The scope stays in closures, because a model's argument overrides `partial_params`."""

    def answer(scope: Scope, query: Any, filters: Json) -> Response:
        binding = bind(scope)
        result = tool.run(binding, {"query": query, **filters})
        best: dict[str, Hit] = {}
        for hit in result.hits:
            best.setdefault(hit.id, hit)
        cited = [
            NodeWithScore(node=to_node(hit, binding), score=hit.score) for hit in best.values()
        ]
        return Response(result.text, cited)

    def search(query: Any = None, **filters: Any) -> Response:
        return answer(cast(Scope, identity), query, filters)

    async def search_per_call(query: Any = None, **filters: Any) -> Response:
        return await asyncio.to_thread(answer, await scope_of_run(identity), query, filters)

    async def search_per_run(query: Any = None, *, ctx: Context, **filters: Any) -> Response:
        if not isinstance(ctx, Context):
            raise ScopeError("This request has no identity: 'ctx' must be the run's Context.")
        return await asyncio.to_thread(answer, await scope_of_run(identity, ctx), query, filters)

    if not takes_context(identity):
        return FunctionTool(search_per_call if callable(identity) else search, metadata)
    return FunctionTool(search_per_run, metadata)
