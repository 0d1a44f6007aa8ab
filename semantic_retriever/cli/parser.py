"""The commands and their options."""

import os
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import get_args

from semantic_retriever.cli import operations
from semantic_retriever.cli.adopt import import_chroma
from semantic_retriever.cli.ingest import ingest
from semantic_retriever.cli.search import search
from semantic_retriever.search.request import Mode, Plan, Unit

_PROGRAM = "semantic-retriever"


def parser() -> ArgumentParser:
    root = ArgumentParser(_PROGRAM, description="Fill, search and maintain an index.")
    root.add_argument("--version", action="version", version=f"%(prog)s {version(_PROGRAM)}")
    commands = root.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(name: str, run: Callable[[Namespace], None], summary: str) -> ArgumentParser:
        one = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        one.set_defaults(run=run)
        one.add_argument("index", help="the index's folder")
        servers = one.add_argument_group("servers")
        for option, variable, what in (
            ("--database-url", "SEMANTIC_RETRIEVER_DATABASE_URL", "PostgreSQL for the ledger"),
            ("--chroma", "SEMANTIC_RETRIEVER_CHROMA", "a Chroma server for the vectors"),
        ):
            default = os.environ.get(variable) or None
            servers.add_argument(
                option, metavar="URL", default=default, help=f"{what} (or ${variable})"
            )
        return one

    _ingest(command("ingest", ingest, "Store JSON Lines, and text or Markdown files."))
    _search(command("search", search, "Search one tenant's documents."))
    info = command("info", operations.info, "Show the fields and the tenants.")
    info.add_argument("--json", action="store_true", help="print JSON, with the whole mapping")
    export = command("export", operations.export, "Write JSON Lines that ingest reads back.")
    export.add_argument("-o", "--output", type=Path, metavar="FILE", help="default: stdout")
    export.add_argument("--tenant", help="only this tenant")
    _mcp(command("mcp", operations.mcp, "Serve search and fetch tools over stdio."))
    _import(command("import-chroma", import_chroma, "Adopt a Chroma collection and its vectors."))
    command("check", operations.check, "Compare Chroma with the ledger.")
    command("repair", operations.repair, "Rebuild Chroma, and erase what was deleted.")
    return root


def _ingest(command: ArgumentParser) -> None:
    add = command.add_argument
    add("sources", nargs="+", metavar="source", help="a file, a folder, or - for stdin")
    either = command.add_mutually_exclusive_group().add_argument
    either("--mapping", type=Path, metavar="FILE", help="a mapping or create-index body, as JSON")
    either("--model", help="the model of a new index with one field, 'text'")
    add("--id-field", metavar="KEY", help="the key that holds the id, where there is no _id")
    add("--field", help="where a text file's content goes (default: the first semantic field)")
    _writing(command)


def _import(command: ArgumentParser) -> None:
    add = command.add_argument
    add("source", help="Chroma's persist directory, or its server's URL")
    add("--collection", help="needed if there are several")
    add("--model", help="the model that made the vectors; without it they are 'external'")
    add("--field", default="text", help="the semantic field to make (default: text)")
    _writing(command)


def _writing(command: ArgumentParser) -> None:
    command.add_argument("--tenant", help="default: each document's tenant_id")
    command.add_argument("-q", "--quiet", action="store_true", help="show no progress")


def _search(command: ArgumentParser) -> None:
    add = command.add_argument
    add("query")
    _reading(command, k=10)
    add("--unit", choices=get_args(Unit), default="document")
    add("--plan", choices=get_args(Plan), default="auto")
    add("--json", action="store_true", help="print JSON")
    add("--explain", action="store_true", help="show the plan, the where and each leg's score")
    add("--color", choices=("auto", "always", "never"), default="auto")


def _mcp(command: ArgumentParser) -> None:
    add = command.add_argument
    _reading(command, k=4)
    add("--description", help="tells the model what the documents are about")
    _repeated(command, "--filterable", "FIELD[:TYPE]", "a field that the model may filter on")
    _repeated(command, "--metadata", "FIELD", "a field that the model is shown")
    add("--max-chars", type=int, default=8000, help="the longest answer (default: 8000)")


def _reading(command: ArgumentParser, k: int) -> None:
    add = command.add_argument
    add("--tenant", help="needed once the index has tenants")
    roles = command.add_mutually_exclusive_group().add_argument
    roles("--role", action="append", default=[], help="a role to hold; may be repeated")
    roles("--all-roles", action="store_true", help="see every restricted document too")
    _repeated(command, "--filter", "JSON", 'such as \'{"language": "en"}\'')
    add("-k", "--k", type=int, default=k, help=f"how many hits (default: {k})")
    add("--mode", choices=get_args(Mode), help="default: hybrid")
    _repeated(command, "--field", "FIELD[^WEIGHT]", "search this field, not all")
    add("--min-relevance", type=float, metavar="0..1", help="leave out hits below this")
    add("--rerank", metavar="MODEL", help="a cross-encoder")


def _repeated(command: ArgumentParser, option: str, metavar: str, summary: str) -> None:
    summary += "; may be repeated"
    command.add_argument(option, action="append", default=[], metavar=metavar, help=summary)
