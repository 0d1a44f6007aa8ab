"""With real models: text to hits, threads, ingest, memory and start-up, beside a peer.

The folder is in BEIR's layout. Its texts are cut into passages of 80 words. Each column is measured
in processes of its own, so that none inherits another's libraries or memory.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
GRANITE = "ibm-granite/granite-embedding-97m-multilingual-r2"
WHERE = {"$and": [{"tenant_id": "acme"}, {"score": {"$gte": 50}}]}


def seconds(function, *arguments):
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def median_ms(function, queries):
    return 1000 * median([seconds(function, query) for query in queries][10:])


def rate(function, queries, threads):
    with ThreadPoolExecutor(threads) as pool:
        rounds = [seconds(lambda: list(pool.map(function, queries))) for _ in range(3)]
    return len(queries) / median(rounds)


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def ours(model, folder):
    from langchain_semantic_retriever import SemanticFieldStore
    from semantic_retriever import SemanticIndex

    index = SemanticIndex(folder, {"properties": {"text": {"type": "semantic", "model_id": model}}})
    return SemanticFieldStore(index.scope("acme"))


def peer(model, folder):
    from chromadb import Settings
    from langchain_chroma import Chroma
    from langchain_huggingface import HuggingFaceEmbeddings

    floats = {"model_kwargs": {"dtype": "float32"}}
    embeddings = HuggingFaceEmbeddings(model_name=model, model_kwargs=floats)
    settings = Settings(anonymized_telemetry=False)
    return Chroma("peer", embeddings, persist_directory=folder, client_settings=settings)


def measure(step, system, model, folder):
    """One process's part. Its figures go to the standard output."""
    texts, queries = json.loads(Path(folder, "texts.json").read_text())
    store = {"ours": ours, "peer": peer}[system](model, f"{folder}/index")
    search = partial(store.similarity_search, k=10, filter=WHERE)
    search(queries[0])
    if step == "ingest":
        metadatas = [{"tenant_id": "acme", "score": n % 100} for n in range(len(texts))]
        return {"Ingest, passages/s": len(texts) / seconds(store.add_texts, texts, metadatas)}
    if step != "search":
        return {f"{step}, peak MB": peak_megabytes()}
    return {
        "Text to hits, ms": median_ms(search, queries),
        "Sixteen threads against one": rate(search, queries, 16) / rate(search, queries, 1),
        "After those, peak MB": peak_megabytes(),
    }


def column(system, model, texts, queries, source=None):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "texts.json").write_text(json.dumps([texts, queries]))
        environment = os.environ | {"SEMANTIC_RETRIEVER_CACHE": f"{folder}/cache"}
        if source:
            environment["PYTHONPATH"] = os.pathsep.join([source, f"{source}/integrations"])
        figures = {}
        for step in ("First start", "ingest", "search", "Later start"):
            command = [sys.executable, "-P", __file__, "--measure", step, system, model, folder]
            start = time.perf_counter()
            output = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True)
            if step.endswith("start"):
                figures[f"{step} to the first hits, s"] = time.perf_counter() - start
            figures |= json.loads(output.stdout.splitlines()[-1])
        return figures


def cosines(model, texts):
    from sentence_transformers import SentenceTransformer

    from semantic_retriever import TransformerEncoder

    floats = SentenceTransformer(model, model_kwargs={"dtype": "float32"}).encode(texts)
    return (TransformerEncoder(model).embed_documents(texts) * floats).sum(axis=1)


def main():
    from benchmarks import beir

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--passages", type=int, default=1000)
    parser.add_argument("--queries", type=int, default=200)
    parser.add_argument("--earlier", help="A checkout of an earlier version, to measure as well.")
    parser.add_argument("--no-peer", action="store_true")
    options = parser.parse_args()
    words = " ".join(beir.corpus(options.folder).values()).split()
    texts = [" ".join(words[80 * n : 80 * n + 80]) for n in range(options.passages)]
    queries = list(beir.texts(options.folder, "queries").values())[: options.queries + 10]
    columns = {}
    for name, model in {"Granite": GRANITE, "MiniLM": MINILM}.items():
        columns[name] = column("ours", model, texts, queries)
        if options.earlier and model == MINILM:
            columns[f"{name}, earlier"] = column("ours", model, texts, queries, options.earlier)
        if not options.no_peer:
            columns[f"{name}, langchain-chroma"] = column("peer", model, texts, queries)
    print(f"| | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    for row in columns["Granite"]:
        cells = (f"{it[row]:,.{0 if it[row] > 99 else 2}f}" for it in columns.values())
        print(f"| {row} | {' | '.join(cells)} |")
    for model in (GRANITE, MINILM):
        found = cosines(model, queries + texts[:50])
        print(f"\n{model}: cosine with float32 {found.mean():.4f}, at least {found.min():.4f}")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        print(json.dumps(measure(*sys.argv[2:])))
    else:
        main()
