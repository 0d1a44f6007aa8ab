"""One system's folder, and the queries for it."""

import json
import os
import pkgutil
import subprocess
import tempfile
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path

from benchmarks.speed import systems
from benchmarks.speed.workload import Shape, Workload

SIZES, FILTERS = ("small", "large"), ("tenant", "whole")
#: By the heading of its column, each tenant size and filter that is measured.
CASES = {f"{size}, {filter}": (size, filter) for size in SIZES for filter in FILTERS}
#: The seeds keep the queries of each purpose apart.
TIMING, WARMING, TUNING = range(3)


@dataclass
class Store:
    name: str
    root: Path
    shape: Shape

    @property
    def folder(self):
        return self.root / self.name

    @property
    def efforts_file(self):
        """It is written last, so it also shows that the store is complete."""
        return self.root / f"{self.name}.json"

    @cached_property
    def workload(self):
        return Workload(self.root, self.shape)

    @property
    def system(self):
        return pkgutil.resolve_name(f"{systems.__name__}.{systems.SYSTEMS[self.name]}")

    def measure(self, measurement, *arguments):
        return list(measurement(self, *arguments))

    def open(self, folder=None, **options):
        return closing(self.system(folder or self.folder, self.workload, **options))

    @contextmanager
    def scratch(self):
        """A path for another store, which is removed afterwards."""
        with tempfile.TemporaryDirectory(dir=self.root) as parent:
            yield Path(parent, "store")

    @contextmanager
    def copy(self):
        """A copy to write to, so that later measurements find the store as it was."""
        with self.scratch() as folder:
            subprocess.run(["cp", "-a", self.folder, folder], check=True)  # It keeps files sparse.
            os.sync()  # Otherwise the first durable write would wait for the whole copy.
            yield folder

    def queries(self, case, count=300, seed=TIMING):
        effort = json.loads(self.efforts_file.read_text())[case]
        queries = islice(self.workload.queries(*CASES[case], seed), count)
        return [replace(query, effort=effort) for query in queries]
