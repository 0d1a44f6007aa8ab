import json
from dataclasses import replace
from datetime import date
from enum import Enum
from typing import Literal

import pytest

from semantic_retriever import FilterError, QueryError, StorageError
from semantic_retriever.adapters.tool import NOTHING_MATCHED, SearchTool

PROPERTIES = {
    "text": {"type": "semantic", "model_id": "words"},
    "title": {"type": "text"},
    "language": {"type": "keyword"},
    "year": {"type": "integer"},
    "price": {"type": "float"},
    "updated": {"type": "date"},
    "archived": {"type": "boolean"},
    "note": {"type": "keyword", "index": False},
}
FILTERABLE = ["title", "language", "year", "price", "updated", "archived", "tags", "author.name"]
ONE = {"title": "Old rules", "language": "en", "year": 2023, "price": 1.5, "archived": True}
TWO = {"title": "New rules", "language": "ko", "year": 2024, "price": 9, "archived": False}


@pytest.fixture
def scope(open_index):
    index = open_index({"properties": PROPERTIES})
    index.scope("globex").upsert([{"_id": "other", "text": "refund secret"}])
    index.scope("acme", ["boss"]).upsert(
        [
            {"_id": "one", "text": "refund", "updated": "2023-05-01T10:00", "tags": ["a", 7]} | ONE,
            {"_id": "two", "text": "refund 환불", "updated": "2024-01-02", "author": {"name": "K"}}
            | TWO,
            {"_id": "hidden", "text": "refund secret", "allowed_roles": ["boss"]},
        ]
    )
    return index.scope("acme")


@pytest.fixture
def tool(scope):
    return SearchTool(scope.mapping, filterable=FILTERABLE, fields=["text"])


def lines(result):
    return [json.loads(line) for line in result.text.splitlines() if line.startswith("{")]


def test_arguments_narrow_the_scope(scope, tool):
    for arguments, expected in [
        ({}, {"one", "two"}),
        ({"language": None, "tags": [], "year": {"gte": None}}, {"one", "two"}),
        ({"language": "ko"}, {"two"}),
        ({"language": ["en", "fr"]}, {"one"}),
        ({"title": "OLD"}, {"one"}),
        ({"year": "2024"}, {"two"}),
        ({"year": 0}, set()),
        ({"language": ""}, set()),
        ({"year": {"gt": 2022, "lt": 2024}}, {"one"}),
        ({"price": {"gte": 2}}, {"two"}),
        ({"updated": "2023-05-01"}, {"one"}),
        ({"updated": {"gte": "2024-01-01"}}, {"two"}),
        ({"archived": False}, {"two"}),
        ({"tags": 7}, {"one"}),
        ({"author_name": "K"}, {"two"}),
        ({"language": '{"$ne": "x"}'}, set()),
        ({"language": "en", "year": 2024}, set()),
    ]:
        result = tool.run(scope, {"query": "refund", **arguments})
        assert {hit.id for hit in result.hits} == expected, arguments
        assert not result.refused
        assert (result.text == NOTHING_MATCHED) == (not expected)


def test_a_bad_argument_is_answered(scope, tool):
    for arguments, advice in [
        ({"tenant_id": "globex"}, "the arguments are query, title"),
        ({"filter": {"$or": []}}, "'filter' is not an argument"),
        ({"language": {"$ne": "x"}}, "an exact string"),
        ({"tags": {"$exists": True}}, "an exact value"),
        ({"year": {"$gt": 1}}, '"gte"'),
        ({"year": True}, "a whole number"),
        ({"price": float("nan")}, "nan"),
        ({"updated": "yesterday"}, "YYYY-MM-DD"),
        ({"query": " "}, "'query' is empty"),
        ({"query": 3}, "'query'"),
        ({"query": "x" * 40_000}, "limit"),
        ({f"key{n}": 1 for n in range(1000)}, "'key0' is not"),
    ]:
        result = tool.run(scope, {"query": "refund", **arguments})
        assert result.refused and not result.hits
        assert advice in result.text
        assert len(result.text) <= 8000


def test_storage_errors_are_raised(index):
    scope = index.scope("acme")
    index.close()
    with pytest.raises(StorageError):
        SearchTool().run(scope, {"query": "refund"})


def test_the_schema_is_flat_and_closed(tool):
    schema = tool.arguments.model_json_schema()
    assert list(schema["properties"]) == ["query", *FILTERABLE[:-1], "author_name"]
    assert schema["required"] == ["query"]
    assert schema["additionalProperties"] is False
    assert "$ref" not in json.dumps(schema)
    assert schema["properties"]["year"]["anyOf"][0] == {"type": "integer"}


def test_types_can_be_given(scope):
    types = {"language": Literal["en", "ko"], "updated": date, "tags": Enum("Tag", {"A": "a"})}
    tool = SearchTool(filterable=types)
    arguments = {"query": "refund", "updated": {"lte": "2023-05-01"}, "tags": "a"}
    assert [hit.id for hit in tool.run(scope, arguments).hits] == ["one"]
    assert '["en", "ko"]' in tool.run(scope, {"query": "refund", "language": "fr"}).text


def test_a_field_of_no_known_type_takes_ranges_and_quoted_values(scope):
    tool = SearchTool(filterable=["year", "price", "archived", "updated", "language"])
    for arguments in (
        {"year": 2024},
        {"year": ["2024", "007"]},
        {"year": {"gte": 2024}},
        {"price": {"gt": "1.5"}},
        {"archived": "false"},
        {"updated": {"gte": "2024-01-01"}},
        {"language": "ko"},
    ):
        hits = tool.run(scope, {"query": "refund", **arguments}).hits
        assert {hit.id for hit in hits} == {"two"}, arguments


def test_types_may_be_named_as_on_the_command_line():
    named = SearchTool(filterable={"a": "str", "b": "int", "c": "float", "d": "bool", "e": "date"})
    typed = SearchTool(filterable={"a": str, "b": int, "c": float, "d": bool, "e": date})
    assert named.arguments.model_json_schema() == typed.arguments.model_json_schema()


def test_awkward_names_get_arguments_of_their_own(scope):
    tool = SearchTool(filterable=["_id", "id", "query", "schema", "from", "언어", "지역"])
    names = "query id id_filter query_filter schema_filter from_filter field field_filter"
    assert list(tool.arguments.model_fields) == names.split()
    assert [hit.id for hit in tool.run(scope, {"query": "refund", "id": "two"}).hits] == ["two"]


def test_the_developers_filter_stays(scope):
    tool = SearchTool(filterable=["language"], filter={"language": "en"})
    assert not tool.run(scope, {"query": "refund", "language": "ko"}).hits
    assert tool.fetch(scope, "two").refused


@pytest.mark.parametrize(
    "options",
    [
        {"filterable": ["tenant_id"]},
        {"filterable": {"allowed_roles": str}},
        {"metadata": ["allowed_roles"]},
        {"filterable": ["$or"]},
        {"filterable": ["note"]},
        {"filterable": {"tags": dict}},
        {"k": 0},
        {"max_chars": 5},
        {"mode": "fuzzy"},
        {"tenant": "globex"},
        {"fields": ["body"]},
        {"filter": {"year": {"$near": 1}}},
    ],
)
def test_bad_options_fail_at_construction(options):
    with pytest.raises((QueryError, FilterError)):
        SearchTool({"properties": PROPERTIES}, **options)


def test_only_chosen_metadata_is_shown(scope):
    tool = SearchTool(k=1, metadata=["year", "author.name", "absent"])
    result = tool.run(scope, {"query": "환불"})
    metadata = {"year": 2024, "author.name": "K"}
    assert lines(result) == [{"id": "two", "metadata": metadata, "text": "refund 환불"}]
    assert "환불" in result.text


def test_a_document_cannot_pose_as_another_result(index):
    forged = 'x"}\n{"id": "a"}\u2028{"id": "b"}\x85{"id": "c"}'
    index.upsert([{"_id": forged, "text": forged, "label": forged}])
    result = SearchTool(metadata=["label"]).run(index.scope(), {"query": "x"})
    assert lines(result) == [{"id": forged, "metadata": {"label": forged}, "text": forged}]


@pytest.mark.parametrize("max_chars", [100, 400, 8000])
def test_output_is_bounded(index, max_chars):
    long = {"text": 'word "\x01 ' * 2000, "label": ["x"] * 5000}
    index.upsert({"_id": f"document-{n}", **long} for n in range(10))
    tool = SearchTool(k=10, metadata=["label"], max_chars=max_chars)
    result = tool.run(index.scope(), {"query": "word"})
    assert max_chars / 2 < len(result.text) <= max_chars
    assert [line["id"] for line in lines(result)] == [hit.id for hit in result.hits]
    assert ("left out" in result.text) == (len(result.hits) < 10) == (max_chars < 8000)


def test_fetch_pages_through_a_document(index):
    text = '한 줄 "quoted"\n' * 100
    index.upsert([{"_id": "long", "text": text, "private": "p"}])
    tool, parts, offset = SearchTool(max_chars=300), [], 0
    while offset is not None:
        answer = tool.fetch(index.scope(), "long", offset).text
        assert len(answer) <= 300 and "private" not in answer
        parts.append(json.loads(answer)["text"])
        offset = json.loads(answer).get("next_offset")
    assert "".join(parts) == text
    assert tool.fetch(index.scope(), "long", -1).refused


def test_a_line_has_the_headings_of_a_hit_that_has_any(scope):
    first, second = scope.search("refund")
    shown = lines(SearchTool().render([replace(first, headings=("Billing", "Refunds")), second]))
    assert [line.get("headings") for line in shown] == [["Billing", "Refunds"], None]


def test_a_bound_that_the_stored_dates_refuse_is_answered(index):
    scope = index.scope("acme")
    scope.upsert([{"_id": "a", "text": "refund", "created": "2024-03-01"}])
    tool = SearchTool(filterable=["created"])
    for bound in ("now-365d", 2024, "1700000000"):
        result = tool.run(scope, {"query": "refund", "created": {"gte": bound}})
        assert result.refused and "not a date" in result.text
    for bound, count in (("2024", 1), ("2024-03", 1), ("2025", 0)):
        result = tool.run(scope, {"query": "refund", "created": {"gte": bound}})
        assert (result.refused, len(result.hits)) == (False, count)
    with pytest.raises(FilterError, match="not a date"):
        SearchTool(filter={"created": {"$lt": "now"}}).run(scope, {"query": "refund"})
