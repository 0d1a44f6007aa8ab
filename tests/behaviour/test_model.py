"""Every call, through every door, against a dict and the reference evaluator.

After each step the whole index must equal the dict, so all that a scope could not see is unchanged.
"""

import copy
from collections import Counter
from contextlib import nullcontext
from functools import partial
from itertools import count
from typing import NamedTuple

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)
from langchain_core.documents import Document
from llama_index.core.schema import TextNode
from llama_index.vector_stores.semantic_retriever import SemanticFieldStore as LlamaIndexStore

from langchain_semantic_retriever import SemanticFieldStore as LangChainStore
from semantic_retriever import ALL_ROLES, FilterError, ScopeError, SemanticIndex, SyncReport
from semantic_retriever.filters.parse import parse_filter
from semantic_retriever.filters.tree import EVERYTHING
from tests import reference
from tests.behaviour.doors import copy_of, through
from tests.fakes import PARAGRAPHS, WordEncoder, field, ids

IDS, ROLES = list("abcdefgh"), ["x", "y"]
id_lists = st.lists(st.sampled_from(IDS), max_size=5)
role_lists = st.lists(st.sampled_from(ROLES), max_size=2, unique=True)
_paragraphs = ["red", "fox", "owl", "red", "fox", "owl", "warranty", "# Sky"]
texts = st.lists(st.sampled_from(_paragraphs), max_size=3).map("\n\n".join)
sources = st.builds(
    lambda metadata, rest: metadata | rest,
    reference.metadata,
    st.fixed_dictionaries(
        {"text": texts},
        optional={"allowed_roles": role_lists | st.sampled_from(ROLES), "n": st.integers(0, 3)},
    ),
)
batches = st.dictionaries(st.sampled_from(IDS), sources, max_size=4)
NEVER = [{"$or": []}, {"_id": {"$in": []}}, {"$not": {}}, {"n": {"$not": {"$all": []}}}]
ALWAYS = [{}, {"$and": []}, {"n": {"$nin": []}}]
EMPTY_CLAUSES = [
    {"terms": {"n": []}},
    {"ids": {"values": []}},
    {"bool": {"should": []}},
    {"bool": {"must_not": {"terms": {"n": []}}}},
]
filters = st.one_of(
    st.sampled_from(NEVER + ALWAYS),
    st.sampled_from([{"n": {"$lte": 1}}, {"n": {"$ne": 2}}, {"allowed_roles": "y"}]),
    st.fixed_dictionaries({"_id": st.fixed_dictionaries({"$in": id_lists})}),
    reference.filters,
    reference.clauses,
    st.sampled_from(EMPTY_CLAUSES),
)
doors = st.sampled_from(["scope", "langchain", "llamaindex"])


class Rights(NamedTuple):
    """`shared` has the roles in each other tenant, where None stands for its bare name."""

    tenant: int
    roles: object
    pinned: dict | None
    shared: dict
    read_only: bool


rights = st.builds(
    Rights,
    st.integers(0, 1),
    role_lists | st.just(ALL_ROLES),
    st.none() | st.none() | filters,
    st.dictionaries(st.just(2), st.none() | role_lists | st.just(ALL_ROLES)),
    st.sampled_from([False] * 7 + [True]),
)


def roles_of(source):
    return reference.flat([source.get("allowed_roles", [])])


def allows(roles, source):
    held = roles is ALL_ROLES or bool(set(roles_of(source)) & set(roles))
    return held or "allowed_roles" not in source


def passes(filter, key, source):
    return reference.passes(filter or {}, {**source, "_id": key})


def is_constant(filter):
    """Whether a filter is no condition at all, which `delete` and `update` refuse."""
    return filter is None or parse_filter(filter, {}) == EVERYTHING


class Machine(RuleBasedStateMachine):
    def __init__(self, handles, reopen, alone, run):
        super().__init__()
        self.handles, self.reopen, self.alone = handles, reopen, alone
        self.names = [f"{run}-{tenant}" for tenant in range(3)]
        self.model = [{}, {}, {}]
        #: By tenant and id, the roles that `update` took away.
        self.revoked = {}
        #: Each is a tenant, an id, the source that it had, and what stores that copy in a scope.
        self.copies = []

    def teardown(self):
        for name in self.names:
            self.handles[0].scope(name, ALL_ROLES).clear()

    def forget(self, tenant, key):
        del self.model[tenant][key]
        self.revoked.pop((tenant, key), None)

    @initialize(
        start=st.lists(
            st.dictionaries(st.sampled_from(IDS), sources, min_size=5), min_size=3, max_size=3
        )
    )
    def fill(self, start):
        self.model = copy.deepcopy(start)
        for name, documents in zip(self.names, start, strict=True):
            self.handles[0].scope(name, ALL_ROLES).upsert(self.listed(documents))

    @invariant()
    def the_index_equals_the_dict(self):
        for name, documents in zip(self.names, self.model, strict=True):
            stored = self.handles[-1].scope(name, ALL_ROLES).scan()
            assert {record.id: record.source for record in stored} == documents

    def scope(self, rights):
        index = self.handles[0]
        shared = [
            self.names[other] if roles is None else index.scope(self.names[other], roles)
            for other, roles in rights.shared.items()
        ]
        scope = index.scope(self.names[rights.tenant], rights.roles, rights.pinned, shared=shared)
        return scope.narrow(read_only=rights.read_only).narrow()

    def selected(self, rights, filter=None, keys=None, *, own=False):
        """By (id, tenant's number), in the order of `scan`."""
        tenants = {rights.tenant: rights.roles, **({} if own else rights.shared)}
        found = {
            (key, tenant): source
            for tenant, roles in tenants.items()
            for key, source in self.model[tenant].items()
            if allows(roles or (), source) and passes(rights.pinned, key, source)
            if passes(filter, key, source) and (keys is None or key in keys)
        }
        return dict(sorted(found.items()))

    def named(self, rights, found):
        """The ids that the stores give."""
        return [key if at == rights.tenant else f"{self.names[at]}::{key}" for key, at in found]

    def ambiguous(self, rights, filter=None):
        """A bound that has to be refused has tests of its own."""
        everything = [source for documents in self.model for source in documents.values()]
        return reference.refusable([rights.pinned, filter], everything)

    def listed(self, documents):
        return [{"_id": key, **copy.deepcopy(source)} for key, source in documents.items()]

    def write(self, rights, documents, filter=None, formerly=()):
        """Write to the dict up to the first refusal. Returns whether there was none."""
        own = self.model[rights.tenant]

        def sees(key, source):
            return allows(rights.roles, source) and passes(rights.pinned, key, source)

        for key, source in copy.deepcopy(documents).items():
            earlier = [key] if key in own else dict(formerly).get(key, [])
            revoked = {role for at in earlier for role in self.revoked.get((rights.tenant, at), ())}
            restricted = [own[at] for at in earlier if "allowed_roles" in own[at]]
            if revoked & set(roles_of(source)):
                source["allowed_roles"] = [it for it in roles_of(source) if it not in revoked]
            elif "allowed_roles" not in source and restricted:
                common = sorted(set.intersection(*(set(roles_of(it)) for it in restricted)))
                source["allowed_roles"] = own[key]["allowed_roles"] if key in own else common
            if rights.read_only or not sees(key, source) or not passes(filter, key, source):
                return False
            if key in own and not sees(key, own[key]):
                return False
            own[key], self.revoked[rights.tenant, key] = source, revoked
        return not rights.read_only

    @rule(tenant=st.integers(0, 1), door=doors, key=st.sampled_from(IDS))
    def take_a_copy(self, tenant, door, key):
        if key in self.model[tenant]:
            storing = copy_of(door, self.handles[0].scope(self.names[tenant], ALL_ROLES), key)
            self.copies.append((tenant, key, copy.deepcopy(self.model[tenant][key]), storing))

    @rule()
    def store_the_copies(self):
        for tenant, key, source, storing in self.copies:
            self.write(Rights(tenant, ALL_ROLES, None, {}, False), {key: source})
            storing(self.handles[0].scope(self.names[tenant], ALL_ROLES))

    @rule(tenant=st.integers(0, 1), door=doors, roles=st.none() | role_lists, keys=id_lists)
    def set_roles(self, tenant, door, roles, keys):
        """The copies that are taken first are stale from then on."""
        for key in keys[:2]:
            self.take_a_copy(tenant, door, key)
        change = (
            {"unset": ["allowed_roles"]} if roles is None else {"set": {"allowed_roles": roles}}
        )
        through(door, self.handles[0].scope(self.names[tenant], ALL_ROLES)).update(keys, **change)
        for key in self.model[tenant].keys() & keys:
            source = {k: v for k, v in self.model[tenant][key].items() if k != "allowed_roles"}
            self.updated(tenant, key, source | change.get("set", {}))

    @rule(tenant=st.integers(0, 1), door=doors, key=st.sampled_from(IDS), source=sources)
    def write_a_revoked_role(self, tenant, door, key, source):
        rights = Rights(tenant, ALL_ROLES, None, {}, False)
        documents = {key: source | {"allowed_roles": ROLES}}
        self.upsert(rights, door, documents)
        self.set_roles(tenant, door, ROLES[:1], [key])
        self.upsert(rights, door, documents)

    def updated(self, tenant, key, source):
        once_held = {*self.revoked.get((tenant, key), ()), *roles_of(self.model[tenant][key])}
        restricted = "allowed_roles" in source
        self.revoked[tenant, key] = once_held - {*roles_of(source)} if restricted else set()
        self.model[tenant][key] = source

    @rule(rights=rights, door=doors, documents=batches)
    def upsert(self, rights, door, documents):
        if self.ambiguous(rights) or reference.refusable(rights.pinned, documents.values()):
            return
        scope, parts = self.scope(rights), []
        for key, source in documents.items():
            metadata = {name: value for name, value in source.items() if name != "text"}
            parts.append((key, source["text"], metadata))
        with nullcontext() if self.write(rights, documents) else pytest.raises(ScopeError):
            if door == "langchain":
                LangChainStore(scope).add_documents(
                    [Document(t, id=k, metadata=m) for k, t, m in parts]
                )
            elif door == "llamaindex":
                LlamaIndexStore(scope).add(
                    [TextNode(id_=k, text=t, metadata=m) for k, t, m in parts]
                )
            else:
                assert scope.upsert(self.listed(documents)) == list(documents)

    @rule(rights=rights, door=doors, documents=batches, filter=filters, keeping=id_lists)
    def sync(self, rights, door, documents, filter, keeping):
        if self.ambiguous(rights, filter) or reference.refusable(
            [rights.pinned, filter], documents.values()
        ):
            return
        before = {
            key: source for (key, _), source in self.selected(rights, filter, own=True).items()
        }
        documents = {key: before[key] for key in keeping if key in before} | documents
        scope = through(door, self.scope(rights))
        if filter and is_constant(filter):
            with pytest.raises((ScopeError, FilterError)):
                scope.sync(self.listed(documents), filter=filter)
            return
        gone, renamed, unseen = before.keys() - documents.keys(), {}, set(before)
        for key, source in documents.items():
            unseen.discard(key)
            same = [at for at, old in before.items() if old["text"] == source["text"]]
            if key not in before and unseen and same:
                renamed[key] = [at for at in same if at in gone]
        ordered = dict(sorted(documents.items(), key=lambda pair: pair[0] in renamed))
        if not self.write(rights, ordered, filter, renamed):
            with pytest.raises(ScopeError):
                scope.sync(self.listed(documents), filter=filter)
            return
        report = scope.sync(self.listed(documents), filter=filter)
        assert (report.stored + report.unchanged, report.deleted) == (len(documents), len(gone))
        assert scope.sync(self.listed(documents), filter=filter) == SyncReport(0, len(documents), 0)
        for key in gone:
            self.forget(rights.tenant, key)

    @rule(rights=rights, door=doors, keys=st.none() | id_lists, filter=st.none() | filters)
    def delete(self, rights, door, keys, filter):
        if self.ambiguous(rights, filter):
            return
        scope, gone = self.scope(rights), self.selected(rights, filter, keys, own=True)
        refused = rights.read_only or (keys is None and is_constant(filter))
        with pytest.raises((ScopeError, FilterError)) if refused else nullcontext():
            if door == "langchain":
                LangChainStore(scope).delete(keys, filter=filter)
            elif door == "llamaindex":
                LlamaIndexStore(scope).delete_nodes(keys, filter)
            else:
                assert scope.delete(keys, filter) == len(gone)
            for key, tenant in gone:
                self.forget(tenant, key)

    @rule(rights=rights.filter(lambda rights: rights.pinned), door=doors)
    def clear(self, rights, door):
        if self.ambiguous(rights):
            return
        scope, gone = self.scope(rights), self.selected(rights, own=True)
        with pytest.raises(ScopeError) if rights.read_only else nullcontext():
            (LlamaIndexStore(scope) if door == "llamaindex" else scope).clear()
            for key, tenant in gone:
                self.forget(tenant, key)

    @rule(
        rights=rights,
        door=doors,
        keys=st.none() | id_lists,
        filter=st.none() | filters,
        operation=st.sampled_from(["set", "unset", "add", "remove"]),
        role=st.sampled_from(ROLES),
        number=st.integers(0, 3),
    )
    def update(self, rights, door, keys, filter, operation, role, number):
        if self.ambiguous(rights, filter):
            return
        chosen = copy.deepcopy(self.selected(rights, filter, keys, own=True))
        for source in chosen.values():
            held = roles_of(source)
            if operation == "set":
                source["n"] = number
            elif operation == "unset":
                source.pop("n", None)
            elif operation == "add" and role not in held:
                source["allowed_roles"] = [*held, role]
            elif operation == "remove" and role in held:
                source["allowed_roles"] = [other for other in held if other != role]
        change = {"set": {"n": number}, "unset": ["n"]}.get(operation, {"allowed_roles": [role]})
        readable = all(
            allows(rights.roles, source) and passes(rights.pinned, key, source)
            for (key, _), source in chosen.items()
        )
        refused = rights.read_only or not readable or (keys is None and is_constant(filter))
        with pytest.raises((ScopeError, FilterError)) if refused else nullcontext():
            scope = through(door, self.scope(rights))
            assert scope.update(keys, filter, **{operation: change}) == len(chosen)
            for (key, tenant), source in chosen.items():
                self.updated(tenant, key, source)

    @rule(rights=rights, filter=st.none() | filters, keys=id_lists, offset=st.integers(0, 3))
    def read(self, rights, filter, keys, offset):
        if self.ambiguous(rights, filter):
            return
        scope, expected = self.scope(rights), self.selected(rights, filter)
        listing = [(key, source) for (key, _), source in expected.items()]
        assert [(record.id, record.source) for record in scope.scan(filter)] == listing
        assert scope.count(filter) == len(listing)
        assert scope.facets("n", filter) == Counter(s["n"] for _, s in listing if "n" in s)
        listing.sort(key=lambda entry: -entry[1].get("n", -1))
        page = scope.scan(filter, order_by="-n", offset=offset, limit=3)
        assert [(record.id, record.source) for record in page] == listing[offset : offset + 3]

        first = {key: source for (key, _), source in reversed(self.selected(rights).items())}
        wanted = [key for key in dict.fromkeys(keys) if key in first]
        assert [(r.id, r.source) for r in scope.get(keys)] == [(key, first[key]) for key in wanted]
        own = [key for key in wanted if (key, rights.tenant) in self.selected(rights)]
        assert ids(LangChainStore(scope).get_by_ids(own)) == own
        nodes = LlamaIndexStore(scope).get_nodes(filters=filter)
        assert [node.node_id for node in nodes] == self.named(rights, expected)
        stores, paging = (LangChainStore(scope), LlamaIndexStore(scope)), {"offset": offset}
        assert ids(stores[0].scan(filter, **paging)) == self.named(rights, expected)[offset:]
        assert stores[1].get_nodes(filters=filter, **paging) == nodes[offset:]
        assert [store.facets("n", filter) for store in stores] == [scope.facets("n", filter)] * 2

    @rule(rights=rights, filter=st.none() | filters, plan=st.sampled_from(["exact", "chroma"]))
    def search(self, rights, filter, plan):
        if self.ambiguous(rights, filter):
            return
        scope, selected = self.scope(rights), self.selected(rights, filter)
        expected = {key: source for key, source in selected.items() if source["text"]}

        def found(**options):
            hits = scope.search("owl", 30, filter=filter, plan=plan, **options)
            return sorted(((hit.id, self.names.index(hit.tenant)), hit.source) for hit in hits)

        assert found() == found(mode="semantic", context=1) == list(expected.items())
        assert found(mode="keyword") == [
            pair for pair in expected.items() if "owl" in pair[1]["text"]
        ]
        groups = [source.get("n") for _, source in found(group_by="n")]
        assert Counter(groups) == Counter({source.get("n") for source in expected.values()})
        passages = LangChainStore(scope).as_retriever(k=90, filter=filter).invoke("owl")
        assert set(ids(passages)) == set(self.named(rights, expected))
        nodes = (
            LlamaIndexStore(scope).as_retriever(similarity_top_k=30, filter=filter).retrieve("owl")
        )
        assert {node.node_id for node in nodes} == set(self.named(rights, expected))

    @rule(
        rights=rights,
        mode=st.sampled_from(["hybrid", "keyword", "semantic"]),
        unit=st.sampled_from(["document", "passage"]),
        fusion=st.sampled_from([None, None, "rrf"]),
    )
    def a_scope_is_the_whole_world(self, rights, mode, unit, fusion):
        """Every field of every hit, and each correction, is that of an index of nothing else."""
        if self.ambiguous(rights):
            return
        visible = self.selected(rights)
        for tenant, name in enumerate(self.names):
            own = {key: source for (key, at), source in visible.items() if at == tenant}
            self.alone.scope(name, ALL_ROLES).clear()
            self.alone.scope(name, ALL_ROLES).upsert(self.listed(own))
        shared = [self.alone.scope(self.names[other], ALL_ROLES) for other in rights.shared]
        alone = self.alone.scope(self.names[rights.tenant], ALL_ROLES, shared=shared)
        got, expected = (
            scope.explain("owl waranty", 90, mode=mode, unit=unit, fusion=fusion)
            for scope in (self.scope(rights), alone)
        )
        assert (got.query, got.matching) == (expected.query, expected.matching)
        for hit, other in zip(got.hits, expected.hits, strict=True):
            numbers = ("score", "scores", "relevance")
            close = {name: pytest.approx(vars(other)[name], abs=1e-4) for name in numbers}
            (own,) = self.scope(rights).within(hit.tenant).get([hit.id])
            assert vars(hit) == vars(other) | close | {"attachment": own.attachment}

    @rule(rights=rights, clause=reference.clauses, other=reference.clauses, start=st.integers(0, 3))
    def query(self, rights, clause, other, start):
        if self.ambiguous(rights):
            return
        scope, expected = self.scope(rights), self.selected(rights, clause)

        def found(query, **body):
            hits = scope.query({"query": query, "size": 30, **body})
            return [((hit.id, self.names.index(hit.tenant)), hit.source) for hit in hits]

        neural = {"neural": {"text": {"query_text": "owl", "k": 30, "filter": clause}}}
        assert found({"bool": {"filter": clause}}) == list(expected.items())
        assert sorted(found(clause)) == list(expected.items())
        expected = {key: source for key, source in expected.items() if source["text"]}
        assert sorted(found(neural)) == list(expected.items())
        hybrid = {"hybrid": {"queries": [neural, other]}}
        ranking = found(hybrid)
        assert dict(ranking) == expected | self.selected(rights, other)
        assert found(hybrid, size=2, **{"from": start}) == ranking[start : start + 2]
        groups = [source.get("n") for _, source in found(hybrid, collapse={"field": "n"})]
        assert groups == list(dict.fromkeys(source.get("n") for _, source in ranking))

    @rule(chore=st.sampled_from(["reopen", "drop", "remap", "swap", "swap"]))
    def operate(self, chore):
        if chore == "reopen":
            self.handles.pop().close()
            self.handles.append(self.reopen())
        elif chore == "drop":
            assert self.handles[0].drop_tenant(self.names[2]) == len(self.model[2])
            self.model[2] = {}
        elif chore == "remap":
            current = self.handles[0].mapping["properties"]["text"]["model_id"]
            mapping = field(chunking=PARAGRAPHS, model_id="twin" if current == "words" else "words")
            mapping["properties"]["note"] = {"type": "text", "index": False}
            self.handles[0].update_mapping(mapping)
        else:
            self.handles.reverse()


def test_the_index_agrees_with_a_dict(open_index, monkeypatch):
    # So few documents would otherwise never reach a file.
    monkeypatch.setattr("semantic_retriever.segments.store.TAIL", 4)
    mapping, models = field(chunking=PARAGRAPHS), {"twin": WordEncoder()}
    reopen, runs = partial(open_index, None, models=models), count()
    handles = [open_index(mapping, models=models), reopen()]
    alone = SemanticIndex(None, mapping, models={"words": WordEncoder()}, chroma=False)
    run_state_machine_as_test(
        lambda: Machine(handles, reopen, alone, next(runs)),
        settings=settings(max_examples=30, stateful_step_count=30),
    )
    assert handles[0].check().ok
