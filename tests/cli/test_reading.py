import json
import shlex
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from semantic_retriever import Report, Scope, SemanticIndex
from semantic_retriever.cli import main
from semantic_retriever.cli.options import commands

DOCUMENTS = [
    {"_id": "en", "tenant_id": "acme", "text": "Refunds take\n30 days", "lang": "en"},
    {"_id": "ko", "tenant_id": "acme", "text": "환불은 30일 걸립니다", "lang": "ko"},
    {"_id": "boss", "tenant_id": "acme", "text": "refund secret", "allowed_roles": ["boss"]},
    {"_id": "\x1b]0;x\x07", "tenant_id": "globex", "text": "refund \x1b[2J \x9b2J \u202e"},
    {"_id": "long", "tenant_id": "globex", "text": "filler " * 500 + "needle" + " filler" * 500},
]


@pytest.fixture
def filled(run, write):
    write("in.jsonl", *DOCUMENTS)
    run("ingest index in.jsonl")


def test_search_keeps_to_the_scope(filled, run):
    def found(*options):
        out = run("search index refund --json --tenant acme", *options).out
        return {hit["id"] for hit in json.loads(out)}

    assert found() == {"en", "ko"}
    assert found("--role", "boss") == found("--all-roles") == {"en", "ko", "boss"}
    assert found("--filter", '{"lang": "ko"}') == {"ko"}
    assert found("--filter", '{"lang": "ko"}', "--filter", '{"lang": "en"}') == set()
    assert "--tenant. The index has ['acme', 'globex']" in run("search index x", status=1).err
    assert "'amce' has no documents" in run("search index x --tenant amce").err
    assert "--filter is not valid" in run("search index x --tenant acme --filter a=b", status=1).err


def test_matches_are_highlighted(filled, run):
    colored = run("search index --tenant acme --color always", "refund 환불").out
    assert "\x1b[1;33mRefunds\x1b[0m take 30 days" in colored
    assert "\x1b[1;33m환불\x1b[0m은" in colored
    plain = run("search index refund --tenant acme -k 1").out
    assert plain.splitlines()[1:3] == ["   Refunds take 30 days", "   matched: Refunds"]
    long = run("search index needle --tenant globex --mode keyword").out
    assert "filler needle filler" in long and len(long) < 600


def test_a_hit_shows_its_page_and_headings(run, write, monkeypatch):
    def with_headings(*arguments, explain=Scope.explain, **options):
        found = explain(*arguments, **options)
        return replace(found, hits=[replace(found.hits[0], headings=("Plans", "Pro"))])

    write("in.jsonl", {"_id": "a", "text": "Refunds", "page": 3})
    run("ingest index in.jsonl")
    monkeypatch.setattr(Scope, "explain", with_headings)
    first, *rest = run("search index refund").out.splitlines()
    assert first.startswith("1. a  (page 3, score ")
    assert rest[:2] == ["   Plans > Pro", "   Refunds"]


@pytest.mark.parametrize("command", commands.commands)
def test_the_help_has_an_example_that_parses(capsys, command):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    _, name, *arguments = shlex.split(capsys.readouterr().out.partition("Example:\n")[2])
    assert commands.commands[name].make_context(command, arguments).params["index"] == "./helpdesk"


@pytest.mark.parametrize(
    "words",
    [
        *("", "serch", "search index", "search index x --role a --all-roles", "list index --lim 1"),
        *("ingest x a --model m --mapping f", "mcp x --http --tenant a", "mcp x --port 1"),
    ],
)
def test_bad_usage_exits_with_2(words):
    with pytest.raises(SystemExit, match="2"):
        main(words.split())


def test_an_id_in_an_error_is_not_rewritten(run, write):
    write("in.jsonl", {"_id": "update() first", "_vector": [1]})
    assert "'update() first'" in run("ingest index in.jsonl", status=1).err


def test_documents_cannot_command_the_terminal(filled, run):
    for option in ("--explain", "--json"):
        out = run(f"search index refund --tenant globex {option}").out
        assert "2J" in out and not {"\x1b", "\x07", "\x9b"} & set(out)


def test_explain(filled, run):
    command = (
        "search index refund --tenant acme --explain --plan chroma --filter",
        '{"lang":"en"}',
    )
    out = run(*command).out
    assert "plan: chroma on text\nwhere: {" in out and "legs: semantic " in out
    explained = json.loads(run(*command, "--json").out)
    assert (explained["plans"], explained["matching"]) == ({"text": "chroma"}, 1)
    assert explained["hits"][0]["scores"].keys() == {"semantic", "keyword"}
    asked = json.loads(run("search index refund --tenant acme --id missing --json").out)
    assert asked["document"]["id"] == "missing"


def test_info_check_and_repair(filled, run, monkeypatch):
    assert "acme: 3 documents" in run("info index").out
    assert json.loads(run("info index --json").out)["tenants"] == {"acme": 3, "globex": 2}
    run("repair index")
    assert run("check index").out == "5 documents, 12 passages.\nChroma agrees with the ledger.\n"
    monkeypatch.setattr(SemanticIndex, "check", lambda _: Report(5, 5, True, ("Run repair().",)))
    assert "semantic-retriever repair" in run("check index", status=1).err


@pytest.mark.parametrize(
    "command",
    [
        *("search {} x", "list {}", "facets {} x", "info {}", "export {}", "mcp {}", "repair {}"),
        *("delete {} --id x", "update {} --id x --unset y", "drop-tenant {} x", "backup {} copy"),
    ],
)
def test_a_mistyped_path_makes_no_index(run, tmp_path, command):
    for place in ("typo", ".", "typo --database-url sqlite:///typo.db"):
        assert "There is no index" in run(command.format(place), status=1).err
    assert not list(tmp_path.iterdir())


def test_servers_come_from_the_environment(run, write, monkeypatch):
    write("in.jsonl", *DOCUMENTS)
    monkeypatch.setenv("SEMANTIC_RETRIEVER_DATABASE_URL", "sqlite:///elsewhere.db")
    run("ingest index in.jsonl")
    assert Path("elsewhere.db").exists()
    assert "5 documents" in run("info another-folder").out
    monkeypatch.setenv("SEMANTIC_RETRIEVER_CHROMA", "ftp://user:hunter2@127.0.0.1")
    message = run("info index", status=1).err
    assert "'chroma' must be" in message and "hunter2" not in message


def test_reading_loads_no_model(filled):
    code = """
import sys
from semantic_retriever.cli import main
for command in "info index", "export index", "check index", "search index x --tenant acme --mode keyword":
    assert main(command.split()) == 0
assert not {"torch", "sentence_transformers", "chardet", "pypdfium2", "openpyxl", "lxml"} & sys.modules.keys()
"""  # noqa: E501
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_the_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "semantic_retriever", "--help"]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.split()[-1] for line in log.splitlines()}
    assert "semantic_retriever.cli.options" in imported
    assert not imported & {"torch", "chromadb", "onnxruntime", "psycopg", "mcp", "pypdfium2"}


def test_a_closed_pipe_is_no_error_message(filled):
    command = [Path(sys.executable).with_name("semantic-retriever"), "info", "index"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""
    assert process.returncode == 141


def test_search_corrects_typos_and_says_what_became_of_a_document(filled, run):
    search = "search index refnuds --tenant acme --mode keyword"
    assert "1. en" in run(search).out
    assert run(f"{search} --no-typos").out == "No hits.\n"
    hidden, missing = (run(f"{search} --id {name}").out for name in ("boss", "nothing"))
    assert hidden.replace("boss", "nothing") == missing


def test_a_file_is_found_by_its_name(run, write):
    write("docs/parental-leave.txt", "Staff get 16 weeks.")
    write("docs/parking.txt", "Do not leave your car overnight.")
    run("ingest index docs")
    assert run("search index --mode keyword", "parental leave").out.startswith("1. docs/parental")


def test_evaluate_reports_each_mode(filled, run, write):
    write("questions.jsonl", {"query": "refunds", "ids": ["en"]}, {"query": "volcano"})
    report = json.loads(run("evaluate index questions.jsonl --tenant acme --json").out)
    assert list(report["modes"]) == ["hybrid", "semantic", "keyword"]
    assert (report["unanswerable"], report["modes"]["keyword"]["top_1"]) == (1, 1)
    assert "semantic" not in run("evaluate index questions.jsonl --tenant acme --mode keyword").out
    write("bad.jsonl", "query,ids\n")
    assert "JSON Lines" in run("evaluate index bad.jsonl --tenant acme", status=1).err


def test_usage_has_a_line_for_each_tenant(filled, run):
    acme, globex = map(json.loads, run("usage index").out.splitlines())
    assert (acme["tenant"], acme["documents"], acme["passages"]) == ("acme", 3, 3)
    assert globex["passages"] > globex["documents"] and globex["bytes"] > acme["bytes"]
    assert json.loads(run("usage index --tenant nobody").out)["bytes"] == 0
