"""A new version of a document keeps the roles of its stored nodes, though its own have new ids."""

import asyncio
import copy
import pickle

import pytest
from llama_index.core import Document, VectorStoreIndex
from llama_index.core.ingestion import IngestionPipeline
from llama_index.core.node_parser import SentenceSplitter
from llama_index.core.schema import IndexNode, TextNode
from llama_index.core.storage.docstore import SimpleDocumentStore
from llama_index.vector_stores.semantic_retriever import DeferredEmbedding, SemanticFieldStore

from semantic_retriever import ALL_ROLES, DocumentError, ModelError
from tests.llamaindex_adapter.doubles import node

SPLIT = [SentenceSplitter(chunk_size=100, chunk_overlap=0)]
BARE = SentenceSplitter(include_metadata=False)


@pytest.fixture
def admin(index):
    return SemanticFieldStore(index.scope("acme", ALL_ROLES))


def manual(word, **metadata):
    text = " ".join(f"The {word} step {n}." for n in range(40))
    return Document(id_="manual", text=text, metadata=metadata)


def stock(store):
    options = {"transformations": SPLIT, "insert_batch_size": 2}
    return VectorStoreIndex.from_vector_store(store, DeferredEmbedding(), **options)


def pipeline(store, **options):
    steps = [*SPLIT, DeferredEmbedding()]
    return IngestionPipeline(transformations=steps, vector_store=store, **options)


def listed(write):
    return lambda document: write([document])


def named(write):
    return lambda document: write(documents=[document])


def awaited(write):
    return lambda document: asyncio.run(write(document))


#: Each gives a function that stores a version of a document.
PATHS = {
    "insert": lambda store: store.as_index().insert,
    "update": lambda store: store.as_index(transformations=SPLIT).update_ref_doc,
    "refresh": lambda store: listed(store.as_index().refresh_ref_docs),
    "sync": lambda store: lambda document: store.as_index().sync([document], filters={}),
    "sync nodes": lambda store: lambda document: store.sync(SPLIT[0]([document]), filters={}),
    "stock insert": lambda store: stock(store).insert,
    "pipeline": lambda store: named(pipeline(store).run),
    "stock update": lambda store: stock(store).update_ref_doc,
    "stock async update": lambda store: awaited(stock(store).aupdate_ref_doc),
    "stock refresh": lambda store: listed(stock(store).refresh_ref_docs),
    "stock async refresh": lambda store: awaited(listed(stock(store).arefresh_ref_docs)),
    "docstore": lambda store: named(pipeline(store, docstore=SimpleDocumentStore()).run),
    "async docstore": lambda store: awaited(
        named(pipeline(store, docstore=SimpleDocumentStore()).arun)
    ),
}


def stored(store):
    """The words and the roles that the nodes have, each once."""
    nodes = store.get_nodes()
    roles = {tuple(found.metadata.get("allowed_roles", ["open"])) for found in nodes}
    return {found.text.split()[1] for found in nodes}, roles


@pytest.mark.parametrize("path", PATHS)
def test_a_new_version_keeps_a_restriction_until_an_update_lifts_it(admin, path):
    write = PATHS[path](admin)
    write(manual("first"))
    admin.update(doc_ids=["manual"], set={"allowed_roles": ["hr"]})
    for word in ("first", "second", "third"):
        write(manual(word))
        assert stored(admin) == ({word}, {("hr",)})
    admin.update(doc_ids=["manual"], unset=["allowed_roles"])
    write(manual("fourth"))
    assert stored(admin) == ({"fourth"}, {("open",)})


@pytest.mark.parametrize("path", PATHS)
def test_a_new_version_grants_roles_but_not_a_revoked_one(admin, path, caplog):
    write = PATHS[path](admin)
    write(manual("first", allowed_roles=["hr", "temp"]))
    admin.update(doc_ids=["manual"], remove={"allowed_roles": ["temp"]})
    for word in ("second", "third"):
        write(manual(word, allowed_roles=["hr", "legal", "temp"]))
        assert stored(admin) == ({word}, {("hr", "legal")})
    assert "took away" in caplog.text
    assert "temp'" not in repr([found.to_dict() for found in admin.get_nodes()])


def test_a_new_version_is_refused_where_an_update_restricted_one_node(admin):
    admin.as_index(transformations=SPLIT).insert(manual("first"))
    admin.update([admin.get_nodes()[0].node_id], set={"allowed_roles": ["hr"]})
    with pytest.raises(DocumentError, match="differ in roles"):
        admin.as_index().insert(manual("second"))
    assert stored(admin) == ({"first"}, {("hr",), ("open",)})


@pytest.mark.parametrize("path", ["stock update", "docstore"])
def test_the_roles_outlast_a_failure_between_the_delete_and_the_add(
    open_index, admin, encoder, monkeypatch, path
):
    write = PATHS[path](admin)
    write(manual("first"))
    admin.update(doc_ids=["manual"], set={"allowed_roles": ["hr"]})
    with monkeypatch.context() as patch, pytest.raises(ModelError):
        patch.setattr(encoder, "embed_documents", lambda _: 1 / 0)
        write(manual("second"))
    (later := open_index()).repair()
    PATHS[path](SemanticFieldStore(later.scope("acme", ALL_ROLES)))(manual("second"))
    assert stored(admin) == ({"second"}, {("hr",)})


def test_a_document_that_was_deleted_starts_afresh(admin):
    stock(admin).insert(manual("first", allowed_roles=["hr"]))
    stock(admin).update_ref_doc(manual("second"))
    stock(admin).delete_ref_doc("manual")
    stock(admin).insert(manual("third"))
    assert stored(admin) == ({"third"}, {("open",)})


COPIES = {
    "deepcopy": copy.deepcopy,
    "pickle": lambda stale: pickle.loads(pickle.dumps(stale)),
    "json": lambda stale: TextNode.from_json(stale.to_json()),
    "new id": lambda stale: stale.model_copy(update={"id_": "another"}),
    "only in its links": lambda stale: stale.model_copy(update={"metadata": {}}),
    "split again": lambda stale: BARE([stale])[0],
    "as an obj": lambda stale: IndexNode(text="The pointer", index_id="i", obj=stale),
}


@pytest.mark.parametrize("before", [{}, {"allowed_roles": ["hr", "temp"]}])
@pytest.mark.parametrize(
    ("copied", "split"),
    # A node with no source that gets a new id is a new document.
    [(name, split) for name in COPIES for split in (True, False) if split or name != "new id"],
)
def test_a_stale_node_never_brings_a_role_back(index, admin, copied, split, before):
    if split:
        admin.as_index().insert(Document(id_="manual", text="The salaries", metadata=before))
    else:
        admin.add([node("manual", "The salaries", **before)])
    stale = admin.get_nodes()
    admin.update(doc_ids=["manual"], set={"allowed_roles": ["hr"]})
    admin.add([COPIES[copied](found) for found in stale])
    assert index.scope("acme", ["temp"]).count() == 0
    assert index.scope("acme", ["hr"]).count() == admin.scope.count() > 0


def test_a_stale_index_node_brings_no_role_back_in_its_obj(admin):
    secret = node("secret", "SECRET", allowed_roles=["hr", "temp"])
    link = IndexNode(id_="link", text="pointer", index_id="i", obj=secret)
    admin.add([link])
    admin.update(["link"], remove={"allowed_roles": ["temp"]})
    admin.add([link])
    assert "temp'" not in repr(admin.get_nodes())
