"""With the real model: encoding a query, ingest, a whole search and start-up, beside a peer.

The folder is in BEIR's layout. Its texts are cut into passages of 80 words.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from functools import partial
from statistics import median

from chromadb import Settings
from langchain_chroma import Chroma
from sentence_transformers import SentenceTransformer

from benchmarks import beir
from benchmarks.quality import MINILM
from langchain_semantic_retriever import SemanticFieldStore
from semantic_retriever import SemanticIndex, TransformerEncoder


class Ordinary:
    """What LangChain's Hugging Face embeddings do."""

    def __init__(self, model):
        self.embed_documents = self.embed_query = lambda text: model.encode(text).tolist()


def seconds(function, argument):
    start = time.perf_counter()
    function(argument)
    return time.perf_counter() - start


def median_ms(function, queries):
    return 1000 * median([seconds(function, query) for query in queries][10:])


def process_seconds(*arguments):
    """From a new interpreter's start to its exit."""
    run = partial(subprocess.run, check=True, capture_output=True)
    return median(seconds(run, [sys.executable, *arguments]) for _ in range(5))


def start_up(texts, query):
    with tempfile.TemporaryDirectory() as folder:
        with SemanticIndex(folder) as index:
            index.upsert({"_id": str(n), "text": text} for n, text in enumerate(texts))
        ours = process_seconds("-m", "semantic_retriever", "search", folder, query)
    peer = process_seconds("-c", "import sentence_transformers")
    row("A command-line search, s; importing sentence-transformers", ours, peer, peer / ours)


def row(what, ours, peer, ratio):
    print(f"| {what} | {ours:.1f} | {peer:.1f} | {ratio:.2f}x |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--passages", type=int, default=1000)
    options = parser.parse_args()
    words = " ".join(beir.corpus(options.folder).values()).split()
    texts = [" ".join(words[80 * n : 80 * n + 80]) for n in range(options.passages)]
    metadatas = [{"tenant_id": "acme", "score": n % 100} for n in range(len(texts))]
    queries = list(beir.texts(options.folder, "queries").values())[:210]
    model, encoder = SentenceTransformer(MINILM), TransformerEncoder(MINILM)
    print("| With all-MiniLM-L6-v2 | ours | peer | speed-up |\n|---|--:|--:|--:|")

    ours, peer = median_ms(encoder.embed_query, queries), median_ms(model.encode, queries)
    row("Encoding a query, ms; `SentenceTransformer.encode`", ours, peer, peer / ours)
    cosine = min(encoder.embed_query(query) @ model.encode(query) for query in queries)
    cosine = min(cosine, *(encoder.embed_documents(texts) * model.encode(texts)).sum(axis=1))

    with SemanticIndex(models={MINILM: encoder}) as index:
        store = SemanticFieldStore(index.scope("acme"))
        store.add_texts(texts[:1], metadatas[:1], ids=["0"])  # This starts Chroma.
        ids, ours, peer = list(map(str, range(len(texts)))), [], []
        for _ in range(3):
            ours.append(seconds(lambda batch: store.add_texts(batch, metadatas, ids=ids), texts))
            peer.append(seconds(model.encode, texts))
        ours, peer = len(texts) / median(ours), len(texts) / median(peer)
        row("Ingest, passages/s; the bare encoder", ours, peer, ours / peer)

        chroma = Chroma(
            "peer", Ordinary(model), client_settings=Settings(anonymized_telemetry=False)
        )
        chroma.add_texts(texts, metadatas)
        where = {"$and": [{"tenant_id": "acme"}, {"score": {"$gte": 50}}]}
        ours = median_ms(lambda query: store.similarity_search(query, 10, filter=where), queries)
        peer = median_ms(lambda query: chroma.similarity_search(query, 10, filter=where), queries)
        row("Text to hits, ms, hybrid; langchain-chroma, dense", ours, peer, peer / ours)
    start_up(texts, queries[0])
    print(f"\nThe lowest cosine between our vector and the bare encoder's: {cosine:.6f}")


if __name__ == "__main__":
    main()
