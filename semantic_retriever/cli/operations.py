"""The short commands: `info`, `mcp`, `check`, `repair`, `backup` and `drop-tenant`."""

from collections.abc import Sequence

from semantic_retriever import ALL_ROLES
from semantic_retriever.access import Roles
from semantic_retriever.adapters.tool import json_line
from semantic_retriever.cli.options import (
    CommandError,
    Location,
    chosen_mode,
    chosen_scope,
    open_existing,
)
from semantic_retriever.cli.terminal import counted, in_command_terms, printable
from semantic_retriever.errors import brief
from semantic_retriever.schema.mapping import parse_mapping
from semantic_retriever.search.request import Mode


def info(location: Location, *, as_json: bool) -> None:
    """Show the fields, and the tenants with their document counts.

    Example:
      semantic-retriever info ./helpdesk --json
    """
    with open_existing(location) as index:
        tenants = {name: index.scope(name, ALL_ROLES).count() for name in index.tenants()}
        mapping, settings, documents = index.mapping, index.settings, sum(tenants.values())
    if as_json:
        facts = {"documents": documents, "tenants": tenants}
        print(json_line({**facts, "mapping": mapping, "settings": settings}))
        return
    print(f"{counted(documents, 'document')} of {counted(len(tenants), 'tenant')}\n\nFields")
    for path, field in parse_mapping(mapping)[0].fields.items():
        model = f", {field.semantic.model_id}" if field.semantic else ""
        print(printable(f"  {path}: {field.options.type}{model}"))
    print("\nTenants")
    for name, count in tenants.items():
        print(printable(f"  {name}: {counted(count, 'document')}"))


def mcp(
    location: Location,
    *,
    tenant: str | None,
    roles: Roles,
    filters: Sequence[str],
    shared: Sequence[str],
    k: int,
    mode: Mode | None,
    fields: Sequence[str],
    min_relevance: float | None,
    rerank: str | None,
    description: str | None,
    filterable: Sequence[str],
    metadata: Sequence[str],
    max_chars: int,
) -> None:
    """Serve search and fetch tools to an MCP client, over stdio.

    The tenants, the roles and the filters are fixed at launch.

    Example:
      semantic-retriever mcp ./helpdesk --tenant acme --filterable language:keyword
    """
    try:
        from semantic_retriever.adapters.mcp_server import serve
    except ImportError as error:
        raise CommandError(str(error)) from None
    typed = (field.partition(":") for field in filterable)
    with open_existing(location) as index:
        scope = chosen_scope(index, tenant, roles, filters, shared).narrow(read_only=True)
        serve(
            scope,
            description=description,
            filterable={name: kind or None for name, _, kind in typed},
            metadata=metadata,
            max_chars=max_chars,
            k=k,
            mode=chosen_mode(scope, mode, fields),
            fields=fields or None,
            min_relevance=min_relevance,
            rerank=rerank,
        )


def check(location: Location) -> None:
    """Check the ledger, compare Chroma with it, and exit with 1 if there is a problem.

    Example:
      semantic-retriever check ./helpdesk
    """
    with open_existing(location) as index:
        report = index.check()
    print(f"{counted(report.documents, 'document')}, {counted(report.passages, 'passage')}.")
    for problem in report.problems:
        print(printable(in_command_terms(problem)))
    if not report.ok:
        raise CommandError(f"The check found {counted(len(report.problems), 'problem')}.")
    if report.chroma_compared:
        print("Chroma agrees with the ledger.")
    else:
        print("The ledger is sound. No field has dense vectors, or the folder is read-only.")


def repair(location: Location) -> None:
    """Erase what was deleted, and rebuild what is doubtful in Chroma.

    Example:
      semantic-retriever repair ./helpdesk
    """
    with open_existing(location) as index:
        index.repair()
    print("Repaired and compacted.")


def backup(location: Location, *, destination: str) -> None:
    """Write a consistent copy to a new folder, which opens as an index.

    It holds every vector, and other processes can go on working meanwhile.
    Back up a PostgreSQL ledger with pg_dump.

    Example:
      semantic-retriever backup ./helpdesk backups/monday
    """
    with open_existing(location) as index:
        index.backup(destination)
    print(printable(f"Backed up to {destination}."))


def drop_tenant(location: Location, *, tenant: str) -> None:
    """Erase a tenant from every file of the index, restricted documents included.

    If it is interrupted, run it again: it erases even when the tenant has gone.

    Example:
      semantic-retriever drop-tenant ./helpdesk globex
    """
    with open_existing(location) as index:
        if not (count := index.drop_tenant(tenant)):
            raise CommandError(
                f"There is no tenant {brief(tenant)} among {brief(index.tenants())}. "
                "If there was one, nothing of it is left."
            )
    print(f"Erased {counted(count, 'document')}.")
