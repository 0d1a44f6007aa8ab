"""How often the best passages hold the answer, beside LangChain's splitter with langchain-chroma.

The folder is in BEIR's layout, with a `spans.tsv` that locates each answer in its document.
"""

import argparse
import random
from pathlib import Path
from statistics import mean

from benchmarks import beir
from benchmarks.cached import encoder
from benchmarks.quality import filled, peer_store
from semantic_retriever import Rerank
from semantic_retriever.schema.mapping import DEFAULT_MODEL

RERANKED = {"rerank": Rerank("cross-encoder/ms-marco-MiniLM-L6-v2", depth=20)}


def report(name, search, questions, answers):
    """`search` gives (document id, start, end) of each passage."""
    found = {key: search(question) for key, question in questions.items()}

    def held(k):
        return mean(
            any(
                source == document and start <= first and last <= end
                for source, start, end in passages[:k]
                for document, first, last in answers[key]
            )
            for key, passages in found.items()
        )

    size = mean(end - start for passages in found.values() for _, start, end in passages)
    print(f"| {name} | {held(1):.3f} | {held(4):.3f} | {size:.0f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--questions", type=int, help="a fixed sample, in place of them all")
    parser.add_argument("--rerank", action="store_true", help="add the slow cross-encoder")
    parser.add_argument("--peer", action="store_true", help="add langchain-chroma")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--cache", help="a folder that keeps embeddings between runs")
    options = parser.parse_args()
    articles, queries = beir.texts(options.folder, "corpus"), beir.texts(options.folder, "queries")
    answers = {}
    for row in beir.table(options.folder / "spans.tsv"):
        span = (row["corpus-id"], int(row["answer-start"]), int(row["answer-end"]))
        answers.setdefault(row["query-id"], []).append(span)
    located = sorted((key, queries[key]) for key in answers)
    questions = dict(random.Random(0).sample(located, options.questions or len(located)))
    model = encoder(options.model, options.cache)
    print("| Retriever | First passage | Top 4 | Characters |\n|---|--:|--:|--:|")

    with filled(model, articles) as scope:
        runs = {mode: {"mode": mode} for mode in ("hybrid", "keyword", "semantic")}
        for name, run in (runs | ({"reranked": RERANKED} if options.rerank else {})).items():

            def ours(question, run=run):
                hits = scope.search(question, 4, unit="passage", **run)
                return [(hit.id, hit.start, hit.end) for hit in hits]

            report(f"semantic-retriever, {name}", ours, questions, answers)

    if not options.peer:
        return
    store = peer_store(model, articles)

    def peer(question):
        found = [(d.metadata, len(d.page_content)) for d in store.similarity_search(question, 4)]
        return [(at["id"], at["start_index"], at["start_index"] + size) for at, size in found]

    report("Recursive splitter with langchain-chroma", peer, questions, answers)


if __name__ == "__main__":
    main()
