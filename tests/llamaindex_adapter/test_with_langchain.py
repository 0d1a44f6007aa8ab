"""What one framework wrote, the other reads."""

import pytest
from langchain_core.documents import Document as LangChainDocument
from llama_index.core import Document
from llama_index.vector_stores.semantic_retriever import SemanticFieldStore

from langchain_semantic_retriever import SemanticFieldStore as LangChainStore
from tests.fakes import WordEncoder
from tests.llamaindex_adapter.doubles import WordEmbedding, ask, node

FIELD = {"type": "semantic", "model_id": "words"}


@pytest.mark.parametrize("fields", [{"text": FIELD}, {"page": {"properties": {"body": FIELD}}}])
def test_both_write_the_same_source_and_read_the_others(open_index, fields):
    scope = open_index({"properties": fields}).scope("acme")
    ours, theirs = SemanticFieldStore(scope), LangChainStore(scope)
    for metadata in (
        {},
        {"tags": ["a"], "deep": {"x": None}, "tenant_id": "acme"},
        {"text": "clash", "page": {"body": "clash", "number": 1}},
        {"page": 3, "page.body": "clash"},
    ):
        ours.add([node("ours", "red apple", "doc", **metadata)])
        theirs.add_texts(["red apple"], [metadata], ids=["theirs"])
        one, other = scope.get(["ours", "theirs"])
        assert one.source == other.source
        expected = LangChainDocument("red apple", id="ours", metadata=metadata)
        assert theirs.get_by_ids(["ours"]) == [expected]
        assert expected in theirs.similarity_search("apple")
        found = ours.query(ask("apple"))
        assert [(one.text, one.metadata) for one in found.nodes] == [("red apple", metadata)] * 2
        assert found.similarities[0] == pytest.approx(found.similarities[1])


def test_both_open_one_folder_and_a_refresh_replaces_the_others_document(tmp_path):
    where = {"persist_directory": tmp_path, "tenant": "acme"}
    theirs = LangChainStore.from_texts(["old text"], WordEncoder(seed=7), ids=["faq"], **where)
    ours = SemanticFieldStore(embedding=WordEmbedding(), **where)
    assert ours.as_retriever().retrieve("old")[0].text == "old text"
    ours.as_index().refresh_ref_docs([Document(id_="faq", text="new text")])
    assert [one.page_content for one in theirs.similarity_search("text")] == ["new text"]
