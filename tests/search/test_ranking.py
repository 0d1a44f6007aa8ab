import pytest

from semantic_retriever import Fusion, ModelError, QueryError, Rerank
from semantic_retriever.search.queries import fluency
from tests.fakes import PARAGRAPHS, field, ids

QUERY = {"query": "cat", "vector": [1, 0]}


@pytest.fixture
def scope(open_index):
    """The dense leg ranks a, b, c. The keyword leg ranks c, b, and does not find a."""
    scope = open_index(field(model_id="external")).scope("t")
    scope.upsert(
        [
            {"_id": "a", "text": "dog", "_vector": [1, 0]},
            {"_id": "b", "text": "cat dog", "_vector": [0.96, 0.28]},
            {"_id": "c", "text": "cat", "_vector": [0, 1]},
        ]
    )
    return scope


def scores(scope, fusion):
    return {hit.id: hit.score for hit in scope.search(**QUERY, fusion=fusion)}


def test_rrf(scope):
    assert scores(scope, "rrf") == pytest.approx({"a": 1 / 61, "b": 2 / 62, "c": 1 / 63 + 1 / 61})
    assert scores(scope, Fusion("rrf", rank_constant=1))["a"] == 0.5


def test_min_max_with_weights(scope):
    fusion = Fusion("min_max", {"semantic": 0.7, "keyword": 0.3})
    expected = {"a": 0.7, "b": 0.7 * 0.96 + 0.3 * 0.001, "c": 0.7 * 0.001 + 0.3}
    assert scores(scope, fusion) == pytest.approx(expected)


def test_l2(scope):
    assert scores(scope, "l2")["a"] == pytest.approx(1 / (1 + 0.96**2) ** 0.5 / 2)


def test_the_default_rewards_agreement_and_takes_weights(scope):
    assert scope.search(**QUERY)[0].id == "b"
    for weights, first in [
        ({"semantic": 1, "keyword": 0}, "a"),
        ({"semantic": 0, "keyword": 1}, "c"),
    ]:
        assert scope.search(**QUERY, fusion=Fusion(weights=weights))[0].id == first


def test_a_match_on_a_common_word_does_not_beat_meaning(open_index):
    scope = open_index(field(model_id="external")).scope("t")
    scope.upsert({"_id": str(n), "text": f"my w{n}", "_vector": [0, 1, n % 2]} for n in range(5))
    scope.upsert([{"_id": "refund", "text": "refunds", "_vector": [1, 2, 0]}])
    assert scope.search("give my money back", vector=[1, 0, 0])[0].id == "refund"


def test_a_model_that_is_not_fluent_yields_to_keywords(index, encoder):
    encoder.vector = lambda text, real=encoder.vector: real("same" if "!" in text else text)
    index.upsert([{"_id": "noise", "text": "other!"}, {"_id": "match", "text": "환불은"}])
    encoder.fluency = lambda text: 0.05 if "?" in text else 1
    assert ids(index.scope().search("환불!")) == ["noise", "match"]
    assert ids(index.scope().search("환불!?")) == ["match", "noise"]


def test_match_only_text_scores_every_match_alike(open_index):
    index = open_index(field(raw_field_type="match_only_text"))
    index.upsert([{"_id": "a", "text": "cat and more"}, {"_id": "b", "text": "cat cat"}])
    assert [hit.score for hit in index.scope().search("cat", mode="keyword")] == [1, 1]


class Longest:
    def predict(self, pairs):
        return [len(text) for _, text in pairs]


def test_reranking_looks_beyond_k(scope):
    (hit,) = scope.search(**QUERY, k=1, mode="semantic", rerank=Longest())
    assert (hit.id, hit.score, hit.scores["rerank"]) == ("b", 7, 7)
    assert ids(scope.search(**QUERY, k=1, mode="semantic", rerank=Rerank(Longest(), depth=1))) == [
        "a"
    ]


@pytest.mark.parametrize(
    "bad",
    [
        {"k": 0},
        {"k": True},
        {"mode": "dense"},
        {"unit": "chunk"},
        {"plan": "hnsw"},
        {"fusion": "max"},
        {"fields": []},
        {"min_relevance": 2},
        {"rerank": True},
        {"vector": [1, 2, 3]},
        {"vector": [0, 0]},
        {"query": " ", "vector": None},
    ],
    ids=str,
)
def test_bad_arguments_are_refused(scope, bad):
    with pytest.raises(QueryError, match=next(iter(bad))):
        scope.search(**QUERY | bad)


def test_a_multi_field_adds_no_passages_of_its_own(open_index):
    index = open_index(field(chunking=PARAGRAPHS, fields={"en": {"type": "text"}}))
    index.upsert([{"_id": "a", "text": "cat\n\ndog"}])
    assert [hit.text for hit in index.scope().search("cat", unit="passage")] == ["cat\n\n", "dog"]


@pytest.mark.parametrize("unit", ["document", "passage"])
def test_a_keyword_is_its_whole_value_however_it_is_chunked(open_index, unit):
    index = open_index(field(chunking=PARAGRAPHS, raw_field_type="keyword", ignore_above=4))
    index.upsert([{"_id": "a", "text": "a\n\nb"}, {"_id": "long", "text": "too long"}])
    for query, found in [("a\n\nb", {"a"}), ("b", set()), ("too long", set())]:
        assert set(ids(index.scope().search(query, mode="keyword", unit=unit))) == found


@pytest.mark.parametrize(
    ("tokens", "able"),
    [({"воз": 1, "##врат": 1}, 1), (dict.fromkeys("возрат", 1), 0), ({"17": 1}, 1), ({}, 0)],
)
def test_a_sparse_model_can_read_if_its_tokens_spell_the_query(tokens, able):
    assert (fluency("sparse", None, "Возврат?", tokens) == 1) == able


def test_a_rerankers_outage_is_no_fault_of_the_query(scope):
    class Down:
        def predict(self, pairs):
            raise ConnectionRefusedError

    with pytest.raises(ModelError):
        scope.search(**QUERY, rerank=Down())
