"""Comparing Chroma with the ledger, and rebuilding it."""

from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from semantic_retriever.engine import Engine
from semantic_retriever.errors import StorageError, brief
from semantic_retriever.storage.catalog import Layer, new_token
from semantic_retriever.storage.chroma.client import (
    QUOTA,
    ChromaUnavailable,
    Collection,
    parse_record_id,
    record_id,
)
from semantic_retriever.storage.ledger import Reader

#: Vectors are compared for this many records of a collection, evenly spread.
_COMPARED = 3 * QUOTA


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
        layers = list(reader.catalog.layers.values())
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
                    problems += _compare(engine, layer, collections[layer.id])
                    compared = True
    except ChromaUnavailable as error:
        problems.append(f"{error} If it is running, run repair().")
    return Report(documents, passages, compared, tuple(problems))


def _compare(engine: Engine, layer: Layer, collection: Collection) -> list[str]:
    with engine.ledger.read() as reader:
        before = _applied(reader, layer, collection)
    present = set(collection.ids())
    with engine.ledger.read() as reader:
        # Other processes may be writing, so only what held still throughout is judged.
        expected = before & _applied(reader, layer, collection)
        # A delete shifts the pages of a listing, so what seems absent is asked for by name.
        unlisted, missing = iter(expected - present), 0
        while names := list(islice(unlisted, QUOTA)):
            missing += len(set(names) - collection.vectors(names).keys())
        extra = _unexplained(reader, collection, present - before)
        common = sorted(expected & present)
        wrong = _count_wrong(reader, layer, collection, common[:: 1 + len(common) // _COMPARED])
    counts = {"are missing": missing, "should not be there": extra, "have a wrong vector": wrong}
    return [
        f"In Chroma, {count:,} records of {brief(layer.path)} {what}. Run repair()."
        for what, count in counts.items()
        if count
    ]


def _applied(reader: Reader, layer: Layer, collection: Collection) -> set[str]:
    cursors = {tenant.key: cursor for tenant, cursor in reader.lagging(collection.identity, None)}
    return {
        record_id(tenant.key, serial, ordinal)
        for tenant in reader.tenants()
        for (serial, _), size in zip(
            reader.ids_after(tenant.key, 0),
            reader.sizes_after(tenant.key, layer.id, 0),
            strict=True,
        )
        if tenant.key not in cursors or serial <= cursors[tenant.key].added
        for ordinal in range(size)
    }


def _unexplained(reader: Reader, collection: Collection, names: set[str]) -> int:
    """How many of these records Chroma still has that are neither living nor due to be deleted."""
    cursors = {tenant.key: cursor for tenant, cursor in reader.lagging(collection.identity, None)}
    due = {
        key: {one.serial for one in reader.tombstones(key, at.removed)}
        for key, at in cursors.items()
    }
    count = 0
    for name in names:
        key, serial, _ = parse_record_id(name)
        if serial not in due.get(key, ()) and not list(reader.documents_by_serial(key, [serial])):
            count += len(collection.vectors([name]))
    return count


def _count_wrong(reader: Reader, layer: Layer, collection: Collection, names: list[str]) -> int:
    wrong = 0
    for start in range(0, len(names), QUOTA):
        for name, vector in collection.vectors(names[start : start + QUOTA]).items():
            key, serial, ordinal = parse_record_id(name)
            ((_, passages),) = reader.passages(key, layer.id, [serial])
            true = passages.matrix()[ordinal]
            wrong += not np.linalg.norm(true - vector) <= np.linalg.norm(true) / 1000
    return wrong


def repair(engine: Engine) -> None:
    """Start a new generation of Chroma, erase the old one, and compact the ledger."""
    with engine.ledger.write("exclusive") as writer:
        writer.save_catalog(replace(writer.catalog, generation=new_token()))
    engine.side_index.cache.clear()
    try:
        with engine.mirror.caught_up():
            pass
    except ChromaUnavailable as error:
        raise StorageError(
            f"{error} The ledger is up to date, but Chroma may still hold deleted vectors. "
            "Run repair() once it is back."
        ) from None
    finally:
        engine.ledger.compact()
