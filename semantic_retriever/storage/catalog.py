"""What an index knows about itself: its mapping, settings, models and layers."""

import secrets
from dataclasses import dataclass, field
from functools import cached_property

from pydantic import TypeAdapter

from semantic_retriever.documents import Json
from semantic_retriever.encoders.model import Card
from semantic_retriever.mapping.declaration import Declaration, Declared
from semantic_retriever.mapping.fields import TEXT_TYPES
from semantic_retriever.mapping.settings import Settings, parse_settings


def new_token() -> str:
    return secrets.token_hex(8)


@dataclass(frozen=True)
class Layer:
    """The passages of one searchable field, made with one model. A new model is a new layer."""

    id: int
    field: Declared
    card: Card | None

    @property
    def path(self) -> str:
        return self.field.path

    @property
    def dense(self) -> bool:
        return self.card is not None and not self.card.sparse

    @property
    def external(self) -> bool:
        return self.field.semantic is not None and self.field.semantic.external

    @property
    def analyzer(self) -> str | None:
        """None for a field that takes no part in keyword search."""
        options = self.field.options
        if not options.index or options.value_type in ("token_count", "binary"):
            return None
        return (options.analyzer or "default") if options.value_type in TEXT_TYPES else "keyword"


@dataclass(frozen=True)
class Catalog:
    """`revision` changes with anything in here, and `generation` when Chroma starts afresh."""

    mapping: dict[str, Json] = field(default_factory=dict)
    given_settings: Json = field(default_factory=dict)
    cards: dict[str, Card] = field(default_factory=dict)
    layer_ids: dict[str, int] = field(default_factory=dict)
    index_id: str = field(default_factory=new_token)
    generation: str = field(default_factory=new_token)
    revision: str = field(default_factory=new_token)

    @cached_property
    def declaration(self) -> Declaration:
        return Declaration(self.mapping)

    @cached_property
    def settings(self) -> Settings:
        return parse_settings(self.given_settings)

    @cached_property
    def layers(self) -> dict[str, Layer]:
        """By path, semantic fields first."""
        cards = {path: self.cards[one.model_id] for path, one in self.declaration.semantic.items()}
        fields = self.declaration.fields
        layers = [Layer(at, fields[path], cards.get(path)) for path, at in self.layer_ids.items()]
        return {layer.path: layer for layer in sorted(layers, key=lambda one: one.card is None)}

    @cached_property
    def cards_in_use(self) -> dict[str, Card]:
        """Without those of an unfinished update."""
        used = {name for field in self.declaration.semantic.values() for name in field.model_ids}
        return {name: card for name, card in self.cards.items() if name in used}

    @cached_property
    def external(self) -> Layer | None:
        return next((layer for layer in self.layers.values() if layer.external), None)

    def dump(self) -> bytes:
        return _JSON.dump_json(self)

    @staticmethod
    def load(stored: bytes) -> "Catalog":
        return _JSON.validate_json(stored)


_JSON = TypeAdapter(Catalog)
