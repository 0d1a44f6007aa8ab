"""A dense model's whole pipeline as an ONNX graph, which runs on a CPU without torch."""

import json
import os
import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from semantic_retriever.documents import Floats
from semantic_retriever.encoders.pipeline import Facts
from semantic_retriever.forks import ForkAware, abandon
from semantic_retriever.threads import cores, helpers

# Importing ONNX Runtime otherwise starts a telemetry uploader, which its API cannot stop and
# whose thread makes a forked child hang at exit. Another library may import it before we do.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

#: Tokens per call. Fewer leave a core waiting for the weights, and more overflow its cache.
_BATCH_TOKENS = 256
#: One short query gives more threads than this nothing to do.
_MOST_QUERY_THREADS = 8


class Graph(ForkAware):
    """A graph that carries its tokenizer and facts.

    `remake` replaces a file that was deleted. A graph that is only being checked has none, and
    opens no session for several threads.
    """

    def __init__(
        self, stored: Path | bytes, remake: Callable[[], Path | bytes] | None = None
    ) -> None:
        from tokenizers import Tokenizer

        super().__init__()
        self._stored, self._remake = stored, remake
        self._sessions: dict[int, Any] = {}
        self._lock = threading.Lock()
        self._callers: set[int] = set()
        self._cores = _cores()
        # More queries at once than there are cores would only hold up whoever has the GIL.
        self._free_cores = threading.Semaphore(self._cores)
        self._query_threads = min(self._cores, _MOST_QUERY_THREADS) if remake else 1
        metadata = self._session(self._query_threads).get_modelmeta().custom_metadata_map
        self.facts = Facts(**json.loads(metadata["facts"]))
        self.tokenizer = Tokenizer.from_str(metadata["tokenizer"])
        assert self.facts.max_tokens
        self._room = self.facts.max_tokens - self.tokenizer.num_special_tokens_to_add(False)

    def after_fork(self) -> None:
        abandon(self._sessions)  # Their worker threads stayed in the parent.
        self._sessions, self._lock, self._query_threads = {}, threading.Lock(), 1
        self._free_cores = threading.Semaphore(self._cores)

    def embed(self, prefix: str, texts: list[str]) -> list[Floats]:
        self._callers.add(caller := threading.get_ident())
        try:
            ids = [self._ids(prefix + text) for text in texts]
            if len(ids) == 1:
                # Calls that overlap get a core each, rather than compete for one set of threads.
                threads = self._query_threads if len(self._callers) == 1 else 1
                with self._free_cores:
                    return list(_run(self._session(threads), ids))
            vectors: dict[int, Floats] = {}

            def embed_batch(batch: list[int]) -> None:
                made = _run(self._session(1), [ids[at] for at in batch])
                vectors.update(zip(batch, made, strict=True))

            # One call for each core is faster than one call that is spread over all of them.
            helpers.share(embed_batch, list(_batches(ids)), self._cores)
            return [vectors[at] for at in range(len(texts))]
        finally:
            self._callers.discard(caller)

    def _ids(self, text: str) -> list[int]:
        encoded = self.tokenizer.encode(text, add_special_tokens=False)
        encoded.truncate(self._room)
        ids: list[int] = self.tokenizer.post_process(encoded).ids
        return ids

    def _session(self, threads: int) -> Any:
        if threads not in self._sessions:
            with self._lock:
                if self._remake and isinstance(self._stored, Path) and not self._stored.exists():
                    self._stored = self._remake()
                if threads not in self._sessions:
                    self._sessions[threads] = _open(self._stored, threads)
        return self._sessions[threads]


def _batches(texts: list[list[int]]) -> Iterator[list[int]]:
    """Positions of texts of equal length, longest first. Padding would change their rounding."""
    by_length = defaultdict(list)
    for at, ids in enumerate(texts):
        by_length[len(ids)].append(at)
    for length, same in sorted(by_length.items(), reverse=True):
        step = max(1, _BATCH_TOKENS // max(1, length))
        yield from (same[start : start + step] for start in range(0, len(same), step))


def _open(stored: Path | bytes, threads: int) -> Any:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Threads that go on spinning after a query would slow the search that follows it.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(stored, options, ["CPUExecutionProvider"])


def _run(session: Any, texts: list[list[int]]) -> Any:
    return session.run(None, {"ids": np.array(texts, np.int64)})[0]


def _cores() -> int:
    """As many as torch would use."""
    torch = sys.modules.get("torch")
    return int(torch.get_num_threads()) if torch else cores()
