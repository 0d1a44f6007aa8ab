"""Cross-encoders, which score a query and a passage together."""

import threading
from functools import partial
from typing import Any, Protocol, runtime_checkable

from semantic_retriever.encoders import hub
from semantic_retriever.encoders.pipeline import guard_torch_against_forks, load_as
from semantic_retriever.forks import ForkAware


@runtime_checkable
class Reranker(Protocol):
    """A sentence-transformers `CrossEncoder` is one."""

    def predict(self, pairs: list[tuple[str, str]], /) -> Any: ...


class CrossEncoderReranker(ForkAware):
    def __init__(self, name: str) -> None:
        from sentence_transformers import CrossEncoder

        super().__init__()
        read = partial(load_as, CrossEncoder)
        self._model = hub.load(name, read, organization="cross-encoder", needs="tokenizer.json")
        self._lock = threading.Lock()  # The model's tokenizer is not thread-safe.
        guard_torch_against_forks()

    def after_fork(self) -> None:
        self._lock = threading.Lock()

    def predict(self, pairs: list[tuple[str, str]]) -> Any:
        with self._lock:
            return self._model.predict(pairs, batch_size=16, show_progress_bar=False)
