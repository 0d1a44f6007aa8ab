"""nDCG@10 on collections in BEIR's layout, through the public API."""

import argparse
import json
from pathlib import Path

import ir_measures

from benchmarks import beir
from benchmarks.cached import encoder
from semantic_retriever import SemanticIndex

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
RUNS = {
    "keyword": {"mode": "keyword"},
    "semantic": {"mode": "semantic", "plan": "exact"},
    "hybrid": {},
    "semantic-chroma": {"mode": "semantic", "plan": "chroma"},
    "hybrid-chroma": {"plan": "chroma"},
    "rrf": {"fusion": "rrf"},
    "min_max": {"fusion": "min_max"},
}


def evaluate(folder, model, field, runs):
    """The nDCG@10 of each run. With no model, the field is plain text."""
    qrels, queries = beir.judgments(folder), beir.texts(folder, "queries")
    kind = {"type": "semantic", "model_id": "model"} if model else {"type": "text"}
    mapping = {"properties": {"text": kind | field}}
    measure, results = ir_measures.nDCG @ 10, {}
    with SemanticIndex(None, mapping, models={"model": model}) as index:
        scope = index.scope()
        scope.upsert({"_id": key, "text": text} for key, text in beir.corpus(folder).items())
        for run in runs:
            found = {key: scope.search(queries[key], **RUNS[run]) for key in qrels}
            # Ranks stand in for scores, so that the evaluator keeps our order of ties.
            ranking = {key: {h.id: -n for n, h in enumerate(hits)} for key, hits in found.items()}
            results[run] = ir_measures.calc_aggregate([measure], qrels, ranking)[measure]
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--model", default=MINILM)
    parser.add_argument("--field", type=json.loads, default={}, help="mapping options, as JSON")
    parser.add_argument("--runs", nargs="+", choices=RUNS, default=list(RUNS)[:3])
    parser.add_argument("--cache", help="a folder that keeps embeddings between runs")
    parser.add_argument("--opaque", action="store_true", help="hide the model's tokenizer")
    options = parser.parse_args()
    keyword_only = options.runs == ["keyword"]
    model = None if keyword_only else encoder(options.model, options.cache, options.opaque)
    print("| Collection |", " | ".join(options.runs), "|\n|---|" + "--:|" * len(options.runs))
    for folder in options.folders:
        results = evaluate(folder, model, options.field, options.runs).values()
        print(
            f"| {folder.name} |", " | ".join(f"{value:.4f}" for value in results), "|", flush=True
        )


if __name__ == "__main__":
    main()
