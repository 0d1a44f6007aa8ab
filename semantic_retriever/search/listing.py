"""Reading documents without ranking them."""

import sys
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple

import numpy as np
import orjson

from semantic_retriever.access import ALL_ROLES, Access
from semantic_retriever.documents import Record
from semantic_retriever.engine import Engine, require_tenant
from semantic_retriever.errors import MappingError
from semantic_retriever.filters.tree import Node
from semantic_retriever.ledger import Reader
from semantic_retriever.ledger.reader import PAGE_BYTES, pages
from semantic_retriever.ledger.rows import DocumentRef, Passages
from semantic_retriever.schema.catalog import IndexedField
from semantic_retriever.search.request import checked_key, whole_number
from semantic_retriever.search.values import KeyValues
from semantic_retriever.segments.view import View

_PAGE = 1000
#: A document to list: its id, and the number of its tenant among the scope's.
_Listed = tuple[bytes, int]


class Exported(NamedTuple):
    """`passages` is by field id. `revoked` is None unless `update` has changed the roles."""

    record: Record
    passages: dict[int, Passages]
    revoked: list[str] | None


def get(engine: Engine, access: Access, ids: list[bytes]) -> list[Record]:
    def read(reader: Reader) -> list[Record]:
        require_tenant(reader, access)
        found: dict[bytes, Record] = {}
        for tenant in (access, *access.shared):
            key = reader.tenant(tenant.tenant).key
            refs = reader.refs_by_id(key, [wanted for wanted in ids if wanted not in found])
            found |= _visible(reader, tenant, key, refs)
        return [found[wanted] for wanted in ids if wanted in found]

    if any(tenant.pinned for tenant in (access, *access.shared)):
        # Only a view can tell whether a pinned bound has to be refused.
        return engine.view(access, lambda view: read(view.reader))
    return engine.ledger.read(read)


def count(engine: Engine, access: Access, node: Node) -> int:
    return engine.view(access, lambda view: sum([part.size for part in view.select(node)]))


def ids(engine: Engine, access: Access, node: Node) -> list[bytes]:
    def read(view: View) -> list[bytes]:
        return [part.segment.ids[row] for part in view.select(node) for row in part.rows.tolist()]

    return engine.view(access, read)


def records(engine: Engine, access: Access, ids: Iterable[bytes]) -> Iterator[Record]:
    """The visible ones among these documents of the scope's own tenant, a page at a time."""
    return _pages(engine, [access], [(name, 0) for name in ids])


def facets(engine: Engine, access: Access, key: object, node: Node) -> dict[Any, int]:
    checked = checked_key("key", key)
    return engine.view(access, lambda view: KeyValues(view, checked).counts(view.select(node)))


def scan(
    engine: Engine, access: Access, node: Node, order_by: object, offset: object, limit: object
) -> Iterator[Record]:
    """The documents are chosen now. Each is read with its page, if it still passes then."""
    tenants = [access, *access.shared]
    first = whole_number("offset", offset, 0, sys.maxsize)
    last = None if limit is None else first + whole_number("limit", limit, 0, sys.maxsize)
    descending = isinstance(order_by, str) and order_by.startswith("-")
    key = None if order_by is None else checked_key("order_by", order_by)
    key = checked_key("order_by", key[1:]) if key and descending else key

    def choose(view: View) -> list[_Listed]:
        found: list[tuple[int, Any, _Listed]] = []
        values = None if key is None else KeyValues(view, key)
        for part in view.select(node):
            if values is None:
                rows = part.rows[part.segment.id_ranks[part.rows].argsort()[:last]].tolist()
                keys = [(0, 0, row) for row in rows]
            else:
                keys = values.sort_keys(part, descending, last)
            number, ids = tenants.index(part.access), part.segment.ids
            found += [(order, value, (ids[row], number)) for order, value, row in keys]
        found.sort(key=itemgetter(2))
        if key is not None:  # Each sort is stable, so ties stay in the order of their ids.
            found.sort(
                key=lambda entry: (-entry[0] if descending else entry[0], entry[1]),
                reverse=descending,
            )
        return [listed for _, _, listed in found[first:last]]

    return _pages(engine, [tenant.pinning(node) for tenant in tenants], engine.view(access, choose))


def with_passages(engine: Engine, tenant: str, fields: list[IndexedField]) -> Iterator[Exported]:
    """All of a tenant's documents in the order of their ids."""

    def choose(reader: Reader) -> list[DocumentRef]:
        refs = chain.from_iterable(reader.pages_after(reader.tenant(tenant).key, 0))
        return sorted(refs, key=attrgetter("id"))

    def read(ids: list[bytes], reader: Reader) -> list[Exported]:
        key = reader.tenant(tenant).key
        if any(field.id not in reader.catalog.field_ids.values() for field in fields):
            raise MappingError("A field was given another model meanwhile. Start again.")
        refs = reader.refs_by_id(key, ids)
        records = _visible(reader, Access(tenant, ALL_ROLES), key, refs).values()
        stored = {field.id: reader.passages(key, field.id, refs) for field in fields}
        return [
            Exported(
                record,
                {field: passages[at] for field, passages in stored.items()},
                None if ref.revoked is None else orjson.loads(ref.revoked),
            )
            for at, (ref, record) in enumerate(zip(refs, records, strict=True))
        ]

    for page in pages(engine.ledger.read(choose)):
        yield from engine.ledger.read(partial(read, [ref.id for ref in page]))


def _pages(engine: Engine, tenants: list[Access], listed: list[_Listed]) -> Iterator[Record]:
    start, size = 0, 32  # The first pages are short, since a caller may want only a few.
    while start < len(listed):
        records = engine.ledger.read(partial(_page, tenants, listed[start : start + size]))
        start, size = start + len(records), min(2 * len(records), _PAGE)
        yield from filter(None, records)


def _page(tenants: list[Access], listed: list[_Listed], reader: Reader) -> list[Record | None]:
    """As many of these as fit a page. None stands for one that has gone."""
    keys = [reader.tenant(tenant.tenant).key for tenant in tenants]
    refs = {
        (ref.id, number): ref
        for number, key in enumerate(keys)
        for ref in reader.refs_by_id(key, [name for name, at in listed if at == number])
    }
    weights = np.cumsum([refs[entry].weight if entry in refs else 0 for entry in listed])
    page = listed[: 1 + weights.searchsorted(PAGE_BYTES)]
    records = [
        _visible(reader, tenant, key, [refs[e] for e in page if e[1] == number and e in refs])
        for number, (tenant, key) in enumerate(zip(tenants, keys, strict=True))
    ]
    return [records[number].get(name) for name, number in page]


def _visible(
    reader: Reader, access: Access, key: int, refs: list[DocumentRef]
) -> dict[bytes, Record]:
    pairs = zip(refs, reader.load(key, refs), strict=True)
    loaded = ((ref, stored.record(access.tenant)) for ref, stored in pairs)
    records = {ref: record for ref, record in loaded if access.sees(record)}
    if external := reader.catalog.external:
        for ref, passages in zip(records, reader.passages(key, external.id, records), strict=True):
            if passages.size:
                vector = np.frombuffer(passages.vectors, "<f4").tolist()
                records[ref] = replace(records[ref], vector=vector)
    return {ref.id: record for ref, record in records.items()}
