import ast
import os
import re
import subprocess
import sys
import tomllib
from collections import defaultdict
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
    "evaluation",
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
#: Names that NamedTuple and Chroma's client have too.
OTHER_LIBRARIES_OWN = ("_asdict", "_make", "_replace", "_server", "_session")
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


def package_of(module):
    """A folder of the core, the core's loose files together, or an integration."""
    base = ROOT / "semantic_retriever" if module in CORE else ROOT / "integrations"
    first = MODULES[module].relative_to(base).parts[0]
    return "" if first.endswith(".py") else first


def test_no_package_touches_a_private_member_of_another():
    defined, used = defaultdict(set), []
    for module, file in MODULES.items():
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                defined[node.name].add(package_of(module))
            elif isinstance(node, ast.Attribute) and re.match("_[a-z]", node.attr):
                if ast.unparse(node.value) in ("self", "cls", "super()"):
                    defined[node.attr].add(package_of(module))
                elif node.attr not in OTHER_LIBRARIES_OWN:
                    used.append((module, node.attr))
    foreign = [(at, name) for at, name in used if name in defined]
    assert [(at, name) for at, name in foreign if package_of(at) not in defined[name]] == []


def test_there_is_no_import_cycle():
    graph = {module: imported_modules(module) for module in MODULES}
    assert set(TopologicalSorter(graph).static_order()) == MODULES.keys()


def test_importing_loads_nothing_heavy():
    loaded = set(run("-c", "import sys, semantic_retriever; print(*sys.modules)").split())
    assert not loaded & {"torch", "chromadb", "langchain_core", "llama_index", "mcp", "psycopg"}


def install(folder, how, subfolder=""):
    """Options for a process outside the checkout, in which the installed copy comes first.

    This leaves the dependencies out. `scripts/check-installs` installs them too.
    """
    source = f"git+{ROOT.as_uri()}" + (subfolder and f"#subdirectory={subfolder}")
    if how == "wheel":
        run("-m", "build", "--no-isolation", "--outdir", folder, ROOT / subfolder)
        (source,) = folder.glob("*.whl")
    elif not (ROOT / ".git").exists():
        pytest.skip("not a git checkout")
    run("-m", "pip", "install", "--no-deps", "--no-build-isolation", "-t", folder / "site", source)
    return {"cwd": folder, "env": os.environ | {"PYTHONPATH": str(folder / "site")}}


@pytest.fixture(scope="module", params=["wheel", "git"])
def installed(request, tmp_path_factory):
    return install(tmp_path_factory.mktemp(request.param), request.param)


def test_the_slim_distribution_differs_only_in_two_extras_and_the_word_lists():
    full = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    slim_file = tomllib.loads((ROOT / "slim/pyproject.toml").read_text().replace("-slim", ""))
    slim, (_, word_lists) = slim_file["project"], slim_file["build-system"]["requires"]
    slim["dependencies"].append(word_lists)
    extras = slim["optional-dependencies"]
    for extra in ("models", "chroma"):
        slim["dependencies"], extras[extra] = sorted(slim["dependencies"] + extras[extra]), []
    full["dependencies"].sort()
    del full["readme"], full["description"], slim["description"], full["license"], slim["license"]
    del full["optional-dependencies"]["dev"], full["optional-dependencies"]["bench"]
    assert slim == full


SLIM_USE = """
from langchain_core.embeddings import DeterministicFakeEmbedding
from langchain_semantic_retriever import SemanticFieldStore
from semantic_retriever.text.word_lists import words_by_frequency
import semantic_retriever as s

assert "the" in next(filter(None, words_by_frequency("en")))
store = SemanticFieldStore.from_texts(["refund"], DeterministicFakeEmbedding(size=8), ids=["a"])
print(s.__path__[0], store.similarity_search("refund")[0].id, sep="\\n")
for use in (s.SemanticIndex, lambda: store.similarity_search("refund", plan="chroma")):
    try: use()
    except s.SemanticRetrieverError as error: print(error)
"""


@pytest.mark.parametrize("how", ["wheel", "git"])
def test_the_slim_distribution_searches_and_names_what_it_lacks(tmp_path, how):
    heavy = "torch sentence_transformers onnx onnxruntime huggingface_hub tokenizers chromadb"
    code = without(*heavy.split(), "wordfreq") + SLIM_USE
    path, found, *errors = run("-c", code, **install(tmp_path, how, "slim")).splitlines()
    assert (path, found) == (str(tmp_path / "site/semantic_retriever"), "a")
    for error, extra in zip(errors, ("models", "chroma"), strict=True):
        assert f"semantic-retriever-slim[{extra}]" in error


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
