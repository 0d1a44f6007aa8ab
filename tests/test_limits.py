import re
from contextlib import suppress
from functools import reduce

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from semantic_retriever import ALL_ROLES, SemanticIndex, SemanticRetrieverError, limits
from tests.fakes import MAPPING, CountEncoder, WordEncoder, field, ids

WORDS = """
    type semantic properties model_id chunking algorithm parameters delimiter fixed_char_length
    char_limit raw_field_type keyword text date fields analyzer dense_embedding_config method m
    sparse_encoding_config prune_type top_k prune_ratio mappings settings dynamic strict _source
    _id _vector tenant_id allowed_roles a a.b $and $or $not $eq $in $all $gt $exists $match $prefix
    $wildcard must should must_not key match value any except range gte is_empty has_id 2024-01-01
"""
strings = st.sampled_from(WORDS.split()) | st.text(st.characters(exclude_categories=()), max_size=4)
anything = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | strings,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(strings, inner, max_size=3),
    max_leaves=8,
)
objects = st.dictionaries(strings, anything, max_size=3)


def nested(key, depth):
    return reduce(lambda inner, _: {key: inner}, range(depth), {"a": 1})


@settings(max_examples=300)
@given(
    anything | objects.map(lambda one: {"properties": one}) | objects.map(lambda one: field(**one))
)
def test_any_mapping_works_or_is_refused(mapping):
    models = dict.fromkeys(WORDS.split(), CountEncoder()) | {"words": WordEncoder()}
    if mapping is None or '"model_id"' in repr(mapping).replace("'model_id': 'words'", "").replace(
        "'", '"'
    ):
        return  # These would name a model to download.
    with suppress(SemanticRetrieverError), SemanticIndex(None, mapping, models=models) as index:
        assert index.scope().search("x") == []


def test_any_document_or_filter_works_or_is_refused(open_index):
    index = open_index({"properties": {**MAPPING["properties"], "date": {"type": "date"}}})
    scope = index.scope("t", ALL_ROLES)
    scope.upsert([{"_id": "kept", "text": "x"}])

    @settings(max_examples=200)
    @given(anything | objects.map(lambda one: {"_id": "d", "text": "x", **one}))
    def store(document):
        with suppress(SemanticRetrieverError):
            stored = scope.upsert([document])
            given = {key: value for key, value in document.items() if key not in ("_id", "_vector")}
            if not re.search(r"nan|\\ud[89a-f]", ascii(given)):  # These two are mended.
                assert scope.get(stored)[0].source == given

    @settings(max_examples=500)
    @given(anything | objects | st.dictionaries(st.sampled_from(["a", "date", "must"]), objects))
    def search(filter):
        with suppress(SemanticRetrieverError):
            exact = scope.search("x", 500, filter=filter, plan="exact")
            assert scope.search("x", 500, filter=filter, plan="chroma") == exact

    store()
    search()
    assert ids(scope.search("x", filter={"_id": "kept"}, plan="chroma")) == ["kept"]
    assert index.check().ok


def test_input_past_a_limit_is_refused(open_index):
    one_char = {"char_limit": 1, "max_chunk_limit": -1}
    scope = open_index(
        field(chunking=[{"algorithm": "fixed_char_length", "parameters": one_char}])
    ).scope("t")
    cycle = {}
    cycle["$not"] = cycle
    for document in [
        {"text": "x" * (limits.DOCUMENT_BYTES + 1)},
        {"text": "x" * (limits.PASSAGES + 1)},
        {"note": "x" * limits.METADATA_BYTES},
        {"_id": "x" * (limits.NAME_BYTES + 1)},
        nested("a", limits.METADATA_DEPTH + 1),
        cycle,
    ]:
        with pytest.raises(SemanticRetrieverError, match=r"limit|more than"):
            scope.upsert([{"_id": "a", **document}])
    for options in [
        {"query": "x" * (limits.QUERY_CHARS + 1)},
        {"k": limits.K + 1},
        {"filter": nested("$not", limits.FILTER_DEPTH + 1)},
        {"filter": cycle},
        {"filter": {"$or": [{"a": 1}] * (limits.FILTER_CLAUSES + 1)}},
        {"filter": {"a": {"$in": list(range(limits.FILTER_VALUES + 1))}}},
        {"filter": {"a": {"$wildcard": "*" * (limits.WILDCARD_CHARS + 1)}}},
        {"filter": {"$or": [{"a": {"$wildcard": "*"}}] * (limits.WILDCARDS + 1)}},
    ]:
        with pytest.raises(SemanticRetrieverError, match=r"limit|more than|from 1 to"):
            scope.search(**{"query": "x", **options})


def test_input_at_the_limits_works_on_chroma_too(index):
    scope = index.scope("t" * limits.NAME_BYTES, map(str, range(limits.ROLES)))
    wide = {f"key{n}": n for n in range(2000)} | nested("a", limits.METADATA_DEPTH - 1)
    scope.upsert([{"_id": "i" * limits.NAME_BYTES, "text": "x", "allowed_roles": "7", **wide}])
    for filter in [
        nested("$not", limits.FILTER_DEPTH - 1),
        {"$or": [{"key5": n} for n in range(limits.FILTER_CLAUSES)]},
        {"key1999": {"$gt": 1998}},
    ]:
        explained = scope.explain("x", filter=filter, plan="chroma")
        assert (len(explained.hits), explained.plans) == (1, {"text": "chroma"})
