"""Measurements of writing. Each yields a table's title, a row's name and its cells."""

import shutil
from dataclasses import replace
from itertools import count

import numpy as np

from benchmarks.speed.meters import (
    Stopwatch,
    disk_megabytes,
    percentiles,
    private_megabytes,
    timed,
)
from benchmarks.speed.reads import warmed
from benchmarks.speed.store import SIZES

_BATCH = 5000
_WRITES = 50
_UPDATED, _UPDATES = 5000, 5


def fill(store, rows, folder=None):
    """Store the rows until they are durable and searchable. Making the batches is not timed."""
    watch = Stopwatch()
    with store.open(folder) as system:
        for start in range(0, len(rows), _BATCH):
            batch = store.workload.batch(rows[start : start + _BATCH])
            with watch:
                system.add(batch)
        memory = private_megabytes()
        with watch:
            system.optimize()
            system.flush()
            system.close()
    return watch, memory


def ingest(store):
    store.efforts_file.unlink(missing_ok=True)
    shutil.rmtree(store.folder, ignore_errors=True)
    watch, memory = fill(store, np.arange(store.workload.size))
    cells = {
        "s": watch.seconds,
        "passages/s": store.workload.size / watch.seconds,
        "longest stall, ms": 1000 * watch.stall,
        "private MB": memory,
    }
    if store.name == "ours":
        with Stopwatch() as watch, store.open() as system:
            system.index.optimize()
        cells["further s until Chroma is level"] = watch.seconds
        cells["its longest stall, ms"] = 1000 * watch.stall
    yield "Ingest", store.name, cells | {"disk MB": disk_megabytes(store.folder)}


def _write_then_search(system, query, write, *arguments):
    def write_and_flush():
        write(*arguments)
        system.flush()

    return timed(write_and_flush)[0], timed(system.hybrid, query)[0]


def write(store):
    """Add a copy of a document and search its tenant, many times. Then delete each original."""
    new_ids = map(str, count(store.workload.size))
    with store.copy() as folder, store.open(folder) as system:
        for size in SIZES:
            adding, originals = [], []
            for n, query in enumerate(warmed(store, system.hybrid, f"{size}, whole")[:_WRITES]):
                documents = store.workload.documents_of(query.tenant)
                batch = store.workload.batch(documents[n % len(documents)])
                originals.append(replace(query, ids=batch.ids))
                batch = batch._replace(ids=[next(new_ids) for _ in batch.ids])
                adding.append(_write_then_search(system, query, system.add, batch))
            deleting = [_write_then_search(system, old, system.delete, old) for old in originals]
            yield _row("One durable write", store, size, adding)
            yield _row("One durable delete", store, size, deleting)


def update(store):
    """Set a key, by a filter, on 5,000 passages of the large tenant, or a few more for ties."""
    least = np.sort(store.workload.scores[store.workload.rows_of("large")])[-_UPDATED]
    times = []
    with store.copy() as folder, store.open(folder) as system:
        for n, query in enumerate(warmed(store, system.hybrid, "large, tenant")[:_UPDATES]):
            selection = replace(query, least=int(least))
            times.append(_write_then_search(system, query, system.update, selection, {"pass": n}))
    yield _row("A durable update of 5,000", store, "large", times)


def _row(title, store, size, times):
    writing, searching = map(percentiles, zip(*times, strict=True))
    cells = {f"{size} tenant": writing, f"the next hybrid search, {size}": searching}
    return f"{title}: p50 / p99 ms", store.name, cells
