"""Markdown's structure in nodes, and the context around a node."""

import pytest
from llama_index.core import Document, VectorStoreIndex
from llama_index.core.llms import MockLLM
from llama_index.core.node_parser import SentenceSplitter
from llama_index.core.schema import MetadataMode
from llama_index.vector_stores.semantic_retriever import MarkdownSplitter, SemanticFieldStore

from semantic_retriever import ALL_ROLES, DocumentError
from tests.llamaindex_adapter.doubles import EXTERNAL, WordEmbedding

ROWS = "".join(f"| part{n} | {n} |\n" for n in range(40))
CODE = "".join(f"# note{n}\nrun step{n}\n" for n in range(40))
MANUAL = f"# Manual\n## Parts\n| Name | Price |\n|---|---|\n{ROWS}\n## Setup\n```sh\n{CODE}```\n"
STEPS = [f"The step{n} is done by hand." for n in range(60)]


def best(store, query, **options):
    options = {"similarity_top_k": 1, "vector_store_query_mode": "text_search", **options}
    return [found.node for found in store.as_retriever(**options).retrieve(query)]


def test_nodes_are_the_documents_own_text_and_are_embedded_with_their_context(store, encoder):
    nodes = MarkdownSplitter(chunk_size=100, chunk_overlap=0)([Document(text=MANUAL)])
    assert "".join(node.text for node in nodes) == MANUAL
    assert all(node.text == MANUAL[node.start_char_idx : node.end_char_idx] for node in nodes)
    store.add(nodes)
    assert store.get_nodes([node.node_id for node in nodes]) == nodes
    embedded = encoder.take_embedded()
    assert all("Price" in text and "Parts" in text for text in embedded if "| part" in text)
    (node,) = best(store, "step39", offsets=True)
    span = node.metadata["_passage"]
    assert span["headings"] == node.headings == ["Manual", "Setup"]
    assert (span["start"], span["end"]) == (0, len(node.text))
    assert node.get_content(MetadataMode.LLM) == f"# Manual\n## Setup\n```sh\n{node.text}"
    assert node.get_content_blocks(MetadataMode.LLM)[-1].text.startswith("# Manual")


def test_a_stock_index_embeds_a_node_with_its_headings(open_index):
    store, model = SemanticFieldStore(open_index(EXTERNAL).scope("acme")), WordEmbedding()
    index = VectorStoreIndex.from_vector_store(store, model, transformations=[MarkdownSplitter()])
    index.insert(Document(text="# Fox\nred\n## Diet\nmice"))
    assert model.texts == ["# Fox\nred\n", "# Fox\n## Diet\nmice"]


@pytest.mark.parametrize("text", ["", " ", " ".join(STEPS * 9)])
def test_plain_text_is_split_by_sentences(text):
    ours, theirs = (kind()([Document(text=text)]) for kind in (MarkdownSplitter, SentenceSplitter))
    assert [(type(node), node.text) for node in ours] == [(type(n), n.text) for n in theirs]


@pytest.mark.parametrize("overlap", [0, 10])
def test_context_joins_a_node_with_its_neighbours(store, overlap):
    splitter = SentenceSplitter(chunk_size=30, chunk_overlap=overlap)
    nodes = splitter([Document(text=" ".join(STEPS))])
    store.add(nodes)
    (alone,), (wide,) = best(store, "step30"), best(store, "step30", context=2, offsets=True)
    at = [node.node_id for node in nodes].index(alone.node_id)
    expected = " ".join(STEPS)[nodes[at - 2].start_char_idx : nodes[at + 2].end_char_idx]
    assert (wide.node_id, wide.text.split()) == (alone.node_id, expected.split())
    span = wide.metadata["_passage"]
    assert wide.text[span["start"] : span["end"]] == alone.text
    (merged,) = best(store, "step0 step59", similarity_top_k=9, context=99)
    assert merged.text.split() == " ".join(STEPS).split()
    with pytest.raises(DocumentError, match="get_nodes"):
        store.add([wide])


def test_context_stays_in_the_scope_the_filter_and_the_hits_tenant(index):
    text = "# A\nant\n# B\nbee\n# C\ncat\n# D\ndog\n"
    for tenant in ("acme", "help"):
        nodes = MarkdownSplitter(id_func=lambda n, _: str(n))([Document(text=text + tenant)])
        nodes[0].metadata["allowed_roles"], nodes[1].metadata["draft"] = ["hr"], True
        SemanticFieldStore(index.scope(tenant, ALL_ROLES)).add(nodes)
    store = SemanticFieldStore(index.scope("acme", shared=["help"]))
    found = best(store, "cat", similarity_top_k=2, context=3)
    assert {node.node_id: node.text for node in found} == {
        "2": text[8:] + "acme",
        "help::2": text[8:] + "help",
    }
    options = {"context": 3, "filter": {"draft": {"$ne": True}}, "similarity_top_k": 1}
    prompt = str(store.as_index().as_query_engine(llm=MockLLM(), **options).query("cat"))
    assert "dog" in prompt and "bee" not in prompt


def test_grouping_by_parent_gives_each_document_once(store):
    store.as_index().sync([Document(id_=name, text=MANUAL) for name in "ab"], filters={})
    found = best(store, "Manual", similarity_top_k=9, group_by="_parent")
    assert sorted(node.ref_doc_id for node in found) == ["a", "b"]
