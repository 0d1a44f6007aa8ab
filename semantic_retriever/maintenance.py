"""Checking an index, repairing it, and erasing a tenant."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from semantic_retriever.access import ALL_ROLES, Access, expired
from semantic_retriever.chroma.check import problems_of
from semantic_retriever.chroma.client import ChromaUnavailable
from semantic_retriever.chroma.server import Server
from semantic_retriever.engine import Engine
from semantic_retriever.errors import StorageError, brief
from semantic_retriever.filters.tree import NOTHING
from semantic_retriever.ingest.change import Selection, delete
from semantic_retriever.ledger import Reader, Writer
from semantic_retriever.ledger.placements import Totals
from semantic_retriever.ledger.rows import DAMAGE_ADVICE, Tenant, checksum_of
from semantic_retriever.schema.values import texts
from semantic_retriever.segments.store import OPTIMIZING

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Report:
    """What `check` found. Chroma is not compared if it is off or down, or no field is dense."""

    documents: int
    passages: int
    chroma_compared: bool
    problems: tuple[str, ...]

    @property
    def ok(self) -> bool:
        return not self.problems


@dataclass(frozen=True)
class Usage:
    """What a tenant has stored. `bytes` counts its documents and vectors, without the indexes."""

    documents: int
    passages: int
    bytes: int


def usage(name: str, reader: Reader) -> Usage:
    tenant = reader.tenant(name)
    return Usage(tenant.size, *reader.usage(tenant.key))


def _delete_expired(engine: Engine) -> None:
    if (gone := expired(engine.ledger.catalog())) != NOTHING:
        for tenant in engine.ledger.read(Reader.tenants):
            delete(engine, Selection(Access(tenant.name, ALL_ROLES, with_expired=True), None, gone))


def check(engine: Engine) -> Report:
    ledger, documents, passages = engine.ledger, 0, 0
    problems: list[str] = []
    ledger.database.require_open()
    try:
        for problem in ledger.database.problems():
            problems.append(f"The ledger is damaged: {problem}. {DAMAGE_ADVICE}")
        for tenant in ledger.read(Reader.tenants):
            documents += tenant.size
            count, found = ledger.read(partial(_check_tenant, tenant.name))
            passages += count
            problems += found
            engine.segments.verify(tenant)
    except StorageError as error:
        problems.append(str(error))
    if problems or not engine.follower.active:
        return Report(documents, passages, False, tuple(problems))
    try:
        engine.follower.catch_up()
        dense = [field for field in ledger.latest_catalog.fields.values() if field.dense]
        problems = [problem for field in dense for problem in problems_of(engine.follower, field)]
    except ChromaUnavailable as error:
        return Report(documents, passages, False, (f"{error} If it is running, run repair().",))
    return Report(documents, passages, bool(dense), tuple(problems))


def _check_tenant(name: str, reader: Reader) -> tuple[int, list[str]]:
    """Read every row of a tenant. Returns its number of passages, and what is wrong with it."""
    tenant, fields = reader.tenant(name), reader.catalog.fields.values()
    passages = count = total = 0
    for page in reader.pages_after(tenant.key, 0):
        count, total = count + len(page), total + checksum_of(page)
        sources = [stored.record().source for stored in reader.load(tenant.key, page)]
        for field in fields:
            if field.semantic:
                passages += sum(
                    stored.size for stored in reader.passages(tenant.key, field.id, page)
                )
            else:
                passages += sum(len(texts(field, source)) for source in sources)
    return passages, list(_tenant_problems(reader, tenant, count, total % 2**63))


def _tenant_problems(reader: Reader, tenant: Tenant, count: int, total: int) -> Iterator[str]:
    if (count, total) != (tenant.size, tenant.checksum):
        yield f"The ledger has lost documents of tenant {brief(tenant.name)}. {DAMAGE_ADVICE}"
    for path, field in reader.catalog.fields.items():
        if field.semantic and reader.refs_lacking(tenant.key, field.id, 0, 1):
            yield (
                f"Documents of tenant {brief(tenant.name)} have not been embedded for "
                f"{brief(path)}. Run update_mapping() again."
            )


def optimize(engine: Engine) -> None:
    if not engine.ledger.database.read_only:
        _delete_expired(engine)
    for tenant in engine.ledger.read(Reader.tenants):
        if tenant.size >= OPTIMIZING.least_tail:
            engine.segments.upkeep(tenant, OPTIMIZING)
    engine.follower.catch_up()


def drop_tenant(engine: Engine, name: str) -> int:
    def drop(writer: Writer) -> int:
        if (tenant := writer.tenant(name)).key:
            writer.drop_tenant(tenant)
        return tenant.size

    count = engine.ledger.write(drop, "exclusive")
    _erase(engine, [])
    engine.follower.notify()
    return count


def repair(engine: Engine) -> None:
    _delete_expired(engine)
    follower = engine.follower

    def left_in(collection: str, reader: Reader) -> int:
        return sum(map(reader.placements.count_live, reader.placements.within(collection)))

    def has_to_go(name: str, totals: Totals) -> bool:
        """Chroma's files keep a deleted record, and nothing vouches for a server's collections."""
        return totals.store == Server.name or totals.sent != follower.read(partial(left_in, name))

    def forget_doubtful_collections() -> None:
        follower.forget(has_to_go)
        if follower.active:
            sealed = follower.store.ask("inventory")
            follower.forget(lambda name, totals: sealed.get(name, totals.sent) != totals.sent)

    try:
        follower.alone(forget_doubtful_collections)
    except ChromaUnavailable as error:
        _log.warning("%s", error)
    engine.ledger.fold_edits()
    engine.ledger.reclaim(0.25)
    tenants = engine.ledger.read(Reader.tenants)
    for tenant in tenants:
        engine.segments.verify(tenant)
    _erase(engine, tenants)
    follower.catch_up()
    _log.info("The index was repaired.")


def _erase(engine: Engine, tenants: list[Tenant]) -> None:
    """Remove from every file what the ledger no longer has of these tenants, or of dropped ones."""
    engine.ledger.erase()
    try:
        engine.segments.erase(tenants)
    except OSError as error:
        raise StorageError(f"The segments cannot be erased: {error}. Run repair().") from error
    try:
        engine.follower.alone(engine.follower.erase)
    except ChromaUnavailable as error:
        raise StorageError(
            f"{error} The ledger is up to date, but Chroma may still hold deleted vectors. "
            "Run repair() once it is back."
        ) from None
