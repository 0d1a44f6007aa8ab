"""Applying the ledger's changes to one collection."""

from collections.abc import Iterable

import numpy as np
from pydantic_core import from_json

from semantic_retriever.filters.where import chroma_metadata
from semantic_retriever.storage.catalog import Layer
from semantic_retriever.storage.chroma.client import Collection, Entry, record_id
from semantic_retriever.storage.ledger import Ledger, Reader
from semantic_retriever.storage.rows import Cursor, Tombstone

_ROUND = 2000


def replay_round(
    ledger: Ledger, collection: Collection, layer: Layer, keys: list[int] | None
) -> int | None:
    """Apply one batch for these tenants, or all. Returns its size; None if nothing was behind.

    Records never change and their ids are never reused, so a batch can safely be applied
    twice, by a retry or by two processes at once.
    """
    entries: list[Entry] = []
    deleted: list[str] = []
    moves: list[tuple[int, int, Cursor, Cursor]] = []
    stale: list[int] = []
    with ledger.read() as reader:
        if layer.id not in reader.catalog.layer_ids.values():
            return None
        for tenant, cursor in reader.lagging(collection.identity, keys):
            after = cursor.added
            if 0 < cursor.removed < tenant.horizon:  # Tombstones that it needs are gone.
                stale.append(tenant.key)
                after = 0
            deleted += _ids(tenant.key, reader.tombstones(tenant.key, cursor.removed))
            stopped_at = _collect(reader, tenant.key, layer, after, entries)
            moved = Cursor(stopped_at or tenant.version, tenant.version)
            moves.append((tenant.key, tenant.version, cursor, moved))
            if stopped_at:
                break
    if not moves:
        return None
    for key in stale:
        collection.clear({"tenant": str(key)})
    collection.delete(deleted)
    collection.add(entries)
    with ledger.write() as writer:
        # A process that overtook us may have applied a delete just before we added its record.
        resurrected = [
            name
            for key, version, cursor, moved in sorted(moves)
            if not writer.move_cursor(collection.identity, key, cursor, moved)
            for name in _ids(key, writer.tombstones(key, version))
        ]
    collection.delete(resurrected)
    return len(entries)


def _collect(
    reader: Reader, key: int, layer: Layer, after: int, entries: list[Entry]
) -> int | None:
    """Add a tenant's later records. Returns the serial it stopped at, if the round filled up."""
    assert layer.card
    rows = reader.vectors_after(key, layer.id, after, _ROUND)
    for seen, (serial, source, vectors) in enumerate(rows, 1):
        if vectors:
            metadata = chroma_metadata(key, from_json(source))
            matrix = np.frombuffer(vectors, "<f4").reshape(-1, layer.card.dimension or 1)
            entries += [Entry(record_id(key, serial, n), v, metadata) for n, v in enumerate(matrix)]
        if max(seen, len(entries)) >= _ROUND:
            return int(serial)
    return None


def _ids(key: int, tombstones: Iterable[Tombstone]) -> list[str]:
    return [record_id(key, serial, n) for serial, size in tombstones for n in range(size)]
