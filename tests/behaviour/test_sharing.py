"""Scopes that read other tenants too, and scopes that only read."""

import copy

import pytest

from semantic_retriever import ALL_ROLES, ScopeError, SyncReport
from tests.fakes import ids


@pytest.fixture
def index(index):
    index.upsert(
        {"_id": name, "tenant_id": tenant, "text": f"refund {tenant} {name}", **metadata}
        for tenant, name, metadata in [
            ("acme", "faq", {"lang": "en"}),
            ("acme", "limits", {"allowed_roles": ["agent"]}),
            ("help", "faq", {"lang": "ko"}),
            ("help", "guide", {"lang": "en"}),
            ("help", "draft", {"allowed_roles": ["agent"]}),
            ("globex", "faq", {}),
        ]
    )
    return index


def found(scope, **options):
    return sorted(f"{hit.tenant}/{hit.id}" for hit in scope.search("refund", **options))


def everything(index):
    return {tenant: list(index.scope(tenant, ALL_ROLES).scan()) for tenant in index.tenants()}


def test_a_shared_name_gives_that_tenants_open_documents(index, plan):
    index.optimize()
    for roles in (["agent"], ALL_ROLES):
        scope = index.scope("acme", roles, shared=["help"])
        assert found(scope, plan=plan) == ["acme/faq", "acme/limits", "help/faq", "help/guide"]
        assert found(scope, plan=plan, filter={"tenant_id": "globex"}) == []
    assert ids(scope.scan()) == ["faq", "faq", "guide", "limits"]
    assert (scope.count(), scope.facets("tenant_id")) == (4, {"acme": 2, "help": 2})
    records = scope.get(["guide", "draft", "faq"])
    assert [record.source["text"] for record in records] == ["refund help guide", "refund acme faq"]


def test_a_shared_scope_brings_its_own_roles_and_filter(index):
    editor = index.scope("help", ["agent"], {"lang": {"$ne": "ko"}})
    scope = index.scope("acme", shared=[editor])
    assert found(scope) == ["acme/faq", "help/draft", "help/guide"]
    assert found(scope.narrow(filter={"lang": "en"})) == ["acme/faq", "help/guide"]


def test_a_hidden_document_does_not_shadow_a_shared_one(index):
    index.scope("acme", ALL_ROLES).update(["faq"], set={"allowed_roles": []})
    (record,) = index.scope("acme", shared=["help"]).get(["faq"])
    assert record.source["tenant_id"] == "help"


def test_a_change_to_a_shared_tenant_shows_at_once(index):
    scope = index.scope("new", shared=["help", "unknown"])
    assert found(scope) == ["help/faq", "help/guide"]
    index.scope("help", ALL_ROLES).update(["faq"], set={"allowed_roles": ["agent"]})
    assert found(scope) == ["help/guide"]
    index.scope("help").clear()
    assert (found(scope), scope.count(), scope.facets("lang")) == ([], 0, {})


def test_writes_touch_the_own_tenant_alone(index):
    before = everything(index)
    scope = index.scope("acme", ALL_ROLES, shared=[index.scope("help", ALL_ROLES)])
    assert scope.update(filter={"lang": "en"}, set={"seen": True}) == 1
    assert scope.delete(["guide"]) == scope.delete(filter={"tenant_id": "help"}) == 0
    with pytest.raises(ScopeError, match="tenant_id"):
        scope.upsert(scope.get(["guide"]))
    assert scope.sync([{"_id": "guide", "text": "ours"}], filter={}) == SyncReport(1, 0, 2)
    assert scope.clear() == 1
    assert everything(index) == {"globex": before["globex"], "help": before["help"]}


def test_a_shared_document_is_not_written_back_as_an_own_one(index):
    index.scope("partner").upsert([{"_id": "deal", "text": "theirs"}])
    scope = index.scope("new", shared=["partner"])
    scope.upsert([{"_id": "deal", "text": "ours"}])
    with pytest.raises(ScopeError, match="shared tenant 'partner'"):
        scope.upsert(scope.scan())
    assert [record.source for record in index.scope("new").scan()] == [{"text": "ours"}]


def test_what_cannot_be_shared(index, open_index, tmp_path):
    other = open_index(path=tmp_path / "other", database_url=None, chroma=None)
    for shared in (None, [""], [None], [other.scope("help")], [index.scope("acme", ALL_ROLES)]):
        with pytest.raises(ScopeError):
            index.scope("acme", shared=shared)
    assert found(index.scope("acme", shared=[])) == found(index.scope("acme", shared=["acme"]))


def test_a_read_only_scope_refuses_every_change_for_good(index):
    before, writable = everything(index), index.scope("acme", ["agent"], shared=["help"])
    reader = writable.narrow(read_only=True)
    assert found(reader) == found(writable)
    for scope in (reader, reader.narrow(roles=[], read_only=False), copy.deepcopy(reader)):
        for call, arguments in [
            (scope.upsert, {"documents": [{"_id": "new", "text": "x"}]}),
            (scope.upsert, {"documents": []}),
            (scope.update, {"ids": ["faq"], "set": {"n": 1}}),
            (scope.sync, {"documents": [], "filter": {}}),
            (scope.delete, {"ids": ["faq"]}),
            (scope.clear, {}),
        ]:
            with pytest.raises(ScopeError, match="read-only"):
                call(**arguments)
    assert everything(index) == before
    assert writable.delete(["faq"]) == 1


def test_within_gives_one_tenant_of_a_scope_and_no_other(index):
    index.upsert({"_id": "faq", "tenant_id": name, "text": name} for name in ("a", "b", "c"))
    scope = index.scope("a", shared=["b"])
    for name in ("a", "b"):
        assert [record.source["text"] for record in scope.within(name).scan()] == [name]
        assert scope.within(name).read_only == (name == "b")
    with pytest.raises(ScopeError, match="does not read"):
        scope.within("c")


def test_a_tenant_whose_nearest_passages_are_hidden_is_still_searched(index, plan):
    own, other = index.scope("crowded", ALL_ROLES), index.scope("far")
    own.upsert({"_id": n, "text": "owl", "allowed_roles": []} for n in range(310))
    own.upsert([{"_id": "open", "text": "owl fox"}])
    other.upsert({"_id": n, "text": f"owl fox cat w{n}"} for n in range(20))
    index.optimize()
    scope = index.scope("crowded", shared=["far"])
    assert ids(scope.search("owl", 1, mode="semantic", plan=plan)) == ["open"]
