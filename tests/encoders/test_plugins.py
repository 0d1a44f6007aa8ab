"""Entry points, with a real package that pip builds and installs."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from semantic_retriever import MappingError, SemanticIndex, plugins

FIELD = {"type": "semantic", "model_id": "hashing:64", "analyzer": "identifiers"}
DOCUMENTS = [
    {"_id": "header", "text": "parseHttpHeader reads one line"},
    {"_id": "socket", "text": "close_socket ends the connection"},
]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    target = tmp_path_factory.mktemp("site")
    options = ["--quiet", "--no-deps", "--no-build-isolation", "--no-index", "--target", target]
    package = Path(__file__).parents[1] / "plugin_package"
    subprocess.run([sys.executable, "-m", "pip", "install", *options, package], check=True)
    return target


@pytest.fixture
def installed(site, monkeypatch):
    monkeypatch.syspath_prepend(site)
    plugins.installed.cache_clear()
    yield
    plugins.installed.cache_clear()


@pytest.fixture
def folder(installed, tmp_path):
    with SemanticIndex(tmp_path / "index", {"properties": {"text": FIELD}}) as index:
        index.upsert(DOCUMENTS)
    return tmp_path / "index"


def test_the_encoder_is_made_from_the_name_after_its_scheme(folder):
    with SemanticIndex(folder) as index:
        info = index.mapping["properties"]["text_semantic_info"]["properties"]
        assert info["embedding"]["dimension"] == 64
        assert index.scope().search("the connection ends", mode="semantic")[0].id == "socket"


def test_the_analyzer_serves_keyword_search_and_match(folder):
    with SemanticIndex(folder) as index:
        assert [hit.id for hit in index.scope().search("http", mode="keyword")] == ["header"]
        assert index.scope().count({"text": {"$match": "parse_http"}}) == 1


def test_another_process_needs_only_the_package(folder, site):
    command = [sys.executable, "-m", "semantic_retriever", "search", folder, "http", "-k", "1"]
    found = subprocess.run(
        command, env=os.environ | {"PYTHONPATH": str(site)}, capture_output=True, text=True
    )
    assert found.stdout.startswith("1. header"), found.stderr
    missing = subprocess.run([*command, "--mode", "keyword"], capture_output=True, text=True)
    assert missing.returncode == 1
    assert "Unknown analyzer 'identifiers'" in missing.stderr


def test_a_failing_factory_is_a_mapping_error(installed):
    with pytest.raises(MappingError, match=r"hashing:many.*invalid literal"):
        SemanticIndex(mapping={"properties": {"text": FIELD | {"model_id": "hashing:many"}}})


def test_an_unknown_analyzer_lists_the_plugins(installed):
    with pytest.raises(MappingError, match="identifiers"):
        SemanticIndex(mapping={"properties": {"text": FIELD | {"analyzer": "unheard"}}})
