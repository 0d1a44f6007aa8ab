"""The same filters go to Qdrant's own client and to us."""

from uuid import UUID

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from qdrant_client import QdrantClient
from qdrant_client import models as q

from semantic_retriever import FilterError

PAYLOADS = [
    {"n": 3, "tag": "a", "at": "2024-05-01", "items": [{"k": "a", "n": 1}, {"k": "b", "n": 4}]},
    {"n": [1, 10], "tag": ["a", "b"], "at": "2024-05-01T09:30:00Z", "items": [{"k": "a", "n": 4}]},
    {"n": [1, 4], "tag": [], "at": ["2020-01-01", "2030-01-01"], "items": []},
    {"n": 2.5, "tag": None, "at": "2024-05-01T01:00:00+02:00", "items": [{"k": None}]},
    {"n": "3", "tag": ["b", "c"], "at": "unknown", "flag": True, "author": {"team": "a"}},
    {"n": None, "tag": "", "at": "2024-05", "flag": False},
    {"n": 5, "tag": [None, "c"], "at": 7},
    {},
]
IDS = [str(UUID(int=number)) for number in range(len(PAYLOADS))]


def bounds(values):
    names = st.sampled_from(["gt", "gte", "lt", "lte"])
    return st.dictionaries(names, st.sampled_from(values), min_size=1)


def conditions(names, numbers):
    tags = st.lists(st.sampled_from("abc"), max_size=2)
    matches = st.one_of(
        st.builds(q.MatchValue, value=st.sampled_from(["a", "c", "", 3, True])),
        st.builds(q.MatchAny, any=tags),
        tags.map(lambda listed: q.MatchExcept(**{"except": listed})),
    )
    fields = st.builds(q.PayloadField, key=st.sampled_from(names + numbers))
    ranges = bounds([1, 2, 3, 5]).map(lambda given: q.Range(**given))
    return st.one_of(
        st.builds(q.FieldCondition, key=st.sampled_from(names), match=matches),
        st.builds(q.FieldCondition, key=st.sampled_from(numbers), range=ranges),
        st.builds(q.IsEmptyCondition, is_empty=fields),
        st.builds(q.IsNullCondition, is_null=fields),
    )


def groups(inner):
    listed = st.none() | st.lists(inner, min_size=1, max_size=2)
    return st.builds(q.Filter, must=listed, should=listed, must_not=listed)


dates = bounds(["2024-05-01", "2024-05-01T09:30:00Z", "2024-04-30T23:00:00"])
leaves = st.one_of(
    conditions(["tag", "flag", "author.team", "items[].k"], ["n", "items[].n"]),
    dates.map(lambda given: q.FieldCondition(key="at", range=q.DatetimeRange(**given))),
    st.builds(q.HasIdCondition, has_id=st.lists(st.sampled_from(IDS), max_size=3)),
    groups(conditions(["k"], ["n"])).map(
        lambda filter: q.NestedCondition(nested=q.Nested(key="items", filter=filter))
    ),
)


@pytest.fixture
def scope(index):
    scope = index.scope("t")
    scope.upsert({"_id": key, **payload} for key, payload in zip(IDS, PAYLOADS, strict=True))
    return scope


def test_filters_mean_what_they_mean_in_qdrant(scope):
    client = QdrantClient(":memory:")
    client.create_collection("c", vectors_config={})
    pairs = zip(IDS, PAYLOADS, strict=True)
    client.upsert("c", [q.PointStruct(id=key, vector={}, payload=p) for key, p in pairs])

    @settings(max_examples=400)
    @given(groups(leaves | groups(leaves)))
    def agree(filter):
        expected = sorted(point.id for point in client.scroll("c", filter, limit=99)[0])
        for form in (filter, filter.model_dump(), filter.model_dump(mode="json", by_alias=True)):
            assert [record.id for record in scope.scan(form)] == expected

    agree()


def test_a_bare_date_is_its_midnight(scope):
    filter = {"must": [{"key": "at", "range": {"lte": "2024-05-01"}}]}
    assert [record.id for record in scope.scan(filter)] == [IDS[0], IDS[2], IDS[3]]


@pytest.mark.parametrize("key", ["tag[0]", "items[1].k", '"a.b"'])
def test_a_key_that_we_cannot_follow_is_refused_even_under_must_not(scope, key):
    with pytest.raises(FilterError, match="not supported"):
        scope.delete(filter={"must_not": [{"key": key, "match": {"value": "a"}}]})
    assert scope.count() == len(PAYLOADS)
