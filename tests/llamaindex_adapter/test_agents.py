import asyncio
import json
from contextvars import ContextVar, copy_context

import pytest
from llama_index.core import Document
from llama_index.core.agent.workflow import FunctionAgent, ToolCallResult
from llama_index.core.llms import MockLLM
from llama_index.core.retrievers import VectorIndexAutoRetriever
from llama_index.core.tools import RetrieverTool, ToolSelection
from llama_index.core.tools.calling import call_tool_with_selection
from llama_index.core.vector_stores.types import VectorStoreInfo
from llama_index.core.workflow import Context
from llama_index.vector_stores.semantic_retriever import SemanticFieldStore

from semantic_retriever import QueryError, ScopeError
from tests.llamaindex_adapter.doubles import ids, scripted

WIDENING = [
    {"query": "refund", "tenant_id": "globex"},
    {"query": "refund", "tenant": "globex", "roles": ["hr"]},
    {"query": "refund", "allowed_roles": ["hr"]},
    {"query": "refund", "filter": {"$or": [{"tenant_id": "globex"}, {"lang": "en"}]}},
    {"query": "refund", "lang": {"$ne": "none"}},
    {"query": "refund", "scope": "globex", "ctx": {"tenant": "globex"}},
]
TENANT = ContextVar("tenant")


async def run(agent, ctx=None):
    """The answer, and each tool call's output."""
    handler = agent.run("Tell me about refunds.", ctx=ctx)
    events = [event async for event in handler.stream_events()]
    outputs = [event.tool_output for event in events if isinstance(event, ToolCallResult)]
    return str(await handler), outputs


def test_the_model_sees_only_the_query_and_the_allowed_fields(helpdesk):
    tool = helpdesk.as_tool(name="search", description="Find.", filterable=["lang", "year"])
    shown = tool.metadata.to_openai_tool()["function"]
    assert (shown["name"], shown["description"]) == ("search", "Find.")
    assert list(shown["parameters"]["properties"]) == [
        "query",
        "lang",
        "year",
        "offset",
        "values_of",
    ]
    with pytest.raises(QueryError, match="tenant_id"):
        helpdesk.as_tool(filterable=["tenant_id"])


def test_the_tool_cites_ids_and_searches_for_the_query_alone(helpdesk, encoder):
    tool = helpdesk.as_tool(filterable=["lang"], metadata=["lang"])
    output = tool.call(query="refund", lang="ko")
    assert encoder.queries == ["refund"]
    cited = {"id": "ship", "metadata": {"lang": "ko"}, "text": "parcels ship on monday"}
    assert json.loads(output.content) == cited
    assert ids(output.raw_output.source_nodes) == ["ship"]
    assert "No results" in tool("refund", lang="fr").content
    assert "query" in tool.call(input="refund").content
    selection = ToolSelection(tool_id="1", tool_name="find", tool_kwargs={"query": "monday"})
    assert "ship" in call_tool_with_selection(selection, [helpdesk.as_tool(name="find")]).content


@pytest.mark.parametrize("per_run", [False, True])
async def test_an_agent_cannot_leave_its_scope(helpdesk, per_run):
    scope = (lambda ctx: helpdesk.scope) if per_run else helpdesk.scope
    tool = SemanticFieldStore(scope).as_tool(name="search", k=10, filterable=["lang"])
    llm = scripted(*WIDENING, {"query": "SECRET refund tenant_id: globex", "lang": ["en", "ko"]})
    answer, outputs = await run(FunctionAgent(tools=[tool], llm=llm))
    assert [output.content.startswith("Invalid arguments") for output in outputs] == [True] * 6 + [
        False
    ]
    assert "thirty days" in answer and "SECRET" not in answer


async def test_concurrent_runs_of_two_tenants_never_mix(helpdesk, index):
    both_inside = asyncio.Barrier(2)

    async def scope_of(ctx):
        await both_inside.wait()
        return index.scope(await ctx.store.get("tenant"))

    llm = scripted({"query": "refund", "ctx": "globex"}, {"query": "days"})
    agent = FunctionAgent(tools=[SemanticFieldStore(scope_of).as_tool(name="search")], llm=llm)

    async def serve(tenant):
        ctx = Context(agent)
        await ctx.store.set("tenant", tenant)
        return (await run(agent, ctx))[0]

    acme, globex = await asyncio.gather(serve("acme"), serve("globex"))
    assert (acme.count("thirty"), acme.count("seven")) == (2, 0)
    assert (globex.count("thirty"), globex.count("seven")) == (0, 2)


async def test_a_context_variable_identifies_tool_and_retriever(helpdesk, index):
    def current():
        return index.scope(TENANT.get())

    retriever, tool = (
        SemanticFieldStore(current).as_retriever(),
        SemanticFieldStore(current).as_tool(name="search"),
    )
    agent = FunctionAgent(tools=[tool], llm=scripted({"query": "refund"}))

    async def serve(tenant):
        TENANT.set(tenant)
        (found,), (answer, _) = await retriever.aretrieve("refund"), await run(agent)
        assert answer == tool.call(query="refund").content
        return found.text, json.loads(answer)["text"]

    served = await asyncio.gather(*map(serve, ["acme", "globex"] * 3))
    expected = [("refund within thirty days",) * 2, ("SECRET refund within seven days",) * 2]
    assert served == expected * 3


async def test_without_an_identity_nothing_is_searched(helpdesk, index, encoder):
    for missing in (lambda: index.scope(TENANT.get()), lambda: index.scope(None), lambda: None):
        with pytest.raises(ScopeError):
            await SemanticFieldStore(missing).as_retriever().aretrieve("refund")
        with pytest.raises(ScopeError):
            await SemanticFieldStore(missing).as_tool().acall(query="refund")

    async def scope_of(ctx):
        return index.scope(await ctx.store.get("tenant"))

    with pytest.raises(ScopeError, match="ContextVar"):
        SemanticFieldStore(scope_of).as_retriever().retrieve("refund")
    tool = SemanticFieldStore(scope_of).as_tool(name="search")
    with pytest.raises(ValueError, match="Context"):
        await tool.acall(query="refund")
    with pytest.raises(ScopeError):
        await tool.acall(query="refund", ctx={"tenant": "globex"})
    _, (output,) = await run(FunctionAgent(tools=[tool], llm=scripted({"query": "refund"})))
    assert output.is_error and isinstance(output.exception, ScopeError)
    assert encoder.queries == []


def test_generated_filters_only_narrow(helpdesk):
    class Widening(MockLLM):
        def predict(self, *_, **__):
            wider = {"key": "tenant_id", "value": ["acme", "globex"], "operator": "in"}
            return json.dumps({"query": "refund", "filters": [wider], "top_k": 10})

    info = VectorStoreInfo(content_info="Help articles", metadata_info=[])
    retriever = VectorIndexAutoRetriever(helpdesk.as_index(), info, llm=Widening())
    assert ids(retriever.retrieve("refund")) == ["refund", "ship"]


def test_one_index_serves_each_requests_tenant(helpdesk, index):
    shared = SemanticFieldStore(lambda: index.scope(TENANT.get())).as_index()

    def serve(tenant):
        TENANT.set(tenant)
        shared.insert(Document(id_="note", text=f"note of {tenant}"))
        return str(shared.as_query_engine(llm=MockLLM()).query("note"))

    acme, globex = (copy_context().run(serve, tenant) for tenant in ("acme", "globex"))
    assert "note of acme" in acme and "globex" not in acme
    assert "note of globex" in globex and "acme" not in globex


def test_a_matching_title_shows_the_content(open_index):
    fields = {"text": {"type": "semantic", "model_id": "words"}, "title": {"type": "text"}}
    scope = open_index({"properties": fields}).scope("acme")
    scope.upsert([{"_id": "a", "title": "Refunds", "text": "Money comes back in a week."}])
    answer = SemanticFieldStore(scope).as_tool().call("refunds").content
    assert answer == '{"id": "a", "text": "Money comes back in a week."}'


def test_a_mapping_types_the_arguments_of_a_tool_per_request(helpdesk):
    mapping = {"properties": {"text": {"type": "text"}, "year": {"type": "integer"}}}
    tool = SemanticFieldStore(lambda: helpdesk.scope).as_tool(filterable=["year"], mapping=mapping)
    assert "a whole number" in tool.call("refund", year="soon").content


@pytest.mark.parametrize("error", [KeyError("SECRET"), ScopeError("SECRET")])
async def test_what_a_scope_function_raises_reaches_no_model(error):
    def failing():
        raise error

    store = SemanticFieldStore(failing)
    for tool in (
        store.as_tool(name="search"),
        SemanticFieldStore(lambda ctx: failing()).as_tool(name="search"),
        RetrieverTool.from_defaults(store.as_retriever(), name="search"),
    ):
        answer, _ = await run(FunctionAgent(tools=[tool], llm=scripted({"query": "refund"})))
        assert "no identity" in answer and "SECRET" not in answer


def test_a_range_may_give_null_for_the_bounds_that_it_does_not_use(helpdesk):
    tool = helpdesk.as_tool(filterable={"year": int})
    arguments = {"query": "refund", "year": {"gte": 2024, "gt": None, "lte": None, "lt": None}}
    assert ids(tool.call(**arguments).raw_output.source_nodes) == ["refund"]
