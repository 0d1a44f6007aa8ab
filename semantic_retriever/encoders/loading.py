"""Loading a named model: as a traced graph where there is one, so that torch is not imported."""

import gc
import logging
import os
import platform
import shutil
import sys
import threading
from functools import cache, partial
from pathlib import Path
from typing import Any

from semantic_retriever.encoders import graph_cache, hub
from semantic_retriever.encoders.hub import Source
from semantic_retriever.encoders.onnx import Graph
from semantic_retriever.encoders.pipeline import Pipeline, Task, load_pipeline
from semantic_retriever.encoders.tracing import trace, traceable
from semantic_retriever.forks import ForkAware

_log = logging.getLogger(__name__)

_GPU_DEVICES = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")
_GPU_TOOLS = ("nvidia-smi", "xpu-smi", "hl-smi", "npu-smi")


class TracedModel(ForkAware):
    """A graph, which leaves to torch batches for a GPU, and prompts that are not pooled."""

    def __init__(self, graph: Graph, source: Source, device: str | None) -> None:
        super().__init__()
        self.facts, self.tokenizer = graph.facts, graph.tokenizer
        self._graph, self._source, self._device = graph, source, device
        self._pipeline: Pipeline | None = None
        self.after_fork()

    def after_fork(self) -> None:
        self._lock = threading.Lock()

    def embed(self, task: Task, prefix: str, texts: list[str]) -> list[Any]:
        for_gpu = len(texts) > 1 and self._device is None and _has_gpu()
        if not for_gpu and not (prefix and self.facts.skips_prompt):
            return self._graph.embed(prefix, texts)
        with self._lock:
            self._pipeline = self._pipeline or load_pipeline(self._source, self._device)
        return self._pipeline.embed(task, prefix, texts)


def load_model(name: str, device: str | None) -> tuple[Source, TracedModel | Pipeline]:
    return hub.load(name, partial(_load, device=device))


def _load(source: Source, device: str | None) -> tuple[Source, TracedModel | Pipeline]:
    pipeline = None
    if source.folder is None:
        pipeline = load_pipeline(source, device)  # Only the library knows which files it needs.
        source = hub.downloaded(source)
    if source.folder is None or device not in (None, "cpu"):
        return source, pipeline or load_pipeline(source, device)
    key = graph_cache.key_of(source.folder)

    def traced(loaded: Pipeline | None = None) -> Path | bytes:
        graph = trace(loaded or load_pipeline(source, "cpu"))
        return graph_cache.store(key, graph) or graph

    if file := graph_cache.find(key):
        if not file.stat().st_size:  # An earlier process found that no graph gives its vectors.
            return source, pipeline or load_pipeline(source, device)
        try:
            return source, TracedModel(Graph(file, traced), source, device)
        except Exception as error:
            _log.info("The stored graph of %s does not load: %s", source.name, error)
    pipeline = pipeline or load_pipeline(source, device)
    if not traceable(pipeline):
        return source, pipeline
    try:
        graph = traced(pipeline)
        del pipeline
        gc.collect()  # A torch model holds cycles, so one that was dropped is freed only by this.
        return source, TracedModel(Graph(graph, traced), source, device)
    except Exception as error:
        _log.info("%s runs in torch, since tracing failed: %s", source.name, error)
    return source, load_pipeline(source, device)


@cache
def _has_gpu() -> bool:
    """Asking torch takes seconds, so it is asked only on a machine that shows signs of a GPU."""
    apple = sys.platform == "darwin" and platform.machine() == "arm64"
    if not (apple or any(map(os.path.exists, _GPU_DEVICES)) or any(map(shutil.which, _GPU_TOOLS))):
        return False
    from sentence_transformers.util import get_device_name

    return bool(get_device_name() != "cpu")
