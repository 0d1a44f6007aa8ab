import json

import pytest
from llama_index.core.node_parser import SentenceSplitter
from llama_index.core.schema import (
    Document,
    ImageDocument,
    ImageNode,
    IndexNode,
    MediaResource,
    MetadataMode,
    Node,
    NodeRelationship,
    RelatedNodeInfo,
    TextNode,
)
from llama_index.vector_stores.semantic_retriever import SemanticFieldStore

from semantic_retriever import DocumentError, Record
from tests.llamaindex_adapter.doubles import ask, ids, node


class Clause(TextNode):
    number: int = 0


def test_nodes_round_trip(store):
    metadata = {"doc_id": "mine", "ref_doc_id": 1, "text": "clash", "deep": {"a": [], "b": None}}
    document = Document(text="Some words here. " * 60, metadata={"lang": "en"})
    children = [RelatedNodeInfo(node_id="x"), RelatedNodeInfo(node_id="y", node_type="1")]
    nodes = [
        TextNode(text="plain", metadata=metadata, excluded_llm_metadata_keys=["deep"]),
        TextNode(text="", metadata_separator="; ", text_template="{content}|{metadata_str}"),
        TextNode(text="parent", relationships={NodeRelationship.CHILD: children}),
        IndexNode(text="pointer", index_id="other", obj=TextNode(text="target")),
        ImageNode(text="caption", image="aGk=", image_mimetype="image/png"),
        Node(text_resource=MediaResource(text="multi"), audio_resource=MediaResource(data=b"\xff")),
        ImageDocument(text="picture", image="aGk="),
        Document(),
        Clause(text="custom", number=4),
        document,
        *SentenceSplitter(chunk_size=100, chunk_overlap=0)([document]),
    ]
    before = [given.model_copy(deep=True) for given in nodes]
    store.add(nodes)
    assert nodes == before
    assert store.get_nodes(ids(nodes)) == nodes
    assert store.query(ask("pointer", 1)).nodes == [nodes[3]]


def test_text_and_metadata_are_stored_once(store):
    document = Document(text="unique words", metadata={"author": "someone"}, id_="doc")
    store.add([*SentenceSplitter()([document]), document])
    for record in store.scope.scan():
        assert record.source == {"text": "unique words", "author": "someone"}
        assert not {"unique words", "someone"} & set(json.dumps(record.attachment).split('"'))


def test_relationships_reveal_no_metadata_of_other_nodes(store):
    hidden = node("hidden", "x", allowed_roles=["hr"], salary="SECRET", lang="en")
    visible = node("visible", "y", lang="en")
    visible.relationships[NodeRelationship.NEXT] = hidden.as_related_node_info()
    store.add([visible])
    (found,) = store.get_nodes()
    assert (found.next_node.node_id, found.next_node.metadata) == ("hidden", {"lang": "en"})
    assert "SECRET" not in repr(store.scope.get(["visible"]))


def test_any_record_reads_as_a_text_node_that_hides_its_access_keys(store):
    source = {"text": "hi", "tenant_id": "acme", "allowed_roles": ["agent"], "lang": "en"}
    store.scope.upsert([Record("a", source, "doc"), Record("b", {"text": ["x", "y"]}, None, [1])])
    a, b = store.get_nodes()
    assert (type(a), a.ref_doc_id, a.metadata["tenant_id"]) == (TextNode, "doc", "acme")
    assert a.get_content(MetadataMode.LLM) == a.get_content(MetadataMode.EMBED) == "lang: en\n\nhi"
    assert b.text == "x\n\ny"


def test_a_nested_content_field(open_index):
    field = {"type": "semantic", "model_id": "words"}
    index = open_index({"properties": {"title": field, "page": {"properties": {"body": field}}}})
    store = SemanticFieldStore(index.scope("acme"), content_field="page.body")
    nodes = [
        node("a", "red", page={"number": 1}, title="Colours"),
        node("b", "green", page={"body": "clash", "number": 2}),
        node("c", "blue", page=3),
        node("d", "pink", page={}),
    ]
    store.add(nodes)
    assert store.get_nodes() == nodes
    assert ids(store.get_nodes(filters={"page.number": 1})) == ["a"]
    store.scope.upsert([{"_id": "e", "page": {"body": "grey"}}])
    assert store.query(ask("grey", 1)).nodes == [node("e", "grey")]


def test_bad_nodes_are_named(store):
    for bad in (node("bad", "x", score=object()), IndexNode(id_="bad", index_id="i", obj=len)):
        with pytest.raises(DocumentError, match="'bad'"):
            store.add([bad])
    with pytest.raises(DocumentError, match="nodes"):
        store.add(["text"])
