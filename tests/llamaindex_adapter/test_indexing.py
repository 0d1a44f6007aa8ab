import pytest
from llama_index.core import (
    Document,
    Settings,
    StorageContext,
    VectorStoreIndex,
    load_index_from_storage,
)
from llama_index.core.ingestion import IngestionPipeline
from llama_index.core.llms import MockLLM
from llama_index.core.node_parser import HierarchicalNodeParser, SentenceSplitter
from llama_index.core.retrievers import QueryFusionRetriever
from llama_index.core.schema import IndexNode
from llama_index.core.storage.docstore import SimpleDocumentStore
from llama_index.vector_stores.semantic_retriever import (
    DeferredEmbedding,
    HideAccessKeys,
    SemanticFieldStore,
)

from semantic_retriever import DocumentError, QueryError, SemanticRetrieverError, SyncReport
from tests.llamaindex_adapter.doubles import EXTERNAL, WordEmbedding, ids, node

ACCESS = {"tenant_id": "acme", "allowed_roles": ["agent"]}
SPLIT = [SentenceSplitter(chunk_size=100, chunk_overlap=0)]


def manual(word, sentences=60):
    return Document(id_="manual", text=" ".join(f"The {word} step {n}." for n in range(sentences)))


def texts(store):
    return sorted(piece.get_content() for piece in store.get_nodes())


def chunks(document):
    return sorted(piece.text for piece in SPLIT[0]([document]))


def stock(store, model=None, **options):
    options = {"transformations": SPLIT, **options}
    return VectorStoreIndex.from_vector_store(store, model or DeferredEmbedding(), **options)


def ours(store):
    return store.as_index(transformations=SPLIT)


@pytest.fixture
def external(open_index):
    return SemanticFieldStore(open_index(EXTERNAL).scope("acme", roles=["agent"]))


def test_as_index_embeds_once_and_leaves_settings_alone(store, encoder, monkeypatch):
    for name in ("callback_manager", "transformations", "node_parser"):
        monkeypatch.setattr(type(Settings), name, property(lambda _: pytest.fail("Settings")))
    before = dict(vars(Settings))
    index = store.as_index()
    index.insert(Document(text="refund rules", metadata={**ACCESS, "lang": "en"}))
    assert index.as_retriever().retrieve("refund")[0].text == "refund rules"
    assert store.as_retriever().retrieve("rules")[0].text == "refund rules"
    assert (encoder.take_embedded(), encoder.queries) == (["refund rules"], ["refund", "rules"])
    assert vars(Settings) == before


def test_access_keys_reach_no_prompt(store):
    index = store.as_index()
    index.insert(Document(text="refund rules", metadata={**ACCESS, "lang": "en"}))
    for answer in (
        index.as_query_engine(llm=MockLLM(), response_mode="compact").query("refund"),
        index.as_chat_engine("context", llm=MockLLM(), system_prompt="Be brief.").chat("refund"),
        stock(store).as_query_engine(llm=MockLLM()).query("refund"),
    ):
        prompt = str(answer)
        assert "refund rules" in prompt and "lang: en" in prompt
        assert not any(word in prompt for word in ("tenant_id", "acme", "allowed_roles", "agent"))


@pytest.mark.parametrize("build", [ours, stock])
def test_refreshing_after_reopening_leaves_no_duplicates(open_index, build):
    for document in (manual("old"), manual("old"), manual("new", 30)):
        with open_index() as index:
            store = SemanticFieldStore(index.scope("acme"))
            build(store).refresh_ref_docs([document])
            assert texts(store) == chunks(document)


async def test_refresh_skips_what_is_unchanged_and_whole(store, encoder):
    await ours(store).ainsert(manual("old"))
    encoder.take_embedded()
    assert await ours(store).arefresh_ref_docs([manual("old")]) == [False]
    assert encoder.take_embedded() == []
    store.delete_nodes(ours(store).ref_doc_info["manual"].node_ids[:1])
    assert ours(store).refresh_ref_docs([manual("old")]) == [True]
    assert texts(store) == chunks(manual("old"))
    await ours(store).aupdate_ref_doc(manual("new"))
    assert texts(store) == chunks(manual("new"))
    ours(store).delete_ref_doc("manual")
    assert texts(store) == []


def test_a_failed_refresh_keeps_the_old_version(index, store, encoder, monkeypatch):
    index.update_settings({"neural_search.semantic_ingest_batch_size": 1})
    ours(store).insert(manual("old"))
    embed = encoder.embed_documents
    monkeypatch.setattr(
        encoder, "embed_documents", lambda batch: 1 / 0 if "59" in batch[0] else embed(batch)
    )
    with pytest.raises(SemanticRetrieverError) as failure:
        ours(store).refresh_ref_docs([manual("new")])
    assert failure.value.stored
    assert texts(store) == chunks(manual("old"))


def test_a_document_may_span_several_batches(store):
    same = Document(id_="manual", text="Again and again. " * 100)
    for document in (manual("old"), same, same):
        stock(store, insert_batch_size=1).insert(document)
        assert texts(store) == chunks(document)


def test_the_levels_of_a_hierarchy_do_not_replace_each_other(store):
    nodes = HierarchicalNodeParser.from_defaults()([Document(text="Short.")])
    stock(store, insert_batch_size=1).insert_nodes(nodes)
    assert len(store.get_nodes()) == 3


def test_an_index_node_hides_no_other_node(store):
    index = store.as_index()
    index.insert_nodes([node("plain", "red"), IndexNode(id_="link", text="blue", index_id="x")])
    assert ids(index.as_retriever().retrieve("red")) == ["plain", "link"]


def test_a_stock_index_with_its_own_model(external):
    model = WordEmbedding()
    index = VectorStoreIndex.from_documents(
        [Document(text="red apple", metadata=ACCESS), Document(text="blue sky")],
        StorageContext.from_defaults(vector_store=external),
        transformations=[HideAccessKeys(), *SPLIT],
        embed_model=model,
    )
    assert model.texts == ["red apple", "blue sky"]
    for mode in ("default", "hybrid", "text_search", "mmr"):
        assert (
            index.as_retriever(vector_store_query_mode=mode).retrieve("sky")[0].text == "blue sky"
        )
    stored = external.get_nodes()[0]
    assert stored.embedding == pytest.approx(model.get_text_embedding(stored.text), abs=1e-5)


def test_as_index_on_an_external_field_takes_the_model(external):
    with pytest.raises(DocumentError, match="external"):
        external.add([node("a", "no vector")])
    model = WordEmbedding()
    external.as_index(embed_model=model).insert(Document(text="red apple", metadata=ACCESS))
    assert external.as_retriever(embed_model=model).retrieve("red")[0].text == "red apple"
    assert model.texts == ["red apple", "red"]
    assert "red apple" in external.as_tool(mode="keyword").call(query="red").content
    tool = SemanticFieldStore(external.scope, embedding=model).as_tool()
    assert "red apple" in tool.call(query="fruit").content
    with pytest.raises(QueryError, match="embed_model"):
        external.as_retriever().retrieve("red")


def test_foreign_vectors_are_never_compared_with_the_fields_own(store):
    index = stock(store, WordEmbedding())
    with pytest.warns(UserWarning, match="own model"):
        index.insert_nodes([node("a", "red apple"), node("b", "blue sky")])
    best = index.as_retriever().retrieve("blue sky")[0]
    assert (best.node_id, best.score) == ("b", pytest.approx(1))


@pytest.mark.parametrize(
    ("fixture", "model"), [("store", DeferredEmbedding), ("external", WordEmbedding)]
)
def test_ingestion_pipeline(request, fixture, model):
    store = request.getfixturevalue(fixture)
    for _reopened in range(2):
        pipeline = IngestionPipeline(
            transformations=[HideAccessKeys(), *SPLIT, model()],
            vector_store=store,
            docstore=SimpleDocumentStore(),
        )
        for document in (manual("old"), manual("new", 30)):
            pipeline.run(documents=[document])
            assert texts(store) == chunks(document)


def test_tenants_may_use_the_same_document_id(index, store):
    other = SemanticFieldStore(index.scope("globex"))
    ours(other).insert(manual("old"))
    assert ours(store).refresh_ref_docs([manual("old"), manual("new")]) == [True, True]
    assert texts(other) == chunks(manual("old"))


def test_a_persisted_storage_context_reloads_with_the_store(helpdesk, tmp_path):
    stock(helpdesk).storage_context.persist(tmp_path / "context")
    context = StorageContext.from_defaults(persist_dir=tmp_path / "context", vector_store=helpdesk)
    index = load_index_from_storage(context, embed_model=DeferredEmbedding())
    assert ids(index.as_retriever().retrieve("refund")) == ["refund", "ship"]


def test_query_fusion(helpdesk):
    retrievers = [helpdesk.as_retriever(vector_store_query_mode=m) for m in ("default", "sparse")]
    fused = QueryFusionRetriever(retrievers, llm=MockLLM(), num_queries=1)
    assert ids(fused.retrieve("refund")) == ["refund", "ship"]


def test_the_stores_own_embed_model_may_be_named_again():
    model = WordEmbedding()
    store = SemanticFieldStore(embedding=model)
    model.texts.clear()
    store.as_index(embed_model=model).insert(Document(text="red apple"))
    assert store.as_retriever(embed_model=model).retrieve("red")[0].text == "red apple"
    assert model.texts == ["red apple", "red"]


def test_a_stock_index_embeds_queries_for_a_scope_per_request(external):
    index = stock(SemanticFieldStore(lambda: external.scope), WordEmbedding())
    index.insert_nodes([node("a", "red apple"), node("b", "blue sky")])
    assert ids(index.as_retriever(similarity_top_k=1).retrieve("sky")) == ["b"]


@pytest.mark.parametrize("steps", [None, SPLIT, [HierarchicalNodeParser.from_defaults()]])
def test_as_index_takes_long_metadata(store, encoder, steps):
    metadata = {"abstract": "long " * 3000, "private": "p", **ACCESS}
    document = Document(text="red apple", metadata=metadata, excluded_llm_metadata_keys=["private"])
    store.as_index(transformations=steps).insert(document)
    assert set(encoder.take_embedded()) == {"red apple"}
    for stored in store.get_nodes():
        assert stored.metadata == metadata
        assert stored.excluded_llm_metadata_keys == ["private", *ACCESS]
    assert document.excluded_llm_metadata_keys == ["private"]


@pytest.mark.parametrize("steps", [None, SPLIT, [HierarchicalNodeParser.from_defaults()]])
async def test_a_sync_leaves_unchanged_documents_alone(store, encoder, steps):
    index, gone = store.as_index(transformations=steps), Document(id_="gone", text="old")
    index.refresh_ref_docs([manual("old"), gone])
    kept = store.get_nodes(filters={"_parent": "manual"})
    deleted = store.scope.count() - len(kept)
    encoder.take_embedded()
    assert await index.async_sync([manual("old")], filters={}) == SyncReport(0, len(kept), deleted)
    assert (store.get_nodes(), encoder.take_embedded()) == (kept, [])
    linked = {link.node_id for node in kept for link in (node.next_node, node.parent_node) if link}
    assert linked <= set(ids(kept))
    with pytest.raises(DocumentError, match="not a LlamaIndex Document"):
        index.sync(gone, filters={})


def test_a_revocation_outlasts_a_refresh_and_adding_the_nodes_again(index, store):
    document = manual("old")
    document.metadata["allowed_roles"] = ["agent", "temp"]
    ours(store).insert(document)
    assert store.update(doc_ids=[], set={"n": 1}) == 0
    assert store.update(doc_ids=["manual"], remove={"allowed_roles": ["temp"]}) > 1
    assert ours(store).refresh_ref_docs([document]) == [False]
    assert "temp'" not in repr([stored.to_dict() for stored in store.get_nodes()])
    store.add(store.get_nodes())
    assert index.scope("acme", ["temp"]).count() == 0


@pytest.mark.parametrize("build", [ours, stock])
def test_a_shared_tenants_document_is_not_taken_for_an_earlier_version(index, build):
    centre = SemanticFieldStore(index.scope("help"))
    ours(centre).insert(manual("old"))
    store = SemanticFieldStore(index.scope("acme", shared=["help"]))
    assert ours(store).ref_doc_info == {}
    for document in (manual("old"), manual("new")):
        assert build(store).refresh_ref_docs([document]) == [True]
        assert texts(store) == sorted(chunks(manual("old")) + chunks(document))
    store.delete("manual")
    assert texts(store) == texts(centre) == chunks(manual("old"))


def test_a_lone_surrogate_in_a_document_is_replaced(store):
    document = Document(id_="scan", text="red \ud800")
    store.as_index().insert(document)
    assert store.as_index().refresh_ref_docs([document]) == [False]
    assert store.as_index().sync([document], filters={}) == SyncReport(0, 1, 0)
    assert (texts(store), document.text) == (["red \ufffd"], "red \ud800")
