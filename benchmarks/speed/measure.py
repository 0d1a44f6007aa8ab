"""The measurements of one system. Each runs in a process of its own."""

import time
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import psutil

from benchmarks.speed.systems import SYSTEMS
from benchmarks.speed.workload import Workload

_BATCH = 5000
_QUERIES, _FEWEST, _SECONDS = 500, 10, 6
_JUDGED = 50
SIZES, FILTERS = ("small", "large"), {"tenant": False, "whole": True}


def _timed(function, *arguments):
    start = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - start, result


def _megabytes():
    """Private memory, which leaves out the mapped files of the workload."""
    memory = psutil.Process().memory_info()
    return (memory.rss - getattr(memory, "shared", 0)) / 1e6


def ingest(name, root):
    workload = Workload(root)
    system = SYSTEMS[name](Path(root, name), workload)
    seconds = 0
    for start in range(0, workload.size, _BATCH):
        batch = workload.passages(range(start, min(start + _BATCH, workload.size)))
        seconds += _timed(system.add, *batch)[0]
    memory = _megabytes()
    seconds += _timed(system.finish)[0]
    files = (file for file in Path(root, name).rglob("*") if file.is_file())
    disk = sum(file.stat().st_size for file in files) / 1e6
    return {"seconds": seconds, "rate": workload.size / seconds, "disk": disk, "memory": memory}


def first_queries(name, root, kind):
    """In milliseconds: opening with the very first query, then a first query on other tenants."""
    workload = Workload(root)
    opening, system = _timed(SYSTEMS[name], Path(root, name), workload)
    if (search := system.searches.get((name, kind))) is None:
        return None

    def once(query):
        workload.expect(query)
        return 1000 * _timed(search, query)[0]

    small, large = (next(workload.queries(size, True, 1)) for size in SIZES)
    very_first, *others = (once(replace(small, tenant=f"small{n}")) for n in range(6))
    return {"open": 1000 * opening + very_first, "small": np.median(others), "large": once(large)}


def searches(name, root):
    workload = Workload(root)
    system = SYSTEMS[name](Path(root, name), workload)
    rows, memory = [], {}
    for (variant, kind), search in system.searches.items():
        for size, filter in product(SIZES, FILTERS):
            queries = list(workload.queries(size, FILTERS[filter], _QUERIES))
            row, answers = _latency(workload, search, queries)
            # A fused ranking has no truth outside its own system.
            exact = variant != f"{name}, exact" and system.searches.get((f"{name}, exact", kind))
            if truth := workload.nearest if kind == "dense" else exact:
                row["recall"] = _recall(workload, truth, queries, answers)
            rows.append({"system": variant, "kind": kind, "size": size, "filter": filter, **row})
        memory[variant] = _megabytes()
    return {"rows": rows, "memory": memory[name]}


def searches_between_writes(name, root):
    """Before each search, one document of the same tenant is replaced."""
    workload = Workload(root)
    system = SYSTEMS[name](Path(root, name), workload)
    rng, rows, writes = np.random.default_rng(2), [], []

    def write(query):
        document = workload.passages([rng.choice(workload.rows_of(query.tenant))])
        writes.append(_timed(system.add, *document)[0])

    for kind, size in product(("dense", "hybrid"), SIZES):
        queries = list(workload.queries(size, True, _QUERIES))
        row, _ = _latency(workload, system.searches[name, kind], queries, write)
        rows.append({"kind": kind, "size": size, "write": 1000 * np.median(writes), **row})
        writes.clear()
    system.finish()
    return rows


def _latency(workload, search, queries, before=lambda query: None):
    deadline = time.monotonic() + 2 * _SECONDS
    for query in {query.tenant: query for query in queries}.values():  # Warm each tenant up.
        if time.monotonic() < deadline:
            workload.expect(query)
            search(query)
    times, answers = [], []
    for query in queries:
        before(query)
        workload.expect(query)
        seconds, answer = _timed(search, query)
        times.append(seconds)
        answers.append(answer)
        if len(times) >= _FEWEST and sum(times) > _SECONDS:
            break
    p50, p99 = np.percentile(times, [50, 99]) * 1000
    return {"p50": p50, "p99": p99, "queries": len(times)}, answers


def _recall(workload, truth, queries, answers):
    shares = []
    for query, answer in zip(queries, answers[:_JUDGED], strict=False):
        workload.expect(query)
        expected = set(truth(query))
        shares.append(len(expected.intersection(answer)) / len(expected))
    return np.mean(shares)
