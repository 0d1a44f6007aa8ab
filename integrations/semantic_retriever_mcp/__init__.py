"""An MCP server with `search` and `fetch` tools over one scope."""

from importlib.util import find_spec

if find_spec("mcp") is None:
    raise ImportError("The MCP server needs the extra 'mcp': install semantic-retriever[mcp].")

from semantic_retriever_mcp.server import create_server, serve

__all__ = ["create_server", "serve"]
