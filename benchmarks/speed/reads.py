"""Measurements that change no store. Each yields a table's title, a row's name and its cells."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import cycle, islice

from benchmarks.speed.meters import percentiles, private_megabytes, repeated, timed
from benchmarks.speed.store import CASES, FILTERS, SIZES, TUNING, WARMING

WARM = {"dense": "Warm dense: p50 / p99 ms (recall)", "hybrid": "Warm hybrid: p50 / p99 ms"}
_RECALL, _JUDGED = 0.99, 100
_THREAD_SECONDS = 1.5


def _recall(answers, truths):
    pairs = list(zip(answers, truths, strict=False))
    found = sum(text.rstrip() in truth for answer, truth in pairs for text in answer)
    wanted = sum(len(truth) for _, truth in pairs)
    return found / wanted if wanted else 1.0


def tune(store):
    """Choose for each case the least effort that reaches the recall, or else the greatest."""
    chosen = dict.fromkeys(CASES)
    with store.open() as system:
        for case in CASES if any(system.efforts) else ():
            queries = list(islice(store.workload.queries(*CASES[case], TUNING), _JUDGED))
            truths = list(store.workload.nearest(queries))
            for effort in system.efforts:
                chosen[case] = effort
                answers = [system.dense(replace(query, effort=effort)) for query in queries]
                if _recall(answers, truths) >= _RECALL:
                    break
    store.efforts_file.write_text(json.dumps(chosen))
    return ()


def warmed(store, function, case):
    """The queries to time, after `function` has been given others on the same tenants."""
    queries = store.queries(case)
    tenants = dict.fromkeys(query.tenant for query in queries)
    others = store.queries(case, max(50, len(tenants)), WARMING)
    others = [replace(other, tenant=tenant) for other, tenant in zip(others, cycle(tenants))]
    repeated(function, others, fewest=min(10, len(tenants)), seconds=1)
    return queries


def latency(store, function, case):
    times, _ = repeated(function, warmed(store, function, case))
    return percentiles(times)


def warm(store):
    with store.open() as system:
        searches = {
            (store.name, kind): getattr(system, kind) for kind in WARM if hasattr(system, kind)
        }
        for (variant, kind), search in system.variants().items():
            searches[f"{store.name}, {variant}", kind] = search
        for case in CASES:
            truths = list(store.workload.nearest(store.queries(case, _JUDGED)))
            for (name, kind), search in searches.items():
                times, answers = repeated(search, warmed(store, search, case))
                # A fused ranking has no truth outside its own system.
                recall = [_recall(answers, truths)] if kind == "dense" else []
                yield WARM[kind], name, {case: percentiles(times) + recall}
            if effort := store.queries(case, 1)[0].effort:
                yield (
                    "Search parameters",
                    f"{store.name}: {system.effort_name}",
                    {case: str(effort)},
                )


def first(store, size):
    """The process has searched only another tenant, and has not filtered on any other key."""
    (query,) = store.queries(f"{size}, whole", 1)
    others = store.queries("small, tenant", 20, WARMING)
    other = next(other for other in others if other.tenant != query.tenant)
    opening, opened = timed(store.open)
    with opened as system:
        cells = {"importing, opening and one query": opening + timed(system.hybrid, other)[0]}
        cells[f"then a {size} tenant, whole filter"] = timed(system.hybrid, query)[0]
    yield "First hybrid query in a new process, ms", store.name, cells


def threads(store):
    def count_searches(search, queries, deadline):
        for count, query in enumerate(cycle(queries), 1):
            search(query)
            if time.monotonic() > deadline:
                return count

    with store.open() as system:
        for size in SIZES:
            queries = warmed(store, system.hybrid, f"{size}, whole")
            for count in (1, 16):
                start = time.monotonic()
                deadline = start + _THREAD_SECONDS
                with ThreadPoolExecutor(count) as pool:
                    jobs = [
                        pool.submit(count_searches, system.hybrid, queries[n::count], deadline)
                        for n in range(count)
                    ]
                rate = sum(job.result() for job in jobs) / (time.monotonic() - start)
                yield "Hybrid searches/s, by threads", store.name, {f"{size}, {count}": rate}


def memory(store):
    queries = {case: store.queries(case, 50) for case in CASES}
    before = private_megabytes()
    with store.open() as system:
        for size, step in ("small", "opening, and small tenants"), ("large", "the large tenant"):
            for filter in FILTERS:
                repeated(system.hybrid, queries[f"{size}, {filter}"])
            after = private_megabytes()
            yield "Private memory added by hybrid search, MB", store.name, {step: after - before}
            before = after


def calls(store, *names):
    with store.open() as system:
        for name in names:
            # `get` takes ten ids, and no filter.
            cases = [case for case in CASES if name != "get" or CASES[case][1] == "tenant"]
            if function := getattr(system, name, None):
                cells = {case: latency(store, function, case) for case in cases}
                yield f"`{name}`: p50 / p99 ms", store.name, cells
