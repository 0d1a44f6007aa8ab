import json
import re
from pathlib import Path

import pytest

from semantic_retriever import ALL_ROLES, SemanticIndex, read_files
from semantic_retriever.ingest import exports
from semantic_retriever.schema import validation
from tests.fakes import MAPPING

pytestmark = pytest.mark.usefixtures("filled")
BILLING = ("--filter", '{"team": "billing"}')


@pytest.fixture
def filled():
    with SemanticIndex("index", MAPPING) as index:
        index.scope("acme", ALL_ROLES).upsert(
            [
                {"_id": "a", "text": "one", "team": "billing", "tags": ["old"], "draft": True},
                {"_id": "b", "text": "two", "team": "sales"},
                {"_id": "c", "text": "three", "team": "billing", "allowed_roles": ["lead", "temp"]},
            ]
        )
        index.scope("globex").upsert([{"_id": "a", "text": "zanzibar", "team": "billing"}])


def test_delete_takes_what_has_an_id_and_passes_every_filter(run, stored):
    command = "delete index --tenant acme --id a --id b --id missing"
    assert run(f"{command} --dry-run").out == "Would delete 2 documents.\n"
    assert run(command, *BILLING, "--filter", '{"draft": false}').out == "Deleted 0 documents.\n"
    assert run(command, *BILLING).out == "Deleted 1 document.\n"
    assert (list(stored("acme")), list(stored("globex"))) == (["b", "c"], ["a"])


@pytest.mark.parametrize(
    "command", ["delete index", "delete index --dry-run", "update index --unset team"]
)
def test_without_a_clear_selection_nothing_changes(run, stored, command):
    before = stored("acme"), stored("globex")
    assert "Choose a tenant" in run(f"{command} --id a", status=1).err
    command += " --tenant acme --all-roles"
    assert "Select documents" in run(command, status=1).err
    for text, cause in {
        "{}": "Select documents",
        "null": "A filter is a dict",
        "": "not valid JSON",
        '{"$and": []}': "Select documents",
        '{"bool": {}}': "Select documents",
        '{"team": {"$like": "b"}}': "$like",
        '{"team": "sales", "team": {"$exists": true}}': "repeats the key 'team'",
    }.items():
        assert cause in run(command, "--filter", text, status=1).err
    assert " 0 documents" in run(command, "--filter", '{"_id": {"$in": []}}').out
    assert " 0 documents" in run(command, "--id", "").out
    assert (stored("acme"), stored("globex")) == before


@pytest.mark.parametrize("command", ["delete index", "update index --unset team"])
def test_restricted_documents_are_neither_changed_nor_passed_over_unasked(run, stored, command):
    before, command = stored("acme"), f"{command} --tenant acme"
    assert "selects 1 restricted document" in run(command, *BILLING, status=1).err
    assert stored("acme") == before
    assert " 1 document." in run(f"{command} --role other", *BILLING).out
    assert stored("acme")["c"] == before["c"]
    assert " 1 document." in run(f"{command} --all-roles", *BILLING).out
    assert stored("acme").get("c") != before["c"]


def test_update_changes_metadata_and_roles_with_no_model(run, stored, encoder):
    encoder.take_embedded()
    changes = ["--set", '{"team": "tax"}', "--set", '{"by.year": 2025}', "--unset", "draft"]
    changes += ["--add", '{"tags": ["new"]}', "--remove", '{"allowed_roles": "temp"}']
    out = run("update index --tenant acme --all-roles", *BILLING, *changes).out
    assert out == "Updated 2 documents.\n"
    changed = {"team": "tax", "by": {"year": 2025}}
    assert [record.source for record in stored("acme").values()] == [
        {"text": "one", "tags": ["old", "new"], **changed},
        {"text": "two", "team": "sales"},
        {"text": "three", "tags": ["new"], "allowed_roles": ["lead"], **changed},
    ]
    assert not encoder.take_embedded()


def test_a_bad_update_names_its_cause(run, stored):
    before = stored("acme")
    for changes, cause in [
        ([], "Say what to change"),
        (["--set", "team=tax"], "--set is not valid JSON"),
        (["--add", '["new"]'], "--add: it takes a JSON object"),
        (["--add", '{"tags": "x"}', "--add", '{"tags": "y"}'], "repeats the key 'tags'"),
        (["--set", '{"text": "new"}'], "semantic field"),
        (
            ["--set", '{"allowed_roles": ["lead"]}'],
            "could no longer read it",
        ),
        (
            ["--set", '{"tenant_id": "x"}'],
            "cannot change 'tenant_id'",
        ),
    ]:
        assert cause in run("update index --tenant acme --id a", *changes, status=1).err
    assert stored("acme") == before


def test_drop_tenant_erases_one_tenant(run, stored):
    assert (
        "no tenant 'globx' among ['acme', 'globex']" in run("drop-tenant index globx", status=1).err
    )
    assert "must be a non-empty string" in run("drop-tenant index", "", status=1).err
    assert run("drop-tenant index globex").out == "Erased 1 document.\n"
    assert json.loads(run("info index --json").out)["tenants"] == {"acme": 3}
    files = [path for path in Path("index").rglob("*") if path.is_file()]
    assert files and not [file for file in files if b"zanzibar" in file.read_bytes()]


def test_a_backup_opens_as_an_index_and_overwrites_none(run):
    assert run("backup index backups/monday").out == "Backed up to backups/monday.\n"
    exported = run("export index").out
    run("delete index --tenant acme --id a")
    assert "already holds an index" in run("backup index backups/monday", status=1).err
    assert run("export backups/monday").out == exported


def test_an_interrupted_export_leaves_the_earlier_file(run, monkeypatch):
    def interrupted(*arguments, original=exports._exported):
        yield next(original(*arguments))
        raise KeyboardInterrupt

    run("export index -o all.jsonl")
    earlier = Path("all.jsonl").read_bytes()
    monkeypatch.setattr(exports, "_exported", interrupted)
    run("export index -o all.jsonl", status=130)
    assert Path("all.jsonl").read_bytes() == earlier
    assert sorted(path.name for path in Path().iterdir()) == ["all.jsonl", "index"]


def test_an_export_that_was_cut_short_is_refused(run, write):
    lines = run("export index").out.splitlines(keepends=True)
    for kept in (lines[:1], lines[:-1], [*lines[:-1], lines[-1][:9]]):
        write("cut.jsonl", *kept)
        assert re.search("cut short|not valid JSON", run("ingest copy cut.jsonl", status=1).err)
    assert not Path("copy").exists()
    write("older.jsonl", {"_mapping": json.loads(lines[0])["_mapping"]}, *lines[1:3])
    assert "Stored 2 " in run("ingest copy older.jsonl").out


@pytest.mark.parametrize("door", ["ingest", "upsert", "sync"])
def test_an_export_keeps_the_record_of_revoked_roles(run, write, door):
    run("update index --tenant acme --all-roles --id c --remove", '{"allowed_roles": "temp"}')
    run("export index --tenant acme -o all.jsonl")
    if door == "ingest":
        run("ingest copy all.jsonl")
    else:
        with SemanticIndex("copy", MAPPING) as copy:
            options = {"filter": {}} if door == "sync" else {}
            getattr(copy.scope("acme", ALL_ROLES), door)(read_files("all.jsonl"), **options)
    write("stale.jsonl", {"_id": "c", "text": "three", "allowed_roles": ["lead", "temp"]})
    assert "took away" in run("ingest copy stale.jsonl --tenant acme").err
    assert "c" not in run("list copy --tenant acme --role temp").out.split()


def test_an_export_overwrites_no_file_of_the_index(run):
    exported = run("export index").out
    Path("link").symlink_to("index/ledger.sqlite")
    for output in ("link", *filter(Path.is_file, Path("index").rglob("*"))):
        assert "belongs to the index" in run("export index -o", str(output), status=1).err
    run("export index -o index/all.jsonl")
    assert Path("index/all.jsonl").read_text() == exported


@pytest.mark.parametrize("extra", [{"allowedRoles": ["x"]}, {"meta": {"allowed_roles": "x"}}])
def test_an_export_says_how_to_ingest_a_misspelt_key(run, write, monkeypatch, extra):
    with monkeypatch.context() as earlier_version, SemanticIndex("old", MAPPING) as index:
        earlier_version.setattr(validation, "lookalikes", lambda _: ())
        index.scope("acme").upsert([{"_id": "a", "text": "one", "tenantId": "z", **extra}])
    _, exported, advice = run("export old")
    write("all.jsonl", exported)
    assert "controls no access" in run("ingest refused all.jsonl", status=1).err
    (declaration,) = re.findall(r"add (.*) to the properties", advice)
    write("all.jsonl", re.sub(r'"properties": ?\{', rf"\g<0>{declaration},", exported, count=1))
    assert "Stored 1 document" in run("ingest copy all.jsonl").out
    assert "warning" not in run("export copy").err
