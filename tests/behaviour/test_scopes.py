import copy
import pickle
from types import SimpleNamespace

import pytest

from semantic_retriever import ALL_ROLES, DocumentError, FilterError, ScopeError
from tests.fakes import ids


@pytest.fixture
def index(index):
    acme = {"tenant_id": "acme", "text": "refund policy"}
    index.upsert(
        [
            {"_id": "open", **acme, "lang": "en"},
            {"_id": "agents", **acme, "allowed_roles": ["agent", "lead"], "lang": "ko"},
            {"_id": "admins", **acme, "allowed_roles": "admin"},
            {"_id": "nobody", **acme, "allowed_roles": []},
            {"_id": "open", "tenant_id": "globex", "text": "refund secrets"},
        ]
    )
    return index


EVERY_ID = ["admins", "agents", "nobody", "open"]


def test_every_read_shows_what_the_roles_may_see(index, plan):
    for roles, visible in [
        ((), ["open"]),
        (["agent"], ["agents", "open"]),
        ("admin", ["admins", "open"]),
        (["a", "ALL_ROLES", "*"], ["open"]),
        (ALL_ROLES, EVERY_ID),
    ]:
        scope = index.scope("acme", roles)
        for mode in ("hybrid", "semantic", "keyword"):
            assert ids(scope.search("refund secrets", mode=mode, plan=plan)) == visible
        assert ids(scope.get(EVERY_ID)) == ids(scope.scan()) == visible
        assert scope.count() == len(visible)


def test_no_filter_widens_a_scope(index, plan):
    scope = index.scope("acme", ["agent"], filter={"lang": "en"})
    widening = {"$or": [{"tenant_id": "globex"}, {"allowed_roles": "admin"}, {"lang": "ko"}]}
    assert scope.search("refund", filter=widening, plan=plan) == []
    assert ids(scope.search("refund", filter={"$not": {"x": 1}}, plan=plan)) == ["open"]
    assert scope.delete(filter=widening) == 0


def test_a_scope_only_narrows_and_copies_stay_as_narrow(index):
    roles, pinned = ["agent", "admin"], {"lang": {"$in": ["ko"]}}
    scope = index.scope("acme", roles, pinned)
    pinned["lang"]["$in"].append("en")
    assert ids(copy.deepcopy(scope).scan()) == ["agents"]
    assert scope.narrow(roles=["admin"]).count() == scope.narrow(filter={"lang": "en"}).count() == 0
    for wider in (["lead"], ALL_ROLES):
        with pytest.raises(ScopeError, match="only narrow"):
            scope.narrow(roles=wider)
    with pytest.raises(AttributeError):
        scope.tenant = "globex"
    with pytest.raises(TypeError):
        pickle.dumps(scope)


def test_a_missing_tenant_or_role_fails_closed(index):
    for arguments in [
        (),
        (None,),
        ("",),
        (" ",),
        (7.0,),
        (True,),
        ("acme", None),
        ("acme", [None]),
    ]:
        with pytest.raises(ScopeError):
            index.scope(*arguments)
    with pytest.raises(ScopeError, match="name the tenant"):
        index.upsert([{"_id": "x", "text": "whose?"}])
    for bad in [{"tenant_id": None}, {"allowed_roles": None}, {"allowed_roles": [["agent"]]}]:
        with pytest.raises(DocumentError, match=next(iter(bad))):
            index.upsert([{"_id": "x", "tenant_id": "acme", **bad}])
    assert index.tenants() == ["acme", "globex"]


def test_the_default_tenant_serves_until_there_is_another(open_index):
    index = open_index()
    index.upsert([{"_id": "a", "text": "one"}])
    implicit = index.scope()
    assert implicit.count() == 1
    index.scope("acme").upsert([{"_id": "a", "text": "two"}])
    with pytest.raises(ScopeError):
        implicit.search("one")
    assert index.scope("default").get(["a"])[0].source == {"text": "one"}


def test_a_scope_writes_only_what_it_can_read(index):
    scope = index.scope("acme", ["agent"], filter={"draft": {"$ne": True}})
    for bad in [
        {"tenant_id": "globex"},
        {"allowed_roles": ["admin"]},
        {"draft": True},
        {"_id": "admins"},
    ]:
        with pytest.raises(ScopeError) as refusal:
            scope.upsert([{"_id": "fine", "text": "x"}, {"_id": "bad", "text": "x", **bad}])
        assert refusal.value.stored == ["fine"]
    everything = index.scope("acme", ALL_ROLES)
    assert everything.get(["admins"])[0].source["text"] == "refund policy"
    assert everything.count() == 5


def test_a_scope_deletes_only_what_it_can_see(index):
    scope = index.scope("acme", ["agent"])
    assert scope.delete([]) == scope.delete(["admins", "unknown"]) == 0
    assert scope.delete(["open"], filter={"lang": "ko"}) == 0
    for no_condition in (None, {}, {"$and": []}, {"must": []}, {"tags": {"$nin": []}}):
        with pytest.raises(FilterError, match="clear"):
            scope.delete(filter=no_condition)
    with pytest.raises(DocumentError):
        scope.delete("open")
    assert scope.delete(["open", "open"]) == scope.clear() == 1
    assert ids(index.scope("acme", ALL_ROLES).scan()) == ["admins", "nobody"]
    assert index.scope("globex").count() == 1


def test_revoked_access_ends_at_once(index, plan):
    scope = index.scope("acme")
    assert ids(scope.search("refund", plan=plan)) == ["open"]
    index.upsert([{"_id": "open", "tenant_id": "acme", "text": "refund", "allowed_roles": ["x"]}])
    assert scope.search("refund", plan=plan) == []


@pytest.mark.parametrize("nothing", [{"_id": {"$in": []}}, {"$or": []}, {"$not": {}}])
def test_a_filter_that_can_never_hold_matches_nothing(index, nothing):
    for roles in ((), ["agent"], ALL_ROLES):
        scope = index.scope("acme", roles)
        pinned = scope.narrow(filter=nothing)
        assert scope.search("refund", filter=nothing) == pinned.search("refund") == []
        assert list(scope.scan(nothing)) == list(pinned.scan()) == pinned.get(EVERY_ID) == []
        assert scope.count(nothing) == pinned.count() == 0
        assert scope.delete(filter=nothing) == scope.delete(EVERY_ID, nothing) == 0
        assert pinned.clear() == 0
    assert ids(index.scope("acme", ALL_ROLES).scan()) == EVERY_ID


@pytest.mark.parametrize(
    ("misspelt", "meant"),
    [
        ({"allowedRoles": ["x"]}, "allowed_roles"),
        ({"Allowed_Roles": ["x"]}, "allowed_roles"),
        ({"allowed_role": "x"}, "allowed_roles"),
        ({"allowed roles ": "x"}, "allowed_roles"),
        ({"metadata": {"allowed_roles": ["x"]}}, "allowed_roles"),
        ({"metadata.allowed_roles": ["x"]}, "allowed_roles"),
        ({"acl": [{"allowed-roles": []}]}, "allowed_roles"),
        ({"tenantId": "acme"}, "tenant_id"),
        ({"TENANT_IDS": ["acme"]}, "tenant_id"),
        ({"metadata": {"tenant_id": "acme"}}, "tenant_id"),
    ],
)
def test_a_key_that_only_looks_like_an_access_key_is_refused(open_index, misspelt, meant):
    index, document = open_index(), {"_id": "a", "text": "x", **misspelt}
    for door in (index, index.scope()):
        with pytest.raises(DocumentError, match=f"the key for that is '{meant}'"):
            door.upsert([document])
    assert index.upsert([document | {meant: "default"}]) == ["a"]


def test_a_lookalike_is_metadata_where_the_scope_or_the_mapping_settles_it(open_index):
    index = open_index({"properties": {"text": {"type": "text"}, "allowedRoles": {"type": "text"}}})
    acme = index.scope("acme")
    acme.upsert([{"_id": "a", "tenantId": "t-17", "allowedRoles": "x", "roles": ["x"]}])
    assert acme.count({"tenantId": "t-17"}) == 1
    with pytest.raises(DocumentError, match="allowed_roles"):
        acme.upsert([{"_id": "a", "AllowedRoles": "x"}])


def test_a_record_says_which_tenant_it_was_read_from(index):
    index.scope("help").upsert([{"_id": "faq", "text": "red"}, {"_id": "tour", "text": "blue"}])
    new = index.scope("new", shared=["help"])
    new.upsert([{"_id": "faq", "text": "red"}])
    assert [record.tenant for record in new.get(["faq", "tour"])] == ["new", "help"]
    assert [record.tenant for record in new.scan()] == ["new", "help", "help"]


def test_narrowing_cannot_add_a_role_beside_one_that_is_held(index):
    with pytest.raises(ScopeError, match="only narrow"):
        index.scope("acme", ["agent"]).narrow(roles=["agent", "admin"])


def test_every_pinned_filter_holds_for_a_single_document(index):
    scope = index.scope("acme", ALL_ROLES, {"lang": "en"}).narrow(filter={"text": {"$ne": None}})
    assert ids(scope.get(EVERY_ID)) == ["open"]
    with pytest.raises(ScopeError):
        scope.upsert([{"_id": "new", "text": "x", "lang": "ko"}])


def test_changes_stay_exact_while_the_clock_stands_still(open_index, monkeypatch):
    """Versions then rise by one, and different tenants use the same serials."""
    monkeypatch.setattr("semantic_retriever.ledger.writer.time", SimpleNamespace(time_ns=lambda: 0))
    index = open_index()
    index.scope("own").upsert([{"_id": "a", "text": "x"}, {"_id": "b", "text": "x"}])
    index.scope("help").upsert([{"_id": "c", "text": "x", "old": True}])
    scope = index.scope("own", shared=["help"])
    assert (scope.delete(filter={"old": True}), scope.count()) == (0, 3)
    assert (scope.delete(["a"]), scope.count()) == (1, 2)
