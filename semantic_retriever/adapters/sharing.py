"""Scopes with shared tenants, for frameworks that know a document by its id alone.

A document keeps its id wherever `Scope.get` of that id gives it. One that a document of an earlier
tenant hides is named `tenant::id`, so that nothing takes the one for the other.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from semantic_retriever.documents import ID_KEY, TENANT_KEY, Hit, Json, Record
from semantic_retriever.errors import ScopeError, brief
from semantic_retriever.scope import Scope

_SEPARATOR = "::"


def names_of(scope: Scope, found: Sequence[Record | Hit]) -> list[str]:
    """The id that a framework is given for each of these."""
    foreign = [stored.id for stored in found if stored.tenant != scope.tenant]
    if not foreign:
        return [stored.id for stored in found]
    # The last tenant hides no other, so its documents need not be read again.
    earlier = Scope(scope._engine, replace(scope._access, shared=scope._access.shared[:-1]))
    holders = {record.id: record.tenant for record in earlier.get(foreign)}
    return [
        stored.id
        if stored.tenant in (scope.tenant, holders.get(stored.id, stored.tenant))
        else f"{stored.tenant}{_SEPARATOR}{stored.id}"
        for stored in found
    ]


def get_named(scope: Scope, names: Sequence[str]) -> list[Record]:
    """`Scope.get`, followed by the documents that are named with their tenant."""
    records = scope.get(names)
    for tenant, ids in _qualified(scope, names):
        records += scope.within(tenant).get(ids)
    return records


def filter_named(scope: Scope, names: Sequence[str]) -> Json:
    """A filter that passes the documents with these names."""
    qualified = [
        {TENANT_KEY: tenant, ID_KEY: {"$in": ids}} for tenant, ids in _qualified(scope, names)
    ]
    return {"$or": [{ID_KEY: {"$in": list(names)}}, *qualified]}


def refuse_shared_name(scope: Scope, name: str) -> None:
    for tenant, _ in _qualified(scope, [name]):
        raise ScopeError(
            f"{brief(name)} names a document of the shared tenant {brief(tenant)}, which this "
            "scope can only read. To keep a copy, give it an id of your own."
        )


def _qualified(scope: Scope, names: Iterable[object]) -> Iterator[tuple[str, list[str]]]:
    """Each shared tenant that is named, with its ids. No other tenant can be."""
    for tenant in scope.shared:
        prefix = tenant + _SEPARATOR
        if own := [name for name in names if isinstance(name, str) and name.startswith(prefix)]:
            yield tenant, [name.removeprefix(prefix) for name in own]
