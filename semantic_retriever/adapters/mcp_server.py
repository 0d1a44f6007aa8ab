"""The tools in MCP's terms, and their server over stdio. No argument of a call names the scope."""

import asyncio
import sys
from contextlib import redirect_stdout
from importlib.metadata import version
from typing import Any

from semantic_retriever.adapters.identity import ScopeSource
from semantic_retriever.adapters.tool import FetchTool, SearchTool, Tool, ToolResult
from semantic_retriever.encoders import awaiting
from semantic_retriever.errors import SemanticRetrieverError, distribution, needs_extra
from semantic_retriever.scope import Scope

try:
    from mcp import MCPError, types
    from mcp.server.lowlevel import Server
    from mcp.server.stdio import stdio_server
except ImportError as error:
    raise ImportError(needs_extra("The MCP server", "mcp")) from error

_SEARCH = (
    "Search the documents. Answers with the best passages, one JSON object a line. "
    "Cite a passage by its id, and give its id and offset to fetch to read on from there."
)


def create_server(scope: Scope, *, description: str | None = None, **options: Any) -> Server[Any]:
    """A server for `scope`. `description` says what it holds; `options` are `SearchTool`'s."""
    scope = scope.narrow(read_only=True)
    return tool_server(SearchTool(scope, **options), ScopeSource(scope), description)


def tool_server(search: SearchTool, source: ScopeSource, description: str | None) -> Server[Any]:
    """A function in `source` is given each call's context."""
    fetch = FetchTool(search, source.fixed)
    tools: dict[str, Tool] = {"search": search, "fetch": fetch}
    offered = [
        _declared("search", f"{description or ''} {_SEARCH}".lstrip(), search),
        _declared("fetch", fetch.description, fetch),
    ]

    async def list_tools(context: object, params: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=offered)

    async def call_tool(context: object, call: types.CallToolRequestParams) -> types.CallToolResult:
        if call.name not in tools:
            raise MCPError(types.INVALID_PARAMS, "Unknown tool. The tools are search and fetch.")
        try:
            scope = await source.awaited(context)
            result = await awaiting.run(tools[call.name].run, scope, call.arguments or {})
        except SemanticRetrieverError as error:
            result = ToolResult(str(error), refused=True)
        text = types.TextContent(type="text", text=result.text)
        return types.CallToolResult(content=[text], is_error=result.refused)

    name, number = "semantic-retriever", version(distribution())
    return Server(name, version=number, on_list_tools=list_tools, on_call_tool=call_tool)


def serve(scope: Scope, **options: Any) -> None:
    """Serve over stdio until the client hangs up. Whatever is printed meanwhile goes to stderr."""
    server = create_server(scope, **options)

    async def run() -> None:
        async with stdio_server() as (reader, writer):
            # The SDK diverts the descriptor, but Python would flush its buffer after that ends.
            with redirect_stdout(sys.stderr):
                await server.run(reader, writer, server.create_initialization_options())

    asyncio.run(run())


def _declared(name: str, description: str, tool: Tool) -> types.Tool:
    return types.Tool(
        name=name,
        description=description,
        input_schema=tool.arguments.model_json_schema(),
        annotations=types.ToolAnnotations(read_only_hint=True, open_world_hint=False),
    )
