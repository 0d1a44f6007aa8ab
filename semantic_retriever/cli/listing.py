"""The `list` and `facets` commands."""

from collections.abc import Sequence

from semantic_retriever.access import Roles
from semantic_retriever.adapters.tool import json_line
from semantic_retriever.cli.lines import line_of
from semantic_retriever.cli.options import CommandError, Location, chosen_scope, open_existing
from semantic_retriever.cli.terminal import printable


def list_documents(
    location: Location,
    *,
    tenant: str | None,
    roles: Roles,
    filters: Sequence[str],
    order_by: str | None,
    descending: bool,
    offset: int,
    limit: int | None,
    as_json: bool,
) -> None:
    """List the ids of a tenant's documents, in order.

    Example:
      semantic-retriever list ./helpdesk --tenant acme --order-by updated --desc --limit 20
    """
    if descending:
        if order_by is None:
            raise CommandError("--desc needs --order-by. The key of the ids is _id.")
        order_by = f"-{order_by.removeprefix('-')}"
    with open_existing(location) as index:
        scope = chosen_scope(index, tenant, roles, filters)
        for record in scope.scan(order_by=order_by, offset=offset, limit=limit):
            print(json_line(line_of(record, scope.tenant)) if as_json else printable(record.id))


def facets(
    location: Location,
    *,
    key: str,
    tenant: str | None,
    roles: Roles,
    filters: Sequence[str],
    shared: Sequence[str],
    as_json: bool,
) -> None:
    """Count the documents that have each value of a key, commonest first.

    Example:
      semantic-retriever facets ./helpdesk language --tenant acme
    """
    with open_existing(location) as index:
        counts = chosen_scope(index, tenant, roles, filters, shared).facets(key)
    if as_json:
        print(json_line([{"value": value, "count": count} for value, count in counts.items()]))
        return
    for value, count in counts.items():
        print(f"{count}\t{printable(value if isinstance(value, str) else json_line(value))}")
