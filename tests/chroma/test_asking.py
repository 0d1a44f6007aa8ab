"""What a search can ask of Chroma, and an index that does without."""

import logging
import resource
import sys
from functools import partial

import psutil
import pytest

from benchmarks.workers import chroma_workers
from semantic_retriever import QueryError, StorageError
from semantic_retriever.chroma import filling, follower
from semantic_retriever.locks import wait_for
from semantic_retriever.search import plans
from tests.production.notes import assert_sound, best, notes


def questions(index, encoder):
    """`records` and `nearest` for the tenant acme, as a search on the plan `auto` calls them."""
    engine, vector = index._engine, encoder.vector("note7").astype("<f4")
    tenant = engine.ledger.read(lambda reader: reader.tenant("acme"))
    field = engine.ledger.catalog().fields["text"]
    return (
        lambda: engine.follower.records(tenant, field),
        lambda: engine.follower.nearest(tenant.key, field, vector, list, patient=False),
    )


def test_a_search_does_not_wait_for_the_worker_and_then_keeps_its_connection(
    open_index, encoder, tmp_path
):
    with open_index() as index:
        index.upsert(notes(range(20)) + notes(range(20), "globex"))
        index.optimize()
    records, nearest = questions(open_index(), encoder)
    assert nearest() is nearest() is None
    assert (records(), chroma_workers(tmp_path / "index")) == (20, [])
    assert nearest() is None
    wait_for(nearest, "the worker", 60)
    (worker,) = chroma_workers(tmp_path / "index")
    sockets = set(worker.net_connections("unix"))
    answers = list(filter(None, (nearest() for _ in range(20))))
    assert set(worker.net_connections("unix")) == sockets
    upto, contents = answers[-1]
    assert (upto - (20 - 7) in contents, len(contents)) == (True, 20)

    worker.suspend()
    try:
        wait_for(lambda: worker.status() == psutil.STATUS_STOPPED, "the signal", 60)
        assert nearest() is nearest() is None
    finally:
        worker.resume()
    wait_for(nearest, "the worker", 60)


def test_searching_has_chroma_take_in_what_others_wrote(
    open_index, encoder, chroma_server, monkeypatch
):
    index = open_index(chroma=chroma_server.new_database())
    open_index(chroma=False).upsert(notes(range(20)))
    monkeypatch.setattr(follower, "BACKLOG_SECONDS", 0)
    records, _ = questions(index, encoder)
    assert records() == 0
    wait_for(lambda: records() == 20, "Chroma", 60)


def test_a_graph_outlasts_a_killed_worker(index, tmp_path):
    index.upsert(notes(range(1100)))  # Chroma saves its graph after 1,000.
    index.optimize()
    graphs = list(tmp_path.rglob("header.bin"))
    for number in (1100, 1101):
        (worker,) = chroma_workers(tmp_path / "index")
        worker.kill()
        index.upsert(notes([number]))
        assert best(index, 1099) == ("1099", "chroma")
    assert list(tmp_path.rglob("header.bin")) == graphs
    assert_sound(index, 1102)


def test_few_descriptors_are_enough_for_many_collections(index, monkeypatch, tmp_path):
    monkeypatch.setattr(filling, "LARGE_TENANT", 1)
    index.upsert(notes([1]))
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(96, psutil.Process().num_fds() + 32), hard))
    try:
        index.optimize()  # The worker inherits the limit.
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    index.upsert(note for tenant in range(11) for note in notes([1], f"t{tenant}"))
    assert_sound(index, 12)


@pytest.mark.parametrize("way", ["turned off", "not installed"])
def test_an_index_without_chroma_scans_and_erases(open_index, tmp_path, caplog, monkeypatch, way):
    folder = tmp_path / "index"
    with open_index() as index:
        index.upsert(notes(range(5)) + notes([1], "globex"))
        index.optimize()
    caplog.set_level(logging.WARNING)
    with monkeypatch.context() as patch:
        if way == "not installed":
            patch.setitem(sys.modules, "chromadb", None)
            with pytest.raises(StorageError, match=r"install .*\[chroma\]"):
                open_index(chroma="http://127.0.0.1:1")
        index = open_index(chroma=False if way == "turned off" else None)
        index.upsert(notes([7]))
        index.optimize()
        assert best(index, 7, "auto") == ("7", "exact")
        advice = "chroma=False" if way == "turned off" else r"install .*\[chroma\]"
        for mode in ("keyword", "hybrid"):
            with pytest.raises(QueryError, match=advice):
                index.scope("nobody").search("note7", mode=mode, plan="chroma")
        assert (index.check().ok, index.check().chroma_compared) == (True, False)
        assert index.drop_tenant("globex") == 1
        assert list((folder / "chroma").iterdir()) == chroma_workers(folder) == []
        index.repair()
    assert caplog.records == []
    assert best(open_index(), 7) == ("7", "chroma")


def test_auto_takes_chroma_where_enough_passages_pass_the_filter(index, monkeypatch):
    monkeypatch.setattr(plans, "LEAST_VALUES", 64 * 100)
    index.upsert(notes(range(500), kind="usual") + notes(range(500, 510), kind="rare"))
    index.optimize()
    wait_for(lambda: best(index, 7, "auto") == ("7", "chroma"), "the graph", 60)
    scope = index.scope("acme")
    scope.delete(["8"])
    scope.upsert(notes([900], kind="usual"))
    for kind, plan in [("usual", "chroma"), ("rare", "exact")]:
        found = scope.explain("note8 note900 note9", 2, filter={"kind": kind})
        exact = scope.search("note8 note900 note9", 2, filter={"kind": kind}, plan="exact")
        assert (found.plans, found.hits) == ({"text": plan}, exact)


def test_what_changes_while_chroma_answers_is_seen(index, monkeypatch):
    monkeypatch.setattr(plans, "_BY_OTHER_LEGS", 1)
    index.upsert(notes(range(500), kind="usual") + notes(range(500, 1000), kind="other"))
    index.optimize()
    scope, ask = index.scope("acme"), plans.ask

    def ask_and_write(*arguments):
        advice = ask(*arguments)
        scope.update(["700"], set={"kind": "usual"})
        scope.delete(["7"])
        scope.upsert(notes([2000], kind="usual"))
        return advice

    monkeypatch.setattr(plans, "ask", ask_and_write)
    search = partial(scope.explain, "note7 note9 note700 note2000", filter={"kind": "usual"})
    found = search(plan="chroma")
    assert (found.plans, found.hits) == ({"text": "chroma"}, search(plan="exact").hits)
    assert {"7", "9", "700", "2000"} & {hit.id for hit in found.hits} == {"9", "700", "2000"}
