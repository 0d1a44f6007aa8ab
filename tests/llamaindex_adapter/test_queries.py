import pytest
from llama_index.core import QueryBundle
from llama_index.core.llms import MockLLM
from llama_index.core.postprocessor import SimilarityPostprocessor
from llama_index.core.retrievers import VectorIndexAutoRetriever
from llama_index.core.vector_stores import VectorStoreInfo
from llama_index.vector_stores.semantic_retriever import SemanticFieldStore

from semantic_retriever import Fusion, QueryError
from tests.fakes import MAPPING, CountEncoder
from tests.llamaindex_adapter.doubles import ask, ids, node, where


@pytest.fixture
def filled(store):
    store.add(
        [
            node("a", "red apple pie", "fruit", lang="en", year=2024),
            node("b", "red apple pie", "fruit"),
            node("c", "red apple wagon wheel", "cars"),
            node("d", "blue sky", "sky"),
        ]
    )
    return store


def test_an_empty_store_gives_empty_lists(store):
    result = store.query(ask("anything"))
    assert (result.nodes, result.similarities, result.ids) == ([], [], [])


@pytest.mark.parametrize(
    ("fields", "options"),
    [
        ({}, {"mode": "semantic"}),
        ({"mode": "hybrid"}, {}),
        ({"mode": "hybrid", "alpha": 0}, {"mode": "keyword"}),
        ({"mode": "hybrid", "alpha": 1.0}, {"mode": "semantic"}),
        (
            {"mode": "hybrid", "alpha": 0.25},
            {"fusion": Fusion(weights={"semantic": 0.25, "keyword": 0.75})},
        ),
        ({"mode": "sparse"}, {"mode": "keyword"}),
        ({"mode": "text_search"}, {"mode": "keyword"}),
    ],
)
def test_modes(filled, fields, options):
    result, hits = filled.query(ask("wagon", **fields)), filled.scope.search("wagon", **options)
    assert result.ids == ids(result.nodes) == [hit.id for hit in hits]
    assert result.similarities == [
        hit.score if "mode" in options else hit.relevance for hit in hits
    ]
    assert result.ids[0] == "c"


def test_sparse_mode_uses_a_learned_sparse_field(open_index):
    fields = MAPPING["properties"] | {"title": {"type": "semantic", "model_id": "counts"}}
    index = open_index({"properties": fields}, models={"counts": CountEncoder()})
    store = SemanticFieldStore(index.scope("acme"))
    store.add([node("a", "red", title="blue"), node("b", "blue", title="red")])
    assert store.query(ask("red", mode="sparse")).ids == ["b"]
    assert store.query(ask("red", 1, embedding_field="text")).ids == ["a"]
    assert store.query(ask("red", 1, embedding_field="title")).ids == ["b"]


def test_mmr(filled):
    query = "red apple pie"
    assert filled.query(ask(query, 2, mode="mmr", mmr_threshold=1)).ids == ["a", "b"]
    assert filled.query(ask(query, 2, mode="mmr", mmr_threshold=0)).ids == ["a", "d"]
    assert filled.query(ask(query, 2, mode="mmr"), mmr_threshold=0, mmr_prefetch_k=3).ids[1] == "c"
    narrow = {"mmr_threshold": 0, "mmr_prefetch_factor": 1}
    assert filled.query(ask(query, 2, mode="mmr"), **narrow).ids == ["a", "b"]


def test_each_mode_has_its_top_k(filled):
    assert len(filled.query(ask("red", 1, mode="hybrid", sparse_top_k=3)).ids) == 1
    assert len(filled.query(ask("red", 1, mode="hybrid", hybrid_top_k=3)).ids) == 3
    assert len(filled.query(ask("red", 1, mode="sparse", sparse_top_k=2)).ids) == 2


def test_doc_ids_node_ids_and_output_fields(filled):
    assert len(filled.query(ask("pie", node_ids=[])).ids) == 4
    assert filled.query(ask("pie", doc_ids=[])).ids == []
    assert filled.query(ask("pie", 1, node_ids=["d"])).ids == ["d"]
    assert filled.query(ask("pie", doc_ids=["fruit"], node_ids=["b", "c"])).ids == ["b"]
    assert filled.query(ask("pie", 1, output_fields=["year"])).nodes[0].metadata == {"year": 2024}


def test_a_vector_alone_searches_but_text_wins_over_it(filled, encoder):
    sky = encoder.vector("blue sky").tolist()
    assert filled.query(ask(None, 1, query_embedding=sky)).ids == ["d"]
    assert filled.query(ask("wagon", 1, query_embedding=sky)).ids == ["c"]


@pytest.mark.parametrize(
    ("fields", "options", "message"),
    [
        *(
            ({"mode": mode}, {}, mode)
            for mode in ("semantic_hybrid", "svm", "logistic_regression", "linear_regression")
        ),
        ({"mode": "hybrid", "alpha": 2}, {}, "alpha"),
        ({"alpha": 0.5}, {}, "no meaning"),
        ({}, {"mmr_threshold": 0.5}, "no meaning"),
        ({}, {"tenant": "globex"}, "tenant"),
        ({"query_embedding": [1.0]}, {}, "dimensions"),
        ({}, {}, "empty"),
    ],
)
def test_what_cannot_be_honoured_is_refused(store, fields, options, message):
    with pytest.raises(QueryError, match=message):
        store.query(ask(None, **fields), **options)


def test_a_long_node_comes_back_once_and_whole(open_index):
    chunking = [{"algorithm": "delimiter", "parameters": {"delimiter": "."}}]
    field = {"type": "semantic", "model_id": "words", "chunking": chunking}
    store = SemanticFieldStore(open_index({"properties": {"text": field}}).scope("acme"))
    store.add([node("long", "red one. red two. red three."), node("short", "blue")])
    found = store.as_retriever().retrieve("red")
    assert [hit.text for hit in found] == ["red one. red two. red three.", "blue"]


def test_the_retriever_is_hybrid_and_swallows_no_option(filled):
    scores = [hit.relevance for hit in filled.scope.search("wagon", 2)]
    assert [hit.score for hit in filled.as_retriever().retrieve("wagon")] == scores
    for options in (
        {"filter": {"lang": "en"}},
        {"vector_store_kwargs": {"filter": {"lang": "en"}}},
    ):
        assert ids(filled.as_retriever(**options).retrieve("wagon")) == ["a"]
    for build in (filled.as_retriever, filled.as_index().as_retriever):
        with pytest.raises(QueryError, match="tenant"):
            build(tenant="globex")


def test_a_similarity_postprocessor_cuts_where_min_relevance_does(filled):
    cut, query = SimilarityPostprocessor(similarity_cutoff=0.5), "blue sky"
    for found in (
        cut.postprocess_nodes(filled.as_retriever(similarity_top_k=4).retrieve(query)),
        cut.postprocess_nodes(filled.as_tool().call(query).raw_output.source_nodes),
        filled.as_retriever(similarity_top_k=4, min_relevance=0.5).retrieve(query),
    ):
        assert ids(found) == ["d"]
    fused = filled.as_retriever(fusion="rrf").retrieve(query)
    assert fused[0].score == filled.scope.search(query, fusion="rrf")[0].score


def test_the_retriever_searches_for_a_transformed_query(filled):
    bundle = QueryBundle("what is above", custom_embedding_strs=["blue sky"])
    assert ids(filled.as_retriever(similarity_top_k=1).retrieve(bundle)) == ["d"]


@pytest.mark.parametrize("query", ["refund", ""])
def test_an_auto_retriever_only_narrows_and_may_leave_the_query_blank(helpdesk, monkeypatch, query):
    spec = f'{{"query": "{query}", "filters": [{{"key": "lang", "value": "en"}}]}}'
    monkeypatch.setattr(MockLLM, "predict", lambda *_, **__: spec)
    info = VectorStoreInfo(content_info="Help articles", metadata_info=[])
    retriever = VectorIndexAutoRetriever(helpdesk.as_index(), info, llm=MockLLM())
    assert [hit.text for hit in retriever.retrieve("in English")] == ["refund within thirty days"]


def test_a_listing_has_no_relevance_to_hold_to_a_threshold(helpdesk):
    with pytest.raises(QueryError, match="empty"):
        helpdesk.query(ask("", filters=where("lang", "en")), min_relevance=0.5)
