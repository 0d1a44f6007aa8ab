import pytest
from llama_index.core.vector_stores import FilterOperator, MetadataFilter, MetadataFilters
from llama_index.core.vector_stores.utils import build_metadata_filter_fn
from llama_index.vector_stores.semantic_retriever import SemanticFieldStore

from semantic_retriever import FilterError
from tests.fakes import MAPPING
from tests.llamaindex_adapter.doubles import ask, ids, node, where

METADATA = {
    "a": {"n": 1, "s": "Red Apple", "tags": ["x", "y"], "flag": False},
    "b": {"n": 2.5, "s": "a*b?\\c", "tags": ["y"], "flag": True, "o": {"k": 1}},
    "c": {"n": 0, "s": "", "tags": []},
    "d": {"n": None, "s": None, "tags": None},
    "e": {},
    "f": {"n": -3, "s": "2024-01-01"},
}
TESTS = [
    *(("n", 1, operator) for operator in ("==", "!=", ">", ">=", "<", "<=")),
    *(("n", [0, 1], operator) for operator in ("in", "nin")),
    *(("tags", tags, operator) for tags in (["x", "y"], ["z"]) for operator in ("any", "all")),
    ("tags", "y", "contains"),
    *(("s", text, "text_match") for text in ("d App", "apple", "*", "?", "\\", ".", "")),
    ("s", "D APP", "text_match_insensitive"),
    *((key, None, "is_empty") for key in ("n", "s", "tags", "flag", "o")),
]


@pytest.fixture
def filled(store):
    store.add([node(name, "words", **metadata) for name, metadata in METADATA.items()])
    return store


def group(condition, *parts):
    return MetadataFilters(filters=list(parts), condition=condition)


def test_every_operator_and_condition_agrees_with_llamaindex(filled):
    assert {operator for *_, operator in TESTS} == {member.value for member in FilterOperator}
    tests = [MetadataFilter(key=key, value=value, operator=op) for key, value, op in TESTS]
    groups = [[], *([test] for test in tests), *map(list, zip(tests, tests[5:], strict=False))]
    for filters in (group(how, *parts) for parts in groups for how in ("and", "or", "not")):
        expected = list(filter(build_metadata_filter_fn(METADATA.get, filters), METADATA))
        assert ids(filled.get_nodes(filters=filters)) == expected, filters
        assert filled.query(ask("words", filters=filters)).ids == expected, filters


@pytest.mark.parametrize("plan", ["exact", "chroma"])
def test_groups_nest(filled, plan):
    neither = group("not", where("n", 1), where("n", None, "is_empty"))
    filters = group(
        "or", group("and", neither, where("n", 0, ">=")), where("s", "Red", "text_match")
    )
    assert filled.query(ask("words", filters=filters), plan=plan).ids == ["a", "b", "c"]


def test_declared_types_decide_what_a_value_means(open_index):
    types = {"live": "boolean", "at": "date", "code": "wildcard"}
    fields = MAPPING["properties"] | {name: {"type": kind} for name, kind in types.items()}
    store = SemanticFieldStore(open_index({"properties": fields}).scope("acme"))
    store.add(
        [
            node("a", "x", live=True, at="2024-05-01T10:00:00Z", word="true", code="c"),
            node("b", "x", live=False, word=True),
        ]
    )
    for filters in (
        where("live", "true"),
        where("live", 1),
        where("live", ["False"], "nin"),
        where("at", "2024-05-01", "<="),
        where("word", "true"),
        group("not", where("at", None, "is_empty"), where("code", None, "is_empty")),
    ):
        assert ids(store.get_nodes(filters=filters)) == ["a"], filters


def test_our_own_filters_are_taken_too_and_only_narrow(filled):
    assert filled.query(ask("words"), filter={"flag": True}).ids == ["b"]
    assert filled.query(ask("words", filters=where("n", 1)), filter={"flag": True}).ids == []


def test_ref_doc_id_means_the_source_unless_the_node_has_its_own(store):
    store.add([node("a", "x", "doc"), node("b", "x", "doc", doc_id="mine"), node("c", "x")])
    assert ids(store.get_nodes(filters=where("ref_doc_id", "doc"))) == ["a", "b"]
    assert ids(store.get_nodes(filters=where("doc_id", "doc"))) == ["a"]
    assert ids(store.get_nodes(filters=where("doc_id", "mine"))) == ["b"]


def test_filters_cannot_widen_the_scope(helpdesk):
    wider = group("or", where("tenant_id", "globex"), where("allowed_roles", "hr", "contains"))
    assert helpdesk.query(ask("refund", filters=wider)).ids == []
    assert ids(helpdesk.get_nodes(filters=group("not", wider))) == ["refund", "ship"]


def test_bad_filters_are_refused(filled):
    for filters in (where("s", 3, "text_match"), where("$or", "x"), where("n", [1]), "n = 1"):
        with pytest.raises(FilterError):
            filled.get_nodes(filters=filters)
    with pytest.raises(FilterError, match="clear"):
        filled.delete_nodes(filters=group("or"))


@pytest.mark.parametrize(
    ("kind", "value"), [("text", "x"), ("keyword", "x"), ("long", 0), ("boolean", False)]
)
def test_is_empty_on_a_declared_field(open_index, kind, value):
    fields = MAPPING["properties"] | {"key": {"type": kind}}
    store = SemanticFieldStore(open_index({"properties": fields}).scope("acme"))
    store.add([node("a", "x", key=value), node("b", "x", key=None), node("c", "x")])
    assert ids(store.get_nodes(filters=where("key", None, "is_empty"))) == ["b", "c"]
