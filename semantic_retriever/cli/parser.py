"""The commands' options and help. Each option becomes a parameter of its command's function."""

import os
from argparse import ArgumentParser, RawDescriptionHelpFormatter
from collections.abc import Callable
from importlib.metadata import version
from inspect import cleandoc
from pathlib import Path
from typing import get_args

from semantic_retriever import ALL_ROLES
from semantic_retriever.cli import operations
from semantic_retriever.cli.adopt import import_chroma
from semantic_retriever.cli.ingest import ingest
from semantic_retriever.cli.search import search
from semantic_retriever.schema.mapping import DEFAULT_MODEL
from semantic_retriever.search.request import Mode, Plan, Unit

_PROGRAM = "semantic-retriever"


def parser() -> ArgumentParser:
    root = ArgumentParser(_PROGRAM, description="Fill, search and maintain an index.")
    root.add_argument("--version", action="version", version=f"%(prog)s {version(_PROGRAM)}")
    commands = root.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(name: str, run: Callable[..., None]) -> ArgumentParser:
        """The function's docstring is the help."""
        description = cleandoc(run.__doc__ or "")
        added = commands.add_parser(
            name,
            help=description.partition("\n")[0],
            description=description,
            formatter_class=RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        added.set_defaults(run=run)
        _location(added)
        return added

    _ingest(command("ingest", ingest))
    _search(command("search", search))
    _json(command("info", operations.info), "print JSON, with the whole mapping and the settings")
    _export(command("export", operations.export))
    _mcp(command("mcp", operations.mcp))
    _import(command("import-chroma", import_chroma))
    command("check", operations.check)
    command("repair", operations.repair)
    return root


def _location(command: ArgumentParser) -> None:
    command.add_argument("index", help="the index's folder")
    servers = command.add_argument_group("servers")
    for option, variable, what in (
        ("--database-url", "SEMANTIC_RETRIEVER_DATABASE_URL", "PostgreSQL for the ledger"),
        ("--chroma", "SEMANTIC_RETRIEVER_CHROMA", "a Chroma server for the vectors"),
    ):
        default = os.environ.get(variable) or None
        summary = f"{what}, in place of the folder (or ${variable})"
        servers.add_argument(option, metavar="URL", default=default, help=summary)


def _ingest(command: ArgumentParser) -> None:
    add = command.add_argument
    add("sources", nargs="+", metavar="source", help="a file, a folder, or - for stdin")
    either = command.add_mutually_exclusive_group().add_argument
    either(
        "--mapping",
        dest="mapping_file",
        type=Path,
        metavar="FILE",
        help="a mapping or create-index body, as JSON; it must agree with an existing index's",
    )
    either("--model", help=f"the model of a new index with one field (default: {DEFAULT_MODEL})")
    add("--id-field", metavar="KEY", help="the key or column that holds the id, in place of _id")
    add(
        "--field",
        help="where a file's text goes (default: the first semantic field); in a new index with "
        "no mapping, the semantic field's name (default: text)",
    )
    _repeated(command, "--role", "roles", "ROLE", "a role for documents that name none themselves")
    add("--prefix", default="", help="goes before the ids of files that are not stored yet")
    add("--replace", action="store_true", help="let a file take over the id of another file")
    add(
        "--prune",
        action="store_true",
        help="then delete what earlier runs read from these sources, and they no longer hold",
    )
    _writing(command)


def _export(command: ArgumentParser) -> None:
    add = command.add_argument
    add("-o", "--output", type=Path, metavar="FILE", help="the file to write (default: stdout)")
    add("--tenant", help="export only this tenant")


def _import(command: ArgumentParser) -> None:
    add = command.add_argument
    add("source", help="Chroma's persist directory, or its server's URL")
    add("--collection", help="the collection's name; needed if there are several")
    add("--model", help="the model that made the vectors; without it they are 'external'")
    add("--field", default="text", help="the semantic field to make (default: text)")
    _writing(command)


def _writing(command: ArgumentParser) -> None:
    command.add_argument(
        "--tenant",
        help="store everything under this tenant, and refuse a document that names another "
        "(default: each document's tenant_id)",
    )
    command.add_argument("-q", "--quiet", action="store_true", help="show no progress")


def _search(command: ArgumentParser) -> None:
    add = command.add_argument
    add("query", help="the text to search for")
    _reading(command, k=10)
    add(
        "--unit",
        choices=get_args(Unit),
        default="document",
        help="give each document's best passage, or every passage (default: document)",
    )
    add(
        "--plan",
        choices=get_args(Plan),
        default="auto",
        help="how dense vectors are searched (default: auto)",
    )
    _json(command, "print the hits as one JSON array, each with its whole source")
    add(
        "--explain",
        action="store_true",
        help="add the plan, the compiled where, the number of documents that pass the filter, "
        "and each leg's score; with --json, print an object of hits, plans, where and matching",
    )
    add(
        "--color",
        choices=("auto", "always", "never"),
        default="auto",
        help="colour the matching words, in place of listing them (default: auto, which colours "
        "in a terminal and honours NO_COLOR and FORCE_COLOR)",
    )


def _mcp(command: ArgumentParser) -> None:
    add = command.add_argument
    _reading(command, k=4)
    add("--description", help="tells the model what the documents are about")
    _repeated(
        command, "--filterable", "filterable", "FIELD[:TYPE]", "a field the model may filter on"
    )
    _repeated(command, "--metadata", "metadata", "FIELD", "a field that the model is shown")
    add("--max-chars", type=int, default=8000, help="the longest answer (default: 8000)")


def _reading(command: ArgumentParser, k: int) -> None:
    add = command.add_argument
    add("--tenant", help="the tenant to search; needed once there is one other than 'default'")
    either = command.add_mutually_exclusive_group().add_argument
    either(
        "--role",
        dest="roles",
        action="append",
        default=[],
        metavar="ROLE",
        help="a role to hold; may be repeated. With none, restricted documents stay hidden",
    )
    either(
        "--all-roles",
        dest="roles",
        action="store_const",
        const=ALL_ROLES,
        help="see every restricted document too",
    )
    _repeated(
        command, "--filter", "filters", "JSON", 'a filter that must hold, as {"language": "en"}'
    )
    add("-k", "--k", type=int, default=k, help=f"how many hits (default: {k})")
    add(
        "--mode",
        choices=get_args(Mode),
        help="how to rank (default: hybrid, or keyword if the vectors are external)",
    )
    _repeated(command, "--field", "fields", "FIELD[^WEIGHT]", "search this field, not all")
    add("--min-relevance", type=float, metavar="0..1", help="leave out hits below this relevance")
    add("--rerank", metavar="MODEL", help="a cross-encoder that reorders the best hits")


def _json(command: ArgumentParser, summary: str) -> None:
    command.add_argument("--json", dest="as_json", action="store_true", help=summary)


def _repeated(command: ArgumentParser, option: str, name: str, metavar: str, summary: str) -> None:
    summary += "; may be repeated"
    command.add_argument(
        option, dest=name, action="append", default=[], metavar=metavar, help=summary
    )
