"""A scope as a framework's store sees it: one field is the content, and vectors may come along."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

from semantic_retriever.adapters.passages import readable_hits
from semantic_retriever.documents import Hit, Record, strings_at
from semantic_retriever.encoders.model import Encoder
from semantic_retriever.errors import DocumentError, MappingError, QueryError, brief
from semantic_retriever.schema.catalog import IndexedField
from semantic_retriever.schema.mapping import FieldMapping
from semantic_retriever.schema.validation import OwnVectors
from semantic_retriever.scope import Scope

_BATCH_SIZE = 1000


@dataclass(frozen=True)
class Binding:
    """Make one for each call, because `update_mapping` can give a field another model.

    A store's `embedding` is the model of the "external" field, or else one that the index was
    given. Any other would go unused, and is refused.
    """

    scope: Scope
    #: The path of the field that holds a document's text.
    field: str
    embedding: Encoder | None
    #: The field that takes the caller's vectors: the external one, or the content field where
    #: `embedding` is its model. No other field's model is known to be the caller's.
    vector_field: IndexedField | None

    @classmethod
    def of(cls, scope: Scope, field: str | None, embedding: Encoder | None) -> Self:
        catalog = scope._catalog
        semantic = catalog.mapping.semantic
        field = next(iter(semantic), None) if field is None else field
        if not isinstance(field, str) or field not in semantic:
            raise MappingError(
                f"'content_field' must be a semantic field ({', '.join(semantic)}), "
                f"not {brief(field)}."
            )
        external, content = catalog.external, catalog.fields[field]
        if embedding is None or content.external:
            return cls(scope, field, embedding, external)
        paths = [path for path, own in scope.encoders.items() if same_model(own, embedding)]
        if external:
            return cls(scope, field, None if paths else embedding, external)
        if not paths:
            raise MappingError(
                f"Field {brief(field)} embeds with its own model, "
                f"{brief(semantic[field].model_id)}, so another would go unused. "
                "Leave it out, or declare the model_id 'external'."
            )
        # One vector cannot stand for declared chunks, nor answer for a second model.
        options = semantic[field]
        models = {semantic[path].model_id for path, other in catalog.fields.items() if other.dense}
        plain = models == {options.model_id} and not (options.chunking or options.search_model_id)
        return cls(scope, field, embedding, content if plain and field in paths else None)

    @property
    def declared(self) -> Mapping[str, FieldMapping]:
        """Every field of the mapping, by path."""
        return self.scope._catalog.mapping.fields

    @property
    def sparse_fields(self) -> list[str]:
        """The paths of the fields with a learned sparse model."""
        fields = self.scope._catalog.fields.values()
        return [field.path for field in fields if field.fingerprint and not field.dense]

    def accepts(self, vector: Sequence[float]) -> bool:
        """Whether a vector that a framework made can be taken for one of `vector_field`."""
        if (field := self.vector_field) is None or field.fingerprint is None:
            return False
        return field.external or len(vector) == field.fingerprint.dimension

    def upsert(
        self, records: Sequence[Record], *, batch_size: int | None = None, progress: bool = False
    ) -> list[str]:
        """Store records. A vector that comes with one must be one that `accepts` passed."""
        field = self.vector_field
        ready: Iterable[Record] = records
        if field and not field.external:
            ready = [_with_own_vector(record, field) for record in records]
        elif field and self.embedding is not None:
            ready = _embedded(records, field, self.embedding, batch_size or _BATCH_SIZE)
        return self.scope.upsert(ready, batch_size=batch_size, progress=progress)

    def search(self, query: str | None, k: int, **options: Any) -> list[Hit]:
        """`Scope.search`, with the query's vector made here if an external field needs one."""
        field = self.vector_field
        needs_vector = field and field.external and options.get("vector") is None
        if needs_vector and isinstance(query, str) and query.strip() and self.uses_vector(options):
            if self.embedding is None:
                raise QueryError(
                    "The searched field is external, so the query needs a vector. Pass its model "
                    "as embedding= to the store (or as embed_model= to LlamaIndex's as_index() or "
                    "as_retriever()), or search by keyword."
                )
            options["vector"] = self.embedding.embed_query(query)
        hits = readable_hits(partial(self.scope.search, query, **options), k, self.field)
        # The search may be the first to learn that another process has changed the model.
        current = self.scope._catalog.fields
        if field and options.get("vector") is not None and current[field.path].id != field.id:
            raise MappingError(
                f"Field {brief(field.path)} has been given another model than the one that made "
                "the query's vector. Make the store again, with the new model."
            )
        return hits

    def uses_vector(self, options: Mapping[str, Any]) -> bool:
        """Whether a search with these options has a dense leg on `vector_field`."""
        if self.vector_field is None or options.get("mode") == "keyword":
            return False
        path, fields = self.vector_field.path, options.get("fields")
        if isinstance(fields, Mapping):
            return bool(fields.get(path))
        names = fields if isinstance(fields, list | tuple | set) else [fields or path]
        return any(str(name).partition("^")[0] == path for name in names)


def same_model(first: object, second: object) -> bool:
    try:
        return first is second or bool(first == second)
    except ValueError:  # A dataclass that holds arrays cannot be compared.
        return False


def _with_own_vector(record: Record, field: IndexedField) -> Record:
    """The field's id changes with its model, so the vector cannot reach a later model's field."""
    by_field: Any = OwnVectors({field.id: record.vector})
    return record if record.vector is None else replace(record, vector=by_field)


def _embedded(
    records: Sequence[Record], field: IndexedField, encoder: Encoder, batch_size: int
) -> Iterator[Record]:
    """The records, with the vectors that they lack for an external field."""
    for start in range(0, len(records), batch_size):
        batch = list(records[start : start + batch_size])
        texts = {
            position: strings[0]
            for position, record in enumerate(batch)
            if record.vector is None
            and (strings := strings_at(record.source, field.path))
            and strings[0].strip()
        }
        vectors = encoder.embed_documents(list(texts.values())) if texts else []
        if len(vectors) != len(texts):
            raise DocumentError(f"The model gave {len(vectors)} vectors for {len(texts)} texts.")
        for position, vector in zip(texts, vectors, strict=True):
            batch[position] = replace(batch[position], vector=vector)
        yield from batch
