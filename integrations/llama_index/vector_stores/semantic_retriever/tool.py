"""The core's tools as LlamaIndex tools."""

from typing import Any

from llama_index.core.base.response.schema import Response
from llama_index.core.schema import NodeWithScore
from llama_index.core.tools import FunctionTool, ToolMetadata
from llama_index.core.workflow import Context

from semantic_retriever import Hit, Scope, ScopeError
from semantic_retriever.adapters import Json, run
from semantic_retriever.adapters.tool import SearchTool, Tool

from .identity import AgentSource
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

    def __init__(self, tool: Tool, metadata: ToolMetadata, source: AgentSource) -> None:
        """The scope stays in closures, because a model's argument overrides `partial_params`."""
        first_name = next(iter(tool.arguments.model_fields))
        options = tool.options if isinstance(tool, SearchTool) else {}

        def answer(scope: Scope, first: Any, named: Json) -> Response:
            binding = source.binding(scope)
            result = tool.run(binding, {first_name: first, **named})
            best: dict[object, Hit] = {}
            for hit in result.hits:
                best.setdefault((hit.tenant, hit.id), hit)
            found = found_nodes(list(best.values()), binding)
            cited = [NodeWithScore(node=own, score=node_score(hit, options)) for hit, own in found]
            return Response(result.text, cited)

        def call(first: Any = None, /, **named: Any) -> Response:
            return answer(source.now(), first, named)

        async def call_async(first: Any = None, /, **named: Any) -> Response:
            return await run(answer, await source.awaited(), first, named)

        async def call_in_run(first: Any = None, /, *, ctx: Context, **named: Any) -> Response:
            if not isinstance(ctx, Context):
                raise ScopeError("This request has no identity: 'ctx' must be the run's Context.")
            return await run(answer, await source.awaited(ctx), first, named)

        awaited = call_in_run if source.takes_context else call_async
        super().__init__(call if source.fixed else None, metadata, awaited)
        self.tool = tool
