"""One round of adding new passages to a field's collections, under the lock on Chroma.

A tenant lies in one collection, and collections only grow: a search ignores the records of deleted
documents. A round records what it is about to send, sends it, and records that it is there. Records
never change and their ids are never reused, so an unfinished round can be repeated.
"""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Protocol, TypeVar

from semantic_retriever.chroma.client import PREFIX, Records, records_of
from semantic_retriever.chroma.folder import Folder
from semantic_retriever.chroma.server import Server
from semantic_retriever.documents import Json
from semantic_retriever.ledger import Reader
from semantic_retriever.ledger.placements import Placement, Placements, Totals
from semantic_retriever.schema.catalog import Catalog, IndexedField, new_token
from semantic_retriever.schema.fields import DenseConfig

T = TypeVar("T")

#: Records a round. Closing an index waits for the round that is under way.
ROUND = 2000
#: A tenant of this many passages gets a collection of its own, which needs no `where` for it.
LARGE_TENANT = 2000
#: Smaller tenants share collections of about this size, which bounds the cost of a `where`.
SHARED = 10_000
#: From this many passages on, a graph is built with more care. With the usual options, a search of
#: a million clustered vectors often stays in the wrong cluster, and finds only 0.94 of the top 10.
HUGE_TENANT = 100_000
_HUGE_OPTIONS = {"m": 48, "ef_construction": 256}
_SPACES = {"cosinesimil": "cosine", "l2": "l2", "innerproduct": "ip"}


class Transactions(Protocol):
    def read(self, work: Callable[[Reader], T]) -> T: ...

    def write(self, work: Callable[[Placements], object]) -> None: ...


class _Step(NamedTuple):
    """A tenant's next records, and its placement before and after they are added."""

    before: Placement
    after: Placement
    records: Records


def prefix_of(catalog: Catalog) -> str:
    return f"{PREFIX}{catalog.index_id}-"


def is_own(collection: str) -> bool:
    return "-shared-" not in collection


def today() -> int:
    return int(time.time() // 86_400)


def fill_round(ledger: Transactions, store: Folder | Server, field: IndexedField) -> bool:
    """Returns whether another round is needed for what had been written before this one."""
    catalog, totals, steps, unfinished = ledger.read(partial(_plan, store.name, field))
    by_collection = defaultdict(list)
    for step in steps:
        by_collection[step.after.collection].append(step)
    for name, steps in by_collection.items():
        if name not in totals:
            store.ask("create", name, _hnsw(catalog, field, name))
        elif _is_worn(name, totals[name], steps):
            ledger.write(partial(Placements.forget, collections=[name]))
            store.ask("drop", name)
            unfinished = True
            continue
        if sending := [step for step in steps if step.records.ids]:
            # Erasure must know of records that arrived although this round never ended.
            claims = [step.before._replace(sent=step.after.sent) for step in sending]
            ledger.write(partial(Placements.save, placements=claims))
            store.ask("add", name, [step.records for step in sending])
        ledger.write(partial(Placements.save, placements=[step.after for step in steps]))
    return unfinished


def next_records(
    key: int, field: IndexedField, after: int, upto: int, reader: Reader
) -> tuple[Records, int]:
    """About a round's worth from a range of serials, and where they leave off."""
    vectors, end = reader.placements.vectors(key, field.id, after, upto, ROUND)
    return records_of(key, vectors, field.dimension), end


def _plan(
    store: str, field: IndexedField, reader: Reader
) -> tuple[Catalog, dict[str, Totals], list[_Step], bool]:
    placements, catalog = reader.placements, reader.catalog
    totals, steps, room = placements.collections(), [], ROUND
    ours = {name: each for name, each in totals.items() if each[:2] == (store, field.id)}
    shared = Counter({name: each.sent for name, each in ours.items() if not is_own(name)})
    for tenant in placements.lagging(store, field.id, ROUND):
        before = placements.of(store, field.id, tenant.key)
        records, upto = next_records(tenant.key, field, before.upto, tenant.version, reader)
        count, live = len(records.ids), before.live
        sent = before.sent + count
        # Counting reads every row, so it is done only when a tenant has changed by about a fifth.
        if _magnitudes(sent, tenant.size) != _magnitudes(before.sent, before.size):
            live = placements.count_live(before)
        if not (name := before.collection):
            passages = placements.count_live(before._replace(upto=tenant.version))
            if (size := max(tenant.size, passages)) >= LARGE_TENANT:
                kind = "huge" if size >= HUGE_TENANT else "own"
                name = f"{prefix_of(catalog)}{kind}-{new_token()}"
            else:
                fitting = (name for name, size in shared.items() if size + count <= SHARED)
                name = next(fitting, None) or f"{prefix_of(catalog)}shared-{new_token()}"
                shared[name] += count
        before = before._replace(collection=name, day=today())
        after = before._replace(upto=upto, sent=sent, live=live + count, size=tenant.size)
        steps.append(_Step(before, after, records))
        if (room := room - max(1, count)) <= 0 or upto < tenant.version:
            return catalog, totals, steps, True
    return catalog, totals, steps, False


def _magnitudes(*numbers: int) -> list[int]:
    return [int(4 * math.log2(number + 1)) for number in numbers]


def _is_worn(name: str, totals: Totals, steps: list[_Step]) -> bool:
    """Whether a collection has to be built again: much of it is dead, or it has been outgrown."""
    sent = totals.sent + sum(step.after.sent - step.before.sent for step in steps)
    live = totals.live + sum(step.after.live - step.before.live for step in steps)
    largest = max(max(step.after.size, step.after.live) for step in steps)
    if is_own(name):
        outgrown = largest >= HUGE_TENANT and "-huge-" not in name
    else:
        outgrown = largest >= LARGE_TENANT or sent > 2 * SHARED
    return outgrown or sent - live > max(ROUND, sent // 3)


def _hnsw(catalog: Catalog, field: IndexedField, name: str) -> Json:
    assert field.fingerprint and field.semantic
    given = (field.semantic.dense_embedding_config or DenseConfig()).method.parameters
    if huge := "-huge-" in name:
        given = given.model_copy(update=_HUGE_OPTIONS | given.model_dump(exclude_unset=True))
    return {
        "space": _SPACES[field.fingerprint.space],
        "max_neighbors": given.m,
        "ef_construction": given.ef_construction,
        "ef_search": given.ef_search or catalog.settings.ef_search,
        # Saving a graph takes time in its size, and what is not saved is added again at each start.
        "sync_threshold": 10_000 if huge else 1000,
    }
