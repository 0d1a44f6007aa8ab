"""The recall and time of each dense plan in large tenants, with Chroma embedded and as a server.

    python -m benchmarks.large FOLDER [--sizes 60000 250000 1000000] [--chroma embedded server]

The index is built in FOLDER, and is used again if it is there. Each size is one tenant, which has
that many of the speed benchmark's passages. Recall is that of the top 10, against the exact plan.
"""

import argparse
import sys
import time
from contextlib import nullcontext
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import mean, median

import numpy as np

from benchmarks.speed.meters import timed
from benchmarks.speed.workload import K, Shape, Workload, create
from semantic_retriever import ALL_ROLES, SemanticIndex
from tests.servers import ChromaServer

MAPPING = {"properties": {"text": {"type": "semantic", "model_id": "ready"}}}
PLANS = ("exact", "chroma", "auto")
MODES = {"dense": "semantic", "hybrid": "hybrid"}
BATCH = 5000


class LastingServer(ChromaServer):
    def __init__(self, data):
        super().__init__()
        data.mkdir(exist_ok=True)
        (self.folder / "data").symlink_to(data.resolve())


def documents(workload, start, stop):
    for first in range(start, stop, BATCH):
        batch = workload.batch(np.arange(first, min(first + BATCH, stop)))
        yield [
            {"_id": name, "text": text, "score": metadata["score"]}
            for name, text, metadata in zip(batch.ids, batch.texts, batch.metadatas, strict=True)
        ]


def store(folder, workload, sizes):
    with SemanticIndex(folder, MAPPING, models={"ready": workload}, chroma=False) as index:
        for size in sizes:
            scope = index.scope(str(size), ALL_ROLES)
            for batch in documents(workload, scope.count(), size):
                scope.upsert(batch)
        index.optimize()


def warm_up(explain, text):
    """Chroma loads a large graph in seconds, and searches scan meanwhile."""
    deadline = time.monotonic() + 120
    while explain(text, plan="chroma").plans["text"] != "chroma" and time.monotonic() < deadline:
        time.sleep(1)


def measure(explain, texts):
    """A cell for each plan. The plans take turns, so that a slow moment hits them alike."""
    runs = {plan: [] for plan in PLANS}
    for start in range(0, len(texts), 20):
        for plan, run in runs.items():
            run += [timed(partial(explain, plan=plan), text) for text in texts[start : start + 20]]
    truths = [{hit.id for hit in answer.hits} for _, answer in runs["exact"]]
    for run in runs.values():
        times, answers = zip(*run, strict=True)
        found = [{hit.id for hit in answer.hits} for answer in answers]
        recall = mean(len(a & b) / len(b) for a, b in zip(found, truths, strict=True))
        asked = mean(answer.plans["text"] == "chroma" for answer in answers)
        yield f"{median(times):.1f} ({recall:.3f}, {asked:.0%})"


def report(index, sizes, shares, texts, where):
    title = f"Chroma {where}: p50 ms (recall, searches that read Chroma)"
    print(f"| {title} | {' | '.join(PLANS)} |\n|---|--:|--:|--:|")
    for size in sizes:
        scope = index.scope(str(size), ALL_ROLES)
        warm_up(partial(scope.explain, mode="semantic"), texts[0])
        for kind, mode in MODES.items():
            for share in shares:
                filter = {"score": {"$lt": 1000 * share}} if share < 1 else None
                cells = measure(partial(scope.explain, k=K, mode=mode, filter=filter), texts)
                print(f"| {size:,}, {kind}, {share:.0%} pass | {' | '.join(cells)} |", flush=True)
    print()


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sizes", type=int, nargs="+", default=[60_000, 250_000, 1_000_000])
    parser.add_argument("--shares", type=float, nargs="*", default=[1, 0.5, 0.2, 0.05])
    parser.add_argument("--chroma", nargs="+", default=["embedded", "server"])
    parser.add_argument("--queries", type=int, default=300)
    arguments = parser.parse_args()
    folder, sizes = arguments.folder, arguments.sizes
    if not (folder / "labels.npy").exists():
        folder.mkdir(parents=True, exist_ok=True)
        create(folder, max(1_000_000, *sizes), Shape())
    workload = Workload(folder, Shape())
    store(folder / "index", workload, sizes)
    texts = [q.text for q in islice(workload.queries("large", "tenant", 0), arguments.queries)]
    for where in arguments.chroma:
        with LastingServer(folder / "server") if where == "server" else nullcontext() as server:
            options = {"models": {"ready": workload}, "chroma": server and server.url}
            with SemanticIndex(folder / "index", **options) as index:
                seconds = timed(index.optimize)[0] / 1000
                print(f"Chroma {where} caught up in {seconds:.0f} s.", file=sys.stderr)
                report(index, sizes, arguments.shares, texts, where)


if __name__ == "__main__":
    main()
