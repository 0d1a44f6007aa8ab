"""An update is laid over a document's row. Nothing that reads or writes may notice that."""

import random

import pytest

from semantic_retriever import ALL_ROLES, DocumentError, Record
from semantic_retriever.ledger import Reader
from tests.fakes import ids


@pytest.fixture
def admin(index):
    return index.scope("acme", ALL_ROLES)


def test_many_updates_add_up_for_every_reader(open_index, index, admin):
    """One handle follows each step, one looks now and then, and one opens only at the end."""
    draw, keys = random.Random(0), ["a", "b", "c.d", "c.e"]
    model = {str(n): {"text": f"note{n}", "a": n % 3, "c": {"d": 0}} for n in range(300)}
    admin.upsert({"_id": name, **source} for name, source in model.items())
    late = open_index(None).scope("acme")

    def assert_agrees(scope):
        assert {record.id: record.source for record in scope.scan()} == model
        for key in keys:
            held = [holder(source, key).get(key[-1]) for source in model.values()]
            assert scope.facets(key) == {n: held.count(n) for n in range(3) if n in held}

    def holder(source, key):
        return source["c"] if "." in key else source

    for step in range(40):
        chosen = draw.sample(sorted(model), draw.choice([1, 5, 200]))
        key, value = draw.choice(keys), draw.randrange(4)
        admin.update(chosen, **({"unset": [key]} if value == 3 else {"set": {key: value}}))
        for name in chosen:
            holder(model[name], key).pop(key[-1], None)
            holder(model[name], key).update({} if value == 3 else {key[-1]: value})
        admin.delete(chosen[:1])
        del model[chosen[0]]
        if step % 13 == 12:
            index.repair()
        assert_agrees(late if step % 7 == 0 else admin)
    assert_agrees(open_index(None).scope("acme"))
    assert index.check().ok


def test_a_new_version_forgets_the_edits_of_the_old_one(admin):
    admin.upsert([{"_id": name, "text": "refund", "team": "billing"} for name in "ab"])
    admin.update(["a", "b"], set={"team": "tax", "seen": True})
    admin.upsert([{"_id": "a", "text": "refund", "team": "billing"}])
    assert [r.source.get("seen") for r in admin.get(["a", "b"])] == [None, True]
    assert admin.facets("team") == {"billing": 1, "tax": 1}


def test_sync_compares_with_what_an_update_has_made(admin):
    document = {"_id": "a", "text": "refund", "team": "billing"}
    admin.upsert([document])
    admin.update(["a"], set={"team": "payroll"})
    assert admin.sync([document | {"team": "payroll"}], filter={}).unchanged == 1
    assert admin.sync([document], filter={}).stored == 1
    assert admin.facets("team") == {"billing": 1}


def test_an_update_of_searched_text_keeps_earlier_edits(index, admin):
    index.update_mapping({"properties": {"title": {"type": "text"}}})
    admin.upsert([{"_id": "a", "text": "refund", "team": "x", "allowed_roles": ["lead", "temp"]}])
    admin.update(["a"], unset=["team"], remove={"allowed_roles": "temp"})
    admin.update(["a"], set={"title": "Levies"})
    (hit,) = admin.search("levies", mode="keyword")
    assert hit.source == {"text": "refund", "allowed_roles": ["lead"], "title": "Levies"}
    admin.upsert([{"_id": "a", "text": "refund", "allowed_roles": ["lead", "temp"]}])
    assert index.scope("acme", ["temp"]).count() == 0


def test_small_updates_cannot_add_up_beyond_the_limit(admin):
    admin.upsert([{"_id": "a", "text": "refund", "first": "x" * 400_000}])
    admin.update(["a"], set={"second": "x" * 400_000})
    with pytest.raises(DocumentError, match="metadata is larger"):
        admin.update(["a"], set={"third": "x" * 400_000})
    assert admin.update(["a"], set={"third": "x" * 400_000}, unset=["first"]) == 1


@pytest.mark.parametrize("folded", [False, True])
def test_a_loose_part_follows_its_whole_only_while_an_update_restricts_it(index, admin, folded):
    def add(name):
        if folded:
            index.repair()
        admin.upsert([Record(name, {"text": name}, whole="source", loose=True)])
        return name in ids(index.scope("acme").scan())

    assert add("first")
    admin.update(["first"], set={"allowed_roles": ["lead"]})
    admin.update(["first"], set={"seen": True})
    assert not add("second")
    admin.update(["first", "second"], unset=["allowed_roles"])
    assert add("third")


def test_an_update_between_two_batches_holds_for_the_later_parts(index, admin, monkeypatch):
    monkeypatch.setattr("semantic_retriever.ingest.store._BATCH_DOCUMENTS", 1)
    admin.upsert([Record("old", {"text": "one"}, whole="file")])

    def parts():
        yield Record("early", {"text": "two"}, whole="file")
        yield Record("unrelated", {"text": "three"})
        admin.update(["old", "early"], set={"allowed_roles": ["lead"]})
        yield Record("late", {"text": "four"}, whole="file")

    admin.upsert(parts())
    assert ids(index.scope("acme").scan()) == ["unrelated"]


def test_edits_that_nobody_uses_give_their_space_back(index, admin):
    admin.upsert({"_id": n, "text": "note", "tags": [n]} for n in range(600))
    for tag in "abcd":
        admin.update(filter={"text": "note"}, add={"tags": tag})
    assert index._engine.ledger.read(Reader.waste)[0] <= 1000
    assert admin.get([7])[0].source["tags"] == [7, *"abcd"]


def test_usage_counts_a_document_as_it_is_now(index, admin):
    admin.upsert([{"_id": "a", "text": "refund", "notes": "x" * 5000}])
    before = index.usage("acme").bytes
    for letter in "yz":
        admin.update(["a"], set={"notes": letter * 4000})
        assert index.usage("acme").bytes == before - 1000
        index.repair()
        assert index.usage("acme").bytes == before - 1000
