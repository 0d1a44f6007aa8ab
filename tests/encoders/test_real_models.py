import subprocess
import sys
from collections import Counter
from itertools import islice
from pathlib import Path
from types import SimpleNamespace
from unicodedata import normalize

import numpy as np
import pytest
from huggingface_hub.constants import HF_HUB_CACHE
from langchain_classic.embeddings import CacheBackedEmbeddings
from langchain_core.stores import InMemoryStore
from langchain_huggingface import HuggingFaceEmbeddings
from llama_index.embeddings.huggingface import HuggingFaceEmbedding
from llama_index.vector_stores.semantic_retriever.embeddings import as_encoder
from sentence_transformers import SentenceTransformer

from benchmarks import beir
from semantic_retriever import MappingError, SemanticIndex, TransformerEncoder
from semantic_retriever.encoders.registry import Models
from tests.fakes import WordEncoder, field, ids

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
GRANITE = "ibm-granite/granite-embedding-97m-multilingual-r2"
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


def lowest_cosine(made, expected):
    return (np.array(made) * expected).sum(axis=1).min()


def opaque(encoder):
    return SimpleNamespace(embed_documents=encoder.embed_documents, embed_query=encoder.embed_query)


def test_the_defaults_find_paraphrases_korean_and_the_end_of_a_long_text():
    with SemanticIndex() as index:
        index.upsert([*HELP_DESK, {"_id": "long", "text": FILLER + "Penguins live in Antarctica."}])
        scope = index.scope()
        assert scope.search("how do I get my money back")[0].id == "refund"
        assert scope.search("환불 기간")[0].id == "korean"
        assert "Penguins" in scope.search("flightless polar birds", mode="semantic")[0].text
        reranked = scope.narrow(filter={"_id": {"$nin": ["korean", "other"]}}).search(
            "when is my order sent", 1, rerank="cross-encoder/ms-marco-MiniLM-L6-v2"
        )
        assert reranked[0].score == reranked[0].scores["rerank"]


@pytest.mark.parametrize("unit", ["document", "passage"])
@pytest.mark.parametrize(
    ("query", "wanted", "like", "codes"),
    [
        ("what is new in 1.0.2", "1.0.2 fixes a crash.", "What is new in {}", "1.0.0 1.0.1 1.1.0"),
        ("what is new in 2.3", "2.3 fixes a crash.", "What is new in {}", "2.1 2.2 2.4 3.0"),
        ("what does error E42 mean", "E42: change the filter", "Error {} means a leak", "E41 E24"),
        ("what is the price of XR-75", "XR-75 fan, $40", "The price of {} is $30", "XR-57 XR-55"),
    ],
)
def test_the_only_note_with_a_code_is_first(open_index, minilm, unit, query, wanted, like, codes):
    index = open_index(models={"words": minilm})
    notes = [wanted, *map(like.format, codes.split())]
    index.upsert({"_id": number, "text": note} for number, note in enumerate(notes))
    assert index.scope().search(query, unit=unit)[0].text == wanted


def test_only_chunking_false_truncates(open_index, minilm):
    index = open_index(field(chunking=False), models={"words": minilm})
    index.upsert([{"_id": "long", "text": FILLER}])
    assert [hit.text for hit in index.scope().search("meeting", unit="passage")] == [FILLER]


def test_split_pieces_fit_the_window_with_their_prefix(minilm):
    encoder = TransformerEncoder(minilm, passage_prefix="a long prefix: ")
    for text in (FILLER, "환불은 반품 후 처리됩니다 " * 100, "汉字" * 400, "x1-" * 500):
        pieces = [text[start:end] for start, end in encoder.split(text)]
        assert "".join(pieces) == text
        assert (
            max(len(minilm.tokenizer.encode("a long prefix: " + piece)) for piece in pieces) <= 256
        )


def test_e5_gets_its_prefixes_and_the_graph_gives_the_models_own_vectors():
    model, encoder = SentenceTransformer(E5), TransformerEncoder(E5)
    texts = ["one", "", "Refund\nWINDOW?", "환불", FILLER, "two words", FILLER[:300]]
    expected = model.encode([f"passage: {text}" for text in texts])
    assert lowest_cosine(encoder.embed_documents(texts), expected) > 0.998
    assert encoder.embed_documents([]) == []
    expected = model.encode([f"query: {text}" for text in texts])
    assert lowest_cosine(list(map(encoder.embed_query, texts)), expected) > 0.998


def test_granite_runs_without_torch_and_opens_an_index_of_float_vectors(open_index, tmp_path):
    model = SentenceTransformer(GRANITE, model_kwargs={"dtype": "float32"})
    open_index(field(model_id=GRANITE), models={GRANITE: model}).upsert(HELP_DESK)
    encoder = TransformerEncoder(GRANITE)
    texts = [
        *(entry["text"] for entry in HELP_DESK),
        "",
        "ok",
        "no",
        Path(__file__).read_text()[:4000],
    ]
    made = encoder.embed_documents(texts)
    assert lowest_cosine(made, model.encode(texts, batch_size=1)) > 0.998
    assert np.allclose(made[:-1], list(map(encoder.embed_query, texts[:-1])), atol=1e-6)
    sizes = [len(model.tokenizer.encode(FILLER[slice(*span)])) for span in encoder.split(FILLER)]
    assert 240 < max(sizes) <= 256
    code = f"""if True:
    import sys, semantic_retriever
    scope = semantic_retriever.SemanticIndex({str(tmp_path / "index")!r}).scope()
    assert scope.search("돈을 언제 돌려받나요", mode="semantic")[0].id in ("korean", "refund")
    assert scope.search("word " * 1100) and "torch" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("hide", [lambda encoder: encoder, opaque])
def test_decomposed_text_is_split_as_composed_text_is(open_index, tmp_path, hide):
    encoder = TransformerEncoder(GRANITE)
    encoder.embed_documents = lambda texts: np.ones((len(texts), 384))
    text = "환불은 반품 후 열흘 안에 처리됩니다. Café déjà payé. " * 40
    composed = passages(open_index, tmp_path / "c", hide(encoder), text)
    decomposed = passages(open_index, tmp_path / "d", hide(encoder), normalize("NFD", text))
    assert len(composed) > 2 and decomposed == [normalize("NFD", piece) for piece in composed]


def test_another_model_or_a_missing_prefix_is_refused(open_index, tmp_path):
    bare = TransformerEncoder(E5, query_prefix="", passage_prefix="")
    for number, hide in enumerate([lambda encoder: encoder, opaque]):
        path = tmp_path / str(number)
        open_index(path=path, models={"words": hide(bare)})
        for other in (E5, MINILM):
            with pytest.raises(MappingError, match="does not give the vectors"):
                open_index(path=path, models={"words": hide(TransformerEncoder(other))})


def test_an_index_of_bfloat16_vectors_opens_in_float32(open_index, tmp_path):
    half = SentenceTransformer(MINILM).bfloat16()
    half.save(folder := str(tmp_path / "model"))
    open_index(field(model_id=folder), models={folder: half}).upsert(HELP_DESK)
    assert open_index(None).scope().search("money back", mode="semantic")[0].id == "refund"
    made = TransformerEncoder(folder).embed_query("money back")
    assert made @ half.float().encode("money back") > 0.998


def passages(open_index, path, encoder, text):
    index = open_index(path=path, models={"words": encoder})
    index.upsert([{"_id": "long", "text": text}])
    hits = index.scope().search("meeting", 1000, unit="passage", mode="semantic")
    return [hit.text for hit in sorted(hits, key=lambda hit: hit.start)]


def test_the_window_is_found_inside_the_frameworks_wrappers(open_index, tmp_path, minilm):
    langchain = HuggingFaceEmbeddings(model_name=MINILM)
    llamaindex = HuggingFaceEmbedding(MINILM, cache_folder=HF_HUB_CACHE)
    wrappers = [
        langchain,
        CacheBackedEmbeddings(langchain, InMemoryStore()),
        as_encoder(llamaindex),
    ]
    expected = passages(open_index, tmp_path / "plain", minilm, FILLER)
    assert len(expected) == 3
    for number, wrapper in enumerate(wrappers):
        assert passages(open_index, tmp_path / str(number), wrapper, FILLER) == expected


def test_a_wrappers_prompt_and_shorter_window_are_minded(open_index, tmp_path, minilm):
    prompt = "Represent this document for finding it later: " * 4
    langchain = HuggingFaceEmbeddings(model_name=MINILM, encode_kwargs={"prompt": prompt})
    llamaindex = HuggingFaceEmbedding(
        MINILM, cache_folder=HF_HUB_CACHE, text_instruction=prompt, max_length=100
    )
    for wrapper, most in [(langchain, 256), (as_encoder(llamaindex), 100)]:
        pieces = passages(open_index, tmp_path / str(most), wrapper, "word " * 900)
        assert max(len(minilm.tokenizer.encode(prompt + piece)) for piece in pieces) == most


def test_a_huge_window_is_capped_unless_chunks_are_declared(minilm, monkeypatch):
    monkeypatch.setattr(minilm, "max_seq_length", 8192)
    model = Models({"huge": minilm}).examined("huge")
    assert (model.window.room, model.full_window.room) == (512, 8190)


@pytest.mark.parametrize(
    "text",
    [
        FILLER,
        "Возврат денег занимает десять дней. " * 40,
        "的一是不了人我在有他这中大来上" * 100,
        "การคืนเงิน จะดำเนินการ " * 100,
        Path(__file__).read_text(),
    ],
    ids=lambda text: ascii(text[:8]),
)
def test_an_opaque_objects_passages_fit_minilm(open_index, tmp_path, minilm, text):
    pieces = passages(open_index, tmp_path, WordEncoder(), text)
    assert "".join(pieces).split() == text.split()
    assert max(len(minilm.tokenizer.encode("passage: " + piece)) for piece in pieces) <= 256


def test_the_space_comes_from_a_model_folder(open_index, tmp_path):
    SentenceTransformer(MINILM, similarity_fn_name="dot").save(folder := str(tmp_path / "model"))
    info = open_index(field(model_id=folder)).mapping["properties"]["text_semantic_info"]
    embedding = info["properties"]["embedding"]
    assert (embedding["dimension"], embedding["method"]["space_type"]) == (384, "innerproduct")
    with pytest.raises(MappingError, match="could not be loaded"):
        SemanticIndex(None, field(model_id=str(tmp_path / "no" / "such")))


def test_an_english_model_does_not_spoil_russian_search(shared, open_index):
    folder = shared / "data/xquad-ru"
    scope = open_index(models={"words": opaque(TransformerEncoder(MINILM))}).scope()
    corpus = dict(islice(beir.corpus(folder).items(), 25))
    scope.upsert({"_id": key, "text": text} for key, text in corpus.items())
    questions, right = beir.texts(folder, "queries"), Counter()
    for key, (answer,) in beir.judgments(folder).items():
        for mode in ("keyword", "semantic", "hybrid") if answer in corpus else ():
            right[mode] += scope.search(questions[key], 1, mode=mode)[0].id == answer
    assert right["hybrid"] >= 0.97 * right["keyword"] > 1.5 * right["semantic"]


def test_the_sparse_model_and_its_idf_table_agree(open_index):
    index = open_index(field(model_id=SPARSE))
    index.upsert(HELP_DESK)
    by_model = index.scope().search("Package delivery delivery", mode="semantic")
    index.update_mapping(field(model_id=SPARSE, semantic_field_search_analyzer="bert-uncased"))
    by_table = index.scope().search("Package delivery delivery", mode="semantic")
    assert by_model[0].id == "shipping"
    assert ids(by_table) == ids(by_model)
    assert by_table[0].score == pytest.approx(by_model[0].score, rel=1e-4)
