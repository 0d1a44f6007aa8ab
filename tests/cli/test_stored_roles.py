"""Ingesting a file again never opens what was restricted."""

import json

import pytest

from semantic_retriever import SemanticIndex
from tests.cli.test_file_kinds import pdf

ROLES = "allowed_roles"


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


@pytest.fixture(params=["csv", "json", "pdf"])
def ingest(request, run, write):
    """Ingests a file whose rows or pages are these words."""

    def ingest(words, options="", status=0):
        texts = words.split()
        if request.param == "pdf":
            pdf("t/a.pdf", *texts)
        elif request.param == "json":
            write("t/a.json", [{"text": text} for text in texts])
        else:
            write("t/a.csv", "\n".join(["text", *texts]))
        return run(f"ingest index t -q --prune {options}", status=status)

    return ingest


def test_roles_follow_a_part_that_moves(ingest, restrict, roles):
    ingest("alpha pay plan")
    restrict("pay", "hr")
    restrict("plan", "board")
    expected = {"new": None, "alpha": None, "pay": ["hr"], "plan": ["board"]}
    for words in ("new alpha pay plan", "plan pay alpha new", "pay new", "pay"):
        assert not ingest(words).err
        assert roles() == {word: expected[word] for word in words.split()}
        assert "Stored 0 " in ingest(words).out


def test_an_edited_part_keeps_its_roles_or_is_refused(ingest, restrict, roles):
    ingest("alpha pay")
    restrict("pay", "hr")
    assert "took the roles of" in ingest("wages alpha").err
    assert roles() == {"wages": ["hr"], "alpha": None}
    assert "differ in their roles" in ingest("beta salary", status=1).err
    assert roles() == {"wages": ["hr"], "alpha": None}
    restrict("alpha", "hr")
    ingest("beta salary")
    assert roles() == {"beta": ["hr"], "salary": ["hr"]}


def test_a_run_that_fails_midway_forgets_no_restriction(run, write, restrict, roles):
    write("a.json", [{"text": "pay"}, {"text": "alpha"}])
    run("ingest index a.json")
    restrict("pay", "hr")
    write("a.json", [{"text": "alpha"}, {"text": "new", "_vector": [1]}, {"text": "pay"}])
    run("ingest index a.json", status=1)
    write("a.json", [{"text": "alpha"}, {"text": "new"}, {"text": "pay"}])
    run("ingest index a.json")
    assert roles()["pay"] == ["hr"]


def test_a_table_that_gives_roles_may_change_freely(run, write, restrict, roles):
    write("a.csv", f"text,{ROLES}\npay,hr\nalpha,\nplan,\n")
    run("ingest index a.csv")
    restrict("plan", "board")
    write("a.csv", f"text,{ROLES}\nwages,hr\nnew,\nbeta,\nplan,\n")
    run("ingest index a.csv")
    assert (roles()["wages"], roles()["new"], roles()["plan"]) == (["hr"], None, ["board"])


def test_roles_follow_the_rows_of_a_restored_export(run, write, restrict, roles):
    write("all.jsonl", *({"_id": f"t/a.csv#row={n}", "text": f"t{n}"} for n in (2, 3)))
    run("ingest index all.jsonl")
    restrict("t3", "hr")
    write("t/a.csv", "text\nt3\nt2\n")
    run("ingest index t")
    assert roles() == {"t3": ["hr"], "t2": None}


def test_role_does_not_widen_a_part_that_was_narrowed(ingest, restrict, roles):
    ingest("alpha plan", "--role staff")
    restrict("plan", "board")
    assert "1 document did not gain a role" in ingest("plan alpha", "--role staff").err
    assert roles() == {"plan": ["board"], "alpha": ["staff"]}


@pytest.mark.parametrize("name", ["a.md", "a.jsonl"])
def test_role_widens_only_what_an_earlier_role_gave(run, write, restrict, roles, name):
    write(name, "a" if name == "a.md" else {"_id": "a", "text": "a"})
    run(f"ingest index {name} --role temp")
    both = f"ingest index {name} --role staff --role temp"
    assert "1 document gained a role" in run(both).err
    assert roles() == {"a": ["staff", "temp"]}
    for narrowed, kept in (
        (["staff"], ["staff"]),
        (["board", "staff"], ["staff"]),
        (["board"], ["board"]),
        ([], []),
    ):
        restrict("a", *narrowed)
        for _ in range(2):
            assert "did not gain a role" in run(both).err
            assert roles() == {"a": kept}
