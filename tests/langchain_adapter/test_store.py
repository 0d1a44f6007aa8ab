import copy
import pickle
import subprocess
import sys
import threading

import pytest
from langchain_core.documents import Document
from langchain_core.embeddings import DeterministicFakeEmbedding

from langchain_semantic_retriever import SemanticFieldStore
from semantic_retriever import (
    ALL_ROLES,
    DocumentError,
    FilterError,
    MappingError,
    QueryError,
    Record,
    ScopeError,
)
from tests.fakes import WordEncoder

WORDS = {"type": "semantic", "model_id": "words"}
EXTERNAL = {"type": "semantic", "model_id": "external"}
PARAGRAPHS = {**WORDS, "chunking": [{"algorithm": "delimiter"}]}


def ids(documents):
    return [document.id for document in documents]


def store_on(open_index, properties, **options):
    return SemanticFieldStore(open_index({"properties": properties}).scope("acme"), **options)


def test_every_read_write_and_delete_stays_in_the_scope(desk, store):
    assert set(ids(store.similarity_search("SECRET", k=10))) == {
        "window",
        "card",
        "korean",
        "parcel",
    }
    assert store.similarity_search("refund", filter={"tenant_id": "globex"}) == []
    assert store.get_by_ids(["limits", "globex-only"]) == []
    for metadata in ({"tenant_id": "globex"}, {"allowed_roles": ["finance"]}):
        with pytest.raises(ScopeError):
            store.add_texts(["planted"], [metadata])
    assert store.delete(["window", "limits", "globex-only"]) is True
    assert desk.scope("globex").count() == 2
    assert desk.scope("acme", ALL_ROLES).count() == 4


def test_delete_takes_ids_and_a_filter_and_needs_one(store):
    for nothing in ({}, {"filter": {}}, {"where": {"lang": "en"}}):
        with pytest.raises(FilterError):
            store.delete(**nothing)
    assert store.delete([]) is True
    store.delete(["korean", "card"], filter={"lang": "en"})
    store.delete(filter={"year": 2023})
    assert ids(store.scope.scan()) == ["korean", "window"]


async def test_texts_may_be_a_generator_and_ids_may_be_partly_missing(store):
    added = store.add_texts((text for text in "ab"), ids=[None, "b"])
    added += await store.aadd_texts((text for text in "cd"), [{}, {"n": 1}])
    assert added[1] == "b"
    assert [document.page_content for document in store.get_by_ids(added)] == list("abcd")
    assert store.add_texts([]) == store.add_documents([]) == store.get_by_ids([]) == []


def test_bad_input_is_refused_before_anything_is_stored(store):
    for options in (
        {"ids": ["a"]},
        {"ids": []},
        {"ids": "ab"},
        {"metadatas": [{}]},
        {"tenant": "x"},
    ):
        with pytest.raises(DocumentError):
            store.add_texts(["one", "two"], **options)
    with pytest.raises(DocumentError, match="in a list"):
        store.add_texts("one")
    with pytest.raises(DocumentError, match="not a Document"):
        store.add_documents([Document("one"), "two"])
    assert store.scope.count() == 4


@pytest.mark.parametrize("field", ["text", "page.body"])
def test_metadata_comes_back_whatever_it_collides_with(open_index, field):
    nested = {"page": {"properties": {"body": WORDS}}}
    store = store_on(open_index, {"text": WORDS} if field == "text" else nested)
    metadatas = [
        {},
        {"id": 1, "none": None, "empty": [], "deep": {"list": [{"a": 1.5}]}},
        {"text": "other"},
        {"text": None},
        {"page": 3},
        {"page": {}},
        {"page": {"number": 3}},
        {"page": {"body": "other", "number": 3}},
        {"page.body": "other"},
    ]
    documents = [Document("content", id=str(n), metadata=m) for n, m in enumerate(metadatas)]
    before = copy.deepcopy(documents)
    store.add_documents(documents)
    assert store.get_by_ids(ids(documents)) == documents == before
    assert store.similarity_search("content", k=20) == documents
    assert store.similarity_search("other", mode="keyword") == []
    assert ids(store.similarity_search("content", filter={"page.number": 3})) == ["6", "7"]


def test_the_stored_form_is_the_one_that_other_adapters_share(store):
    store.add_texts(["content"], [{"text": "other", "n": 1}], ids=["ours"])
    expected = Record("ours", {"text": "content", "n": 1}, None, {"metadata": {"text": "other"}})
    assert store.scope.get(["ours"]) == [expected]
    store.scope.upsert([Record("node", {"text": "t", "n": 2}, "parent", {"llama_index": {"a": 1}})])
    assert store.get_by_ids(["node"]) == [Document("t", id="node", metadata={"n": 2})]


def test_searches_give_passages_and_ids_give_whole_documents(open_index):
    store, text = store_on(open_index, {"text": PARAGRAPHS}), "red fox\n\nblue whale"
    store.add_texts([text], ids=["a"])
    span = {"_passage": {"field": "text", "item": 0, "start": 9, "end": 19}}
    assert store.similarity_search("whale")[0] == Document("blue whale", id="a", metadata=span)
    assert ids(store.similarity_search("whale")) == ["a", "a"]
    assert ids(store.similarity_search("whale", unit="document")) == ["a"]
    assert store.get_by_ids(["a"]) == [Document(text, id="a")]
    store.delete(["a"])
    assert store.similarity_search("whale") == []


def test_a_matching_title_shows_the_content_once_and_k_is_still_filled(open_index):
    store = store_on(open_index, {"title": WORDS, "body": WORDS}, content_field="body")
    titles = [{"title": "whales"}, {"title": "foxes"}]
    store.add_texts(["whales sing at sea", "they hunt at night"], titles, ids=["w", "f"])
    assert ids(store.similarity_search("whales", k=2)) == ["w", "f"]
    assert store.similarity_search("foxes", k=1) == store.get_by_ids(["f"])
    by_title = SemanticFieldStore(store.scope)
    (body,) = by_title.similarity_search("hunt at night", k=1)
    assert (body.page_content, body.metadata["_passage"]["field"]) == ("they hunt at night", "body")


async def test_scores_are_the_cores_and_higher_is_better(store):
    hits = store.scope.search("refund window", 4, unit="passage")
    scored = store.similarity_search_with_score("refund window")
    assert [(d.id, score) for d, score in scored] == [(hit.id, hit.score) for hit in hits]
    assert await store.asimilarity_search_with_score("refund window") == scored
    hits = store.scope.search("refund window", 4, unit="passage", fusion="rrf")
    relevant = store.similarity_search_with_relevance_scores("refund window", fusion="rrf")
    assert {d.id: score for d, score in relevant} == {hit.id: hit.relevance for hit in hits}
    assert relevant[0][1] > 0.5
    twin = store.asimilarity_search_with_relevance_scores
    assert await twin("refund window", fusion="rrf") == relevant


async def test_a_threshold_is_on_relevance(store):
    query, kind = "refund window is thirty days", "similarity_score_threshold"
    assert ids(store.search(query, kind, score_threshold=0.9)) == ["window"]
    assert ids(await store.asearch(query, kind, score_threshold=0.9)) == ["window"]
    assert ids(store.similarity_search(query, score_threshold=0.9)) == ["window"]
    with pytest.raises(QueryError, match="one option"):
        store.similarity_search(query, score_threshold=0.9, min_relevance=0.1)


async def test_mmr_and_search_by_vector(index, encoder):
    store = SemanticFieldStore(index.scope("acme"))
    store.add_texts(["red fox", "red fox", "red whale sings"], ids=["a", "b", "c"])
    vector = encoder.vector("red fox").tolist()
    assert ids(store.similarity_search_by_vector(vector, k=2)) == ["a", "b"]
    assert ids(await store.asimilarity_search_by_vector(vector, filter={"_id": "c"})) == ["c"]
    varied = {"k": 2, "lambda_mult": 0.2}
    assert ids(store.max_marginal_relevance_search("red fox", **varied)) == ["a", "c"]
    assert ids(await store.amax_marginal_relevance_search("red fox", **varied)) == ["a", "c"]
    assert ids(store.max_marginal_relevance_search_by_vector(vector, **varied)) == ["a", "c"]
    few = await store.amax_marginal_relevance_search_by_vector(vector, fetch_k=2, **varied)
    assert ids(few) == ["a", "b"]


def test_core_options_pass_through_and_others_are_refused(store):
    class Shortest:
        def predict(self, pairs):
            return [-len(text) for _, text in pairs]

    assert ids(store.similarity_search("monday", mode="keyword", fields=["text"])) == ["parcel"]
    assert ids(store.similarity_search("monday", k=1, plan="chroma")) == ["parcel"]
    assert ids(store.similarity_search("monday", k=1, rerank=Shortest())) == ["korean"]
    for name in ("tenant", "roles", "where", "fetch_k"):
        with pytest.raises(QueryError, match=name):
            store.similarity_search("refund", **{name: "globex"})
    with pytest.raises(QueryError, match="empty"):
        store.similarity_search(" ")


async def test_async_calls_leave_the_event_loop_free(store, encoder, monkeypatch):
    threads = []

    def embed_query(text):
        threads.append(threading.current_thread())
        return encoder.vector(text)

    monkeypatch.setattr(encoder, "embed_query", embed_query)
    await store.asimilarity_search_with_relevance_scores("refund")
    await store.as_retriever().ainvoke("refund")
    await store.as_tool().ainvoke("refund")
    assert len(threads) == 3
    assert threading.current_thread() not in threads


async def test_a_folder_reopens_with_its_own_embedding_and_no_other(tmp_path):
    embedding, here = DeterministicFakeEmbedding(size=8), {"persist_directory": tmp_path}
    documents = [Document("open", id="a"), Document("closed", metadata={"allowed_roles": "hr"})]
    await SemanticFieldStore.afrom_documents(documents, embedding, tenant="t", roles=["hr"], **here)
    store = SemanticFieldStore(embedding=embedding, tenant="t", **here)
    assert store.similarity_search("closed") == documents[:1]
    assert store.embeddings is embedding
    assert store.scope.semantic_fields == {"text": "embedding"}
    with pytest.raises(MappingError, match="does not give the vectors"):
        SemanticFieldStore(embedding=WordEncoder(8), tenant="t", **here)
    for tenant in ({}, {"tenant": None}, {"tenant": ""}):
        with pytest.raises(ScopeError):
            SemanticFieldStore(embedding=embedding, **tenant, **here)


def test_arguments_that_would_go_unused_are_refused(index, tmp_path):
    scope = index.scope("acme")
    for extra in ({"tenant": "b"}, {"tenant": None}, {"roles": ["a"]}, {"persist_directory": "x"}):
        with pytest.raises(ScopeError, match="leave out"):
            SemanticFieldStore(scope, **extra)
    with pytest.raises(ScopeError, match="needs a Scope"):
        SemanticFieldStore(index)
    with pytest.raises(MappingError, match="content_field"):
        SemanticFieldStore(scope, content_field="body")
    with pytest.raises(MappingError, match="unused"):
        SemanticFieldStore(scope, embedding=WordEncoder())
    with pytest.raises(MappingError, match="does not give the vectors"):
        SemanticFieldStore(embedding=WordEncoder(seed=1), persist_directory=tmp_path / "index")


def test_the_store_embeds_for_an_external_field(open_index, tmp_path):
    open_index({"properties": {"body": EXTERNAL, "title": WORDS}})
    embedding = WordEncoder(16)
    store = SemanticFieldStore(open_index(None).scope(), embedding=embedding)
    store.add_texts(["red fox", "blue whale", "owl"], ids=["f", "w", "o"], batch_size=2)
    assert embedding.batches == [["red fox", "blue whale"], ["owl"]]
    assert ids(store.similarity_search("whale", k=1, mode="semantic")) == ["w"]
    embedding.queries.clear()
    assert '"id": "w"' in store.as_tool(k=1).invoke("whale")
    assert ids(store.similarity_search("whale", mode="keyword")) == ["w"]
    assert store.similarity_search("whale", fields=["title"]) == []
    assert embedding.queries == ["whale"]
    reopened = SemanticFieldStore(embedding=embedding, persist_directory=tmp_path / "index")
    assert ids(reopened.similarity_search("fox", k=1, fields="body^2")) == ["f"]


def test_a_store_is_never_falsy_and_never_loses_its_scope(index):
    store = SemanticFieldStore(index.scope("acme", filter={"project": "hidden"}))
    assert store
    assert copy.copy(store).scope is copy.deepcopy(store).scope is store.scope
    assert repr(store) == "<SemanticFieldStore on <Scope of tenant 'acme'>>"
    with pytest.raises((TypeError, AttributeError, pickle.PicklingError)):
        pickle.dumps(store)


def test_only_langchain_core_is_needed_and_its_absence_names_the_extra():
    script = """
import sys
sys.modules.update(dict.fromkeys(["langchain_core", "langgraph", "langchain", "langchain_classic"]))
try:
    import langchain_semantic_retriever
except ImportError as error:
    print(error)
del sys.modules["langchain_core"]
from langchain_core.embeddings import DeterministicFakeEmbedding
from langchain_semantic_retriever import SemanticFieldStore
store = SemanticFieldStore.from_texts(["fox"], DeterministicFakeEmbedding(size=4))
tool = SemanticFieldStore(lambda scope: scope).as_tool()
print(tool.invoke("fox", {"configurable": {"context": store.scope}}))
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "[langchain]" in run.stdout
    assert '"text": "fox"' in run.stdout, run.stderr


async def test_the_class_methods_take_a_scope_with_its_own_embedding_or_none(open_index):
    embedding = DeterministicFakeEmbedding(size=8)
    scope = open_index(models={"words": embedding}).scope("acme")
    SemanticFieldStore.from_documents([Document("x", id="a")], scope=scope)
    SemanticFieldStore.from_documents([Document("x")], embedding, ["b"], scope=scope)
    await SemanticFieldStore.afrom_texts(["x"], ids=["c"], scope=scope)
    store = await SemanticFieldStore.afrom_documents(iter([Document("x", id="d")]), scope=scope)
    assert ids(scope.scan()) == list("abcd")
    assert store.embeddings is embedding


def test_ids_and_filters_may_be_positional_as_in_other_stores(encoder):
    store = SemanticFieldStore.from_texts(["x"], encoder, [{"n": 1}], ["a"])
    assert store.add_texts(["x"], [{"n": 2}], ["b"]) == ["b"]
    assert store.add_documents([Document("x")], ["c"]) == ["c"]
    for search, query in (
        (store.max_marginal_relevance_search, "x"),
        (store.max_marginal_relevance_search_by_vector, encoder.vector("x")),
    ):
        assert ids(search(query, 4, 20, 0.5, {"n": 2})) == ["b"]
