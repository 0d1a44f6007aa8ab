"""Reading a file again never opens what was restricted, by the command or from Python."""

import gzip
import json
import os
import shutil
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

import pytest

from semantic_retriever import ALL_ROLES, DocumentError, SemanticIndex, read_files
from tests.files.samples import pdf, workbook

ROLES = "allowed_roles"
FIXTURE = Path(__file__).parent.parent / "fixtures/files-format-2.sqlite.gz"


@pytest.fixture(autouse=True)
def keyword_index(surroundings):
    """With no dense field there is no Chroma to wait for."""
    SemanticIndex("index", {"properties": {"text": {"type": "text"}}}).close()


@pytest.fixture
def roles(stored):
    return lambda: {row.source["text"]: row.source.get(ROLES) for row in stored().values()}


@pytest.fixture
def restrict(run):
    def restrict(text, *roles):
        selected, changes = json.dumps({"text": text}), json.dumps({ROLES: roles, "tag": 1})
        assert " 1 " in run("update index --all-roles --filter", selected, "--set", changes).out

    return restrict


@pytest.fixture(params=["command", "sync"])
def mirror(request, run):
    """Makes the index equal to the folder `t`, and gives the error if one is expected."""

    def mirror(role=None, fails=False):
        if request.param == "command":
            return run(
                f"ingest index t -q --prune {f'--role {role}' if role else ''}", status=fails
            ).err
        with SemanticIndex("index") as index:
            try:
                index.scope(roles=ALL_ROLES).sync(read_files("t", roles=role), filter={})
            except DocumentError as error:
                assert fails
                return str(error)
        assert not fails

    return mirror


@pytest.fixture(params=["csv", "jsonl", "pdf"])
def parts(request, write):
    """Writes a file whose rows or pages are these words."""

    def parts(words, name="a"):
        with suppress(FileNotFoundError):
            os.remove(f"t/a.{request.param}")
        if request.param == "pdf":
            pdf(f"t/{name}.pdf", *words.split())
        elif request.param == "jsonl":
            write(f"t/{name}.jsonl", *({"text": text} for text in words.split()))
        else:
            write(f"t/{name}.csv", "\n".join(["text", *words.split()]))

    return parts


def test_a_changed_file_whose_parts_differ_in_roles_is_refused(parts, mirror, restrict, roles):
    parts("alpha pay")
    mirror()
    restrict("pay", "hr")
    mirror()
    for words in ("pay alpha", "new alpha pay", "pay", "alpha wages"):
        parts(words)
        assert "differ in roles" in mirror(fails=True)
        assert roles() == {"alpha": None, "pay": ["hr"]}
    restrict("alpha", "hr")
    parts("new alpha wages")
    mirror()
    assert roles() == {"new": ["hr"], "alpha": ["hr"], "wages": ["hr"]}


def test_a_renamed_file_keeps_its_roles(parts, mirror, restrict, roles, stored):
    parts("alpha pay")
    mirror()
    restrict("pay", "hr")
    parts("alpha pay", name="b")
    mirror()
    assert roles() == {"alpha": None, "pay": ["hr"]}
    assert all(name.startswith("t/b.") for name in stored())


def test_a_revoked_role_does_not_come_back(write, mirror, restrict, roles):
    write("t/a.md", "a")
    write("t/b.md", f"---\n{ROLES}: [temp, staff]\n---\nb")
    mirror("temp")
    restrict("a")
    restrict("b", "staff")
    os.rename("t/b.md", "t/c.md")
    mirror("temp")
    assert roles() == {"a": [], "b": ["staff"]}


def test_a_line_that_gets_another_id_keeps_its_roles(write, mirror, restrict, roles):
    write("t/a.jsonl", {"_id": "old", "text": "pay"})
    mirror()
    restrict("pay", "hr")
    write("t/a.jsonl", {"_id": "new", "text": "pay"})
    mirror()
    assert roles() == {"pay": ["hr"]}


def test_a_table_that_gives_roles_may_change_freely(write, mirror, roles):
    write("t/a.csv", f"text,{ROLES}\npay,hr\nalpha,\n")
    mirror()
    write("t/a.csv", f"text,{ROLES}\nwages,board\nnew,\nplan,hr\n")
    mirror()
    assert roles() == {"wages": ["board"], "new": None, "plan": ["hr"]}


def test_a_renamed_folder_keeps_its_roles_before_anything_is_pruned(run, write, restrict, stored):
    write("old/a.md", "pay")
    run("ingest index old")
    restrict("pay", "hr")
    os.rename("old", "new")
    run("ingest index new")
    assert stored()["new/a.md"].source[ROLES] == ["hr"]


def test_a_refused_file_costs_the_others_nothing(run, write, restrict, roles):
    for name, content in {"a.md": "gone", "b.csv": "text\nalpha\npay", "c.md": "old"}.items():
        write(f"t/{name}", content)
    run("ingest index t")
    restrict("pay", "hr")
    os.remove("t/a.md")
    write("t/b.csv", "text\npay")
    write("t/c.md", "new")
    assert "t/b.csv:2: " in run("ingest index t --prune", status=1).err
    assert roles() == {"alpha": None, "pay": ["hr"], "new": None}


def test_the_rows_of_a_restored_export_are_parts_of_their_file(run, write, roles):
    rows = {2: {"text": "alpha", ROLES: ["hr"]}, 3: {"text": "pay", ROLES: ["hr"]}}
    write("all.jsonl", *({"_id": f"t/a.csv#row={n}", **row} for n, row in rows.items()))
    run("ingest index all.jsonl")
    write("t/a.csv", "text\nnew\nalpha\npay\n")
    run("ingest index t")
    assert roles() == {"new": ["hr"], "alpha": ["hr"], "pay": ["hr"]}


def test_a_row_that_an_older_export_restricts_is_not_opened_by_moving(run, write, roles):
    rows = {2: {"text": "alpha"}, 3: {"text": "pay", ROLES: ["hr"]}}
    header = {"_mapping": {"properties": {"text": {"type": "text"}}}}
    write("all.jsonl", header, *({"_id": f"t/a.csv#row={n}", **row} for n, row in rows.items()))
    run("ingest index all.jsonl")
    write("t/a.csv", "text\npay\nalpha\n")
    run("ingest index t", status=1)
    assert roles() == {"alpha": None, "pay": ["hr"]}


def test_upsert_is_as_safe(write, restrict, roles):
    with SemanticIndex("index") as index:
        write("t/a.csv", "text\npay")
        index.upsert(read_files("t"))
        restrict("pay", "hr")
        write("t/a.csv", "text\nnew\npay")
        index.upsert(read_files("t"))
    assert roles() == {"new": ["hr"], "pay": ["hr"]}


def test_files_that_version_0_1_stored_keep_their_ids_and_roles(run, write, stored):
    """Its `ingest` read these files under /kb, and `update` then changed the roles."""
    for name in ("docs/a.md", "docs/deep/b.md", "p2/docs/a.md", "notes/alone.md"):
        write(name, name)
    write("docs/t.csv", "item,price\nLamp,1.50\nVase,9\n")
    pdf("docs/m.pdf", "Cover", "Pay is\nsecret")
    workbook(Fees=[["item", "fee"], ["Lamp", 40], ["Vase", 9.5]]).save("docs/w.xlsx")
    shutil.rmtree("index")
    write("index/ledger.sqlite", gzip.decompress(FIXTURE.read_bytes()))
    with closing(sqlite3.connect("index/ledger.sqlite")) as ledger, ledger:
        moved = "CAST(replace(CAST(origin AS TEXT), '/kb', ?) AS BLOB)"
        ledger.execute(f"UPDATE sr_documents SET origin = {moved}", [os.getcwd()])
    before = {name: record.source.get(ROLES) for name, record in stored().items()}
    assert [name for name in before if before[name] == ["hr"]] == [
        *("docs/deep/b.md", "docs/m.pdf#page=2", "docs/t.csv#row=3"),
        *("docs/w.xlsx#sheet=Fees&row=3", "p2/docs/a.md"),
    ]
    run("ingest index docs/deep/b.md p2/docs docs --prune")
    run("ingest index notes --role staff --role temp --prune")
    assert {name: record.source.get(ROLES) for name, record in stored().items()} == before
    assert before["notes/alone.md"] == ["staff"]
