"""One round of bringing a field's collections up to date. Only one runs at a time for an index.

A round first records where its passages will go, then sends them, then records that they are
there. Records never change and their ids are never reused, so an unfinished round can be repeated.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from semantic_retriever.chroma.client import Entry, record_id
from semantic_retriever.chroma.collections import PREFIX, Collections
from semantic_retriever.chroma.where import chroma_metadata
from semantic_retriever.documents import Json
from semantic_retriever.ledger import Reader, Writer
from semantic_retriever.ledger.placements import Placement
from semantic_retriever.ledger.rows import DocumentRef, Tenant
from semantic_retriever.schema.catalog import Catalog, IndexedField, new_token
from semantic_retriever.schema.fields import DenseConfig

T = TypeVar("T")

#: Records a round. Closing an index waits for the round that is under way.
ROUND = 2000
#: A tenant of this many passages gets collections of its own, which need no `where` for it.
LARGE_TENANT = 2000
#: Adding to a graph slows as it grows, and a `where` costs time in the size of its collection.
CAPACITY = {"own": 50_000, "shared": 10_000}
_SPACES = {"cosinesimil": "cosine", "l2": "l2", "innerproduct": "ip"}


class Transactions(Protocol):
    def read(self, work: Callable[[Reader], T]) -> T: ...

    def write(self, work: Callable[[Writer], T]) -> T: ...


class _Task(NamedTuple):
    """A placement to bring up to date. Chroma can have none of its serials beyond `reach`."""

    tenant: Tenant
    placement: Placement
    reach: int


class _Changes(NamedTuple):
    deleted: list[str]
    added: list[Entry]
    placements: list[Placement]


def prefix_of(catalog: Catalog) -> str:
    return f"{PREFIX}{catalog.index_id}-"


def is_own(collection: str) -> bool:
    return "-own-" in collection


def replay_round(ledger: Transactions, collections: Collections, field: IndexedField) -> bool:
    """Returns whether another round is needed for what had been written before this one."""
    store = collections.store()
    lagging = ledger.read(lambda reader: reader.placements.lagging(store, field.id))
    if not lagging:
        return False
    plan = ledger.write(lambda writer: _Plan(writer, store, field, lagging))
    for name, tasks in plan.tasks.items():
        changes = ledger.read(partial(_changes, field, tasks))
        usage = plan.usage.get(name)
        if usage is None:
            collections.create(name, plan.hnsw)
        # Chroma never reuses the space of a deleted record, so a collection of them is replaced.
        worn = usage and usage.removed + len(changes.deleted) > max(ROUND, usage.added // 2)
        if worn or len(changes.placements) < len(tasks):
            ledger.write(partial(forget, [name]))
            collections.drop(name)
            plan.unfinished = True
            continue
        if changes.deleted or changes.added:
            collections.call(name, "apply", changes.deleted, changes.added)
        ledger.write(partial(_advance, changes.placements))
    return plan.unfinished


def forget(collections: list[str], writer: Writer) -> None:
    writer.placements.forget(collections)


def _advance(placements: list[Placement], writer: Writer) -> None:
    writer.placements.advance(placements)


class _Plan:
    """Claims a round's worth of passages. `tasks` are by collection."""

    def __init__(self, writer: Writer, store: str, field: IndexedField, lagging: list[Tenant]):
        self.tasks: defaultdict[str, list[_Task]] = defaultdict(list)
        self.usage = writer.placements.collections()
        self.hnsw = _hnsw(writer.catalog, field)
        self.unfinished = False
        self._writer, self._store, self._field = writer, store, field
        self._room = ROUND
        self._sizes = Counter(
            {name: use.added for name, use in self.usage.items() if use[:2] == (store, field.id)}
        )
        for seen in lagging:
            if self._room <= 0:
                self.unfinished = True
                break
            if (tenant := writer.tenant(seen.name)).key == seen.key:
                self._add(tenant)

    def _add(self, tenant: Tenant) -> None:
        placements = self._writer.placements.of(self._store, self._field.id, tenant.key)
        tasks = {p.start: _Task(tenant, p, p.claimed) for p in placements}
        gaps = list(_gaps(placements, tenant.version)) if tenant.size else []
        if any(p.applied < p.claimed for p in placements):
            self._room, self.unfinished = 0, True
        elif gaps:
            claim = self._claim(tenant, placements, *gaps[0])
            self._writer.placements.save([claim])
            tasks[claim.start] = _Task(tenant, claim, claim.applied)
            self.unfinished |= len(gaps) > 1 or claim.claimed < gaps[0][1]
        self._room -= 1
        for task in tasks.values():
            placement = task.placement
            if placement.applied < placement.claimed or placement.version < tenant.version:
                self.tasks[placement.collection].append(task)

    def _claim(
        self, tenant: Tenant, placements: list[Placement], start: int, end: int
    ) -> Placement:
        count = 0
        sizes = self._writer.sizes(tenant.key, self._field.id, start, end, self._room)
        for seen, (serial, size) in enumerate(sizes, 1):
            count += size
            if max(seen, count) >= self._room:
                end = serial
                break
        self._room -= count
        own = [p.collection for p in placements if is_own(p.collection)]
        large = own or max(tenant.size, count + sum(p.added for p in placements)) >= LARGE_TENANT
        kind = "own" if large else "shared"
        before = next((p for p in placements if p.claimed == start), None)
        options = own if large else [name for name in self._sizes if not is_own(name)]
        fitting = [name for name in options if self._sizes[name] + count <= CAPACITY[kind]]
        if before and (before.collection in fitting or not count):
            claim = before._replace(claimed=end)
        else:
            name = (
                fitting[0] if fitting else f"{prefix_of(self._writer.catalog)}{kind}-{new_token()}"
            )
            place = self._store, self._field.id, tenant.key
            claim = Placement(*place, start, start, end, tenant.version, name)
        self._sizes[claim.collection] += count
        return claim


def _gaps(placements: list[Placement], version: int) -> Iterator[tuple[int, int]]:
    """The ranges of serials that belong in no collection yet."""
    starts, ends = [0, *(p.claimed for p in placements)], [*(p.start for p in placements), version]
    return ((start, end) for start, end in zip(starts, ends, strict=True) if start < end)


def _changes(field: IndexedField, tasks: list[_Task], reader: Reader) -> _Changes:
    """Leaves out a placement whose tenant has gone, or no longer has the tombstones it needs."""
    changes = _Changes([], [], [])
    for seen, placement, reach in tasks:
        tenant = reader.tenant(seen.name)
        if tenant.key != seen.key or placement.version < tenant.horizon:
            continue
        deleted = due_deletions(reader, field, placement._replace(claimed=reach))
        added = [
            entry
            for refs in reader.pages_after(tenant.key, placement.applied, placement.claimed)
            for entry in entries_of(reader, tenant.key, field, refs)
        ]
        changes.deleted.extend(deleted)
        changes.added.extend(added)
        changes.placements.append(
            placement._replace(
                applied=placement.claimed,
                version=tenant.version,
                added=placement.added + len(added),
                removed=placement.removed + len(deleted),
            )
        )
    return changes


def due_deletions(reader: Reader, field: IndexedField, placement: Placement) -> list[str]:
    return [
        record_id(placement.tenant, serial, ordinal)
        for serial, size in reader.tombstone_sizes(placement.tenant, field.id, placement.version)
        if placement.start < serial <= placement.claimed
        for ordinal in range(size)
    ]


def entries_of(
    reader: Reader, key: int, field: IndexedField, refs: list[DocumentRef]
) -> list[Entry]:
    entries = []
    stored = zip(reader.load(key, refs), reader.passages(key, field.id, refs), strict=True)
    for document, passages in stored:
        metadata = chroma_metadata(key, document.record().source)
        matrix = np.frombuffer(passages.vectors, "<f4").reshape(-1, field.dimension)
        for ordinal, vector in enumerate(matrix):
            entries.append(Entry(record_id(key, document.serial, ordinal), vector, metadata))
    return entries


def _hnsw(catalog: Catalog, field: IndexedField) -> Json:
    assert field.fingerprint and field.semantic
    given = (field.semantic.dense_embedding_config or DenseConfig()).method.parameters
    return {
        "space": _SPACES[field.fingerprint.space],
        "max_neighbors": given.m,
        "ef_construction": given.ef_construction,
        "ef_search": given.ef_search or catalog.settings.ef_search,
    }
