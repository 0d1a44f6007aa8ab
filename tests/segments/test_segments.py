"""The shortcuts that make segments quick change no answer."""

import os
import shutil
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from semantic_retriever import DocumentError, QueryError
from semantic_retriever.locks import with_file_lock
from semantic_retriever.search import dense
from semantic_retriever.segments import postings
from semantic_retriever.segments.arrays import Ragged, leading, order_of_hashes
from semantic_retriever.segments.vectors import Vectors
from tests.fakes import PARAGRAPHS, WordEncoder, field

values = st.one_of(st.just(0), st.floats(-1, 1, width=32).filter(lambda value: abs(value) > 1e-4))
matrices = arrays(np.float32, st.tuples(st.integers(2, 12), st.integers(1, 200)), elements=values)


def cosines(vectors, direction, rows):
    return (vectors.matrix.astype(float) @ direction / vectors.norms)[rows]


@given(matrices, st.sampled_from([1e-11, 1, 1e15]), st.sampled_from([1, 5]))
def test_an_upper_bound_is_never_under_the_cosine(matrix, size, stride):
    vectors, rows = Vectors.of(matrix * np.float32(size)), np.arange(0, len(matrix), stride)
    for query in (matrix[0], -matrix[1]):
        direction = query / (np.linalg.norm(query) or 1)
        bounds = vectors.quantized.upper_bounds(direction, rows)
        assert (bounds >= cosines(vectors, direction, rows)).all()


def test_an_upper_bound_is_close():
    vectors = Vectors.of(np.random.default_rng(0).standard_normal((3000, 384), np.float32))
    direction = vectors.matrix[0] / vectors.norms[0]
    for rows in (np.arange(3000), np.arange(0, 3000, 2), np.arange(0, 3000, 9)):
        expected = pytest.approx(cosines(vectors, direction, rows), abs=0.03)
        assert vectors.quantized.upper_bounds(direction, rows) == expected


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
        for more in ({}, {"filter": {"n": 3}}, {"min_relevance": 0.6}, {"fusion": "rrf"})
    ]

    def answers():
        found = [scope.search(**options) for options in searches]
        return [[(hit.id, hit.start, round(hit.score, 3)) for hit in hits] for hits in found]

    expected = answers()
    monkeypatch.setattr(dense, "_MANY_VALUES", 1)
    monkeypatch.setattr(postings, "_LEAST_COMMON", 0)
    monkeypatch.setattr(postings, "_COMMON_SHARE", 0.08)
    assert answers() == expected
    index.optimize()
    assert answers() == expected


@pytest.mark.parametrize("distinct", [1, 50, 10**6])
def test_the_best_among_many(distinct):
    scores = np.random.default_rng(0).integers(distinct, size=20_000).astype(np.float32)
    best = (scores >= np.sort(scores)[-10]).nonzero()[0]
    assert leading(scores, 10, -np.inf).tolist() == best.tolist()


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
def test_one_huge_vector_hides_no_other(open_index, count, outlier):
    matrix = np.random.default_rng(0).standard_normal((count, 1024), np.float32)
    matrix[1] = outlier * matrix[0]
    scope = open_index(models={"words": Ready(matrix, "innerproduct")}).scope("acme")
    scope.upsert({"_id": str(n), "text": str(n)} for n in range(count))
    hits = scope.search("0", 50, mode="semantic")
    assert [int(hit.id) for hit in hits] == np.argsort(matrix @ -matrix[0])[:50].tolist()


def test_a_vector_too_small_to_square_is_refused(open_index):
    scope = open_index(field(model_id="external")).scope("acme")
    scope.upsert([{"_id": "a", "text": "x", "_vector": [1e-15, 1e-40]}])
    assert scope.search(vector=[1e-15, 0])[0].relevance == pytest.approx(1)
    with pytest.raises(DocumentError, match="scale it up"):
        scope.upsert([{"_id": "b", "text": "x", "_vector": [1e-24, 0]}])
    with pytest.raises(QueryError, match="scale it up"):
        scope.search(vector=[1e-24, 0])


def test_a_delete_or_an_update_is_applied_without_building_anything_again(open_index, monkeypatch):
    """A missed tombstone would change no answer, since the checksum has all of it rebuilt."""
    monkeypatch.setattr("semantic_retriever.ledger.writer.time", SimpleNamespace(time_ns=lambda: 0))
    scope = open_index().scope("acme")
    scope.upsert({"_id": n, "text": "x"} for n in range(5))
    assert scope.count() == 5
    monkeypatch.delattr("semantic_retriever.segments.build._build")
    assert (scope.delete([0]), scope.count()) == (1, 4)
    scope.update([1, 2], set={"tag": "old", "by.name": "ann"})
    assert scope.facets("tag") == {"old": 2}
    scope.update([2, 3], set={"tag": "new"})
    scope.update([1], unset=["by"])
    assert (scope.facets("tag"), scope.count({"by.name": "ann"})) == ({"new": 2, "old": 1}, 1)


def test_an_external_field_takes_its_first_vector_after_documents_without_text(open_index):
    with open_index(field(model_id="external")) as index:
        index.upsert({"_id": n, "n": n} for n in range(40))
    index = open_index(None)
    index.upsert({"_id": f"v{n}", "text": "x", "_vector": [1, n, 0]} for n in range(300))
    index.optimize()
    assert index.scope().search(vector=[1, 0, 0])[0].id == "v0"


def test_a_long_key_above_many_takes_no_more_than_its_size(index):
    long = "k" * 50_000
    index.upsert([{"_id": "a", "text": "x", long: {f"k{n}": n for n in range(20_000)}}])
    deep = {"p" * 90: {"q" * 90: {"r": 1}}, f"{'p' * 90}.{'q' * 90}": {"s": 2}}
    index.upsert([{"_id": "b", "text": "x", **deep}])
    assert index.scope().count({f"{'p' * 90}.{'q' * 90}.{key}": {"$gt": 0} for key in "rs"}) == 1
    assert index._engine.segments.cache.used < 20 * 2**20


def test_many_scopes_of_many_roles_keep_to_the_budget(open_index):
    index = open_index(memory_budget=2**20)
    index.upsert([{"_id": "a", "text": "x"}])
    index.scope(roles=["first"]).search("x")
    tracemalloc.start()
    for n in range(60):
        index.scope(roles=[f"role {n} {m}" for m in range(1000)]).search("x")
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 2**20


@pytest.mark.parametrize("by_row", [False, True])
def test_a_flipped_bit_changes_no_answer(open_index, tmp_path, monkeypatch, by_row):
    if by_row:
        monkeypatch.setattr("semantic_retriever.segments.vectors._LARGE_BYTES", 0)

    def answers():
        with open_index(None) as index:
            hits = index.scope().search("w1 w2", 40, filter={"n": {"$gte": 0}})
            return [(hit.id, hit.score) for hit in hits], index.scope().delete(filter={"n": 1})

    with open_index() as index:
        roles = [{}, {"allowed_roles": ["hr"]}]
        index.upsert({"_id": n, "text": f"w{n}", "n": n % 2, **roles[n % 2]} for n in range(40))
    expected, (file,) = answers(), tmp_path.glob("index/segments/*/*.segment")
    sound, status, rng = file.read_bytes(), file.stat(), np.random.default_rng(0)
    for bit in rng.integers(8 * len(sound), size=25):
        flipped = bytearray(sound)
        flipped[bit // 8] ^= 1 << bit % 8
        file.write_bytes(flipped)
        os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
        assert answers() == expected


def test_no_search_waits_for_a_builder(index, tmp_path):
    index.upsert({"_id": n, "text": "x"} for n in range(300))
    shutil.rmtree(next(tmp_path.glob("index/segments/*/")))
    (lock,) = tmp_path.glob("index/segments/*.lock")
    assert with_file_lock(lock, index.scope().count) == 300


def test_files_of_an_earlier_layout_are_removed(index, tmp_path):
    index.upsert({"_id": n, "text": "x"} for n in range(300))
    (old := next(tmp_path.glob("index/segments/*/")) / "0123456789abcdef-0-5-5.segment").touch()
    index.upsert({"_id": n, "text": "y"} for n in range(300))
    assert not old.exists()


def test_a_shared_scan_gives_the_same_bounds(monkeypatch):
    stored = Vectors.of(np.random.default_rng(0).standard_normal((1001, 32), np.float32))
    alone = stored.quantized.upper_bounds(stored.matrix[0], None)
    monkeypatch.setattr("semantic_retriever.segments.vectors._VALUES_A_THREAD", 3200)
    assert np.array_equal(stored.quantized.upper_bounds(stored.matrix[0], None), alone)


def test_equal_texts_tie_whether_or_not_their_terms_are_common(index, monkeypatch):
    monkeypatch.setattr(postings, "_LEAST_COMMON", 20)
    rng, scope = np.random.default_rng(0), index.scope()
    texts = [" ".join(f"w{n}" for n in rng.zipf(1.3, 30) % 50) for _ in range(300)]
    scope.upsert({"_id": f"{n}a", "text": text} for n, text in enumerate(texts))
    scope.upsert({"_id": f"{n}b", "text": text} for n, text in enumerate(texts[:15]))
    for n, text in enumerate(texts[:15]):
        found = {hit.id: hit.score for hit in scope.search(text, 400, mode="keyword", fusion="l2")}
        assert found[f"{n}a"] == found[f"{n}b"]


@given(st.lists(st.binary(min_size=1, max_size=6), min_size=2), st.binary(max_size=2))
def test_a_clue_misses_no_row(rows, clue):
    found = list(Ragged.of_bytes(rows).rows_with(clue, 1, len(rows)))
    holders = {n for n, row in enumerate(rows) if n and clue.lower() in row.lower()}
    assert holders <= {*found} <= {*range(1, len(rows))} and found == sorted({*found})


def test_an_external_field_with_no_vector_yet_takes_a_query_of_any_size(open_index):
    mapping = field(model_id="external")
    scope = open_index({"properties": mapping["properties"] | {"title": {"type": "text"}}}).scope()
    scope.upsert([{"_id": "a", "title": "cat"}])
    assert [len(scope.search("cat", vector=[1] * size)) for size in (3, 2)] == [1, 1]


@pytest.mark.parametrize("count", [255, 256, 65_535, 65_536])
def test_postings_hold_their_last_row_and_highest_count(count):
    tokens = Ragged.of_bytes(
        [np.uint64(2).tobytes()] * (count - 1) + [np.full(count, 4, "u8").tobytes()], np.uint64
    )
    found = postings.Postings.of_tokens(tokens).gather([2])
    assert (found.rows.tolist(), found.weights.tolist()) == ([count - 1], [min(count, 65_535)])


@given(st.lists(st.sampled_from([0, 1, 2, 5, 2**40, 2**40 + 1, 2**62, 2**63 - 1])))
def test_hashes_that_differ_only_in_low_bits_are_put_in_order(values):
    hashes = np.array(values, np.uint64)
    assert order_of_hashes(hashes).tolist() == hashes.argsort(kind="stable").tolist()
