"""The shortcuts that make segments quick change no answer."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from semantic_retriever import DocumentError, QueryError
from semantic_retriever.search import dense, lexical
from semantic_retriever.search.context import top_k
from semantic_retriever.search.dense import DenseLeg
from semantic_retriever.search.similarity import Similarity
from semantic_retriever.segments.vectors import Vectors
from tests.fakes import PARAGRAPHS, WordEncoder, field

values = st.one_of(st.just(0), st.floats(-1, 1, width=32).filter(lambda value: abs(value) > 1e-4))
matrices = arrays(np.float32, st.tuples(st.integers(2, 12), st.integers(1, 200)), elements=values)


@given(
    matrices,
    st.sampled_from([1e-11, 1, 1e15]),
    st.sampled_from([1, 5]),
    st.sampled_from(["cosinesimil", "l2", "innerproduct"]),
)
def test_an_upper_bound_is_never_under_the_score(matrix, size, stride, space):
    vectors = Vectors.of(matrix := matrix * np.float32(size))
    rows = np.arange(0, len(matrix), stride)
    for query in (matrix[0], -matrix[1]):
        similarity = Similarity(query, space)
        scores, _ = similarity.measure(vectors, rows)
        assert (similarity.upper_bounds(vectors, rows) >= scores).all()


def test_an_upper_bound_is_close():
    vectors = Vectors.of(np.random.default_rng(0).standard_normal((3000, 384), np.float32))
    similarity = Similarity(vectors.matrix[0], "cosinesimil")
    for rows in (None, np.arange(0, 3000, 2), np.arange(0, 3000, 9)):
        cosines, _ = similarity.measure(vectors, rows)
        assert similarity.upper_bounds(vectors, rows) == pytest.approx(cosines, abs=0.03)


@pytest.mark.parametrize("space", ["cosinesimil", "l2", "innerproduct"])
def test_hits_are_the_same_with_shortcuts_and_after_merging(open_index, monkeypatch, space):
    index = open_index(field(chunking=PARAGRAPHS), models={"words": WordEncoder(8, 0, space)})
    scope, rng = index.scope("acme"), np.random.default_rng(0)

    def text():
        return "\n\n".join(f"w{a} w{b}" for a, b in rng.integers(20, size=(rng.integers(4), 2)))

    for numbers in (range(300), range(250, 350), range(10)):  # Several segments, with deletes.
        scope.upsert(
            {"_id": str(n), "text": text() + " rare" * (n % 17 == 0), "n": n % 10} for n in numbers
        )
        scope.search("w1")
    searches = [
        {"query": "w1 w2 rare", "k": k, "mode": mode, "unit": unit, **more}
        for k in (1, 10, 1000)
        for mode in ("semantic", "hybrid", "keyword")
        for unit in ("document", "passage")
        for more in ({}, {"filter": {"n": 3}}, {"min_relevance": 0.8})
        if mode != "keyword" or "min_relevance" not in more
    ]

    def answers():
        found = [scope.search(**options) for options in searches]
        return [[(hit.id, hit.start, round(hit.score, 3)) for hit in hits] for hits in found]

    expected = answers()
    monkeypatch.setattr(dense, "_MANY_VALUES", 1)
    monkeypatch.setattr(lexical, "_COMMON", 20)
    assert answers() == expected
    index.optimize()
    assert answers() == expected


@pytest.mark.parametrize("distinct", [1, 50, 10**6])
def test_the_top_among_many_are_the_best_and_their_ties(distinct):
    scores = np.random.default_rng(0).integers(distinct, size=20_000).astype(np.float32)
    expected = np.flatnonzero(scores >= np.sort(scores)[-10])
    assert top_k(None, scores, 10)[0].tolist() == expected.tolist()


class Ready:
    """Gives the text "7" row 7 of a matrix."""

    def __init__(self, matrix, space_type):
        self.matrix, self.space_type = matrix, space_type

    def embed_query(self, text):
        return self.matrix[int(text) if text.isdigit() else 0]

    def embed_documents(self, texts):
        return list(map(self.embed_query, texts))


@pytest.mark.parametrize("count", [300, 1000], ids=["scanned", "quantized first"])
@pytest.mark.parametrize("spread", [0.001, 0.1])
def test_l2_keeps_small_distances_far_from_the_origin(open_index, count, spread):
    matrix = 1 + spread * np.random.default_rng(0).standard_normal((count, 1024), np.float32)
    scope = open_index(models={"words": Ready(matrix, "l2")}).scope("acme")
    scope.upsert({"_id": str(n), "text": str(n)} for n in range(count))
    for n in range(10):
        true = 1 / (1 + ((matrix.astype(float) - matrix[n]) ** 2).sum(axis=1))
        found = [true[int(hit.id)] for hit in scope.search(str(n), mode="semantic")]
        assert found == pytest.approx(np.sort(true)[:-11:-1], rel=3e-7)


@pytest.mark.parametrize("count", [300, 1000], ids=["scanned", "quantized first"])
@pytest.mark.parametrize("outlier", [-1e6, 1e6])
def test_one_huge_vector_brings_no_more_candidates_to_fusion(
    open_index, monkeypatch, count, outlier
):
    matrix = np.random.default_rng(0).standard_normal((count, 1024), np.float32)
    matrix[1] = outlier * matrix[0]
    scope = open_index(models={"words": Ready(matrix, "innerproduct")}).scope("acme")
    scope.upsert({"_id": str(n), "text": str(n)} for n in range(count))
    top, calls = DenseLeg.top, []

    def recorded(leg, depth):
        calls.append((depth, top(leg, depth)))
        return calls[-1][1]

    monkeypatch.setattr(DenseLeg, "top", recorded)
    scope.search("0")
    depth, (candidates, _) = calls[0]
    assert candidates.tolist() == sorted(np.argsort(matrix @ -matrix[0])[:depth])


def test_a_vector_too_small_to_square_is_refused(open_index):
    scope = open_index(field(model_id="external")).scope("acme")
    scope.upsert([{"_id": "a", "text": "x", "_vector": [1e-15, 1e-40]}])
    assert scope.search(vector=[1e-15, 0])[0].relevance == pytest.approx(1)
    with pytest.raises(DocumentError, match="scale it up"):
        scope.upsert([{"_id": "b", "text": "x", "_vector": [1e-24, 0]}])
    with pytest.raises(QueryError, match="scale it up"):
        scope.search(vector=[1e-24, 0])


def test_a_delete_is_applied_without_building_anything_again(open_index, monkeypatch):
    """A missed tombstone would change no answer, since the checksum has all of it rebuilt."""
    monkeypatch.setattr("semantic_retriever.ledger.writer.time", SimpleNamespace(time_ns=lambda: 0))
    scope = open_index().scope("acme")
    scope.upsert({"_id": n, "text": "x"} for n in range(5))
    assert scope.count() == 5
    monkeypatch.delattr("semantic_retriever.segments.build._build")
    assert (scope.delete([0]), scope.count()) == (1, 4)
