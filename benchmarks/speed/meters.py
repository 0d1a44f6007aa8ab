"""Time, stalls, memory and disk."""

import threading
import time

import numpy as np
import psutil

_TICK = 0.005


def timed(function, *arguments):
    """The milliseconds that a call takes, and its result."""
    start = time.perf_counter()
    result = function(*arguments)
    return 1000 * (time.perf_counter() - start), result


def repeated(function, queries, fewest=10, seconds=2):
    """The times and results of a call on each query, or on as many as fit in `seconds`."""
    calls, deadline = [], time.monotonic() + seconds
    for query in queries:
        calls.append(timed(function, query))
        if len(calls) >= fewest and time.monotonic() > deadline:
            break
    return zip(*calls, strict=True)


def percentiles(times):
    return np.percentile(times, [50, 99]).tolist()


class Stopwatch:
    """Sums the `seconds` in its `with` blocks, and notes another thread's longest `stall`."""

    seconds = stall = 0

    def __enter__(self):
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._tick)
        self._start = time.perf_counter()
        self._thread.start()
        return self

    def __exit__(self, *_):
        self.seconds += time.perf_counter() - self._start
        self._done.set()
        self._thread.join()

    def _tick(self):
        last, done = self._start, False
        while not done:
            done = self._done.wait(_TICK)
            now = time.perf_counter()
            self.stall, last = max(self.stall, now - last - _TICK), now


def private_megabytes():
    """Anonymous memory, which leaves out mapped files, since processes share those."""
    memory = psutil.Process().memory_info()
    return (memory.rss - memory.shared) / 1e6


def disk_megabytes(folder):
    """The blocks in use, since Qdrant's files are sparse."""
    return sum(path.lstat().st_blocks for path in folder.rglob("*")) * 512 / 1e6
