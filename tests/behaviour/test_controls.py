"""Paging, grouping, recency and context in a search."""

import random
from datetime import UTC, datetime, timedelta

import pytest

from semantic_retriever import ALL_ROLES, Mmr, QueryError, Recency
from tests.fakes import PARAGRAPHS, field, ids

MAPPING = field(chunking=PARAGRAPHS)
RECENT = Recency("updated", half_life=timedelta(days=30))
WORDS = ["refund", "parcel", "invoice", "delay", "card", "label", "store", "credit"]


@pytest.fixture
def index(open_index):
    return open_index(MAPPING)


@pytest.fixture
def acme(index):
    return index.scope("acme")


def articles(count, seed=0, prefix="d"):
    chance = random.Random(seed)
    return [
        {
            "_id": f"{prefix}{number:03}",
            "text": "\n\n".join(" ".join(chance.choices(WORDS, k=5)) for _ in range(4)),
            "source": f"s{chance.randrange(9)}",
            "updated": f"202{seed}-{chance.randint(1, 12):02}-01",
        }
        for number in range(count)
    ]


def places(hits):
    return [(hit.id, hit.start, hit.end) for hit in hits]


def test_pages_neither_repeat_nor_skip(acme):
    twins = [{"_id": f"twin{n}", "text": "refund delay", "source": "s0"} for n in range(20)]
    acme.upsert(articles(70) + twins)
    for options in [
        {},
        {"mode": "semantic"},
        {"mode": "keyword"},
        {"fusion": "rrf"},
        {"fusion": "min_max", "recency": RECENT},
        {"unit": "passage"},
        {"group_by": "source"},
        {"recency": RECENT},
    ]:
        whole = acme.search("refund delay", 91, **options)
        pages = [acme.search("refund delay", 7, offset=at, **options) for at in range(0, 91, 7)]
        assert places(hit for page in pages for hit in page) == places(whole), options
    pages = [acme.search("refund", 7, offset=at, mmr=Mmr()) for at in range(0, 98, 7)]
    assert sorted(hit.id for page in pages for hit in page) == ids(acme.scan())


def test_groups_are_found_however_deep_they_lie(index, acme, plan):
    crowd = [{"_id": f"c{n:03}", "text": "refund", "source": "faq"} for n in range(300)]
    rare = [{"_id": str(n), "text": f"refund {' '.join(WORDS[1:n])}", "source": n} for n in (3, 7)]
    acme.upsert(crowd + rare)
    index.optimize()
    for mode in ("hybrid", "semantic", "keyword"):
        hits = acme.search("refund", 3, group_by="source", mode=mode, plan=plan)
        assert [hit.source["source"] for hit in hits] == ["faq", 3, 7]
    assert len(acme.search("refund", 10, group_by="source", plan=plan)) == 3


def test_what_makes_one_group(acme):
    values = {"a": 1, "b": 1.0, "c": "1", "d": True, "e": "x" * 300, "f": "x" * 300, "g": ["1", 2]}
    values |= {"h": 2, "i": [], "j": None}
    for name, value in values.items():
        acme.upsert([{"_id": name, "text": "refund", "by": {"key": value}}])
    acme.upsert([{"_id": "k", "text": "refund"}])
    assert ids(acme.search("refund", group_by="by.key")) == ["a", "c", "d", "e", "g", "i"]
    assert ids(acme.search("refund", group_by="absent")) == ["a"]


def test_grouping_passages_by_id_gives_each_documents_best(acme):
    acme.upsert(articles(12))
    best = {}
    for hit in acme.search("refund", 48, unit="passage"):
        best.setdefault(hit.id, hit)
    grouped = acme.search("refund", 5, unit="passage", group_by="_id")
    assert places(grouped) == places(best.values())[:5]


def test_recency_orders_equals_but_does_not_outweigh_relevance(acme):
    now = datetime.now(UTC)
    dates = {
        "a-undated": "unknown",
        "b-year": f"{now - timedelta(days=365):%Y-%m}",
        "c-quarter": (now - timedelta(days=90)).timestamp(),
        "d-month": int((now - timedelta(days=30)).timestamp() * 1000),
        "e-today": ["2001-01-01", now],
    }
    acme.upsert({"_id": name, "text": "refund window", "updated": dates[name]} for name in dates)
    acme.upsert([{"_id": "other", "text": "parcel label", "updated": now + timedelta(days=900)}])
    for mode in ("hybrid", "semantic", "keyword"):
        hits = acme.search("refund window", 5, recency=RECENT, mode=mode)
        assert ids(hits) == list(reversed(dates)), mode
    undated = Recency("absent", timedelta(days=1))
    assert ids(acme.search("refund window", recency=undated)) == ids(acme.search("refund window"))


def test_context_widens_within_a_string_and_merges_overlaps(acme):
    text = "zero\n\nrefund one\n\ntwo\n\nrefund\n\nfour\n\nfive\n\nsix\n\nrefund seven end"
    acme.upsert([{"_id": "a", "text": text}, {"_id": "b", "text": ["before", "parcel", "after"]}])
    options = {"mode": "keyword", "unit": "passage"}
    best = acme.search("refund", **options)[0]
    merged, last = acme.search("refund", context=1, **options)
    assert merged.text.split() == ["zero", "refund", "one", "two", "refund", "four"]
    assert (merged.score, last.text) == (best.score, "six\n\nrefund seven end")
    assert all(hit.text == text[hit.start : hit.end] for hit in (merged, last))
    assert [hit.text for hit in acme.search("refund", mode="keyword", context=99)] == [text]
    assert [hit.text for hit in acme.search("parcel", context=1, **options)] == ["parcel"]


def test_empty_cases_and_bad_arguments(acme):
    controls = {"group_by": "source", "recency": RECENT, "context": 1}
    assert acme.search("refund", offset=3, **controls) == []
    acme.upsert(articles(3))
    assert acme.search("refund", offset=3, **controls) == []
    assert acme.search("zebra", mode="keyword", **controls) == []
    assert acme.search("refund", filter={"$or": []}, **controls) == []
    for name, bad in [("offset", -1), ("group_by", ""), ("recency", "updated"), ("context", 0.5)]:
        with pytest.raises(QueryError, match=name):
            acme.search("refund", **{name: bad})
    for half_life in (90, timedelta(0)):
        with pytest.raises(QueryError, match="half_life"):
            Recency("updated", half_life)


def test_hidden_documents_leave_no_trace(index):
    """The hidden ones are newer and share the visible ones' words and groups."""
    own, shared, hidden = articles(30), articles(15, 1, "h"), articles(40, 2, "x")
    index.scope("alone").upsert(own + shared)
    for tenant, visible in [("acme", own), ("help", shared)]:
        restricted = [document | {"allowed_roles": ["lead"]} for document in hidden[:20]]
        drafts = [document | {"draft": True} for document in hidden[20:]]
        index.scope(tenant, ALL_ROLES).upsert(restricted + visible + drafts)
    scope = index.scope("acme", ["agent"], {"draft": {"$ne": True}}, shared=["help"])
    alone = index.scope("alone")

    for key in ("source", "updated", "allowed_roles", "draft"):
        assert list(scope.facets(key).items()) == list(alone.facets(key).items())
    for order_by in (None, "source", "-updated"):
        page = {"order_by": order_by, "offset": 5, "limit": 30}
        assert list(scope.scan(**page)) == list(alone.scan(**page))
    for options in [
        {"offset": 6},
        {"group_by": "source", "offset": 2},
        {"recency": RECENT},
        {"context": 1, "unit": "passage"},
        {"recency": RECENT, "group_by": "source", "context": 2, "fusion": "rrf"},
    ]:
        hits, expected = (side.search("refund delay", 6, **options) for side in (scope, alone))
        assert places(hits) == places(expected) != [], options
        assert [hit.score for hit in hits] == pytest.approx([hit.score for hit in expected], 1e-4)
