"""A node is never open to more readers than what it was split from, or what it carries."""

import pytest
from llama_index.core import Document, VectorStoreIndex
from llama_index.core.ingestion import IngestionPipeline
from llama_index.core.node_parser import (
    HierarchicalNodeParser,
    MarkdownNodeParser,
    SentenceSplitter,
    SentenceWindowNodeParser,
    TokenTextSplitter,
)
from llama_index.core.schema import IndexNode, MetadataMode, NodeWithScore, TextNode
from llama_index.vector_stores.semantic_retriever import DeferredEmbedding, SemanticFieldStore

from semantic_retriever import ALL_ROLES, DocumentError, Record, ScopeError
from tests.llamaindex_adapter.doubles import ask, node

BARE = SentenceSplitter(include_metadata=False)
STEPS = {
    "sentences": [BARE],
    "twice": [BARE, TokenTextSplitter(include_metadata=False)],
    "markdown": [MarkdownNodeParser(include_metadata=False)],
    "window": [SentenceWindowNodeParser(sentence_splitter=str.split, include_metadata=False)],
    "hierarchical": [HierarchicalNodeParser.from_defaults(include_metadata=False)],
}


def stock(store, steps, document):
    index = VectorStoreIndex.from_vector_store(store, DeferredEmbedding(), transformations=steps)
    index.insert(document)


def pipeline(store, steps, document):
    steps = [*steps, DeferredEmbedding()]
    IngestionPipeline(transformations=steps, vector_store=store).run(documents=[document])


def ours(store, steps, document):
    store.as_index(transformations=steps).insert(document)


@pytest.fixture
def public(index):
    return SemanticFieldStore(index.scope("acme"))


@pytest.mark.parametrize("ingest", [stock, pipeline, ours])
@pytest.mark.parametrize("steps", STEPS.values(), ids=STEPS)
def test_nodes_keep_their_sources_tenant_and_roles(store, public, ingest, steps):
    with pytest.raises(ScopeError, match="globex"):
        ingest(store, steps, Document(text="SECRET", metadata={"tenant_id": "globex"}))
    for misspelt in ({"allowedRoles": ["agent"]}, {"metadata": {"allowed_roles": ["agent"]}}):
        with pytest.raises(DocumentError, match="the key for that is 'allowed_roles'"):
            ingest(store, steps, Document(text="SECRET", metadata=misspelt))
    metadata = {"allowed_roles": ["agent"], "lang": "en", "tenantId": 17}
    ingest(store, steps, Document(text="SECRET", metadata=metadata))
    assert public.get_nodes() == []
    assert store.get_nodes()
    for stored in store.get_nodes():
        assert stored.metadata.keys() & metadata == {"allowed_roles"}
        assert "agent" not in stored.get_content(MetadataMode.LLM)


def test_as_index_restricts_the_nodes_of_a_step_that_notes_no_source(store, public):
    steps = [lambda nodes: [TextNode(text=nodes[0].text)]]
    ours(store, steps, Document(text="SECRET", metadata={"allowed_roles": "agent"}))
    assert (len(store.get_nodes()), public.get_nodes()) == (1, [])


def test_a_new_node_may_only_narrow_and_a_stored_one_may_change(index):
    store = SemanticFieldStore(index.scope("acme", ALL_ROLES))
    (piece,) = BARE([Document(text="x", metadata={"allowed_roles": ["hr", "legal"]})])
    piece.metadata["allowed_roles"] = ["hr", "agent"]
    with pytest.raises(DocumentError, match="may not read its source"):
        store.add([piece])
    piece.metadata["allowed_roles"] = "hr"
    store.add([piece])
    (stored,) = store.get_nodes()
    stored.metadata["allowed_roles"] = ["agent"]
    store.add([stored])
    assert store.get_nodes()[0].metadata == {"allowed_roles": ["agent"]}


def test_a_refresh_closes_nodes_that_were_stored_open(store, public):
    document = Document(text="SECRET", metadata={"allowed_roles": ["agent"]})
    (piece,) = BARE([document])
    piece.source_node.metadata = {}
    store.add([piece])
    assert store.as_index(transformations=[BARE]).refresh_ref_docs([document]) == [True]
    assert public.get_nodes() == []


def carriers(**access):
    secret = node("secret", "SECRET", **access)
    return [
        secret,
        NodeWithScore(node=secret),
        IndexNode(text="inner", index_id="inner", obj=secret),
        *BARE([Document(text="SECRET", metadata=access)]),
    ]


def test_an_index_node_takes_the_access_of_its_obj(store, public):
    for obj in carriers(allowed_roles=["agent"]):
        store.add([IndexNode(text="pointer", index_id="i", obj=obj)])
    assert (len(store.get_nodes()), public.scope.count()) == (4, 0)
    for obj in carriers(tenant_id="globex"):
        with pytest.raises(ScopeError, match="globex"):
            store.add([IndexNode(text="pointer", index_id="i", obj=obj)])
    for obj in carriers(allowed_roles=["hr"]):
        with pytest.raises(DocumentError, match="may not read its obj"):
            store.add([IndexNode(index_id="i", obj=obj, metadata={"allowed_roles": "agent"})])


@pytest.mark.parametrize("access", [{"allowed_roles": ["agent"]}, {"tenant_id": "globex"}])
def test_an_index_node_that_was_stored_open_withholds_its_obj(store, public, access):
    for number, obj in enumerate(carriers(**access)):
        fields = {"index_id": "i", "obj": IndexNode(index_id="i", obj=obj).to_dict()["obj"]}
        described = {"llama_index": {"class": "IndexNode", "fields": fields}}
        public.scope.upsert([Record(str(number), {"text": "pointer"}, None, described)])
    found = public.as_retriever(similarity_top_k=9).retrieve("pointer")
    cited = public.as_tool().call("pointer").raw_output.source_nodes
    assert len(found) == 4 and "SECRET" not in repr([found, cited, public.get_nodes()])
    allowed = [stored.obj is not None for stored in store.get_nodes()]
    assert allowed == ["allowed_roles" in access] * 4
    with pytest.raises(DocumentError, match="get_nodes"):
        public.add([found[0].node])


def test_a_node_that_output_fields_trimmed_cannot_be_stored(store):
    store.add([node("a", "SECRET", allowed_roles=["agent"], lang="en")])
    (trimmed,) = store.query(ask("SECRET", output_fields=["lang"])).nodes
    assert trimmed.metadata == {"lang": "en"}
    for copy in (trimmed, TextNode.from_json(trimmed.to_json()), *BARE([trimmed])):
        with pytest.raises(DocumentError, match="get_nodes"):
            store.add([copy])
    whole = store.query(ask("SECRET", output_fields=["lang", "allowed_roles"])).nodes
    assert store.add(whole) == ["a"]


def test_a_revoked_role_is_gone_from_an_index_nodes_obj(store):
    secret = node("secret", "SECRET", allowed_roles=["agent", "temp"])
    store.add([IndexNode(id_="link", text="pointer", index_id="i", obj=secret)])
    store.update(["link"], remove={"allowed_roles": ["temp"]})
    (found,) = store.as_retriever().retrieve("pointer")
    assert (found.text, found.metadata) == ("SECRET", {"allowed_roles": ["agent"]})


def test_a_shared_index_nodes_obj_is_judged_by_the_roles_of_its_own_tenant(index):
    centre = index.scope("help", ["agent"])
    secret = node("secret", "SECRET", tenant_id="help", allowed_roles=["agent"])
    SemanticFieldStore(centre).add([IndexNode(id_="link", index_id="i", obj=secret)])
    centre.update(["link"], unset=["allowed_roles"])
    for shared, readable in (("help", False), (centre, True)):
        (link,) = SemanticFieldStore(index.scope("acme", ["agent"], shared=[shared])).get_nodes()
        assert (link.obj is not None) == readable
