import json
from typing import NamedTuple

import pytest

from semantic_retriever import ALL_ROLES, SemanticIndex
from semantic_retriever.cli import main
from semantic_retriever.encoders import registry
from tests.fakes import WordEncoder


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture(autouse=True)
def surroundings(monkeypatch, tmp_path, encoder):
    """Work in a temporary folder, where every model's name but "other" loads `encoder`."""
    monkeypatch.chdir(tmp_path)
    for name in ("DATABASE_URL", "CHROMA"):
        monkeypatch.delenv(f"SEMANTIC_RETRIEVER_{name}", raising=False)
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    others = {"other": WordEncoder(seed=1), "narrow": WordEncoder(8)}
    monkeypatch.setattr(registry, "_load_encoder", lambda name: others.get(name, encoder))


@pytest.fixture
def run(capsys):
    """Runs a command given as one string of words, then any arguments that hold spaces."""

    def run(words, *more, status=0):
        outcome = Outcome(main([*words.split(), *more]), *capsys.readouterr())
        assert outcome.status == status, outcome.err
        return outcome

    return run


@pytest.fixture
def stored():
    """A tenant's records by id, as these roles see them."""

    def stored(tenant="default", roles=ALL_ROLES):
        with SemanticIndex("index") as index:
            return {record.id: record for record in index.scope(tenant, roles).scan()}

    return stored


@pytest.fixture
def write(tmp_path):
    """Writes a file from bytes, a string, or JSON values one a line."""

    def write(name, *content):
        lines = [
            part if isinstance(part, str | bytes) else json.dumps(part) + "\n" for part in content
        ]
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(
            b"".join(line.encode() if isinstance(line, str) else line for line in lines)
        )

    return write
