"""A store that opens its own index, as both frameworks' stores do."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from llama_index.vector_stores.semantic_retriever import SemanticFieldStore as LlamaIndexStore

from langchain_semantic_retriever import SemanticFieldStore
from semantic_retriever import MappingError, SemanticIndex
from tests.fakes import WordEncoder, field, ids


@pytest.fixture(params=[SemanticFieldStore, LlamaIndexStore], ids=["langchain", "llamaindex"])
def scope_on(request, tmp_path):
    def scope_on(embedding, tenant="acme"):
        return request.param(
            embedding=embedding, persist_directory=tmp_path / "index", tenant=tenant
        ).scope

    return scope_on


def test_a_store_for_each_request_opens_nothing_and_calls_no_model(scope_on, encoder, monkeypatch):
    scope_on(encoder).upsert([{"_id": "a", "text": "red"}])
    encoder.take_embedded()
    encoder.queries.clear()
    monkeypatch.delattr(SemanticIndex, "__init__")
    with ThreadPoolExecutor(4) as pool:
        counts = pool.map(lambda tenant: scope_on(encoder, tenant).count(), ["acme", "globex"] * 8)
        assert list(counts) == [1, 0] * 8
    assert (encoder.batches, encoder.queries) == ([], [])


def test_each_store_embeds_with_the_object_that_it_was_given(scope_on, encoder):
    twin = WordEncoder()
    first, second = scope_on(encoder), scope_on(twin)
    first.upsert([{"_id": "a", "text": "red"}])
    second.upsert([{"_id": "b", "text": "blue"}])
    assert (encoder.batches[-1], twin.batches[-1]) == (["red"], ["blue"])


def test_a_folder_that_was_deleted_starts_afresh(scope_on, encoder, tmp_path):
    scope_on(encoder).upsert([{"_id": "old", "text": "red"}])
    shutil.rmtree(tmp_path / "index")
    scope_on(encoder).upsert([{"_id": "new", "text": "red"}])
    with SemanticIndex(tmp_path / "index") as index:
        assert ids(index.scope("acme").scan()) == ["new"]


def test_after_a_change_of_model_the_new_one_opens_the_folder(scope_on, encoder, tmp_path):
    scope_on(encoder).upsert([{"_id": "a", "text": "red"}, {"_id": "b", "text": "blue"}])
    new = WordEncoder(seed=1)
    with SemanticIndex(tmp_path / "index") as index:
        index.update_mapping(field(model_id="second"), models={"second": new})
    with pytest.raises(MappingError, match="does not give the vectors"):
        scope_on(encoder)
    assert ids(scope_on(new).search("blue", 1, mode="semantic")) == ["b"]


def test_a_query_vector_never_meets_a_model_that_came_meanwhile(open_index):
    scope = open_index(field(model_id="external")).scope("acme")
    store = SemanticFieldStore(scope, embedding=WordEncoder(seed=1))
    store.add_texts(["red"])
    open_index(None).update_mapping(field())
    ((_, cosine),) = store.similarity_search_with_score("red", mode="semantic")
    assert cosine == pytest.approx(1)
