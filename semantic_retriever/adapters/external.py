"""Embedding for an "external" field, with the bounds and checks of the index's own models."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

from semantic_retriever.documents import Record, Vector, strings_at
from semantic_retriever.encoders.calls import TextRefused
from semantic_retriever.encoders.model import Encoder, Model
from semantic_retriever.encoders.profiles import profile_of
from semantic_retriever.errors import DocumentError, ModelError
from semantic_retriever.schema.catalog import IndexedField
from semantic_retriever.schema.fields import EXTERNAL
from semantic_retriever.schema.validation import refused
from semantic_retriever.scope import Scope


class ExternalModel:
    """A store's `embedding`, as the model of an external field. `scope` shares no tenant."""

    def __init__(self, scope: Scope, field: IndexedField, encoder: Encoder) -> None:
        assert field.fingerprint
        self._scope, self._path = scope, field.path
        self._model = Model(EXTERNAL, encoder, field.fingerprint, profile_of(encoder))

    def query(self, text: str) -> Any:
        return self._model.query(text)

    def embedded(self, records: Iterable[Record], batch_size: int | None) -> Iterator[Record]:
        """The records with the vectors that they lack, up to the first that cannot have one."""
        limits, stream = self._scope.catalog.settings.call_limits, iter(records)
        while batch := list(islice(stream, batch_size or limits.inputs)):
            texts = list(dict.fromkeys(filter(None, map(self._lacking, batch))))
            failure: Exception | None = None
            try:
                made: Any = self._model.embed(texts, limits, batch_size)
            except (ModelError, TextRefused) as error:
                made, failure = error.embedded, error
            vectors = dict(zip(texts, made, strict=False))
            for record in batch:
                if not (text := self._lacking(record)):
                    yield record
                elif text in vectors:
                    yield replace(record, vector=vectors[text])
                elif isinstance(failure, ModelError):
                    raise failure
                else:
                    raise DocumentError(refused(record.id, failure)) from failure

    def with_stored_vectors(self, records: Iterable[Record], filter: Any) -> Iterator[Record]:
        """Gives a record the vector of a document under `filter` that has its text."""
        holders = {hash(self._text(stored)): stored.id for stored in self._scope.scan(filter)}

        def stored_vector(text: str) -> Vector | None:
            found = self._scope.get([holders[hash(text)]]) if hash(text) in holders else ()
            return next((stored.vector for stored in found if self._text(stored) == text), None)

        for record in records:
            text = self._lacking(record)
            yield replace(record, vector=stored_vector(text)) if text else record

    def _text(self, record: Record) -> str:
        return next(iter(strings_at(record.source, self._path)), "")

    def _lacking(self, record: Record) -> str | None:
        """The text that a record still needs a vector for."""
        text = self._text(record)
        return text if record.vector is None and text.strip() else None
