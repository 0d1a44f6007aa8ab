import gc
import logging
import random
import shutil
import sqlite3
import subprocess
import tempfile
from contextlib import closing

import chromadb
import numpy as np
import pytest

from semantic_retriever import SemanticIndex, StorageError
from semantic_retriever.chroma.client import server_options
from semantic_retriever.ledger import Reader
from tests.fakes import MAPPING
from tests.production.notes import assert_sound, best, notes

SECRET = {
    "_id": "secret-id",
    "tenant_id": "secret-tenant",
    "text": "secret recipe",
    "secret-key": ["secret-value"],
}


def test_check_finds_each_kind_of_fault_and_repair_mends_it(open_index, chroma_server, encoder):
    url = chroma_server.new_database()
    index = open_index(chroma=url)
    index.upsert(notes(range(20), price=0.1, tags=["a"], day="2024-05-06"))
    assert_sound(index, 20)
    server = chromadb.HttpClient(**server_options(url))
    (collection,) = server.list_collections()
    names = collection.get()["ids"]
    collection.delete(names[:3])
    collection.update(names[3], embeddings=np.ones(64))
    collection.update(names[4], metadatas={"tenant": "another"})
    strays = ["stray", "1-1-0", "f" * 40, names[5] + "1"]
    collection.add(strays, np.ones((4, 64)), [collection.get(names[5])["metadatas"][0]] * 4)
    assert best(index, 7) == ("7", "chroma")
    assert {problem.split(". ")[0] for problem in index.check().problems} == {
        "In Chroma, 3 records of 'text' are missing",
        "In Chroma, 2 records of 'text' are wrong",
        "In Chroma, 4 records of 'text' should not be there",
    }
    encoder.take_embedded()
    index.repair()
    assert_sound(index, 20)
    assert [left.count() for left in server.list_collections()] == [20]
    assert encoder.take_embedded() == []


def files_with_the_secret(folder, encoder):
    vector = encoder.vector(SECRET["text"]).astype("<f4")
    traces = [b"secret-id", b"recipe", b"secret-key", b"secret-value", vector[:4].tobytes()]
    files = [file for file in folder.rglob("*") if file.is_file()]
    return {file.name for file in files if any(trace in file.read_bytes() for trace in traces)}


def drop(index):
    assert index.drop_tenant("secret-tenant") == 1


def delete_and_repair(index):
    assert index.scope("secret-tenant").delete(["secret-id"]) == 1
    index.repair()


@pytest.mark.parametrize("erase", [drop, delete_and_repair])
@pytest.mark.parametrize("by", ["the holder", "another handle", "a handle on a server"])
def test_erasure_leaves_no_trace(open_index, encoder, tmp_path, request, erase, by):
    holder = open_index()
    holder.upsert([*notes(range(10)), SECRET, *notes(range(10, 20))])
    holder.optimize()
    holder.upsert([SECRET])
    assert files_with_the_secret(tmp_path, encoder) >= {"chroma.sqlite3", "ledger.sqlite-wal"}
    url = request.getfixturevalue("chroma_server").new_database() if "server" in by else None
    erase(holder if by == "the holder" else open_index(chroma=url))
    assert files_with_the_secret(tmp_path, encoder) == set()
    assert best(holder, 7) == ("7", "chroma")
    assert_sound(holder, 20)
    holder.close()
    assert files_with_the_secret(tmp_path, encoder) == set()


@pytest.mark.parametrize("count", [1, 300])
def test_neither_repair_nor_a_backup_keeps_what_an_update_replaced(index, encoder, tmp_path, count):
    index.upsert(notes(range(count), written="secret-value"))
    acme = index.scope("acme")
    acme.update(range(count), set={"edited": "secret-too"})
    index.optimize()
    acme.update(range(count), unset=["written"], set={"edited": "public"})
    index.backup(tmp_path / "backup")
    index.repair()
    assert files_with_the_secret(tmp_path, encoder) == set()
    assert acme.facets("edited") == {"public": count}
    assert_sound(index, count)


def test_an_interrupted_drop_is_finished_by_the_next(index, encoder, tmp_path, monkeypatch):
    index.upsert([SECRET])
    index.optimize()
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("semantic_retriever.maintenance._erase", lambda *_: 1 / 0)
        index.drop_tenant("secret-tenant")
    assert index.drop_tenant("secret-tenant") == 0
    assert files_with_the_secret(tmp_path, encoder) == set()
    assert b"secret-tenant" not in (tmp_path / "index/ledger.sqlite").read_bytes()


@pytest.mark.parametrize("server", [False, True])
def test_a_backup_restores_its_moment(open_index, encoder, tmp_path, request, server):
    chroma = request.getfixturevalue("chroma_server").new_database() if server else None
    with open_index(chroma=chroma) as index:
        index.upsert(notes(range(20)))
        index.optimize()
        index.backup(tmp_path / "backup")
        index.scope("acme").delete(["7"])
        index.optimize()
        index.upsert(notes(range(20, 25)))
        with pytest.raises(StorageError, match="already holds an index"):
            index.backup(tmp_path / "backup")
    assert [file.name for file in (tmp_path / "backup").iterdir()] == ["ledger.sqlite"]
    shutil.copy(tmp_path / "backup/ledger.sqlite", tmp_path / "index")
    restored = open_index(chroma=chroma)
    encoder.take_embedded()
    assert best(restored, 7) == ("7", "chroma")
    assert_sound(restored, 20)
    assert encoder.take_embedded() == []


def test_pg_dump_backs_up_a_cluster(open_index, cluster, postgres_server, tmp_path):
    def run(program, *arguments):
        subprocess.run([postgres_server.programs / program, *arguments], check=True)

    with open_index(**cluster) as index:
        index.upsert(notes(range(20)))
        index.optimize()
        with pytest.raises(StorageError, match="pg_dump"):
            index.backup(tmp_path / "backup")
        run("pg_dump", "--format=custom", "--file", tmp_path / "dump", cluster["database_url"])
        index.scope("acme").delete(["7"])
        index.upsert(notes([20]))
        index.optimize()
    empty = postgres_server.new_database()
    run("pg_restore", "--dbname", empty, tmp_path / "dump")
    restored = open_index(database_url=empty, chroma=cluster["chroma"])
    assert not restored.check().ok
    restored.repair()
    assert best(restored, 7) == ("7", "chroma")
    assert_sound(restored, 20)


def test_a_newer_format_is_refused(open_index, tmp_path):
    index = open_index()
    with closing(sqlite3.connect(tmp_path / "index/ledger.sqlite")) as connection, connection:
        connection.execute("UPDATE sr_state SET format = 99, revision = 'newer'")
    for use in (open_index, lambda: index.upsert(notes([1]))):
        with pytest.raises(StorageError, match=r"format 99.*Upgrade"):
            use()


@pytest.mark.parametrize("deployment", ["folder", "cluster"])
def test_logs_hold_nothing_of_a_document(open_index, caplog, request, deployment):
    options = request.getfixturevalue("cluster") if deployment == "cluster" else {}
    caplog.set_level(logging.DEBUG)
    caplog.handler.setLevel(logging.DEBUG)
    index = open_index(**options)
    index.upsert([SECRET])
    index.scope("secret-tenant").search(
        "recipe", plan="chroma", filter={"secret-key": "secret-value"}
    )
    index.repair()
    assert "was repaired" in caplog.text
    assert "secret" not in caplog.text and "recipe" not in caplog.text


def test_readers_files_and_chroma_recover_when_their_tombstones_are_removed(open_index):
    with open_index() as index:
        index.upsert(notes(range(1300)))
        index.optimize()
    reader, other = open_index(), open_index()
    assert reader.scope("acme").count() == 1300
    other._engine.follower.stop()
    other._engine.segments.settle = lambda *_: None
    assert other.scope("acme").delete(map(str, range(1200))) == 1200
    assert other._engine.ledger.read(Reader.waste) == (0, 100, True)
    assert reader.scope("acme").count() == open_index().scope("acme").count() == 100
    assert best(reader, 1250) == ("1250", "chroma")
    assert_sound(reader, 100)


@pytest.mark.parametrize("steps", [6, 40], ids=["some churn", "rows removed"])
def test_erasure_leaves_no_trace_after_churn(open_index, encoder, tmp_path, steps):
    index, draw = open_index(), random.Random(0)

    def document(tenant, number):
        mark = f"MARK{tenant}x"
        filler = {"filler": f"{mark} " * draw.randrange(400), mark: [mark]}
        return {"_id": f"{mark}{number}", "tenant_id": mark, "text": f"{mark} w{number}", **filler}

    for step in range(steps):
        index.upsert(document(draw.randrange(4), draw.randrange(300)) for _ in range(200))
        scope = index.scope(mark := f"MARK{step % 4}x")
        scope.delete([f"{mark}{n}" for n in range(step, 300, 9)])
        for start in range(3):
            chosen = [f"{mark}{n}" for n in range(start, 300, 4)]
            scope.update(chosen, add={"filler": mark * draw.randrange(40)})
    index.optimize()
    for tenant in range(3):
        if tenant:
            index.drop_tenant(f"MARK{tenant}x")
        else:
            index.scope("MARK0x").clear()
            index.repair()
        held = b"".join(file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())
        vectors = (encoder.vector(f"MARK{tenant}x w{n}").astype("<f4") for n in range(0, 300, 5))
        assert held.count(f"MARK{tenant}x".encode()) <= 5 * (not tenant)  # The name of a tenant.
        assert not any(vector[:4].tobytes() in held for vector in vectors)
    assert_sound(index, index.scope("MARK3x").count())


def test_erasing_a_small_tenant_leaves_the_others_files_alone(index, tmp_path):
    def kept():
        patterns = ("chroma/*-own-*/*/*.bin", "segments/*/*.segment")
        files = [file for pattern in patterns for file in (tmp_path / "index").glob(pattern)]
        return {file: (file.stat().st_ino, file.stat().st_mtime_ns) for file in files}

    index.upsert([*notes(range(2100)), SECRET])
    index.optimize()
    before = kept()
    assert index.drop_tenant("secret-tenant") == 1
    index.repair()
    assert kept() == before != {}
    assert_sound(index, 2100)


def test_a_temporary_index_leaves_nothing_behind(encoder, chroma_server, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    url = chroma_server.new_database()
    for chroma in (None, url):
        scope = SemanticIndex(None, MAPPING, models={"words": encoder}, chroma=chroma).scope("acme")
        gc.collect()
        assert scope.upsert(notes([1])) == ["1"]
        assert scope.explain("note1", plan="chroma").plans == {"text": "chroma"}
        assert list(tmp_path.iterdir())
        del scope
        gc.collect()
    with pytest.raises(StorageError):
        SemanticIndex(database_url="nonsense")
    assert list(tmp_path.iterdir()) == []
    assert chromadb.HttpClient(**server_options(url)).list_collections() == []
