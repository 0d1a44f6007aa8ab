"""Facets, and scanning in order and by pages."""

import pytest

from semantic_retriever import ALL_ROLES, QueryError
from tests.fakes import ids

MAPPING = {
    "properties": {
        "text": {"type": "text"},
        "title": {"type": "text", "fields": {"raw": {"type": "keyword"}}},
        "when": {"type": "date"},
    }
}


@pytest.fixture
def index(open_index):
    return open_index(MAPPING)


@pytest.fixture
def acme(index):
    return index.scope("acme", ALL_ROLES)


def store(scope, key, **values):
    """A write for each, so that the documents do not share one batch."""
    for name, value in values.items():
        scope.upsert([{"_id": name} | ({} if value is ... else {key: value})])


def test_facets_count_documents_commonest_first(acme):
    store(acme, "tags", a=["x", "y", "x"], b="y", c=[["y"], 2], d=2.0, e=False, f=None, g=[], h=...)
    assert list(acme.facets("tags").items()) == [("y", 3), (2, 2), (False, 1), ("x", 1)]
    assert acme.facets("tags", {"tags": "x"}) == {"x": 1, "y": 1}
    acme.delete(["a"])
    acme.update(["b"], set={"tags": "z"})
    assert acme.facets("tags") == {2: 2, False: 1, "y": 1, "z": 1}


def test_facets_read_any_key_that_a_filter_can(acme):
    long = "word " * 200
    acme.upsert(
        [
            {"_id": "a", "title": long, "by": [{"team": "x"}, {"team": "y"}], "_parent": "p"},
            {"_id": "b", "title": "Short one", "by": {"team": "x"}, "when": "2024-03-01"},
        ]
    )
    assert acme.facets("title") == acme.facets("title.raw") == {long: 1, "Short one": 1}
    assert (acme.facets("by.team"), acme.facets("by")) == ({"x": 2, "y": 1}, {})
    assert (acme.facets("when"), acme.facets("_id")) == ({"2024-03-01": 1}, {"a": 1, "b": 1})
    assert (acme.facets("tenant_id"), acme.facets("_parent")) == ({"acme": 2}, {"p": 1})


def test_empty_cases_and_bad_arguments(index, acme):
    assert (acme.facets("n"), list(acme.scan(order_by="n"))) == ({}, [])
    store(acme, "n", a=1)
    assert acme.facets("absent") == acme.facets("n", {"$or": []}) == {}
    assert list(acme.scan(limit=0)) == list(acme.scan(order_by="n", offset=1)) == []
    for key in ("", None, 7, "$or"):
        with pytest.raises(QueryError, match="'key'"):
            acme.facets(key)
    for name, bad in [("order_by", "-"), ("order_by", ["n"]), ("offset", -1), ("limit", True)]:
        with pytest.raises(QueryError, match=name):
            acme.scan(**{name: bad})


@pytest.mark.parametrize(
    ("key", "ascending"),
    [
        ("n", [-(2**70), -1.5, 2, 10, 2**53, 2**53 + 1]),
        ("n", ["", "1", "1999", "5", "B", "a", "a" * 300 + "x", "a" * 300 + "y", "b", "환불"]),
        (
            "n",
            ["2023-12-31", "2024-01-01T09:00+09:00", "2024-01-01T01:00Z", "2024/2/1", "2024-10-01"],
        ),
        ("n", ["2023", "2024-01-15", "2024-02", "2024-03-01", "2025"]),
        ("when", ["2020-01-01", 1_700_000_000_000, "2024-01-01"]),
    ],
    ids=["numbers", "strings", "dates", "months among dates", "declared dates"],
)
def test_scan_sorts_by_value_with_the_missing_last(acme, key, ascending):
    names = [f"v{9 - place}" for place in range(len(ascending))]
    store(acme, key, a=..., b=None, c=[], **dict(zip(names, ascending, strict=True)))
    assert ids(acme.scan(order_by=key)) == [*names, "a", "b", "c"]
    assert ids(acme.scan(order_by=f"-{key}")) == [*reversed(names), "a", "b", "c"]


def test_a_list_sorts_by_its_first_value_in_that_order(acme):
    store(acme, "n", a=5, b=[9, 1], c=5)
    assert ids(acme.scan(order_by="n")) == ids(acme.scan(order_by="-n")) == ["b", "a", "c"]
    assert ids(acme.scan(order_by="-_id")) == ["c", "b", "a"]


def test_pages_fit_together_across_segments(index, acme):
    ranks = {f"{number * 37 % 1200:04}": number % 7 for number in range(1200)}
    acme.upsert({"_id": name, "rank": rank} for name, rank in ranks.items())
    index.optimize()
    store(acme, "rank", **{"0003": 9, "extra": 3})
    acme.delete(["0000"])
    ranks = ranks | {"0003": 9, "extra": 3}
    wanted = sorted(name for name, rank in ranks.items() if rank)
    for order_by, sign in [(None, 0), ("rank", 1), ("-rank", -1)]:
        pages = [
            acme.scan({"rank": {"$gt": 0}}, order_by=order_by, offset=offset, limit=250)
            for offset in range(0, 1250, 250)
        ]
        listed = [name for page in pages for name in ids(page)]
        assert listed == sorted(wanted, key=lambda name: sign * ranks[name])


def test_a_running_scan_gives_nothing_that_was_revoked_meanwhile(index, acme):
    acme.upsert({"_id": f"{number:03}", "n": number} for number in range(100))
    records = index.scope("acme").scan(order_by="-n")
    assert next(records).id == "099"
    acme.update(["001"], set={"allowed_roles": []})
    acme.delete(["002"])
    assert ids(records)[-3:] == ["004", "003", "000"]


def test_facets_keep_flags_and_numbers_apart(index):
    values = [True, 1, 1.0, False]
    index.upsert({"_id": n, "text": "x", "v": value} for n, value in enumerate(values))
    assert repr(index.scope().facets("v")) == "{1: 2, False: 1, True: 1}"


def test_scan_keeps_the_first_of_each_group(index):
    values = ["a", "b", "a", None, ["b", "c"], None]
    index.upsert({"_id": n, "text": "x", "v": value} for n, value in enumerate(values))
    assert ids(index.scope().scan(group_by="v")) == ["0", "1", "3", "4"]
    assert ids(index.scope().scan(group_by="v", order_by="-_id", offset=1, limit=2)) == ["4", "2"]


def test_one_stray_date_does_not_disable_a_pinned_filter(index):
    index.upsert(
        [{"_id": "b", "text": "x", "ver": "b"}, {"_id": "d", "text": "x", "ver": "2024-01-01"}]
    )
    for bound in ({"$gte": "a"}, {"$lte": "z"}):
        scope = index.scope(filter={"ver": bound})
        assert ids(scope.search("x")) == ids(scope.get(["b", "d"])) == ["b"]
