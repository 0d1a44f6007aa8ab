"""Code written for another vector store, with `SemanticFieldStore(embedding=...)` put in."""

import chromadb
import pytest
from llama_index.core import (
    Document,
    DocumentSummaryIndex,
    MockEmbedding,
    QueryBundle,
    StorageContext,
    VectorStoreIndex,
    get_response_synthesizer,
)
from llama_index.core.llms import MockLLM
from llama_index.core.node_parser import SentenceSplitter
from llama_index.core.schema import TextNode
from llama_index.vector_stores.chroma import ChromaVectorStore
from llama_index.vector_stores.semantic_retriever import SemanticFieldStore

from tests.llamaindex_adapter.doubles import WordEmbedding, ask, node

DOCUMENTS = [
    Document(id_=topic, text=text, metadata={"topic": topic})
    for topic, text in [
        ("fruit", "red apple"),
        ("weather", "blue sky"),
        ("cars", "red wagon " * 90),
    ]
]


@pytest.fixture
def model():
    return WordEmbedding()


@pytest.fixture
def ported(model):
    store = SemanticFieldStore(embedding=model)
    model.texts.clear()
    return store


def built(kind, store, model, **options):
    context = StorageContext.from_defaults(vector_store=store)
    steps = [SentenceSplitter()]
    return kind.from_documents(
        DOCUMENTS, context, transformations=steps, embed_model=model, **options
    )


def sources(retriever, query):
    return [found.node.ref_doc_id for found in retriever.retrieve(query)]


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_stock_index_embeds_once_and_ranks_as_on_chroma(ported, model, tmp_path):
    client = chromadb.PersistentClient(tmp_path, chromadb.Settings(anonymized_telemetry=False))
    collection = client.create_collection(
        "docs", metadata={"hnsw:space": "cosine"}, embedding_function=None
    )
    outcomes = []
    for store in (ported, ChromaVectorStore(collection)):
        model.texts.clear()
        retriever = built(VectorStoreIndex, store, model).as_retriever(similarity_top_k=3)
        transformed = QueryBundle("apple", custom_embedding_strs=["blue", "sky"])
        rankings = [sources(retriever, query) for query in ("weather", "red", transformed)]
        outcomes.append((rankings, list(model.texts)))
    assert outcomes[0] == outcomes[1]
    assert rankings[0][0] == rankings[2][0] == "weather"


def test_a_node_keeps_its_own_vector_beside_one_that_has_none(ported, model):
    sky = model.get_text_embedding("blue sky")
    ported.add([TextNode(id_="own", text="red apple", embedding=sky), node("plain", "green sky")])
    assert model.texts == ["blue sky", "green sky"]
    found = ported.query(ask("blue sky"))
    assert (found.ids, found.similarities[0]) == (["own", "plain"], pytest.approx(1))


def test_a_document_summary_index(ported, model):
    llm = MockLLM()
    synthesizer = get_response_synthesizer(llm=llm, response_mode="tree_summarize")
    index = built(DocumentSummaryIndex, ported, model, llm=llm, response_synthesizer=synthesizer)
    assert sources(index.as_retriever(), "weather blue sky") == ["weather"]


def test_vectors_of_another_dimension_are_set_aside(ported):
    with pytest.warns(UserWarning, match="own model"):
        index = built(VectorStoreIndex, ported, MockEmbedding(embed_dim=3))
    assert sources(index.as_retriever(), "blue sky")[0] == "weather"
