"""The parts of an open index, which its scopes share."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from semantic_retriever.access import TENANT_NEEDED, Access
from semantic_retriever.chroma.mirror import Mirror
from semantic_retriever.encoders.model import Model
from semantic_retriever.encoders.registry import Models
from semantic_retriever.errors import ScopeError, StorageError
from semantic_retriever.ledger import Ledger, Reader
from semantic_retriever.schema.catalog import IndexedField
from semantic_retriever.segments.view import SideIndex, View

#: A larger write is likely to be followed by more writes, not by a search.
_SMALL_WRITE = 100


@dataclass(frozen=True, repr=False)
class Engine:
    ledger: Ledger
    mirror: Mirror
    side_index: SideIndex
    models: Models

    def model(self, layer: IndexedField) -> Model | None:
        """What embeds a layer's passages. Plain text and external fields have nothing."""
        semantic = layer.semantic
        if semantic is None or layer.fingerprint is None or semantic.external:
            return None
        return self.models.get(semantic.model_id, layer.fingerprint)

    def after_write(self, tenants: dict[int, str], passages: int) -> None:
        """Bring what is derived from the ledger up to date. Readers would manage without."""
        self.mirror.follow(list(tenants), passages)
        if passages <= _SMALL_WRITE:
            with suppress(StorageError):
                for name in tenants.values():
                    self.side_index.refresh(name)

    @contextmanager
    def view(self, access: Access) -> Iterator[View]:
        with self.side_index.snapshot(access.tenant) as view:
            require_tenant(view.reader, access)
            yield view


def require_tenant(reader: Reader, access: Access) -> None:
    if access.implicit and reader.has_tenant_besides(access.tenant):
        raise ScopeError(f"This scope cannot be used: {TENANT_NEEDED}.")
