import io
import json
from pathlib import Path

import pytest

from semantic_retriever import ALL_ROLES, Record, SemanticIndex
from semantic_retriever.chroma.seals import sealed_count
from semantic_retriever.ingest import loading, store

A, B, C = ({"_id": name, "text": f"about {name}"} for name in "abc")


def contents(folder="index"):
    with SemanticIndex(folder) as index:
        return {
            (tenant, record.id): record
            for tenant in index.tenants()
            for record in index.scope(tenant, ALL_ROLES).scan()
        }


def ids(folder="index"):
    return [name for _, name in contents(folder)]


def test_a_second_run_skips_what_is_unchanged(run, write, encoder):
    write("in.jsonl", A, B | {"flag": 1}, C | {"allowed_roles": ["boss"]})
    first = run("ingest index in.jsonl")
    assert first.out == "Stored 3 documents, skipped 0 unchanged.\n"
    assert "3 documents" in first.err
    encoder.take_embedded()
    write("in.jsonl", A, B | {"flag": True}, C | {"allowed_roles": ["boss"]})
    assert run("ingest index in.jsonl -q")[1:] == ("Stored 1 document, skipped 2 unchanged.\n", "")
    assert [text for text in encoder.take_embedded() if "about" in text] == []


def test_ingest_ends_once_chroma_has_everything(run, write):
    write("in.jsonl", A, B, C)
    run("ingest index in.jsonl")
    assert [*map(sealed_count, Path("index/chroma").iterdir())] == [3]


def test_the_last_of_a_repeated_id_wins_on_every_run(run, write):
    write("in.jsonl", A, A | {"text": "newer"})
    for _ in range(2):
        assert "repeated an id" in run("ingest index in.jsonl").err
        assert contents()["default", "a"].source == {"text": "newer"}


def test_folders(run, write):
    write("docs/README.md", "\ufeff# Title\r\n\r\nBody")
    write("docs/deep/환불.TXT", "환불은 30일")
    write("docs/more.jsonl", A)
    write("docs/logo.png", b"\x89PNG")
    write("docs/.git/HEAD.txt", "hidden")
    write("wiki/README.md", "Another")
    assert "left out 1 file of other kinds, ['.png']" in run("ingest index docs wiki/").err
    assert ids() == ["a", "docs/README.md", "docs/deep/환불.TXT", "wiki/README.md"]
    assert contents()["default", "docs/README.md"].source["text"] == "# Title\n\nBody"
    assert "skipped 1 " in run("ingest index", str(Path("wiki/README.md").resolve())).out


def test_other_shapes_of_line(run, write, monkeypatch):
    hit = {"_index": "old", "_id": "hit", "_score": 1, "_source": {"text": "dumped"}}
    write(
        "in.jsonl", "\ufeff", {"_id": 7, "text": "seven"}, " \r\n", hit, {"_id": "x", "text": " "}
    )
    assert "no text in a searched field" in run("ingest index in.jsonl").err
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b'{"sku": "s", "text": "t"}')))
    run("ingest index - --id-field sku")
    assert ids() == ["7", "hit", "s", "x"]
    assert contents()["default", "hit"].source == {"text": "dumped"}


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ('{"_id": "x", "text": \n', "not valid JSON"),
        ('{"_id": "x", "text": "환불 정책 '.encode() + b'\xe9"}\n', "not UTF-8"),
        ('{"_id": "x", "allowed_roles": [], "allowed_roles": "all"}\n', "repeats the key"),
        ("[" * 100_000 + "\n", "too deep"),
        ([1], "one JSON object"),
        ({"_id": 1.5}, "the id must be"),
        ({"_id": "x", "tenant_id": ["a"]}, "'tenant_id' must be"),
        ({"_id": "x", "text": 3}, "takes strings"),
        ({"_id": "x", "allowed_roles": None}, "allowed_roles"),
        ({"_mapping": {"properties": {"year": {"type": "long"}}}}, "not in the stored mapping"),
    ],
    ids=range(10),
)
def test_a_bad_line_is_located_and_ends_its_file(run, write, monkeypatch, bad, cause):
    monkeypatch.setattr(store, "_BATCH_DOCUMENTS", 2)
    write("in.jsonl", B)
    run("ingest index in.jsonl")
    write("in.jsonl", A, A | {"_id": "a2"}, "\n", B, bad, C)
    write("next.jsonl", A | {"_id": "next"})
    _, out, message = run("ingest index in.jsonl next.jsonl -q", status=1)
    assert message.startswith("error: in.jsonl:5: ") and cause in message
    assert out == "Stored 3 documents, skipped 1 unchanged.\n"
    assert ids() == ["a", "a2", "b", "next"]


def test_a_run_takes_as_many_calls_as_it_needs(run, write, monkeypatch):
    monkeypatch.setattr(loading, "_CALL_DOCUMENTS", 2)
    write("in.jsonl", A, B, C)
    assert "Stored 3 " in run("ingest index in.jsonl").out


def test_a_source_that_cannot_be_read_makes_no_index(run, write):
    write("in.jsonl", A)
    write("empty.jsonl", "")
    write("latin.txt", "one\nGröße ".encode(), b"caf\xe9")
    assert "typo: no such file" in run("ingest index in.jsonl typo", status=1).err
    assert "no documents" in run("ingest index empty.jsonl", status=1).err
    assert "latin.txt:2: this is not UTF-8" in run("ingest index latin.txt", status=1).err
    assert (
        "latin.txt is not valid" in run("ingest index in.jsonl --mapping latin.txt", status=1).err
    )
    assert not Path("index").exists()


def test_tenants(run, write):
    write("in.jsonl", A, B | {"tenant_id": "globex"})
    assert "in.jsonl:2" in run("ingest index in.jsonl --tenant acme", status=1).err
    assert list(contents()) == [("acme", "a")]
    assert "name the tenant" in run("ingest index in.jsonl", status=1).err


def test_mapping_and_model(run, write):
    write("a.md", "words")
    write("mapping.json", {"properties": {"body": {"type": "semantic", "model_id": "words"}}})
    run("ingest index a.md --mapping mapping.json")
    assert [record.source["body"] for record in contents().values()] == ["words"]
    assert "model_id" in run("ingest index a.md --model other --field body", status=1).err
    assert "must be one of" in run("ingest index a.md --field title", status=1).err


def test_ingest_reads_an_export_back_whole(run, write):
    mapping = {
        "settings": {"index.neural_search.semantic_ingest_batch_size": 7},
        "mappings": {
            "properties": {
                "text": {"type": "semantic", "model_id": "words", "chunking": True},
                "own": {"type": "semantic", "model_id": "external"},
                "at": {"type": "date"},
            }
        },
    }
    with SemanticIndex("index", mapping) as index:
        index.scope("default").upsert([A])
        index.scope("acme", ALL_ROLES).upsert(
            [
                Record("a", {"own": "줄\u2028바꿈\n"}, "parent", {"k": [None]}, vector=[0.1, 2]),
                Record("b", {"text": "x", "allowed_roles": [], "_id": 1, "_tenant": "globex"}),
            ]
        )
        index.upsert([A | {"tenant_id": "globex", "at": "2024-01-01"}])
    assert run("export index -o all.jsonl").err == "Exported 4 documents.\n"
    run("ingest copy all.jsonl")
    assert contents("copy") == contents()
    assert run("export copy").out == Path("all.jsonl").read_text(encoding="utf-8")
    assert "skipped 4" in run("ingest copy all.jsonl").out

    _, line = run("export index --tenant globex").out.splitlines()
    assert json.loads(line)["_tenant"] == "globex"
    assert "no tenant 'initech'" in run("export index --tenant initech", status=1).err
    assert "--tenant is 'globex'" in run("ingest copy all.jsonl --tenant globex", status=1).err


def test_field_names_the_semantic_field_of_a_new_index(run, write):
    write("in.jsonl", {"_id": "a", "body": "refund window"})
    assert not run("ingest index in.jsonl --field body -q").err
    assert "1. a" in run("search index refund").out


def test_a_bad_mapping_on_the_first_line_is_located(run, write):
    write("in.jsonl", {"_mapping": 5}, A)
    assert run("ingest index in.jsonl", status=1).err.startswith("error: in.jsonl:1: ")
