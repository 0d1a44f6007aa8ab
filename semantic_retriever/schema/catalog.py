"""What an index knows about itself: its mapping, settings, models and indexed fields."""

import secrets
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from pydantic import TypeAdapter

from semantic_retriever.documents import Json
from semantic_retriever.encoders.model import ModelFingerprint
from semantic_retriever.schema.fields import TEXT_TYPES
from semantic_retriever.schema.mapping import FieldMapping, Mapping
from semantic_retriever.schema.settings import Settings, parse_settings


def new_token() -> str:
    return secrets.token_hex(8)


@dataclass(frozen=True)
class IndexedField(FieldMapping):
    """A searchable field, with the model that embeds it. Under a new model it gets a new `id`."""

    id: int
    fingerprint: ModelFingerprint | None

    @cached_property
    def dense(self) -> bool:
        return self.fingerprint is not None and not self.fingerprint.sparse

    @property
    def dimension(self) -> int:
        """An external field learns its dimension from its first vector."""
        return (self.fingerprint and self.fingerprint.dimension) or 1

    @cached_property
    def external(self) -> bool:
        return self.semantic is not None and self.semantic.external

    @cached_property
    def analyzer(self) -> str | None:
        """None for a field that takes no part in keyword search."""
        options = self.options
        if not options.index or options.value_type in ("token_count", "binary"):
            return None
        return (options.analyzer or "default") if options.value_type in TEXT_TYPES else "keyword"


class Title(NamedTuple):
    """The keys that hold documents' titles, and the path of the field they are searched with."""

    keys: tuple[str, ...]
    of: str

    def text(self, source: Json) -> str:
        """A title counts for each passage of its document, so only its beginning is searched."""
        return " . ".join([it[:500] for it in map(source.get, self.keys) if type(it) is str])


@dataclass(frozen=True)
class Catalog:
    """`written` is the mapping as it was given. `revision` changes with anything in here.

    `upcoming` is the catalog that `update_mapping` is about to switch to, if writes have to
    embed for that as well. `begun` has, by field id, the path of each stored text that it has
    begun to embed as a new field. `era` rises when a name is no longer searched. Its text can
    then be edited, so segments of an earlier era are not used if the name is searched again.
    """

    written: dict[str, Json] = field(default_factory=dict)
    given_settings: Json = field(default_factory=dict)
    fingerprints: dict[str, ModelFingerprint] = field(default_factory=dict)
    field_ids: dict[str, int] = field(default_factory=dict)
    index_id: str = field(default_factory=new_token)
    revision: str = field(default_factory=new_token)
    upcoming: "Catalog | None" = None
    begun: dict[int, str] = field(default_factory=dict)
    era: int = 0

    @cached_property
    def mapping(self) -> Mapping:
        return Mapping(self.written)

    @cached_property
    def settings(self) -> Settings:
        return parse_settings(self.given_settings)

    @cached_property
    def fields(self) -> dict[str, IndexedField]:
        """The searchable fields by path, semantic ones first."""
        indexed = []
        for path, field_id in self.field_ids.items():
            declared = self.mapping.fields[path]
            model = self.fingerprints[declared.semantic.model_id] if declared.semantic else None
            indexed.append(
                IndexedField(path, declared.source_path, declared.options, field_id, model)
            )
        indexed.sort(key=lambda field: field.fingerprint is None)
        return {field.path: field for field in indexed}

    @cached_property
    def searched_names(self) -> set[str]:
        """The top-level names under which searched text lies."""
        names = {field.source_path.partition(".")[0] for field in self.fields.values()}
        return names.union(self.title.keys) if self.title else names

    @cached_property
    def title(self) -> Title | None:
        """A title that is a searched field of its own is left to that."""
        fields = self.fields.values()
        keys = sorted({*self.settings.title_fields} - {field.source_path for field in fields})
        first = next((f.path for f in fields if f.analyzer not in (None, "keyword")), None)
        return Title(tuple(keys), first) if keys and first else None

    @cached_property
    def embedded(self) -> dict[int, IndexedField]:
        """By id, the semantic fields for which a write makes passages."""
        own = {field.id: field for field in self.fields.values() if field.semantic}
        return own | self.upcoming.embedded | own if self.upcoming else own

    @cached_property
    def fingerprints_in_use(self) -> dict[str, ModelFingerprint]:
        """Without those of an unfinished update."""
        used = {name for field in self.mapping.semantic.values() for name in field.model_ids}
        return {name: model for name, model in self.fingerprints.items() if name in used}

    @cached_property
    def external(self) -> IndexedField | None:
        return next((field for field in self.fields.values() if field.external), None)

    def dump(self) -> bytes:
        return _JSON.dump_json(self)

    @staticmethod
    def load(stored: bytes) -> "Catalog":
        return _JSON.validate_json(stored)


_JSON = TypeAdapter(Catalog)
