import json

import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

from semantic_retriever import DocumentError, MappingError
from tests.fakes import MAPPING, PARAGRAPHS, CountEncoder, WordEncoder, field, ids

TEXT = MAPPING["properties"]["text"]
BATCH_SIZE = "index.neural_search.semantic_ingest_batch_size"


def test_missing_empty_and_tokenless_values(open_index, encoder):
    index = open_index({"properties": {"whole": TEXT, "cut": {**TEXT, "chunking": True}}})
    encoder.take_embedded()
    index.upsert([{"_id": "a", "whole": None, "cut": "..."}, {"_id": "b", "cut": []}])
    assert encoder.batches == []
    index.upsert([{"_id": "c", "whole": " \n", "cut": ""}, {"_id": "d", "whole": ["", "y"]}])
    assert encoder.batches == [["y"]]
    assert (index.scope().count(), ids(index.scope().search("x"))) == (4, ["d"])
    assert index.scope().get(["c"])[0].source == {"whole": " \n", "cut": ""}


def test_embeddings_exported_from_opensearch_are_not_kept(index):
    index.upsert([{"_id": "a", "text": "x", "text_semantic_info": {"embedding": [1], "model": {}}}])
    assert index.scope().get(["a"])[0].source == {"text": "x"}


def test_a_batch_counts_documents_and_embeds_distinct_texts_once(open_index, encoder):
    index = open_index({"properties": {"a": {**TEXT, "chunking": PARAGRAPHS}, "b": TEXT}})
    assert index.settings[BATCH_SIZE] == 10
    index.update_settings({"index": {"neural_search": {"semantic_ingest_batch_size": 2}}})
    encoder.take_embedded()
    index.upsert({"_id": key, "a": f"same\n\n{key}", "b": key} for key in "xyz")
    assert encoder.batches == [["same\n\n", "x", "y"], ["same\n\n", "z"]]
    for size in (0, 101, 2.0):
        with pytest.raises(MappingError, match="batch_size"):
            index.update_settings({BATCH_SIZE: size})
    assert open_index(None).settings[BATCH_SIZE] == 2


@pytest.mark.parametrize("encoder", [WordEncoder(), CountEncoder()], ids=["dense", "sparse"])
def test_unchanged_passages_are_not_embedded_again(open_index, encoder):
    index = open_index(field(chunking=PARAGRAPHS, skip_existing_embedding=True))
    scope, paragraphs = index.scope("t"), [f"paragraph p{n}\n\n" for n in range(50)]
    scope.upsert([{"_id": "a", "text": "".join(paragraphs)}])
    encoder.take_embedded()
    paragraphs[7] = "an edit that shifts all that follows\n\n"
    document = {"_id": "a", "text": "".join(paragraphs)}
    scope.upsert([document])
    assert encoder.take_embedded() == [paragraphs[7]]
    scope.upsert([{**document, "status": "new"}, {**document, "_id": "renamed"}])
    assert encoder.take_embedded() == []
    assert scope.search("p31", mode="semantic")[0].text == paragraphs[31]
    index.scope("other").upsert([document])
    assert len(encoder.take_embedded()) == 50


def test_reuse_is_off_until_it_is_turned_on(index, encoder):
    document = {"_id": "a", "text": "x"}
    encoder.take_embedded()
    index.upsert([document])
    index.upsert([document])
    index.update_mapping(field(skip_existing_embedding=True))
    index.upsert([document])
    assert encoder.take_embedded() == ["x", "x"]


@pytest.mark.parametrize(
    ("config", "kept"),
    [
        (None, "ab"),
        ({}, "ab"),
        ({"prune_type": "none"}, "abc"),
        ({"prune_type": "top_k", "prune_ratio": 1}, "a"),
    ],
)
def test_passages_are_pruned_and_queries_are_not(open_index, config, kept):
    index = open_index(field(sparse_encoding_config=config), models={"words": CountEncoder()})
    index.upsert([{"_id": "x", "text": "a " * 20 + "b b c"}])
    found = [word for word in "abc" if index.scope().search("z " * 50 + word, mode="semantic")]
    assert found == list(kept)


def test_a_weight_that_is_not_positive_fails_its_document(open_index, monkeypatch):
    index = open_index(models={"words": (encoder := CountEncoder())})
    monkeypatch.setattr(encoder, "vector", lambda text: {"w": float(text)})
    with pytest.raises(DocumentError, match=r"'0'.*not positive") as error:
        index.upsert({"_id": text, "text": text} for text in "102")
    assert error.value.stored == ["1"]


def test_the_search_model_encodes_queries_only(open_index, encoder):
    index = open_index(field(search_model_id="asker"), models={"asker": (asker := WordEncoder())})
    index.upsert([{"_id": "a", "text": "passage"}])
    index.scope().search("query")
    assert (asker.queries[-1], encoder.batches[-1]) == ("query", ["passage"])
    assert "query" not in encoder.queries


def test_search_analyzers_run_no_model(open_index, tmp_path):
    tokenizer = Tokenizer(models.WordPiece({"[UNK]": 0, "red": 1, "fox": 2, "##es": 3}))
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    (tmp_path / "idf.json").write_text(json.dumps({"fox": 2.5}))
    index = open_index(models={"words": (encoder := CountEncoder())})
    index.upsert([{"_id": "a", "text": "red fox fox"}])
    encoder.queries.clear()
    for name, query, score in [
        ("standard", "RED red foxes", 1),
        (str(tmp_path), "red red foxes", 6),
    ]:
        index.update_mapping(field(semantic_field_search_analyzer=name))
        assert index.scope().search(query, mode="semantic")[0].score == score
    assert encoder.queries == []


def test_a_bad_vector_fails_its_own_document(index, encoder, monkeypatch):
    monkeypatch.setattr(encoder, "vector", lambda text: [float(text)] * 64)
    with pytest.raises(DocumentError, match="Document 'nan'") as error:
        index.upsert({"_id": text, "text": text} for text in ("1", "nan", "2"))
    assert error.value.stored == ["1"]


def test_a_dict_can_name_its_parent(index):
    index.upsert([{"_id": "a", "_parent": "p", "text": ["x", None, "zebra"]}])
    (hit,) = index.scope().search("zebra", filter={"_parent": "p"})
    assert (hit.parent, hit.source["text"][hit.item]) == ("p", "zebra")


def test_a_batch_grows_with_its_number_of_tenants(index, monkeypatch):
    sizes, note_write = [], index._engine.note_write
    monkeypatch.setattr(
        index._engine, "note_write", lambda *w: sizes.append(w[1]) or note_write(*w)
    )
    index.upsert({"_id": n, "tenant_id": n % 40, "text": "x"} for n in range(2400))
    assert sizes == [50] * 40 + [10] * 40
