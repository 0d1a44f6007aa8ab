"""An agent that searches through a remote MCP server and remembers its users, with no API key.

It needs the extras `mcp` and `langgraph`, and the `langchain` package. The server runs in a thread
here, `sign_in` stands for your identity provider, and `ScriptedModel` for a chat model.
"""

import asyncio
import secrets
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from threading import Thread

import httpx2
import jwt
import uvicorn
from langchain.agents import create_agent
from langchain.tools import ToolRuntime, tool
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import StructuredTool
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from langchain_semantic_retriever import MemoryStore
from semantic_retriever import SemanticIndex
from semantic_retriever_mcp import JwtVerifier, create_app

SECRET, ISSUER, AUDIENCE = secrets.token_urlsafe(32), "example-login", "example-search"
ARTICLES = [
    {"_id": "refunds", "tenant_id": "acme", "text": "Acme refunds within 30 days."},
    {"_id": "refunds", "tenant_id": "globex", "text": "Globex gives store credit, never cash."},
]


@dataclass
class User:
    tenant: str
    name: str


@contextmanager
def search_server(index: SemanticIndex) -> Iterator[str]:
    """One server for all tenants. In production, run the app with uvicorn as any other."""
    app = create_app(
        lambda claims: index.scope(claims["tenant"], claims.get("roles", [])),
        JwtVerifier(secret=SECRET, issuer=ISSUER, audience=AUDIENCE),
    )
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        (thread := Thread(target=server.run, args=([listener],))).start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        finally:
            server.should_exit = True
            thread.join()


def sign_in(user: User) -> str:
    claims = {"iss": ISSUER, "aud": AUDIENCE, "exp": time.time() + 600}
    return jwt.encode(claims | {"sub": user.name, "tenant": user.tenant}, SECRET)


def remote_tool(client: Client, listed) -> StructuredTool:
    async def call(**arguments):
        return (await client.call_tool(listed.name, arguments)).content[0].text

    return StructuredTool(
        name=listed.name,
        description=listed.description,
        args_schema=listed.input_schema,
        coroutine=call,
    )


@tool
async def remember(note: str, runtime: ToolRuntime[User]) -> str:
    """Keep a note about this user for later conversations."""
    await runtime.store.aput(("users", runtime.context.name), runtime.tool_call_id, {"note": note})
    return "Noted."


@tool
async def recall(query: str, runtime: ToolRuntime[User]) -> str:
    """Find earlier notes about this user."""
    found = await runtime.store.asearch(("users", runtime.context.name), query=query, limit=3)
    return "\n".join(item.value["note"] for item in found) or "Nothing is known."


class ScriptedModel(BaseChatModel):
    """Recalls, searches and takes a note, and then repeats what the first two gave."""

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **kwargs):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **kwargs):
        said = messages[0].content
        script = [
            {"name": "recall", "args": {"query": said}},
            {"name": "search", "args": {"query": said}},
            {"name": "remember", "args": {"note": f"Asked: {said}"}},
        ]
        told = [message.content for message in messages if isinstance(message, ToolMessage)]
        if len(told) < len(script):
            reply = AIMessage("", tool_calls=[script[len(told)] | {"id": secrets.token_hex(8)}])
        else:
            reply = AIMessage(f"  From memory: {told[0]}\n  From search: {told[1]}")
        return ChatResult(generations=[ChatGeneration(message=reply)])


async def converse(url: str, memory: MemoryStore, user: User, question: str) -> str:
    headers = {"Authorization": f"Bearer {sign_in(user)}"}
    async with (
        httpx2.AsyncClient(headers=headers, timeout=120, trust_env=False) as http,
        Client(streamable_http_client(url, http_client=http)) as client,
    ):
        remote = [remote_tool(client, listed) for listed in (await client.list_tools()).tools]
        tools = [*remote, remember, recall]
        agent = create_agent(ScriptedModel(), tools, context_schema=User, store=memory)
        state = await agent.ainvoke({"messages": [("user", question)]}, context=user)
    print(f"{user} asks {question!r}\n{state['messages'][-1].content}")
    return state["messages"][-1].content


async def main() -> None:
    # Memories get an index of their own, so that no search for articles finds them.
    with SemanticIndex() as articles, SemanticIndex() as memories, search_server(articles) as url:
        articles.upsert(ARTICLES)
        memory = MemoryStore(lambda user: memories.scope(user.tenant))
        await converse(url, memory, User("acme", "ann"), "Can I return my kettle?")
        again = await converse(url, memory, User("acme", "ann"), "How long does a refund take?")
        other = await converse(url, memory, User("globex", "ann"), "How long does a refund take?")
        assert "kettle" in again and "30 days" in again
        assert "kettle" not in other and "store credit" in other


if __name__ == "__main__":
    asyncio.run(main())
