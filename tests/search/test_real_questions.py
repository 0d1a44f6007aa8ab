"""The default ranking with real models, in tenants of a few documents."""

from functools import partial
from unicodedata import normalize

import pytest

from semantic_retriever import SemanticIndex, TransformerEncoder
from semantic_retriever.encoders import literacy
from semantic_retriever.schema.mapping import DEFAULT_MODEL, default_mapping
from tests.fakes import ids

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
TEXTS = {
    "colour": "Can I change the colour? How do I do it?",
    "offline": "The app works without an internet connection.",
    "refund": "The cafe gives your money back within ten days.",
    "parking": "Do not leave your car overnight.",
    "code": "Order KT-4821 has left the warehouse.",
}
KOREAN = {
    "refund": "환불은 반품 후 열흘 안에 처리됩니다.",
    "shipping": "배송은 평일 오전에 시작됩니다.",
    "password": "비밀번호는 설정 화면에서 바꿀 수 있습니다.",
}


@pytest.fixture(scope="module", params=[DEFAULT_MODEL, MINILM])
def model(request):
    return request.param


@pytest.fixture(scope="module")
def index(model):
    with SemanticIndex(
        None, default_mapping("m"), models={"m": TransformerEncoder(model)}
    ) as index:
        index.scope("en").upsert({"_id": key, "text": text} for key, text in TEXTS.items())
        leave = {"_id": "leave", "title": "Parental leave", "text": "Staff get 16 weeks."}
        index.scope("en").upsert([leave])
        index.scope("ko").upsert({"_id": key, "text": text} for key, text in KOREAN.items())
        yield index


def test_function_words_do_not_decide(index):
    assert ids(index.scope("en").search("Can I use it offline?", 1)) == ["offline"]


@pytest.mark.parametrize(
    ("query", "wanted"),
    [
        ("café refund", "refund"),
        ("parental leave", "leave"),
        ("KT-4821", "code"),
        ("warehose", "code"),
    ],
)
def test_the_answer_is_first_and_relevant(index, query, wanted):
    assert ids(index.scope("en").search(query, 1, min_relevance=0.5)) == [wanted]


@pytest.mark.parametrize(
    ("tenant", "query"),
    [("en", "What is quantum entanglement?"), ("ko", "양자 얽힘이란 무엇인가요?")],
)
def test_a_question_on_another_subject_has_no_answer(index, tenant, query):
    assert index.scope(tenant).search(query, min_relevance=0.5) == []


def test_korean_is_read_or_left_to_keywords_with_one_warning(index, model, caplog, monkeypatch):
    monkeypatch.setattr(literacy, "_reported", set())
    scope = index.scope("ko")
    for query in ("환불 기간", normalize("NFD", "환불 기간")):
        assert ids(scope.search(query, 1)) == ["refund"]
    assert len(caplog.records) == (model == MINILM)
    if model != MINILM:
        assert ids(scope.search("암호를 잊어버렸어요", 1)) == ["password"]
        assert ids(index.scope("en").search("인터넷 없이도 쓸 수 있나요?", 1)) == ["offline"]


@pytest.mark.parametrize("copies", [1, 40])
def test_the_threshold_serves_a_tiny_tenant_and_one_on_a_single_subject(index, copies):
    scope = index.scope(f"refunds-{copies}")
    scope.upsert(
        {"_id": n, "text": f"We refund a returned item within 30 days. Shop {n}."}
        for n in range(copies)
    )
    assert scope.search("When is a return refunded?", min_relevance=0.5)
    assert not scope.search("Who won the World Cup?", min_relevance=0.5)


def test_common_words_that_no_text_has_cost_a_keyword_match_little(index):
    search = partial(index.scope("en").search, mode="keyword", min_relevance=0.5)
    assert ids(search("Would we be without an internet connection?")) == ["offline"]
