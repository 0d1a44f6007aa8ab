"""A scope as a framework's store sees it: one field is the content, and vectors may come along."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any, Self

from semantic_retriever.adapters.passages import readable
from semantic_retriever.documents import Hit, Record
from semantic_retriever.encoders.model import Encoder
from semantic_retriever.errors import DocumentError, MappingError, brief
from semantic_retriever.ingest.sync import SyncReport
from semantic_retriever.schema.catalog import IndexedField
from semantic_retriever.schema.validation import OwnVectors
from semantic_retriever.scope import Scope
from semantic_retriever.search.request import parse_request

_PLACE = attrgetter("tenant", "id", "field", "item", "start")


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
        catalog = scope.catalog
        semantic = catalog.mapping.semantic
        field = content_path(semantic, field)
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
    def own(self) -> Scope:
        """The scope without its shared tenants. Whatever decides on a write reads this."""
        return self.scope.within(self.scope.tenant)

    @property
    def sparse_fields(self) -> list[str]:
        """The paths of the fields with a learned sparse model."""
        fields = self.scope.catalog.fields.values()
        return [field.path for field in fields if field.fingerprint and not field.dense]

    def accepts(self, vector: Sequence[float]) -> bool:
        """Whether a vector that a framework made can be taken for one of `vector_field`."""
        if (field := self.vector_field) is None or field.fingerprint is None:
            return False
        return field.external or len(vector) == field.fingerprint.dimension

    @property
    def _embedding_scope(self) -> Scope:
        external = self.embedding is not None and self.vector_field and self.vector_field.external
        return self.scope.embedding_with(self.embedding) if external else self.scope  # type: ignore[arg-type]

    def upsert(
        self, records: Sequence[Record], *, batch_size: int | None = None, progress: bool = False
    ) -> list[str]:
        """Store records. A vector that comes with one must be one that `accepts` passed."""
        ready = list(map(self._ready, records))
        return self._embedding_scope.upsert(ready, batch_size=batch_size, progress=progress)

    def sync(
        self, documents: Any, convert: Callable[[Any], Record], filter: Any, progress: bool
    ) -> SyncReport:
        """`Scope.sync` of a framework's documents, each converted when it is needed."""
        ready = map(self._ready, map(convert, checked_iterable(documents)))
        return self._embedding_scope.sync(ready, filter=filter, progress=progress)

    def search(self, query: str | None, k: int, **options: Any) -> list[Hit]:
        """`Scope.search`, where each hit shows a different part of a document."""
        if callable(key := options.get("distinct")):
            options["distinct"] = lambda hit: key(readable(hit, self.field))
        elif (
            key is None and options.get("unit") == "passage" and len(self.scope.catalog.fields) > 1
        ):
            # A document's opening can come twice: as a passage, and in the place of a title.
            options["distinct"] = lambda hit: _PLACE(readable(hit, self.field))
        hits, field = self._embedding_scope.search(query, k, **options), self.vector_field
        # The search may be the first to learn that another process has changed the model.
        current = self.scope.catalog.fields
        if field and options.get("vector") is not None and current[field.path].id != field.id:
            raise MappingError(
                f"Field {brief(field.path)} has been given another model than the one that "
                "made the query's vector. Make the store again, with the new model."
            )
        return [readable(hit, self.field) for hit in hits]

    def listing(self, k: int, **options: Any) -> list[Record]:
        """What a search with no query gives: whole documents, by id or with `recency` by age."""
        request = parse_request("any query", k, **options)
        order = f"-{request.recency.key}" if request.recency else None
        page = {"offset": request.offset, "limit": request.k}
        return list(
            self.scope.scan(request.filter, order_by=order, group_by=request.group_by, **page)
        )

    def uses_vector(self, options: Mapping[str, Any]) -> bool:
        """Whether a search with these options has a dense leg on `vector_field`."""
        if self.vector_field is None or options.get("mode") == "keyword":
            return False
        path, fields = self.vector_field.path, options.get("fields")
        if isinstance(fields, Mapping):
            return bool(fields.get(path))
        names = fields if isinstance(fields, list | tuple | set) else [fields or path]
        return any(str(name).partition("^")[0] == path for name in names)

    def _ready(self, record: Record) -> Record:
        """A field's id changes with its model, so a vector cannot reach a later model's field."""
        if record.vector is None or (field := self.vector_field) is None or field.external:
            return record
        by_field: Any = OwnVectors({field.id: record.vector})
        return replace(record, vector=by_field)


def content_path(semantic: Collection[str], given: str | None) -> str:
    """The semantic field that holds a document's text: the given one, or the first."""
    path = next(iter(semantic), None) if given is None else given
    if not isinstance(path, str) or path not in semantic:
        raise MappingError(
            f"'content_field' must be a semantic field ({', '.join(semantic)}), not {brief(path)}."
        )
    return path


def checked_iterable(documents: Any) -> Iterable[Any]:
    """A sync would take an empty string or dict for no documents, and delete everything."""
    if isinstance(documents, str | bytes | Mapping) or not isinstance(documents, Iterable):
        raise DocumentError(f"sync() takes an iterable of documents, not {brief(documents)}.")
    return documents


def same_model(first: object, second: object) -> bool:
    try:
        return first is second or bool(first == second)
    except ValueError:  # A dataclass that holds arrays cannot be compared.
        return False
