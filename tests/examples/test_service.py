import re
import runpy

import pytest
import uvicorn
from fastapi.testclient import TestClient

from semantic_retriever import SemanticIndex
from tests.test_docs import ROOT

SCRIPT = str(ROOT / "examples/service/app.py")


@pytest.fixture(scope="module")
def clients():
    service = runpy.run_path(SCRIPT)
    user = service["User"]
    sessions = {
        "rider": user("fernhollow"),
        "agent": user("fernhollow", ("agent",)),
        "tea": user("quillmere"),
    }
    with SemanticIndex() as index:
        service["sync_articles"](index)
        app = service["create_app"](index, sessions)
        yield lambda token: TestClient(app, headers={"Authorization": f"Bearer {token}"})


def found(client, query, **options):
    hits = client.post("/search", json={"query": query, **options}).raise_for_status().json()
    return [f"{hit['tenant']}/{hit['id']}" for hit in hits]


def test_each_user_finds_their_own_and_the_shared_articles(clients):
    rider, agent, tea = map(clients, ("rider", "agent", "tea"))
    assert found(rider, "Can I send it back?")[0] == "fernhollow/everyone/returns"
    assert found(tea, "Can I send it back?")[0] == "quillmere/everyone/returns"
    assert found(tea, "I forgot my password")[0] == "help-center/everyone/account"
    assert found(agent, "goodwill")[0] == "fernhollow/agent/goodwill"
    seen = found(rider, "goodwill wholesale tea", k=20)
    assert len(seen) == 4 and not [name for name in seen if re.search("agent|quillmere", name)]
    assert found(rider, "goodwill wholesale tea", k=2, offset=2) == seen[2:]


def test_only_the_token_says_who_asks(clients):
    rider, question = clients("rider"), {"query": "wholesale"}
    assert clients("guess").post("/search", json=question).status_code == 401
    assert TestClient(rider.app).post("/search", json=question).status_code == 401
    for extra in ({"tenant": "quillmere"}, {"roles": ["agent"]}, {"query": " "}, {"k": 0}):
        assert rider.post("/search", json=question | extra).status_code == 422
    for name, status in {
        "fernhollow/everyone/returns": 200,
        "help-center/everyone/account": 200,
        "quillmere/everyone/returns": 404,
        "fernhollow/agent/goodwill": 404,
    }.items():
        assert rider.get(f"/articles/{name}").status_code == status


def test_the_script_serves_on_loopback_with_the_tokens_that_it_prints(monkeypatch, capsys):
    answers = []

    def serve(app, host, port):
        for token in re.findall(r"Bearer ([\w-]+)", capsys.readouterr().out):
            client = TestClient(app, headers={"Authorization": f"Bearer {token}"})
            answers.append((host, len(found(client, "refund", k=20))))

    monkeypatch.setattr(uvicorn, "run", serve)
    runpy.run_path(SCRIPT, run_name="__main__")
    assert answers == [("127.0.0.1", 4), ("127.0.0.1", 5), ("127.0.0.1", 3)]
