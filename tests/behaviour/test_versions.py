"""A handle that has just searched sees at once what another handle has done."""

import pytest

from semantic_retriever import FilterError
from tests.fakes import ids


@pytest.fixture
def scopes(open_index):
    """A reader whose last snapshot is current, and a writer on another handle."""
    reader, writer = (open_index().scope("acme", ["hr"]) for _ in range(2))
    writer.upsert(
        {"_id": word, "text": word, "allowed_roles": ["hr", "it"], "day": "2024-01-01"}
        for word in ("salary", "holiday")
    )
    assert ids(reader.search("salary", 1)) == ["salary"]
    return reader, writer


def test_a_search_with_no_hits_does_not_miss_a_new_document(scopes):
    reader, writer = scopes
    assert reader.search("pension", mode="keyword") == []
    writer.upsert([{"_id": "pension", "text": "pension"}])
    assert ids(reader.search("pension", mode="keyword")) == ["pension"]


def test_a_new_document_outranks_hits_that_have_not_changed(scopes):
    reader, writer = scopes
    writer.upsert([{"_id": "best", "text": "salary review"}])
    assert ids(reader.search("salary review", 2)) == ["best", "salary"]


@pytest.mark.parametrize(
    ("read", "expected"),
    [
        (lambda scope: ids(scope.search("salary")), ["holiday"]),
        (lambda scope: ids(scope.scan()), ["holiday"]),
        (lambda scope: scope.count(), 1),
        (lambda scope: scope.facets("_id"), {"holiday": 1}),
        (lambda scope: scope.explain("salarry").query, "salarry"),
    ],
)
def test_a_revocation_holds_at_once(scopes, open_index, read, expected):
    open_index().scope("acme", ["it"]).update(["salary"], remove={"allowed_roles": ["hr"]})
    assert read(scopes[0]) == expected


def test_a_refusal_is_not_out_of_date(scopes):
    reader, writer = scopes
    with pytest.raises(FilterError, match="holds dates"):
        reader.count({"day": {"$gt": "a"}})
    writer.update(["salary", "holiday"], set={"day": "monday"})
    assert reader.count({"day": {"$gt": "a"}}) == 2


def test_a_dropped_tenant_is_gone(scopes, open_index):
    open_index().drop_tenant("acme")
    assert scopes[0].search("salary") == []


def test_a_new_field_is_searched(scopes, open_index):
    open_index().update_mapping({"properties": {"day": {"type": "text"}}})
    assert len(scopes[0].search("2024-01-01", mode="keyword")) == 2


def test_a_scan_keeps_its_order_over_large_changed_and_deleted_documents(open_index):
    scope, names = open_index().scope("acme"), [f"{n:03}" for n in range(100)]
    scope.upsert(
        {"_id": name, "text": "x", "kind": "a", "bulk": "y" * 9000 * (n % 3 == 0)}
        for n, name in enumerate(reversed(names))
    )
    scan = scope.scan({"kind": "a"})
    first = next(scan)
    scope.delete(["050", "051"])
    scope.update(["060", "061"], set={"kind": "b"})
    scope.update(["069", "070"], set={"seen": True})
    found = [first, *scan]
    assert ids(found) == [name for name in names if name not in ("050", "051", "060", "061")]
    assert [it.id for it in found if "seen" in it.source] == ["069", "070"]


def test_the_callers_own_error_is_raised_without_a_second_try(scopes):
    seen = []
    with pytest.raises(ZeroDivisionError):
        scopes[0].search("salary", distinct=lambda hit: seen.append(hit) or 1 / 0)
    assert len(seen) == 1
