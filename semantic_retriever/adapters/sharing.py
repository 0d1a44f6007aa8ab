"""Scopes with shared tenants, for frameworks that know a document by its id alone.

A shared tenant's document is always named `tenant::id`, so that a citation keeps its meaning when
the scope's own tenant later uses that id.
"""

from collections.abc import Iterable, Iterator, Sequence

from semantic_retriever.documents import ID_KEY, TENANT_KEY, Hit, Json, Record
from semantic_retriever.errors import ScopeError, brief
from semantic_retriever.scope import Scope

_SEPARATOR = "::"


def name_in(tenant: str, stored: Record | Hit) -> str:
    """The id that a framework is given for a document, in a scope of `tenant`."""
    return stored.id if stored.tenant == tenant else f"{stored.tenant}{_SEPARATOR}{stored.id}"


def get_named(scope: Scope, names: Sequence[str]) -> list[Record]:
    """`Scope.get`, followed by the documents that are named with their tenant."""
    records = scope.get(names)
    for tenant, ids in _qualified(scope, names):
        records += scope.within(tenant).get(ids)
    return list({(record.tenant, record.id): record for record in records}.values())


def filter_named(scope: Scope, names: Sequence[str]) -> Json:
    """A filter that passes the documents with these names."""
    qualified = [
        {TENANT_KEY: tenant, ID_KEY: {"$in": ids}} for tenant, ids in _qualified(scope, names)
    ]
    return {"$or": [{ID_KEY: {"$in": list(names)}}, *qualified]}


def refuse_shared(scope: Scope, name: str) -> None:
    """Storing a shared tenant's document would copy it into the scope's own tenant."""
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
