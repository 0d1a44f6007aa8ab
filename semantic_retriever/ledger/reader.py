"""Every query that reads the ledger. Statements are built once, because that is their cost."""

import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache, cached_property
from itertools import chain
from typing import Any

from sqlalchemy import Connection, Executable, Table, bindparam, exists, func, or_, select

from semantic_retriever.ledger.rows import Cursor, Passages, StoredDocument, Tenant, Tombstone
from semantic_retriever.ledger.schema import (
    cursors,
    digests,
    documents,
    passages,
    state,
    tenants,
    tombstones,
)
from semantic_retriever.schema.catalog import Catalog

_MOST_PARAMETERS = 5000
_LISTED: Any = bindparam("listed", expanding=True)


def of_tenant(table: Table) -> Any:
    return table.c.tenant == bindparam("key")


def _in_range(table: Table) -> Any:
    return of_tenant(table) & table.c.serial.between(bindparam("first"), bindparam("last"))


def _after(table: Table) -> Any:
    return of_tenant(table) & (table.c.serial > bindparam("after"))


_OF_LAYER = passages.c.layer == bindparam("layer")
_TENANT = (tenants.c.key, tenants.c.name, tenants.c.version, tenants.c.horizon)
_DOCUMENT = [documents.c[name] for name in StoredDocument._fields]
_PASSAGES = [passages.c[name] for name in Passages._fields]
_SAME_DOCUMENT = (passages.c.tenant == documents.c.tenant) & (
    passages.c.serial == documents.c.serial
)
_HAS_DOCUMENTS = exists().where(documents.c.tenant == tenants.c.key)

_REVISION = select(state.c.revision)
_REVISION_AND_TENANT = select(state.c.revision, *_TENANT).outerjoin_from(
    state, tenants, tenants.c.name == bindparam("name")
)
_ANOTHER_TENANT = (
    select(tenants.c.key).where(tenants.c.name != bindparam("name"), _HAS_DOCUMENTS).limit(1)
)
_BY_ID = select(*_DOCUMENT).where(of_tenant(documents), documents.c.id.in_(_LISTED))
_BY_SERIAL = select(*_DOCUMENT).where(of_tenant(documents), documents.c.serial.in_(_LISTED))
_PASSAGES_BY_SERIAL = select(passages.c.serial, *_PASSAGES).where(
    of_tenant(passages), _OF_LAYER, passages.c.serial.in_(_LISTED)
)
_WITH_PASSAGES = (
    select(*_DOCUMENT, passages.c.layer, *_PASSAGES)
    .join(passages, _SAME_DOCUMENT)
    .where(of_tenant(documents), documents.c.serial.in_(_LISTED))
)
_IDS_AFTER = (
    select(documents.c.serial, documents.c.id).where(_after(documents)).order_by(documents.c.serial)
)
_SIZES_AFTER = (
    select(passages.c.size).where(_after(passages), _OF_LAYER).order_by(passages.c.serial)
)
_TO_MIRROR = (
    select(documents.c.serial, documents.c.source, passages.c.vectors)
    .join(passages, _SAME_DOCUMENT)
    .where(_after(documents), _OF_LAYER)
    .order_by(documents.c.serial)
    .limit(bindparam("most"))
)
_DOCUMENTS_AFTER = (
    select(*_DOCUMENT)
    .where(_after(documents))
    .order_by(documents.c.serial)
    .limit(bindparam("most"))
)
_OUTSIDE_LAYER = _DOCUMENTS_AFTER.where(~exists().where(_SAME_DOCUMENT, _OF_LAYER))
_TOMBSTONES = select(tombstones.c.serial, tombstones.c.size).where(
    of_tenant(tombstones), tombstones.c.version > bindparam("after")
)
_DONORS = (
    select(func.max(digests.c.serial))
    .where(of_tenant(digests), digests.c.digest.in_(_LISTED))
    .group_by(digests.c.digest)
)
_ADDED, _REMOVED = func.coalesce(cursors.c.added, 0), func.coalesce(cursors.c.removed, 0)
_LAGGING = (
    select(*_TENANT, _ADDED, _REMOVED)
    .outerjoin(
        cursors,
        (cursors.c.tenant == tenants.c.key) & (cursors.c.collection == bindparam("collection")),
    )
    .where(or_(tenants.c.version > _ADDED, tenants.c.version > _REMOVED))
)
_LAGGING_AMONG = _LAGGING.where(tenants.c.key.in_(_LISTED))


@cache
def _documents_in_range(names: tuple[str, ...]) -> Executable:
    return select(*documents.c["serial", *names]).where(_in_range(documents))


@cache
def _blobs_in_range(names: tuple[str, ...]) -> Executable:
    whole_terms = func.coalesce(passages.c.whole_terms, passages.c.terms)
    columns = [whole_terms if name == "whole_terms" else passages.c[name] for name in names]
    statement = select(passages.c.serial, *columns).where(_in_range(passages), _OF_LAYER)
    return statement.order_by(passages.c.serial)


class Reader:
    """One snapshot of the ledger. `key` is always a tenant's key."""

    def __init__(
        self, connection: Connection, catalog_at: Callable[[Connection, str], Catalog]
    ) -> None:
        self._connection = connection
        self._catalog_at = catalog_at

    @cached_property
    def catalog(self) -> Catalog:
        return self._catalog_at(self._connection, self._all(_REVISION)[0][0])

    def tenant(self, name: str) -> Tenant | None:
        ((revision, key, _, *versions),) = self._all(_REVISION_AND_TENANT, name=name.encode())
        self.catalog = self._catalog_at(self._connection, revision)
        return None if key is None else Tenant(key, name, *versions)

    def tenants(self) -> list[Tenant]:
        """Those that have documents."""
        statement = select(*_TENANT).where(_HAS_DOCUMENTS).order_by(tenants.c.name)
        return [_tenant(row) for row in self._all(statement)]

    def totals(self) -> tuple[int, int]:
        """How many documents and passages all tenants have."""
        in_use = passages.c.layer.in_(self.catalog.layer_ids.values())
        ((document_count,),) = self._all(select(func.count()).select_from(documents))
        ((passage_count,),) = self._all(select(func.sum(passages.c.size)).where(in_use))
        return int(document_count), int(passage_count or 0)

    def has_tenant_besides(self, name: str) -> bool:
        return bool(self._all(_ANOTHER_TENANT, name=name.encode()))

    def documents_by_id(self, key: int, ids: Collection[bytes]) -> Iterator[StoredDocument]:
        return map(StoredDocument._make, self._among(_BY_ID, ids, key=key))

    def documents_by_serial(self, key: int, serials: Collection[int]) -> Iterator[StoredDocument]:
        return map(StoredDocument._make, self._among(_BY_SERIAL, serials, key=key))

    def documents_between(
        self, key: int, first: int, last: int, *names: str
    ) -> Iterator[list[Sequence[Any]]]:
        """Pages of columns: the serials, then each of those named."""
        for page in self._pages(_documents_in_range(names), key=key, first=first, last=last):
            yield list(zip(*page, strict=True))

    def documents_after(self, key: int, after: int, most: int) -> list[StoredDocument]:
        rows = self._all(_DOCUMENTS_AFTER, key=key, after=after, most=most)
        return list(map(StoredDocument._make, rows))

    def documents_outside(
        self, key: int, layer: int, after: int, most: int
    ) -> list[StoredDocument]:
        rows = self._all(_OUTSIDE_LAYER, key=key, layer=layer, after=after, most=most)
        return list(map(StoredDocument._make, rows))

    def count_outside(self, layer: int) -> int:
        missing = ~exists().where(_SAME_DOCUMENT, _OF_LAYER)
        statement = select(func.count()).select_from(documents).where(missing)
        return int(self._all(statement, layer=layer)[0][0])

    def documents_with_passages(
        self, key: int, serials: Collection[int]
    ) -> dict[int, tuple[StoredDocument, dict[int, Passages]]]:
        found: dict[int, tuple[StoredDocument, dict[int, Passages]]] = {}
        for row in self._among(_WITH_PASSAGES, serials, key=key):
            layers = found.setdefault(row[0], (StoredDocument._make(row[:5]), {}))[1]
            layers[row[5]] = Passages._make(row[6:])
        return found

    def passages(
        self, key: int, layer: int, serials: Collection[int]
    ) -> Iterator[tuple[int, Passages]]:
        for row in self._among(_PASSAGES_BY_SERIAL, serials, key=key, layer=layer):
            yield row[0], Passages._make(row[1:])

    def blobs_between(
        self, key: int, layer: int, first: int, last: int, *names: str
    ) -> Iterator[list[Sequence[Any]]]:
        """Pages of columns: the serials, then each of the named blobs."""
        for page in self._pages(
            _blobs_in_range(names), key=key, layer=layer, first=first, last=last
        ):
            yield list(zip(*page, strict=True))

    def ids_after(self, key: int, after: int) -> Iterator[Any]:
        """(serial, id) of each later document, in order."""
        return chain.from_iterable(self._pages(_IDS_AFTER, key=key, after=after))

    def sizes_after(self, key: int, layer: int, after: int) -> Sequence[int]:
        """How many passages each later document has, in order."""
        pages = self._pages(_SIZES_AFTER, key=key, layer=layer, after=after)
        return [row[0] for page in pages for row in page]

    def vectors_after(self, key: int, layer: int, after: int, most: int) -> Iterator[Any]:
        """(serial, source, vectors) of later documents, in order."""
        parameters = {"key": key, "layer": layer, "after": after, "most": most}
        with self._connection.execute(_TO_MIRROR, parameters) as result:
            yield from result

    def tombstones(self, key: int, after: int) -> list[Tombstone]:
        return list(map(Tombstone._make, self._all(_TOMBSTONES, key=key, after=after)))

    def serials_holding(self, key: int, wanted: Collection[int]) -> set[int]:
        """Documents that between them have every stored passage with one of these digests."""
        return {serial for (serial,) in self._among(_DONORS, wanted, key=key)}

    def lagging(self, collection: str, keys: Collection[int] | None) -> list[tuple[Tenant, Cursor]]:
        """The tenants, of these or of all, that a Chroma collection is behind on."""
        if keys is None:
            rows = self._all(_LAGGING, collection=collection)
        else:
            rows = list(self._among(_LAGGING_AMONG, keys, collection=collection))
        return [(_tenant(row[:4]), Cursor._make(row[4:])) for row in rows]

    def has_cursor(self, prefix: str) -> bool:
        statement = select(cursors.c.tenant).where(cursors.c.collection.startswith(prefix))
        return bool(self._all(statement.limit(1)))

    def _all(self, statement: Executable, **parameters: Any) -> Sequence[Any]:
        return self._connection.execute(statement, parameters).all()

    def _pages(self, statement: Executable, **parameters: Any) -> Iterator[Sequence[Any]]:
        with self._connection.execute(statement, parameters) as result:
            size = 8
            # The driver's own tuples: wrapping each costs time, and wakes the collector.
            while page := result.cursor.fetchmany(size):
                yield page
                if len(page) == size:  # Pages grow and shrink to hold about a megabyte.
                    widest = max(sum(map(sys.getsizeof, row)) for row in page[:: 1 + size // 8])
                    size = max(1, min(512, 2 * size, 2**20 // widest))

    def _among(self, statement: Executable, values: Collection[Any], **more: Any) -> Iterator[Any]:
        for listed in in_parts(values):
            yield from self._all(statement, listed=listed, **more)


def in_parts(values: Collection[Any]) -> Iterator[list[Any]]:
    listed = list(values)
    for start in range(0, len(listed), _MOST_PARAMETERS):
        yield listed[start : start + _MOST_PARAMETERS]


def _tenant(row: Sequence[Any]) -> Tenant:
    key, name, version, horizon = row
    return Tenant(key, name.decode(), version, horizon)
