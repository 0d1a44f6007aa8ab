"""Cross-encoders, which score a query and a passage together."""

import threading
from typing import Any, Protocol, runtime_checkable

from semantic_retriever.forks import ForkAware


@runtime_checkable
class Reranker(Protocol):
    """A sentence-transformers `CrossEncoder` is one."""

    def predict(self, pairs: list[tuple[str, str]], /) -> Any: ...


class CrossEncoderReranker(ForkAware):
    def __init__(self, name: str) -> None:
        from sentence_transformers import CrossEncoder

        super().__init__()
        self._model = CrossEncoder(name)
        self._lock = threading.Lock()  # The model's tokenizer is not thread-safe.

    def after_fork(self) -> None:
        import torch

        torch.set_num_threads(1)  # Waiting for the parent's worker threads would hang.
        self._lock = threading.Lock()

    def predict(self, pairs: list[tuple[str, str]]) -> Any:
        with self._lock:
            return self._model.predict(pairs, batch_size=16, show_progress_bar=False)
