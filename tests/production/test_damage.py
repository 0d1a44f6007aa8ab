"""Damaged, interrupted and read-only stores."""

import os
import shutil
import sqlite3
import sys
from contextlib import closing
from itertools import count

import pytest

from semantic_retriever import StorageError
from semantic_retriever.ledger import sqlite
from tests.fakes import ids
from tests.production.notes import assert_sound, best, notes, open_in_child, receive


@pytest.fixture
def folder(open_index, tmp_path):
    """A closed index of 300 notes."""
    with open_index() as index:
        index.upsert(notes(range(300), group="a"))
    return tmp_path / "index"


def overwrite(file, offset, data):
    with file.open("r+b") as opened:
        opened.seek(offset)
        opened.write(data)


def test_an_empty_or_missing_ledger_is_refused(open_index, folder):
    for remainder in b"S", b"":
        (folder / "ledger.sqlite").write_bytes(remainder)
        with pytest.raises(StorageError, match=r"ledger\.sqlite is empty"):
            open_index()
    (folder / "ledger.sqlite").unlink()
    with pytest.raises(StorageError, match=r"ledger\.sqlite is missing"):
        open_index()


def test_an_unfinished_backup_is_refused_and_can_be_made_again(
    index, open_index, tmp_path, monkeypatch
):
    index.upsert(notes(range(5)))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("semantic_retriever.ledger.ledger.publish", interrupt)
        index.backup(tmp_path / "backup")
    with pytest.raises(StorageError, match="never finished"):
        open_index(path=tmp_path / "backup")
    index.backup(tmp_path / "backup")
    assert open_index(path=tmp_path / "backup").scope("acme").count() == 5


def interrupt(*_):
    raise KeyboardInterrupt


@pytest.mark.parametrize("table", ["sr_by_id", "sr_documents", "sr_passages"])
def test_a_zeroed_page_is_reported(open_index, folder, table):
    with closing(sqlite3.connect(folder / "ledger.sqlite")) as ledger:
        ((page,),) = ledger.execute("SELECT rootpage FROM sqlite_master WHERE name = ?", [table])
    overwrite(folder / "ledger.sqlite", (page - 1) * 16384, bytes(16384))
    index = open_index()
    assert not index.check().ok
    with pytest.raises(StorageError):
        index.upsert(notes([1]))


@pytest.mark.parametrize("what", ["source", "vector"])
def test_zeroed_bytes_are_reported(open_index, encoder, folder, what):
    shutil.rmtree(folder / "segments")
    vector = encoder.vector("note17").astype("<f4").tobytes()
    at = (folder / "ledger.sqlite").read_bytes().index(b'"note17"' if what == "source" else vector)
    overwrite(folder / "ledger.sqlite", at, bytes(8))
    index = open_index()
    assert "damaged" in index.check().problems[0]
    with pytest.raises(StorageError, match="damaged"):
        index.scope("acme").search("note17")


@pytest.mark.parametrize("while_open", [False, True])
@pytest.mark.parametrize(
    "harm",
    [
        os.unlink,
        lambda file: os.truncate(file, 0),
        lambda file: os.truncate(file, 5000),
        lambda file: overwrite(file, 0, b"\xff" * 300),
        lambda file: overwrite(file, 20_000, bytes(60_000)),
    ],
    ids=["deleted", "emptied", "short", "header", "middle"],
)
def test_a_harmed_segment_is_built_again(
    open_index, encoder, folder, harm, while_open, monkeypatch
):
    monkeypatch.setattr("semantic_retriever.segments.format._LEAST_MAPPED", 1)
    with open_index() as index:
        expected = index.scope("acme").search("note7", filter={"group": "a"})
    scope = open_index().scope("acme")
    assert not while_open or scope.count() == 300
    (file,) = folder.rglob("*.segment")
    whole = file.read_bytes()
    harm(file)
    encoder.take_embedded()
    assert scope.search("note7", filter={"group": "a"}) == expected
    assert (file.read_bytes(), encoder.take_embedded()) == (whole, [])


def test_check_removes_a_segment_that_decayed_unnoticed(open_index, folder):
    (file,) = folder.rglob("*.segment")
    status = file.stat()
    overwrite(file, 20_000, bytes(60_000))
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    index = open_index()
    assert_sound(index, 300)
    assert best(index, 7, "exact") == ("7", "exact")


def test_segments_from_before_a_restore_are_not_believed(open_index, folder, tmp_path):
    with open_index() as index:
        index.backup(tmp_path / "backup")
        index.scope("acme").delete(map(str, range(200)))
        index.upsert(notes(range(300, 400)))
        index.repair()
    shutil.copy(tmp_path / "backup/ledger.sqlite", folder)
    restored = open_index()
    restored.upsert(notes([999]))  # The tenant's version is now beyond the files'.
    assert restored.scope("acme").update(["0", "250", "251"], set={"seen": True}) == 3
    assert sorted(map(int, ids(restored.scope("acme").scan()))) == [*range(300), 999]


def test_foreign_files_do_not_hinder_erasure(open_index, folder):
    (tenant,) = [p for p in (folder / "segments").iterdir() if p.is_dir()]
    (folder / "segments/.DS_Store").touch()
    (tenant / "@eaDir").mkdir()
    index = open_index()
    index.repair()
    assert index.drop_tenant("acme") == 300
    assert not tenant.exists()


def test_repair_rebuilds_a_segment_that_decayed_on_disk(open_index, folder):
    (file,) = folder.glob("segments/*/*.segment")
    status = file.stat()
    overwrite(file, status.st_size // 4, bytes(status.st_size // 2))
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    index = open_index()
    index.repair()
    assert ids(index.scope("acme").search("note7", 1, mode="keyword")) == ["7"]


def search_read_only(pipe, folder, owner):
    if os.geteuid() == 0:  # Root may write anywhere. It has to import all it needs first.
        open_in_child(owner).scope("acme").search("note1")
        os.seteuid(65534)
    with open_in_child(folder) as index:
        with pytest.raises(StorageError, match="read-only"):
            index.upsert(notes([1]))
        while pipe.recv():
            pipe.send((best(index, 7), index.scope("acme").count(), index.check().ok))


@pytest.mark.parametrize("segments", ["kept", "removed"])
def test_a_read_only_folder_can_be_searched(spawn, folder, open_folder, tmp_path, segments):
    if segments == "removed":
        shutil.rmtree(folder / "segments")
    image = shutil.copytree(folder, open_folder / "image")
    files = sorted(image.rglob("*"))
    for path in (image, *files):
        path.chmod(0o555)
    pipe = spawn(search_read_only, image, tmp_path / "other")[1]
    pipe.send(True)
    assert receive(pipe) == (("7", "exact"), 300, True)
    assert sorted(image.rglob("*")) == files
    for path in (image, *files):
        path.chmod(0o755)
    with open_in_child(image) as index:
        index.scope("acme").delete(["1"])
    pipe.send(True)
    assert receive(pipe) == (("7", "exact"), 299, True)


@pytest.mark.parametrize("deployment", ["folder", "cluster"])
def test_an_interrupt_anywhere_in_a_write_leaves_no_lock_held(
    open_index, request, deployment, monkeypatch
):
    options = request.getfixturevalue("cluster") if deployment == "cluster" else {}
    index, other, kept = open_index(**options), open_index(**options), []
    index.upsert(notes([0]))
    monkeypatch.setattr("semantic_retriever.locks.WAIT_SECONDS", 5)
    watched = (
        "ledger/database.py",
        "ledger/sqlite.py",
        "ledger/postgres.py",
        "ledger/writer.py",
        "locks.py",
    )
    for moment in count():
        steps = count()

        def trace(frame, event, _, moment=moment, steps=steps):
            if frame.f_code.co_filename.endswith(watched):
                if event == "call" and next(steps) == moment:
                    raise KeyboardInterrupt
                return trace

        sys.settrace(trace)
        try:
            index.upsert(notes([1]))
            break
        except KeyboardInterrupt as interrupt:
            kept.append(interrupt)  # A notebook keeps the traceback, and all that it holds.
        finally:
            sys.settrace(None)
        assert other.upsert(notes([2])) == index.upsert(notes([2])) == ["2"]
    assert len(kept) > 20
    assert index.drop_tenant("acme") == 3


def test_commits_and_checkpoints_take_one_lock(index, monkeypatch):
    """Old versions of SQLite can lose data if a commit and a checkpoint overlap."""
    locked, unlocked, lock = [], [], sqlite.with_file_lock

    def watching(path, work):
        locked.append(path.name)
        try:
            return lock(path, work)
        finally:
            locked.pop()

    def watch(connection):
        assert connection.execute("PRAGMA fullfsync").fetchall() == [(1,)]
        connection.set_trace_callback(
            lambda text: "ledger.sqlite.lock" in locked or unlocked.append(text)
        )

    index._engine.follower.stop()
    monkeypatch.setattr(sqlite, "with_file_lock", watching)
    index._engine.ledger.database.run("read", watch)
    index.upsert(notes(range(3)))
    index.drop_tenant("acme")
    assert {text.split()[0] for text in unlocked} == {"BEGIN", "SELECT", "COMMIT"}
