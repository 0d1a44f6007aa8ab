"""Applying the ledger's changes to one collection."""

from collections.abc import Iterable

import numpy as np
from pydantic_core import from_json

from semantic_retriever.chroma.client import Collection, Entry, parse_record_id, record_id
from semantic_retriever.chroma.where import chroma_metadata
from semantic_retriever.ledger import Ledger, Reader
from semantic_retriever.ledger.rows import Cursor, Tenant, Tombstone
from semantic_retriever.schema.catalog import IndexedField

#: Large, because Chroma rewrites its whole id map after each call of 1,000 records or more.
ROUND = 5000


def replay_round(
    ledger: Ledger,
    generation: str,
    collection: Collection,
    layer: IndexedField,
    keys: list[int] | None,
    most: float,
) -> bool:
    """Apply one batch for these tenants, or all. Returns whether it was full.

    Records never change and their ids are never reused, so a batch can safely be applied
    twice, by a retry or by two processes at once.
    """
    entries: list[Entry] = []
    deleted: list[str] = []
    moves: list[tuple[int, int, Cursor, Cursor]] = []
    with ledger.read() as reader:
        catalog = reader.catalog
        if catalog.generation != generation or layer.id not in catalog.layer_ids.values():
            return False
        for tenant, cursor in reader.lagging(collection.identity, keys):
            if 0 < cursor.removed < tenant.horizon:  # Tombstones that it needs are gone.
                deleted += _outlived(reader, tenant, collection)
            deleted += _ids(tenant.key, reader.tombstones(tenant.key, cursor.removed))
            stopped_at = collect(
                reader, tenant.key, layer, cursor.added, entries, int(min(most, ROUND))
            )
            moved = Cursor(stopped_at or tenant.version, tenant.version)
            moves.append((tenant.key, tenant.version, cursor, moved))
            if stopped_at:
                break
    if not moves:
        return False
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
    return stopped_at is not None


def collect(
    reader: Reader,
    key: int,
    layer: IndexedField,
    after: int,
    entries: list[Entry],
    most: int = ROUND,
) -> int | None:
    """Add a tenant's later records. Returns the serial it stopped at, if the round filled up."""
    assert layer.fingerprint
    rows = reader.vectors_after(key, layer.id, after, most)
    for seen, (serial, source, vectors) in enumerate(rows, 1):
        if vectors:
            metadata = chroma_metadata(key, from_json(source))
            matrix = np.frombuffer(vectors, "<f4").reshape(-1, layer.fingerprint.dimension or 1)
            entries += [Entry(record_id(key, serial, n), v, metadata) for n, v in enumerate(matrix)]
        if max(seen, len(entries)) >= most:
            return int(serial)
    return None


def _outlived(reader: Reader, tenant: Tenant, collection: Collection) -> list[str]:
    """The tenant's records whose documents had been deleted by the time of this snapshot."""
    living = {serial for serial, _ in reader.ids_after(tenant.key, 0)}
    return [
        name
        for name in collection.ids({"tenant": str(tenant.key)})
        if (serial := parse_record_id(name)[1]) <= tenant.version and serial not in living
    ]


def _ids(key: int, tombstones: Iterable[Tombstone]) -> list[str]:
    return [record_id(key, serial, n) for serial, size in tombstones for n in range(size)]
