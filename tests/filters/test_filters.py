import base64
from datetime import date, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from qdrant_client import models as q

from semantic_retriever import FilterError
from semantic_retriever.filters.parse import parse_filter
from semantic_retriever.filters.tree import matches
from semantic_retriever.segments.columns import Columns
from semantic_retriever.segments.masks import Table
from tests import reference
from tests.fakes import MAPPING, field, ids


def passes(filter, source):
    return matches(parse_filter(filter, {}), source)


class Documents(Table):
    def __init__(self, sources):
        super().__init__(len(sources), Columns.of_documents(enumerate(sources)))
        self.sources = sources

    def documents_at(self, rows):
        return ((row, self.sources[row]) for row in rows.tolist())

    def remember(self, name, load):
        return load()[0]


@settings(max_examples=400)
@given(reference.filters, st.lists(reference.metadata, min_size=4, max_size=8))
def test_evaluator_and_mask_agree_with_the_reference(filter, sources):
    node = parse_filter(filter, {})
    expected = [reference.passes(filter, source) for source in sources]
    assert [matches(node, source) for source in sources] == expected
    assert Documents(sources).mask(node).tolist() == expected


@settings(max_examples=400)
@given(reference.clauses, st.lists(reference.metadata, min_size=4, max_size=8), st.data())
def test_opensearch_clauses_agree_with_the_reference(clause, metadata, data):
    texts = st.lists(st.sampled_from(["red", "fox", "owl"]), max_size=4).map(" ".join)
    sources = [
        {"_id": key, "text": data.draw(texts | st.lists(texts, max_size=2)), **source}
        for key, source in zip("abcdefgh", metadata, strict=False)
    ]
    node = parse_filter(clause, {})
    expected = [reference.passes(clause, source) for source in sources]
    assert [matches(node, source) for source in sources] == expected
    assert Documents(sources).mask(node).tolist() == expected


@pytest.mark.parametrize(
    ("condition", "value", "expected"),
    [
        (1, 1.0, True),
        (1, True, False),
        ("1", 1, False),
        ({"$gte": 1.5}, 1, False),
        ({"$contains": "ab"}, "abc", False),
        ({"$lte": "2024-08-15"}, "2024-08-15T23:59:59", True),
        ({"$gt": date(2024, 8, 15)}, "2024-08-15T23:59:59", False),
        ({"$lt": datetime(2024, 8, 15)}, "2024-08-15T01:00+02:00", True),
        ({"$gte": date(2024, 8, 15)}, "unknown", False),
        ({"$gte": "2024-08", "$lt": "2024-09"}, "2024-08-31", True),
        ("2024-08-15", "2024-08-15T00:00:00", False),
        ({"$match": "window REFUND"}, "Refunds have a window.", True),
        ({"$match": "refund door"}, "Refunds have a window.", False),
        ({"$wildcard": "a?c*.[x]"}, "abc\n.[x]", True),
        ({"$wildcard": r"a\*"}, "ab", False),
        ({"$except": ["a"]}, ["a", "b"], True),
        ({"$except": ["a"]}, ["a", None], False),
        ({"$empty": True}, [None], True),
        ({"$empty": True}, [{"a": 1}], False),
        ({"$iwildcard": "*É*"}, "café", True),
        ({"$wildcard": "*a" * 100 + "b"}, "a" * 5000, False),
    ],
)
def test_meaning(condition, value, expected):
    assert passes({"x": condition}, {"x": value}) is expected


def test_elem_match_keeps_conditions_on_one_element(open_index):
    acl = {"type": "nested", "properties": {"user": {"type": "keyword"}}}
    scope = open_index({"properties": {**MAPPING["properties"], "acl": acl}}).scope("t")
    sources = {
        "a": {"acl": [{"user": "bob", "level": "none"}, {"user": "eve", "level": "read"}]},
        "b": {"acl": [{"user": "eve"}, {"user": "bob", "level": "read"}], "n": [1, 3]},
        "c": {"acl": {"user": "bob", "level": "read"}, "n": 4},
        "d": {"acl": [], "n": [1, 10]},
    }
    scope.upsert({"_id": key, "text": "x", **source} for key, source in sources.items())
    reader = {"acl": {"$elemMatch": {"user": "bob", "level": "read"}}}
    for filter, expected in [
        ({"acl.user": "bob", "acl.level": "read"}, "abc"),
        (reader, "bc"),
        ({"$not": reader}, "ad"),
        ({"acl": {"$elemMatch": {"user": "bob", "level": {"$ne": "read"}}}}, "a"),
        (
            {"acl": {"$elemMatch": {"$or": [{"level": "none"}, {"level": {"$exists": False}}]}}},
            "ab",
        ),
        ({"n": {"$gt": 2, "$lt": 5}}, "bcd"),
        ({"n": {"$elemMatch": {"$gt": 2, "$lt": 5}}}, "bc"),
    ]:
        assert ids(scope.search("x", filter=filter, plan="chroma")) == list(expected)
        assert ids(scope.narrow(filter=filter).get(list("abcd"))) == list(expected)
    with pytest.raises(FilterError, match="needs ids or a condition"):
        scope.delete(filter={"$not": {"acl": {"$elemMatch": {"user": {"$in": []}}}}})
    assert scope.delete(filter=reader) == 2


def test_dotted_keys_and_objects_are_one_path():
    assert passes({"a.b.c": {"$all": [1, 2, 3]}}, {"a.b.c": 1, "a": [{"b.c": 2}, {"b": {"c": 3}}]})


@pytest.mark.parametrize(
    ("filter", "cause"),
    [
        ("x = 1", "is a dict"),
        ({"x": {"$regex": "a"}}, "not an operator"),
        ({"x": {"y": 1}}, "dotted path"),
        ({"x": [1, 2]}, r"\$in or \$all"),
        ({"x": {}}, "empty condition"),
        ({"x": {"$in": "ab"}}, "takes a list"),
        ({"x": {"$gt": None}}, "takes a number"),
        ({"x": float("inf")}, "inf"),
        ({"x": {"$exists": 1}}, "true or false"),
        ({"$nor": []}, "cannot stand here"),
        ({"must": [{"key": "x", "geo_radius": {}}]}, "geo_radius"),
        ({"must": [{"key": "x", "match": {"value": {"$ne": 1}}}]}, "cannot compare"),
        ({"must": [], "x": 1}, "'x' is not supported"),
        (q.Filter(min_should=q.MinShould(conditions=[], min_count=1)), "min_should"),
    ],
)
def test_refusals_name_the_cause(filter, cause):
    with pytest.raises(FilterError, match=cause):
        parse_filter(filter, {})


def test_qdrant_and_pinecone_filters(index):
    scope = index.scope("t")
    scope.upsert(
        [
            {"_id": "a", "genre": "drama", "year": 2020, "tags": ["x"], "at": "2024-05-01"},
            {"_id": "b", "genre": "comedy", "year": 1999, "tags": []},
            {"_id": "c", "year": 2021, "must": "a field's name"},
        ]
    )
    drama = q.FieldCondition(key="genre", match=q.MatchValue(value="drama"))
    recent = q.FieldCondition(key="year", range=q.Range(gte=2000))
    for filter, expected in [
        (q.Filter(), "abc"),
        (q.Filter(must=[recent], must_not=drama), "c"),
        (q.Filter(should=[drama, q.Filter(must_not=[recent])]), "ab"),
        (
            q.Filter(
                must=q.FieldCondition(key="genre", match=q.MatchExcept(**{"except": ["drama"]}))
            ),
            "b",
        ),
        (q.Filter(must=q.FieldCondition(key="tags", match=q.MatchAny(any=["x", "y"]))), "a"),
        (
            q.Filter(must=q.FieldCondition(key="at", range=q.DatetimeRange(gt="2024-01-01T00:00"))),
            "a",
        ),
        (q.Filter(must=q.IsEmptyCondition(is_empty=q.PayloadField(key="tags"))), "bc"),
        (q.Filter(must=q.HasIdCondition(has_id=["b"])), "b"),
    ]:
        assert ids(scope.scan(filter)) == ids(scope.scan(filter.model_dump())) == list(expected)
    assert ids(scope.scan({"must": "a field's name"})) == ["c"]
    pinecone = {"$and": [{"genre": {"$in": ["drama", "comedy"]}}, {"year": {"$gte": 2020}}]}
    assert ids(scope.scan(pinecone)) == ["a"]
    assert ids(scope.scan({"genre": {"$exists": False}})) == ["c"]


def test_declared_dates_are_equal_as_instants(open_index):
    scope = open_index({"properties": {**MAPPING["properties"], "at": {"type": "date"}}}).scope("t")
    values = ["1970-01-02", "1970-01-02T09:00+09:00", 86_400_000, "1970-01-03"]
    scope.upsert({"_id": str(n), "text": "x", "at": value} for n, value in enumerate(values))
    for filter in ({"at": "1970-01-02T00:00Z"}, {"at": {"$lte": "1970-01-02"}}):
        assert ids(scope.search("x", filter=filter, plan="chroma")) == ["0", "1", "2"]
    with pytest.raises(FilterError, match="not a date"):
        scope.count({"at": {"$gte": "now-1d"}})


@pytest.mark.parametrize(
    ("options", "matching", "missing", "refused"),
    [
        ({"raw_field_type": "text"}, {"$match": "foxes"}, {"$match": "owl"}, None),
        ({"raw_field_type": "match_only_text"}, {"$match": "RED"}, {"$match": "re"}, None),
        ({"raw_field_type": "keyword"}, {"$prefix": "Red f", "$gt": "R"}, {"$match": "fox"}, None),
        (
            {"raw_field_type": "wildcard"},
            {"$wildcard": "*d f?x"},
            {"$wildcard": "red*"},
            {"$gt": "a"},
        ),
        ({"raw_field_type": "token_count", "analyzer": "standard"}, 2, {"$gt": 2}, {"$match": "x"}),
        ({"raw_field_type": "binary"}, {"$exists": True}, {"$exists": False}, "UmVkIGZveA=="),
        ({"raw_field_type": "keyword", "ignore_above": 3}, {"$exists": True}, "Red fox", None),
    ],
)
def test_each_raw_type_filters_in_its_own_way(
    open_index, encoder, options, matching, missing, refused
):
    scope = open_index(field(**options)).scope("t")
    binary = options["raw_field_type"] == "binary"
    scope.upsert(
        [{"_id": "a", "text": base64.b64encode(b"Red fox").decode() if binary else "Red fox"}]
    )
    assert encoder.batches[-1] == ["Red fox"]
    assert [hit.text for hit in scope.search("fox", filter={"text": matching})] == ["Red fox"]
    assert scope.count({"text": missing}) == 0
    if refused:
        with pytest.raises(FilterError, match=options["raw_field_type"]):
            scope.count({"text": refused})


def test_multi_fields_read_their_parent(open_index):
    scope = open_index(field(fields={"raw": {"type": "keyword"}})).scope("t")
    scope.upsert([{"_id": "a", "text": "Red fox"}])
    assert scope.count({"text.raw": "Red fox"}) == 1
    assert scope.count({"text.raw": {"$match": "fox"}}) == 0


@pytest.mark.parametrize(
    ("filter", "expected"),
    [
        ({"_id": "a"}, 1),
        ({"_parent": "p"}, 1),
        ({"_parent": {"$exists": False}}, 2),
        ({"tenant_id": "t"}, 3),
        ({"_id": {"$ne": "a"}, "year": 1}, 1),
    ],
)
def test_keys_beside_the_source_can_be_filtered_on_after_other_keys(open_index, filter, expected):
    scope = open_index(MAPPING).scope("t")
    scope.upsert([{"_id": "a", "year": 1, "_parent": "p"}, {"_id": "b", "year": 1}, {"_id": "c"}])
    assert scope.count({"year": 1}) == 2
    assert scope.count(filter) == expected
