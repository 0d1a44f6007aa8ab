"""Search, writes, memory and disk: ours beside its peers, on the same data. It needs Linux."""

import argparse
import json
import multiprocessing
import os
import sys
import tempfile
import traceback
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from pathlib import Path

from benchmarks.speed import features, reads, report, workload, writes
from benchmarks.speed.store import SIZES, Store
from benchmarks.speed.systems import SYSTEMS

_OURS = ["ours"]
_ENGINES = ["ours", "LanceDB", "Qdrant Edge", "zvec"]
_HYBRID = [*_ENGINES, "langchain-chroma"]
#: Each part has its systems and its steps. A step is a measurement and its further arguments.
PARTS = {
    "ingest": (SYSTEMS, [(writes.ingest,), (reads.tune,)]),
    "first": (_HYBRID, [(reads.first, size) for size in SIZES] * 3),
    "warm": (SYSTEMS, [(reads.warm,)]),
    "threads": (_ENGINES, [(reads.threads,)]),
    "memory": (_HYBRID, [(reads.memory,)]),
    "calls": (_ENGINES, [(reads.calls, "get", "count", "scan", "mmr")]),
    "facets": (["ours", "Qdrant Edge"], [(reads.calls, "facets")]),
    "write": (_ENGINES, [(writes.write,)]),
    "update": (["ours", "Qdrant Edge"], [(writes.update,)]),
    "sync": (_OURS, [(features.sync,)]),
    "shared": (_OURS, [(features.shared,)]),
    "drop": (_OURS, [(features.drop,)]),
    "repair": (_OURS, [(features.repair,)]),
    "document": (_OURS, [(features.document,)]),
}
#: Ratios in these parts move most with the machine's load, so they are measured in several rounds.
_REPEATED = ("warm", "threads", "update")


def _options():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--passages", type=int, default=100_000, help="a multiple of 2,000, from 12,000")
    add("--shape", choices=workload.SHAPES, default="default", help="another kind of input")
    add("--systems", nargs="+", choices=SYSTEMS, default=list(SYSTEMS))
    add("--only", nargs="+", choices=PARTS, default=list(PARTS), help="the parts to measure")
    add("--rounds", type=int, default=3, help=f"how often to measure {', '.join(_REPEATED)}")
    add("--keep", help="a folder for the stores; they are built if missing, and by 'ingest'")
    add("--json", type=Path, help="where to keep the raw results")
    add("--chart", type=Path, help="where to draw the chart of the part 'warm'")
    options = parser.parse_args()
    if options.passages < 12_000 or options.passages % 2000:
        parser.error("--passages must be a multiple of 2,000, from 12,000")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if options.chart and "warm" not in options.only:
        parser.error("--chart needs the part 'warm'")
    return options


def _measure(store, steps, results):
    """Each step runs in a new process, so that none finds another's caches or memory."""
    for step in steps:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            rows = pool.submit(store.measure, *step).result()
        for title, name, cells in rows:
            row = results.setdefault(title, {}).setdefault(name, {})
            for column, sample in cells.items():
                row.setdefault(column, []).append(sample)


def _jobs(options, root):
    """A part's systems run one after another, so that the machine's drift favours none."""
    shape = workload.SHAPES[options.shape]
    if not (root / "labels.npy").exists():
        root.mkdir(parents=True, exist_ok=True)
        workload.create(root, options.passages, shape)
    for part, (names, steps) in PARTS.items():
        stores = [Store(name, root, shape) for name in names if name in options.systems]
        for store in stores * (options.rounds if part in _REPEATED else 1):
            built = store.efforts_file.exists()
            if part == "ingest":
                needed = any(store.name in PARTS[chosen][0] for chosen in options.only)
                if part in options.only or (needed and not built):
                    yield part, store, steps
            elif part in options.only and built:
                yield part, store, steps


def main():
    options = _options()
    os.environ.setdefault("LANCEDB_LOG", "error")  # Otherwise it prints a notice for every search.
    results, failed = {}, []
    with nullcontext(options.keep) if options.keep else tempfile.TemporaryDirectory() as folder:
        root = Path(folder, f"{options.shape}-{options.passages}").resolve()
        for part, store, steps in _jobs(options, root):
            print(f"{part}: {store.name}", file=sys.stderr)
            try:
                _measure(store, steps, results)
            except Exception:  # One failure should not cost the figures of a long run.
                traceback.print_exc()
                failed.append(f"{part} ({store.name})")
            if options.json:
                options.json.write_text(json.dumps(results))
    print("\n".join(report.tables(results)))
    if options.chart:
        report.chart(results, options.chart)
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
