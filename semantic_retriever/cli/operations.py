"""The short commands: `info`, `export`, `mcp`, `check` and `repair`."""

import sys
from argparse import Namespace
from contextlib import nullcontext

from semantic_retriever import ALL_ROLES
from semantic_retriever.adapters.tool import json_line
from semantic_retriever.cli.lines import MAPPING_KEY, line_of
from semantic_retriever.cli.options import CommandError, chosen_scope, open_existing, search_options
from semantic_retriever.cli.terminal import counted, note, printable
from semantic_retriever.errors import brief
from semantic_retriever.schema.mapping import parse_mapping


def info(args: Namespace) -> None:
    with open_existing(args) as index:
        tenants = {name: index.scope(name, ALL_ROLES).count() for name in index.tenants()}
        mapping, settings, documents = index.mapping, index.settings, sum(tenants.values())
    if args.json:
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


def export(args: Namespace) -> None:
    with open_existing(args) as index:
        tenants, count = index.tenants(), 0
        if args.tenant is not None and args.tenant not in tenants:
            raise CommandError(f"There is no tenant {brief(args.tenant)} among {brief(tenants)}.")
        output = args.output.open("w", encoding="utf-8") if args.output else nullcontext(sys.stdout)
        with output as file:
            body = {"mappings": index.mapping, "settings": index.settings}
            print(json_line({MAPPING_KEY: body}), file=file)
            for tenant in [args.tenant] if args.tenant else tenants:
                for record in index.scope(tenant, ALL_ROLES).scan():
                    print(json_line(line_of(record, tenant)), file=file)
                    count += 1
    note(f"Exported {counted(count, 'document')}.")


def mcp(args: Namespace) -> None:
    try:
        from semantic_retriever.adapters.mcp_server import serve
    except ImportError as error:
        raise CommandError(str(error)) from None
    typed = (one.partition(":") for one in args.filterable)
    with open_existing(args) as index:
        scope = chosen_scope(index, args)
        serve(
            scope,
            description=args.description,
            filterable={name: kind or None for name, _, kind in typed},
            metadata=args.metadata,
            max_chars=args.max_chars,
            **search_options(scope, args),
        )


def check(args: Namespace) -> None:
    with open_existing(args) as index:
        report = index.check()
    print(f"{counted(report.documents, 'document')}, {counted(report.passages, 'passage')}.")
    for problem in report.problems:
        print(printable(problem.replace("repair()", "`semantic-retriever repair`")))
    if not report.ok:
        raise CommandError(f"The check found {counted(len(report.problems), 'problem')}.")
    if report.chroma_compared:
        print("Chroma agrees with the ledger.")
    else:
        print(
            "The ledger is sound. Chroma was not compared: "
            "another process holds it, or no field has dense vectors."
        )


def repair(args: Namespace) -> None:
    with open_existing(args) as index:
        index.repair()
    print("Repaired and compacted.")
