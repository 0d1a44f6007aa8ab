"""A scope as LangChain sees it: one field is the content, and the store may embed for it."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any, Self

from langchain_core.embeddings import Embeddings

from semantic_retriever import DocumentError, Hit, MappingError, Record, Scope, ScopeError
from semantic_retriever.adapters.passages import readable_hits
from semantic_retriever.documents import strings_at
from semantic_retriever.errors import brief


@dataclass(frozen=True)
class Corpus:
    """`embedding` is set only where the content field is external."""

    scope: Scope
    field: str
    embedding: Embeddings | None

    @classmethod
    def of(cls, scope: object, field: str | None, embedding: Embeddings | None) -> Self:
        if not isinstance(scope, Scope):
            raise ScopeError(
                f"The store needs a Scope, such as index.scope(tenant), not {brief(scope)}."
            )
        models = scope.semantic_fields
        field = next(iter(models), None) if field is None else field
        if not isinstance(field, str) or field not in models:
            raise MappingError(
                f"'content_field' must be a semantic field ({', '.join(models)}), "
                f"not {brief(field)}."
            )
        if models[field] == "external":
            return cls(scope, field, embedding)
        if embedding is not None and embedding not in scope.encoders.values():
            raise MappingError(
                f"Field {brief(field)} embeds for itself, with {brief(models[field])}, so "
                "'embedding' would go unused. Pass None, or declare the model_id 'external'."
            )
        return cls(scope, field, None)

    def narrow(self, *, filter: Any) -> Self:
        return replace(self, scope=self.scope.narrow(filter=filter))

    def embedded(self, records: Iterable[Record], batch_size: int) -> Iterator[Record]:
        """The records, with vectors if their field needs them."""
        records = iter(records)
        while self.embedding is not None and (batch := list(islice(records, batch_size))):
            texts = [strings_at(record.source, self.field)[0] for record in batch]
            vectors = self.embedding.embed_documents(texts)
            if len(vectors) != len(batch):
                raise DocumentError(
                    f"The model gave {len(vectors)} vectors for {len(texts)} texts."
                )
            for record, vector in zip(batch, vectors, strict=True):
                yield replace(record, vector=vector)
        yield from records

    def search(self, query: str | None, k: int, **options: Any) -> list[Hit]:
        if self.embedding is not None and self._needs_vector(query, **options):
            options["vector"] = self.embedding.embed_query(str(query))
        return readable_hits(partial(self.scope.search, query, **options), k, self.field)

    def _needs_vector(
        self, query: object, *, mode: Any = None, vector: Any = None, fields: Any = None, **_: Any
    ) -> bool:
        if not isinstance(query, str) or not query.strip():
            return False
        if mode == "keyword" or vector is not None:
            return False
        if isinstance(fields, Mapping):
            return bool(fields.get(self.field))
        names = fields if isinstance(fields, list | tuple | set) else [fields or self.field]
        return any(str(name).partition("^")[0] == self.field for name in names)
