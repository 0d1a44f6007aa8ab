"""The command line on an index whose models were given as objects, which it does not have."""

import json
from pathlib import Path

import pytest

from semantic_retriever import ALL_ROLES, MappingError, Record, SemanticIndex
from tests.fakes import PARAGRAPHS, CountEncoder, WordEncoder

MAPPING = {
    "properties": {
        "text": {"type": "semantic", "model_id": "dense", "chunking": PARAGRAPHS},
        "title": {"type": "semantic", "model_id": "sparse"},
        "summary": {"type": "semantic", "model_id": "named"},
    }
}


def opened(folder, seed=5, **options):
    models = {"dense": WordEncoder(seed=seed), "sparse": CountEncoder()}
    return SemanticIndex(folder, MAPPING, models=models, **options)


def hits(folder, **options):
    with opened(folder, **options) as index:
        found = index.scope("acme", ALL_ROLES).search("refund days", unit="passage")
    return [(hit.id, hit.field, hit.text, hit.source, round(hit.score, 5)) for hit in found]


@pytest.fixture(autouse=True)
def exported(surroundings, run):
    with opened("index") as index:
        index.scope("acme", ALL_ROLES).upsert(
            [
                {"_id": "a", "text": "refund in 30 days\n\nshipping", "title": "refund refund"},
                {"_id": "b", "text": ["days off", "refund"], "allowed_roles": ["lead"]},
                Record("c", {"summary": "refund days", "_embeddings": "mine"}),
            ]
        )
    run("export index -o all.jsonl")
    return [json.loads(line) for line in Path("all.jsonl").read_text().splitlines()]


def test_search_goes_by_keyword(run):
    outcome = run("search index shipping --tenant acme")
    assert outcome.out.startswith("1. a ") and "encoder object 'dense'" in outcome.err
    assert "encoder object" in run("search index x --tenant acme --mode hybrid", status=1).err


def test_an_object_that_its_id_names_too_is_searched_by_meaning(run, encoder):
    mapping = {"properties": {"text": {"type": "semantic", "model_id": "maker/model"}}}
    Path("maker/model").mkdir(parents=True)
    with SemanticIndex("named", mapping, models={"maker/model": encoder}) as index:
        index.upsert([{"_id": "a", "text": "refund"}])
    assert "semantic 1.000" in run("search named refund --explain").out


def test_an_export_is_restored_without_the_objects(run):
    assert run("ingest copy all.jsonl").out == "Stored 3 documents, skipped 0 unchanged.\n"
    assert run("export copy").out == Path("all.jsonl").read_text()
    assert "skipped 3" in run("ingest copy all.jsonl").out
    assert hits("copy") == hits("index") != []
    with pytest.raises(MappingError, match="does not give the vectors"):
        opened("copy", seed=6)


def test_an_export_is_restored_to_servers(run, cluster):
    run("ingest copy all.jsonl --database-url {database_url} --chroma {chroma}".format(**cluster))
    assert hits("copy", **cluster) == hits("index")


def test_only_an_index_of_the_same_model_takes_the_vectors(run):
    opened("same").close()
    opened("different", seed=6).close()
    run("ingest same all.jsonl")
    assert hits("same") == hits("index")
    message = run("ingest different all.jsonl", status=1).err
    assert "all.jsonl:1: the export's model 'dense' is not that" in message
    assert "0 documents" in run("info different").out


def test_metadata_may_be_edited_but_not_text_or_vectors(run, write, exported):
    header, first, *_ = exported
    del header["_count"]
    embeddings = first["_embeddings"]
    swapped = embeddings | {"text": embeddings["text"] | {"vectors": "AAAA"}}
    for change in ({"text": "no refund"}, {"_embeddings": swapped}, {"_embeddings": 5}):
        write("edited.jsonl", header, first | change)
        assert (
            "edited.jsonl:2: '_embeddings' is not" in run("ingest copy edited.jsonl", status=1).err
        )
    write("edited.jsonl", header, first | {"team": "billing"})
    assert "Stored 1 " in run("ingest copy edited.jsonl").out
    write("new.jsonl", {"_id": "new", "_tenant": "acme", "text": "never embedded"})
    assert "encoder object named 'dense'" in run("ingest copy new.jsonl", status=1).err
    write("edited.jsonl", header | {"_models": [1]}, first)
    assert "'_models' is not" in run("ingest fresh edited.jsonl", status=1).err
    assert not Path("fresh").exists()


def test_a_named_model_embeds_an_export_again(run, encoder):
    run("ingest copy all.jsonl --model named")
    assert "days off" in encoder.take_embedded()
    assert "semantic 1.000" in run("search copy refund --explain --tenant acme --all-roles").out
