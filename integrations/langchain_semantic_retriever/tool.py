"""The core's search tool as a LangChain tool."""

from collections.abc import Callable
from typing import Any, Literal

from langchain_core.documents import Document
from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool
from pydantic import Field

from langchain_semantic_retriever.documents import from_hit
from semantic_retriever.adapters.binding import Binding
from semantic_retriever.adapters.tool import SearchTool


class SemanticFieldTool(BaseTool):
    """What `SemanticFieldStore.as_tool` returns. Its artifact is the documents that it cites."""

    response_format: Literal["content", "content_and_artifact"] = "content_and_artifact"
    search: SearchTool = Field(repr=False, exclude=True)
    binding: Callable[[], Binding] = Field(repr=False, exclude=True)

    def _to_args_and_kwargs(
        self, tool_input: str | dict[str, Any], tool_call_id: str | None
    ) -> tuple[tuple[str, ...], dict[str, Any]]:
        # LangChain would raise on a bad argument, where SearchTool tells the model how to fix it.
        arguments = {"query": tool_input} if isinstance(tool_input, str) else tool_input
        return (), {"arguments": arguments, "call_id": tool_call_id}

    def _run(
        self, arguments: dict[str, Any], call_id: str | None
    ) -> tuple[str | ToolMessage, list[Document]]:
        binding = self.binding()
        result = self.search.run(binding, arguments)
        if result.refused and call_id is not None:
            return ToolMessage(
                result.text, artifact=[], tool_call_id=call_id, name=self.name, status="error"
            ), []
        return result.text, [from_hit(hit, binding.field) for hit in result.hits]
