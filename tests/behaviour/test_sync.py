import pytest

from semantic_retriever import (
    ALL_ROLES,
    DocumentError,
    FilterError,
    ModelError,
    ScopeError,
    SyncReport,
)
from tests.fakes import PARAGRAPHS, field, ids

WIKI = {"source": "wiki"}
EVERY_ID = ["a", "b", "c", "hidden", "ticket"]


def page(name, text=None, **metadata):
    return {"_id": name, "text": text or f"about {name}", **WIKI, **metadata}


@pytest.fixture
def index(open_index, encoder):
    index = open_index(field(chunking=PARAGRAPHS))
    others = [page("hidden", allowed_roles=["lead"]), page("ticket", source="desk")]
    index.scope("acme", ALL_ROLES).upsert([page("a"), page("b", "one\n\ntwo"), page("c"), *others])
    index.scope("globex").upsert([page("c", "elsewhere")])
    encoder.take_embedded()
    return index


@pytest.fixture
def acme(index):
    return index.scope("acme")


def every_id(index):
    return ids(index.scope("acme", ALL_ROLES).scan())


def test_the_visible_documents_under_the_filter_become_those_given(index, acme, encoder):
    pages = [page("a"), page("b", "one\n\nthree"), page("d")]
    assert acme.sync(iter(pages), filter=WIKI) == SyncReport(stored=2, unchanged=1, deleted=1)
    assert encoder.take_embedded() == ["three", "about d"]
    assert every_id(index) == ["a", "b", "d", "hidden", "ticket"]
    assert index.scope("globex").count() == 1
    reordered = [dict(reversed(given.items())) for given in pages]
    assert acme.sync(reordered, filter=WIKI) == SyncReport(0, 3, 0)
    assert encoder.take_embedded() == []


def test_only_the_tenants_own_text_is_spared_embedding(acme, encoder):
    pages = [page("a", reviewed=True), page("renamed", "about c"), page("copy", "elsewhere")]
    assert acme.sync(pages, filter=WIKI) == SyncReport(3, 0, 2)
    assert encoder.take_embedded() == ["elsewhere"]
    (hit,) = acme.search("about c", 1, mode="semantic")
    assert (hit.id, hit.relevance) == ("renamed", pytest.approx(1))


def test_it_deletes_last(acme):
    def pages():
        yield page("d")
        assert len(acme.get(["a", "b", "c"])) == 3

    assert acme.sync(pages(), filter=WIKI) == SyncReport(1, 0, 3)


def test_nothing_is_deleted_after_a_failure(index, acme, encoder, monkeypatch):
    def unreachable(*_):
        raise ConnectionError("down")

    with pytest.raises(ConnectionError):
        acme.sync(map(unreachable, [1]), filter=WIKI)
    with pytest.raises(DocumentError) as failure:
        acme.sync([page("a", "new"), page("bad", 7)], filter=WIKI)
    assert failure.value.stored == ["a"]
    with pytest.raises(ScopeError, match="filter of the sync"):
        acme.sync([page("stray", source="desk")], filter=WIKI)
    with pytest.raises(ScopeError, match="cannot see"):
        acme.sync([page("hidden")], filter=WIKI)
    monkeypatch.setattr(encoder, "embed_documents", unreachable)
    with pytest.raises(ModelError):
        acme.sync([page("d")], filter=WIKI)
    assert every_id(index) == EVERY_ID


def test_empty_and_missing_arguments(index, acme):
    with pytest.raises(FilterError, match="needs a filter"):
        acme.sync([], filter=None)
    for vacuous in {"must": []}, {"$and": []}, {"source": {"$nin": []}}, {"$and": [{"bool": {}}]}:
        with pytest.raises(FilterError, match="condition"):
            acme.sync([], filter=vacuous)
    for documents in (None, "", {}, page("a")):
        with pytest.raises(DocumentError, match="iterable of documents"):
            acme.sync(documents, filter=WIKI)
    assert acme.sync([], filter={"source": {"$in": []}}) == SyncReport(0, 0, 0)
    assert index.scope("new").sync([], filter={}) == SyncReport(0, 0, 0)
    assert acme.sync([], filter=WIKI) == SyncReport(0, 0, 3)
    assert acme.sync([], filter={}) == SyncReport(0, 0, 1)
    assert every_id(index) == ["hidden"]


def test_the_last_of_a_repeated_id_wins_on_every_run(acme):
    for _ in range(2):
        acme.sync([page("a", "first"), page("a")], filter=WIKI)
        assert [record.source["text"] for record in acme.scan(WIKI)] == ["about a"]


def test_a_changed_external_vector_is_a_change(open_index):
    scope = open_index(field(model_id="external")).scope("acme")
    scope.upsert([page("a", _vector=[1, 0]), page("b", _vector=[1, 0])])
    pages = [page("a", _vector=[1, 0]), page("b", _vector=[0, 1])]
    assert scope.sync(pages, filter=WIKI) == SyncReport(1, 1, 0)
    assert scope.get(["b"])[0].vector == [0, 1]
