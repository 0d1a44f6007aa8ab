"""An MCP server with `search` and `fetch` tools over one scope."""

from semantic_retriever.adapters.mcp_server import create_server, serve

__all__ = ["create_server", "serve"]
