import pytest

from semantic_retriever import ALL_ROLES, DocumentError, FilterError, Record, ScopeError
from tests.fakes import ids

MAPPING = {
    "properties": {
        "text": {"type": "semantic", "model_id": "words"},
        "page": {"properties": {"body": {"type": "semantic", "model_id": "words"}}},
        "title": {"type": "text"},
        "year": {"type": "integer"},
    }
}


@pytest.fixture
def index(open_index):
    index = open_index(MAPPING)
    index.scope("acme", ALL_ROLES).upsert(
        [
            Record("a", {"text": "refund", "team": "billing", "tags": ["x"]}, "parent", {"k": 1}),
            {"_id": "b", "text": "shipping", "team": "sales"},
            {"_id": "c", "text": "refund limit", "team": "billing", "allowed_roles": ["temp"]},
        ]
    )
    index.scope("globex").upsert([{"_id": "a", "text": "refund", "team": "billing"}])
    return index


@pytest.fixture
def acme(index):
    return index.scope("acme", ALL_ROLES)


def test_metadata_changes_everywhere_with_no_model_call(index, acme, encoder, plan):
    (before,) = acme.search("refund", 1, mode="semantic")
    encoder.take_embedded()
    assert acme.update(filter={"team": "billing"}, set={"team": "tax", "title": "Levies"}) == 2
    assert encoder.take_embedded() == []
    index.optimize()
    first, second = acme.search("refund", filter={"team": "tax"}, mode="semantic", plan=plan)
    assert first.source == before.source | {"team": "tax", "title": "Levies"}
    assert (first.score, first.parent, first.attachment) == (before.score, "parent", {"k": 1})
    assert second.id == "c"
    assert sorted(ids(acme.search("levies", mode="keyword"))) == ["a", "c"]
    assert (acme.count({"team": "billing"}), index.scope("globex").count({"team": "tax"})) == (0, 0)


def test_each_kind_of_edit(acme):
    for before, edits, after in [
        ({"n": 1}, {"set": {"n": None, "m": (1, 2)}}, {"n": None, "m": [1, 2]}),
        ({"n": 1}, {"set": {"n": True}}, {"n": True}),
        ({"n": 1, "m": 2}, {"unset": ["n", "absent", "no.such.path"]}, {"m": 2}),
        ({"t": ["x"]}, {"add": {"t": ["y", "x", "y"], "u": "z"}}, {"t": ["x", "y"], "u": ["z"]}),
        ({"t": "x", "u": None}, {"add": {"t": "y", "u": 1}}, {"t": ["x", "y"], "u": [1]}),
        ({"t": [1, True, 1.0, "1"]}, {"remove": {"t": 1, "absent": 1}}, {"t": [True, "1"]}),
        ({"t": "x", "u": "y"}, {"remove": {"t": "x", "u": "x"}}, {"t": [], "u": "y"}),
        ({"t": [{"k": 1}, {"k": 2}]}, {"remove": {"t": [{"k": 1}]}}, {"t": [{"k": 2}]}),
        ({"t": ["old"]}, {"remove": {"t": "old"}, "add": {"t": "new"}}, {"t": ["new"]}),
        ({"a": {"b": 1}}, {"set": {"a.c.d": 2}}, {"a": {"b": 1, "c": {"d": 2}}}),
        ({"a": {"b": [1], "c": 2}}, {"add": {"a.b": 2}, "unset": "a.c"}, {"a": {"b": [1, 2]}}),
        ({"a.b": 1}, {"set": {"a.b": 2}}, {"a.b": 2}),
        ({"a": {"c": 1}, "a.b": {"d": 1}}, {"set": {"a.b.d": 2}}, {"a": {"c": 1}, "a.b": {"d": 2}}),
        ({"a.b": 1, "a": {"b": 2}}, {"unset": ["a.b"]}, {"a": {}}),
        ({"a": 5}, {"unset": ["a.b"], "remove": {"a.c": 1}}, {"a": 5}),
        ({"n": 1}, {"set": {}, "unset": [], "add": {"t": []}, "remove": {}}, {"n": 1}),
        ({}, {"add": {"a.b": []}}, {}),
    ]:
        acme.upsert([Record("doc", before)])
        assert acme.update(["doc"], **edits) == 1
        assert repr(acme.get(["doc"])[0].source) == repr(after), edits


def test_it_selects_as_delete_does(index):
    visitor, mark = index.scope("acme"), {"set": {"seen": True}}
    assert visitor.update([], **mark) == visitor.update(filter={"$or": []}, **mark) == 0
    assert visitor.update(["c", "missing"], **mark) == index.scope("new").update(["a"], **mark) == 0
    assert visitor.update(["a", "a", "b", "c"], {"team": "billing"}, **mark) == 1
    for filter in (None, {}, {"$and": []}):
        with pytest.raises(FilterError, match="needs ids or a condition"):
            visitor.update(filter=filter, **mark)
    assert ids(index.scope("acme", ALL_ROLES).scan({"seen": True})) == ["a"]
    assert index.tenants() == ["acme", "globex"]


def test_removing_the_last_role_closes_a_document(index, acme, plan):
    temp = index.scope("acme", ["temp"])
    index.optimize()
    assert "c" in ids(temp.search("refund limit", plan=plan))
    assert acme.update(["a", "c"], remove={"allowed_roles": ["temp"]}) == 2
    assert [record.source.get("allowed_roles") for record in acme.get(["a", "c"])] == [None, []]
    assert ids(temp.search("refund limit", plan=plan)) == ids(temp.scan()) == ["a", "b"]
    acme.update(["c"], unset=["allowed_roles"])
    assert index.scope("acme").count() == 3


def test_a_scope_cannot_update_a_document_out_of_its_sight(index, acme):
    before, temp = list(acme.scan()), index.scope("acme", ["temp"], {"team": "billing"})
    for edits in ({"remove": {"allowed_roles": "temp"}}, {"set": {"team": "sales"}}):
        with pytest.raises(ScopeError, match="Nothing was changed"):
            temp.update(["a", "c"], **edits)
    assert list(acme.scan()) == before


def test_a_refused_update_changes_nothing(acme):
    acme.update(["c"], set={"owner": "nobody", "acl": [{"user": "x"}]})
    before = list(acme.scan())
    for edits, cause in [
        ({}, "needs one of"),
        ({"set": {"tenant_id": "globex"}}, "tenant_id"),
        ({"unset": ["_id"]}, "_id"),
        ({"set": {"text": "new"}}, "semantic field"),
        ({"unset": ["page"]}, "semantic field"),
        ({"add": {"page.body": "more"}}, "semantic field"),
        ({"set": {"allowed_roles": None}}, "allowed_roles"),
        ({"add": {"allowed_roles": [7]}}, "allowed_roles"),
        ({"remove": {"allowedRoles": ["temp"]}}, "the key for that is 'allowed_roles'"),
        ({"set": {"metadata": {"allowed_roles": ["temp"]}}}, "controls no access"),
        ({"set": {"year": "soon"}}, "year"),
        ({"set": {"n": object()}}, "cannot be stored"),
        ({"set": {"n": 1}, "unset": ["n"]}, "two changes"),
        ({"set": {"by": {}, "by.name": "x"}}, "two changes"),
        ({"set": {"owner.name": "x"}}, "Document 'c' .* no single object"),
        ({"unset": ["acl.user"]}, "Document 'c' .* no single object"),
        ({"set": [("n", 1)]}, "takes a dict"),
        ({"unset": {"n": 1}}, "list of keys"),
        ({"unset": [""]}, "not a key"),
    ]:
        with pytest.raises(DocumentError, match=cause):
            acme.update(["a", "b", "c"], **edits)
    assert list(acme.scan()) == before
