from types import SimpleNamespace

import numpy as np
import pytest
from sentence_transformers import SentenceTransformer

from semantic_retriever import MappingError, SemanticIndex, TransformerEncoder
from semantic_retriever.encoders.transformer import fluency_of
from tests.fakes import field, ids

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
E5 = "intfloat/e5-small-v2"
SPARSE = "opensearch-project/opensearch-neural-sparse-encoding-doc-v2-distill"
HELP_DESK = [
    {"_id": "refund", "text": "Refunds are paid within ten days of a return."},
    {"_id": "shipping", "text": "Parcels leave our warehouse every weekday morning."},
    {"_id": "korean", "text": "환불은 반품 후 열흘 안에 처리됩니다."},
    {"_id": "other", "text": "배송은 평일 오전에 시작됩니다."},
]
FILLER = "The committee met on Tuesday and reviewed the quarterly figures. " * 60


@pytest.fixture(scope="module")
def minilm():
    return SentenceTransformer(MINILM)


def test_the_defaults_find_paraphrases_korean_and_the_end_of_a_long_text():
    with SemanticIndex() as index:
        index.upsert([*HELP_DESK, {"_id": "long", "text": FILLER + "Penguins live in Antarctica."}])
        scope = index.scope()
        assert scope.search("how do I get my money back")[0].id == "refund"
        assert scope.search("환불 기간")[0].id == "korean"
        assert "Penguins" in scope.search("flightless polar birds", mode="semantic")[0].text
        reranked = scope.search(
            "when is my order sent", 1, rerank="cross-encoder/ms-marco-MiniLM-L6-v2"
        )
        assert reranked[0].score == reranked[0].scores["rerank"]


def test_only_chunking_false_truncates(open_index, minilm):
    index = open_index(field(chunking=False), models={"words": minilm})
    index.upsert([{"_id": "long", "text": FILLER}])
    assert [hit.text for hit in index.scope().search("meeting", unit="passage")] == [FILLER]


def test_split_pieces_fit_the_window_with_their_prefix(minilm):
    encoder = TransformerEncoder(minilm, passage_prefix="a long prefix: ")
    for text in (FILLER, "환불은 반품 후 처리됩니다 " * 100, "汉字" * 400, "x1-" * 500):
        pieces = [text[start:end] for start, end in encoder.split(text)]
        assert "".join(pieces) == text
        assert max(len(minilm.tokenizer.encode("a long prefix: " + one)) for one in pieces) <= 256


def test_e5_gets_its_prefixes_and_compiled_queries_are_the_models_own():
    model = SentenceTransformer(E5)
    encoder = TransformerEncoder(E5)
    assert np.allclose(encoder.embed_documents(["x y"]), model.encode(["passage: x y"]), atol=1e-5)
    for query in ["one", "two", "Refund WINDOW?", "환불", FILLER]:
        assert np.allclose(encoder.embed_query(query), model.encode(f"query: {query}"), atol=1e-5)
    assert encoder._graph is not None


def test_a_model_that_cannot_be_compiled_takes_the_ordinary_path(minilm, monkeypatch):
    monkeypatch.setattr("torch.onnx.export", lambda *_, **__: 1 / 0)
    encoder = TransformerEncoder(minilm, query_prefix="q: ")
    for query in "abcd":
        assert np.allclose(encoder.embed_query(query), minilm.encode(f"q: {query}"), atol=1e-6)


def test_the_space_comes_from_a_model_folder(open_index, tmp_path):
    SentenceTransformer(MINILM, similarity_fn_name="dot").save(folder := str(tmp_path / "model"))
    info = open_index(field(model_id=folder)).mapping["properties"]["text_semantic_info"]
    embedding = info["properties"]["embedding"]
    assert (embedding["dimension"], embedding["method"]["space_type"]) == (384, "innerproduct")
    with pytest.raises(MappingError, match="could not be loaded"):
        SemanticIndex(None, field(model_id=str(tmp_path / "no" / "such")))


def test_fluency_tells_languages_apart(minilm):
    fluency = TransformerEncoder(minilm).fluency
    assert fluency("What is the refund window for order E1234?") == 1
    assert max(map(fluency, ["환불 기간은 언제", "Когда вернут деньги", "การคืนเงิน"])) < 0.1


def test_a_frameworks_wrapper_is_as_fluent_as_its_model(minilm):
    assert fluency_of(SimpleNamespace(_client=minilm))("환불 기간은 언제") < 0.1
    assert fluency_of(SimpleNamespace(client=object())) is None


def test_the_sparse_model_and_its_idf_table_agree(open_index):
    index = open_index(field(model_id=SPARSE))
    index.upsert(HELP_DESK)
    by_model = index.scope().search("Package delivery delivery", mode="semantic")
    index.update_mapping(field(model_id=SPARSE, semantic_field_search_analyzer="bert-uncased"))
    by_table = index.scope().search("Package delivery delivery", mode="semantic")
    assert by_model[0].id == "shipping"
    assert ids(by_table) == ids(by_model)
    assert by_table[0].score == pytest.approx(by_model[0].score, rel=1e-4)
