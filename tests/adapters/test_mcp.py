"""A real MCP client, against the server in a process of its own."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from mcp import Client, MCPError, StdioServerParameters

from semantic_retriever_mcp import create_server

ROOT = Path(__file__).parents[2]
DOCUMENTS = [
    {"_id": "en", "tenant_id": "acme", "text": "refund in 30 days", "lang": "en", "cost": 1},
    {"_id": "ko", "tenant_id": "acme", "text": "refund 환불은 30일", "lang": "ko"},
    {"_id": "staff", "tenant_id": "acme", "text": "refund script", "allowed_roles": ["agent"]},
    {"_id": "boss", "tenant_id": "acme", "text": "refund secret", "allowed_roles": ["boss"]},
    {"_id": "draft", "tenant_id": "acme", "text": "refund secret", "draft": True},
    {"_id": "other", "tenant_id": "globex", "text": "refund secret"},
]
NOISY_SERVER = """
import sys
from semantic_retriever import SemanticIndex
from semantic_retriever_mcp import serve
from tests.fakes import WordEncoder

encoder = WordEncoder()
scope = SemanticIndex(sys.argv[1], models={"words": encoder}).scope("acme")
encoder.embed_query = lambda text: print("noise") or encoder.vector(text)
serve(scope)
"""


@pytest.fixture
def filled(index):
    index.upsert(DOCUMENTS)
    return index


def ids(result):
    return {json.loads(line)["id"] for line in result.content[0].text.splitlines()}


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_client_lists_and_calls_the_tools_within_the_scope(filled, tmp_path, mode):
    options = "--tenant acme --role agent --mode keyword --filterable lang:keyword --metadata lang"
    arguments = ["-m", "semantic_retriever_mcp", str(tmp_path / "index"), *options.split()]
    arguments += ["--filter", '{"draft": {"$ne": true}}', "--description", "The help desk."]
    server = StdioServerParameters(command=sys.executable, args=arguments)
    async with Client(server, mode=mode) as client:
        search, fetch = (await client.list_tools()).tools
        assert (search.name, fetch.name) == ("search", "fetch")
        assert search.description.startswith("The help desk.")
        assert list(search.input_schema["properties"]) == ["query", "lang", "offset", "values_of"]

        assert ids(await client.call_tool("search", {"query": "refund"})) == {"en", "ko", "staff"}
        assert ids(await client.call_tool("search", {"query": "환불", "lang": "ko"})) == {"ko"}
        fetched = (await client.call_tool("fetch", {"id": "en"})).content[0].text
        expected = {"id": "en", "metadata": {"lang": "en"}, "text": "refund in 30 days"}
        assert json.loads(fetched) == expected

        for name in ("boss", "draft", "other", "absent"):
            refused = await client.call_tool("fetch", {"id": name})
            assert refused.is_error
            assert f"No document has the id '{name}'" in refused.content[0].text
        for name, given in (("search", {"query": "secret"}), ("fetch", {"id": "other"})):
            refused = await client.call_tool(name, given | {"tenant": "globex"})
            assert refused.is_error
            assert "'tenant' is not an argument" in refused.content[0].text
        with pytest.raises(MCPError, match="search and fetch"):
            await client.call_tool("delete", {})

        filled.scope("acme", ["agent"]).delete(["staff"])
        assert ids(await client.call_tool("search", {"query": "refund"})) == {"en", "ko"}


def test_stdout_carries_only_the_protocol(filled, tmp_path):
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}}
    hello["clientInfo"] = {"name": "test", "version": "1"}
    call = {"name": "search", "arguments": {"query": "refund"}}
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [sys.executable, "-c", NOISY_SERVER, tmp_path / "index"]
    with subprocess.Popen(command, cwd=ROOT, encoding="utf-8", **pipes) as server:
        for message in (
            {"id": 1, "method": "initialize", "params": hello},
            {"method": "notifications/initialized"},
            {"id": 2, "method": "tools/call", "params": call},
        ):
            print(json.dumps({"jsonrpc": "2.0", **message}), file=server.stdin, flush=True)
            if "id" in message:
                assert "result" in json.loads(server.stdout.readline())
        rest, errors = server.communicate(timeout=60)
    assert (rest, server.returncode) == ("", 0)
    assert "noise" in errors


async def test_a_storage_error_is_a_tool_error(filled):
    async with Client(create_server(filled.scope("acme"))) as client:
        filled.close()
        result = await client.call_tool("search", {"query": "refund"})
    assert result.is_error
    assert "closed" in result.content[0].text


def test_a_missing_extra_is_named():
    code = "import sys; sys.modules['mcp'] = None; import semantic_retriever_mcp"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "ImportError: The MCP server needs the extra 'mcp'" in done.stderr
