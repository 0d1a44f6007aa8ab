"""A scope as LlamaIndex sees it: one field holds a node's text, and vectors may come with it."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

from llama_index.core.schema import BaseNode, MetadataMode

from semantic_retriever import Encoder, Hit, MappingError, QueryError, Record, Scope
from semantic_retriever.adapters.passages import readable_hits
from semantic_retriever.errors import brief

from .nodes import to_node, to_record


@dataclass(frozen=True)
class Corpus:
    """`external` is the field that takes the caller's vectors; `encoder` makes the missing ones."""

    scope: Scope
    field: str
    external: str | None
    encoder: Encoder | None

    @classmethod
    def of(cls, scope: Scope, field: str | None, encoder: Encoder | None) -> Self:
        models = scope.semantic_fields
        field = next(iter(models), None) if field is None else field
        if field is None or field not in models:
            raise MappingError(
                f"'content_field' must be one of {brief(list(models))}, not {brief(field)}."
            )
        external = next((path for path, model in models.items() if model == "external"), None)
        if encoder is not None and external is None and encoder not in scope.encoders.values():
            raise MappingError(
                "This index embeds with its own model, so another would go unused. "
                "Leave it out, or declare the model_id 'external'."
            )
        return cls(scope, field, external, encoder)

    def nodes(self, stored: Iterable[Record | Hit]) -> list[BaseNode]:
        return [to_node(one, self.field) for one in stored]

    def records(self, nodes: Sequence[BaseNode]) -> list[Record]:
        records = [to_record(node, self.field) for node in nodes]
        if self.external is None:
            if any(node.embedding for node in nodes):
                warnings.warn(
                    "The nodes' embeddings are not used, because this index embeds with its own "
                    "model. Use store.as_index() or DeferredEmbedding() to save that work, or "
                    "the model_id 'external' to keep your vectors.",
                    stacklevel=3,
                )
            return records
        texts = [node.get_content(MetadataMode.NONE) for node in nodes if not node.embedding]
        made = iter(self.encoder.embed_documents(texts) if self.encoder and texts else ())
        vectors = [node.embedding or next(made, None) for node in nodes]
        return [replace(one, vector=vector) for one, vector in zip(records, vectors, strict=True)]

    def narrow(self, *, filter: Any) -> Self:
        return replace(self, scope=self.scope.narrow(filter=filter))

    def search(self, query: str | None, k: int, *, vector: Any = None, **options: Any) -> list[Hit]:
        if options.get("mode") == "keyword" or (vector is not None and not len(vector)):
            vector = None
        if isinstance(query, str) and query.strip():
            if not self._searches_external(**options):
                vector = None  # It may be another model's, and the field can embed the text.
            elif vector is None and self.encoder is not None:
                vector = self.encoder.embed_query(query)
            elif vector is None:
                raise QueryError(
                    f"Field {brief(self.external)} is external, so the query needs a vector. "
                    "Pass its model as embedding= to the store, or as embed_model= to as_index() "
                    "or as_retriever(), or search by keyword."
                )
        search = partial(self.scope.search, query, vector=vector, **options)
        return readable_hits(search, k, self.field)

    def _searches_external(self, mode: Any = None, fields: Any = None, **_: Any) -> bool:
        if self.external is None or mode == "keyword":
            return False
        names = fields if isinstance(fields, list | tuple | set | dict) else [fields]
        return fields is None or self.external in (str(one).partition("^")[0] for one in names)
