"""Keeping Chroma in step with the ledger, and carrying on without it when it fails."""

import logging
import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from semantic_retriever.chroma.client import (
    ChromaUnavailable,
    Client,
    Collection,
    parse_record_id,
)
from semantic_retriever.chroma.hosts import Host, collection_prefix
from semantic_retriever.chroma.replay import ROUND, replay_round
from semantic_retriever.documents import Floats, Json
from semantic_retriever.errors import StorageError
from semantic_retriever.forks import ForkAware, abandon
from semantic_retriever.ledger import Ledger
from semantic_retriever.ledger.rows import Tenant
from semantic_retriever.schema.catalog import Catalog, IndexedField
from semantic_retriever.schema.fields import DenseConfig

_log = logging.getLogger(__name__)

#: How many records of a backlog one write or search applies, so that none stalls for long.
_BACKLOG_SHARE = 2000
_SWEEP_SECONDS = 2.0
_LONGEST_PAUSE = 30.0
#: A write waits no longer for its turn, say behind a repair. The next one applies its changes.
_TURN_SECONDS = 1.0


class Neighbours(NamedTuple):
    """Chroma's answer, as (serial, ordinal), and the documents it cannot vouch for."""

    found: list[tuple[int, int]]
    exhausted: bool
    applied: int
    deleted_since: list[int]


class Mirror(ForkAware):
    def __init__(self, ledger: Ledger, host: Host) -> None:
        super().__init__()
        self._ledger = ledger
        self._host = host
        self._client: Client | None = None
        self._closed = False
        self.after_fork()

    def after_fork(self) -> None:
        if self._client:
            abandon(self._client)
        self._lock = threading.RLock()
        self._client = None
        self._generation = ""
        self._collections: dict[int, Collection] = {}
        self._next_sweep = self._paused_until = self._pause = 0.0

    def check_pairing(self) -> None:
        with self._tolerating_failure(ChromaUnavailable):
            self._host.check_pairing(self._ledger)

    def follow(self, keys: list[int], written: int, wait: float = _TURN_SECONDS) -> None:
        """After a write: apply it and a share of any backlog. A failure here fails no write."""
        with self._turn(wait) as ours, self._tolerating_failure(StorageError, OSError):
            if ours and time.monotonic() >= self._paused_until:
                self._replay(keys, written + _BACKLOG_SHARE)
                if time.monotonic() >= self._next_sweep and self._replay(None, _BACKLOG_SHARE):
                    self._next_sweep = time.monotonic() + _SWEEP_SECONDS
                self._pause = 0.0

    @contextmanager
    def caught_up(self) -> Iterator[dict[int, Collection] | None]:
        """Apply everything, and hold still. Gives the collections by layer, if they are ours."""
        with self._lock:
            try:
                if not self._tries_catching_up():  # The connection may predate a restart.
                    self._disconnect(sound=False)
                    self._catch_up()
                yield self._collections if self._client else None
            except (OSError, StorageError) as error:
                self._disconnect(sound=False)
                if isinstance(error, OSError):
                    raise ChromaUnavailable(f"Chroma's folder cannot be used: {error}.") from error
                raise

    def nearest(
        self, layer: IndexedField, tenant: Tenant, vector: Floats, count: int, where: Json | None
    ) -> Neighbours | None:
        """None if Chroma cannot be asked now."""
        if time.monotonic() < self._paused_until:
            return None
        collection = None
        try:
            with self._ledger.read() as reader:
                catalog = reader.catalog
                collection = self._collections.get(layer.id)
                current = collection is not None and self._generation == catalog.generation
                lagging = collection and reader.lagging(collection.identity, [tenant.key])
            if lagging or not current:
                self.follow([tenant.key], 0, wait=0)
                if collection := self._collections.get(layer.id):
                    with self._ledger.read() as reader:
                        lagging = reader.lagging(collection.identity, [tenant.key])
            if collection is None:
                return None
            names = collection.nearest(vector, count, where)
        except ChromaUnavailable as error:
            with self._turn(0) as ours:
                if ours and collection is self._collections.get(layer.id):
                    self._fail(error)
            return None
        # Chroma may already have dropped documents that the caller's snapshot still has.
        with self._ledger.read() as reader:
            if reader.catalog.generation != catalog.generation:  # A repair may be emptying it.
                return None
            deleted = [one.serial for one in reader.tombstones(tenant.key, tenant.version)]
        found = [one[1:] for one in map(parse_record_id, names) if one[0] == tenant.key]
        applied = lagging[0][1].added if lagging else tenant.version
        return Neighbours(found, len(names) < count, applied, deleted)

    def drop_collections(self) -> None:
        """For a temporary index, whose collections nobody could use again."""
        with self._lock, self._tolerating_failure(StorageError):
            if self._client and not self._client.embedded:
                prefix = collection_prefix(self._ledger.latest_catalog)
                for layer_id in self._collections:
                    self._client.drop(f"{prefix}{layer_id:x}")

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._disconnect(sound=True)

    def _tries_catching_up(self) -> bool:
        with suppress(ChromaUnavailable):
            self._catch_up()
            return True
        return False

    def _catch_up(self) -> None:
        self._replay(None, math.inf)
        self._host.discard_old(self._ledger, self._client)
        self._paused_until = self._pause = 0.0

    def _replay(self, keys: list[int] | None, most: float) -> bool:
        """Returns whether it got to the end. What others write meanwhile is not chased."""
        catalog = self._ledger.catalog()
        ledger, generation, finished = self._ledger, catalog.generation, True
        for layer in catalog.fields.values():
            if layer.dense and (collection := self._collection(catalog, layer)):
                left = most
                while left > 0 and replay_round(ledger, generation, collection, layer, keys, left):
                    left -= ROUND
                finished = finished and left > 0
        if self._client:
            self._host.wipe_slack()
        # After someone else's repair, whatever was just written to the old store has to go too.
        if self._client and ledger.latest_catalog.generation != generation:
            return self._replay(keys, most)
        return finished

    def _collection(self, catalog: Catalog, layer: IndexedField) -> Collection | None:
        if self._generation != catalog.generation:
            self._disconnect(sound=True)
        if self._client is None:
            self._client = None if self._closed else self._host.connect(catalog)
            if self._client is None:
                return None
            self._generation = catalog.generation
            if self._client.embedded:
                self._host.discard_old(self._ledger, self._client)
        if layer.id not in self._collections:
            assert layer.fingerprint and layer.semantic
            given = (layer.semantic.dense_embedding_config or DenseConfig()).method.parameters
            hnsw = {
                "max_neighbors": given.m,
                "ef_construction": given.ef_construction,
                "ef_search": given.ef_search or catalog.settings.ef_search,
            }
            name = f"{collection_prefix(catalog)}{layer.id:x}"
            collection = self._client.collection(name, layer.fingerprint.space, hnsw)
            if self._client.embedded:
                collection.count()  # Loading writes files, and that must precede their wiping.
            self._collections[layer.id] = collection
        return self._collections[layer.id]

    @contextmanager
    def _turn(self, wait: float) -> Iterator[bool]:
        lock = self._lock
        ours = lock.acquire(timeout=wait)
        try:
            yield ours
        finally:
            if ours:
                lock.release()

    @contextmanager
    def _tolerating_failure(self, *kinds: type[Exception]) -> Iterator[None]:
        try:
            yield
        except kinds as error:
            self._fail(error)

    def _fail(self, error: Exception) -> None:
        with self._lock:
            self._pause = min(_LONGEST_PAUSE, max(0.5, 2 * self._pause))
            self._paused_until = time.monotonic() + self._pause
            _log.warning("%s Searches stay exact; next try in %.1f s.", error, self._pause)
            # The ledger's failure counts too: on a full disk, Chroma may have failed silently.
            self._disconnect(sound=False)

    def _disconnect(self, *, sound: bool) -> None:
        client, self._client, self._collections = self._client, None, {}
        if client:
            with suppress(OSError):  # Without its seal the store is rebuilt, and that is all.
                self._host.disconnect(client, sound=sound)
