"""The parts of an open index, which its scopes share."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from semantic_retriever.access import TENANT_NEEDED, Access
from semantic_retriever.encoders.model import Model
from semantic_retriever.encoders.registry import Models
from semantic_retriever.errors import ScopeError
from semantic_retriever.storage.catalog import Layer
from semantic_retriever.storage.chroma.mirror import Mirror
from semantic_retriever.storage.ledger import Ledger, Reader
from semantic_retriever.storage.side_index.view import SideIndex, View


@dataclass(frozen=True, repr=False)
class Engine:
    ledger: Ledger
    mirror: Mirror
    side_index: SideIndex
    models: Models

    def model(self, layer: Layer) -> Model | None:
        """What embeds a layer's passages. Plain text and external fields have nothing."""
        semantic = layer.field.semantic
        if semantic is None or layer.card is None or semantic.external:
            return None
        return self.models.get(semantic.model_id, layer.card)

    @contextmanager
    def view(self, access: Access) -> Iterator[View]:
        with self.side_index.snapshot(access.tenant) as view:
            require_tenant(view.reader, access)
            yield view


def require_tenant(reader: Reader, access: Access) -> None:
    if access.implicit and reader.has_tenant_besides(access.tenant):
        raise ScopeError(f"This scope cannot be used: {TENANT_NEEDED}.")
