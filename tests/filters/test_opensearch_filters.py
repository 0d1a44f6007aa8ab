import json
from datetime import UTC, date, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.documents import Document
from llama_index.vector_stores.semantic_retriever import SemanticFieldStore as LlamaIndexStore

from langchain_semantic_retriever import SemanticFieldStore as LangChainStore
from semantic_retriever import FilterError, ScopeError, limits
from semantic_retriever.cli import main
from semantic_retriever.dates import instant
from semantic_retriever.filters.parse import parse_filter
from semantic_retriever.filters.tree import has_written, matches
from semantic_retriever.schema.mapping import parse_mapping
from semantic_retriever.segments import masks
from tests import reference
from tests.fakes import MAPPING, field, ids

PROPERTIES = {
    **MAPPING["properties"],
    "title": {"type": "text", "fields": {"keyword": {"type": "keyword", "ignore_above": 12}}},
    "stems": {"type": "text", "analyzer": "english"},
    "code": {"type": "keyword"},
    "year": {"type": "integer"},
    "open": {"type": "boolean"},
    "at": {"type": "date"},
    "secret": {"type": "keyword", "index": False},
    "acl": {"type": "nested", "properties": {"user": {"type": "keyword"}}},
}
FIELDS = parse_mapping({"properties": PROPERTIES})[0].fields
YES, NO = {"term": {"x": 1}}, {"term": {"x": 2}}


def passes(clause, source):
    return matches(parse_filter(clause, FIELDS), source)


@pytest.fixture
def clock(monkeypatch):
    """Sets the present, at first to a Wednesday."""

    def set_to(text):
        monkeypatch.setattr("semantic_retriever.dates.now", lambda: instant(text))

    set_to("2024-05-15T10:30:00Z")
    return set_to


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ({}, True),
        ({"should": []}, True),
        ({"should": NO}, False),
        ({"should": [NO, YES]}, True),
        ({"should": NO, "must": YES}, True),
        ({"should": NO, "filter": [YES]}, True),
        ({"should": NO, "must": []}, False),
        ({"should": NO, "must_not": NO}, False),
        ({"should": NO, "minimum_should_match": 0}, False),
        ({"should": NO, "must": YES, "minimum_should_match": 1}, False),
        ({"should": [], "must": YES, "minimum_should_match": 1}, False),
        ({"must_not": [NO, YES]}, False),
        ({"must_not": NO, "boost": 2, "_name": "x"}, True),
    ],
)
def test_bool(body, expected):
    assert passes({"bool": body}, {"x": 1}) is expected


@pytest.mark.parametrize(
    ("minimum", "count", "needed"),
    [
        (2, 4, 2),
        ("2", 4, 2),
        (-1, 4, 3),
        ("80%", 4, 3),
        ("-20%", 4, 4),
        ("-20%", 5, 4),
        ("2<75%", 2, 2),
        ("2<75%", 4, 3),
        ("3<-1 5<50%", 3, 3),
        ("3<-1 5<50%", 5, 4),
        ("3<-1 5<50%", 6, 3),
    ],
)
def test_minimum_should_match(minimum, count, needed):
    words = ["ant", "bee", "cat", "dog", "elk", "fox"][:count]
    should = [{"term": {"x": word}} for word in words]
    for clause in [
        {"bool": {"must": {"match_all": {}}, "should": should, "minimum_should_match": minimum}},
        {"match": {"x": {"query": " ".join(words), "minimum_should_match": minimum}}},
    ]:
        assert passes(clause, {"x": words[:needed]})
        assert not passes(clause, {"x": words[: needed - 1]})


def test_a_minimum_is_neither_capped_nor_raised_as_on_a_server():
    def should(minimum, *clauses):
        return {"bool": {"must": YES, "should": clauses, "minimum_should_match": minimum}}

    def match(minimum, query):
        return {"match": {"y": {"query": query, "minimum_should_match": minimum}}}

    source = {"x": 1, "y": "ant bee"}
    for clause in (should(2, YES), should(3, YES, YES), should("200%", YES), match(3, "ant bee")):
        assert not passes(clause, source)
    for clause in (should("50%", NO), should(-5, NO), should("-0", NO), match(2, "ant")):
        assert passes(clause, source)
    assert not passes(match("10%", "cat dog"), source)


@pytest.mark.parametrize(
    ("name", "path", "given", "passing", "failing"),
    [
        ("term", "code", "A-1", ["A-1", ["b", "A-1"]], ["a-1", "A-1 "]),
        ("term", "code", {"value": "a*1", "case_insensitive": True}, ["A*1"], ["A-1"]),
        ("term", "code", {"value": 5, "boost": 2.0}, ["5"], ["05"]),
        ("term", "year", "2020", [2020], [2021]),
        ("term", "open", "true", [True], [False]),
        ("term", "x", "Red fox", ["Red fox"], ["red fox", "fox"]),
        ("term", "x", "1", ["1", 1, 1.0], [True]),
        ("term", "title", "running", ["Running, fast"], ["run"]),
        ("term", "title", "Running", [], ["Running"]),
        ("term", "title", "red fox", [], ["red fox"]),
        ("term", "title", {"value": "RED", "case_insensitive": True}, ["Red fox"], ["Reds"]),
        ("term", "stems", "run", ["Running"], ["ran"]),
        ("term", "title.keyword", "Red fox", ["Red fox"], ["red fox"]),
        ("term", "title.keyword", "x" * 13, [], ["x" * 13]),
        ("term", "text.keyword", "Red fox", ["Red fox"], ["Red fox den"]),
        ("term", "x.keyword", "Red fox", ["Red fox", {"keyword": "Red fox"}], ["fox"]),
        ("term", "at", "2024-03-01", ["2024-03-01T23:00Z", 1709251200000], ["2024-03-02"]),
        ("terms", "code", ["a", "b"], ["a", ["c", "b"]], ["c", []]),
        ("terms", "title", ("fox", "owl"), ["A Fox"], ["foxes"]),
        ("terms", "code", [], [], ["a", []]),
        ("terms", "boost", ["a"], ["a"], ["b"]),
        ("prefix", "code", "Ab", ["Abc"], ["abc", "x Abc"]),
        ("prefix", "code", {"value": "a?", "case_insensitive": "true"}, ["A?c"], ["abc"]),
        ("prefix", "title", "fo", ["Red Fox"], ["info"]),
        ("wildcard", "code", "a?c*", ["abc", "abc d"], ["ac", "Abc"]),
        ("wildcard", "code", {"wildcard": r"a\*\\.", "boost": 1}, ["a*\\."], ["ab\\.", "a*\\x"]),
        ("wildcard", "code", {"value": "H*y", "case_insensitive": True}, ["henrY"], ["henri"]),
        ("wildcard", "title", "f*x", ["Red Fox den"], ["fat ox"]),
        ("match", "title", "red OWLS", ["An owl", "red"], ["fox"]),
        ("match", "title", {"query": "red owl", "operator": "AND"}, [["owl", "red"]], ["owl"]),
        ("match", "title", {"query": "退款政策", "operator": "and"}, ["退款政策"], ["退款"]),
        ("match", "title", "wi-fi", ["wifi", "hi-fi"], ["wire"]),
        ("match", "title", "!", [], ["!"]),
        ("match", "title", {"query": "", "zero_terms_query": "all"}, ["a", None], []),
        ("match", "code", "Red fox", ["Red fox"], ["fox"]),
        ("match", "year", 2020, [2020], [2021]),
        ("match", "x", 7, [7, "route 7"], [8]),
        ("match", "x", "2024-03-01", ["2024-03-01T09:00"], ["2024-03-02"]),
        ("match_phrase", "title", "red fox", ["A Red. Fox", "red red fox"], ["fox red"]),
        (
            "match_phrase",
            "title",
            {"query": "red fox", "slop": 0},
            [],
            ["red a fox", ["red", "fox"]],
        ),
        ("match_phrase", "x", "환불 정책", ["환불 정책은"], ["정책 환불"]),
        ("match_phrase", "code", "red fox", ["red fox"], ["a red fox"]),
        ("range", "year", {"gt": 2, "lt": "5"}, [3, [1, 4]], [[1, 10], 2, 5]),
        ("range", "x", {"gte": 2, "lte": None}, [2, 99], [1, None]),
        ("range", "x", {"gte": "8"}, [10, "9"], [7, "10"]),
        ("range", "x", {"gte": "2020"}, [2020, "2020-01-01", "2021"], [2019, "2019-12-31", "n/a"]),
        ("range", "code", {"gte": "b", "lt": "nowhere"}, ["b", "now"], ["a", "z"]),
    ],
)
def test_a_clause_on_a_field(name, path, given, passing, failing):
    key = path.removesuffix(".keyword")
    found = [value for value in passing + failing if passes({name: {path: given}}, {key: value})]
    assert found == passing


def test_exists():
    values = ["", 0, False, [None, "a"], None, [], [None]]
    assert [passes({"exists": {"field": "x"}}, {"x": v}) for v in values] == [True] * 4 + [
        False
    ] * 3
    assert not passes({"exists": {"field": "x"}}, {})
    assert passes({"exists": {"field": "x"}}, {"x": {"y": 1}})
    assert not passes({"exists": {"field": "title.keyword"}}, {"title": "x" * 13})


def test_nested():
    def nested(path, *must):
        return {"nested": {"path": path, "query": {"bool": {"must": list(must)}}}}

    bob, read = {"term": {"acl.user": "bob"}}, {"match": {"acl.level": "read"}}
    apart = {"acl": [{"user": "bob", "level": "none"}, {"user": "eve", "level": "read"}]}
    assert passes({"bool": {"must": [bob, read]}}, apart)
    assert not passes(nested("acl", bob, read), apart)
    assert passes(nested("acl", bob, read), {"acl": {"user": "bob", "level": "read"}})
    assert not passes(nested("acl"), {"acl": None})
    deep = nested("a", nested("a.b", {"term": {"a.b.c": 1}}, {"term": {"a.b.d": 2}}))
    assert passes(deep, {"a": [{"b": [{"c": 1, "d": 2}]}]})
    assert not passes(deep, {"a": [{"b": [{"c": 1}, {"d": 2}]}]})


@pytest.mark.parametrize("path", ["at", "undeclared"])
@pytest.mark.parametrize(
    ("bound", "options", "first", "following"),
    [
        ("2022-05-18||/M", {}, "2022-05-01", "2022-06-01"),
        ("2024-01-31||+1M/d", {}, "2024-02-29", "2024-03-01"),
        ("2019/01/01||-1y-1d/d", {}, "2017-12-31", "2018-01-01"),
        ("2024-01-01||+1d", {}, "2024-01-02", "2024-01-02T00:00:00.000001"),
        ("now-7d/d", {}, "2024-05-08", "2024-05-09"),
        ("now/w", {}, "2024-05-13", "2024-05-20"),
        ("now-1y/y", {}, "2023-01-01", "2024-01-01"),
        ("now+90m/H", {}, "2024-05-15T12:00", "2024-05-15T13:00"),
        ("now", {"time_zone": "+09:00"}, "2024-05-15T10:30", "2024-05-15T10:30:00.000001"),
        ("now/d", {"time_zone": "Asia/Seoul"}, "2024-05-14T15:00", "2024-05-15T15:00"),
        ("2024-03-31||/d", {"time_zone": "Europe/Paris"}, "2024-03-30T23:00", "2024-03-31T22:00"),
        ("2022-04-17T06:00", {"time_zone": "-04:00"}, "2022-04-17T10:00", "2022-04-17T10:01"),
        ("2022-04-17T06:00Z", {"time_zone": "-04"}, "2022-04-17T06:00", "2022-04-17T06:01"),
        ("2024-03-01", {}, "2024-03-01", "2024-03-02"),
        (date(2024, 3, 1), {}, "2024-03-01", "2024-03-02"),
        ("2024-03", {}, "2024-03-01", "2024-03-02"),
        ("2024", {}, "2024-01-01", "2024-01-02"),
        (2024, {}, "2024-01-01", "2024-01-02"),
        (2024, {"format": "epoch_second"}, "1970-01-01T00:33:44", "1970-01-01T00:33:45"),
        ("2024-03-01T09:00:05", {}, "2024-03-01T09:00:05", "2024-03-01T09:00:06"),
        ("2024-03-01T09", {"format": "date_hour"}, "2024-03-01T09:00", "2024-03-01T10:00"),
        ("31/12/2022", {"format": "yyyy||dd/MM/yyyy"}, "2022-12-31", "2023-01-01"),
        ("20221231", {"format": "basic_date"}, "2022-12-31", "2023-01-01"),
        ("1.2.2022 7h", {"format": "d.M.yyyy H'h'"}, "2022-02-01T07:00", "2022-02-01T08:00"),
        (86_400, {"format": "epoch_second"}, "1970-01-02", "1970-01-02T00:00:01"),
    ],
)
def test_a_date_bound_stands_for_a_span(clock, path, bound, options, first, following):
    """`gte` and `lt` cut before the span, and `gt` and `lte` after it."""
    for name, cut in {"gte": first, "lt": first, "gt": following, "lte": following}.items():
        clause = {"range": {path: {name: bound, **options}}}
        before = datetime.fromisoformat(cut) - timedelta(microseconds=1)
        assert passes(clause, {path: cut}) is name.startswith("g")
        assert passes(clause, {path: before.isoformat()}) is name.startswith("l")
        assert not passes(clause, {path: "unknown"})


def test_four_digits_are_a_year_on_a_declared_date_in_our_own_language_too():
    values = ["2023-12-31", "2024-01-01"]
    assert [passes({"at": {"$gte": 2024}}, {"at": value}) for value in values] == [False, True]


def test_a_term_on_text_reads_only_the_documents_that_have_its_stem(open_index, monkeypatch):
    scope, read = open_index({"properties": PROPERTIES}).scope("t"), []
    texts = ["Running, fast", "a run", "runs 😀", "환불은 o'neil 3.14", *["other"] * 20]
    scope.upsert({"_id": str(n), "title": text, "stems": text} for n, text in enumerate(texts))
    for values, expected in [
        (["running", "x"], "0"),
        (["환불은"], "3"),
        (["환불"], ""),
        (["😀"], "2"),
    ]:
        assert ids(scope.scan({"terms": {"title": values}})) == list(expected)
    monkeypatch.setattr(masks, "has_written", lambda *given: read.append(1) or has_written(*given))
    assert ids(scope.scan({"term": {"title": "run"}})) == ["1"]
    assert (scope.count({"term": {"stems": "run"}}), len(read)) == (3, 3)


def test_a_declared_date_takes_epoch_milliseconds_on_both_sides(clock):
    for bound in (1715731200000, "1715731200000", "now/d"):
        clause = {"range": {"at": {"gte": bound}}}
        values = [1715731200000, "2024-05-15", 1715731199999, "2024-05-14"]
        assert [passes(clause, {"at": value}) for value in values] == [True, True, False, False]


@pytest.mark.parametrize(
    ("clause", "cause"),
    [
        ({"fuzzy": {"x": "a"}}, "'fuzzy' is not supported"),
        ({"geo_distance": {"distance": "1km"}}, "'geo_distance' is not supported"),
        ({"bool": {"must": [{"percolate": {}}]}}, "'percolate' is not supported"),
        ({"bool": {"must": YES, "should": {"regexp": {"x": "a"}}}}, "'regexp'"),
        ({"neural": {"text": {"query_text": "a"}}}, "'neural' is not supported"),
        ({"bool": {"mustnot": []}}, "'mustnot'"),
        ({"bool": {"must": [{}]}}, "one key"),
        ({"bool": {"should": [YES]}, "minimum_should_match": 1}, "one key"),
        ({"bool": {"should": [YES], "minimum_should_match": "most"}}, "minimum_should_match"),
        ({"bool": {"should": [YES], "minimum_should_match": True}}, "minimum_should_match"),
        ({"term": {}}, "one field"),
        ({"term": {"x": 1, "y": 2}}, "one field"),
        ({"term": {"x": None}}, "null"),
        ({"term": {"x": [1]}}, "list"),
        ({"term": {"year": "soon"}}, "not of the type integer"),
        ({"term": {"x": {"value": 1, "case_insensitive": 2}}}, "case_insensitive"),
        ({"terms": {"x": "a"}}, "takes a list"),
        ({"terms": {"x": [None]}}, "null"),
        ({"terms": {"x": {"index": "i", "id": "1", "path": "p"}}}, "lookup"),
        ({"ids": {}}, "needs 'values'"),
        ({"exists": {"field": "a*"}}, "pattern"),
        ({"exists": {"field": "secret"}}, "'index': false"),
        ({"prefix": {"year": "20"}}, "type integer"),
        ({"match": {"x": {"query": "a", "fuzziness": 3}}}, "'fuzziness'"),
        ({"match": {"x": {"query": "a", "operator": "xor"}}}, "'operator'"),
        ({"match_phrase": {"x": {"query": "a b", "slop": 2}}}, "'slop'"),
        ({"nested": {"path": "a", "query": YES, "inner_hits": {}}}, "'inner_hits'"),
        ({"range": {"x": {"lt": None}}}, "needs gt"),
        ({"range": {"x": {"from": 1}}}, "'from'"),
        ({"range": {"title": {"gt": "a"}}}, "type text"),
        ({"range": {"at": {"gt": "03/01/2024"}}}, "not a date"),
        ({"range": {"x": {"lt": "now-1x"}}}, "not date math"),
        ({"range": {"x": {"lt": "now+99999y"}}}, "outside the years"),
        ({"range": {"x": {"lt": "now", "time_zone": "Mars/Base"}}}, "time_zone"),
        ({"range": {"x": {"lt": "May 2024", "format": "MMM yyyy"}}}, "'MMM yyyy' is not supported"),
    ],
)
def test_the_rest_is_refused_by_name(clause, cause):
    with pytest.raises(FilterError, match=cause):
        parse_filter(clause, FIELDS)


def test_limits_apply():
    cycle = {"bool": {}}
    cycle["bool"]["must"] = cycle
    for clause in [
        cycle,
        {"bool": {"should": [YES] * (limits.FILTER_CLAUSES + 1)}},
        {"terms": {"x": [1] * (limits.FILTER_VALUES + 1)}},
        {"$or": [{"wildcard": {"x": "*"}}] * (limits.WILDCARDS + 1)},
        {"wildcard": {"x": "*" * (limits.WILDCARD_CHARS + 1)}},
        {"match_phrase": {"x": "a" * (limits.QUERY_CHARS + 1)}},
    ]:
        with pytest.raises(FilterError, match=r"limit|deep"):
            parse_filter(clause, FIELDS)


_NAMES = [*reference.CLAUSES, *FIELDS, "value", "values", "query", "path", "field", "must", "x"]
_OPTIONS = ["gte", "lt", "format", "time_zone", "minimum_should_match", "operator", "should"]
_junk = st.recursive(
    reference.scalars | st.sampled_from(["now/", "now-1d", "||", "yyyy''", "-", "../x", "\ud800"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(sorted(_NAMES + _OPTIONS)), inner, max_size=3)
    ),
    max_leaves=5,
)


@settings(max_examples=400)
@given(st.sampled_from(sorted(reference.CLAUSES)), st.sampled_from(sorted(_NAMES)), _junk)
def test_any_clause_works_or_is_refused(name, key, junk):
    try:
        assert passes({name: {key: junk}}, {"x": "a", "title": "a"}) in (True, False)
    except FilterError as error:
        assert str(error).endswith(".")


def test_fields_named_like_clauses_keep_filtering():
    source = {"term": "fall", "range": 4, "bool": True, "ids": [7], "match": {"x": 1}, "fuzzy": 1}
    for filter in [
        {"term": "fall", "bool": True, "ids": 7, "match.x": 1},
        {"range": {"$gte": 3}, "term": {"$in": ["fall"]}, "fuzzy": {"$ne": 2}},
        {"$and": [{"term": {"term": "fall"}}, {"range": {"range": {"gte": 3}}}]},
    ]:
        assert passes(filter, source)
        assert not passes(filter, {})


@pytest.mark.parametrize(
    "chunking",
    [
        False,
        [{"algorithm": "delimiter"}],
        [{"algorithm": "fixed_char_length", "parameters": {"char_limit": 10}}],
    ],
)
@pytest.mark.parametrize("others", [0, 100])
def test_phrases_are_found_however_documents_are_split(open_index, chunking, others):
    scope = open_index(field(chunking=chunking)).scope("t")
    documents = {
        "a": "fox. Red",
        "b": "fox or red",
        "c": "Red. Fox",
        "d": "the quick red\n\nfox runs",
        "e": ["fox red", "fox"],
        "f": "# Red\n\nowl\n\nfox",
        "g": "red-fox",
        "h": "red fox",
        **{str(n): "owl" for n in range(others)},
    }
    scope.upsert({"_id": key, "text": t, "n": [{"t": t}]} for key, t in documents.items())
    scope.delete(["h"])
    nested = {"nested": {"path": "n", "query": {"match_phrase": {"n.t": "red fox"}}}}
    for clause in [
        {"match_phrase": {"text": "red fox"}},
        {"match_phrase": {"n.t": "red fox"}},
        nested,
    ]:
        assert ids(scope.scan(clause)) == ["c", "d", "g"]
        assert scope.count(clause) == 3


def test_columns_of_declared_fields_agree_with_the_evaluator(open_index):
    scope = open_index({"properties": PROPERTIES}).scope("t")
    titles = ["Red fox", "2024-03-01", "2024-03-01T09:00:00", "x" * 300, None]
    scope.upsert({"_id": str(n), "title": title} for n, title in enumerate(titles))
    for clause, expected in [
        ({"term": {"title": "fox"}}, "0"),
        ({"prefix": {"title": "fo"}}, "0"),
        ({"exists": {"field": "title.keyword"}}, "01"),
        ({"range": {"title.keyword": {"gte": "2024-01-01"}}}, "1"),
    ]:
        assert ids(scope.scan(clause)) == list(expected)
        assert scope.count(clause) == len(expected)


def test_the_chroma_plan_loses_no_match(index):
    scope = index.scope("t")
    values = [0, 1, "1", 1.5, "a", "B", True, None, "2024-08-15T09:00", [0, "a"], {"c": 1}]
    documents = {
        key: {"text": f"red {key} fox owl", "a": values[n], "b": values[-n], "n": n % 3}
        for n, key in enumerate("abcdefghijk")
    }
    scope.upsert({"_id": key, **source} for key, source in documents.items())
    index.optimize()

    @settings(max_examples=100)
    @given(reference.clauses, st.booleans())
    def agree(clause, negated):
        clause = {"$not": clause} if negated else clause
        expected = [k for k, s in documents.items() if reference.passes(clause, {"_id": k, **s})]
        explained = scope.explain("red", 20, filter=clause, plan="chroma")
        assert sorted(ids(explained.hits)) == expected
        # Had the `where` dropped a match, the exact plan would have had to step in.
        assert set(explained.plans.values()) <= {"chroma"}

    agree()


def test_an_empty_clause_never_deletes_everything(index):
    scope = index.scope("t")
    scope.upsert([{"_id": "a", "x": [{"y": 1}]}])
    none = {"terms": {"x.y": []}}
    nested = {"nested": {"path": "x", "query": none}}
    wanting = {"bool": {"should": [], "minimum_should_match": 1}}
    for clause in [none, {"ids": {"values": []}}, {"match": {"text": ""}}, nested, wanting]:
        assert scope.delete(filter=clause) == scope.sync([], filter=clause).deleted == 0
    for body in [{}, {"should": []}, {"must": {"bool": {}}}, {"must_not": [none, nested]}]:
        assert scope.count({"bool": body}) == 1
        with pytest.raises(FilterError, match="condition"):
            scope.delete(filter={"bool": body})
        with pytest.raises(FilterError, match="condition"):
            scope.sync([], filter={"bool": body})
    assert scope.count() == 1


def test_a_pinned_now_is_the_time_of_each_call(index, clock):
    current = {"range": {"expires": {"gt": "now", "lt": "now+1y"}}}
    for tenant in ("t", "library"):
        index.scope(tenant).upsert([{"_id": tenant, "text": "x", "expires": "2024-05-15T11:00Z"}])
    scope = index.scope("t", filter=current).narrow(read_only=True)
    sharing = index.scope("other", shared=[index.scope("library", filter=current)])
    assert ids(scope.search("x")) == ids(scope.get(["t"])) == ["t"]
    assert sharing.count() == 1
    clock("2024-05-15T11:00:01Z")
    assert scope.search("x") == scope.get(["t"]) == scope.query({}) == []
    assert scope.count() == sharing.count() == 0
    with pytest.raises(ScopeError, match="read it back"):
        index.scope("t", filter=current).upsert([{"_id": "n", "expires": "2024-05-15T11:00Z"}])


def test_both_frameworks_and_the_command_line_take_clauses(
    index, encoder, tmp_path, capsys, monkeypatch
):
    recent = {"range": {"at": {"gte": "now-1d"}}}
    scope = index.scope("t")
    store = LangChainStore(scope)
    stamps = {"new": datetime.now(UTC), "old": date(2020, 1, 1)}
    store.add_documents(
        [Document(f"{k} fox", id=k, metadata={"at": at}) for k, at in stamps.items()]
    )
    assert ids(store.similarity_search("fox", filter=recent)) == ["new"]
    assert ids(store.as_retriever(filter=recent).invoke("fox", filter={"ids": {"values": ["new"]}}))
    nodes = LlamaIndexStore(scope).as_retriever(filter=recent).retrieve("fox")
    assert [node.node_id for node in nodes] == ["new"]
    monkeypatch.setattr("semantic_retriever.encoders.registry._load_encoder", lambda _: encoder)
    options = ["--tenant", "t", "--mode", "keyword", "--filter", json.dumps(recent)]
    assert main(["search", str(tmp_path / "index"), "fox", *options]) == 0
    printed = capsys.readouterr().out
    assert "new fox" in printed
    assert "old fox" not in printed
