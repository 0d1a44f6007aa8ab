from dataclasses import replace

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from semantic_retriever import ALL_ROLES, FilterError, QueryError
from tests.fakes import PARAGRAPHS, CountEncoder, ids

MAPPING = {
    "properties": {
        "text": {"type": "semantic", "model_id": "words", "chunking": PARAGRAPHS},
        "tags": {"type": "semantic", "model_id": "counts"},
        "title": {"type": "text"},
        "team": {"type": "keyword"},
    }
}
DOCUMENTS = [
    {"_id": "a", "text": "Opening hours\n\nrefund policy", "tags": "money money", "team": "x"},
    {"_id": "b", "text": "refund of a lost parcel", "tags": "money post", "team": "y"},
    {"_id": "c", "text": "shipping policy", "title": "Parcel post", "team": "x", "note": "by air"},
    {"_id": "d", "text": "holiday calendar", "team": "y", "note": "by sea or air"},
    {"_id": "e", "team": "z"},
]
IN_Y = {"term": {"team": "y"}}


def neural(text, field="text", **options):
    return {"neural": {field: {"query_text": text, **options}}}


def match(text, field="text", **options):
    return {"match": {field: {"query": text, **options}}}


def hybrid(*queries, **options):
    return {"hybrid": {"queries": list(queries), **options}}


def scored(hits):
    return [(hit.id, hit.text, pytest.approx(hit.score, abs=1e-6), hit.relevance) for hit in hits]


@pytest.fixture
def index(open_index):
    return open_index(MAPPING, models={"counts": CountEncoder()})


@pytest.fixture
def scope(index):
    hidden = {"_id": "hidden", "text": "refund policy", "team": "x", "allowed_roles": ["boss"]}
    index.scope("t", ALL_ROLES).upsert([*DOCUMENTS, hidden])
    index.scope("other").upsert([{"_id": "a", "text": "refund", "team": "y"}])
    return index.scope("t")


@pytest.fixture
def found(scope):
    return lambda query, **body: "".join(ids(scope.query({"query": query, **body})))


def test_one_clause_ranks_as_search_does(scope):
    for query, text, mode, field in [
        (neural, "refund policy", "semantic", "text"),
        (neural, "money post", "semantic", "tags"),
        (match, "refund policy", "keyword", "text"),
    ]:
        hits = scope.query({"query": query(text, field)})
        # A `match` scores by BM25 alone, with nothing added for proximity.
        found = scope.search(text, mode=mode, fields=[field])
        expected = [replace(hit, score=hit.scores[mode]) for hit in found]
        assert len(hits) > 1
        assert [(h.id, h.text, h.score, h.relevance) for h in hits] == scored(expected)


def test_hybrid_is_the_mean_of_min_max_scores(scope):
    hits = scope.query({"query": hybrid(neural("refund policy"), match("refund policy"))})
    expected = scope.search("refund policy", fields=["text"], fusion="min_max")
    assert [(h.id, h.text, h.score, h.relevance) for h in hits] == scored(expected)
    assert (hits[0].text, set(hits[0].scores)) == ("refund policy", {"semantic", "keyword"})


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (False, {}),
        ("team", {"team": "x"}),
        (["t*e", "by.name"], {"title": "Post", "by": [{"name": "ann"}]}),
        ({"excludes": ["t*", "by.name"]}, {"by": [{"age": 3}, {"age": 4}]}),
        ({"includes": ["by"], "exclude": "*.age"}, {"by": [{"name": "ann"}, {}]}),
    ],
)
def test_source_chooses_keys(scope, given, expected):
    by = [{"name": "ann", "age": 3}, {"age": 4}]
    scope.upsert([{"_id": "f", "text": "zebra", "title": "Post", "team": "x", "by": by}])
    (hit,) = scope.query({"query": match("zebra"), "_source": given, "track_total_hits": True})
    assert (hit.text, hit.source) == ("zebra", expected)


def test_sort_and_min_score(found):
    everything = {"match_all": {}}
    assert found(everything, sort=[{"team": "desc"}, {"_id": {"order": "desc"}}]) == "edbca"
    assert found(everything, sort="note", size=3, **{"from": 1}) == "dab"
    assert (
        found(match("refund policy"), sort=["team", "_score"], collapse={"field": "team"}) == "ab"
    )
    assert found(neural("refund policy"), min_score=0.9) == "a"
    assert found(neural("refund policy", min_score=0.9)) == "a"
    assert found(hybrid(neural("refund policy"), match("refund")), min_score=2) == ""


def test_constant_score_multi_match_and_fuzziness(scope, found):
    def scores(query):
        return {hit.id: hit.score for hit in scope.query({"query": query})}

    assert scores({"constant_score": {"filter": match("refund"), "boost": 2}}) == {"a": 2, "b": 2}
    text, title = (scores(match("parcel policy", field)) for field in ("text", "title"))
    several = {"query": "parcel policy", "fields": ["te*", "title^3"]}
    for kind, combine in {"best_fields": max, "most_fields": sum}.items():
        expected = text | {"c": combine([text["c"], 3 * title["c"]])}
        assert scores({"multi_match": several | {"type": kind}}) == pytest.approx(expected)
    assert scope.count({"multi_match": {"query": "parcel"}}) == 2
    assert found(match("rfeund polcy", fuzziness="AUTO")) == "abc"
    assert found(match("rfeund polcy", fuzziness=1, operator="and")) == "a"
    assert found(match("rfeund", fuzziness=1, prefix_length=2)) == found(match("rfeund")) == ""
    assert scope.count(match("ait", "note", fuzziness="AUTO")) == 2


def test_k_counts_documents_that_pass_the_filters(found):
    assert found(neural("refund policy", k=1)) == "a"
    assert found(neural("refund policy", k=1, filter=IN_Y)) == "b"
    assert found({"bool": {"must": neural("refund policy", k=1), "filter": IN_Y}}) == "b"
    assert found({"bool": {"must": [neural("refund policy", k=1), IN_Y]}}) == "b"
    assert found(hybrid(neural("refund policy", k=1), filter=IN_Y)) == "b"
    assert found(neural("refund policy", k=2), **{"from": 2}) == ""
    assert found(neural("money", "tags", k=1, filter=IN_Y)) == "b"


def test_a_dense_k_is_10_unless_given_and_ties_break_by_id(index):
    scope = index.scope("same")
    for n in reversed(range(15)):
        scope.upsert([{"_id": f"{n:02}", "text": "fox", "tags": "fox"}])
    everything = [f"{n:02}" for n in range(15)]
    assert ids(scope.query({"query": neural("fox"), "size": 20})) == everything[:10]
    assert ids(scope.query({"query": neural("fox", "tags"), "size": 20})) == everything
    assert ids(scope.query({})) == everything[:10]


def test_query_tokens_are_the_sparse_vector(scope):
    tokens = {"query_tokens": {"money": 0.5, "post": 2}}
    hits = scope.query({"query": {"neural": {"tags": tokens}}})
    assert [(hit.id, hit.score, hit.field) for hit in hits] == [
        ("b", 2.5, "tags"),
        ("a", 1, "tags"),
    ]


def test_sub_queries_keep_their_own_texts_fields_k_and_filters(found):
    assert found(hybrid(neural("holiday calendar", k=1), neural("shipping", k=1))) == "cd"
    in_y = {"bool": {"must": match("refund"), "filter": IN_Y}}
    assert found(hybrid(in_y, match("parcel", "title"), {"term": {"team": "z"}})) == "bce"
    assert found(hybrid(match("refund"), match("parcel", "title"), filter=IN_Y)) == "b"


def test_bool_sums_its_clauses(scope, found):
    assert found(match("refund")) == "ab"
    assert found(match("refund policy", operator="and")) == "a"
    assert found({"match_phrase": {"text": "hours refund"}}) == "a"
    assert found({"bool": {"must": match("refund"), "should": IN_Y}}) == "ba"
    assert found({"bool": {"must": match("refund"), "must_not": IN_Y}}) == "a"
    assert found({"bool": {"filter": IN_Y, "should": match("holiday")}}) == "db"
    assert found({"bool": {"should": [match("lost"), match("post", "title", boost=99)]}}) == "cb"
    both = [neural("shipping policy", k=1), match("policy")]
    assert found({"bool": {"should": both, "minimum_should_match": 2}}) == "c"
    assert found(match("sea air", "note")) == "dc"
    (alone,) = scope.query({"query": match("lost")})
    (hit,) = scope.query({"query": {"bool": {"must": [match("lost"), IN_Y], "boost": 2}}})
    assert hit.score == pytest.approx(2 * (alone.score + 1))


def test_a_query_that_ranks_nothing_lists_by_id(scope, found):
    hits = scope.query({"query": {"match_all": {}}})
    assert [(hit.id, hit.score) for hit in hits] == [(key, 1) for key in "abcde"]
    assert [hit.text for hit in hits] == [document.get("text", "") for document in DOCUMENTS]
    assert [hit.score for hit in scope.query({"query": {"bool": {"filter": IN_Y}}})] == [0, 0]
    assert found({"match_none": {}}) == found(match("")) == found(IN_Y, size=0) == ""


def test_documents_without_the_field_match_no_leg(found):
    in_z = {"term": {"team": "z"}}
    weightless = {"neural": {"tags": {"query_tokens": {"money": 0}}}}
    legs = [neural("refund"), neural("money", "tags"), match("refund"), weightless]
    assert found(hybrid(*legs, filter=in_z)) == found(weightless) == ""
    assert found({"bool": {"filter": in_z, "should": legs}}) == "e"


def test_pages_and_collapse(found):
    for query in [{"match_all": {}}, hybrid(neural("refund"), match("policy"), pagination_depth=2)]:
        pages = [found(query, size=2, **{"from": start}) for start in (0, 2, 4, 6)]
        assert "".join(pages) == found(query)
    assert found({"match_all": {}}, collapse={"field": "team"}) == "abe"
    assert found({"match_all": {}}, collapse={"field": "note.keyword"}) == "acd"
    assert found(neural("refund policy"), collapse={"field": "team"}, **{"from": 1}) == "b"


def test_a_body_cannot_widen_the_scope(index, scope):
    wider = [{"term": {"tenant_id": "other"}}, {"term": {"allowed_roles": "boss"}}]
    assert scope.query({"query": {"bool": {"should": wider}}}) == []
    everything = {"query": hybrid(neural("refund"), {"match_all": {}})}
    assert ids(scope.narrow(filter=IN_Y).query(everything)) == ["b", "d"]
    assert index.scope("nobody").query(everything) == []
    hits = index.scope("t", shared=["other"]).query({"query": match("refund")})
    assert [(hit.tenant, hit.id) for hit in hits] == [("other", "a"), ("t", "a"), ("t", "b")]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("refund", "is a dict"),
        ({"sort": [{"team": "up"}]}, "'sort'"),
        ({"_source": {"only": []}}, "'_source'"),
        ({"highlight": {}}, "'highlight'"),
        ({"size": -1}, "'size'"),
        ({"from": 10_001}, "'from'"),
        ({"collapse": {"field": "team", "inner_hits": {}}}, "inner_hits"),
        ({"query": {}}, "one key"),
        ({"query": {"dis_max": {"queries": []}}}, "'dis_max'"),
        ({"query": neural("a", max_distance=0.5)}, "'max_distance'"),
        ({"query": neural("a", model_id="another")}, "'model_id'"),
        ({"query": neural("a", k=0)}, "'k'"),
        ({"query": neural("a", boost=-1)}, "'boost'"),
        ({"query": neural(" ")}, "empty"),
        ({"query": neural("a", "title")}, "semantic field"),
        ({"query": {"neural": {"text": {}}}}, "'query_text'"),
        ({"query": {"neural": {"text": {"query_tokens": {"a": 1}}}}}, "sparse field"),
        ({"query": {"neural": {"tags": {"query_tokens": {"a": "1"}}}}}, "'query_tokens'"),
        ({"query": hybrid()}, "1 to 5"),
        ({"query": hybrid(*[IN_Y] * 6)}, "1 to 5"),
        ({"query": {"bool": {"must": hybrid(IN_Y)}}}, "inside another"),
    ],
)
def test_the_rest_is_refused_by_name(index, body, cause):
    with pytest.raises(QueryError, match=cause):
        index.scope("t").query(body)


def test_a_filter_that_cannot_be_understood_is_refused(scope):
    with pytest.raises(FilterError, match="'regexp'"):
        scope.query({"query": neural("a", filter={"regexp": {"team": "."}})})


def test_a_query_has_a_span_without_its_text(scope, monkeypatch):
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr("opentelemetry.trace.get_tracer_provider", lambda: provider)
    scope.query({"query": match("refund")})
    (span,) = exporter.get_finished_spans()
    facts = {key.removeprefix("semantic_retriever."): v for key, v in span.attributes.items()}
    assert facts["gen_ai.operation.name"] == "retrieval"
    assert (facts["tenant"], facts["plan"], facts["hits"]) == ("t", "exact", 2)
    assert facts["rank_ms"] > 0
    assert "refund" not in span.to_json()
