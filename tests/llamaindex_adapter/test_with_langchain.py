"""What one framework wrote, the other reads."""

import copy
from decimal import Decimal
from pathlib import Path
from uuid import uuid4

import numpy as np
import pytest
from langchain_core.documents import Document as LangChainDocument
from llama_index.core import Document
from llama_index.core.node_parser import SentenceSplitter
from llama_index.core.schema import IndexNode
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
        first, second = scope.get(["ours", "theirs"])
        assert first.source == second.source
        expected = LangChainDocument("red apple", id="ours", metadata=metadata)
        assert theirs.get_by_ids(["ours"]) == [expected]
        assert expected in theirs.similarity_search("apple")
        found = ours.query(ask("apple"))
        assert [(hit.text, hit.metadata) for hit in found.nodes] == [("red apple", metadata)] * 2
        assert found.similarities[0] == pytest.approx(found.similarities[1])


def test_both_open_one_folder_and_a_refresh_replaces_the_others_document(tmp_path):
    where = {"persist_directory": tmp_path, "tenant": "acme"}
    theirs = LangChainStore.from_texts(["old text"], WordEncoder(seed=7), ids=["faq"], **where)
    ours = SemanticFieldStore(embedding=WordEmbedding(), **where)
    assert ours.as_retriever().retrieve("old")[0].text == "old text"
    ours.as_index().refresh_ref_docs([Document(id_="faq", text="new text")])
    assert [hit.page_content for hit in theirs.similarity_search("text")] == ["new text"]


@pytest.mark.parametrize("path", ["text", "page.body"])
def test_values_that_are_not_json_come_back_in_their_json_form(open_index, path):
    scope = open_index({"properties": {path: FIELD}}).scope(7, ["hr"])
    ours, theirs = SemanticFieldStore(scope), LangChainStore(scope)
    odd = {"array": np.arange(2), "nan": float("nan"), "path": Path("a"), "price": Decimal("1.5")}
    metadata = odd | {"page": [np.arange(2)], "tenant_id": 7, "allowed_roles": {"hr"}}
    scope.upsert([{"_id": "core", **odd}])
    expected = scope.get(["core"])[0].source | {"page": [[0, 1]], "allowed_roles": ["hr"]}
    (piece,) = SentenceSplitter()([Document(id_="1", text="red", metadata=metadata)])
    piece.metadata = copy.deepcopy(piece.metadata)
    ours.add([piece, IndexNode(text="pointer", index_id="i", obj=piece)])
    ids = theirs.add_texts(["red", "blue"], [metadata] * 2, ids=[5, uuid4()])
    for document in theirs.get_by_ids([piece.node_id, *ids]):
        assert {key: document.metadata[key] for key in expected} == expected
    ours.delete(1)
    assert scope.count() == 4
