import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from benchmarks import soak
from benchmarks.workers import PROCESSES
from tests.production.notes import assert_sound, best, notes, open_in_child, receive


def serve(pipe, path):
    """Stores what it is sent."""
    with open_in_child(path) as index:
        while documents := pipe.recv():
            pipe.send(index.upsert(documents))


def store(pipe, documents):
    pipe.send(documents)
    receive(pipe)


@pytest.mark.parametrize("ending", ["close", "kill"])
def test_one_process_holds_chroma_and_another_takes_over(spawn, open_index, tmp_path, ending):
    holder, pipe = spawn(serve, tmp_path / "index")
    store(pipe, notes(range(20)))
    index = open_index()
    index.upsert(notes([20]))
    assert best(index, 3) == ("3", "exact")
    assert index.check().ok and not index.check().chroma_compared
    holder.kill() if ending == "kill" else pipe.send(None)
    holder.join()
    assert best(index, 20) == ("20", "chroma")
    assert_sound(index, 21)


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
    assert [best(index, 4) for index in handles] == [("4", "chroma"), *[("4", "exact")] * 4]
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
    assert [one.exception() for one in busy] == [None] * 3
    assert_sound(index, 20)


def test_soak_on_a_folder(tmp_path):
    tally = soak.run({"path": tmp_path}, seconds=3)
    assert tally["searches"] and not any(tally[fault] for fault in soak.FAULTS), tally


def test_soak_on_servers_with_chroma_killed(postgres_server, own_chroma):
    options = {"database_url": postgres_server.new_database(), "chroma": own_chroma.url}
    tally = soak.run(options, seconds=4, victim=own_chroma)
    assert tally["searches"] and not any(tally[fault] for fault in soak.FAULTS), tally
