import resource
import shutil
import signal

import pytest

from benchmarks import faults
from semantic_retriever import SemanticRetrieverError, StorageError
from tests.production.notes import assert_sound, best, notes, open_in_child, receive


def test_kills_at_random_moments_do_no_damage():
    assert faults.run(kills=2) == {}


def test_a_kill_does_no_damage_on_servers(cluster):
    assert faults.run(kills=1, servers=lambda: cluster) == {}


def overwrite(folder):
    for file in folder.rglob("*.*"):
        file.write_bytes(b"\xff" * file.stat().st_size)


def truncate_graph(folder):
    next(folder.rglob("data_level0.bin")).write_bytes(b"")


def remove_graph(folder):
    shutil.rmtree(next(folder.rglob("header.bin")).parent)


@pytest.mark.parametrize("harm", [shutil.rmtree, overwrite, truncate_graph, remove_graph])
def test_a_harmed_chroma_folder_is_rebuilt_without_the_model(open_index, encoder, tmp_path, harm):
    with open_index() as index:
        index.upsert(notes(range(30)))
        index.optimize()
    harm(tmp_path / "index/chroma")
    index = open_index()
    encoder.take_embedded()
    assert best(index, 7) == ("7", "chroma")
    assert_sound(index, 30)
    assert encoder.take_embedded() == []


def test_a_cleanly_closed_chroma_folder_is_kept(open_index, tmp_path):
    def graphs():
        return list(tmp_path.rglob("header.bin"))  # Their folders have random names.

    with open_index() as index:
        index.upsert(notes(range(30)))
        index.optimize()
    before = graphs()
    assert best(open_index(), 7) == ("7", "chroma")
    assert graphs() == before != []


def test_a_chroma_folder_removed_while_open_is_rebuilt(index, tmp_path, no_pauses):
    index.upsert(notes(range(10)))
    index.optimize()
    shutil.rmtree(tmp_path / "index/chroma")
    index.upsert(notes(range(10, 20)))
    assert_sound(index, 20)


def fill_the_disk(pipe, path, room):
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    with open_in_child(path) as index:
        stored = index.upsert(notes(range(10)))
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, resource.RLIM_INFINITY))
        with pytest.raises(StorageError) as refusal:
            for start in range(10, 10_000, 100):
                stored += index.upsert(notes(range(start, start + 100), padding="x" * 2000))
        searchable = [best(index, 3, plan)[0] for plan in ("exact", "chroma")]
        resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        stored += [*refusal.value.stored, *index.upsert(notes([-1]))]
    pipe.send((stored, searchable))


@pytest.mark.parametrize("room", [1, 1_000_000])
def test_a_full_disk_loses_nothing(spawn, open_index, tmp_path, room):
    stored, searchable = receive(spawn(fill_the_disk, tmp_path / "index", room)[1])
    assert searchable == ["3", "3"]
    index = open_index()
    assert [record.id for record in index.scope("acme").scan()] == sorted(stored)
    assert_sound(index, len(stored))


def test_a_failing_model_loses_nothing(index, encoder, monkeypatch):
    index.upsert(notes(range(100), version=1))
    embed = encoder.embed_documents

    def fail_late(texts):
        if "note170" in texts:
            raise RuntimeError("out of memory")
        return embed(texts)

    monkeypatch.setattr(encoder, "embed_documents", fail_late)
    with pytest.raises((RuntimeError, SemanticRetrieverError), match="out of memory"):
        index.upsert(notes([*range(100, 200), *range(100)], version=2))
    acme = index.scope("acme")
    assert acme.count({"version": 1}) == 100
    assert acme.count({"version": 2}) <= 70
    assert_sound(index, acme.count())


def test_a_file_that_is_no_ledger_is_refused_and_left_alone(open_index, tmp_path):
    ledger = tmp_path / "ledger.sqlite"
    ledger.write_bytes(b"something else" * 100)
    with pytest.raises(StorageError, match="not a database"):
        open_index(path=tmp_path)
    assert ledger.read_bytes() == b"something else" * 100


def write_and_hang(pipe, path):
    index = open_in_child(path)
    index.upsert(notes(range(20, 300)))
    pipe.send("written")
    pipe.recv()


@pytest.mark.parametrize("copy", ["backup", "backup that was checked", "closed folder"])
def test_a_copy_never_meets_the_log_of_a_crashed_process(spawn, open_index, tmp_path, copy):
    folder, backup = tmp_path / "index", tmp_path / "backup"
    with open_index() as index:
        index.upsert(notes(range(20)))
        index.backup(backup)
    if copy == "closed folder":
        shutil.copytree(folder, backup, dirs_exist_ok=True)
    elif copy != "backup":
        with open_index(path=backup) as checked:
            assert_sound(checked, 20)
    for _ in range(2):
        child, pipe = spawn(write_and_hang, folder)
        receive(pipe)
        child.kill()
        child.join()
        with open_index(path=shutil.copytree(folder, tmp_path / str(child.pid))) as crashed:
            assert crashed.scope("acme").count() == 300
        shutil.copytree(backup, folder, dirs_exist_ok=True)
        with pytest.raises(StorageError, match=r"replaced.*Delete ledger\.sqlite-wal"):
            open_index()
        for suffix in ("wal", "shm"):
            (folder / f"ledger.sqlite-{suffix}").unlink()
        with open_index() as restored:
            assert restored.scope("acme").count() == 20
