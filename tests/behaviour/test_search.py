import math

import numpy as np
import pytest

from semantic_retriever import Mmr, QueryError
from tests.fakes import PARAGRAPHS, CountEncoder, WordEncoder, field, ids


def texts(*strings):
    return [{"_id": str(n), "text": text} for n, text in enumerate(strings)]


def test_ordinary_filters_work_as_typed(index, plan):
    scope = index.scope("acme", ["engineer"])
    good = {"language": "en", "updated_at": "2024-01-01T09:00:00Z", "score": 1, "tags": ["returns"]}
    bad = {"language": "ko", "updated_at": "2023-12-31", "score": 0.9, "tags": ["shipping"]}
    scope.upsert(
        [
            {"_id": "good", "text": "x", **good, "allowed_roles": ["engineer"]},
            {"_id": "bad", "text": "x", **bad, "archived": True},
        ]
    )
    for filter in [
        {"tenant_id": "acme", "language": "en"},
        {"updated_at": {"$gte": "2024-01-01"}, "score": {"$gt": 0.5}},
        {"tags": {"$in": ["shipping", "returns"]}, "archived": {"$ne": True}},
        {"allowed_roles": {"$contains": "engineer"}},
        {"_id": {"$in": [*map(str, range(50_000)), "good"]}},
    ]:
        explained = scope.explain("x", filter=filter, plan=plan)
        assert (ids(explained.hits), explained.plans) == (["good"], {"text": plan})


def test_filters_come_before_top_k(index, plan):
    scope = index.scope("t")
    near = ({"_id": f"near{n}", "text": f"refund w{n}", "kind": "near"} for n in range(400))
    scope.upsert([*near, *({"_id": f"far{n}", "text": f"w{n}", "kind": "far"} for n in range(5))])
    for filter in ({"kind": "far"}, {"kind": {"$wildcard": "f*"}}):  # Chroma can express one.
        for mode in ("semantic", "hybrid"):
            hits = scope.search("refund", 4, filter=filter, mode=mode, plan=plan)
            assert [hit.source["kind"] for hit in hits] == ["far"] * 4
        assert scope.search("refund", filter=filter, mode="keyword") == []
    assert len(scope.search("refund", 1000, plan=plan)) == 405


def test_documents_come_once_and_passages_have_offsets(open_index, plan):
    scope = open_index(field(chunking=PARAGRAPHS)).scope("t")
    scope.upsert(texts("about us\n\nrefund window\n\nrefund by post or by phone", "shipping"))
    for mode in ("hybrid", "semantic", "keyword"):
        best = scope.search("refund window", mode=mode, plan=plan)[0]
        assert (best.id, best.text, best.start, best.end) == ("0", "refund window\n\n", 10, 25)
    assert ids(scope.search("refund", plan=plan)) == ["0", "1"]
    passages = scope.search("refund", unit="passage", plan=plan)
    assert ids(passages[:2]) == ["0", "0"]
    assert [hit.source[hit.field][hit.start : hit.end] for hit in passages] == [
        h.text for h in passages
    ]


def test_ties_break_by_id_then_offset(open_index, plan):
    scope = open_index(field(chunking=PARAGRAPHS)).scope("t")
    scope.upsert({"_id": f"{n:03}", "text": "same\n\nsame\n\n"} for n in reversed(range(70)))
    for mode in ("hybrid", "semantic", "keyword"):
        hits = scope.search("same", 3, mode=mode, unit="passage", plan="exact")
        assert [(hit.id, hit.start) for hit in hits] == [("000", 0), ("000", 6), ("001", 0)]
    assert len(scope.search("same", 140, unit="passage", plan=plan)) == 140


def test_bm25_is_lucenes(index):
    index.upsert(texts("cat cat dog", "dog", "bird"))
    (hit,) = index.scope().search("cat", mode="keyword")
    idf, norm = math.log(1 + 2.5 / 1.5), 1.2 * (0.25 + 0.75 * 3 / (5 / 3))
    assert hit.score == hit.scores["keyword"] == pytest.approx(idf * 2 / (2 + norm))
    assert 0.5 < hit.relevance < 1


@pytest.mark.parametrize("space", ["cosinesimil", "l2", "innerproduct"])
def test_each_space_orders_by_its_measure_and_thresholds_by_cosine(open_index, plan, space):
    encoder = WordEncoder(space_type=space)
    scope = open_index(models={"words": encoder}).scope("t")
    strings = ["a", "a a a b", "a b c", "a a a a a a a b b c c d d d d", "e", "f g"]
    scope.upsert(texts(*strings))
    query, matrix = encoder.vector("a"), np.array(encoder.embed_documents(strings))
    cosines = matrix @ query / np.linalg.norm(matrix, axis=1) / np.linalg.norm(query)
    measure = {"l2": -((matrix - query) ** 2).sum(1), "innerproduct": matrix @ query}
    order = np.argsort(-measure.get(space, cosines))
    hits = scope.search("a", mode="semantic", plan=plan)
    assert ids(hits) == list(map(str, order))
    assert [hit.relevance for hit in hits] == pytest.approx(cosines.clip(0, 1)[order], abs=1e-5)
    over = scope.search("a", 6, mode="semantic", min_relevance=0.9, plan=plan)
    assert sorted(ids(over)) == ["0", "1"]
    assert {*ids(scope.search("a", 4, plan=plan))} == {"0", "1", "2", "3"}


def test_mmr_passes_over_near_duplicates(index, plan):
    index.upsert(texts("refund window", "window refund", "refund by post", "cats"))
    scope = index.scope()
    query = {"query": "refund refund window", "k": 2, "plan": plan}
    assert ids(scope.search(**query, mmr=Mmr(1))) == ["0", "1"]
    assert ids(scope.search(**query, mmr=Mmr(0.5, fetch_k=3))) == ["0", "2"]
    with pytest.raises(QueryError, match="dense leg"):
        scope.search("refund", mode="keyword", mmr=Mmr())


def test_sparse_fields_search_like_dense_ones(open_index):
    index = open_index(field(chunking=PARAGRAPHS), models={"words": CountEncoder()})
    scope = index.scope("t")
    scope.upsert(texts("a\n\na a b", "a b b b b", "c"))
    index.scope("other").upsert(texts("a a a a"))
    hits = scope.search("a a b", mode="semantic")
    assert [(hit.id, hit.text, hit.score) for hit in hits] == [
        ("1", "a b b b b", 6),
        ("0", "a a b", 5),
    ]
    assert ids(scope.search("a", filter={"_id": "1"})) == ["1"]
    assert len(scope.search("a", unit="passage")) == 3


def test_several_fields_lists_and_weights(open_index, plan):
    dense = {"type": "semantic", "model_id": "words"}
    properties = {"title": dense, "parts.body": dense, "note": {"type": "text"}}
    scope = open_index({"properties": properties}).scope("t")
    scope.upsert(
        [
            {"_id": "title", "title": "refund", "parts": {"body": "cats"}},
            {"_id": "body", "title": "cats", "parts": [{"body": "x"}, {"body": ["y", "refund"]}]},
            {"_id": "note", "note": "refund"},
        ]
    )
    hits = {hit.id: (hit.field, hit.item, hit.text) for hit in scope.search("refund", plan=plan)}
    assert hits == {
        "title": ("title", 0, "refund"),
        "body": ("parts.body", 2, "refund"),
        "note": ("note", 0, "refund"),
    }
    for fields, first in [
        ({"title": 3, "parts.body": 1}, "title"),
        (["title", "parts.body^3"], "body"),
    ]:
        for unit in ("document", "passage"):
            assert scope.search("refund", fields=fields, unit=unit, plan=plan)[0].id == first
    assert ids(scope.search("refund", fields=["note"])) == ["note"]
    with pytest.raises(QueryError, match="'nope' cannot be searched"):
        scope.search("refund", fields=["nope"])
