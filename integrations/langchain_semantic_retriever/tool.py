"""The core's tools as LangChain tools."""

from typing import Any, Literal

from langchain_core.documents import Document
from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool
from pydantic import Field, InstanceOf

from langchain_semantic_retriever.documents import from_hits
from semantic_retriever import Scope
from semantic_retriever.adapters import run
from semantic_retriever.adapters.identity import ScopeSource
from semantic_retriever.adapters.tool import Tool

_Answer = tuple[str | ToolMessage, list[Document]]


class SemanticFieldTool(BaseTool):
    """What `SemanticFieldStore.as_tool` returns. Its artifact is the passages that it cites."""

    response_format: Literal["content", "content_and_artifact"] = "content_and_artifact"
    tool: Tool = Field(repr=False, exclude=True)
    source: InstanceOf[ScopeSource] = Field(repr=False, exclude=True)

    def _to_args_and_kwargs(
        self, tool_input: str | dict[str, Any], tool_call_id: str | None
    ) -> tuple[tuple[str, ...], dict[str, Any]]:
        # LangChain would raise on a bad argument, where our tool tells the model how to fix it.
        if isinstance(tool_input, str):
            tool_input = {next(iter(self.tool.arguments.model_fields)): tool_input}
        return (), {"arguments": tool_input, "call_id": tool_call_id}

    def _filter_injected_args(self, tool_input: dict[str, Any]) -> dict[str, Any]:
        # Nothing is injected, and LangChain would inspect the whole schema on each call to see so.
        return dict(tool_input)

    def _run(self, arguments: dict[str, Any], call_id: str | None) -> _Answer:
        return self._answer(self.source.now(), arguments, call_id)

    async def _arun(self, arguments: dict[str, Any], call_id: str | None) -> _Answer:
        return await run(self._answer, await self.source.awaited(), arguments, call_id)

    def _answer(self, scope: Scope, arguments: dict[str, Any], call_id: str | None) -> _Answer:
        binding = self.source.binding(scope)
        result = self.tool.run(binding, arguments)
        if result.refused and call_id is not None:
            return ToolMessage(
                result.text, artifact=[], tool_call_id=call_id, name=self.name, status="error"
            ), []
        return result.text, from_hits(result.hits, binding)
