"""How often the top 4 passages hold the answer, beside LangChain's splitter with langchain-chroma.

The folder is in BEIR's layout, with a `spans.tsv` that locates each answer in its document.
"""

import argparse
import random
from pathlib import Path
from statistics import mean

from chromadb import Settings
from langchain_chroma import Chroma
from langchain_text_splitters import RecursiveCharacterTextSplitter

from benchmarks import beir
from benchmarks.cached import encoder
from benchmarks.quality import MINILM
from semantic_retriever import SemanticIndex


def report(name, search, questions, answers):
    """`search` gives (document id, start, end) of each passage."""
    found = {key: search(question) for key, question in questions.items()}
    held = mean(
        any(
            source == document and start <= first and last <= end
            for source, start, end in passages
            for document, first, last in answers[key]
        )
        for key, passages in found.items()
    )
    size = mean(end - start for passages in found.values() for _, start, end in passages)
    print(f"| {name} | {held:.3f} | {size:.0f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--questions", type=int, default=1000)
    parser.add_argument("--chunk-size", type=int, default=1300, help="the peer's, in characters")
    parser.add_argument("--cache", help="a folder that keeps embeddings between runs")
    options = parser.parse_args()
    articles, queries = beir.texts(options.folder, "corpus"), beir.texts(options.folder, "queries")
    questions = dict(random.Random(0).sample(sorted(queries.items()), options.questions))
    answers = {}
    for row in beir.table(options.folder / "spans.tsv"):
        span = (row["corpus-id"], int(row["answer-start"]), int(row["answer-end"]))
        answers.setdefault(row["query-id"], []).append(span)
    model = encoder(MINILM, options.cache)
    print("| Retriever | Answer in top 4 | Characters a passage |\n|---|--:|--:|")

    with SemanticIndex(models={MINILM: model}) as index:
        index.upsert({"_id": key, "text": text} for key, text in articles.items())
        for mode in ("hybrid", "semantic"):

            def ours(question, mode=mode):
                hits = index.scope().search(question, 4, unit="passage", mode=mode)
                return [(hit.id, hit.start, hit.end) for hit in hits]

            report(f"semantic-retriever, {mode}", ours, questions, answers)

    splitter = RecursiveCharacterTextSplitter(chunk_size=options.chunk_size, add_start_index=True)
    store = Chroma("answers", model, client_settings=Settings(anonymized_telemetry=False))
    store.add_documents(splitter.create_documents(articles.values(), [{"id": k} for k in articles]))

    def peer(question):
        return [
            (
                one.metadata["id"],
                start := one.metadata["start_index"],
                start + len(one.page_content),
            )
            for one in store.similarity_search(question, 4)
        ]

    report("Recursive splitter with langchain-chroma", peer, questions, answers)


if __name__ == "__main__":
    main()
