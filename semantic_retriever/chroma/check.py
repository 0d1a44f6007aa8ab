"""Comparing Chroma's records with the ledger."""

import math
from collections import Counter
from functools import partial

import numpy as np

from semantic_retriever.chroma.client import Entry, parse_record_id
from semantic_retriever.chroma.follower import Follower
from semantic_retriever.chroma.replay import due_deletions, entries_of
from semantic_retriever.errors import brief
from semantic_retriever.ledger import Reader
from semantic_retriever.ledger.placements import Placement
from semantic_retriever.schema.catalog import IndexedField


def problems_of(follower: Follower, field: IndexedField) -> list[str]:
    faults: Counter[str] = Counter()
    for name, usage in follower.read(lambda reader: reader.placements.collections()).items():
        if (usage.store, usage.field) == (follower.collections.store(), field.id):
            faults += follower.alone(partial(_compare, follower, field, name))
    return [
        f"In Chroma, {count:,} records of {brief(field.path)} {what}. Run repair()."
        for what, count in faults.items()
    ]


def _compare(follower: Follower, field: IndexedField, name: str) -> Counter[str]:
    """Others may be writing to the ledger, but nobody changes the collection meanwhile."""
    faults: Counter[str] = Counter()
    placements = follower.read(lambda reader: reader.placements.within(name))
    strays = set(follower.collections.call(name, "ids")) if placements else set()
    for placement in placements:
        after = placement.start
        while page := follower.read(partial(_next_page, field, placement, after)):
            after, expected = page
            ids = [entry.id for entry in expected]
            found = {entry.id: entry for entry in follower.collections.call(name, "entries", ids)}
            faults["are missing"] += len(ids) - len(found)
            faults["are wrong"] += sum(_differ(e, found[e.id]) for e in expected if e.id in found)
            strays -= found.keys()
    for placement in placements:
        strays -= set(follower.read(partial(due_deletions, field=field, placement=placement)))
    faults["should not be there"] = sum(not _under_way(stray, placements) for stray in strays)
    if faults := +faults:
        follower.collections.distrust(name)
    return faults


def _next_page(
    field: IndexedField, placement: Placement, after: int, reader: Reader
) -> tuple[int, list[Entry]] | None:
    """The last serial of the next page of documents that Chroma should have, and their records."""
    refs = next(reader.pages_after(placement.tenant, after, placement.applied), None)
    return (refs[-1].serial, entries_of(reader, placement.tenant, field, refs)) if refs else None


def _under_way(record: str, placements: list[Placement]) -> bool:
    tenant, serial, _ = parse_record_id(record)
    return any(p.tenant == tenant and p.applied < serial <= p.claimed for p in placements)


def _differ(true: Entry, found: Entry) -> bool:
    """Chroma gives neither vectors nor numbers back bit for bit."""
    metadata = found.metadata or {}
    return not (
        np.linalg.norm(true.vector - found.vector) <= np.linalg.norm(true.vector) / 1000
        and metadata.keys() == true.metadata.keys()
        and all(
            math.isclose(value, metadata[key])
            if type(value) is type(metadata[key]) is float
            else value == metadata[key]
            for key, value in true.metadata.items()
        )
    )
