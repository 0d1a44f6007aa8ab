"""The short commands: `info`, `export`, `mcp`, `check` and `repair`."""

import sys
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

from semantic_retriever import ALL_ROLES
from semantic_retriever.access import Roles
from semantic_retriever.adapters.tool import json_line
from semantic_retriever.cli.lines import MAPPING_KEY, line_of
from semantic_retriever.cli.options import (
    CommandError,
    Location,
    chosen_mode,
    chosen_scope,
    open_existing,
)
from semantic_retriever.cli.terminal import counted, note, printable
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


def export(location: Location, *, output: Path | None, tenant: str | None) -> None:
    """Write JSON Lines that ingest reads back.

    The first line holds the mapping. Restricted documents are included.

    Example:
      semantic-retriever export ./helpdesk -o helpdesk.jsonl
    """
    with open_existing(location) as index:
        tenants, count = index.tenants(), 0
        if tenant is not None and tenant not in tenants:
            raise CommandError(f"There is no tenant {brief(tenant)} among {brief(tenants)}.")
        target = output.open("w", encoding="utf-8") if output else nullcontext(sys.stdout)
        with target as file:
            body = {"mappings": index.mapping, "settings": index.settings}
            print(json_line({MAPPING_KEY: body}), file=file)
            for name in [tenant] if tenant else tenants:
                for record in index.scope(name, ALL_ROLES).scan():
                    print(json_line(line_of(record, name)), file=file)
                    count += 1
    note(f"Exported {counted(count, 'document')}.")


def mcp(
    location: Location,
    *,
    tenant: str | None,
    roles: Roles,
    filters: Sequence[str],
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

    The tenant, the roles and the filters are fixed at launch.

    Example:
      semantic-retriever mcp ./helpdesk --tenant acme --filterable language:keyword
    """
    try:
        from semantic_retriever.adapters.mcp_server import serve
    except ImportError as error:
        raise CommandError(str(error)) from None
    typed = (field.partition(":") for field in filterable)
    with open_existing(location) as index:
        scope = chosen_scope(index, tenant, roles, filters)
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
        print(printable(problem.replace("repair()", "`semantic-retriever repair`")))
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
