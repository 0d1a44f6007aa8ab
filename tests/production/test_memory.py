import gc
import tracemalloc
from contextlib import contextmanager

import pytest
from filelock import FileLock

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


def test_ten_thousand_tenants_stay_within_the_budget(open_index, tmp_path):
    index = open_index(memory_budget=BUDGET)
    with FileLock(tmp_path / "index/chroma.lock"):  # Chroma plays no part in the budget.
        index.upsert(one for number in range(10_000) for one in notes([number], f"t{number}"))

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
    index.repair()  # This takes more than one round of replay.
    assert_sound(index, 2500)


@pytest.mark.parametrize("plan", ["exact", "chroma"])
def test_no_budget_at_all_still_works(open_index, plan):
    index = open_index(memory_budget=0)
    index.upsert(notes(range(20)))
    assert best(index, 7, plan) == ("7", plan)
