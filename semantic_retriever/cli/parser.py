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
from semantic_retriever.cli.changing import delete, update
from semantic_retriever.cli.export import export
from semantic_retriever.cli.ingest import ingest
from semantic_retriever.cli.listing import facets, list_documents
from semantic_retriever.cli.search import HALF_LIFE_DAYS, search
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
    _list(command("list", list_documents))
    _facets(command("facets", facets))
    _json(command("info", operations.info), "print JSON, with the whole mapping and the settings")
    _update(command("update", update))
    _delete(command("delete", delete))
    command("drop-tenant", operations.drop_tenant).add_argument("tenant", help="the one to erase")
    _export(command("export", export))
    command("backup", operations.backup).add_argument("destination", help="the folder to write")
    _import(command("import-chroma", import_chroma))
    _mcp(command("mcp", operations.mcp))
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
    _repeated(
        command,
        "--role",
        "roles",
        "ROLE",
        "a role for documents that name none themselves. It replaces an earlier --role, and "
        "never widens roles that were set another way",
    )
    add(
        "--prefix",
        default="",
        help="goes before the ids of files that are not stored yet; refused for a document that "
        "has an id of its own",
    )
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
    _ranking(command, k=10)
    add("--offset", type=int, default=0, metavar="N", help="skip this many hits")
    add("--group-by", metavar="KEY", help="keep only the best hit for each value of this key")
    add("--recency", metavar="KEY", help="favour documents with a later date under this key")
    add(
        "--half-life",
        type=float,
        metavar="DAYS",
        help=f"the age at which --recency favours half as much (default: {HALF_LIFE_DAYS})",
    )
    add(
        "--context",
        type=int,
        default=0,
        metavar="N",
        help="widen each hit by this many passages on either side, and show all of it",
    )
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
    _ranking(command, k=4)
    add("--description", help="tells the model what the documents are about")
    _repeated(
        command, "--filterable", "filterable", "FIELD[:TYPE]", "a field the model may filter on"
    )
    _repeated(command, "--metadata", "metadata", "FIELD", "a field that the model is shown")
    add("--max-chars", type=int, default=8000, help="the longest answer (default: 8000)")


def _list(command: ArgumentParser) -> None:
    add = command.add_argument
    _scope(command)
    add("--order-by", metavar="KEY", help="sort by this key; documents without it come last")
    add("--desc", dest="descending", action="store_true", help="start with the highest value")
    add("--offset", type=int, default=0, metavar="N", help="skip this many documents")
    add("--limit", type=int, metavar="N", help="list no more than this many")
    _json(command, "print whole documents, as JSON Lines")


def _facets(command: ArgumentParser) -> None:
    command.add_argument("key", help="the key whose values are counted")
    _scope(command)
    _shared(command)
    _json(command, "print one JSON array of objects with a value and a count")


def _update(command: ArgumentParser) -> None:
    _selection(command)
    _repeated(command, "--set", "to_set", "JSON", 'new values, as {"reviewed": true}')
    _repeated(command, "--unset", "to_unset", "KEY", "a key to remove")
    _repeated(command, "--add", "to_add", "JSON", 'members to add to lists, as {"tags": ["new"]}')
    _repeated(command, "--remove", "to_remove", "JSON", "members to remove from lists")


def _delete(command: ArgumentParser) -> None:
    _selection(command)
    command.add_argument("--dry-run", action="store_true", help="only count the documents")


def _selection(command: ArgumentParser) -> None:
    _scope(command)
    _repeated(command, "--id", "ids", "ID", "a document's id")


def _scope(command: ArgumentParser) -> None:
    command.add_argument(
        "--tenant", help="whose documents; needed once there is a tenant other than 'default'"
    )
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


def _shared(command: ArgumentParser) -> None:
    _repeated(command, "--shared", "shared", "TENANT", "also read this tenant's open documents")


def _ranking(command: ArgumentParser, k: int) -> None:
    add = command.add_argument
    _scope(command)
    _shared(command)
    add("-k", "--k", type=int, default=k, help=f"how many hits (default: {k})")
    add(
        "--mode",
        choices=get_args(Mode),
        help="how to rank (default: hybrid, or keyword if no model can embed the query)",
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
