"""Questions as people type them: titles, typos and jargon."""

import pytest

from semantic_retriever import ALL_ROLES, QueryError
from semantic_retriever.schema.mapping import default_mapping
from tests.fakes import ids

TEXTS = {
    "warranty": "The warranty covers the compressor for 1200 hours.",
    "patent": "Our patent is pending.",
    "korean": "환불은 고객센터에서 신청합니다.",
    "reward": "보상 기준을 안내합니다.",
    "code": "Part KT4821 needs max_retry_count set.",
}


@pytest.fixture
def admin(open_index):
    scope = open_index(default_mapping("words")).scope("acme", ALL_ROLES)
    scope.upsert({"_id": key, "text": text} for key, text in TEXTS.items())
    return scope


@pytest.mark.parametrize("mode", ["hybrid", "keyword"])
@pytest.mark.parametrize(
    ("typed", "meant", "found"),
    [
        ("waranty", "warranty", "warranty"),
        ("Is the comperssor covered?", "Is the compressor covered?", "warranty"),
        ("Warrantty.", "warranty.", "warranty"),
        ("환뷸", "환불", "korean"),
        ("환뷸을", "환불을", "korean"),
        ("고객샌터", "고객센터", "korean"),
    ],
)
def test_a_typo_is_corrected_to_a_visible_word(admin, encoder, mode, typed, meant, found):
    explained = admin.explain(typed, mode=mode)
    assert (explained.query, explained.hits) == (meant, admin.search(meant, mode=mode))
    assert mode == "hybrid" or explained.hits[0].id == found
    assert mode == "keyword" or encoder.queries[-1] == meant
    assert admin.explain(typed, mode=mode, typos=False).query == typed


@pytest.mark.parametrize(
    "spared",
    ["parent", "배상", "배상을", '"waranty"', "KT4822", "max_retry_cont", "1201", "WARANTY"],
)
def test_good_words_codes_numbers_and_phrases_are_spared(admin, spared):
    assert admin.explain(spared).query == spared


def test_a_korean_sentence_keeps_its_verbs(admin):
    admin.upsert([{"_id": "room", "text": "방이 정말 좋았어요."}])
    assert admin.explain("방이 조금 좁았어요").query == "방이 조금 좁았어요"
    assert admin.explain("환뷸은 어디서 신청하나요").query == "환불은 어디서 신청하나요"


def test_a_hidden_word_is_neither_a_correction_nor_a_reason_for_none(admin):
    admin.upsert([{"_id": "secret", "text": "waranty takeovers", "allowed_roles": ["board"]}])
    typed = "waranty takovers"
    assert admin.narrow(roles=[]).explain(typed).query == "warranty takovers"
    assert admin.explain(typed).query == "waranty takeovers"


@pytest.mark.parametrize("mode", ["hybrid", "keyword", "semantic"])
def test_a_synonym_is_found_after_the_word_itself(admin, mode):
    texts = {"word": "PTO is booked online", "synonym": "annual leave is booked", "no": "leave it"}
    admin.upsert({"_id": key, "text": text} for key, text in texts.items())
    hits = admin.search("pto", 2, mode=mode, synonyms={"PTO": ["annual leave"], "car": "auto"})
    assert ids(hits) == ["word", "synonym"]


def test_an_acronym_is_not_the_common_word_that_it_spells(admin):
    options = {"mode": "keyword", "synonyms": {"IT": ["compressor"]}}
    assert (ids(admin.search("IT", **options)), admin.search("it", **options)) == (["warranty"], [])


@pytest.mark.parametrize("bad", [["a"], {"a": [1]}, {"": ["b"]}, {"a": ["b"] * 10_001}])
def test_bad_synonyms_are_refused(admin, bad):
    assert admin.search("patent", synonyms={}) == admin.search("patent", synonyms={"patent": []})
    with pytest.raises(QueryError, match="synonyms"):
        admin.search("patent", synonyms=bad)


@pytest.mark.parametrize("unit", ["document", "passage"])
def test_a_title_is_searched_and_stays_metadata(admin, encoder, unit):
    admin.upsert(
        [
            {"_id": "leave", "title": "Parental leave", "text": "Staff get 16 weeks."},
            {"_id": "car", "title": 7, "text": "Do not leave your car in the yard overnight"},
            {"_id": "list", "title": ["Parental"], "text": "Other"},
        ]
    )
    hit = admin.search("parental leave", unit=unit)[0]
    assert (hit.id, hit.text, [*hit.scores]) == (
        "leave",
        "Staff get 16 weeks.",
        ["semantic", "keyword"],
    )
    assert ids(admin.search('"parental leave"', mode="keyword", unit=unit)) == ["leave", "car"]
    assert ids(admin.scan({"text": {"$match": "leave"}})) == ["car"]
    assert admin.count({"match_phrase": {"text": "parental leave"}}) == 0
    assert admin.count({"term": {"title": "Parental leave"}}) == admin.count({"title": 7}) == 1

    encoder.take_embedded()
    admin.update(["leave"], set={"title": "Sabbatical"})
    assert admin.search("parental", mode="keyword", unit=unit) == []
    assert ids(admin.search("sabbatical", mode="keyword", unit=unit)) == ["leave"]
    assert encoder.take_embedded() == []


@pytest.mark.parametrize(
    ("key", "meant", "other"),
    [("C++", "c++ jobs", "vitamin C"), ("휴가", "휴가는", "제휴가"), (".NET", ".net", ".netrc")],
)
def test_a_synonym_needs_its_own_word(admin, key, meant, other):
    options = {"mode": "keyword", "synonyms": {key: ["compressor"]}, "typos": False}
    assert "warranty" in ids(admin.search(meant, **options))
    assert "warranty" not in ids(admin.search(other, **options))
