"""Cross-encoders, which score a query and a passage together."""

import logging
import threading
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, Protocol, runtime_checkable

import numpy as np

from semantic_retriever.encoders import hub
from semantic_retriever.encoders.calls import is_outage
from semantic_retriever.encoders.pipeline import guard_torch_against_forks, load_as
from semantic_retriever.errors import ModelError, QueryError
from semantic_retriever.forks import ForkAware
from semantic_retriever.text.unicode import normalized

_log = logging.getLogger(__name__)

#: An English vocabulary has up to 400 tokens in another script, and a multilingual one thousands.
_FEWEST_TOKENS = 500
_SAMPLED_CHARS = 300


@runtime_checkable
class Reranker(Protocol):
    """A sentence-transformers `CrossEncoder` is one."""

    def predict(self, pairs: list[tuple[str, str]], /) -> Any: ...


class CrossEncoderReranker(ForkAware):
    def __init__(self, name: str) -> None:
        super().__init__()
        read = partial(load_as, "CrossEncoder")
        self._model = hub.load(name, read, organization="cross-encoder", needs="config.json")
        self.tokenizer = self._model.tokenizer
        self._lock = threading.Lock()  # The model's tokenizer is not thread-safe.
        guard_torch_against_forks()

    def after_fork(self) -> None:
        self._lock = threading.Lock()

    def predict(self, pairs: list[tuple[str, str]]) -> Any:
        with self._lock:
            return self._model.predict(pairs, batch_size=16, show_progress_bar=False)


def scores_of(reranker: Reranker, query: str, texts: Sequence[str]) -> list[float]:
    """Raises ModelError in an outage, and otherwise QueryError."""
    query = normalized(query)
    try:
        scores = np.asarray(reranker.predict([(query, normalized(text)) for text in texts]), float)
        if scores.shape != (len(texts),) or not np.isfinite(scores).all():
            raise ValueError("it must return one finite score for each pair")
    except Exception as error:
        kind = ModelError if is_outage(error) else QueryError
        raise kind(f"The reranker failed: {error}") from error
    return list(map(float, scores))


def can_read(reranker: Reranker, query: str, texts: Sequence[str]) -> bool:
    """Whether it knows the scripts of the query, of the first text and of most of the texts.

    The log says so the first time that it does not. One that shows no tokenizer is trusted.
    """
    tokenizer = getattr(reranker, "tokenizer", None)
    if not hasattr(tokenizer, "convert_tokens_to_string") or all(map(str.isascii, (query, *texts))):
        return True
    vocabulary = _vocabulary(tokenizer)
    unknown = [vocabulary.unknown_script(text) for text in (query, *texts)]
    if not (any(unknown[:2]) or 2 * sum(map(bool, unknown)) > len(texts)):
        return True
    if not vocabulary.reported:
        vocabulary.reported = True
        _log.warning(
            "The reranker %s cannot read %s text, so it leaves such hits in their order. "
            "Use a multilingual reranker.",
            getattr(tokenizer, "name_or_path", ""),
            next(filter(None, unknown)),
        )
    return False


@dataclass
class _Vocabulary:
    scripts: set[str]
    reported: bool = False

    def unknown_script(self, text: str) -> str | None:
        """The script that the model lacks, if such letters take over a third of the text's."""
        sizes = Counter[str]()
        for letter in filter(str.isalpha, normalized(text[:_SAMPLED_CHARS], "NFKC")):
            sizes[_script(letter)] += len(letter.encode())  # An ideograph says more than a letter.
        unknown = Counter({name: size for name, size in sizes.items() if name not in self.scripts})
        return unknown.most_common()[0][0] if 3 * unknown.total() > sizes.total() else None


@lru_cache(maxsize=8)
def _vocabulary(tokenizer: Any) -> _Vocabulary:
    tokens = (tokenizer.convert_tokens_to_string([token]) for token in tokenizer.get_vocab())
    pieces = {"".join(filter(str.isalpha, token)) for token in tokens} - {""}
    counts = Counter(_script(piece[0]) for piece in pieces)
    return _Vocabulary({"LATIN", *(name for name in counts if counts[name] >= _FEWEST_TOKENS)})


def _script(letter: str) -> str:
    return unicodedata.name(letter, "").partition(" ")[0]
