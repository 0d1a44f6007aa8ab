"""The tools' schemas, as each provider's own converter sends them. No request is made."""

import json
from datetime import date
from typing import Literal

import jsonschema
import pytest
from langchain_anthropic import ChatAnthropic
from langchain_core.utils.function_calling import convert_to_openai_tool
from langchain_google_genai import ChatGoogleGenerativeAI
from llama_index.llms.openai import OpenAI, OpenAIResponses
from llama_index.vector_stores.semantic_retriever import SemanticFieldStore as LlamaIndexStore

from langchain_semantic_retriever import SemanticFieldStore as LangChainStore

FILTERABLE = {
    "price": float,
    "year": int,
    "updated": date,
    "tier": Literal[1, 2],
    "plan": Literal["free", "paid"],
    "team": str,
    "archived": bool,
    "title": "text",
    **dict.fromkeys(["lang", "size", "created"]),
}
ONE = {"price": 1.5, "year": 2023, "updated": "2023-05-01", "tier": 1, "plan": "free", "team": "a"}
ONE |= {"archived": False, "title": "old", "lang": "ko", "size": 5, "created": "2020-01-01"}
TWO = {"price": 9.5, "year": 2024, "updated": "2024-05-01", "tier": 2, "plan": "paid", "team": "b"}
TWO |= {"archived": True, "title": "new", "lang": "en", "size": 50, "created": "2021-01-01"}
#: Each of these selects TWO.
ARGUMENTS = [
    {"price": ["9.5"]},
    {"price": [">2"]},
    {"year": [">=2024", "<2030"]},
    {"updated": [">=2024-01-01"]},
    {"tier": ["2"]},
    {"plan": ["paid"]},
    {"team": ["b", "c"]},
    {"archived": True},
    {"title": "new"},
    {"lang": ["en"]},
    {"size": [">10"]},
    {"created": [">2020-06-01"]},
]


@pytest.fixture
def scope(index):
    index.scope("acme").upsert(
        [{"_id": "one", "text": "x"} | ONE, {"_id": "two", "text": "x"} | TWO]
    )
    return index.scope("acme", shared=["help"])


def check(schema, call, strict):
    """Every condition can be said within the schema, and the tool understands it."""
    unused = dict.fromkeys(schema["properties"]) if strict else {}
    for condition in ARGUMENTS:
        arguments = unused | {"query": "x"} | condition
        jsonschema.validate(arguments, schema)
        assert [json.loads(line)["id"] for line in call(arguments).splitlines()] == ["two"]


def check_strict(schemas):
    for schema in schemas:
        assert schema["required"] == list(schema["properties"])
        assert schema["additionalProperties"] is False
        assert not any(f'"{key}":' in json.dumps(schema) for key in ("$ref", "minimum"))
    assert json.dumps(schemas).count('"object"') == len(schemas)
    assert json.dumps(schemas).count('"anyOf"') <= 16  # Anthropic's limit for one request.


def test_gemini_through_langchain(scope):
    tools = LangChainStore(scope).as_tools(filterable=FILTERABLE)
    model = ChatGoogleGenerativeAI(model="gemini-2.5-flash", api_key="unused")
    (sent,) = model._format_tools(model.bind_tools(tools).kwargs["tools"])
    search, fetch = (declared.parameters for declared in sent.function_declarations)
    assert (search.required, fetch.required) == (["query"], ["id"])
    schema = search.json_schema.model_dump(mode="json", by_alias=True, exclude_none=True)
    check(schema, tools[0].invoke, strict=False)


def test_anthropic_and_openai_in_strict_mode_through_langchain(scope):
    tools = LangChainStore(scope).as_tools(filterable=FILTERABLE)
    bound = ChatAnthropic(model="claude-sonnet-4-5", api_key="unused").bind_tools(
        tools, strict=True
    )
    for schemas in (
        [tool["input_schema"] for tool in bound.kwargs["tools"]],
        [convert_to_openai_tool(tool, strict=True)["function"]["parameters"] for tool in tools],
    ):
        check_strict(schemas)
        check(schemas[0], tools[0].invoke, strict=True)


@pytest.mark.parametrize("kind", [OpenAI, OpenAIResponses])
def test_openai_in_strict_mode_through_llamaindex(scope, kind):
    tools = LlamaIndexStore(scope).as_tools(filterable=FILTERABLE)
    sent = kind(model="gpt-4o", api_key="unused", strict=True)._prepare_chat_with_tools(tools, "x")
    schemas = [tool.get("function", tool)["parameters"] for tool in sent["tools"]]
    check_strict(schemas)
    check(schemas[0], lambda arguments: tools[0].call(**arguments).content, strict=True)
