"""The parts of an open index, which its scopes share, and transactions that span them."""

import logging
from collections.abc import Callable, Collection
from contextlib import suppress
from copy import copy
from functools import partial
from typing import TypeVar

from semantic_retriever import tracing
from semantic_retriever.access import TENANT_NEEDED, Access
from semantic_retriever.chroma.follower import Follower
from semantic_retriever.documents import DEFAULT_TENANT
from semantic_retriever.encoders.model import Encoder, Model
from semantic_retriever.encoders.profiles import profile_of
from semantic_retriever.encoders.registry import Models
from semantic_retriever.errors import ScopeError, StorageError
from semantic_retriever.ledger import Ledger, Reader
from semantic_retriever.ledger.glance import Glance, NeedsTransaction
from semantic_retriever.ledger.rows import Tenant
from semantic_retriever.schema.catalog import Catalog, IndexedField
from semantic_retriever.schema.fields import EXTERNAL
from semantic_retriever.segments.store import (
    AFTER_BULK,
    FOR_A_SEARCH,
    ROUTINE,
    NeedsUpkeep,
    SegmentStore,
)
from semantic_retriever.segments.vectors import Damaged
from semantic_retriever.segments.view import View
from semantic_retriever.threads import turns

T = TypeVar("T")
_log = logging.getLogger(__name__)

_BULK = 1000


class Engine:
    def __init__(
        self, ledger: Ledger, segments: SegmentStore, follower: Follower, models: Models
    ) -> None:
        self.ledger, self.segments, self.follower, self.models = ledger, segments, follower, models
        self._until_reclaiming = 1
        #: A caller's model for the external field.
        self.external: Encoder | None = None
        self._original: Engine | None = None

    def with_external(self, encoder: Encoder) -> "Engine":
        other = copy(self)
        other.external, other._original = encoder, self  # The index closes once that is gone.
        return other

    def model(self, field: IndexedField) -> Model | None:
        """What embeds a field's passages. A plain text field has nothing."""
        if field.semantic is None or field.fingerprint is None:
            return None
        if not field.external:
            return self.models.get(field.semantic.model_id, field.fingerprint)
        own = self.external
        return None if own is None else Model(EXTERNAL, own, field.fingerprint, profile_of(own))

    def model_for(self, field: IndexedField, catalog: Catalog) -> Model | None:
        """What embeds queries for a field."""
        own = field.semantic and field.semantic.search_model_id
        return self.models.get(own, catalog.fingerprints[own]) if own else self.model(field)

    def view(self, access: Access, work: Callable[[View], T]) -> T:
        """Run `work` on what a scope sees at one version. It may be run more than once."""
        tended: set[str] = set()
        verified = False
        read = partial(self._read, access, work, tended)
        while True:
            try:
                # With a server, one thread can work while another waits for an answer.
                return read() if self.ledger.database.remote else turns.run(read)
            except NeedsUpkeep as need:
                tended.add(need.tenant.name)
                self.segments.upkeep(need.tenant, FOR_A_SEARCH)
            except Damaged:
                if verified:
                    raise StorageError(
                        "The segments disagree with the ledger. Run check()."
                    ) from None
                verified = True
                for part in (access, *access.shared):
                    self.segments.verify(self.ledger.read(partial(Reader.tenant, name=part.tenant)))

    def _read(self, access: Access, work: Callable[[View], T], tended: Collection[str]) -> T:
        """Where a transaction would be much of the cost, the last snapshot is tried without one."""
        ledger, catalog, cache = self.ledger, self.ledger.latest_catalog, self.segments.cache
        alone = not (access.shared or access.implicit)
        if alone and (snapshot := self.segments.latest_if_small(access.tenant, catalog)):
            glance = Glance(ledger.database, catalog, snapshot.tenant)
            with suppress(NeedsTransaction):
                return glance.run(lambda: work(View(glance, cache, [(access, snapshot)])))
        return ledger.read(lambda reader: work(self.view_in(reader, access, tended)))

    def view_in(self, reader: Reader, access: Access, tended: Collection[str]) -> View:
        """Of the `tended` tenants, whatever the files still lack is built in memory."""
        require_tenant(reader, access)
        snapshot = partial(self.segments.snapshot, reader)
        snapshots = [
            (part, snapshot(reader.tenant(part.tenant), in_memory=part.tenant in tended))
            for part in (access, *access.shared)
        ]
        return View(reader, self.segments.cache, snapshots)

    def note_write(self, tenant: Tenant, size: float) -> None:
        """After each commit. `size` counts ordinary documents, and a long one as several."""
        self.segments.note_write(tenant, size)
        self.follower.notify()

    def after_writes(self, tenants: Collection[str], documents: int) -> None:
        """The upkeep that follows writes. They are durable already, so it may fail quietly."""
        try:
            self.segments.settle(tenants, AFTER_BULK if documents >= _BULK else ROUTINE)
            self._until_reclaiming -= documents
            if self._until_reclaiming <= 0:
                self._until_reclaiming = _BULK
                self.ledger.reclaim(1.0)
            tracing.stage_done("upkeep")
        except StorageError as error:
            _log.warning("Upkeep has been put off: %s", error)


def require_tenant(reader: Reader, access: Access) -> None:
    implicit = access.implicit or (access.shared and any(other.implicit for other in access.shared))
    if implicit and reader.has_tenant_besides(DEFAULT_TENANT):
        raise ScopeError(f"This scope cannot be used: {TENANT_NEEDED}.")
