"""Kill a bulk ingest at random moments, and count the damage.

    python -m benchmarks.faults [--kills 30] [--seed 0]

Each batch has documents of two passages, half of which replace earlier ones. The Chroma worker is
killed as well, and a segment file is then damaged or deleted. It runs once on a folder, and once on
PostgreSQL with a Chroma server.
"""

import argparse
import logging
import random
import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import suppress
from itertools import count

from benchmarks.workers import PROCESSES, HashEncoder, harm_a_segment, kill_chroma_workers
from semantic_retriever import SemanticIndex
from tests.servers import ChromaServer, PostgresServer

BATCH = 500
BATCHES = 3
PROBES = 10
PATIENCE_SECONDS = 60
FIELD = {"type": "semantic", "model_id": "hash", "chunking": [{"algorithm": "delimiter"}]}


def numbers_in(batch):
    return range(batch * BATCH // 2, batch * BATCH // 2 + BATCH)


def passages(number, batch):
    return [f"start of {number} in batch{batch}\n\n", f"end of {number} in batch{batch}"]


def open_index(options):
    logging.getLogger("semantic_retriever").setLevel(logging.ERROR)  # It reports each rebuild.
    mapping = {"properties": {"text": FIELD}}
    return SemanticIndex(mapping=mapping, models={"hash": HashEncoder()}, **options)


def ingest(options, pipe):
    """Sends how many batches have been acknowledged."""
    pipe.send(0)
    index = open_index(options)
    for batch in count():
        index.scope("acme").upsert(
            {"_id": str(number), "text": "".join(passages(number, batch)), "batch": batch}
            for number in numbers_in(batch)
        )
        index.optimize()  # Otherwise Chroma would not yet be at work when the kill comes.
        pipe.send(batch + 1)


def count_mixed(scope, records):
    """How many documents are not wholly of one version, judged by their text and postings."""
    found, mixed = defaultdict(set), 0
    for batch in {record.source["batch"] for record in records}:
        for hit in scope.search(f"batch{batch}", 4 * BATCH, mode="keyword", unit="passage"):
            found[hit.id].add(hit.text.strip())
    for record in records:
        texts = passages(record.id, record.source["batch"])
        whole = found[record.id] == set(map(str.strip, texts))
        mixed += not whole or record.source["text"] != "".join(texts)
    return mixed


def finds(scope, number, batch):
    """On both plans, and without falling back from one to the other."""
    for plan in ("exact", "chroma"):
        answer = scope.explain(passages(number, batch)[1], mode="semantic", plan=plan)
        best = answer.hits[0]
        if answer.plans["text"] != plan or best.id != str(number) or best.relevance < 0.999:
            return False
    return True


def examine(options, acknowledged, pipe):
    with open_index(options) as index:
        records = list((scope := index.scope("acme")).scan())
        stored = {int(record.id): record.source["batch"] for record in records}
        owed = {number: batch for batch in range(acknowledged) for number in numbers_in(batch)}
        mixed = count_mixed(scope, records)
        index.optimize()
        probes = random.Random(0).sample(sorted(stored), min(PROBES, len(stored)))
        missed = sum(not finds(scope, number, stored[number]) for number in probes)
        report = index.check()
    lost = sum(stored.get(number, -1) < batch for number, batch in owed.items())
    sound = missed <= 1 and report.ok and report.chroma_compared  # HNSW may miss one by right.
    pipe.send(Counter(lost=lost, mixed=mixed, unsearchable=int(not sound)))


def start(function, *arguments):
    ours, theirs = PROCESSES.Pipe(duplex=False)
    child = PROCESSES.Process(target=function, args=(*arguments, theirs), daemon=True)
    child.start()
    theirs.close()
    return child, ours


def messages(pipe):
    """Until the child has ended, or has been silent for too long."""
    with suppress(EOFError):
        while pipe.poll(PATIENCE_SECONDS):
            yield pipe.recv()


def trial(options, moment):
    """Kill after `moment` batches, where a fraction is a share of the last batch's time."""
    child, pipe = start(ingest, options)
    acknowledged, pace = pipe.recv(), 2
    while acknowledged < int(moment):
        began = time.monotonic()
        acknowledged, pace = pipe.recv(), time.monotonic() - began
    time.sleep(moment % 1 * pace)
    child.kill()
    kill_chroma_workers(options["path"])
    child.join()
    harm_a_segment(options["path"], random.Random(moment))
    acknowledged = max([acknowledged, *messages(pipe)])

    child, pipe = start(examine, options, acknowledged)
    faults = next(messages(pipe), Counter(unusable=1))
    child.kill()
    child.join()
    return faults


def run(kills, seed=0, servers=dict):
    """The faults of all kills. `servers` gives the arguments for an empty database on each."""
    draw, faults = random.Random(seed), Counter()
    for _ in range(kills):
        with tempfile.TemporaryDirectory() as folder:
            faults += trial({"path": folder, **servers()}, draw.uniform(0, BATCHES))
    return faults


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--kills", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    folder = run(arguments.kills, arguments.seed)
    print("Faults in a folder:", dict(folder) or "none")
    with PostgresServer() as postgres, ChromaServer() as chroma:

        def servers():
            return {"database_url": postgres.new_database(), "chroma": chroma.new_database()}

        cluster = run(arguments.kills, arguments.seed, servers)
    print("Faults on PostgreSQL and a Chroma server:", dict(cluster) or "none")
    return int(bool(folder or cluster))


if __name__ == "__main__":
    sys.exit(main())
