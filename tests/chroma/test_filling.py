"""Which collections hold what, and when they are built again."""

import shutil

import pytest

from semantic_retriever import StorageError
from semantic_retriever.chroma import filling, follower
from semantic_retriever.ledger.placements import Placements
from tests.fakes import PARAGRAPHS, field
from tests.production.notes import assert_sound, best, notes


@pytest.fixture(autouse=True)
def small_bounds(monkeypatch):
    for name, value in {"ROUND": 20, "LARGE_TENANT": 20, "SHARED": 30}.items():
        monkeypatch.setattr(filling, name, value)


@pytest.fixture
def open_index(open_index, chroma_server):
    """On a server, where a collection is made in a tenth of the time."""
    url = chroma_server.new_database()
    return lambda *mapping, **options: open_index(*mapping, **{"chroma": url, **options})


def collections(index):
    """Each collection's number of records, once Chroma has caught up."""
    index.optimize()
    store = index._engine.follower.store
    return {name: store.ask("count", name) for name in store.ask("inventory")}


def sizes(index):
    return sorted((filling.is_own(name), count) for name, count in collections(index).items())


def test_a_tenant_that_grows_ends_in_one_collection_of_its_own(index):
    index.upsert(notes(range(5)) + notes(range(5), "globex"))
    assert sizes(index) == [(False, 10)]
    for start in range(5, 95, 15):
        index.upsert(notes(range(start, start + 15)))
        assert sizes(index) == [(False, 5), (True, start + 15)]
    assert best(index, 2) == ("2", "chroma")
    assert_sound(index, 100)


@pytest.mark.parametrize(("given", "expected"), [({}, (48, 256)), ({"m": 16}, (16, 256))])
def test_a_tenant_that_grows_huge_gets_a_denser_graph(open_index, monkeypatch, given, expected):
    monkeypatch.setattr(filling, "HUGE_TENANT", 50)
    index = open_index(field(dense_embedding_config={"method": {"parameters": given}}))
    for size, options in ((30, (16, 100)), (60, expected)):
        index.upsert(notes(range(size - 30, size)))
        ((name, count),) = collections(index).items()
        hnsw = index._engine.follower.store._client.on(name, "get_model").configuration_json["hnsw"]
        assert (count, hnsw["max_neighbors"], hnsw["ef_construction"]) == (size, *options)


def test_small_tenants_that_grow_are_spread_over_collections(index):
    for start in (0, 2):
        index.upsert(note for t in range(8) for note in notes(range(start, 2 + 4 * start), f"t{t}"))
        assert max(collections(index).values()) <= 30
    assert_sound(index, 80)


def test_a_collection_is_kept_until_much_of_it_is_dead(index):
    index.upsert(notes(range(100)))
    acme, first = index.scope("acme"), collections(index)
    acme.update(ids=range(100), set={"seen": True})
    acme.delete(map(str, range(10)))
    assert collections(index) == first
    assert best(index, 50) == ("50", "chroma")
    assert_sound(index, 90)
    acme.delete(map(str, range(50)))
    assert sizes(index) == [(True, 50)]
    acme.clear()
    assert collections(index) == {}


def test_a_long_document_that_is_rewritten_does_not_pile_up(open_index):
    index = open_index(field(chunking=PARAGRAPHS))
    index.upsert(notes(range(40)))
    for draft in range(6):
        text = "".join(f"draft{draft} part{part}\n\n" for part in range(30))
        index.scope("acme").upsert([{"_id": "long", "text": text}])
        assert sum(collections(index).values()) <= 100


def test_documents_with_no_passages_are_passed_over(open_index):
    index = open_index(field(chunking=PARAGRAPHS))
    index.scope("globex").upsert([{"_id": "blank"}])
    assert sizes(index) == [(False, 0)]
    index.scope("acme").upsert({"_id": n, "text": f"note{n}\n\n" * 5 * (n > 14)} for n in range(19))
    assert sizes(index) == [(False, 0), (True, 20)]
    assert_sound(index, 20)


def test_repair_erases_what_an_unfinished_round_sent(open_index, encoder, tmp_path, monkeypatch):
    index, save = open_index(chroma=None), Placements.save
    index.upsert(notes([1]))
    index.optimize()
    index.upsert(notes([2]))

    def fail_after_sending(self, placements):
        if placements[0].live == 2:
            raise StorageError("The disk is full.")
        save(self, placements)

    def traces():
        vector = encoder.vector("note2").astype("<f4")[:4].tobytes()
        return [file for file in tmp_path.rglob("chroma.sqlite3") if vector in file.read_bytes()]

    with monkeypatch.context() as patch, pytest.raises(StorageError):
        patch.setattr(Placements, "save", fail_after_sending)
        index.optimize()
    index.scope("acme").delete(["2"])
    assert traces()
    assert_sound(index, 1)
    index.repair()
    assert not traces()


def test_a_chroma_folder_from_an_earlier_day_is_not_believed(open_index, tmp_path):
    for number, paths in enumerate([("index/chroma", "earlier"), ("earlier", "index/chroma")]):
        with open_index(chroma=None) as index:
            index.upsert(notes([number]))
            index.optimize()
        shutil.copytree(*(tmp_path / path for path in paths), dirs_exist_ok=True)
    assert best(open_index(chroma=None), 1) == ("1", "chroma")


def test_the_rows_of_a_machine_that_has_gone_are_forgotten(
    open_index, postgres_server, tmp_path, monkeypatch
):
    url, start = postgres_server.new_database(), filling.today()
    gone, staying = (open_index(path=tmp_path / n, database_url=url, chroma=None) for n in "ab")
    gone.upsert(notes(range(3)))
    gone.optimize()
    gone.close()
    kept = collections(staying)
    for days, stores in ((5, 2), (10, 1), (100, 1)):
        monkeypatch.setattr(follower, "today", lambda days=days: start + days)
        staying.repair()
        assert len(staying._engine.follower.totals()) == stores
    assert collections(staying) == kept
