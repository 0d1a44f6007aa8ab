"""The core's tools as LlamaIndex tools."""

from collections.abc import Callable
from typing import Any

from llama_index.core.base.response.schema import Response
from llama_index.core.schema import NodeWithScore
from llama_index.core.tools import FunctionTool, ToolMetadata
from llama_index.core.workflow import Context

from semantic_retriever import Hit, Scope, ScopeError
from semantic_retriever.adapters import Json, run
from semantic_retriever.adapters.binding import Binding
from semantic_retriever.adapters.identity import awaited_scope
from semantic_retriever.adapters.tool import SearchTool, Tool

from .identity import Identity, takes_context
from .nodes import found_nodes
from .queries import node_score


class StrictMetadata(ToolMetadata):
    """OpenAI's strict mode wants every property required, and LlamaIndex does not see to that.

    An argument that is not needed is then sent as null.
    """

    def to_openai_tool(self, skip_length_check: bool = False) -> Json:
        tool = super().to_openai_tool(skip_length_check)
        parameters = tool["function"]["parameters"]
        parameters["required"] = list(parameters["properties"])
        return tool


class SemanticFieldTool(FunctionTool):
    """What `SemanticFieldStore.as_tool` returns."""

    def __init__(
        self,
        tool: Tool,
        metadata: ToolMetadata,
        identity: Identity,
        bind: Callable[[Scope], Binding],
    ) -> None:
        plain, awaited = _functions(tool, identity, bind)
        super().__init__(plain, metadata, awaited)
        self.tool = tool


def _functions(
    tool: Tool, identity: Any, bind: Callable[[Scope], Binding]
) -> tuple[Callable[..., Any] | None, Callable[..., Any]]:
    """The scope stays in closures, because a model's argument overrides `partial_params`."""
    first_name = next(iter(tool.arguments.model_fields))
    options = tool.options if isinstance(tool, SearchTool) else {}

    def answer(scope: Scope, first: Any, named: Json) -> Response:
        binding = bind(scope)
        result = tool.run(binding, {first_name: first, **named})
        best: dict[object, Hit] = {}
        for hit in result.hits:
            best.setdefault((hit.tenant, hit.id), hit)
        found = found_nodes(list(best.values()), binding)
        cited = [NodeWithScore(node=node, score=node_score(hit, options)) for hit, node in found]
        return Response(result.text, cited)

    def call(first: Any = None, /, **named: Any) -> Response:
        return answer(identity, first, named)

    async def call_async(first: Any = None, /, **named: Any) -> Response:
        return await run(answer, identity, first, named)

    async def call_per_request(first: Any = None, /, **named: Any) -> Response:
        scope = await awaited_scope(identity, read_only=True)
        return await run(answer, scope, first, named)

    async def call_per_run(first: Any = None, /, *, ctx: Context, **named: Any) -> Response:
        if not isinstance(ctx, Context):
            raise ScopeError("This request has no identity: 'ctx' must be the run's Context.")
        scope = await awaited_scope(identity, ctx, read_only=True)
        return await run(answer, scope, first, named)

    if not takes_context(identity):
        return (None, call_per_request) if callable(identity) else (call, call_async)
    return None, call_per_run
