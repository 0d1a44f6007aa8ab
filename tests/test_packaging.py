import ast
import os
import re
import subprocess
import sys
from graphlib import TopologicalSorter
from importlib.util import resolve_name

import pytest

import semantic_retriever
from tests.test_docs import ROOT, code_blocks

LAYERS = [
    "errors limits dates documents content options plugins forks locks threads tracing",
    "text",
    "encoders",
    "schema",
    "filters access",
    "ledger files",
    "chroma segments",
    "engine",
    "ingest search maintenance",
    "scope index adoption",
    "__init__",
    "adapters",
    "cli",
    "__main__",
]
SOLE_IMPORTERS = {
    "sqlite3": "ledger/",
    "psycopg": "ledger/",
    "chromadb": "chroma/",
    "torch": "encoders/",
    "sentence_transformers": "encoders/",
}
EXTRAS = {
    "langchain": ("langchain_semantic_retriever", "langchain_core"),
    "llamaindex": ("llama_index.vector_stores.semantic_retriever", "llama_index.core"),
    "mcp": ("semantic_retriever_mcp", "mcp"),
}


def run(*arguments, **options):
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def without(*modules):
    """Code after which these modules cannot be imported."""
    return f"import sys; sys.modules.update(dict.fromkeys({modules}))\n"


def modules(base, folder):
    """Each module's file, by its dotted name."""
    files = folder.rglob("*.py")
    names = {".".join(file.relative_to(base).with_suffix("").parts): file for file in files}
    return {name.removesuffix(".__init__"): file for name, file in names.items()}


CORE = modules(ROOT, ROOT / "semantic_retriever")
INTEGRATIONS = modules(ROOT / "integrations", ROOT / "integrations")
MODULES = CORE | INTEGRATIONS


def imports(module):
    """The dotted name of all that a module imports, inside functions and for typing too."""
    file = MODULES[module]
    package = module if file.name == "__init__.py" else module.rpartition(".")[0]
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            source = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{source}.{alias.name}" for alias in node.names)


def imported_modules(module):
    found = {name if name in MODULES else name.rpartition(".")[0] for name in imports(module)}
    return found & MODULES.keys()


def test_imports_follow_the_layers():
    rank = {name: number for number, names in enumerate(LAYERS) for name in names.split()}
    for module, file in CORE.items():
        place = file.relative_to(ROOT / "semantic_retriever").as_posix()
        assert not imported_modules(module) & INTEGRATIONS.keys(), place
        for package, *rest in (name.split(".") for name in imports(module)):
            assert place.startswith(SOLE_IMPORTERS.get(package, "")), (place, package)
            if package == "semantic_retriever":
                imported = rank.get(rest[0], rank["__init__"])
                assert imported <= rank[re.split("[/.]", place)[0]], (place, rest)


def test_integrations_import_only_the_public_names_and_the_adapters():
    for module in INTEGRATIONS:
        for package, *rest in (name.split(".") for name in imports(module)):
            if package == "semantic_retriever":
                assert rest[0] in {*semantic_retriever.__all__, "adapters", "content"}, module


def test_there_is_no_import_cycle():
    graph = {module: imported_modules(module) for module in MODULES}
    assert set(TopologicalSorter(graph).static_order()) == MODULES.keys()


def test_importing_loads_nothing_heavy():
    loaded = set(run("-c", "import sys, semantic_retriever; print(*sys.modules)").split())
    assert not loaded & {"torch", "chromadb", "langchain_core", "llama_index", "mcp", "psycopg"}


@pytest.fixture(scope="module", params=["wheel", "git"])
def installed(request, tmp_path_factory):
    """Options for a process outside the checkout, in which the installed copy comes first."""
    folder = tmp_path_factory.mktemp(request.param)
    source = f"git+{ROOT.as_uri()}"
    if request.param == "wheel":
        run("-m", "build", "--wheel", "--no-isolation", "--outdir", folder, ROOT)
        (source,) = folder.glob("*.whl")
    elif not (ROOT / ".git").exists():
        pytest.skip("not a git checkout")
    run("-m", "pip", "install", "--no-deps", "--no-build-isolation", "-t", folder / "site", source)
    return {"cwd": folder, "env": os.environ | {"PYTHONPATH": str(folder / "site")}}


def test_an_installed_copy_runs_the_readme(installed):
    where = "import semantic_retriever as s, langchain_semantic_retriever as l\n"
    where += "print(s.__path__[0], l.__path__[0], sep='\\n')\n"
    others = without("llama_index", "mcp", "langchain", "langgraph", "langchain_classic")
    code = others + where + code_blocks(ROOT / "README.md")[0]
    *paths, first, second = run("-c", code, **installed).splitlines()
    assert (first, second) == ("faq-1 We refund within 30 days.", "faq-2")
    for path in paths:
        assert path.startswith(installed["env"]["PYTHONPATH"])
        assert os.path.exists(f"{path}/py.typed")


@pytest.mark.parametrize("installed", ["wheel"], indirect=True)
@pytest.mark.parametrize("extra", EXTRAS)
def test_an_integration_needs_no_other_extra(installed, extra):
    module = EXTRAS[extra][0]
    others = [needed for name, (_, needed) in EXTRAS.items() if name != extra]
    code = f"{without(*others, 'psycopg', 'kiwipiepy')}import {module}; print({module}.__file__)"
    assert run("-c", code, **installed).startswith(installed["env"]["PYTHONPATH"])


def test_a_missing_extra_is_named():
    opening = "SemanticIndex(None, {'properties': {'t': {'type': 'text', 'analyzer': '%s'}}}, %s)"
    uses = {extra: f"import {module}" for extra, (module, _) in EXTRAS.items()}
    uses["korean"] = opening % ("korean", "")
    uses["postgres"] = opening % ("default", "database_url='postgresql://127.0.0.1/none'")
    code = without("langchain_core", "llama_index.core", "mcp", "psycopg", "kiwipiepy")
    code += "from semantic_retriever import *\n"
    code += "".join(f"try: {use}\nexcept Exception as e: print(e)\n" for use in uses.values())
    assert re.findall(r"semantic-retriever\[(\w+)\]", run("-c", code)) == list(uses)
