"""Measurements of what no peer has. Each yields a table's title, a row's name and its cells."""

import multiprocessing
import time
import tracemalloc
from dataclasses import replace
from itertools import cycle

import numpy as np

from benchmarks.speed.meters import Stopwatch, percentiles, repeated
from benchmarks.speed.reads import latency
from benchmarks.speed.store import FILTERS
from benchmarks.speed.writes import fill

_DOCUMENT_BYTES = 10_000_000


def _maintenance(name, watch):
    return "Maintenance, ms", name, {"time": 1000 * watch.seconds, "stall": 1000 * watch.stall}


def drop(store):
    with store.copy() as folder, store.open(folder) as ours:
        batch = store.workload.batch(store.workload.documents_of("large")[:10].ravel())
        ours.index.upsert(document | {"tenant_id": "tiny"} for document in ours.documents(batch))
        ours.index.optimize()
        with Stopwatch() as watch:
            ours.index.drop_tenant("tiny")
    yield _maintenance("`drop_tenant` of ten documents", watch)


def _write_until_killed(store, folder, writing):
    with store.open(folder) as ours:
        for rows in cycle(store.workload.documents_of("small0")):
            ours.add(store.workload.batch(rows))
            writing.set()


def repair(store):
    processes = multiprocessing.get_context("spawn")
    writing = processes.Event()
    with store.copy() as folder:
        writer = processes.Process(target=_write_until_killed, args=(store, folder, writing))
        writer.start()
        wrote = writing.wait(60)
        time.sleep(1)
        writer.kill()
        writer.join()
        if not wrote:
            raise RuntimeError("The process to be killed did not write.")
        system, workload = store.system, store.workload  # Loading these is not timed.
        with Stopwatch() as watch:
            ours = system(folder, workload)
            ours.index.repair()
        ours.close()
    yield _maintenance("opening and `repair`, after a writer was killed", watch)


def document(store):
    workload = store.workload
    passages = round(_DOCUMENT_BYTES / np.mean([len(t) + 2 for t in workload.texts(range(1000))]))
    batch = workload.batch(np.arange(passages) % workload.size)
    queries = store.queries("large, tenant", 30)
    with store.scratch() as folder, store.open(folder, passages_per_document=passages) as ours:
        ours.add(batch)
        ours.index.optimize()
        scope = ours.scope(replace(queries[0], tenant=batch.metadatas[0]["tenant_id"]))

        def search(query):
            return scope.search(query.text, 1)[0].text

        search(queries.pop())
        tracemalloc.start()
        search(queries.pop())
        peak = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        times, _ = repeated(search, queries)
    cells = {"p50 / p99 ms": percentiles(times), "peak MB, by tracemalloc": peak}
    yield "A hit in a 10 MB document", store.name, cells


def sync(store):
    rows = store.workload.rows_of("large")
    with store.copy() as folder, store.open(folder) as ours:
        scope = ours.scope(store.queries("large, tenant", 1)[0])
        batch = store.workload.batch(rows)
        with Stopwatch() as syncing:
            scope.sync(ours.documents(batch), filter={"score": {"$gte": 0}})
    with store.scratch() as folder:
        ingesting, _ = fill(store, rows, folder)
    for name, watch in ("`sync`, with nothing changed", syncing), ("ingest", ingesting):
        yield (
            "The large tenant",
            name,
            {"s": watch.seconds, "passages/s": len(rows) / watch.seconds},
        )


def shared(store):
    with store.open() as ours:

        def together(query):
            # A tenant that is shared by name has no roles, so it would show no passage here.
            large = ours.scope(replace(query, tenant="large"))
            return ours.hybrid(query, ours.scope(query, shared=[large]))

        def apart(query):
            return ours.hybrid(query), ours.hybrid(replace(query, tenant="large"))

        for name, search in ("one search, with `shared`", together), ("two searches", apart):
            cells = {filter: latency(store, search, f"small, {filter}") for filter in FILTERS}
            yield "A small tenant and the large one, hybrid: p50 / p99 ms", name, cells
