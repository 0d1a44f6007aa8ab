import time
from dataclasses import dataclass
from datetime import datetime
from itertools import count

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langgraph.graph import START, StateGraph
from langgraph.store.base import GetOp, PutOp
from langgraph.store.memory import InMemoryStore

from langchain_semantic_retriever import MemoryStore
from semantic_retriever import DocumentError, FilterError, QueryError, ScopeError

# The last two labels are the NFC and NFD forms of one letter.
LABELS = st.sampled_from(["a", "ab", "a/b", "%2E", "2024-01-01", "\u00e9", "e\u0301"])
NAMESPACES = st.lists(LABELS, min_size=1, max_size=2).map(tuple)
PREFIXES = st.lists(LABELS, max_size=1).map(tuple) | NAMESPACES
PATTERNS = st.none() | st.lists(LABELS | st.just("*"), min_size=1, max_size=2).map(tuple)
KEYS = st.sampled_from(["k", "", "a.k"])
SCALARS = st.sampled_from([None, True, 1, 1.0, 2, "x", "2"])
PARTS = SCALARS | st.lists(SCALARS, max_size=2) | st.dictionaries(st.just("in"), SCALARS)
NAMES = st.sampled_from(["tag", "a.b", "tenant_id", "allowed_roles"])
NUMBERS = st.sampled_from([0, 1.5, 3, "10"])
VALUES = st.builds(
    lambda fixed, more: fixed | more,
    st.fixed_dictionaries({"n": NUMBERS, "text": st.sampled_from(["red fox", "blue whale", ""])}),
    st.dictionaries(NAMES, PARTS, max_size=2),
)
RANGES = st.dictionaries(st.sampled_from(["$gt", "$gte", "$lt", "$lte"]), NUMBERS, min_size=1)
CONDITIONS = PARTS | st.dictionaries(st.sampled_from(["$eq", "$ne"]), PARTS, min_size=1)
FILTERS = st.dictionaries(NAMES, CONDITIONS, max_size=1) | st.fixed_dictionaries({"n": RANGES})
PUTS = st.tuples(st.just("put"), NAMESPACES, KEYS, VALUES, st.sampled_from([None, False, ["text"]]))
OTHERS = st.one_of(
    st.tuples(st.sampled_from(["again", "delete", "get"]), st.integers(0, 99), VALUES),
    st.tuples(st.just("search"), PREFIXES, FILTERS, st.sampled_from([None, "fox"])),
    st.tuples(st.just("list"), PATTERNS, PATTERNS, st.sampled_from([None, 1]), st.integers(0, 1)),
)


def contents(items):
    return [item and (item.namespace, item.key, item.value) for item in items]


def keys(items):
    return [item.key for item in items]


def test_it_answers_as_langgraphs_own_store_does(index):
    tenants = count()

    @settings(max_examples=30)
    @given(st.lists(PUTS, min_size=4, max_size=10), st.lists(OTHERS | PUTS, min_size=10))
    def compare(puts, others):
        ours, theirs = stores = MemoryStore(index.scope(next(tenants))), InMemoryStore()
        places = []
        for name, *arguments in (*puts, *others):
            if name == "put":
                places.append(arguments[:2])
                for store in stores:
                    store.put(*arguments)
            elif name == "search":
                prefix, filter, query = arguments
                found = [s.search(prefix, filter=filter, query=query, limit=99) for s in stores]
                assert sorted(contents(found[0]), key=str) == sorted(contents(found[1]), key=str)
                pages = [
                    ours.search(prefix, filter=filter, query=query, limit=2, offset=offset)
                    for offset in range(0, len(found[0]) + 1, 2)
                ]
                assert [item for page in pages for item in page] == found[0]
            elif name == "list":
                # LangGraph's store also lists namespaces that have been emptied, so it is refilled.
                refilled = InMemoryStore()
                refilled.batch([PutOp(*own) for own in contents(theirs.search((), limit=99))])
                names = ("prefix", "suffix", "max_depth", "offset")
                options = dict(zip(names, arguments, strict=True), limit=3)
                assert ours.list_namespaces(**options) == refilled.list_namespaces(**options)
            else:
                place = places[arguments[0] % len(places)]
                for store in stores if name != "get" else ():
                    store.batch([PutOp(*place, arguments[1] if name == "again" else None)])
                assert contents([ours.get(*place)]) == contents([theirs.get(*place)])

    compare()


@pytest.fixture
def memory(index):
    return MemoryStore(index.scope("acme"))


def test_an_empty_store_has_nothing(memory):
    memory.delete(("a",), "k")
    assert (memory.get(("a",), "k"), memory.sweep_ttl()) == (None, 0)
    assert memory.search(()) == memory.search((), query="x", filter={"n": 1}) == []
    assert memory.list_namespaces() == memory.batch([]) == []


def test_a_search_ranks_by_text_and_gives_those_with_none_last(index, memory):
    memory.put(("ann",), "hidden", {"note": "green tea"}, index=False)
    memory.put(("ann",), "food", {"likes": ["kimchi", {"drink": "green tea"}]})
    memory.put(("ann",), "pet", {"note": "has a dog", "drink": "green tea"}, index=["note"])
    found = memory.search(("ann",), query="green tea")
    assert keys(found) == ["food", "pet", "hidden"]
    assert 1 >= found[0].score > found[1].score >= 0 and found[2].score is None
    assert keys(memory.search(("ann",), query=" ")) == ["hidden", "food", "pet"]
    strict = MemoryStore(index.scope("acme"), fields=["note"], min_relevance=0.5)
    strict.put(("ann",), "drink", {"note": "black coffee", "other": "a b c d e f g"})
    assert keys(strict.search(("ann",), query="black coffee")) == ["drink"]


def test_a_batch_reads_first_and_a_replaced_memory_keeps_its_age(memory):
    memory.put(("a",), "k", {"n": 1})
    writes = [PutOp(("a",), "k", None), PutOp(("a",), "k", {"n": 2})]
    *_, before = memory.batch([*writes, GetOp(("a",), "k")])
    after = memory.get(("a",), "k")
    assert (before.value, after.value) == ({"n": 1}, {"n": 2})
    assert before.created_at == after.created_at < after.updated_at


def test_no_namespace_reaches_another_tenant_or_a_document(index):
    MemoryStore(index.scope("help")).put(("acme",), "k", {"text": "secret"})
    scope = index.scope("acme", shared=["help"])
    scope.upsert([{"_id": "faq", "text": "secret", "expires_at": "2001-01-01"}])
    memory = MemoryStore(scope)
    assert memory.search((), query="secret") == memory.search(()) == memory.list_namespaces() == []
    assert (memory.get(("acme",), "k"), memory.sweep_ttl()) == (None, 0)
    memory.delete(("acme",), "k")
    memory.put(("help",), "k", {"tenant_id": "help"})
    assert index.scope("help").count() == 1


def test_a_memory_expires_unless_it_is_read(index, monkeypatch):
    class Clock(datetime):
        minutes = 0

        @classmethod
        def now(cls, zone):
            return datetime.fromtimestamp(time.time() + 60 * cls.minutes, zone)

    monkeypatch.setattr("langchain_semantic_retriever.memory.datetime", Clock)
    memory = MemoryStore(index.scope("acme"), ttl={"default_ttl": 10})
    for key in ("got", "searched", "unread"):
        memory.put((key,), key, {"text": key})
    memory.put(("kept",), "kept", {"text": "kept"}, ttl=None)
    Clock.minutes = 6
    assert memory.get(("got",), "got") and memory.search(("searched",), query="x")
    assert memory.get(("unread",), "unread", refresh_ttl=False)
    assert MemoryStore(index.scope("acme").narrow(read_only=True)).get(("unread",), "unread")
    Clock.minutes = 12
    assert memory.get(("unread",), "unread") is None
    assert memory.list_namespaces() == [("got",), ("kept",), ("searched",)]
    Clock.minutes = 18
    assert keys(memory.search((), query="got")) == ["kept"]
    assert (memory.sweep_ttl(), index.scope("acme").count()) == (3, 1)


@dataclass
class User:
    tenant: str


async def test_a_graph_remembers_for_the_tenant_of_each_run(index):
    async def scope_of(user):
        return index.scope(user.tenant)

    async def remember(state, runtime):
        await runtime.store.aput(("notes",), state["say"], {"text": state["say"]})
        return {"known": sorted(keys(await runtime.store.asearch(("notes",), query="x")))}

    memory = MemoryStore(scope_of)
    builder = StateGraph(dict, context_schema=User).add_node(remember)
    graph = builder.add_edge(START, "remember").compile(store=memory)
    for tenant, say, known in [("a", "x", ["x"]), ("b", "y", ["y"]), ("a", "z", ["x", "z"])]:
        assert (await graph.ainvoke({"say": say}, context=User(tenant)))["known"] == known
    with pytest.raises(ScopeError, match="context"):
        await memory.asearch(())
    assert keys(MemoryStore(lambda: index.scope("b")).search(())) == ["y"]


def test_bad_input_is_refused_by_name(index, memory):
    for call, error, cause in [
        (lambda: MemoryStore(index), ScopeError, "needs a Scope"),
        (lambda: MemoryStore(index.scope("a"), index={}), QueryError, "'index'.*fields"),
        (lambda: memory.put(("a",), "k", "text"), DocumentError, "must be a dict"),
        (lambda: memory.put(("a",), "k", {"x": object()}), DocumentError, "'k'.*'x'"),
        (lambda: memory.put(("a",), "k", {}, ttl=-1), DocumentError, "minutes"),
        (lambda: memory.search((), filter={"n": {"$near": 1}}), FilterError, "near"),
        (lambda: memory.search((), filter={"n": object()}), FilterError, "'n'"),
        (lambda: memory.search((), limit=-1), QueryError, "limit"),
    ]:
        with pytest.raises(error, match=cause):
            call()


def test_index_true_searches_as_no_index_does(memory):
    memory.put(("a",), "k", {"note": "red fox"}, index=True)
    assert memory.search(("a",), query="fox")[0].score > 0
