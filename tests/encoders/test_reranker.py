from unicodedata import normalize

import pytest
from sentence_transformers import CrossEncoder
from transformers import AutoTokenizer

from semantic_retriever.encoders.reranker import CrossEncoderReranker, can_read, scores_of

RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
ENGLISH, KOREAN = "Refunds take ten days.", "환불은 열흘 안에 처리됩니다."
FOREIGN = [
    KOREAN,
    normalize("NFD", KOREAN),
    "Возврат денег",
    "退款需要十天",
    "การคืนเงิน",
    "VPN 설정",
]


class Recording:
    def predict(self, pairs):
        self.pairs = pairs
        return [1] * len(pairs)


@pytest.mark.parametrize("load", [CrossEncoder, CrossEncoderReranker])
def test_an_english_reranker_reads_no_other_script_and_says_so_once(load, caplog):
    reranker = load(RERANKER)
    for query in ("refund", "café 5 µm", "how far is 부산 from the capital", "", "½ 😀"):
        assert can_read(reranker, query, [ENGLISH, KOREAN, ENGLISH]) and can_read(
            reranker, query, []
        )
    assert not caplog.records
    for text in FOREIGN:
        assert not can_read(reranker, text, [ENGLISH])
        assert not can_read(reranker, "refund", [text, ENGLISH, ENGLISH])
        assert not can_read(reranker, "refund", [ENGLISH, text, text])
    (record,) = caplog.records
    assert "cannot read HANGUL text" in record.message


def test_a_multilingual_reranker_reads_them_and_one_with_no_tokenizer_is_trusted():
    reranker = Recording()
    assert can_read(reranker, KOREAN, FOREIGN)
    name = "ibm-granite/granite-embedding-97m-multilingual-r2"
    reranker.tokenizer = AutoTokenizer.from_pretrained(name)
    assert all(can_read(reranker, text, [text]) for text in FOREIGN)


def test_a_reranker_gets_composed_text():
    assert scores_of(reranker := Recording(), FOREIGN[1], [FOREIGN[1]]) == [1.0]
    assert reranker.pairs == [(KOREAN, KOREAN)]
