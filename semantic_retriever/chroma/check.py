"""Comparing Chroma's records with the ledger."""

from collections import Counter
from functools import partial

from semantic_retriever.chroma.filling import next_records
from semantic_retriever.chroma.follower import Follower
from semantic_retriever.errors import brief
from semantic_retriever.schema.catalog import IndexedField


def problems_of(follower: Follower, field: IndexedField) -> list[str]:
    faults: Counter[str] = Counter()
    for name, usage in follower.usage().items():
        if usage[:2] == (follower.store.name, field.id):
            faults += follower.alone(partial(_compare, follower, field, name))
    return [
        f"In Chroma, {count:,} records of {brief(field.path)} {what}. Run repair()."
        for what, count in faults.items()
    ]


def _compare(follower: Follower, field: IndexedField, name: str) -> Counter[str]:
    """Others may be writing to the ledger, but nobody changes the collection meanwhile."""
    placements = follower.read(lambda reader: reader.placements.within(name))
    faults: Counter[str] = Counter()
    for key, upto in {placement.tenant: placement.upto for placement in placements}.items():
        after = 0
        while after < upto:
            records, after = follower.read(partial(next_records, key, field, after, upto))
            faults.update(follower.store.ask("faults", name, records))
    if placements:
        held = follower.store.ask("count", name) + faults["are missing"]
        faults["should not be there"] = held - sum(placement.sent for placement in placements)
    if faults := +faults:
        follower.write(lambda placements: placements.forget([name]))
    return faults
