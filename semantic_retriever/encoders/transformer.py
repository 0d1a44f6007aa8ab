"""Dense and sparse sentence-transformers models as encoders."""

import json
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from semantic_retriever.encoders.fluency import Fluency
from semantic_retriever.encoders.onnx import QueryGraph
from semantic_retriever.encoders.prefixes import prefixes
from semantic_retriever.forks import ForkAware, abandon
from semantic_retriever.text.window import fit_window

_SPACES = {"cosine": "cosinesimil", "dot": "innerproduct", "euclidean": "l2"}
# Tokens per forward pass. A sparse model makes a float per token and vocabulary entry, so this
# bounds its memory: 125 MB a tensor on a CPU for BERT's vocabulary. Small is also fast there.
_CPU_BATCH_TOKENS = 1024
_GPU_BATCH_TOKENS = 8192


class TransformerEncoder(ForkAware):
    """A sentence-transformers model: a hub name, a folder, or one that is already loaded.

    Pass one in `models=` to choose its prefixes or device. Otherwise a `model_id` is enough.
    """

    def __init__(
        self,
        model: Any,
        *,
        query_prefix: str | None = None,
        passage_prefix: str | None = None,
        device: str | None = None,
    ) -> None:
        from sentence_transformers import SparseEncoder

        super().__init__()
        self._model = _load(str(model), device) if isinstance(model, str | Path) else model
        self._sparse = isinstance(self._model, SparseEncoder)
        tokenizer = self._model.tokenizer
        name = str(model) if self._model is not model else getattr(tokenizer, "name_or_path", "")
        prompts = self._model.prompts
        usual = prefixes(name, prompts, prompts.get(self._model.default_prompt_name) or "")
        self.query_prefix = usual[0] if query_prefix is None else query_prefix
        self.passage_prefix = usual[1] if passage_prefix is None else passage_prefix
        similarity = self._model.similarity_fn_name
        self.space_type = _SPACES.get(similarity, similarity)
        self._on_cpu = self._model.device.type == "cpu"
        self._lock = threading.Lock()  # The model's own tokenizer is not thread-safe.
        self._tokenizer = _private_copy(tokenizer)
        self.fluency = Fluency(self._tokenizer) if self._tokenizer else None
        window = self._model.max_seq_length
        self._window: int | None = window if self._tokenizer and window and window < 1e6 else None
        self._queries = 0
        self._graph: QueryGraph | None = None

    def after_fork(self) -> None:
        import torch

        torch.set_num_threads(1)  # Waiting for the parent's worker threads would hang.
        abandon(self._graph)
        self._lock, self._graph, self._queries = threading.Lock(), None, 0

    def embed_documents(self, texts: list[str]) -> list[Any]:
        embeddings: dict[int, Any] = {}
        for batch in self._batches(texts):
            encoded = self._encode("document", self.passage_prefix, [texts[at] for at in batch])
            embeddings.update(zip(batch, encoded, strict=True))
        return [embeddings[at] for at in range(len(texts))]

    def embed_query(self, text: str) -> Any:
        self._queries += 1
        # Compiling takes seconds. A process that asks one question, after the index has
        # checked the model with one of its own, should not wait for it.
        if self._queries == 3 and self._on_cpu and self._window and not self._sparse:
            with self._lock:
                tokenizer = _private_copy(self._model.tokenizer)
                self._graph = QueryGraph.compile(self._model, tokenizer, self.query_prefix)
        if self._graph:
            return self._graph.embed(text)
        return self._encode("query", self.query_prefix, [text])[0]

    def split(self, text: str) -> Iterator[tuple[int, int]]:
        if self._window is None:
            return iter([(0, len(text))])
        room = self._window - len(self._tokenizer.encode(self.passage_prefix))
        return fit_window(text, max(1, room), self._token_starts)

    def _token_starts(self, text: str) -> list[int]:
        encoded = self._tokenizer.encode(text, add_special_tokens=False)
        return [start for start, _ in encoded.offsets]

    def _batches(self, texts: list[str]) -> Iterator[list[int]]:
        """Positions of texts of like length, so that little padding is computed."""
        window = self._window or 512
        sizes = [
            min(
                window, len(self._tokenizer.encode(text[: window * 10])) if self._window else window
            )
            for text in texts
        ]
        budget = _CPU_BATCH_TOKENS if self._on_cpu else _GPU_BATCH_TOKENS
        order = sorted(range(len(texts)), key=sizes.__getitem__, reverse=True)
        start = 0
        while start < len(order):
            end = start + max(1, budget // max(1, sizes[order[start]]))
            yield order[start:end]
            start = end

    def _encode(self, task: str, prefix: str, texts: list[str]) -> Any:
        encode = self._model.encode_query if task == "query" else self._model.encode_document
        with self._lock:
            encoded = encode(texts, prompt=prefix, batch_size=len(texts), show_progress_bar=False)
            return list(map(dict, self._model.decode(encoded))) if self._sparse else encoded


def fluency_of(encoder: object) -> Callable[[str], float] | None:
    """An encoder's own `fluency`, or that of the model inside a framework's wrapper."""
    if own := getattr(encoder, "fluency", None):
        return own if callable(own) else None
    # LangChain's and LlamaIndex's Hugging Face embeddings keep their model under these names.
    for name in ("_client", "client", "_model"):
        if is_transformer(inner := getattr(encoder, name, None)):
            return TransformerEncoder(inner).fluency
    return None


def is_transformer(model: object) -> bool:
    library = sys.modules.get("sentence_transformers")
    return bool(library and isinstance(model, library.SentenceTransformer | library.SparseEncoder))


def _load(name: str, device: str | None) -> Any:
    from sentence_transformers import SentenceTransformer, SparseEncoder
    from sentence_transformers.util import load_file_path

    config = load_file_path(name, "config_sentence_transformers.json")
    kind = json.loads(Path(config).read_bytes()).get("model_type") if config else None
    return (SparseEncoder if kind == "SparseEncoder" else SentenceTransformer)(name, device=device)


def _private_copy(tokenizer: Any) -> Any:
    """The Rust tokenizer inside, with no padding or truncation; None if there is none."""
    from tokenizers import Tokenizer

    backend = getattr(tokenizer, "backend_tokenizer", tokenizer)
    if not isinstance(backend, Tokenizer):
        return None
    copy = Tokenizer.from_str(backend.to_str())
    copy.no_padding()
    copy.no_truncation()
    return copy
