import asyncio
import copy
from types import SimpleNamespace

import pytest
from langchain_classic.retrievers import EnsembleRetriever
from langchain_core.load import dumps
from langchain_core.runnables import ConfigurableField, RunnableLambda
from langchain_core.tools import create_retriever_tool
from langchain_core.vectorstores import VectorStoreRetriever

from langchain_semantic_retriever import SemanticFieldStore
from semantic_retriever import QueryError, ScopeError

ENGLISH = {"window", "card", "parcel"}
WIDENING = [
    None,
    {},
    {"lang": {"$in": ["en", "ko"]}},
    {"$or": [{"tenant_id": "globex"}, {"allowed_roles": "finance"}, {"lang": {"$exists": True}}]},
]


def ids(documents):
    assert not any("SECRET" in document.page_content for document in documents)
    return {document.id for document in documents}


def as_user(tenant, roles=()):
    return {"configurable": {"context": SimpleNamespace(tenant=tenant, roles=roles)}}


@pytest.fixture
def english(store):
    return store.as_retriever(search_kwargs={"k": 10, "filter": {"lang": "en"}})


async def test_options_count_wherever_they_are_given(store):
    assert ids(store.as_retriever(filter={"lang": "ko"}).invoke("refund")) == {"korean"}
    retriever = store.as_retriever(k=2, tags=["desk"])
    assert len(retriever.invoke("refund", verbose=False)) == 2
    assert len(await retriever.ainvoke("refund", k=1)) == 1
    assert ids(retriever.invoke("monday", mode="keyword")) == {"parcel"}
    assert len(store.as_retriever(search_type="mmr", k=2, fetch_k=3).invoke("refund")) == 2
    close = store.as_retriever(search_type="similarity_score_threshold", score_threshold=0.9)
    assert ids(await close.ainvoke("parcels ship on monday")) == {"parcel"}


def test_unknown_options_are_refused_wherever_they_are_given(store):
    for options in ({"tenant": "globex"}, {"search_kwargs": {"roles": []}}, {"fetch_k": 5}):
        with pytest.raises(QueryError, match="not an option"):
            store.as_retriever(**options)
    with pytest.raises(QueryError, match="both"):
        store.as_retriever(k=1, search_kwargs={"k": 2})
    with pytest.raises(QueryError, match="tenant"):
        store.as_retriever().invoke("refund", tenant="globex")


async def test_no_later_filter_widens_the_retrievers_own(english):
    configurable = english.configurable_fields(search_kwargs=ConfigurableField(id="options"))
    for filter in WIDENING:
        options = {"k": 10, "filter": filter}
        assert ids(english.invoke("refund", filter=filter)) == ENGLISH
        assert ids(await english.ainvoke("refund", filter=filter)) == ENGLISH
        assert ids(english.bind(filter=filter).invoke("refund")) == ENGLISH
        assert ids(configurable.invoke("refund", {"configurable": {"options": options}})) == ENGLISH
        copied = english.model_copy(update={"search_kwargs": options}, deep=True)
        assert ids(copied.invoke("refund")) == ENGLISH
    assert ids(copy.deepcopy(english).invoke("refund", filter={"year": 2022})) == {"card"}
    assert ids(english.invoke("refund")) == ENGLISH


def test_the_callers_filter_is_copied(store):
    options = {"filter": {"lang": "ko"}}
    retriever = store.as_retriever(search_kwargs=options)
    options["filter"].clear()
    assert ids(retriever.invoke("refund")) == {"korean"}


def test_the_scope_holds_when_every_filter_is_gone(store, english):
    stripped = english.model_copy(update={"pinned_filter": None, "tenant": "globex"})
    stock = VectorStoreRetriever(vectorstore=store, search_kwargs={"k": 10})
    for retriever in (stripped, stock):
        assert ids(retriever.invoke("refund", filter=WIDENING[-1])) == ENGLISH | {"korean"}


def test_filters_stay_out_of_traces(store):
    retriever = store.as_retriever(filter={"project": "codename"})
    assert "codename" not in repr(retriever) + dumps(retriever)
    assert "codename" not in dumps(store.as_tool(filter={"project": "codename"}))


def test_it_works_inside_langchains_wrappers(store, english):
    keyword = store.as_retriever(mode="keyword", filter={"lang": "ko"})
    ensemble = EnsembleRetriever(retrievers=[english, keyword])
    assert ids(ensemble.invoke("refund")) == ENGLISH | {"korean"}
    text = create_retriever_tool(english, "search", "Search.").invoke("refund")
    assert "thirty days" in text
    assert "SECRET" not in text


async def test_each_request_brings_its_own_scope(per_request):
    retriever = per_request.as_retriever(k=10)
    assert "limits" in {d.id for d in retriever.invoke("x", as_user("acme", roles=["finance"]))}
    tenants = ["acme", "globex"] * 10
    configs = [as_user(tenant) for tenant in tenants]
    chain = RunnableLambda(str.lower) | retriever
    for answers in (
        await asyncio.gather(*(retriever.ainvoke("refund", config) for config in configs)),
        await chain.abatch(["Refund"] * 20, configs),
        retriever.batch(["refund"] * 20, configs),
    ):
        seen = [{document.metadata["tenant_id"] for document in found} for found in answers]
        assert seen == [{tenant} for tenant in tenants]


async def test_a_request_without_context_is_refused(per_request):
    retriever = per_request.as_retriever()
    assert retriever.invoke("refund", as_user("acme"))
    for call in (retriever.invoke, per_request.similarity_search, per_request.as_tool().invoke):
        with pytest.raises(ScopeError, match="context"):
            call("refund")
    with pytest.raises(ScopeError, match="context"):
        await retriever.ainvoke("refund")
    with pytest.raises(ScopeError, match="needs a Scope"):
        SemanticFieldStore(lambda user: None).as_retriever().invoke("refund", as_user("acme"))


def test_context_cannot_move_a_store_that_has_a_scope(english):
    assert ids(english.invoke("refund", as_user("globex"))) == ENGLISH


@pytest.mark.parametrize("sent", ["acme", 7, True, {}, ["acme"], {"tenant": "acme", "roles": []}])
async def test_a_context_that_a_client_could_have_sent_is_refused(desk, sent):
    store = SemanticFieldStore(lambda _: desk.scope("acme"))
    for runnable in (store.as_retriever(), store.as_tool()):
        with pytest.raises(ScopeError, match="plain JSON"):
            runnable.invoke("refund", {"configurable": {"context": sent}})
        with pytest.raises(ScopeError, match="plain JSON"):
            await runnable.ainvoke("refund", {"configurable": {"context": sent}})
        assert runnable.invoke("refund", {"configurable": {"context": {"user": object()}}})
