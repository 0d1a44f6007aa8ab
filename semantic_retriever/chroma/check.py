"""Comparing Chroma's records with the ledger."""

from collections import Counter
from functools import partial

from semantic_retriever.chroma.client import ChromaUnavailable
from semantic_retriever.chroma.filling import next_records
from semantic_retriever.chroma.follower import Follower
from semantic_retriever.errors import brief
from semantic_retriever.schema.catalog import IndexedField


def problems_of(follower: Follower, field: IndexedField) -> list[str]:
    faults: Counter[str] = Counter()
    for name, totals in follower.totals().items():
        if totals[:2] == (follower.store.name, field.id):
            faults += _compare(follower, field, name)
    return [
        f"In Chroma, {count:,} records of {brief(field.path)} {what}. Run repair()."
        for what, count in faults.items()
    ]


def _compare(follower: Follower, field: IndexedField, name: str) -> Counter[str]:
    """This may take minutes, so it takes no lock. The collection can only grow or go meanwhile."""
    faults: Counter[str] = Counter()
    try:
        for placement in follower.read(lambda reader: reader.placements.within(name)):
            after, upto = 0, placement.upto
            while after < upto:
                reading = partial(next_records, placement.tenant, field, after, upto)
                records, after = follower.read(reading)
                faults.update(follower.store.ask("faults", name, records))
        held = follower.store.ask("count", name) + faults["are missing"]
    except ChromaUnavailable:
        if name in follower.totals():
            raise
    if not (totals := follower.totals().get(name)):
        return Counter()
    faults["should not be there"] = held - totals.sent
    if faults := +faults:
        follower.alone(partial(follower.forget, lambda other, _: other == name))
    return faults
