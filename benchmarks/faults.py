"""Kill a bulk ingest at random moments and count the damage, here and in plain Chroma.

    python -m benchmarks.faults [--kills 100] [--seed 0]

Both stores get the same batches of two-passage documents, half of which replace earlier ones,
and are killed the same share of the way through. Our Chroma worker is killed as well, and a segment
file is then damaged or deleted.
"""

import argparse
import logging
import random
import resource
import sys
import tempfile
import time
from collections import Counter, defaultdict
from itertools import count

import chromadb
import numpy as np

from benchmarks.workers import PROCESSES, HashEncoder, harm_a_segment, kill_chroma_workers
from semantic_retriever import SemanticIndex

BATCH = 500
BATCHES = 3
PROBES = 10
PATIENCE_SECONDS = 60
LARGEST_FILE = 2**28
ENCODER = HashEncoder()
FIELD = {"type": "semantic", "model_id": "hash", "chunking": [{"algorithm": "delimiter"}]}
FAULTS = {
    "damaged": "Stores damaged in any way",
    "unusable": "Stores that raised, hung or crashed when read",
    "lost": "Acknowledged documents lost, in stores that could be read",
    "mixed": "Documents mixing two versions, in stores that could be read",
    "unsearchable": "Stores that could be read but not searched",
}


def numbers_in(batch):
    return range(batch * BATCH // 2, batch * BATCH // 2 + BATCH)


def passages(number, batch):
    return [f"start of {number} in batch{batch}\n\n", f"end of {number} in batch{batch}"]


class Ours:
    name = "semantic-retriever"

    def __init__(self, folder):
        logging.getLogger("semantic_retriever").setLevel(logging.ERROR)  # It reports each rebuild.
        mapping = {"properties": {"text": FIELD}}
        self.index = SemanticIndex(folder, mapping, models={"hash": ENCODER})
        self.scope = self.index.scope("acme")

    def write(self, batch):
        self.scope.upsert(
            {"_id": str(number), "text": "".join(passages(number, batch)), "batch": batch}
            for number in numbers_in(batch)
        )
        self.index.optimize()  # Otherwise Chroma would not yet be at work when the kill comes.

    def read(self):
        """(number, batch, whether it is whole) of each document, judged by text and postings."""
        records = list(self.scope.scan())
        found = defaultdict(set)
        for batch in {record.source["batch"] for record in records}:
            for hit in self.scope.search(
                f"batch{batch}", 4 * BATCH, mode="keyword", unit="passage"
            ):
                found[hit.id].add((batch, hit.text.strip()))
        for record in records:
            number, batch = int(record.id), record.source["batch"]
            texts = passages(number, batch)
            whole = found[record.id] == {(batch, text.strip()) for text in texts}
            yield number, batch, whole and record.source["text"] == "".join(texts)

    def finds(self, text, number):
        """On both plans, and without falling back from one to the other."""
        self.index.optimize()
        for plan in ("exact", "chroma"):
            answer = self.scope.explain(text, mode="semantic", plan=plan)
            best = answer.hits[0]
            if answer.plans["text"] != plan or best.id != str(number) or best.relevance < 0.999:
                return False
        return True

    def is_sound(self):
        report = self.index.check()
        return report.ok and report.chroma_compared


class Plain:
    name = "plain Chroma"

    def __init__(self, folder):
        client = chromadb.PersistentClient(folder, chromadb.Settings(anonymized_telemetry=False))
        self.collection = client.get_or_create_collection("passages", embedding_function=None)

    def write(self, batch):
        texts = [text for number in numbers_in(batch) for text in passages(number, batch)]
        self.collection.upsert(
            ids=[f"{number}-{part}" for number in numbers_in(batch) for part in (0, 1)],
            embeddings=ENCODER.embed_documents(texts),
            documents=texts,
            metadatas=[{"tenant_id": "acme", "batch": batch}] * len(texts),
        )

    def read(self):
        got = self.collection.get(include=["documents", "metadatas", "embeddings"])
        found = defaultdict(list)
        for name, text, metadata, vector in zip(
            got["ids"], got["documents"], got["metadatas"], got["embeddings"], strict=True
        ):
            fits = np.allclose(vector, ENCODER.embed_query(text), atol=1e-4)
            found[int(name.partition("-")[0])].append((metadata["batch"], text, fits))
        for number, parts in found.items():
            batch = parts[0][0]
            yield number, batch, set(parts) == {(batch, t, True) for t in passages(number, batch)}

    def finds(self, text, number):
        answer = self.collection.query(ENCODER.embed_query(text), where={"tenant_id": "acme"})
        return answer["ids"][0][:1] == [f"{number}-1"]

    def is_sound(self):
        return True  # It has no check of its own.


def ingest(kind, folder, pipe):
    """Sends how many batches have been acknowledged."""
    pipe.send(0)
    store = kind(folder)
    for batch in count():
        store.write(batch)
        pipe.send(batch + 1)


def examine(kind, folder, acknowledged, pipe):
    # A damaged store can grow a file without end when it is opened.
    resource.setrlimit(resource.RLIMIT_FSIZE, (LARGEST_FILE, LARGEST_FILE))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    try:
        store = kind(folder)
        documents = list(store.read())
        stored = {number: batch for number, batch, _ in documents}
        owed = {number: batch for batch in range(acknowledged) for number in numbers_in(batch)}
        probes = random.Random(0).sample(sorted(stored), min(PROBES, len(stored)))
        missed = sum(not store.finds(passages(n, stored[n])[1], n) for n in probes)
        faults = Counter(
            lost=sum(stored.get(number, -1) < batch for number, batch in owed.items()),
            mixed=sum(not whole for _, _, whole in documents),
            unsearchable=int(missed > 1 or not store.is_sound()),  # HNSW may miss one by right.
        )
    except Exception as error:
        print(f"{kind.name}: {type(error).__name__}: {error}", file=sys.stderr)
        faults = Counter(unusable=1)
    pipe.send(faults)


def start(function, *arguments):
    ours, theirs = PROCESSES.Pipe(duplex=False)
    child = PROCESSES.Process(target=function, args=(*arguments, theirs), daemon=True)
    child.start()
    theirs.close()
    return child, ours


def messages(pipe):
    """Until the child has ended, or has been silent for too long."""
    try:
        while pipe.poll(PATIENCE_SECONDS):
            yield pipe.recv()
    except EOFError:
        return


def trial(kind, moment, pace):
    """Kill after `moment` batches. `pace` keeps the seconds that this store's last batch took."""
    with tempfile.TemporaryDirectory() as folder:
        child, pipe = start(ingest, kind, folder)
        acknowledged = pipe.recv()
        while acknowledged < int(moment):
            began = time.monotonic()
            acknowledged = pipe.recv()
            pace[kind] = time.monotonic() - began
        time.sleep(moment % 1 * pace.get(kind, 0.5))
        child.kill()
        kill_chroma_workers(folder)
        child.join()
        harm_a_segment(folder, random.Random(moment))
        acknowledged = max([acknowledged, *messages(pipe)])

        child, pipe = start(examine, kind, folder, acknowledged)
        faults = +next(messages(pipe), Counter(unusable=1))
        child.kill()
        child.join()
    return faults + Counter(damaged=int(bool(faults)), acknowledged=acknowledged)


def run(kills, seed=0, kinds=(Ours, Plain)):
    """The faults of each kind of store, summed over the kills."""
    draw, pace = random.Random(seed), {}
    totals = {kind: Counter() for kind in kinds}
    for _ in range(kills):
        moment = draw.uniform(0, BATCHES)
        for kind in kinds:
            totals[kind] += trial(kind, moment, pace)
    return totals


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    totals = run(arguments.kills, arguments.seed)
    print(f"| After {arguments.kills} kills | {Ours.name} | {Plain.name} |\n|---|--:|--:|")
    for key, label in {"acknowledged": "Batches acknowledged", **FAULTS}.items():
        print(f"| {label} | {totals[Ours][key]:,} | {totals[Plain][key]:,} |")
    return int(totals[Ours]["damaged"] > 0)


if __name__ == "__main__":
    sys.exit(main())
