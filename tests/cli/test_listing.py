"""`list`, `facets`, and the options of `search` that page, group and widen."""

import json

import pytest

from semantic_retriever import SemanticIndex
from semantic_retriever.adapters import mcp_http, mcp_server
from tests.fakes import PARAGRAPHS, field

pytestmark = pytest.mark.usefixtures("filled")
SEARCH = "search index refund --tenant acme --mode keyword"


@pytest.fixture
def filled():
    acme, centre = {"tenant_id": "acme", "text": "refund"}, {"tenant_id": "help", "text": "refund"}
    long = "\n\n".join(["first " * 90, "parcel", "last " * 90 + "end"])
    with SemanticIndex("index", field(chunking=PARAGRAPHS)) as index:
        index.upsert(
            [
                {"_id": "a", **acme, "team": "billing", "updated": "2020-01-01"},
                {"_id": "b", **acme, "team": "billing", "updated": "2024-01-01"},
                {"_id": "c", **acme, "team": [7, "\x1b[2J"], "updated": "2022-01-01"},
                {"_id": "d", **acme, "text": long},
                {"_id": "secret", **acme, "team": "board", "allowed_roles": ["lead"]},
                {"_id": "a", **centre, "team": "docs"},
                {"_id": "draft", **centre, "team": "drafts", "allowed_roles": ["lead"]},
            ]
        )


def test_list_orders_and_pages(run):
    def listed(options):
        return run(f"list index --tenant acme {options}").out.split()

    assert listed("") == ["a", "b", "c", "d"]
    assert listed("--role lead --offset 3") == ["d", "secret"]
    assert listed("--order-by updated") == ["a", "c", "b", "d"]
    assert listed("--order-by updated --desc --offset 1 --limit 2") == ["c", "a"]
    assert listed("--order-by=-updated --limit 1") == ["b"]
    assert listed("--limit 0") == listed('--filter {"team":"board"}') == []
    line = json.loads(run("list index --tenant acme --limit 1 --json").out)
    assert (line["_id"], line["_tenant"], line["team"]) == ("a", "acme", "billing")
    assert "--desc needs --order-by" in run("list index --tenant acme --desc", status=1).err
    assert "'limit' must be" in run("list index --tenant acme --limit -1", status=1).err


def test_facets_count_within_the_scope(run):
    assert run("facets index team --tenant acme").out == "2\tbilling\n1\t7\n1\t\\x1b[2J\n"
    assert run("facets index nothing --tenant acme").out == ""
    out = run("facets index team --tenant acme --role lead --shared help --json").out
    counts = {entry["value"]: entry["count"] for entry in json.loads(out)}
    assert counts == {"billing": 2, 7: 1, "\x1b[2J": 1, "board": 1, "docs": 1}


def test_search_pages_groups_and_favours_recent_documents(run):
    def found(options):
        return [hit["id"] for hit in json.loads(run(f"{SEARCH} --json {options}").out)]

    assert found("") == ["a", "b", "c"]
    assert run(f"{SEARCH} -k 1 --offset 1").out.startswith("2. b  (score ")
    assert found("--group-by team") == ["a", "c"]
    assert found("--recency updated --half-life 365") == ["b", "c", "a"]
    assert found("--recency updated --group-by team") == ["b", "c"]
    assert "needs --recency" in run(f"{SEARCH} --half-life 3", status=1).err
    for days in ("0", "-1", "nan", "inf"):
        assert (
            "positive number" in run(f"{SEARCH} --recency updated --half-life {days}", status=1).err
        )


def test_context_is_shown_whole(run):
    command = "search index parcel --tenant acme --mode keyword"
    assert run(command).out.splitlines()[1] == "   parcel"
    widened = "first " * 90 + "parcel " + "last " * 90 + "end"
    assert run(f"{command} --context 1").out.splitlines()[1] == f"   {widened}"


def test_a_shared_tenant_gives_its_open_documents_under_its_name(run):
    out = run(f"{SEARCH} --shared help --all-roles").out
    assert ". a  (tenant help, score " in out and ". a  (score " in out
    assert "secret" in out and "draft" not in out
    assert "'hlep' has no documents" in run(f"{SEARCH} --shared hlep").err


def test_mcp_serves_a_read_only_scope_with_its_shared_tenants(run, monkeypatch):
    served = []

    def serve(scope, **options):
        served.append((scope.read_only, scope.shared, scope.count()))

    monkeypatch.setattr(mcp_server, "serve", serve)
    run("mcp index --tenant acme --shared help")
    assert served == [(True, ("help",), 5)]


def test_mcp_over_http_passes_its_options_on(run, write, monkeypatch):
    served = []
    monkeypatch.setattr(mcp_http, "serve_http", lambda index, **options: served.append(options))
    write("key.pem", "PEM")
    run("mcp index --http --port 9 --audience a --issuer i --public-key key.pem --shared help")
    wanted = {
        "port": 9,
        "audience": "a",
        "public_key": "PEM",
        "shared": ("help",),
        "mode": "hybrid",
    }
    assert wanted.items() <= served[0].items() and "tenant" not in served[0]


def test_mcp_over_http_names_what_is_missing(run):
    assert "audience" in run("mcp index --http", status=1).err


def test_facets_keep_true_and_one_apart(run, write):
    write("in.jsonl", *({"_id": n, "text": "x", "v": v} for n, v in enumerate([True, 1, 1])))
    run("ingest index in.jsonl --tenant flags")
    assert run("facets index v --tenant flags").out == "2\t1\n1\ttrue\n"
