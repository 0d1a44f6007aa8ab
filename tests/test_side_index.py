"""The shortcuts that make the side-index quick change no answer."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from semantic_retriever import DocumentError, QueryError
from semantic_retriever.search import plans
from semantic_retriever.search.dense import DenseLeg
from semantic_retriever.search.leg import leaders
from semantic_retriever.segments.cache import Cache
from semantic_retriever.segments.postings import Postings
from semantic_retriever.segments.vectors import Rounded, Vectors
from semantic_retriever.text.bags import ENTRY
from tests.fakes import PARAGRAPHS, WordEncoder, field

values = st.one_of(st.just(0), st.floats(-1, 1, width=32).filter(lambda value: abs(value) > 1e-4))
matrices = arrays(np.float32, st.tuples(st.integers(2, 12), st.integers(1, 200)), elements=values)


@given(matrices, st.sampled_from([1e-11, 1, 1e15]), st.sampled_from([1, 5]))
def test_a_ceiling_is_never_under_the_dot_product(matrix, size, stride):
    matrix = matrix * np.float32(size)
    rows = np.arange(0, len(matrix), stride)
    for query in (matrix[0], -matrix[1]):
        ceilings = Rounded.of(Vectors.of(matrix)).ceilings(query, rows)
        assert (ceilings >= matrix[rows].astype(float) @ query).all()


def test_a_ceiling_is_close():
    matrix = np.random.default_rng(0).standard_normal((3000, 384), np.float32) / np.float32(
        384**0.5
    )
    for rows in (np.arange(3000), np.arange(0, 3000, 2), np.arange(0, 3000, 9)):
        ceilings = Rounded.of(Vectors.of(matrix)).ceilings(matrix[0], rows)
        assert ceilings == pytest.approx(matrix[rows] @ matrix[0], abs=0.03)


@pytest.mark.parametrize("space", ["cosinesimil", "l2", "innerproduct"])
def test_hits_are_the_same_with_the_first_pass(open_index, monkeypatch, space):
    index = open_index(field(chunking=PARAGRAPHS), models={"words": WordEncoder(8, 0, space)})
    scope, rng = index.scope("acme"), np.random.default_rng(0)

    def text():
        return "\n\n".join(f"w{a} w{b}" for a, b in rng.integers(20, size=(rng.integers(4), 2)))

    for numbers in (range(300), range(250, 350), range(10)):  # Several segments, with deletes.
        scope.upsert({"_id": str(n), "text": text(), "n": n % 10} for n in numbers)
        scope.search("w1")
    searches = [
        {"query": "w1 w2", "k": k, "mode": mode, "unit": unit, **more}
        for k in (1, 10, 1000)
        for mode in ("semantic", "hybrid")
        for unit in ("document", "passage")
        for more in ({}, {"filter": {"n": 3}}, {"min_relevance": 0.8})
    ]
    expected = [scope.search(**options) for options in searches]
    monkeypatch.setattr(plans, "_MANY_VALUES", 1)
    assert [scope.search(**options) for options in searches] == expected


TERMS = [0, 1, 2, 2**40, 2**63, 2**63 + 1, 2**64 - 1]  # Most share their top bits with another.


@given(st.lists(st.dictionaries(st.sampled_from(TERMS), st.integers(1, 9))))
def test_postings_hold_what_the_bags_do(bags):
    pages = [np.array(list(bag.items()), ENTRY) for bag in bags]
    postings = Postings(pages, np.array(list(map(len, bags)), np.int64))
    assert postings.lengths.tolist() == [sum(bag.values()) for bag in bags]
    for term in [*TERMS, 3]:
        rows, weights, _ = postings.matches(np.array([term], np.uint64))
        expected = [(row, bag[term]) for row, bag in enumerate(bags) if term in bag]
        assert list(zip(rows, weights, strict=True)) == expected


@pytest.mark.parametrize("distinct", [1, 50, 10**6])
@pytest.mark.parametrize("slack", [0, 1])
def test_leaders_among_many_are_the_best_and_their_ties(distinct, slack):
    scores = np.random.default_rng(0).integers(distinct, size=20_000).astype(np.float32)
    expected = np.flatnonzero(scores >= np.sort(scores)[-10] - slack)
    assert leaders(np.arange(20_000), scores, 10, slack).tolist() == expected.tolist()


class Ready:
    """Gives the text "7" row 7 of a matrix."""

    def __init__(self, matrix, space_type):
        self.matrix, self.space_type = matrix, space_type

    def embed_query(self, text):
        return self.matrix[int(text) if text.isdigit() else 0]

    def embed_documents(self, texts):
        return list(map(self.embed_query, texts))


@pytest.mark.parametrize("count", [300, 1000], ids=["scanned", "rounded first"])
@pytest.mark.parametrize("spread", [0.001, 0.1])
def test_l2_keeps_small_distances_far_from_the_origin(open_index, count, spread):
    matrix = 1 + spread * np.random.default_rng(0).standard_normal((count, 1024), np.float32)
    scope = open_index(models={"words": Ready(matrix, "l2")}).scope("acme")
    scope.upsert({"_id": str(n), "text": str(n)} for n in range(count))
    for n in range(10):
        true = 1 / (1 + ((matrix.astype(float) - matrix[n]) ** 2).sum(axis=1))
        found = [true[int(hit.id)] for hit in scope.search(str(n), mode="semantic")]
        assert found == pytest.approx(np.sort(true)[:-11:-1], rel=3e-7)


@pytest.mark.parametrize("count", [300, 1000], ids=["scanned", "rounded first"])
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
    [(depth, candidates)] = calls
    assert candidates.tolist() == sorted(np.argsort(matrix @ -matrix[0])[:depth])


def test_a_vector_too_small_to_square_is_refused(open_index):
    scope = open_index(field(model_id="external")).scope("acme")
    scope.upsert([{"_id": "a", "text": "x", "_vector": [1e-15, 1e-40]}])
    assert scope.search(vector=[1e-15, 0])[0].relevance == pytest.approx(1)
    with pytest.raises(DocumentError, match="scale it up"):
        scope.upsert([{"_id": "b", "text": "x", "_vector": [1e-24, 0]}])
    with pytest.raises(QueryError, match="scale it up"):
        scope.search(vector=[1e-24, 0])


@pytest.mark.parametrize("names", ["ab", "abc"])
def test_dense_fields_do_not_evict_each_other(open_index, monkeypatch, names):
    matrix = np.random.default_rng(0).standard_normal((1000, 1024), np.float32)
    mapping = {"properties": {name: {"type": "semantic", "model_id": "words"} for name in names}}
    models = {"words": Ready(matrix, "cosinesimil")}
    scope = open_index(mapping, models=models, memory_budget=10**7).scope("acme")
    scope.upsert({"_id": str(n), **dict.fromkeys(names, str(n))} for n in range(1000))
    first = scope.search("1")
    monkeypatch.setattr(Cache, "put", lambda *_: pytest.fail("A part had to be loaded again."))
    assert scope.search("1") == first
