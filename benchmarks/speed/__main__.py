"""Filtered search, ingest, memory and disk: ours beside its peers, on the same data."""

import argparse
import json
import multiprocessing
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from pathlib import Path

from benchmarks.speed import measure, report
from benchmarks.speed.systems import SYSTEMS
from benchmarks.speed.workload import Workload


def apart(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--passages", type=int, default=100_000, help="12,000 or more")
    parser.add_argument("--systems", nargs="+", choices=SYSTEMS, default=list(SYSTEMS))
    parser.add_argument("--json", type=Path, help="where to keep the raw results")
    parser.add_argument("--chart", type=Path, help="where to draw the chart")
    parser.add_argument("--keep", help="an empty folder in which to leave the stores")
    options = parser.parse_args()
    os.environ.setdefault("LANCEDB_LOG", "error")  # Or it prints a notice for every search.
    results = {}
    with nullcontext(options.keep) if options.keep else tempfile.TemporaryDirectory() as root:
        apart(Workload.create, root, options.passages)
        for name in options.systems:
            results[name] = {
                "ingest": apart(measure.ingest, name, root),
                "first": {
                    k: apart(measure.first_queries, name, root, k) for k in ("dense", "hybrid")
                },
                "searches": apart(measure.searches, name, root),
                "writes": name == "ours" and apart(measure.searches_between_writes, name, root),
            }
            if options.json:
                options.json.write_text(json.dumps(results))
    print("\n".join(report.tables(results)))
    if options.chart:
        report.chart(results, options.chart)


if __name__ == "__main__":
    main()
