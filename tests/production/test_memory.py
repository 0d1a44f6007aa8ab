import gc
import os
import tracemalloc
from contextlib import contextmanager

import psutil
import pytest

from semantic_retriever import Record
from tests.fakes import WordEncoder
from tests.production.notes import assert_sound, best, notes

BUDGET = 2**20


@contextmanager
def keeping_at_most(limit):
    """Of what Python and NumPy allocate inside the block, no more than this may outlive it."""
    tracemalloc.start()
    try:
        yield
        gc.collect()
        assert tracemalloc.get_traced_memory()[0] <= limit
    finally:
        tracemalloc.stop()


def test_ten_thousand_tenants_stay_within_the_budget(open_index):
    index = open_index(memory_budget=BUDGET)
    index._engine.follower.stop()  # Chroma plays no part in the budget.
    index.upsert(note for number in range(10_000) for note in notes([number], f"t{number}"))

    def search(numbers):
        for number in numbers:
            assert index.scope(f"t{number}").search("note1")[0].id == str(number)

    search(range(3))
    with keeping_at_most(BUDGET):
        search(range(0, 10_000, 25))
    assert len(index.tenants()) == 10_000


def test_a_tenant_larger_than_the_budget_is_searchable(open_index):
    index = open_index(memory_budget=BUDGET, models={"words": WordEncoder(256)})
    index.upsert(notes(range(2500)))
    acme = index.scope("acme")
    assert best(index, 2400) == ("2400", "chroma")
    with keeping_at_most(BUDGET):
        assert best(index, 1234, "exact") == ("1234", "exact")
        assert acme.search("note77")[0].id == "77"
    assert_sound(index, 2500)


@pytest.mark.parametrize("plan", ["exact", "chroma"])
def test_no_budget_at_all_still_works(open_index, plan):
    index = open_index(memory_budget=0)
    index.upsert(notes(range(20)))
    assert best(index, 7, plan) == ("7", plan)


def test_few_files_stay_mapped(open_index, monkeypatch):
    gc.collect()  # Earlier tests may have left maps behind.
    monkeypatch.setattr("semantic_retriever.segments.format._LEAST_MAPPED", 0)
    monkeypatch.setattr("os.sysconf", {"SC_OPEN_MAX": 32}.get)
    with open_index() as index:
        index.upsert(note for tenant in range(30) for note in notes(range(40), f"t{tenant}"))
    index, process = open_index(), psutil.Process()
    for tenant in range(30):
        assert index.scope(f"t{tenant}").search("note7")[0].id == "7"
    assert 0 < sum(file.path.endswith(".segment") for file in process.open_files()) <= 9


def test_no_file_is_mapped_when_it_is_erased(open_index, monkeypatch, tmp_path):
    """Windows cannot delete such a file."""
    index, unlink, erased = open_index(chroma=False), os.unlink, []

    def watching(path, **options):
        if str(path).endswith(".segment"):
            maps = psutil.Process().memory_maps()
            erased.append(any(it.path.endswith(os.path.basename(path)) for it in maps))
        unlink(path, **options)

    for tenant in ("acme", "globex"):
        index.upsert(notes(range(1000), tenant))
        index.scope(tenant).delete(["1"])
        index.scope(tenant).search("note2")
    assert any(str(tmp_path / "index/segments") in it.path for it in psutil.Process().memory_maps())
    monkeypatch.setattr(os, "unlink", watching)
    index.drop_tenant("globex")
    index.scope("acme").search("note2")
    index.repair()
    assert erased == [False, False]


def test_large_documents_are_read_a_few_at_a_time(open_index):
    index = open_index({"properties": {"title": {"type": "text"}}})
    scope, names = index.scope("acme", ["reader"]), list(map(str, range(60)))
    scope.upsert(Record(name, {"title": "x"}, attachment="x" * 2**20) for name in names)
    tracemalloc.start()
    try:
        assert sum(1 for _ in scope.scan()) == scope.delete(names) == 60
        assert tracemalloc.get_traced_memory()[1] < 25 * 2**20
    finally:
        tracemalloc.stop()
