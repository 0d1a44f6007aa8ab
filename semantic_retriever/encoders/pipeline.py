"""A sentence-transformers model as torch runs it, and the facts that encoding needs of it."""

import json
import os
import sys
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal
from weakref import WeakKeyDictionary

from semantic_retriever.encoders.hub import Source
from semantic_retriever.errors import MappingError, brief
from semantic_retriever.forks import ForkAware

Task = Literal["query", "document"]

# Tokens per forward pass. A sparse model makes a float per token and vocabulary entry, so this
# bounds its memory: 125 MB a tensor on a CPU for BERT's vocabulary. Small is also fast there.
_CPU_BATCH_TOKENS = 1024
_GPU_BATCH_TOKENS = 8192

_tokenizers: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()


@dataclass(frozen=True)
class Facts:
    """`max_tokens` is None for a model that reads text of any length.

    `skips_prompt` says that a prompt's tokens are read, but left out of the pooling.
    """

    prompts: dict[str, str]
    default_prompt: str
    similarity: str
    max_tokens: int | None
    skips_prompt: bool

    @classmethod
    def of(cls, model: Any) -> "Facts":
        prompts = {name: prompt for name, prompt in model.prompts.items() if prompt}
        most = getattr(model[0], "document_length", None) or model.max_seq_length
        return cls(
            prompts,
            prompts.get(model.default_prompt_name, ""),
            model.similarity_fn_name,
            most if most and most < 1e6 else None,
            not all(getattr(module, "include_prompt", True) for module in model),
        )


class Pipeline(ForkAware):
    def __init__(self, model: Any) -> None:
        from sentence_transformers import SparseEncoder

        super().__init__()
        self.model = model
        self.sparse = isinstance(model, SparseEncoder)
        self.facts = Facts.of(model)
        self.tokenizer = private_tokenizer(model)
        self._lock = threading.Lock()  # The model's own tokenizer is not thread-safe.
        guard_torch_against_forks()

    def after_fork(self) -> None:
        self._lock = threading.Lock()

    def embed(self, task: Task, prefix: str, texts: list[str]) -> list[Any]:
        encode = self.model.encode_query if task == "query" else self.model.encode_document
        embeddings: dict[int, Any] = {}
        budget = _CPU_BATCH_TOKENS if self.model.device.type == "cpu" else _GPU_BATCH_TOKENS
        for batch in _batches(list(map(self._size, texts)), budget):
            with self._lock:
                part = [texts[at] for at in batch]
                made = encode(part, prompt=prefix, batch_size=len(part), show_progress_bar=False)
                made = map(dict, self.model.decode(made)) if self.sparse else made
            embeddings.update(zip(batch, made, strict=True))
        return [embeddings[at] for at in range(len(texts))]

    def _size(self, text: str) -> int:
        most = self.facts.max_tokens or 512
        return min(most, len(self.tokenizer.encode(text[: most * 10]))) if self.tokenizer else most


@cache
def guard_torch_against_forks() -> None:
    """A child would wait for ever for the worker threads that torch started in its parent."""
    import torch

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))


def _batches(sizes: list[int], budget: int) -> Iterator[list[int]]:
    """Positions of texts of like length, longest first, so that little padding is computed."""
    order = sorted(range(len(sizes)), key=sizes.__getitem__, reverse=True)
    start = 0
    while start < len(order):
        end = start + max(1, budget // max(1, sizes[order[start]]))
        yield order[start:end]
        start = end


def load_pipeline(source: Source, device: str | None) -> Pipeline:
    from sentence_transformers.util import load_file_path

    file = "config_sentence_transformers.json"
    config = load_file_path(source.location, file, revision=source.revision)
    settings = json.loads(Path(config).read_bytes()) if config else {}
    kind = (
        "SparseEncoder" if settings.get("model_type") == "SparseEncoder" else "SentenceTransformer"
    )
    return Pipeline(load_as(kind, source, device))


def load_as(kind: str, source: Source, device: str | None = None) -> Any:
    """An instance of the model class of sentence-transformers that has this name."""
    import sentence_transformers as library

    device = device or library.util.get_device_name()
    # A CPU runs a checkpoint of 16-bit floats several times faster in float32.
    options = {"dtype": "float32"} if device == "cpu" else {}
    model = getattr(library, kind)(
        source.location, revision=source.revision, device=device, model_kwargs=options
    )
    check_vocabulary(model)
    return model


def check_vocabulary(model: Any) -> None:
    """Where a tokenizer's files are missing, transformers silently makes one that has no words."""
    for module in model.modules():
        tokenizer: Any = getattr(module, "tokenizer", None)
        if hasattr(tokenizer, "get_added_vocab") and (
            len(tokenizer) <= len(tokenizer.get_added_vocab()) + 1
        ):
            raise MappingError(
                f"The tokenizer of {brief(tokenizer.name_or_path)} knows no words, since its "
                "files are missing. Download or copy the whole model."
            )


def is_transformer(model: object) -> bool:
    library = sys.modules.get("sentence_transformers")
    return bool(library and isinstance(model, library.SentenceTransformer | library.SparseEncoder))


def name_of(model: Any) -> str:
    """The repository or folder that a model was loaded from, if it says."""
    return getattr(model.tokenizer, "name_or_path", "")


def private_tokenizer(model: Any) -> Any:
    """A copy of the model's Rust tokenizer, with no padding or truncation; None if it has none."""
    from tokenizers import Tokenizer

    if model not in _tokenizers:
        check_vocabulary(model)
        tokenizer = getattr(model, "tokenizer", None)
        backend = getattr(tokenizer, "backend_tokenizer", tokenizer)
        if not isinstance(backend, Tokenizer):
            return None
        copy = Tokenizer.from_str(backend.to_str())
        copy.no_padding()
        copy.no_truncation()
        _tokenizers[model] = copy
    return _tokenizers[model]
