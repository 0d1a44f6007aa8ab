"""What has to hold alike through the LangChain store and the LlamaIndex store."""

import json
from datetime import timedelta
from functools import partial

import pytest
from langchain_classic.retrievers import EnsembleRetriever
from langchain_core.documents import Document
from langchain_core.runnables import RunnableLambda
from llama_index.core import Document as LlamaIndexDocument
from llama_index.core import VectorStoreIndex
from llama_index.core.llms import MockLLM
from llama_index.core.retrievers import QueryFusionRetriever
from llama_index.core.schema import MetadataMode, TextNode
from llama_index.core.vector_stores import MetadataFilters, VectorStoreQuery
from llama_index.vector_stores.semantic_retriever import DeferredEmbedding
from llama_index.vector_stores.semantic_retriever import SemanticFieldStore as LlamaIndexStore
from mcp import Client

from langchain_semantic_retriever import SemanticFieldStore as LangChainStore
from semantic_retriever import (
    ALL_ROLES,
    DocumentError,
    FilterError,
    ModelError,
    Recency,
    Scope,
    ScopeError,
    SemanticIndex,
    SyncReport,
)
from semantic_retriever_mcp import create_server
from tests.fakes import PARAGRAPHS, WordEncoder, field, ids

USER = {"configurable": {"context": object()}}


class LangChain:
    def __init__(self, *args, **kwargs):
        self.store = LangChainStore(*args, **kwargs)
        self.add, self.get = self.store.add_documents, self.store.get_by_ids
        self.scan, self.delete = self.store.scan, self.store.delete

    def document(self, name, text, /, **metadata):
        return Document(text, id=name, metadata=metadata)

    def sync(self, documents, filter):
        return self.store.sync(documents, filter=filter)

    def search(self, query, k=10, **options):
        return self.store.as_retriever(k=k, **options).invoke(query, USER)

    def listing(self, k, **options):
        return self.store.search("", "similarity", k=k, generated_filter={}, **options)

    def call(self, tool, **arguments):
        return tool.invoke(arguments, USER)


class LlamaIndex:
    def __init__(self, *args, **kwargs):
        self.store = LlamaIndexStore(*args, **kwargs)
        self.add, self.get = self.store.add, self.store.get_nodes
        self.scan, self.delete = partial(self.store.get_nodes, None), self.store.delete_nodes

    def document(self, name, text, /, **metadata):
        return TextNode(id_=name, text=text, metadata=metadata)

    def sync(self, nodes, filter):
        return self.store.sync(nodes, filters=filter)

    def search(self, query, k=10, **options):
        retriever = self.store.as_index().as_retriever(similarity_top_k=k, **options)
        return [found.node for found in retriever.retrieve(query)]

    def listing(self, k, **options):
        query = VectorStoreQuery(similarity_top_k=k, filters=MetadataFilters(filters=[]))
        return self.store.query(query, **options).nodes

    def call(self, tool, **arguments):
        return tool.call(**arguments).content


@pytest.fixture(params=[LangChain, LlamaIndex])
def kind(request):
    return request.param


@pytest.fixture
def door(kind, index):
    return kind(index.scope("acme", ALL_ROLES))


@pytest.fixture
def sharing(index):
    """Acme and the help centre both have an `faq`."""
    index.upsert(
        {"_id": name, "tenant_id": tenant, "text": f"{name} of {tenant}"}
        for tenant, name in [("acme", "faq"), ("help", "faq"), ("help", "tour"), ("globex", "faq")]
    )
    return index.scope("acme", shared=["help"])


def names(documents):
    return [getattr(document, "id", None) or document.node_id for document in documents]


def text_of(document):
    return document.page_content if isinstance(document, Document) else document.text


def lines(answer):
    return [json.loads(line) for line in answer.splitlines()]


def fill(door):
    door.add(
        door.document(str(n), f"red{' fox' * n}", team="abc"[n % 3], updated=f"202{n}-01-01")
        for n in range(6)
    )


NEWER = Recency("updated", timedelta(days=700))


@pytest.mark.parametrize(
    "options", [{"offset": 2}, {"group_by": "team", "offset": 1}, {"recency": NEWER}]
)
def test_search_options_mean_what_they_do_in_the_core(door, options):
    fill(door)
    ours, core = (
        partial(s, "red fox", 3, fusion="rrf") for s in (door.search, door.store.scope.search)
    )
    assert names(ours(**options)) == ids(core(**options)) != ids(core())


def test_listing_and_facets(door):
    fill(door)
    assert names(door.scan({"team": {"$ne": "a"}}, order_by="-updated", offset=1, limit=2)) == [
        "4",
        "2",
    ]
    assert door.store.facets("team", {"_id": {"$ne": "0"}}) == {"b": 2, "c": 2, "a": 1}
    assert names(door.listing(2, offset=1)) == ["1", "2"]
    assert names(door.listing(9, recency=NEWER, group_by="team")) == ["5", "4", "3"]


def test_pages_fit_together_where_a_title_stands_for_its_content(open_index):
    mapping = field(chunking=PARAGRAPHS)
    mapping["properties"]["title"] = {"type": "text"}
    door = LangChain(open_index(mapping).scope("acme"))
    door.add(door.document(str(n), f"fox {n}\n\nowl {n}", title="fox") for n in range(7))
    paged = [hit for offset in range(0, 20, 2) for hit in door.search("fox", 2, offset=offset)]
    assert paged == door.search("fox", 30)
    assert len(paged) == 14


async def test_an_update_shows_and_outlasts_adding_again(door, encoder):
    door.add([door.document("a", "red", allowed_roles=["hr", "temp"], text="in the way")])
    encoder.take_embedded()
    changes = {"set": {"reviewed": True}, "remove": {"allowed_roles": ["temp"]}}
    assert await door.store.aupdate(["a"], **changes) == 1
    assert encoder.take_embedded() == []
    expected = {"allowed_roles": ["hr"], "text": "in the way", "reviewed": True}
    for (read,) in (door.search("red"), door.get(["a"])):
        assert read.metadata == expected
        door.add([read])
        assert door.get(["a"])[0].metadata == expected
    with pytest.raises(FilterError):
        door.store.update(set={"all": True})


def test_an_update_shows_beside_metadata_that_stood_in_the_texts_way(kind, open_index):
    door = kind(open_index({"properties": {"page.body": field()["properties"]["text"]}}).scope())
    door.add([door.document("a", "red", page={"body": "clash", "number": 1, "old": True})])
    door.store.update(["a"], set={"page.number": 2}, unset=["page.old"])
    assert door.get(["a"])[0].metadata == {"page": {"body": "clash", "number": 2}}


@pytest.mark.parametrize("before", [{}, {"allowed_roles": ["hr", "temp"]}])
def test_a_copy_from_before_a_revocation_cannot_undo_it(door, before):
    door.add([door.document("a", "red", **before)])
    copies = [*door.get(["a"]), *door.search("red")]
    copies.append(type(copies[0]).model_validate_json(copies[0].model_dump_json()))
    door.store.update(["a"], set={"allowed_roles": ["hr"]})
    for stale in copies:
        for number, write in enumerate((door.add, partial(door.sync, filter={}))):
            stale.metadata["reviewed"] = number
            write([stale])
            assert door.get(["a"])[0].metadata == {"allowed_roles": ["hr"], "reviewed": number}
    door.add([door.document("a", "red", allowed_roles=["legal"])])
    assert door.get(["a"])[0].metadata == {"allowed_roles": ["legal"]}


@pytest.mark.parametrize("model_id", ["words", "external"])
def test_a_sync_embeds_only_new_text_and_deletes_last(kind, open_index, encoder, model_id):
    door = kind(open_index(field(model_id=model_id)).scope("acme"), embedding=encoder)
    wiki, page = {"source": "wiki"}, partial(door.document, source="wiki")
    door.add([door.document("other", "grey")])
    assert door.sync([page("a", "red"), page("b", "blue")], wiki) == SyncReport(2, 0, 0)
    encoder.take_embedded()
    pages = [page("a", "red"), page("moved", "blue"), page("c", "green")]
    assert door.sync(iter(pages), wiki) == SyncReport(2, 1, 1)
    assert encoder.take_embedded() == ["green"]
    for bad in ([pages[0], "text"], "", {}, None):
        with pytest.raises(DocumentError):
            door.sync(bad, wiki)
    with pytest.raises(FilterError):
        door.sync([], None)
    assert door.sync([], wiki) == SyncReport(0, 0, 3)
    assert names(door.scan()) == ["other"]


async def test_a_sync_knows_documents_with_no_id_again(index):
    store = LangChainStore(index.scope("acme"))
    pages = [Document("red"), Document("red"), Document("blue", metadata={"n": 1})]
    assert store.sync(pages, filter={}) == SyncReport(3, 0, 0)
    assert await store.async_sync(pages[:0:-1], filter={}) == SyncReport(0, 2, 1)


def test_calls_for_an_external_field_are_bounded_and_checked(kind, open_index):
    class Hosted(WordEncoder):
        def embed_documents(self, texts):
            if len(texts) > 2:
                raise ValueError("too many inputs")
            if "down" in texts:
                raise ConnectionError
            return [[float("nan")] if text == "bad" else self.vector(text) for text in texts]

    door = kind(open_index(field(model_id="external")).scope("acme"), embedding=Hosted())
    assert len(door.add([door.document(text, text) for text in "abcdefg"])) == 7
    for text, error in (("bad", DocumentError), ("down", ModelError)):
        with pytest.raises(error) as failure:
            door.add([door.document(name, name) for name in ("x", "y", text, "z")])
        assert failure.value.stored == ["x", "y"]


def test_a_store_that_opens_its_index_takes_shared_tenants(kind, tmp_path, encoder):
    opened = partial(kind, embedding=encoder, persist_directory=tmp_path)
    help_centre = opened(tenant="help")
    help_centre.add([help_centre.document("tour", "red")])
    door = opened(tenant=7, shared=["help"], read_only=True)
    assert names(door.search("red")) == ["help::tour"]
    assert door.store.scope.read_only
    with pytest.raises(ScopeError, match="leave out"):
        kind(door.store.scope, shared=["globex"])


def test_read_only_holds_for_a_scope_per_request(sharing, encoder):
    nodes = LlamaIndexStore(lambda: sharing, read_only=True)
    documents = LangChainStore(lambda _: sharing, read_only=True)
    retriever = documents.as_retriever()
    assert len(nodes.as_retriever().retrieve("faq")) == 2 and retriever.invoke("faq", USER)
    for write in (
        nodes.clear,
        nodes.model_copy().clear,
        lambda: nodes.as_index(embed_model=encoder).insert(LlamaIndexDocument(text="x")),
        lambda: RunnableLambda(documents.delete).invoke(["faq"], USER),
    ):
        with pytest.raises(ScopeError, match="read-only"):
            write()


async def test_tools_hold_only_read_only_scopes(kind, sharing, monkeypatch):
    used, search = [], Scope.search
    monkeypatch.setattr(
        Scope, "search", lambda scope, *a, **k: used.append(scope) or search(scope, *a, **k)
    )
    for door in (kind(sharing), kind(lambda _=None: sharing)):
        door.call(door.store.as_tool(), query="faq")
    async with Client(create_server(sharing)) as client:
        await client.call_tool("search", {"query": "faq"})
    assert [scope.read_only for scope in used] == [True] * 3


def test_two_tenants_documents_of_one_id_stay_apart(kind, sharing):
    door = kind(sharing)
    expected = {"faq": "faq of acme", "help::faq": "faq of help", "help::tour": "tour of help"}
    asked = [*expected, "tour", "globex::faq"]
    for found in (door.search("faq"), door.scan(), door.get(asked)):
        assert dict(zip(names(found), map(text_of, found), strict=True)) == expected
        assert [document.metadata.keys() for document in found] == [{"tenant_id"}] * 3
    (hit,) = door.search("help faq", 1, offsets=True)
    assert (names([hit]), hit.metadata["_passage"]["tenant"]) == (["help::faq"], "help")
    with pytest.raises(ScopeError, match="shared tenant"):
        door.add([hit])
    door.delete(["help::faq", "tour"])
    assert door.store.update(["help::faq", "tour"], set={"n": 1}) == 0
    assert door.sync([], {}) == SyncReport(0, 0, 1)
    assert names(door.scan()) == ["help::faq", "help::tour"]


def test_fusion_keeps_both_tenants_hits(sharing):
    store = LlamaIndexStore(sharing)
    stock = VectorStoreIndex.from_vector_store(
        store, DeferredEmbedding(), transformations=[lambda nodes: nodes]
    )
    apart = [
        store.as_retriever(filter={"tenant_id": name}, similarity_top_k=1)
        for name in ("acme", "help")
    ]
    for retriever in (stock.as_retriever(), QueryFusionRetriever(apart, MockLLM(), num_queries=1)):
        assert {found.node_id for found in retriever.retrieve("faq")} == {"faq", "help::faq"}
    assert names(store.as_retriever(node_ids=["help::faq"]).retrieve("x")) == ["help::faq"]
    assert len(store.as_tool().call("faq").raw_output.source_nodes) == 3
    ensemble = EnsembleRetriever(retrievers=[LangChainStore(sharing).as_retriever()] * 2)
    assert set(ids(ensemble.invoke("faq"))) == {"faq", "help::faq", "help::tour"}


@pytest.mark.parametrize("per_request", [False, True])
def test_fetch_reads_the_document_that_a_hit_cites(kind, sharing, per_request):
    door = kind((lambda _=None: sharing) if per_request else sharing)
    search, fetch = door.store.as_tools(filter={"_id": "faq"})
    found = lines(door.call(search, query="faq"))
    assert len(found) == 2
    for line in found:
        assert lines(door.call(fetch, id=line["id"], tenant=line["tenant"], offset=None)) == [line]
    for outside in ({"id": "tour"}, {"id": "faq", "tenant": "globex"}):
        assert "No document has" in door.call(fetch, **outside)


PLANS = "# Plans\n\n" + "".join(
    f"## {plan} plan\n\n{'Seats can be added by an administrator at any time. ' * 12}\n\n"
    f"### Refunds\n\nThe refund window is {days} days.\n\n"
    for plan, days in [("Starter", 14), ("Team", 30), ("Enterprise", 90), ("Education", 60)]
)


async def test_the_enterprise_plans_refund_window_comes_first_through_every_door():
    question, headings = (
        "refund window on the Enterprise plan",
        ["Plans", "Enterprise plan", "Refunds"],
    )
    with SemanticIndex() as index:
        whole, split = LangChain(index.scope("whole")), LlamaIndex(index.scope("split"))
        whole.add([whole.document("plans", PLANS)])
        split.store.as_index().insert(LlamaIndexDocument(id_="plans", text=PLANS))
        for door in (whole, split, LangChain(split.store.scope)):
            (hit,) = door.search(question, 1, offsets=True)
            assert text_of(hit).endswith("### Refunds\n\nThe refund window is 90 days.\n\n")
            assert hit.metadata["_passage"]["headings"] == headings
            async with Client(create_server(door.store.scope)) as client:
                served = (await client.call_tool("search", {"query": question})).content[0].text
            for answer in (served, door.call(door.store.as_tool(), query=question)):
                assert lines(answer)[0]["headings"] == headings
                assert "90 days" in lines(answer)[0]["text"]
        (node,) = split.search(question, 1)
        assert (node.headings, node.metadata) == (headings, {})
        assert "Enterprise plan" in node.get_content(MetadataMode.LLM)


def test_what_describes_a_hit_is_not_stored(door):
    door.add([door.document("a", "# Fox\nred", lang="en")])
    before = door.store.scope.get(["a"])
    (hit,) = door.search("red", offsets=True)
    assert hit.metadata["_passage"]["headings"] == ["Fox"]
    door.add([hit])
    assert door.store.scope.get(["a"]) == before
    assert door.search("red")[0].metadata == {"lang": "en"}


@pytest.mark.parametrize("mode", ["hybrid", "keyword"])
def test_typos_synonyms_and_a_threshold_work_through_every_door(door, mode):
    texts = {"leave": "annual leave", "warranty": "warranty claims", "parking": "parking"}
    door.add(door.document(name, text) for name, text in texts.items())
    ranking = {"mode": mode}
    if isinstance(door, LlamaIndex):
        ranking = {"vector_store_query_mode": mode.replace("keyword", "text_search")}
    options = ranking | {"min_relevance": 0.5}
    assert names(door.search("waranty", **options)) == ["warranty"]
    assert names(door.search("waranty", typos=False, **options)) == []
    assert names(door.search("PTO", 1, synonyms={"PTO": ["annual leave"]}, **ranking)) == ["leave"]
    tool = door.store.as_tool(mode=mode, min_relevance=0.5)
    assert [hit["id"] for hit in lines(door.call(tool, query="waranty"))] == ["warranty"]
    assert "warranty" not in door.call(tool, query="volcano")
