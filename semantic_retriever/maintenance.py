"""Comparing Chroma with the ledger, and rebuilding it."""

import logging
import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby, islice
from pathlib import Path

import numpy as np

from semantic_retriever.chroma.client import (
    ChromaUnavailable,
    Collection,
    Entry,
    parse_record_id,
    record_id,
)
from semantic_retriever.chroma.hosts import Folder
from semantic_retriever.chroma.replay import collect
from semantic_retriever.engine import Engine
from semantic_retriever.errors import StorageError, brief
from semantic_retriever.ledger import Ledger, Reader
from semantic_retriever.schema.catalog import IndexedField

_log = logging.getLogger(__name__)

_PAGE = 2000


@dataclass(frozen=True)
class Report:
    """What `check` found. Chroma is not compared while another handle holds it embedded."""

    documents: int
    passages: int
    chroma_compared: bool
    problems: tuple[str, ...]

    @property
    def ok(self) -> bool:
        return not self.problems


def check(engine: Engine) -> Report:
    with engine.ledger.read() as reader:
        documents, passages = reader.totals()
        generation, layers = reader.catalog.generation, list(reader.catalog.fields.values())
        problems = [
            f"The ledger lacks the passages of {missing:,} documents in {brief(layer.path)}."
            for layer in layers
            if (missing := reader.count_outside(layer.id))
        ]
    compared = False
    try:
        with engine.mirror.caught_up() as collections:
            for layer in layers:
                if collections and layer.id in collections:
                    problems += _compare(engine.ledger, layer, collections[layer.id])
                    compared = True
    except ChromaUnavailable as error:
        problems.append(f"{error} If it is running, run repair().")
    if engine.ledger.catalog().generation != generation:  # Someone replaced what was compared.
        return check(engine)
    return Report(documents, passages, compared, tuple(problems))


def _compare(ledger: Ledger, layer: IndexedField, collection: Collection) -> list[str]:
    """Others may be writing, so a difference counts only if a later snapshot confirms it."""
    faults: Counter[str] = Counter()
    present = 0
    for expected in _applied(ledger, layer, collection):
        found = {entry.id: entry for entry in collection.entries([one.id for one in expected])}
        present += len(found)
        faults["are wrong"] += sum(
            _differ(one, found[one.id]) for one in expected if one.id in found
        )
        if absent := {one.id for one in expected} - found.keys():
            with ledger.read() as reader:
                faults["are missing"] += len(_living(reader, layer, absent))
    if collection.count() != present:  # Listing is slow, so it is done only for a reason.
        names = collection.ids()
        while page := set(islice(names, _PAGE)):
            with ledger.read() as reader:
                page -= _living(reader, layer, page) | _due(reader, collection, page)
            faults["should not be there"] += sum(1 for _ in collection.entries(list(page)))
    return [
        f"In Chroma, {count:,} records of {brief(layer.path)} {what}. Run repair()."
        for what, count in faults.items()
        if count
    ]


def _applied(ledger: Ledger, layer: IndexedField, collection: Collection) -> Iterator[list[Entry]]:
    """Pages of the records that the ledger has, and believes Chroma to have."""
    with ledger.read() as reader:
        limits = {tenant.key: tenant.version for tenant in reader.tenants()}
        limits |= {one.key: at.added for one, at in reader.lagging(collection.identity, None)}
    todo = [(key, 0) for key in limits]
    while todo:
        entries: list[Entry] = []
        with ledger.read() as reader:
            while todo and len(entries) < _PAGE:
                key, after = todo.pop()
                if stopped_at := collect(reader, key, layer, after, entries):
                    todo.append((key, stopped_at))
        yield [one for one in entries if (at := parse_record_id(one.id))[1] <= limits[at[0]]]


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


def _living(reader: Reader, layer: IndexedField, names: set[str]) -> set[str]:
    """Those of these records that the ledger has."""
    return names & {
        record_id(key, serial, ordinal)
        for key, serials in _by_tenant(names)
        for serial, passages in reader.passages(key, layer.id, serials)
        for ordinal in range(passages.size)
    }


def _due(reader: Reader, collection: Collection, names: set[str]) -> set[str]:
    """Those of these records whose deletion Chroma has yet to apply."""
    keys = [key for key, _ in _by_tenant(names)]
    buried = {
        (tenant.key, one.serial)
        for tenant, cursor in reader.lagging(collection.identity, keys)
        for one in reader.tombstones(tenant.key, cursor.removed)
    }
    return {name for name in names if parse_record_id(name)[:2] in buried}


def _by_tenant(names: Iterable[str]) -> Iterator[tuple[int, set[int]]]:
    for key, records in groupby(sorted(map(parse_record_id, names)), lambda record: record[0]):
        yield key, {serial for _, serial, _ in records}


def repair(engine: Engine, folder: Path) -> None:
    """Start a new generation of Chroma, erase the old one, and compact the ledger."""
    engine.ledger.start_generation()
    engine.side_index.cache.clear()
    # An index that has moved to a server may still have its embedded store.
    Folder(folder).discard_old(engine.ledger, None)
    try:
        with engine.mirror.caught_up() as collections:
            _log.info("Chroma was rebuilt." if collections else "Chroma's holder will rebuild it.")
    except ChromaUnavailable as error:
        raise StorageError(
            f"{error} The ledger is up to date, but Chroma may still hold deleted vectors. "
            "Run repair() once it is back."
        ) from None
    finally:
        engine.ledger.compact()
