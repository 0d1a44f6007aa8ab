"""Collections written by the real langchain-chroma and LlamaIndex stores."""

import json
from contextlib import closing
from pathlib import Path

import chromadb
import pytest
from langchain_chroma import Chroma
from langchain_core.documents import Document
from llama_index.core import Document as LlamaDocument
from llama_index.core.node_parser import TokenTextSplitter
from llama_index.core.schema import MetadataMode
from llama_index.vector_stores.chroma import ChromaVectorStore
from llama_index.vector_stores.semantic_retriever import SemanticFieldStore

import langchain_semantic_retriever
from semantic_retriever import SemanticIndex

DOCUMENTS = [
    Document(f"article number{n}", id=f"d{n}", metadata={"n": n, "tags": ["x"]}) for n in range(40)
] + [Document("refund window", id="clash", metadata={"text": "kept"}), Document("bare", id="bare")]


def client():
    settings = chromadb.Settings(anonymized_telemetry=False)
    return closing(chromadb.PersistentClient(Path("old").resolve(), settings))


def files():
    return {file: file.read_bytes() for file in Path("old").rglob("*") if file.is_file()}


@pytest.fixture
def from_langchain(encoder):
    with client() as old:
        Chroma("articles", encoder, client=old).add_documents(DOCUMENTS)
    encoder.take_embedded()


def test_a_named_model_searches_without_embedding_again(from_langchain, run, encoder):
    before = files()
    assert "Stored 42 documents" in run("import-chroma index old --model words --tenant acme").out
    assert len([text for text in encoder.take_embedded() if "ferry" not in text]) == 8
    assert files() == before
    found = json.loads(run("search index number7 --tenant acme --mode semantic --json").out)
    assert found[0]["id"] == "d7"
    with SemanticIndex("index") as index:
        store = langchain_semantic_retriever.SemanticFieldStore(index.scope("acme"))
        assert store.get_by_ids([document.id for document in DOCUMENTS]) == DOCUMENTS
    assert "skipped 42" in run("import-chroma index old --model words --tenant acme").out


def test_without_a_model_the_vectors_are_external(from_langchain, run, encoder):
    run("import-chroma index old")
    assert not encoder.take_embedded()
    with SemanticIndex("index") as index:
        assert index.scope().semantic_fields == {"text": "external"}
        (hit,) = index.scope().search(vector=encoder.vector("refund window"), k=1)
        assert (hit.id, hit.relevance) == ("clash", pytest.approx(1))
    assert "1. clash" in run("search index refund").out


def test_mistakes_make_no_index(from_langchain, run):
    assert "does not give the vector" in run("import-chroma index old --model other", status=1).err
    assert "64 dimensions" in run("import-chroma index old --model narrow", status=1).err
    assert "not a Chroma persist directory" in run("import-chroma index typo", status=1).err
    with client() as old:
        old.create_collection("empty", embedding_function=None)
    assert "['articles', 'empty']. Choose" in run("import-chroma index old", status=1).err
    assert "is empty" in run("import-chroma index old --collection empty", status=1).err
    assert {path.name for path in Path().iterdir()} == {"old"}


def test_llama_index_nodes_come_back_with_their_vectors(run, encoder):
    metadata = {"tenant_id": "acme", "doc_id": "mine", "text": "kept", "none": None, "n": 1}
    document = LlamaDocument(
        id_="manual",
        text=" ".join(f"word{n}" for n in range(60)),
        metadata=metadata,
        excluded_embed_metadata_keys=["tenant_id"],
        excluded_llm_metadata_keys=["tenant_id"],
    )
    splitter = TokenTextSplitter(chunk_size=40, chunk_overlap=0, tokenizer=str.split)
    nodes = splitter.get_nodes_from_documents([document])
    for node in nodes:
        node.embedding = encoder.vector(node.get_content(MetadataMode.EMBED)).tolist()
    with client() as old:
        collection = old.create_collection("nodes", embedding_function=None)
        ChromaVectorStore(chroma_collection=collection).add(nodes)

    run("import-chroma index old --model words")
    with SemanticIndex("index") as index:
        scope = index.scope("acme")
        assert scope.count({"_parent": "manual"}) == len(nodes) > 1
        for node in nodes:
            (read,) = SemanticFieldStore(scope).get_nodes([node.node_id])
            assert read.model_dump(exclude={"embedding"}) == node.model_dump(exclude={"embedding"})
            (hit,) = scope.search(vector=node.embedding, k=1)
            assert (hit.id, hit.relevance) == (node.node_id, pytest.approx(1))
