"""Indexes that earlier versions stored must open whole. The fixtures are never written again."""

import gzip
import os
import signal
import sqlite3
from contextlib import closing
from pathlib import Path

import psycopg
import pytest

from benchmarks.workers import PROCESSES
from semantic_retriever import ALL_ROLES, Record, SemanticIndex
from semantic_retriever.encoders.fingerprints import PROBE
from semantic_retriever.ledger import Writer, migration
from tests.fakes import CountEncoder, ids


class LetterEncoder:
    """Its vectors depend on no library's random numbers."""

    def embed_query(self, text):
        return [1 + text.count(letter) ** 2 for letter in "aeiou"]

    def embed_documents(self, texts):
        return list(map(self.embed_query, texts))


MODELS = {"letters": LetterEncoder(), "counts": CountEncoder()}
RECORDS = [
    Record(
        "faq",
        {
            "text": "Refunds take ten days.\n\n환불은 열흘 걸립니다.",
            "title": "Money",
            "at": "2024-05-01",
        },
        parent="handbook",
        attachment={"node": [1, None]},
    ),
    Record("note", {"text": "Unusual uuu", "gist": "staff only", "allowed_roles": ["agent"]}),
]


def fixture(name):
    return gzip.decompress((Path(__file__).parents[1] / "fixtures" / f"{name}.gz").read_bytes())


@pytest.fixture(params=["sqlite", "postgres"])
def restore(request, tmp_path):
    """Puts the fixture of a format in place, and gives the arguments that open it."""

    def restore(number):
        if request.param == "sqlite":
            (tmp_path / "ledger.sqlite").write_bytes(fixture(f"format-{number}.sqlite"))
            return {"path": tmp_path}
        url = request.getfixturevalue("postgres_server").new_database()
        with psycopg.connect(url) as connection:
            connection.execute(fixture(f"format-{number}.postgres.sql"))
        return {"path": tmp_path, "database_url": url}

    return restore


@pytest.mark.parametrize("number", [1, 2, "2-updated", 3])
def test_an_index_opens_whole_with_no_model_call(open_index, restore, number):
    counts = CountEncoder()
    index = open_index(None, models=MODELS | {"counts": counts}, **restore(number))
    index.optimize()
    assert set(counts.take_embedded()) <= {PROBE}
    assert_whole(index)


def die_while_migrating(options):
    def die(*_):
        os.kill(os.getpid(), signal.SIGKILL)

    Writer.insert_tenants = migration._whole_and_revoked = die
    SemanticIndex(**options)


@pytest.mark.parametrize("number", [1, 2])
def test_a_kill_during_the_migration_loses_nothing(open_index, restore, number):
    child = PROCESSES.Process(target=die_while_migrating, args=(options := restore(number),))
    child.start()
    child.join()
    assert child.exitcode == -signal.SIGKILL
    assert_whole(open_index(None, models=MODELS, **options))


def test_a_stored_key_that_looks_like_an_access_key_stays_usable(open_index, tmp_path):
    (file := tmp_path / "ledger.sqlite").write_bytes(fixture("format-1.sqlite"))
    with closing(sqlite3.connect(file)) as ledger, ledger:
        change = """replace(source, '"at"', '"allowedRoles":["staff"],"at"')"""
        ledger.execute(f"UPDATE sr_documents SET source = CAST({change} AS BLOB)")
    acme = open_index(None, path=tmp_path, models=MODELS).scope("acme", ALL_ROLES)
    assert ids(acme.search("refund", filter={"allowedRoles": "staff"})) == ["faq"]
    assert acme.update(["faq"], set={"reviewed": True}) == 1
    assert acme.update(["faq"], set={"allowed_roles": ["staff"]}, unset=["allowedRoles"]) == 1
    assert acme.narrow(roles=[]).count() == 0


def test_a_role_that_the_role_option_gave_and_update_took_stays_away(open_index, tmp_path):
    (file := tmp_path / "ledger.sqlite").write_bytes(fixture("format-2.sqlite"))
    origin = b'["/f.md", "/f.md", null, "f.md", "acme", ["agent", "temp"], false]'
    with closing(sqlite3.connect(file)) as ledger, ledger:
        ledger.execute("UPDATE sr_documents SET origin = ? WHERE id = ?", [origin, b"note"])
    acme = open_index(None, path=tmp_path, models=MODELS).scope("acme", ALL_ROLES)
    acme.upsert([{"_id": "note", "text": "x", "allowed_roles": ["agent", "temp"]}])
    acme.upsert([Record("page", {"text": "y"}, whole="f.md")])
    assert [r.source["allowed_roles"] for r in acme.get(["note", "page"])] == [["agent"]] * 2


def assert_whole(index):
    acme = index.scope("acme", ALL_ROLES)
    assert index.tenants() == ["acme", "globex"]
    assert list(acme.scan()) == RECORDS
    assert index.scope("acme").count({"at": {"$gte": "2024-01-01"}}) == 1
    for query, text in [
        ("refund", "Refunds take ten days.\n\n"),
        ("환불", "환불은 열흘 걸립니다."),
        ("money", "Money"),
    ]:
        assert [hit.text for hit in acme.search(query, mode="keyword")] == [text]
    assert ids(acme.search("staff", mode="semantic", fields=["gist"])) == ["note"]
    for plan in ("exact", "chroma"):
        hit = acme.search("Unusual uuu", mode="semantic", fields=["text"], plan=plan)[0]
        assert (hit.id, hit.relevance) == ("note", pytest.approx(1))
    acme.upsert([{"_id": "new", "text": "x"}])
    assert (acme.count(), index.check().ok) == (3, True)
