"""Documents that share an id are all kept or refused, wherever a batch ends."""

import pytest
from llama_index.core import Document, StorageContext, VectorStoreIndex
from llama_index.core.ingestion import IngestionPipeline
from llama_index.core.node_parser import HierarchicalNodeParser, SentenceSplitter
from llama_index.core.schema import NodeRelationship, TextNode
from llama_index.core.storage.docstore import SimpleDocumentStore
from llama_index.vector_stores.semantic_retriever import DeferredEmbedding

from semantic_retriever import DocumentError

PARSERS = {
    "linked": SentenceSplitter(),
    "unlinked": SentenceSplitter(include_prev_next_rel=False),
    "hierarchical": HierarchicalNodeParser.from_defaults(chunk_sizes=[512, 256]),
}
EDITIONS = [["a", "b", "c"], ["a", "b", "c"], ["a", "x", "c", "d"], ["a", "x"], ["y"], ["y", "z"]]


def pages(words, **metadata):
    return [
        Document(id_="book", text=word, metadata={"page": number, **metadata})
        for number, word in enumerate(words)
    ]


def texts(nodes):
    return sorted(node.get_content() for node in nodes)


def build(store, documents, steps, **options):
    return VectorStoreIndex.from_documents(
        documents,
        StorageContext.from_defaults(vector_store=store),
        transformations=steps,
        embed_model=DeferredEmbedding(),
        **options,
    )


def in_batches(store, nodes, size):
    for start in range(0, len(nodes), size):
        store.add(nodes[start : start + size])


@pytest.mark.parametrize("parser", PARSERS.values(), ids=PARSERS)
@pytest.mark.parametrize(
    "options", [{"insert_batch_size": 1}, {"insert_batch_size": 2, "use_async": True}, {}], ids=str
)
def test_a_stock_index_keeps_every_page_of_the_latest_edition(store, parser, options):
    for words in EDITIONS:
        documents = pages(words)
        documents.insert(1, Document(id_="leaflet", text="between two pages"))
        build(store, documents, [parser], **options)
        assert texts(store.get_nodes()) == texts(parser(documents))


@pytest.mark.parametrize("parser", PARSERS.values(), ids=PARSERS)
def test_so_do_a_pipeline_and_refresh(store, parser):
    pipeline = IngestionPipeline(
        transformations=[parser, DeferredEmbedding()], vector_store=store, disable_cache=True
    )
    index = store.as_index(transformations=[parser])
    for ingest in (lambda documents: pipeline.run(documents=documents), index.refresh_ref_docs):
        for words in EDITIONS:
            ingest(pages(words))
            assert texts(store.get_nodes()) == texts(parser(pages(words)))


@pytest.mark.parametrize("size", [1, 2, 2048])
def test_linked_pages_may_be_added_in_the_callers_own_batches(store, size):
    for words in EDITIONS:
        in_batches(store, PARSERS["linked"](pages(words)), size)
        assert texts(store.get_nodes()) == sorted(words)


@pytest.mark.parametrize("size", [1, 2048])
def test_a_new_version_replaces_one_whose_node_ids_it_reuses(store, size):
    parser = SentenceSplitter(chunk_size=60, chunk_overlap=0, id_func=lambda i, _: f"node-{i}")
    for word, count in (("old", 60), ("new", 20)):
        nodes = parser([Document(id_="book", text=f"The {word} sentence. " * count)])
        in_batches(store, nodes, size)
        assert texts(store.get_nodes()) == texts(nodes)


def test_refresh_compares_all_pages_and_insert_replaces_them(store):
    index = store.as_index()
    assert index.refresh_ref_docs([]) == []
    assert index.refresh_ref_docs(pages("abc")) == [True] * 3
    assert {node.text: node.metadata["page"] for node in store.get_nodes()} == dict(
        zip("abc", range(3), strict=True)
    )
    assert index.refresh_ref_docs(pages("abc")) == [False] * 3
    index.insert(pages("z")[0])
    assert texts(store.get_nodes()) == ["z"]


@pytest.mark.parametrize("parser", PARSERS.values(), ids=PARSERS)
def test_editing_or_extending_one_page_leaves_the_others(store, parser):
    build(store, pages("abc"), [parser])
    before = store.get_nodes()
    edited = store.as_retriever().retrieve("b")[0].node
    edited.metadata["reviewed"] = True
    summary = TextNode(text="summary", relationships={NodeRelationship.SOURCE: edited.source_node})
    in_batches(store, [edited, summary], 1)
    assert texts(store.get_nodes()) == texts([*before, summary])


@pytest.mark.parametrize("size", [1, 2, 2048])
def test_pages_that_would_overwrite_each_other_are_refused(store, size):
    numbered = SentenceSplitter(id_func=lambda i, document: f"{document.id_}-{i}")
    for step in (DeferredEmbedding(), numbered):
        with pytest.raises(DocumentError, match="the id 'book"):
            build(store, pages("abc"), [step], insert_batch_size=size)


@pytest.mark.parametrize("size", [1, 2048])
def test_a_page_never_takes_the_last_pages_wider_access(store, size):
    documents = [*pages(["SECRET"], allowed_roles=["hr"]), *pages("a", allowed_roles=["agent"])]
    with pytest.raises(DocumentError, match="'book'"):
        build(store, documents, [PARSERS["linked"]], insert_batch_size=size)
    assert store.get_nodes() == []


async def test_a_pipeline_with_a_docstore_is_stopped_before_it_loses_a_page(store):
    pipeline = IngestionPipeline(
        transformations=[PARSERS["linked"], DeferredEmbedding()],
        vector_store=store,
        docstore=SimpleDocumentStore(),
    )
    pipeline.run(documents=pages("abc"))
    with pytest.raises(DocumentError, match="the id 'book'"):
        pipeline.run(documents=pages("abc"))
    with pytest.raises(DocumentError, match="the id 'book'"):
        await pipeline.arun(documents=pages("abc"))
    assert texts(store.get_nodes()) == list("abc")
    store.delete("book")
    assert store.get_nodes() == []
