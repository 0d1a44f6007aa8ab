import chromadb
import pytest

from semantic_retriever import DocumentError, MappingError, SemanticIndex
from tests.fakes import MAPPING, CountEncoder, WordEncoder, field

MODELS = {"sparse": CountEncoder(), "small": WordEncoder(8), "twin": WordEncoder(seed=1)}
TEXT = MAPPING["properties"]["text"]


def sparse(**options):
    return field(model_id="sparse", **options)


@pytest.mark.parametrize(
    ("mapping", "cause"),
    [
        ({"text": TEXT}, "under 'properties'"),
        ({"properties": {"text": {"type": "semantic"}}}, "model_id"),
        ({"properties": {"n": {"type": "long"}}}, "'semantic' or 'text'"),
        ({"properties": {"text": TEXT, "at": {"type": "geo_point"}}}, "geo_point"),
        ({"properties": {"text": TEXT, "text.sub": TEXT}}, "inside a field"),
        ({"properties": {"a": {"type": "text", "fields": {"b": TEXT}}}}, "cannot be semantic"),
        ({"properties": {"allowed_roles": TEXT}}, "controls access"),
        ({**MAPPING, "dynamic_templates": [{"a": {}}]}, "dynamic_templates"),
        ({"mappings": MAPPING, "settings": {"index.default_pipeline": "p"}}, "default_pipeline"),
        (field(model_id=""), "model_id"),
        (field(chunkng=True), "chunkng"),
        (field(copy_to="all"), "copy_to"),
        (field(analyzer="klingon"), "klingon"),
        (field(raw_field_type="long"), "raw_field_type"),
        (field(raw_field_type="token_count"), "needs an 'analyzer'"),
        (field(raw_field_type="keyword", analyzer="standard"), "does not apply"),
        (field(semantic_info_field_name="a.b"), "dot"),
        (field(semantic_info_field_name=""), "semantic_info_field_name"),
        (field(chunking={"algorithm": "delimiter"}), "list of"),
        (field(chunking=[{"algorithm": "delimiter", "limit": 1}]), "limit"),
        (field(skip_existing_embedding=1), "true or false"),
        (field(search_model_id=""), "search_model_id"),
        (field(search_model_id="small"), "8 dimensions"),
        (field(search_model_id="sparse"), "is sparse"),
        (field(sparse_encoding_config={}), "does not apply"),
        (field(semantic_field_search_analyzer="standard"), "does not apply"),
        (field(dense_embedding_config={"dimension": 8}), "'dimension' comes from the model"),
        (field(dense_embedding_config={"method": {"space_type": "l2"}}), "'space_type' comes"),
        (field(dense_embedding_config={"mode": "on_disk"}), "on_disk"),
        (field(dense_embedding_config={"compression_level": "4x"}), "compression_level"),
        (field(dense_embedding_config={"method": {"name": "ivf"}}), "ivf"),
        (field(model_id="external", chunking=True), "chunking"),
        (sparse(dense_embedding_config={}), "does not apply"),
        (sparse(search_model_id="sparse", semantic_field_search_analyzer="standard"), "not both"),
        (sparse(semantic_field_search_analyzer="nope"), "nope"),
        (sparse(sparse_encoding_config={"prune_ratio": 0.1}), "prune_type"),
        (sparse(sparse_encoding_config={"prune_type": "top_k"}), "prune_ratio"),
        (sparse(sparse_encoding_config={"prune_type": "none", "prune_ratio": 0}), "prune_ratio"),
        (sparse(sparse_encoding_config={"prune_type": "TOP_K", "prune_ratio": 1}), "TOP_K"),
    ],
)
def test_refusals_name_the_cause(open_index, mapping, cause):
    with pytest.raises(MappingError, match=cause):
        open_index(mapping, models=MODELS)
    assert "text" in open_index().mapping["properties"]  # The refusal left nothing behind.


def test_an_opensearch_body_reads_back_with_generated_siblings(open_index):
    words = {**TEXT, "chunking": True, "semantic_info_field_name": "info"}
    body = {
        "settings": {
            "index": {"knn": True, "number_of_shards": 2, "mapping.total_fields.limit": 9}
        },
        "mappings": {"properties": {"a.words": words, "b": sparse()["properties"]["text"]}},
    }
    properties = open_index(body, models=MODELS).mapping["properties"]
    model = {
        "properties": {key: {"type": "text", "index": False} for key in ("id", "name", "type")}
    }
    method = {"name": "hnsw", "space_type": "cosinesimil", "parameters": {}}
    chunk = {
        "text": {"type": "text"},
        "embedding": {"type": "knn_vector", "dimension": 64, "method": method},
    }
    assert properties["a"]["properties"] == {
        "words": {**words, "raw_field_type": "text"},
        "info": {"properties": {"chunks": {"type": "nested", "properties": chunk}, "model": model}},
    }
    assert properties["b_semantic_info"] == {
        "properties": {"embedding": {"type": "rank_features"}, "model": model}
    }


def test_hnsw_options_and_space_reach_chroma(open_index, tmp_path):
    method = {"engine": "lucene", "parameters": {"m": 24, "ef_construction": 150, "ef_search": 70}}
    with chromadb.PersistentClient(tmp_path / "own") as client:
        mapping = field(dense_embedding_config={"method": method})
        index = open_index(mapping, chroma=client, models={"words": WordEncoder(space_type="l2")})
        index.upsert([{"_id": "a", "text": "x"}])
        index.optimize()
        (collection,) = client.list_collections()
        expected = {"max_neighbors": 24, "ef_construction": 150, "ef_search": 70, "space": "l2"}
        assert collection.configuration_json["hnsw"].items() >= expected.items()
        assert collection.get()["documents"] == [None]


@pytest.mark.parametrize(
    ("kind", "good", "bad"),
    [
        ("keyword", ["a", None], 1),
        ("text", "a", {"a": "b"}),
        ("integer", [1, 2.0], 1.5),
        ("byte", -128, 128),
        ("unsigned_long", 2**64 - 1, -1),
        ("float", 1, True),
        ("boolean", False, "false"),
        ("date", "2024-02-29T10:00Z", "2023-02-29"),
        ("binary", "AAE=", "AAE"),
    ],
)
def test_declared_fields_are_checked_on_write(open_index, kind, good, bad):
    index = open_index({"properties": {"text": TEXT, "value": {"type": kind}}})
    with pytest.raises(DocumentError, match=r"'bad'.*'value' takes") as error:
        index.upsert([{"_id": "good", "value": good}, {"_id": "bad", "value": bad}])
    assert error.value.stored == ["good"]


def test_a_strict_mapping_admits_declared_keys_only(open_index):
    index = open_index({"dynamic": "strict", "properties": {"a": {"properties": {"text": TEXT}}}})
    with pytest.raises(DocumentError, match=r"'a\.typo' is not declared") as error:
        index.upsert({"_id": key, "tenant_id": "t", "a": {key: "x"}} for key in ("text", "typo"))
    assert error.value.stored == ["text"]


def test_an_encoder_object_must_be_passed_again(open_index, tmp_path):
    open_index().upsert([{"_id": "a", "text": "x"}])
    with SemanticIndex(tmp_path / "index") as index:
        assert len(index.scope().search("x", mode="keyword")) == 1
        with pytest.raises(MappingError, match="Pass it again"):
            index.scope().search("x")


def test_objects_and_date_formats_are_checked_on_write(open_index):
    at = {"type": "date", "format": "yyyy-MM-dd'T'HH:mm:ss"}
    index = open_index({"properties": {"a.text": TEXT, "at": at}})
    for bad, cause in [({"a": "hello"}, "takes objects"), ({"at": 5}, "takes dates")]:
        with pytest.raises(DocumentError, match=cause):
            index.upsert([{"_id": "x", **bad}])


def test_an_update_cannot_swap_the_encoder_of_a_model_in_use(index):
    with pytest.raises(MappingError, match="vectors that this index was built with"):
        index.update_mapping(MAPPING, models={"words": WordEncoder(seed=1)})
    index.upsert([{"_id": "a", "text": "x"}])
    index.update_mapping(MAPPING, models={"words": (same := WordEncoder())})
    assert index.scope().search("x")[0].scores["semantic"] == pytest.approx(1)
    assert same.queries[-1] == "x"
