"""Reading documents without ranking them."""

import sys
from array import array
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import repeat
from operator import itemgetter
from typing import Any

import numpy as np

from semantic_retriever.access import Access
from semantic_retriever.documents import Record
from semantic_retriever.engine import Engine, require_tenant
from semantic_retriever.filters.tree import EVERYTHING, Node
from semantic_retriever.ledger import Reader
from semantic_retriever.ledger.reader import PAGE_BYTES
from semantic_retriever.ledger.rows import StoredDocument, Tenant
from semantic_retriever.search.request import checked_key, whole_number
from semantic_retriever.segments.values import KeyValues
from semantic_retriever.segments.view import Part, View

_PAGE = 1000
#: A document to list: its id, the number of its tenant among the scope's, and its serial then.
_Listed = tuple[bytes, int, int]


def get(engine: Engine, access: Access, ids: list[bytes]) -> list[Record]:
    def read(reader: Reader) -> list[Record]:
        require_tenant(reader, access)
        found: dict[bytes, Record] = {}
        for tenant in (access, *access.shared):
            key = reader.tenant(tenant.tenant).key
            refs = reader.refs_by_id(key, [wanted for wanted in ids if wanted not in found])
            found |= visible(reader, tenant, key, reader.load(key, refs))
        return [found[wanted] for wanted in ids if wanted in found]

    if any(tenant.pinned for tenant in (access, *access.shared)):
        # Only a view can tell whether a pinned bound has to be refused.
        return engine.view(access, lambda view: read(view.reader))
    return engine.ledger.read(read)


def count(engine: Engine, access: Access, node: Node) -> int:
    return engine.view(access, lambda view: sum([part.size for part in view.select(node)]))


def ids(engine: Engine, access: Access, node: Node) -> list[bytes]:
    def read(view: View) -> list[bytes]:
        return [name for part in view.select(node) for name in part.segment.ids.take(part.rows)]

    return engine.view(access, read)


def records(engine: Engine, access: Access, ids: Iterable[bytes]) -> Iterator[Record]:
    """The visible ones among these distinct ids of the scope's own tenant, a page at a time."""
    return _pages(engine, [access], EVERYTHING, [(name, 0, 0) for name in ids], set())


def facets(engine: Engine, access: Access, key: object, node: Node) -> dict[Any, int]:
    checked = checked_key("key", key)
    return engine.view(access, lambda view: KeyValues(view, checked).counts(view.select(node)))


def scan(
    engine: Engine,
    access: Access,
    node: Node,
    order_by: object,
    offset: object,
    limit: object,
    group_by: object,
) -> Iterator[Record]:
    """The documents are chosen now. Each is read with its page, if it still passes then."""
    tenants = [access, *access.shared]
    first = whole_number("offset", offset, 0, sys.maxsize)
    last = None if limit is None else first + whole_number("limit", limit, 0, sys.maxsize)
    descending = isinstance(order_by, str) and order_by.startswith("-")
    key = None if order_by is None else checked_key("order_by", order_by)
    key = checked_key("order_by", key[1:]) if key and descending else key

    grouping = None if group_by is None else checked_key("group_by", group_by)
    most = None if grouping else last

    def choose(view: View) -> tuple[list[_Listed], set[Tenant]]:
        found: list[tuple[int, Any, _Listed, Part, int]] = []
        values = None if key is None else KeyValues(view, key)
        for part in view.select(node):
            segment, number = part.segment, tenants.index(part.access)
            keys: Iterable[tuple[int, Any, int]]
            if values is None:
                rows = part.rows[segment.id_ranks[part.rows].argsort()[:most]]
                keys = zip(repeat(0), repeat(0), rows.tolist())
            else:
                keys = values.sort_keys(part, descending, most)
                rows = np.array([row for *_, row in keys], np.intp)
            listed = zip(segment.ids.take(rows), repeat(number), segment.serials[rows].tolist())
            found += [
                (order, value, entry, part, row)
                for (order, value, row), entry in zip(keys, listed, strict=True)
            ]
        found.sort(key=itemgetter(2))
        if key is not None:  # Each sort is stable, so ties stay in the order of their ids.
            found.sort(key=lambda it: (-it[0] if descending else it[0], it[1]), reverse=descending)
        if grouping:
            groups, firsts = KeyValues(view, grouping), dict[int, int]()
            by_segment = {part.segment: groups.groups(part) for part in view.parts}
            for at, (*_, part, row) in enumerate(found):
                for value in array("Q", by_segment[part.segment][row]):
                    firsts.setdefault(value, at)
            found = [found[at] for at in sorted({*firsts.values()})]
        return [entry[2] for entry in found[first:last]], {part.tenant for part in view.parts}

    return _pages(engine, tenants, node, *engine.view(access, choose))


def _pages(
    engine: Engine, tenants: list[Access], node: Node, listed: list[_Listed], then: set[Tenant]
) -> Iterator[Record]:
    """`then` has the tenants as they were when the documents were chosen."""
    start, size = 0, 32  # The first pages are short, since a caller may want only a few.
    while start < len(listed):
        page = partial(_page, tenants, node, listed[start : start + size], then)
        records = engine.ledger.read(page)
        start, size = start + len(records), min(16 * len(records), _PAGE)
        yield from filter(None, records)


def _page(
    tenants: list[Access], node: Node, listed: list[_Listed], then: set[Tenant], reader: Reader
) -> list[Record | None]:
    """As many of these as fit a page. None stands for one that has gone."""
    now, streams = [reader.tenant(access.tenant) for access in tenants], []
    for number, tenant in enumerate(now):
        serials = {name: serial for name, at, serial in listed if at == number}
        if tenant not in then:
            serials |= {ref.id: ref.serial for ref in reader.refs_by_id(tenant.key, serials)}
        streams.append(reader.existing(tenant.key, list(serials.values())))
    count, room, external = 0, PAGE_BYTES, reader.catalog.external
    read: list[list[StoredDocument]] = [[] for _ in now]
    for _, number, _ in listed:
        count += 1
        if stored := next(streams[number]):
            read[number].append(stored)
            room -= (
                len(stored.written) + len(stored.attachment or b"") + len(stored.metadata or b"")
            )
            if (room := room - (4 * external.dimension if external else 0)) < 0:
                break
    records = [
        # What has not changed since it was chosen is known to pass the filter.
        visible(reader, access if tenant in then else access.pinning(node), tenant.key, documents)
        for access, tenant, documents in zip(tenants, now, read, strict=True)
    ]
    return [records[number].get(name) for name, number, _ in listed[:count]]


def visible(
    reader: Reader, access: Access, key: int, documents: Iterable[StoredDocument]
) -> dict[bytes, Record]:
    """By id, the records of those that a scope sees, with any external vector."""
    sees, tenant = access.unexpired(reader.catalog).sees, access.tenant
    records = {it.id: record for it in documents if sees(record := it.record(tenant))}
    if external := reader.catalog.external:
        refs = reader.refs_by_id(key, records)
        for ref, passages in zip(refs, reader.passages(key, external.id, refs), strict=True):
            if passages.size:
                vector = np.frombuffer(passages.vectors, "<f4").tolist()
                records[ref.id] = replace(records[ref.id], vector=vector)
    return records
