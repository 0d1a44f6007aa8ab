"""Four processes write and search one index, and check each answer against what was acknowledged.

    python -m benchmarks.soak [--seconds 60]

It runs once on a folder, whose Chroma worker is killed again and again, and once on PostgreSQL with
a Chroma server that is killed and restarted. Segment files are damaged and deleted throughout.
"""

import argparse
import logging
import random
import sys
import tempfile
import time
import traceback
from collections import Counter

from benchmarks.workers import PROCESSES, HashEncoder, harm_a_segment, kill_chroma_workers
from semantic_retriever import SemanticIndex
from tests.servers import ChromaServer, PostgresServer

WORKERS = 4
SLOTS = 800
STEPS = 20
TENANTS = ("acme", "globex")
MAPPING = {"properties": {"text": {"type": "semantic", "model_id": "hash"}}}
# A slot is one document, which one worker takes through these states, a revision at a time.
STATES = DELETED, OPEN, GRANTED, REVOKED, REOPENED = range(5)
ROLES = {GRANTED: ["staff"], REVOKED: ["board"], REOPENED: ["staff", "board"]}
FAULTS = ("errors", "stale reads", "hits out of scope", "problems found by check")


def open_index(options):
    return SemanticIndex(mapping=MAPPING, models={"hash": HashEncoder()}, **options)


def place(slot):
    """A slot's tenant and id. Both tenants use the same ids."""
    return TENANTS[slot % 2], str(slot // 2)


def visible(revision):
    return revision % len(STATES) not in (DELETED, REVOKED)


def write(index, slot, begun, acknowledged):
    revision = begun[slot] = begun[slot] + 1
    tenant, name = place(slot)
    scope = index.scope(tenant, roles=["staff", "board"])
    if (state := revision % len(STATES)) == DELETED:
        scope.delete([name])
    else:
        source = {"text": f"note on slot{slot}, draft {revision}", "slot": slot, "rev": revision}
        roles = {"allowed_roles": ROLES[state]} if state in ROLES else {}
        scope.upsert([{"_id": name, **source, **roles}])
    acknowledged[slot] = revision


def search(index, draw, begun, acknowledged, tally):
    slot = draw.randrange(SLOTS)
    tenant, name = place(slot)
    only = draw.choice([None, {"slot": slot}])
    before = acknowledged[:]
    answer = index.scope(tenant, roles=["staff"]).explain(
        f"note on slot{slot}",
        filter=only,
        mode=draw.choice(["hybrid", "semantic", "keyword"]),
        plan=draw.choice(["exact", "chroma"]),
    )
    tally.update(f"searches on the {plan} plan" for plan in answer.plans.values())
    for hit in answer.hits:
        at, revision = hit.source["slot"], hit.source["rev"]
        tally["stale reads"] += revision < before[at]
        tally["hits out of scope"] += place(at) != (tenant, hit.id) or not visible(revision)
    if only and all(map(visible, range(before[slot], begun[slot] + 1))):
        tally["stale reads"] += [hit.id for hit in answer.hits] != [name]


def work(number, options, begun, acknowledged, ready, stop, results):
    logging.getLogger("semantic_retriever").setLevel(logging.ERROR)  # It reports the outage.
    draw, tally = random.Random(number), Counter()
    own = range(number * SLOTS // WORKERS, (number + 1) * SLOTS // WORKERS)
    with open_index(options) as index:
        for slot in own:
            write(index, slot, begun, acknowledged)
        index.optimize()
        ready.wait()
        while not stop.is_set():
            try:
                write(index, draw.choice(own), begun, acknowledged)
                for _ in range(3):
                    search(index, draw, begun, acknowledged, tally)
                tally.update(writes=1, searches=3)
            except Exception:
                traceback.print_exc()
                tally["errors"] += 1
    results.put(tally)


def run(options, seconds, victim=None):
    """The workers' tallies, summed. The `victim` server is down for the middle fifth of the run."""
    begun, acknowledged = (PROCESSES.Array("q", SLOTS, lock=False) for _ in range(2))
    ready, stop, results = PROCESSES.Barrier(WORKERS + 1), PROCESSES.Event(), PROCESSES.Queue()
    shared = (options, begun, acknowledged, ready, stop, results)
    workers = [
        PROCESSES.Process(target=work, args=(n, *shared), daemon=True) for n in range(WORKERS)
    ]
    for worker in workers:
        worker.start()
    ready.wait(120)
    draw, tally = random.Random(0), Counter()
    for step in range(STEPS):
        tally["segment files harmed"] += harm_a_segment(options["path"], draw)
        if step % 7 == 1:
            tally["Chroma workers killed"] += kill_chroma_workers(options["path"])
        if victim and step in (0.4 * STEPS, 0.6 * STEPS):
            (victim.stop if step < STEPS / 2 else victim.start)()
        time.sleep(seconds / STEPS)
    stop.set()
    for _ in workers:
        tally.update(results.get(timeout=120))
    for worker in workers:
        worker.join()
    with open_index(options) as index:
        report = index.check()
    for problem in report.problems:
        print(problem, file=sys.stderr)
    tally["problems found by check"] = len(report.problems) + (not report.chroma_compared)
    return tally


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--seconds", type=float, default=60)
    seconds = parser.parse_args().seconds
    with tempfile.TemporaryDirectory() as path:
        folder = run({"path": path}, seconds)
    with PostgresServer() as postgres, ChromaServer() as chroma:
        options = {"database_url": postgres.new_database(), "chroma": chroma.url}
        with tempfile.TemporaryDirectory() as path:
            cluster = run({"path": path, **options}, seconds, victim=chroma)
    print(f"| In {seconds:g} s | Folder | PostgreSQL and a Chroma server |\n|---|--:|--:|")
    harms = "segment files harmed", "Chroma workers killed"
    for key in ("writes", "searches", "searches on the chroma plan", *harms, *FAULTS):
        print(f"| {key[0].upper()}{key[1:]} | {folder[key]:,} | {cluster[key]:,} |")
    return int(any(folder[key] or cluster[key] for key in FAULTS))


if __name__ == "__main__":
    sys.exit(main())
