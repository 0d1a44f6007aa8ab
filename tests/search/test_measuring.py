"""Relevance, `explain` and `evaluate`."""

from datetime import timedelta

import ir_measures
import pytest

from semantic_retriever import ALL_ROLES, Fusion, Mmr, QueryError, Recency
from tests.fakes import WordEncoder, field, ids


@pytest.fixture
def admin(open_index):
    scope = open_index(models={"words": WordEncoder(256)}).scope("acme", ALL_ROLES)
    scope.upsert(
        {"_id": n, "text": f"w{n} w{n + 1} x{n % 7} y{n % 3}", "n": n, "at": f"20{n:02}-01-01"}
        for n in range(80)
    )
    scope.upsert([{"_id": "blank", "n": 0}, {"_id": "secret", "text": "w1", "allowed_roles": "hr"}])
    return scope


class Reversing:
    def predict(self, pairs):
        return list(range(len(pairs)))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"mode": "keyword"},
        {"mode": "semantic"},
        {"fusion": "rrf"},
        {"fusion": "min_max"},
        {"unit": "passage"},
        {"recency": Recency("at", timedelta(days=3000))},
        {"rerank": Reversing()},
    ],
)
def test_relevance_rises_with_the_score_and_a_threshold_cuts_the_end(admin, options):
    hits = admin.search("w20 w21 x6", 50, **options)
    relevances = [hit.relevance for hit in hits]
    assert relevances == sorted(relevances, reverse=True)
    assert 1 >= relevances[0] > 0.5 > relevances[-1] >= 0
    if "rerank" not in options:
        kept = admin.search("w20 w21 x6", 50, min_relevance=0.5, **options)
        assert kept == [hit for hit in hits if hit.relevance >= 0.5]
    assert admin.search("quantum physics", min_relevance=0.5, **options) == []


def test_a_document_of_no_passage_shows_nothing_of_its_neighbour(open_index):
    scope = open_index(field(chunking=True)).scope("acme", ALL_ROLES)
    hidden = {"_id": "z", "text": "# Takeover\n\nsecret", "allowed_roles": ["board"]}
    scope.upsert([{"_id": "half", "text": "½"}, hidden])
    for mode in ("hybrid", "keyword", "semantic"):
        (hit,) = scope.narrow(roles=[]).search("½", mode=mode)
        assert (hit.text, hit.headings) == ("½", ())


def test_explain_says_what_became_of_a_document(admin):
    def standing(name, **options):
        return admin.narrow(roles=[]).explain("w20 w21", 1, id=name, **options).document

    hits = admin.narrow(roles=[]).search("w20 w21", 80)
    far = standing(hits[60].id)
    assert (far.rank, far.score, far.scores) == (61, hits[60].score, hits[60].scores)
    filter = {"$and": [{"n": {"$gte": 0}}, {"n": {"$gt": 30}}], "at": {"$exists": True}}
    assert standing(20, filter=filter).condition == {"n": {"$gt": 30}}
    assert "no text" in standing("blank").reason
    assert "none of the query's words" in standing(50, mode="keyword").reason
    assert "under min_relevance" in standing(50, min_relevance=0.5).reason
    assert "stands for its group" in standing(50, group_by="absent").reason
    assert vars(standing("secret")) | {"id": ""} == vars(standing("missing")) | {"id": ""}
    assert admin.explain("w20").document is None


def test_evaluate_agrees_with_a_reference_and_embeds_each_question_once(admin):
    answered = [{"query": f"w{n} x{n % 5}", "ids": [n, str(n + 30)]} for n in range(40)]
    unanswered = [{"query": f"other{n} subject"} for n in range(10)]
    (queries := admin.encoders["text"].queries).clear()
    report = admin.evaluate(answered + unanswered)
    assert len(queries) == 50
    assert (report.questions, report.unanswerable) == (50, 10)
    qrels = {it["query"]: dict.fromkeys(map(str, it["ids"]), 1) for it in answered}
    measures = [ir_measures.Success @ 1, ir_measures.Success @ 4, ir_measures.nDCG @ 10]
    assert list(report.modes) == ["hybrid", "semantic", "keyword"]
    for mode, quality in report.modes.items():
        run = {
            q: {name: -n for n, name in enumerate(ids(admin.search(q, mode=mode)))} for q in qrels
        }
        expected = ir_measures.calc_aggregate(measures, qrels, run)
        assert list(vars(quality).values()) == pytest.approx([expected[it] for it in measures])
    assert report.misses and all(miss.found[0] not in miss.ids for miss in report.misses)
    choice = report.choice
    assert choice.kept >= 0.8 and choice.refused >= 0.8
    assert (
        admin.search("other subject", fusion=choice.fusion, min_relevance=choice.min_relevance)
        == []
    )


def test_evaluate_with_few_or_bad_questions(admin):
    report = admin.evaluate([{"query": "w1", "ids": ["gone"]}], mode="keyword")
    assert (list(report.modes), report.choice, report.misses[0].rank) == (["keyword"], None, None)
    for bad in (
        [],
        [{"query": "w1"}],
        [{"query": ""}],
        [{"query": "w1", "ids": "1"}],
        ["w1"],
        "w1",
    ):
        with pytest.raises(QueryError):
            admin.evaluate(bad)


@pytest.mark.parametrize(
    ("options", "modes"),
    [
        ({"mmr": Mmr()}, ["hybrid", "semantic"]),
        ({"fusion": Fusion(weights={"semantic": 0, "keyword": 1})}, ["hybrid", "keyword"]),
    ],
)
def test_evaluate_measures_the_modes_that_its_options_allow(admin, options, modes):
    assert list(admin.evaluate([{"query": "w1", "ids": [1]}], **options).modes) == modes


def test_an_unknown_option_is_named(admin):
    for call, given in (admin.explain, "w1"), (admin.evaluate, [{"query": "w1", "ids": [1]}]):
        with pytest.raises(QueryError, match="'top_k' is not an option"):
            call(given, top_k=3)


def test_evaluate_tells_a_shared_document_from_the_own_one_with_its_id(index):
    index.scope("acme").upsert([{"_id": "faq", "text": "parcels"}])
    index.scope("help").upsert([{"_id": "faq", "text": "refunds"}, {"_id": "x", "text": "owls"}])
    evaluate = index.scope("acme", shared=["help"]).evaluate
    for query, name, first in ("refunds", "faq", 0), ("refunds", "help::faq", 1), ("owls", "x", 1):
        assert evaluate([{"query": query, "ids": [name]}]).modes["hybrid"].top_1 == first


def test_explain_does_not_tell_a_hidden_tenant_from_an_empty_one(index):
    index.scope("acme", ALL_ROLES).upsert([{"_id": "a", "text": "owl", "allowed_roles": []}])
    assert index.scope("acme").explain("owl") == index.scope("nobody").explain("owl")
