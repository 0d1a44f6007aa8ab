import os
import shutil
import sqlite3
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from benchmarks import soak
from benchmarks.workers import PROCESSES, chroma_workers
from semantic_retriever import StorageError
from semantic_retriever.chroma.seals import sealed_count
from semantic_retriever.locks import wait_for
from tests.production.notes import assert_sound, best, notes, open_in_child, receive


def serve(pipe, path):
    """Stores what it is sent."""
    with open_in_child(path) as index:
        while documents := pipe.recv():
            index.upsert(documents)
            pipe.send(index.optimize())


def store(pipe, documents):
    pipe.send(documents)
    receive(pipe)


@pytest.mark.parametrize("ending", ["close", "kill"])
def test_processes_share_one_worker_which_ends_with_its_parent(spawn, index, tmp_path, ending):
    parent, pipe = spawn(serve, tmp_path / "index")
    store(pipe, notes(range(20)))
    index.upsert(notes([20]))
    assert best(index, 20) == ("20", "chroma")
    (worker,) = chroma_workers(tmp_path / "index")
    assert worker.ppid() == parent.pid
    assert worker.net_connections("inet") == []
    parent.kill() if ending == "kill" else pipe.send(None)
    parent.join()
    wait_for(lambda: not chroma_workers(tmp_path / "index"), "the worker's end", 30)
    assert best(index, 3) == ("3", "chroma")
    assert_sound(index, 21)
    index.close()
    assert chroma_workers(tmp_path / "index") == []


def test_chroma_catches_up_by_itself_and_never_runs_in_the_application(spawn, tmp_path):
    assert receive(spawn(write_and_wait, tmp_path)[1]) is False


def write_and_wait(pipe, path):
    with open_in_child(path) as index:
        index.upsert(notes(range(20)))
        wait_for(lambda: [*map(sealed_count, path.glob("chroma/*"))] == [20], "Chroma", 60)
    pipe.send("chromadb.api.rust" in sys.modules)


def test_a_killed_worker_is_replaced(index, tmp_path, no_pauses):
    index.upsert(notes(range(20)))
    index.optimize()
    chroma_workers(tmp_path / "index")[0].kill()
    index.upsert(notes([20]))
    assert best(index, 20) == ("20", "chroma")
    assert_sound(index, 21)


def test_without_a_worker_searches_stay_exact(index, monkeypatch):
    monkeypatch.setattr(sys, "executable", shutil.which("false"))
    index.upsert(notes(range(20)))
    assert best(index, 7) == ("7", "exact")
    with pytest.raises(StorageError, match="worker"):
        index.optimize()
    assert index.drop_tenant("acme") == 20


@pytest.mark.parametrize("plan", ["exact", "chroma"])
def test_access_revoked_by_another_process_ends_at_once(spawn, index, tmp_path, plan):
    index.upsert(notes(range(20), allowed_roles=["staff"]))
    staff = index.scope("acme", roles=["staff"])
    assert staff.search("note3", plan=plan)[0].id == "3"
    store(spawn(serve, tmp_path / "index")[1], notes([3], allowed_roles=["board"]))
    assert "3" not in [hit.id for hit in staff.search("note3", plan=plan)]
    assert (staff.get(["3"]), staff.count()) == ([], 19)


def create(pipe, barrier, number, options):
    barrier.wait()
    with open_in_child(**options) as index:
        index.upsert(notes([number]))
    pipe.send("done")


@pytest.mark.parametrize("deployment", ["folder", "cluster"])
def test_processes_can_create_an_index_together(spawn, open_index, tmp_path, request, deployment):
    folder = {"path": tmp_path / "index"}
    options = folder if deployment == "folder" else request.getfixturevalue("cluster")
    barrier = PROCESSES.Barrier(4)
    pipes = [spawn(create, barrier, number, options)[1] for number in range(4)]
    assert [receive(pipe) for pipe in pipes] == ["done"] * 4
    assert_sound(open_index(**options), 4)


def test_spellings_of_one_path_are_one_index(open_index, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.symlink(tmp_path, "link")
    paths = [tmp_path / "index", "index", "./index/", "link/index", "index/../index"]
    handles = [open_index(path=path) for path in paths]
    monkeypatch.chdir("/")
    for number, index in enumerate(handles):
        index.upsert(notes([number]))
    assert [best(index, 4) for index in handles] == [("4", "chroma")] * 5
    assert_sound(handles[0], 5)


@pytest.mark.parametrize("deployment", ["folder", "cluster"])
def test_check_and_repair_finish_while_others_work(open_index, request, deployment):
    options = request.getfixturevalue("cluster") if deployment == "cluster" else {}
    index, other = open_index(**options), open_index(**options)
    index.upsert(notes(range(20)))
    stop = threading.Event()

    def repeat(action):
        while not stop.wait(0.05):
            action()

    with ThreadPoolExecutor() as pool:
        actions = [lambda: other.upsert(notes([5])), lambda: best(index, 5), lambda: best(other, 5)]
        busy = [pool.submit(repeat, action) for action in actions]
        try:
            pool.submit(index.repair).result(60)
            assert pool.submit(index.check).result(60).documents == 20
        finally:
            stop.set()
    assert [future.exception() for future in busy] == [None] * 3
    assert_sound(index, 20)


def test_soak_on_a_folder(tmp_path):
    tally = soak.run({"path": tmp_path}, seconds=3)
    assert tally["searches"] and tally["segment files harmed"]
    assert not any(tally[fault] for fault in soak.FAULTS), tally


def test_soak_on_servers_with_chroma_killed(postgres_server, own_chroma, tmp_path):
    options = {"database_url": postgres_server.new_database(), "chroma": own_chroma.url}
    tally = soak.run(options | {"path": tmp_path}, seconds=4, victim=own_chroma)
    assert tally["searches"] and tally["segment files harmed"]
    assert not any(tally[fault] for fault in soak.FAULTS), tally


def read_without_a_gap(pipe, path):
    """Two connections take turns, so that one of them is always reading."""
    first, second = (sqlite3.connect(path / "ledger.sqlite") for _ in range(2))
    pipe.send("ready")
    while True:
        first.execute("BEGIN").execute("SELECT * FROM sr_tenants").fetchall()
        second.rollback()
        first, second = second, first
        time.sleep(0.002)


def test_the_log_stays_small_beside_readers(spawn, open_index, tmp_path, monkeypatch):
    monkeypatch.setattr("semantic_retriever.ledger.sqlite._LOG_BYTES", 2**20)
    index = open_index()
    index.upsert(notes([0]))
    receive(spawn(read_without_a_gap, tmp_path / "index")[1])
    for number in range(200):  # These write some 20 MB to the log.
        index.upsert(notes([number]))
    assert (tmp_path / "index/ledger.sqlite-wal").stat().st_size < 4 * 2**20


@pytest.mark.parametrize("deployment", ["folder", "cluster"])
def test_tenants_can_be_dropped_at_the_same_time(open_index, request, deployment):
    options = request.getfixturevalue("cluster") if deployment == "cluster" else {}
    names = [f"tenant{number}" for number in range(16)]
    with open_index(**options) as index:
        index.upsert(note for name in ["acme", *names] for note in notes(range(40), name))
    index = open_index(**options, max_connections=2)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(index.drop_tenant, names)) == [40] * 16
    assert index.tenants() == ["acme"]
