"""An MCP server with `search` and `fetch` tools: for one scope, or for each caller's own."""

from semantic_retriever.adapters.mcp_http import JwtVerifier, create_app
from semantic_retriever.adapters.mcp_server import create_server, serve

__all__ = ["JwtVerifier", "create_app", "create_server", "serve"]
