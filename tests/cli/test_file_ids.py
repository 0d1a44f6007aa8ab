"""Each file has one id of its own, keeps its roles, and is pruned only once it has gone."""

import io
import os
import shutil
import unicodedata
from pathlib import Path

import pytest

from semantic_retriever import ALL_ROLES, SemanticIndex

ROLES = "allowed_roles"
NFC = "환불-café.md"
NFD = unicodedata.normalize("NFD", NFC)


@pytest.fixture(autouse=True)
def keyword_index(surroundings):
    """With no dense field there is no Chroma to wait for."""
    SemanticIndex("index", {"properties": {"text": {"type": "text"}}}).close()


@pytest.fixture
def texts(stored):
    return lambda *scope: {name: record.source["text"] for name, record in stored(*scope).items()}


@pytest.fixture
def roles(stored):
    return lambda: {name: record.source.get(ROLES) for name, record in stored().items()}


def upsert(*documents):
    with SemanticIndex("index") as index:
        index.upsert(documents)


def restrict(prefix, *roles):
    with SemanticIndex("index") as index:
        selected = {"_id": {"$prefix": prefix}}
        assert index.scope(roles=ALL_ROLES).update(filter=selected, set={ROLES: roles})


@pytest.fixture
def two_projects(write):
    write("p1/docs/index.md", "one")
    write("p2/docs/index.md", "two")


@pytest.mark.parametrize("option", ["", "--replace"])
def test_two_files_of_one_run_never_share_an_id(two_projects, run, texts, option):
    message = run(f"ingest index p1/docs p2/docs {option}", status=1).err
    assert "'docs' belongs to another folder" in message
    assert texts() == {"docs/index.md": "one"}


def test_a_later_folder_does_not_overwrite_an_earlier_one(two_projects, run, texts):
    run("ingest index p1/docs")
    for source in ("p2/docs", "p2/docs/index.md"):
        message = run(f"ingest index {source}", status=1).err
        assert os.path.abspath("p1/docs/index.md") in message and "--prefix" in message
    assert texts() == {"docs/index.md": "one"}


def test_each_tenant_has_its_own_ids(two_projects, run, texts):
    run("ingest index p1/docs --tenant acme")
    run("ingest index p2/docs --tenant globex")
    assert (texts("acme"), texts("globex")) == ({"docs/index.md": "one"}, {"docs/index.md": "two"})


def test_a_prefix_is_remembered(two_projects, run, write, texts):
    run("ingest index p1/docs")
    run("ingest index p2/docs --prefix p2/")
    write("p2/docs/deep/new.md", "new")
    assert "Stored 1 document, skipped 2" in run("ingest index p1/docs p2/docs").out
    assert texts() == {
        "docs/index.md": "one",
        "p2/docs/index.md": "two",
        "p2/docs/deep/new.md": "new",
    }


def test_replace_hands_the_id_over(run, write, texts):
    write("p1/docs/a.csv", "text\n1\n2\n")
    write("p2/docs/a.csv", "text\nnew\n")
    run("ingest index p1/docs")
    run("ingest index p2/docs --replace")
    restrict("docs/a.csv#row=3", "lead")
    assert "belongs to another folder" in run("ingest index p1/docs", status=1).err
    assert "deleted 1" in run("ingest index p2/docs --prune").out
    assert texts() == {"docs/a.csv#row=2": "new"}


def test_one_name_has_one_folder(run, write, texts):
    write("p1/docs/index.md", "same")
    write("p2/docs/index.md", "same")
    write("p2/docs/other.md", "other")
    run("ingest index p1/docs")
    assert run("ingest index p2/docs --prune", status=1).err.count("belongs to another") == 1
    assert texts() == {"docs/index.md": "same"}


@pytest.mark.parametrize("first", ["docs", "docs/deep", "docs/deep/er/a.md"])
def test_a_file_has_one_id_however_it_is_named(run, write, texts, first):
    write("docs/deep/er/a.md", "old")
    os.symlink("docs", "link")
    run(f"ingest index {first}")
    (name,) = texts()
    for source in ("docs", "docs/deep/er", "./docs/deep/../deep/er/a.md", "link/deep/er/a.md"):
        write("docs/deep/er/a.md", source)
        assert not run(f"ingest index {source} -q").err
        assert texts() == {name: source}


def test_a_new_file_named_alone_joins_its_folder(run, write, texts):
    write("docs/a.md", "a")
    run("ingest index docs")
    write("docs/deep/b.md", "b")
    run("ingest index docs/deep/b.md")
    assert list(texts()) == ["docs/a.md", "docs/deep/b.md"]


@pytest.mark.parametrize("stored_by", ["python", "restore"])
def test_a_file_finds_its_document_where_no_path_is_on_record(run, write, texts, stored_by):
    document = {"_id": "docs/deep/a.md", "text": "old"}
    write("all.jsonl", document)
    upsert(document) if stored_by == "python" else run("ingest index all.jsonl")
    write("docs/deep/a.md", "new")
    assert "may have come from another file" in run("ingest index docs/deep/a.md").err
    assert texts() == {"docs/deep/a.md": "new"}


def test_ids_are_in_nfc(run, write, texts):
    write(f"docs/{NFD}", "text")
    run("ingest index docs")
    os.rename(f"docs/{NFD}", f"docs/{NFC}")
    assert "skipped 1 unchanged, deleted 0" in run("ingest index docs --prune").out
    assert texts() == {f"docs/{NFC}": "text"}


def test_a_document_stored_under_an_nfd_name_keeps_its_id_and_roles(run, write, roles):
    upsert({"_id": f"docs/{NFD}", "text": "text", ROLES: ["lead"]})
    write(f"docs/{NFD}", "text")
    run("ingest index docs")
    assert roles() == {f"docs/{NFD}": ["lead"]}


def test_a_moved_folder_keeps_its_ids_and_roles(run, write, roles):
    write("old/docs/a.md", "a")
    write("old/docs/b.md", "b")
    run("ingest index old/docs")
    restrict("docs/a.md", "lead")
    os.rename("old", "new")
    assert "--replace" in run("ingest index new/docs", status=1).err
    os.remove("new/docs/b.md")
    assert "skipped 1 unchanged, deleted 1" in run("ingest index new/docs --replace --prune").out
    run("ingest index new/docs")
    assert roles() == {"docs/a.md": ["lead"]}


def test_a_link_to_the_current_release_stands_for_one_folder(run, write, texts):
    write("1/docs/a.md", "old")
    write("1/docs/b.md", "dropped")
    write("2/docs/a.md", "new")
    for release in "12":
        Path("current").unlink(missing_ok=True)
        os.symlink(release, "current")
        run("ingest index current/docs --prune")
    assert texts() == {"docs/a.md": "new"}


@pytest.mark.parametrize("kept", [["lead"], []])
def test_a_file_that_names_no_roles_keeps_the_stored_ones(run, write, roles, texts, kept):
    write("docs/a.md", "old")
    write("docs/b.jsonl", {"_id": "docs/b", "text": "old"})
    run("ingest index docs")
    restrict("docs/", *kept)
    assert "skipped 2 unchanged" in run("ingest index docs").out
    write("docs/a.md", "new")
    write("docs/b.jsonl", {"_id": "docs/b", "text": "new"})
    run("ingest index docs")
    assert roles() == {"docs/a.md": kept, "docs/b": kept}
    assert set(texts().values()) == {"new"}


def test_role_is_for_documents_that_name_none(run, write, roles):
    write("docs/a.md", "a")
    write("docs/b.md", f"---\n{ROLES}: [board]\n---\nb")
    write("docs/c.md", f"---\n{ROLES}: []\n---\nc")
    own = {"docs/b.md": ["board"], "docs/c.md": []}
    run("ingest index docs --role agent --role lead")
    assert roles() == {"docs/a.md": ["agent", "lead"], **own}
    assert "Stored 1 " in run("ingest index docs --role lead").out
    assert "non-empty" in run("ingest index docs --role", "", status=1).err
    run("ingest index docs")
    assert roles() == {"docs/a.md": ["lead"], **own}


def test_prune_deletes_the_files_rows_and_lines_that_have_gone(run, write, texts):
    write("docs/kept.md", "kept")
    write("docs/deep/gone.md", f"---\n{ROLES}: []\n---\ngone")
    write("docs/a.csv", "text\n1\n2\n")
    write("docs/a.jsonl", {"_id": "x", "text": "x"}, {"_id": "y", "text": "y"})
    run("ingest index docs")
    shutil.rmtree("docs/deep")
    write("docs/a.csv", "text\n1\n")
    write("docs/a.jsonl", {"_id": "y", "text": "y"})
    run("ingest index docs")
    assert len(texts()) == 6
    out = run("ingest index docs --prune").out
    assert out == "Stored 0 documents, skipped 3 unchanged, deleted 3.\n"
    assert list(texts()) == ["docs/a.csv#row=2", "docs/kept.md", "y"]


def test_prune_spares_what_came_from_elsewhere(run, write, texts, monkeypatch):
    elsewhere = ["docs-old/a.md", "p2/wiki/b.md", "docs/.hidden.md", "docs/link/c.md"]
    write("docs/kept.md", "text")
    Path("linked").mkdir()
    os.symlink("../linked", "docs/link")
    for name in elsewhere:
        write(name, "text")
    write("docs/lines.dump", {"_id": "dumped", "text": "text"})
    upsert({"_id": "docs/from-python.md", "text": "text"})
    monkeypatch.setattr(
        "sys.stdin", io.TextIOWrapper(io.BytesIO(b'{"_id": "docs/s", "text": "t"}'))
    )
    run("ingest index docs docs/lines.dump -", *elsewhere)
    shutil.rmtree("docs-old")
    shutil.rmtree("p2")
    assert len(texts()) == 8
    assert "deleted 0" in run("ingest index docs --prune").out
    assert "deleted 0" in run("ingest index docs/kept.md --prune").out


def test_prune_keeps_to_its_tenant(run, write, texts):
    write("docs/a.md", "a")
    write("docs/b.md", "b")
    for tenant in ("acme", "globex"):
        run(f"ingest index docs --tenant {tenant}")
    os.remove("docs/b.md")
    run("ingest index docs --tenant acme --prune")
    write("docs/a.md", "---\ntenant_id: initech\n---\na")
    assert "deleted 0" in run("ingest index docs --prune").out
    assert (list(texts("acme")), len(texts("globex"))) == (["docs/a.md"], 2)


def test_prune_follows_a_file_to_another_tenant(run, write, texts):
    for tenant in ("acme", "globex"):
        write("docs/a.md", f"---\ntenant_id: {tenant}\n---\na")
        run("ingest index docs --prune")
    assert (texts("acme"), texts("globex")) == ({}, {"docs/a.md": "a"})


def test_prune_goes_on_beside_an_odd_file_but_forgets_no_restriction(run, write, texts):
    write("docs/a.md", "a")
    write("docs/gone.md", "gone")
    write("docs/z.jsonl", {"_id": "x", "text": "x"})
    write("docs/moved.md", "secret")
    run("ingest index docs")
    restrict("docs/moved", "lead")
    os.remove("docs/gone.md")
    os.remove("docs/moved.md")
    write("docs/z.jsonl", {"_id": "y", "text": "secret"}, "{broken\n")
    run("ingest index docs --prune", status=1)
    assert list(texts()) == ["docs/a.md", "docs/moved.md", "x"]
    write("docs/z.jsonl", {"_id": "y", "text": "secret"})
    run("ingest index docs --prune")
    assert (list(texts()), list(texts("default", []))) == (["docs/a.md", "y"], ["docs/a.md"])


def test_prune_spares_a_file_that_could_not_be_read(run, write, texts):
    write("docs/a.md", "a")
    write("docs/b.json", [{"text": "b"}])
    write("target.md", "c")
    os.symlink("../target.md", "docs/c.md")
    run("ingest index docs")
    write("docs/b.json", "[{")
    os.remove("target.md")
    assert "docs/b.json:1" in run("ingest index docs --prune", status=1).err
    assert len(texts()) == 3


def test_prune_deletes_nothing_for_an_empty_or_mistyped_source(run, write, texts):
    write("docs/a.md", "a")
    write("wiki/b.md", "b")
    write("dump.jsonl", {"_id": "c", "text": "c"})
    run("ingest index docs wiki dump.jsonl")
    os.remove("wiki/b.md")
    write("dump.jsonl", "")
    for sources in ("wiki", "docs wiki", "docs wikki", "dump.jsonl", "docs -"):
        run(f"ingest index {sources} --prune", status=1)
    write("wiki/empty.jsonl", "")
    message = run("ingest index docs wiki dump.jsonl --prune").err
    assert "wiki: " in message and "dump.jsonl: it gave no documents" in message
    assert len(texts()) == 3


@pytest.mark.parametrize(
    ("kind", "content", "option"),
    [
        ("csv", "_id,text\n1,{}\n", ""),
        ("csv", "sku,text\n1,{}\n", "--id-field sku"),
        ("jsonl", '{{"_id": 1, "text": "{}"}}', ""),
    ],
)
def test_an_id_from_another_file_is_replaced_with_a_warning(
    run, write, texts, kind, content, option
):
    for name, text, warned in (("a", "old", False), ("a", "new", False), ("b", "other", True)):
        write(f"{name}.{kind}", content.format(text))
        assert ("another file" in run(f"ingest index {name}.{kind} {option}").err) == warned
    assert "is for ids made" in run(f"ingest index a.{kind} {option} --prefix p", status=1).err
    assert texts() == {"1": "other"}
