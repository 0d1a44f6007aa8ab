"""Models by name: revisions, prefixes and the graph cache, with a tiny model and a loopback hub."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from textwrap import dedent
from urllib.parse import unquote, urlsplit

import numpy as np
import pytest
import torch
from huggingface_hub import hf_hub_download
from sentence_transformers import CrossEncoder, SentenceTransformer, SparseEncoder
from sentence_transformers.sentence_transformer.modules import Pooling, Transformer
from transformers import AutoTokenizer, BertConfig, BertModel

from semantic_retriever import MappingError, TransformerEncoder
from semantic_retriever.encoders import loading, onnx
from semantic_retriever.encoders.pipeline import Pipeline
from semantic_retriever.encoders.reranker import CrossEncoderReranker
from tests.fakes import field

FIRST, SECOND = "a" * 40, "b" * 40
TEXTS = ["refund window", "the ferry leaves at noon every day"]
PRELUDE = """
import dataclasses, os, sys
from semantic_retriever import SemanticIndex

def create(path, model_id):
    mapping = {"properties": {"text": {"type": "semantic", "model_id": model_id}}}
    with SemanticIndex(path, mapping) as index:
        index.upsert([{"_id": "a", "text": "refund window"}])

def use(path):
    with SemanticIndex(path) as index:
        index.upsert({"_id": str(n), "text": f"note {n} " * 50} for n in range(9))
        for _ in range(3):
            hit = index.scope().search("refund window", mode="semantic")[0]
            assert hit.id == "a" and hit.relevance > 0.9999

def forget_revision(path):
    def forget(writer):
        old = writer.catalog.fingerprints.items()
        new = {name: dataclasses.replace(stored, revision=None) for name, stored in old}
        writer.save_catalog(dataclasses.replace(writer.catalog, fingerprints=new))

    with SemanticIndex(path) as index:
        index._engine.ledger.write(forget, "exclusive")
"""


def save_tiny_model(folder, seed=0, positions=64, **options):
    torch.manual_seed(seed)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "max_position_embeddings": positions}
    BertModel(BertConfig(num_hidden_layers=1, num_attention_heads=2, **sizes)).save_pretrained(
        folder
    )
    AutoTokenizer.from_pretrained("sentence-transformers/all-MiniLM-L6-v2").save_pretrained(folder)
    modules = [Transformer(str(folder), max_seq_length=positions), Pooling(16)]
    SentenceTransformer(modules=modules, **options).save(str(folder), create_model_card=False)
    return str(folder)


class Hub(BaseHTTPRequestHandler):
    """The repository sentence-transformers/tiny, with a folder for each commit."""

    def do_GET(self):
        path = unquote(urlsplit(self.path).path)
        self.server.requests.append(path)
        before, _, after = path.partition("sentence-transformers/tiny")
        kind, revision, file = (after.strip("/").split("/", 2) + [""] * 2)[:3]
        commit = revision if revision in (FIRST, SECOND) else self.server.main
        folder = self.server.folder / commit
        names = [str(it.relative_to(folder)) for it in folder.rglob("*") if it.is_file()]
        body = None
        if kind == "tree":
            rows = [{"type": "file", "path": name, "size": 1, "oid": "0"} for name in names]
            body = json.dumps(rows).encode()
        elif before == "/api/models/":
            siblings = [{"rfilename": name} for name in names]
            body = json.dumps({"id": "tiny", "sha": commit, "siblings": siblings}).encode()
        elif file in names:
            body = (folder / file).read_bytes()
        self.send_response(404 if body is None else 200)
        self.send_header("X-Repo-Commit", commit)
        self.send_header("ETag", hashlib.sha256(body or b"").hexdigest())
        self.send_header("Content-Length", str(len(body or b"")))
        if body is None:
            self.send_header("X-Error-Code", "EntryNotFound")
        self.end_headers()
        if body and self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def graphs(tmp_path, monkeypatch):
    monkeypatch.setenv("SEMANTIC_RETRIEVER_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "traced-models"


@pytest.fixture
def tiny(tmp_path):
    return save_tiny_model(tmp_path / "tiny")


@pytest.fixture
def hub(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.folder, server.main, server.requests = tmp_path / "hub", FIRST, []
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def run(hub, tmp_path):
    """Runs code in a new process, and returns the requests that it made to the hub."""

    def run(code, **environment):
        hub.requests.clear()
        environment = (
            os.environ | {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}"} | environment
        )
        command = [sys.executable, "-c", PRELUDE + dedent(code)]
        subprocess.run(command, cwd=tmp_path, env=environment, check=True, timeout=300)
        return hub.requests

    return run


def test_an_index_keeps_its_revision_and_later_processes_need_neither_hub_nor_torch(
    hub, run, tmp_path
):
    for seed, commit in enumerate([FIRST, SECOND]):
        save_tiny_model(hub.folder / commit, seed)
    one, two = ({"HF_HOME": str(tmp_path / name)} for name in ("one", "two"))
    assert run("create('old', 'tiny')", **one)
    hub.main = SECOND
    code = f"""
    create("new", "sentence-transformers/tiny")
    use("old")
    create("pinned", "tiny@{FIRST}")
    """
    assert f"/sentence-transformers/tiny/resolve/{FIRST}/model.safetensors" in run(code, **two)
    code = """
    for path in ("old", "new", "pinned"):
        use(path)
        forget_revision(path)
        use(path)
    if (child := os.fork()) == 0:
        sys.exit(use("old"))
    assert os.waitpid(child, 0)[1] == 0
    assert not {"torch", "sentence_transformers"} & sys.modules.keys()
    """
    assert run(code, **two) == []
    # This machine's cache is older than the index, which does not say what its revision is.
    assert run("use('new')", **one)


def test_cached_models_rerankers_and_tables_need_no_hub(run):
    sparse = "opensearch-project/opensearch-neural-sparse-encoding-doc-v2-distill"
    SentenceTransformer("all-MiniLM-L6-v2")
    CrossEncoder("cross-encoder/ms-marco-MiniLM-L6-v2"), SparseEncoder(sparse)
    hf_hub_download(sparse, "idf.json"), hf_hub_download(sparse, "tokenizer.json")
    mapping = field(model_id=sparse, semantic_field_search_analyzer="bert-uncased")
    code = f"""
    index = SemanticIndex(None, {mapping})
    index.upsert([{{"_id": "a", "text": "refund"}}])
    create("dense", "all-MiniLM-L6-v2")
    assert index.scope().search("refund", rerank="ms-marco-MiniLM-L6-v2")
    """
    assert run(code) == []


@pytest.mark.parametrize(
    ("name", "prompts", "expected"),
    [
        ("stella", {"s2s_query": "similar: ", "s2p_query": "find: "}, ("find: ", "")),
        ("nomic", {"search_query": "q: ", "search_document": "d: "}, ("q: ", "d: ")),
        ("jina", {"retrieval.query": "q: ", "retrieval.passage": "d: "}, ("q: ", "d: ")),
        ("KoE5", {}, ("query: ", "passage: ")),
    ],
)
def test_prompts_are_honoured_and_older_indexes_keep_theirs(
    open_index, tmp_path, name, prompts, expected
):
    folder = save_tiny_model(tmp_path / name, prompts=prompts)
    encoder = TransformerEncoder(folder)
    assert (encoder.query_prefix, encoder.passage_prefix) == expected
    before = TransformerEncoder(folder, query_prefix="", passage_prefix="")
    open_index(field(model_id=folder), models={folder: before}).upsert([{"_id": "a", "text": "x"}])
    for models in ({}, {folder: encoder}):
        scope = open_index(None, models=models).scope()
        assert scope.search("x")[0].scores["semantic"] == pytest.approx(1)


def assert_gives_own_vectors(encoder, folder, texts=TEXTS):
    expected = SentenceTransformer(folder).encode(texts)
    assert np.allclose(encoder.embed_documents(texts), expected, atol=1e-5)
    assert np.allclose(encoder.embed_query(texts[0]), expected[0], atol=1e-5)


def test_a_damaged_or_deleted_graph_is_made_again(tiny, graphs):
    TransformerEncoder(tiny)
    (file,) = graphs.iterdir()
    whole = file.read_bytes()
    for damaged in (b"", whole[:1000] + bytes(len(whole) // 2) + whole[1000 + len(whole) // 2 :]):
        file.write_bytes(damaged)
        assert_gives_own_vectors(TransformerEncoder(tiny), tiny)
    encoder = TransformerEncoder(tiny)
    shutil.rmtree(graphs)
    assert_gives_own_vectors(encoder, tiny)


def test_a_cache_that_cannot_be_written_does_no_harm(tiny, graphs):
    graphs.parent.write_text("A file is in the folder's way.")
    assert_gives_own_vectors(TransformerEncoder(tiny), tiny)


def test_a_snapshot_that_is_partly_cached_is_completed(hub, run, tmp_path):
    save_tiny_model(hub.folder / FIRST, prompts={"query": "find: "})
    code = """
    import shutil
    from pathlib import Path
    from transformers import AutoModel, AutoTokenizer
    from semantic_retriever import TransformerEncoder
    AutoModel.from_pretrained(name := "sentence-transformers/tiny")
    AutoTokenizer.from_pretrained(name)
    assert TransformerEncoder(name).query_prefix == "find: "
    (pooling,) = Path("home").rglob("1_Pooling")
    shutil.rmtree(pooling)
    assert len(whole := TransformerEncoder(name).embed_query("refund")) == 16
    for file in Path("home").rglob("snapshots/*/tokenizer*"):
        file.unlink()
    assert (TransformerEncoder(name).embed_query("refund") == whole).all()
    """
    assert run(code, HF_HOME=str(tmp_path / "home"))


def test_a_model_whose_tokenizer_has_no_files_is_refused(tiny, open_index, tmp_path):
    SparseEncoder(tiny).save(sparse := str(tmp_path / "sparse"), create_model_card=False)
    for file in list(tmp_path.rglob("tokenizer*")):
        file.unlink()
    for load in (
        lambda: TransformerEncoder(tiny),
        lambda: TransformerEncoder(sparse),
        lambda: CrossEncoderReranker(tiny),
        lambda: open_index(models={"words": SentenceTransformer(tiny)}),
    ):
        with pytest.raises(MappingError, match="knows no words"):
            load()


def test_without_the_models_packages_only_a_named_model_fails(run, tiny):
    code = f"""
    import pytest
    from semantic_retriever import MappingError, TransformerEncoder
    sys.path.append({str(Path(__file__).parents[2])!r})
    from tests.fakes import MAPPING, WordEncoder
    missing = "sentence_transformers transformers torch onnx onnxruntime tokenizers huggingface_hub"
    assert not set(missing.split()) & sys.modules.keys()
    sys.modules.update(dict.fromkeys(missing.split()))
    index = SemanticIndex(None, MAPPING, models={{"words": WordEncoder()}})
    index.upsert([{{"_id": "a", "text": "refund"}}])
    assert index.scope().search("refund")
    for use in (
        SemanticIndex,
        lambda: TransformerEncoder({tiny!r}),
        lambda: index.scope().search("refund", rerank="any/name"),
    ):
        with pytest.raises(MappingError, match="in place of semantic-retriever-slim"):
            use()
    """
    assert run(code) == []


def test_a_graph_belongs_to_a_folders_content(tiny, graphs, tmp_path):
    TransformerEncoder(tiny)
    TransformerEncoder(shutil.copytree(tiny, tmp_path / "copy"))
    assert len(list(graphs.iterdir())) == 1
    other = save_tiny_model(tmp_path / "other", seed=1)
    shutil.copy(Path(other, "model.safetensors"), tiny)
    assert_gives_own_vectors(TransformerEncoder(tiny), other)


def test_the_cache_keeps_the_graphs_last_used(tiny, graphs):
    graphs.mkdir(parents=True)
    for number in range(20):
        (old := graphs / f"{number}-0.onnx").touch()
        os.utime(old, (number, number))
    TransformerEncoder(tiny)
    assert len(list(graphs.iterdir())) == 16 and not (graphs / "4-0.onnx").exists()


def test_a_model_that_cannot_be_traced_runs_in_torch(tiny, graphs, monkeypatch):
    monkeypatch.setattr("torch.onnx.export", lambda *_, **__: 1 / 0)
    assert_gives_own_vectors(TransformerEncoder(tiny), tiny)
    assert not graphs.exists()


def test_a_model_whose_graph_gives_other_vectors_is_traced_only_once(tiny, monkeypatch):
    traces = []
    monkeypatch.setattr(loading, "trace", lambda pipeline: traces.append(pipeline) or b"")
    for _ in range(2):
        assert_gives_own_vectors(TransformerEncoder(tiny), tiny)
    assert len(traces) == 1


def test_torch_gets_only_batches_for_a_gpu(tmp_path, monkeypatch):
    encoder = TransformerEncoder(folder := save_tiny_model(tmp_path / "long", positions=2048))
    seen, embed = [], Pipeline.embed
    monkeypatch.setattr(Pipeline, "embed", lambda *given: seen.append(given[-1]) or embed(*given))
    for gpu, texts in [(False, TEXTS), (False, ["word " * 1500]), (True, TEXTS)]:
        monkeypatch.setattr(loading, "_has_gpu", lambda gpu=gpu: gpu)
        assert_gives_own_vectors(encoder, folder, texts)
    assert seen == [TEXTS]


def test_queries_that_overlap_get_a_core_each(tiny, monkeypatch):
    monkeypatch.setattr(onnx, "_cores", lambda: 2)
    encoder, threads, run = TransformerEncoder(tiny), [], onnx._run

    def run_beside_another(session, texts):
        threads.append(session.get_session_options().intra_op_num_threads)
        if len(threads) == 1:
            with ThreadPoolExecutor() as pool:
                pool.submit(encoder.embed_query, "second").result()
        return run(session, texts)

    monkeypatch.setattr(onnx, "_run", run_beside_another)
    encoder.embed_query("first"), encoder.embed_query("alone")
    assert threads == [2, 1, 2]


def test_a_prompt_that_the_model_does_not_pool_is_left_out(tiny):
    model = SentenceTransformer(tiny)
    model[1].include_prompt = False
    model.save(tiny, create_model_card=False)
    assert_gives_own_vectors(encoder := TransformerEncoder(tiny, query_prefix=""), tiny)
    encoder.query_prefix = "find: "
    assert np.allclose(encoder.embed_query("a"), model.encode("a", prompt="find: "), atol=1e-5)
