"""nDCG@10 on collections in BEIR's layout, by `Scope.evaluate`, beside langchain-chroma."""

import argparse
import json
import random
import uuid
from contextlib import contextmanager
from pathlib import Path
from statistics import mean

from benchmarks import beir
from benchmarks.cached import encoder
from semantic_retriever import SemanticIndex
from semantic_retriever.evaluation import evaluate
from semantic_retriever.schema.mapping import DEFAULT_MODEL

RUNS = {
    "keyword": {"mode": "keyword"},
    "semantic": {"mode": "semantic"},
    "hybrid": {"mode": "hybrid"},
    "uncorrected": {"mode": "hybrid", "typos": False},
    "rrf": {"mode": "hybrid", "fusion": "rrf"},
    "min_max": {"mode": "hybrid", "fusion": "min_max"},
}
#: The splitter's passages are then about as long as ours.
_PEER_CHARS = 1300
_THRESHOLD = 0.5


@contextmanager
def filled(model, texts, **field):
    """A scope with these texts, by id."""
    mapping = {"properties": {"text": {"type": "semantic", "model_id": "model", **field}}}
    with SemanticIndex(None, mapping, models={"model": model}, chroma=False) as index:
        index.upsert({"_id": key, "text": text} for key, text in texts.items())
        yield index.scope()


def peer_store(model, texts):
    from chromadb import Settings
    from langchain_chroma import Chroma
    from langchain_text_splitters import RecursiveCharacterTextSplitter

    splitter = RecursiveCharacterTextSplitter(chunk_size=_PEER_CHARS, add_start_index=True)
    store = Chroma(uuid.uuid4().hex, model, client_settings=Settings(anonymized_telemetry=False))
    passages = splitter.create_documents(texts.values(), [{"id": key} for key in texts])
    for start in range(0, len(passages), 1000):
        store.add_documents(passages[start : start + 1000])
    return store


def quality(scope, questions, **options):
    (found,) = scope.evaluate(questions, choose=False, **options).modes.values()
    return found


def peer_quality(store, questions):
    """A document ranks as its best passage."""

    def search(query, mode):
        found = dict.fromkeys(
            passage.metadata["id"] for passage in store.similarity_search(query, 40)
        )
        return [(key, 0) for key in found][:10]

    return evaluate(search, questions, ["peer"], choose=False, fusion=None).modes["peer"]


def thresholded(scope, folder, questions, unrelated):
    """The share of right answers that pass the threshold, and of two other kinds that do not."""

    def refused(queries):
        return mean(not scope.search(query, 1, min_relevance=_THRESHOLD) for query in queries)

    firsts = [(scope.search(it["query"], 1)[0], it["ids"]) for it in questions]
    kept = mean(hit.relevance >= _THRESHOLD for hit, ids in firsts if ids.get(hit.id))
    others = sampled(list(beir.texts(unrelated, "queries").values()), len(questions))
    unanswerable = beir.texts(folder, "unanswerable") if any(folder.glob("unanswerable.*")) else {}
    return [kept, refused(others), refused(unanswerable.values()) if unanswerable else None]


def sampled(items, most):
    return random.Random(0).sample(items, most) if most and most < len(items) else items


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--field", type=json.loads, default={}, help="mapping options, as JSON")
    parser.add_argument("--runs", nargs="*", choices=RUNS, default=list(RUNS)[:3])
    parser.add_argument("--peer", action="store_true", help="add langchain-chroma")
    parser.add_argument("--unrelated", type=Path, help="another collection, to test a threshold")
    parser.add_argument("--questions", type=int, help="a fixed sample, in place of them all")
    parser.add_argument("--cache", help="a folder that keeps embeddings between runs")
    parser.add_argument("--opaque", action="store_true", help="hide the model's tokenizer")
    options = parser.parse_args()
    model = encoder(options.model, options.cache, options.opaque)
    columns = options.runs + ["langchain-chroma"] * options.peer
    columns += ["kept", "unrelated refused", "unanswerable refused"] * bool(options.unrelated)
    print("| Collection |", " | ".join(columns), "|\n|---|" + "--:|" * len(columns))
    for folder in options.folders:
        texts, questions = beir.corpus(folder), sampled(beir.questions(folder), options.questions)
        with filled(model, texts, **options.field) as scope:
            row = [quality(scope, questions, **RUNS[run]).ndcg for run in options.runs]
            if options.peer:
                row.append(peer_quality(peer_store(model, texts), questions).ndcg)
            if options.unrelated:
                row += thresholded(scope, folder, questions, options.unrelated)
        cells = ("" if value is None else f"{value:.4f}" for value in row)
        print(f"| {folder.name} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
