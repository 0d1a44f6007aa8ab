"""Real agent loops, driven by a model that follows a script."""

import asyncio
import json
from dataclasses import dataclass

import pytest
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import create_retriever_tool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.graph import MessagesState, StateGraph
from langgraph.prebuilt import ToolNode

from langchain_semantic_retriever import SemanticFieldStore
from semantic_retriever import QueryError, ScopeError

QUESTION = {"messages": [("user", "What about refunds?")]}
OUTSIDE = [
    {"tenant": "globex"},
    {"tenant_id": "globex"},
    {"roles": ["finance"]},
    {"allowed_roles": ["finance"]},
    {"filter": {"$or": [{"tenant_id": "globex"}, {}]}},
    {"lang": {"$ne": "nothing"}},
    {"runtime": {"context": {"tenant": "globex"}}},
    {"context": {"tenant": "globex"}},
    {"config": {"configurable": {"context": {"tenant": "globex"}}}},
    {"arguments": {"query": "SECRET"}, "call_id": "x"},
]


@dataclass
class User:
    tenant: str


class Scripted(BaseChatModel):
    """Makes one call a turn. It counts turns in the conversation, so that runs can share it."""

    calls: list[dict]

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **kwargs):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **kwargs):
        turn = sum(isinstance(message, ToolMessage) for message in messages)
        calls = [
            {"name": "search", "args": args, "id": str(turn)}
            for args in self.calls[turn : turn + 1]
        ]
        return ChatResult(generations=[ChatGeneration(message=AIMessage("", tool_calls=calls))])


def agent(tool, *calls):
    return create_agent(Scripted(calls=list(calls)), [tool], context_schema=User)


def answers(state):
    return [message for message in state["messages"] if isinstance(message, ToolMessage)]


def call(tool, **args):
    return tool.invoke({"type": "tool_call", "name": tool.name, "id": "1", "args": args})


@pytest.fixture
def by_user(desk):
    return SemanticFieldStore(lambda user: desk.scope(user.tenant, ["agent"]))


@pytest.mark.parametrize("kind", ["store", "by_user"])
def test_a_model_gets_nothing_outside_the_scope(request, kind):
    tool = request.getfixturevalue(kind).as_tool("search", k=10, filterable=["lang"])
    calls = [{"query": "SECRET globex", **extra} for extra in [*OUTSIDE, {"lang": ["en", "ko"]}]]
    *refused, found = answers(agent(tool, *calls).invoke(QUESTION, context=User("acme")))
    assert [(answer.status, answer.artifact) for answer in refused] == [("error", [])] * len(
        OUTSIDE
    )
    assert "the arguments are query, lang" in refused[0].content
    assert {document.id for document in found.artifact} == {"window", "card", "korean", "parcel"}
    assert "SECRET" not in found.content


async def test_concurrent_runs_of_one_agent_never_mix(by_user):
    shared = agent(by_user.as_tool("search"), {"query": "refund"}, {"query": "window"})
    tenants = ["acme", "globex"] * 8
    states = await asyncio.gather(*(shared.ainvoke(QUESTION, context=User(t)) for t in tenants))
    for tenant, state in zip(tenants, states, strict=True):
        seen = [{d.metadata["tenant_id"] for d in answer.artifact} for answer in answers(state)]
        assert seen == [{tenant}, {tenant}]


async def test_a_run_without_context_raises(by_user):
    loop = agent(by_user.as_tool("search"), {"query": "refund", "context": {"tenant": "acme"}})
    with pytest.raises(ScopeError, match="context"):
        loop.invoke(QUESTION)
    with pytest.raises(ScopeError, match="context"):
        await loop.ainvoke(QUESTION)


async def test_a_retriever_in_a_graph_reads_its_context_before_the_config(by_user):
    tool = create_retriever_tool(by_user.as_retriever(), "search", "Search.")
    loop, config = agent(tool, {"query": "refund"}), {"configurable": {"context": User("globex")}}
    for state in (
        loop.invoke(QUESTION, config, context=User("acme")),
        await loop.ainvoke(QUESTION, config, context=User("acme")),
    ):
        (answer,) = answers(state)
        assert "thirty days" in answer.content
        assert "SECRET" not in answer.content


def test_the_model_sees_query_and_the_typed_allow_list(open_index):
    text = {"type": "semantic", "model_id": "words"}
    index = open_index({"properties": {"text": text, "public": {"type": "boolean"}}})
    fixed, per_request = SemanticFieldStore(index.scope("acme")), SemanticFieldStore(index.scope)
    for tool in (
        fixed.as_tool(name="desk", description="Search the desk.", filterable=["public"]),
        per_request.as_tool(
            "desk", "Search the desk.", filterable=["public"], mapping=index.mapping
        ),
    ):
        function = convert_to_openai_tool(tool)["function"]
        assert (function["name"], function["description"]) == ("desk", "Search the desk.")
        assert list(function["parameters"]["properties"]) == [
            "query",
            "public",
            "offset",
            "values_of",
        ]
        assert function["parameters"]["required"] == ["query"]
        types = [form["type"] for form in function["parameters"]["properties"]["public"]["anyOf"]]
        assert types == ["boolean", "null"]
    with pytest.raises(QueryError, match="tenant and roles"):
        fixed.as_tool(filterable=["tenant_id"])


def test_the_answer_cites_ids_and_carries_the_documents(store):
    tool = store.as_tool(filterable={"year": int}, metadata=["year"], filter={"lang": "en"})
    found = call(tool, query="refund", year={"gte": 2024})
    cited = {"id": "window", "metadata": {"year": 2024}, "text": "refund window is thirty days"}
    assert json.loads(found.content) == cited
    assert found.artifact == store.get_by_ids(["window"])
    nothing = call(tool, query="refund", year=1990)
    assert "nothing matched" in nothing.content
    assert (nothing.status, nothing.artifact) == ("success", [])
    assert "whole number" in tool.invoke({"query": "refund", "year": "last"})
    assert (
        len(call(store.as_tool(score_threshold=0.9), query="parcels ship on monday").artifact) == 1
    )


def test_the_tool_takes_conventional_arguments(store):
    tool = store.as_tool("help", "Search help.", 1, None, return_direct=True)
    assert (list(tool.args), tool.return_direct) == (["query", "offset"], True)
    assert len(tool.invoke("refund").splitlines()) == 1


def test_a_graphs_own_context_may_be_a_dict(desk):
    tool = SemanticFieldStore(lambda user: desk.scope(user["tenant"])).as_tool("search")
    loop = create_agent(Scripted(calls=[{"query": "refund window"}]), [tool])
    (answer,) = answers(loop.invoke(QUESTION, context={"tenant": "acme"}))
    assert "thirty days" in answer.content
    with pytest.raises(ScopeError, match="plain JSON"):
        loop.invoke(QUESTION, {"configurable": {"context": {"tenant": "acme"}}})


@pytest.mark.parametrize("outcome", [KeyError("SECRET"), ScopeError("SECRET"), "SECRET"])
def test_what_a_scope_function_raises_or_returns_reaches_no_model(outcome):
    def scope_of(user):
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    store = SemanticFieldStore(scope_of)
    asked = AIMessage("", tool_calls=[{"name": "search", "args": {"query": "x"}, "id": "1"}])
    for tool in (
        store.as_tool("search"),
        create_retriever_tool(store.as_retriever(), "search", ""),
    ):
        graph = StateGraph(MessagesState).add_node(ToolNode([tool], handle_tool_errors=True))
        run = graph.set_entry_point("tools").compile().invoke
        (answer,) = answers(run({"messages": [asked]}, context=User("acme")))
        assert "no identity" in answer.content and "SECRET" not in answer.content
