import json
import re
import runpy
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread

import jwt
import pytest
from fastapi.testclient import TestClient

from tests.fakes import WordEncoder
from tests.files.samples import pdf

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *ROOT.glob("examples/*/README.md")]
RECIPES = ROOT / "docs/recipes.md"
SECRET = "a secret that only this test uses"


def code_blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.fixture
def run_code(tmp_path, monkeypatch):
    """Runs a program in an empty folder, and gives its globals."""
    monkeypatch.chdir(tmp_path)

    def run_code(code):
        (tmp_path / "page.py").write_text(code)
        return runpy.run_path("page.py", run_name="__main__")

    return run_code


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if code_blocks(page) and page != RECIPES],
    ids=lambda page: page.name,
)
def test_the_code_on_a_page_runs(page, run_code):
    assert run_code("\n".join(code_blocks(page)))


def recipes():
    titles = re.findall(r"^## (.*)", RECIPES.read_text(), re.MULTILINE)
    return dict(zip(titles, code_blocks(RECIPES), strict=True))


OTHER_RECIPES = recipes()
SERVICE = OTHER_RECIPES.pop("A FastAPI service with a scope per request")
HOSTED_MODEL = OTHER_RECIPES.pop("A hosted embedding model")
PAGE_CITATIONS = OTHER_RECIPES.pop("PDFs with page citations")


@pytest.mark.parametrize("title", OTHER_RECIPES)
def test_a_recipe_holds_what_it_asserts(title, run_code):
    assert "assert " in OTHER_RECIPES[title]
    run_code(OTHER_RECIPES[title])


def test_the_service_recipe_trusts_only_a_signed_token(run_code, monkeypatch):
    monkeypatch.setenv("JWT_SECRET", SECRET)
    service = run_code(SERVICE)

    def search(query="refund", secret=SECRET, **claims):
        token = jwt.encode({"exp": time.time() + 600, **claims}, secret)
        response = TestClient(service["app"]).get(
            "/search",
            params={"q": query, "tenant": "globex"},
            headers={"Authorization": f"Bearer {token}"},
        )
        return (
            {hit["id"] for hit in response.json()} if response.is_success else response.status_code
        )

    with service["index"] as index:
        index.upsert(
            [
                {"_id": "open", "tenant_id": "acme", "text": "refund"},
                {"_id": "staff", "tenant_id": "acme", "text": "refund", "allowed_roles": ["agent"]},
                {"_id": "other", "tenant_id": "globex", "text": "refund"},
            ]
        )
        assert search(tenant="acme") == {"open"}
        assert search(tenant="acme", roles=["agent"]) == {"open", "staff"}
        assert search() == search(tenant="acme", exp=0) == 401
        assert search(tenant="acme", secret=SECRET.upper()) == 401
        assert search(" ", tenant="acme") == 422


def test_the_hosted_model_recipe(run_code, monkeypatch):
    encoder, calls = WordEncoder(), set()

    class Embeddings(BaseHTTPRequestHandler):
        def do_POST(self):
            calls.add((self.path, self.headers["Authorization"]))
            texts = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["input"]
            vectors = enumerate(encoder.embed_documents(texts))
            rows = [{"index": at, "embedding": vector.tolist()} for at, vector in vectors]
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"data": rows[::-1]}).encode())

    with HTTPServer(("127.0.0.1", 0), Embeddings) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("EMBEDDINGS_URL", f"http://127.0.0.1:{server.server_port}/v1")
        monkeypatch.setenv("EMBEDDINGS_KEY", "key")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        try:
            run_code(HOSTED_MODEL)
        finally:
            server.shutdown()
    assert calls == {("/v1/embeddings", "Bearer key")}
    assert ["A refund takes five days.", "Parcels leave at noon."] in encoder.batches


def test_the_pdf_recipe_cites_the_page(run_code, capsys):
    pdf("manual.pdf", "Unpacking", "", "The warranty lasts two years.")
    run_code(PAGE_CITATIONS)
    assert capsys.readouterr().out.startswith("manual.pdf, p. 3: The warranty lasts two years.")


def test_the_references_are_up_to_date():
    for path, text in runpy.run_path(str(ROOT / "scripts/references.py"))["pages"]().items():
        assert path.read_text(encoding="utf-8") == text, "Run: python scripts/references.py"


@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_an_example_runs(script, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(script), run_name="__main__")
    assert capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]
