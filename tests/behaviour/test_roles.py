"""Which roles a write gives. The stateful test has the two rules in every door."""

from unicodedata import normalize

import pytest

from semantic_retriever import ALL_ROLES, DocumentError, Record, ScopeError, SyncReport, read_files
from tests.fakes import WordEncoder, ids


@pytest.fixture
def admin(index):
    return index.scope("acme", ALL_ROLES)


def roles(scope):
    return {record.id: record.source.get("allowed_roles") for record in scope.scan()}


def rows(*texts, **metadata):
    return [
        Record(f"file#{n}", {"text": text, **metadata}, whole="file")
        for n, text in enumerate(texts)
    ]


def test_a_write_that_names_no_roles_keeps_the_stored_ones(index, admin):
    source = [{"_id": "a", "text": "salaries"}]
    admin.upsert(source)
    admin.update(["a"], set={"allowed_roles": ["hr"]})
    assert admin.sync(source, filter={}) == SyncReport(0, 1, 0)
    index.upsert([{"_id": "a", "tenant_id": "acme", "text": "new salaries"}])
    assert roles(admin) == {"a": ["hr"]}
    admin.update(["a"], unset=["allowed_roles"])
    admin.upsert(source)
    assert roles(admin) == {"a": None}


def test_the_rules_hold_between_two_entries_of_one_call(admin):
    admin.upsert([{"_id": "a", "text": "x", "allowed_roles": "hr"}, {"_id": "a", "text": "y"}])
    assert roles(admin) == {"a": "hr"}


def test_a_revoked_role_stays_away_until_update_gives_it_back(admin, caplog):
    admin.upsert([{"_id": "a", "text": "x", "allowed_roles": ["temp", "staff"]}])
    stale = admin.get(["a"])
    admin.update(["a"], remove={"allowed_roles": "temp"})
    for _ in range(2):
        admin.upsert(stale)
        assert roles(admin) == {"a": ["staff"]}
    assert "update() took away" in caplog.text
    admin.upsert([{"_id": "a", "text": "y", "allowed_roles": ["temp", "legal"]}])
    assert roles(admin) == {"a": ["legal"]}
    admin.update(["a"], add={"allowed_roles": "temp"})
    admin.upsert(stale)
    assert roles(admin) == {"a": ["temp", "staff"]}


def test_a_scope_cannot_write_what_the_rules_would_hide_from_it(index, admin):
    admin.upsert([{"_id": "a", "text": "x", "allowed_roles": ["temp", "staff"]}])
    admin.update(["a"], remove={"allowed_roles": "temp"})
    both = index.scope("acme", ["temp", "staff"])
    with pytest.raises(ScopeError, match="could not read it back"):
        both.upsert([{"_id": "a", "text": "y", "allowed_roles": "temp"}])
    assert roles(both) == {"a": ["staff"]}


@pytest.mark.parametrize("call", ["upsert", "sync"])
def test_a_revocation_that_lands_while_the_model_runs(open_index, call):
    class Revoking(WordEncoder):
        def embed_documents(self, texts):
            if texts == ["new"]:
                admin.update(["a"], remove={"allowed_roles": "temp"})
            return super().embed_documents(texts)

    admin = open_index(models={"words": (model := Revoking())}).scope("acme", ALL_ROLES)
    document = {"_id": "a", "text": "old", "allowed_roles": ["temp", "staff"]}
    admin.upsert([document])
    options = {"filter": {}} if call == "sync" else {}
    getattr(admin, call)([document | {"text": "new"}], **options)
    assert admin.get(["a"])[0].source == {"text": "new", "allowed_roles": ["staff"]}
    assert model.take_embedded().count("new") == 1


def test_a_backup_keeps_the_record(index, admin, open_index, tmp_path, request):
    admin.upsert(stale := [{"_id": "a", "text": "x", "allowed_roles": ["temp", "staff"]}])
    admin.update(["a"], set={"allowed_roles": ["staff"]})
    if "servers" in request.node.name:  # PostgreSQL is backed up with its own tools.
        restored = open_index(None).scope("acme", ALL_ROLES)
    else:
        index.backup(tmp_path / "copy")
        restored = open_index(None, path=tmp_path / "copy").scope("acme", ALL_ROLES)
    restored.upsert(stale)
    assert roles(restored) == {"a": ["staff"]}


def test_sync_follows_a_document_that_was_renamed(admin):
    admin.upsert({"_id": key, "text": key} for key in ("salaries", "menu", "plans"))
    admin.update(["salaries", "plans"], set={"allowed_roles": ["hr"]})
    texts = {"pay": "salaries", "food": "menu", "copy": "plans", "plans": "plans"}
    report = admin.sync(({"_id": key, "text": text} for key, text in texts.items()), filter={})
    assert report == SyncReport(3, 1, 2)
    assert roles(admin) == {"pay": ["hr"], "food": None, "copy": None, "plans": ["hr"]}


@pytest.mark.parametrize("texts", [("salaries", "menu"), ("menu", "salaries")])
def test_the_last_of_a_repeated_id_wins_though_one_was_renamed(admin, texts):
    admin.upsert([{"_id": "old", "text": "salaries", "allowed_roles": ["hr"]}])
    admin.sync([{"_id": 7, "text": texts[0]}, {"_id": "7", "text": texts[1]}], filter={})
    assert [it.source for it in admin.scan()] == [{"text": texts[1], "allowed_roles": ["hr"]}]


def test_a_new_part_takes_over_the_roles_of_its_whole(admin):
    admin.upsert(rows("a", "b"))
    admin.update(filter={"_id": {"$prefix": "file"}}, set={"allowed_roles": ["hr", "temp"]})
    admin.update(filter={"_id": {"$prefix": "file"}}, remove={"allowed_roles": "temp"})
    admin.upsert(rows("new", "a", "b"))
    assert list(roles(admin).values()) == [["hr"]] * 3
    admin.upsert(rows("newer", "new", "a", "b", allowed_roles=["temp", "legal"]))
    assert list(roles(admin).values()) == [["legal"]] * 4


@pytest.mark.parametrize("named", [{}, {"allowed_roles": ["staff"]}])
def test_a_changed_whole_whose_parts_differ_by_update_is_refused(admin, named):
    admin.upsert(rows("open", "secret", **named))
    admin.update(["file#1"], set={"allowed_roles": ["hr"]})
    admin.sync(rows("open", "secret", **named), filter={})
    with pytest.raises(DocumentError, match="differ in roles"):
        admin.sync(rows("inserted", "open", "secret", **named), filter={})
    assert ids(admin.scan()) == ["file#0", "file#1"]
    assert ids(admin.narrow(roles=["staff"]).search("secret", mode="keyword")) == []


def test_a_source_may_give_roles_to_only_some_parts(admin):
    for count in (2, 3):
        parts = rows(*"abc"[:count])
        parts[0].source["allowed_roles"] = ["hr"]
        admin.upsert(parts)
    assert roles(admin) == {"file#0": ["hr"], "file#1": None, "file#2": None}


def test_text_under_another_key_is_warned_of(admin, caplog):
    admin.upsert([{"_id": "a", "text": "found"}])
    assert not caplog.text
    admin.upsert([{"_id": "b", "content": "never found"}])
    assert "a title can find them. The first is 'b'" in caplog.text


def test_a_delete_that_keeps_roles_leaves_them_to_the_next_version_alone(index, admin):
    admin.upsert(rows("one", "two", allowed_roles=["hr", "temp"]))
    admin.update(["file#0"], remove={"allowed_roles": ["temp"]})
    assert admin.delete(["file#0", "file#1"], keep_roles=True) == 2
    assert (admin.count(), index.check().ok) == (0, True)
    admin.upsert(rows("three"))
    assert roles(admin) == {"file#0": ["hr"]}
    admin.clear()
    admin.upsert(rows("four"))
    assert roles(admin) == {"file#0": None}


def parts(whole, *texts):
    return [Record(f"{whole}#{n}", {"text": text}, whole=whole) for n, text in enumerate(texts)]


def open_texts(index):
    return sorted(record.source["text"] for record in index.scope("acme").scan())


def test_parts_keep_their_own_roles_when_their_source_stops_naming_any(index, admin):
    (secret,) = parts("file", "secret")
    secret.source["allowed_roles"] = "hr"
    admin.upsert([secret, Record("file#1", {"text": "plain"}, whole="file")])
    admin.sync(parts("file", "new", "plain", "secret"), filter={})
    assert open_texts(index) == ["plain"]


def test_a_whole_with_no_open_part_gets_none(index, admin):
    for name, held in ("a", ["hr", "board"]), ("b", ["hr"]):
        admin.upsert([Record(name, {"text": name, "allowed_roles": held}, whole="file")])
    admin.sync([Record("c", {"text": "edited"}, whole="file")], filter={})
    assert roles(admin) == {"c": ["hr"]}


def test_rows_with_the_same_text_cannot_trade_places(index, admin):
    admin.upsert([*rows("salary", "salary", name="boss"), *rows("salary", name="ann")])
    admin.update(filter={"name": "boss"}, set={"allowed_roles": ["hr"]})
    with pytest.raises(DocumentError, match="differ in roles"):
        admin.sync(rows("salary", name="boss"), filter={})
    assert [record.source["name"] for record in index.scope("acme").scan()] == ["ann"]


@pytest.mark.parametrize(
    ("afterwards", "left_open"),
    [
        ({"old": ["급여", "two"], "pay": ["next"], "other": ["public"]}, ["public"]),
        ({"other": ["급여", "two"]}, []),
        ({"new": ["added", "급여", "two"], "other": ["public"]}, ["public"]),
        ({"brochure": ["cover", "two", "prices"]}, ["cover", "prices"]),
        ({"new": [normalize("NFD", "급여")], "fresh": ["news"]}, ["news"]),
    ],
    ids=[
        "rotated",
        "moved over another",
        "renamed and edited",
        "one page in common",
        "in another form",
    ],
)
def test_the_text_of_a_restricted_file_keeps_its_roles_wherever_it_moves(
    index, admin, afterwards, left_open
):
    admin.upsert(parts("pay", "급여", "two") + parts("other", "public"))
    admin.update(["pay#0", "pay#1"], set={"allowed_roles": ["hr"]})
    admin.sync([it for name, texts in afterwards.items() for it in parts(name, *texts)], filter={})
    assert open_texts(index) == left_open


@pytest.mark.parametrize("stored", [{"_id": "c1", "_parent": "d"}, {"_id": "d"}])
def test_a_new_part_takes_the_roles_of_its_parent(admin, stored):
    admin.upsert([{**stored, "text": "secret"}])
    admin.update([stored["_id"]], set={"allowed_roles": ["hr"]})
    admin.sync([{"_id": "c2", "_parent": "d", "text": "edited"}], filter={})
    assert roles(admin) == {"c2": ["hr"]}


@pytest.mark.parametrize("link", ["parent", "whole"])
def test_an_edited_part_keeps_its_own_roles_beside_others(admin, link):
    for name in ("eng", "hr"):
        admin.upsert([Record(name, {"text": name, "allowed_roles": [name]}, **{link: "d"})])
    admin.upsert([Record("eng", {"text": "edited"}, **{link: "d"})])
    assert roles(admin) == {"eng": ["eng"], "hr": ["hr"]}


@pytest.mark.parametrize("link", [{"parent": "d"}, {"whole": "d", "loose": True}])
def test_one_more_document_of_a_group_is_open(admin, link):
    admin.upsert([Record("a", {"text": "a", "allowed_roles": ["hr"]}, **link)])
    admin.upsert([Record("b", {"text": "b"}, **link)])
    assert roles(admin) == {"a": ["hr"], "b": None}


def test_an_export_of_parts_that_differ_in_roles_is_ingested(
    index, admin, open_index, tmp_path, monkeypatch
):
    admin.upsert(Record(f"f#row={n}", {"text": f"row {n}"}, "d") for n in range(4))
    admin.update(["f#row=0"], set={"allowed_roles": ["hr"]})
    index.export(tmp_path / "all.jsonl")
    monkeypatch.setattr("semantic_retriever.ingest.loading._CALL_DOCUMENTS", 1)
    other = open_index(path=tmp_path / "other", database_url=None, chroma=False)
    assert other.ingest(read_files(tmp_path / "all.jsonl")).left_out == ()
    assert roles(other.scope("acme", ALL_ROLES)) == roles(admin)


@pytest.mark.parametrize("by_update", [False, True])
@pytest.mark.parametrize("between", [0, 1500])
def test_a_text_that_moves_keeps_its_roles_when_its_old_id_gets_others(admin, by_update, between):
    admin.upsert(rows("salary", **({} if by_update else {"allowed_roles": ["hr"]})))
    admin.update(["file#0"], set={"allowed_roles": ["hr"]})
    others = [Record(f"other{n}", {"text": "filler"}) for n in range(between)]
    given = [*rows("prices", allowed_roles=["sales"]), *others, *parts("pay", "salary")]
    admin.sync(given, filter={})
    assert (roles(admin)["file#0"], roles(admin)["pay#0"]) == (["sales"], ["hr"])


@pytest.mark.parametrize("reused", [False, True])
@pytest.mark.parametrize("by_update", [False, True])
def test_a_text_that_moves_has_the_roles_that_it_was_given_during_the_sync(
    admin, by_update, reused
):
    admin.upsert(rows("salary", allowed_roles=["staff"]))

    def source():
        yield from parts("first", "new") + parts("second", "new")
        if by_update:
            admin.update(["file#0"], set={"allowed_roles": ["hr"]})
        else:
            admin.upsert(rows("salary", allowed_roles=["hr"]))
        if reused:
            yield from rows("prices", allowed_roles=["sales"])
            yield from (Record(f"other{n}", {"text": "filler"}) for n in range(1500))
        yield from parts("pay", "salary")

    admin.sync(source(), filter={})
    assert roles(admin)["pay#0"] == ["hr"]
