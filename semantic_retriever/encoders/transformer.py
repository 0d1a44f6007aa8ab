"""Dense and sparse sentence-transformers models as encoders."""

import copy
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from semantic_retriever.encoders.loading import load_model
from semantic_retriever.encoders.pipeline import Pipeline, name_of
from semantic_retriever.encoders.prefixes import format_1_prefixes, prefixes
from semantic_retriever.encoders.windows import capped, tokenizer_window
from semantic_retriever.text.window import Window

_SPACES = {"cosine": "cosinesimil", "dot": "innerproduct", "euclidean": "l2"}


class TransformerEncoder:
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
        if isinstance(model, str | Path):
            source, self._runner = load_model(str(model), device)
            name, commit = source.name, source.commit
        else:
            self._runner = Pipeline(model)
            name, commit = name_of(model), None
        #: The hub's commit that was loaded.
        self.revision = commit
        self._name = name
        facts = self._runner.facts
        self.space_type = _SPACES.get(facts.similarity, facts.similarity)

        def chosen(query: str, passage: str) -> tuple[str, str]:
            return (
                query if query_prefix is None else query_prefix,
                passage if passage_prefix is None else passage_prefix,
            )

        declared = name, facts.prompts, facts.default_prompt
        self.query_prefix, self.passage_prefix = chosen(*prefixes(*declared))
        self._format_1_prefixes = chosen(*format_1_prefixes(*declared))

    def embed_documents(self, texts: list[str]) -> list[Any]:
        return self._runner.embed("document", self.passage_prefix, texts)

    def embed_query(self, text: str) -> Any:
        return self._runner.embed("query", self.query_prefix, [text])[0]

    def split(self, text: str) -> Iterable[tuple[int, int]]:
        return capped(self.window).split(text)

    @property
    def window(self) -> Window:
        tokenizer, most = self._runner.tokenizer, self._runner.facts.max_tokens
        return tokenizer_window(self._name, tokenizer, most, [self.passage_prefix])

    @cached_property
    def with_format_1_prefixes(self) -> Self | None:
        """The encoder as an index of format 1 used it, or None where that is the same."""
        if self._format_1_prefixes == (self.query_prefix, self.passage_prefix):
            return None
        other = copy.copy(self)
        other.query_prefix, other.passage_prefix = self._format_1_prefixes
        return other
