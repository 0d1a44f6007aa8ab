"""Four processes tag, revoke and delete the same documents at once."""

import pytest

from benchmarks.workers import PROCESSES
from semantic_retriever import ALL_ROLES
from tests.fakes import ids
from tests.production.notes import assert_sound, notes, open_in_child, receive

WORKERS, ROUNDS = 4, 12
#: Each turn revokes one document and deletes another. The last ten are only tagged.
TURNS = WORKERS * ROUNDS
DOCUMENTS = 2 * TURNS + 10


def work(pipe, barrier, worker, options):
    """Sends the ids that it saw again after its own revocation or deletion had returned."""
    with open_in_child(**options) as index:
        admin, temp = index.scope("acme", ALL_ROLES), index.scope("acme", ["temp"])
        gone, returned = set(), set()
        for turn in range(worker, TURNS, WORKERS):
            barrier.wait(90)
            revoked, deleted = str(turn), str(TURNS + turn)
            steps = [
                (admin.update, {"filter": {"kind": "note"}, "add": {"tags": [turn]}}),
                (admin.update, {"ids": range(DOCUMENTS), "set": {f"last.{worker}": turn}}),
                (admin.update, {"ids": [revoked], "remove": {"allowed_roles": ["temp"]}}),
                (admin.delete, {"filter": {"_id": deleted}}),
            ]
            # Each worker starts at another step, so that different changes meet.
            for change, arguments in steps[worker:] + steps[:worker]:
                assert change(**arguments)
            gone |= {revoked, deleted}
            returned |= gone & {*ids(temp.get(gone)), *ids(temp.search("note", DOCUMENTS))}
    pipe.send(returned)


@pytest.mark.parametrize("deployment", ["folder", "cluster"])
def test_no_update_is_lost_and_nothing_comes_back(spawn, open_index, tmp_path, request, deployment):
    folder = {"path": tmp_path / "index"}
    options = folder if deployment == "folder" else request.getfixturevalue("cluster")
    index = open_index(**options)
    index.upsert(notes(range(DOCUMENTS), kind="note", allowed_roles=["staff", "temp"]))
    barrier = PROCESSES.Barrier(WORKERS)
    pipes = [spawn(work, barrier, worker, options)[1] for worker in range(WORKERS)]
    assert [receive(pipe) for pipe in pipes] == [set()] * WORKERS

    sources = {int(record.id): record.source for record in index.scope("acme", ALL_ROLES).scan()}
    assert sorted(sources) == [*range(TURNS), *range(2 * TURNS, DOCUMENTS)]
    last = {str(worker): TURNS - WORKERS + worker for worker in range(WORKERS)}
    for number, source in sources.items():
        assert (sorted(source["tags"]), source["last"]) == (list(range(TURNS)), last)
        assert source["allowed_roles"] == (["staff"] if number < TURNS else ["staff", "temp"])
    assert_sound(index, TURNS + 10)
    for plan in ("exact", "chroma"):
        hits = index.scope("acme", ["temp"]).search("note", DOCUMENTS, plan=plan)
        assert sorted(map(int, ids(hits))) == list(range(2 * TURNS, DOCUMENTS))
