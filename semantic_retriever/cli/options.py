"""The options that several commands share, and the index and scope that they stand for."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import click
from click import ClickException, argument, option

from semantic_retriever import ALL_ROLES, Scope, SemanticIndex
from semantic_retriever.access import OMITTED
from semantic_retriever.cli.terminal import note
from semantic_retriever.documents import DEFAULT_TENANT, Json
from semantic_retriever.errors import brief, distribution
from semantic_retriever.files.lines import parsed
from semantic_retriever.index import index_exists

flag = partial(option, is_flag=True)
commands = click.version_option(package_name=distribution(), message="%(prog)s %(version)s")(
    click.Group("semantic-retriever", context_settings={"help_option_names": ["-h", "--help"]})
)
commands.help = "Fill, search and maintain an index."


def repeated(*names: str, metavar: str, help: str) -> Any:
    return option(*names, multiple=True, metavar=metavar, help=f"{help} May be repeated.")


def _server(name: str, what: str) -> Any:
    variable = f"SEMANTIC_RETRIEVER_{name.upper().replace('-', '_')}"
    summary = f"{what}, in place of the folder (or ${variable})."
    return option(f"--{name}", metavar="URL", envvar=variable, help=summary)


_DATABASE = _server("database-url", "PostgreSQL for the ledger")
_CHROMA = _server("chroma", "A Chroma server for the vectors")
SCOPE = [
    option("--tenant", help="Whose documents; needed once there is a tenant other than 'default'."),
    repeated("--role", metavar="ROLE", help="A role to hold, to see restricted documents."),
    flag("--all-roles", help="See every restricted document too."),
    repeated("--filter", metavar="JSON", help='A filter that must hold, as {"language": "en"}.'),
]


class Place(NamedTuple):
    """Where an index is kept. What it opens is closed when the command ends."""

    folder: str
    database_url: str | None
    chroma: str | None

    def exists(self) -> bool:
        return index_exists(self.folder, self.database_url)

    def open_or_create(self, mapping: Json | None) -> SemanticIndex:
        folder, url, chroma = self
        index = SemanticIndex(folder, mapping, database_url=url, chroma=chroma)
        return click.get_current_context().with_resource(index)

    def open(self) -> SemanticIndex:
        """Unlike `SemanticIndex`, this makes no index at a mistyped path."""
        if not self.exists():
            place = "that database" if self.database_url else os.path.abspath(self.folder)
            raise ClickException(f"There is no index in {place}. Make one with ingest.")
        return self.open_or_create(None)


def command(example: str, *options: Any) -> Callable[[Callable[..., None]], None]:
    """Adds a function as a command, which takes the index first. Its docstring is the help."""

    def add(run: Callable[..., None]) -> None:
        def located(index: str, database_url: str | None, chroma: str | None, **rest: Any) -> None:
            if rest.get("all_roles") and rest["role"]:
                raise click.UsageError("--role and --all-roles exclude each other.")
            run(Place(index, database_url, chroma), **rest)

        for decorate in reversed([argument("index"), *options, _DATABASE, _CHROMA]):
            decorate(located)
        epilog = f"\b\nExample:\n  semantic-retriever {example}"
        commands.command(example.split()[0], help=run.__doc__, epilog=epilog)(located)

    return add


def scope_of(index: SemanticIndex, options: Json) -> Scope:
    """Takes the options that make the scope out of `options`."""
    tenant, roles, tenants = options.pop("tenant"), options.pop("role"), index.tenants()
    if tenant is None and set(tenants) - {DEFAULT_TENANT}:
        raise ClickException(f"Choose a tenant with --tenant. The index has {brief(tenants)}.")
    scope = index.scope(
        OMITTED if tenant is None else tenant,
        ALL_ROLES if options.pop("all_roles") else roles,
        all_of(options.pop("filter", ())),
        shared=options.pop("shared", ()),
    )
    for name in sorted({scope.tenant, *scope.shared} - {*tenants}):
        note(f"Tenant {brief(name)} has no documents.")
    return scope


def all_of(texts: Sequence[str]) -> Json:
    """Each is kept, so that a second --filter cannot lift the first."""
    return {"$and": [parsed(text, "--filter") for text in texts]}
