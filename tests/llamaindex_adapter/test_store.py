import asyncio
import copy
import pickle
import subprocess
import sys
import threading

import pytest
from llama_index.core import Document, StorageContext
from llama_index.vector_stores.semantic_retriever import SemanticFieldStore

from semantic_retriever import (
    ALL_ROLES,
    DocumentError,
    FilterError,
    MappingError,
    QueryError,
    Scope,
    ScopeError,
)
from tests.llamaindex_adapter.doubles import EXTERNAL, WordEmbedding, ask, ids, node, where


def test_add_returns_ids_in_order_and_overwrites(store):
    assert store.add([node("b", "one"), node("a", "two")]) == ["b", "a"]
    store.add([node("b", "three")])
    assert store.add([]) == []
    assert [(stored.node_id, stored.text) for stored in store.get_nodes()] == [
        ("a", "two"),
        ("b", "three"),
    ]


def test_get_nodes_by_ids_and_filters(helpdesk):
    assert ids(helpdesk.get_nodes(["ship", "pay", "nope", "refund"])) == ["ship", "refund"]
    assert ids(helpdesk.get_nodes(["ship", "refund"], where("lang", "en"))) == ["refund"]
    assert helpdesk.get_nodes([]) == []


def test_delete_takes_one_document_id(store):
    store.add([node("a1", "x", "a"), node("a2", "x", "a"), node("b1", "x", "b"), node("c", "x")])
    for ref_doc_id in ("a", "b1", "c", "unknown"):
        store.delete(ref_doc_id)
    assert ids(store.get_nodes()) == ["b1"]
    with pytest.raises(DocumentError, match="delete_nodes"):
        store.delete(["b1"])


def test_delete_nodes_never_widens_to_everything(helpdesk):
    helpdesk.delete_nodes([])
    helpdesk.delete_nodes([], where("lang", "en"))
    helpdesk.delete_nodes(["ship"], where("lang", "en"))
    with pytest.raises(FilterError, match="clear"):
        helpdesk.delete_nodes()
    assert ids(helpdesk.get_nodes()) == ["refund", "ship"]
    helpdesk.delete_nodes(filters=where("lang", "en"))
    assert ids(helpdesk.get_nodes()) == ["ship"]


def test_writes_and_deletes_stay_in_the_scope(helpdesk, index):
    with pytest.raises(ScopeError):
        helpdesk.add([node("new", "x", tenant_id="globex")])
    with pytest.raises(ScopeError):
        helpdesk.add([node("pay", "x")])
    helpdesk.delete("pay")
    helpdesk.delete_nodes(["pay"])
    helpdesk.clear()
    assert [record.id for record in index.scope("acme", ALL_ROLES).scan()] == ["pay"]
    assert index.scope("globex").count() == 1


async def test_unknown_options_are_refused(helpdesk):
    for call in (
        helpdesk.async_add([node("a", "x")], tenant="globex"),
        helpdesk.adelete("refund", tenant="globex"),
        helpdesk.adelete_nodes(["refund"], tenant="globex"),
    ):
        with pytest.raises(DocumentError, match="tenant"):
            await call
    assert ids(helpdesk.get_nodes()) == ["refund", "ship"]


async def test_async_methods_work_off_the_loop(store, monkeypatch):
    threads = set()
    for name in ("upsert", "search", "get", "scan", "delete", "clear"):

        def watched(*args, method=getattr(Scope, name), **kwargs):  # noqa: B008
            threads.add(threading.current_thread())
            return method(*args, **kwargs)

        monkeypatch.setattr(Scope, name, watched)
    await store.async_add([node("a", "red", "doc"), node("b", "green"), node("c", "blue")])
    assert (await store.aquery(ask("green", 1))).ids == ["b"]
    assert ids(await store.as_retriever(similarity_top_k=1).aretrieve("blue")) == ["c"]
    assert '"c"' in (await store.as_tool(k=1).acall(query="blue")).content
    await asyncio.gather(store.adelete("doc"), store.adelete_nodes(["b"]))
    assert ids(await store.aget_nodes()) == ["c"]
    await store.aclear()
    assert await store.aget_nodes(["c"]) == []
    assert threads and threading.current_thread() not in threads


def test_an_empty_store_is_not_replaced_by_the_storage_context(store):
    assert StorageContext.from_defaults(vector_store=store).vector_store is store


def test_a_store_opens_and_reopens_its_own_index(tmp_path):
    def open_store(seed=7, **options):
        model = WordEmbedding(seed=seed)
        return SemanticFieldStore(embedding=model, persist_directory=tmp_path, **options)

    open_store(tenant="acme", roles=["hr"]).add([node("a", "red", allowed_roles=["hr"])])
    store = open_store(tenant="acme", roles=["hr"])
    assert store.query(ask("red")).ids == ["a"]
    assert store.client.semantic_fields == {"text": "embedding"}
    assert open_store(tenant="acme").get_nodes() == []
    for options in ({}, {"tenant": None}, {"tenant": ""}):
        with pytest.raises(ScopeError):
            open_store(**options)
    with pytest.raises(MappingError, match="vectors"):
        open_store(seed=8, tenant="acme")


def test_a_store_opens_an_index_of_external_vectors(open_index, tmp_path):
    open_index(EXTERNAL).close()
    store = SemanticFieldStore(embedding=WordEmbedding(), persist_directory=tmp_path / "index")
    store.add([node("a", "red"), node("b", "blue")])
    assert store.query(ask("blue", 1)).ids == ["b"]


def test_conflicting_arguments_are_refused(index, store):
    for options in ({"tenant": "globex"}, {"roles": ALL_ROLES}, {"persist_directory": "x"}):
        with pytest.raises(ScopeError, match="not both"):
            SemanticFieldStore(store.scope, **options)
    with pytest.raises(ScopeError, match=r"index\.scope"):
        SemanticFieldStore(index)
    with pytest.raises(MappingError, match="own model"):
        SemanticFieldStore(store.scope, embedding=WordEmbedding())
    with pytest.raises(MappingError, match="content_field"):
        SemanticFieldStore(store.scope, content_field="body")


@pytest.mark.parametrize(
    "serialised",
    [
        lambda store: pickle.loads(pickle.dumps(store)),
        lambda store: SemanticFieldStore.from_dict(store.to_dict()),
        lambda store: SemanticFieldStore.from_json(store.to_json()),
    ],
)
def test_a_copy_without_its_scope_refuses_to_work(helpdesk, serialised):
    orphan = serialised(helpdesk)
    for use in (
        lambda: orphan.query(ask("refund")),
        lambda: orphan.add([node("a", "x")]),
        lambda: orphan.delete("refund"),
        lambda: orphan.as_retriever().retrieve("refund"),
        orphan.get_nodes,
        orphan.clear,
        orphan.as_tool,
    ):
        with pytest.raises(ScopeError, match="no scope"):
            use()
    assert ids(helpdesk.get_nodes()) == ["refund", "ship"]


def test_other_copies_keep_the_scope(helpdesk):
    data = helpdesk.to_dict()
    assert data["class_name"] == SemanticFieldStore.class_name() == "SemanticFieldStore"
    assert "acme" not in f"{data} {helpdesk!r}"
    for twin in (
        copy.copy(helpdesk),
        copy.deepcopy(helpdesk),
        helpdesk.model_copy(update={"tenant": "globex", "roles": ["hr"]}),
        SemanticFieldStore.from_dict(data, scope=helpdesk.scope),
    ):
        assert sorted(twin.query(ask("refund")).ids) == ["refund", "ship"]
    with pytest.raises(ScopeError):
        SemanticFieldStore.from_dict(data, scope=None)


def test_a_missing_extra_is_named():
    code = (
        "import sys; sys.modules['llama_index.core'] = None\n"
        "import llama_index.vector_stores.semantic_retriever"
    )
    error = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert "ImportError" in error and "[llamaindex]" in error


def test_a_shared_tenants_node_is_copied_only_under_a_new_id(index):
    SemanticFieldStore(index.scope("help")).add([Document(id_="faq", text="red")])
    store = SemanticFieldStore(index.scope("acme", shared=["help"]))
    (read,) = store.get_nodes()
    for given in (read, copy.deepcopy(read), read.model_copy(update={"metadata": {"n": 1}})):
        for write in (store.add, store.as_index().insert_nodes, store.as_index().refresh_ref_docs):
            with pytest.raises(ScopeError, match=r"shared tenant 'help'.*id of your own"):
                write([given])
    assert not index.scope("acme").count()
    assert store.add([read.model_copy(update={"id_": "mine"})]) == ["mine"]


@pytest.mark.parametrize("key", ["ref_doc_id", "doc_id", "document_id"])
def test_the_source_documents_id_groups_orders_and_counts(store, key):
    store.as_index().insert(Document(id_="a", text="# One\nrefund\n# Two\nrefund"))
    store.as_index().insert(Document(id_="b", text="refund"))
    hits = store.as_retriever(group_by=key, similarity_top_k=3).retrieve("refund")
    assert sorted(hit.node.ref_doc_id for hit in hits) == ["a", "b"]
    assert [found.ref_doc_id for found in store.get_nodes(order_by=f"-{key}")] == ["b", "a", "a"]
    assert store.facets(key) == {"a": 2, "b": 1}
    assert len(store.as_tool(group_by="ref_doc_id").call("refund").raw_output.source_nodes) == 2
    store.update(doc_ids=["b"], set={key: "own"})
    assert store.facets(key) == {"a": 2, "own": 1}


def test_the_cores_name_for_filters_is_refused(store):
    with pytest.raises(DocumentError, match=r"'filter' is not an option.*filters"):
        store.update(filter={"a": 1}, set={"b": 1})
    with pytest.raises(QueryError, match=r"'filter' is not an option.*filters"):
        store.get_nodes(filter={"a": 1})
