"""From the options that several commands share to an index and a scope."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from semantic_retriever import Scope, SemanticIndex
from semantic_retriever.access import OMITTED, Roles
from semantic_retriever.cli.terminal import note
from semantic_retriever.documents import DEFAULT_TENANT, Json
from semantic_retriever.errors import brief
from semantic_retriever.index import require_no_remains
from semantic_retriever.ledger import Ledger
from semantic_retriever.schema.fields import EXTERNAL
from semantic_retriever.search.request import Mode


class CommandError(Exception):
    """Something that the person at the terminal can put right."""


class Location(NamedTuple):
    """Where an index is kept."""

    folder: str
    database_url: str | None
    chroma: str | None


@contextmanager
def located(place: str) -> Iterator[None]:
    """Says where in the input a ValueError arose."""
    try:
        yield
    except ValueError as error:
        raise CommandError(f"{place}: {str(error).rstrip('.')}.") from None


def open_or_create(
    location: Location, mapping: Json | None, models: Mapping[str, object] | None = None
) -> SemanticIndex:
    return SemanticIndex(
        location.folder,
        mapping,
        models=models,
        database_url=location.database_url,
        chroma=location.chroma,
    )


def exists(location: Location) -> bool:
    folder = Path(location.folder).expanduser().resolve()
    require_no_remains(folder, has_ledger=location.database_url is None)
    with closing(Ledger(folder, location.database_url)) as ledger:
        return ledger.database.exists()


def open_existing(location: Location) -> SemanticIndex:
    """Unlike `SemanticIndex`, this makes no index at a mistyped path."""
    if not exists(location):
        place = "that database" if location.database_url else os.path.abspath(location.folder)
        raise CommandError(f"There is no index in {place}. Make one with ingest or import-chroma.")
    return open_or_create(location, None)


def chosen_scope(
    index: SemanticIndex, tenant: str | None, roles: Roles, filters: Sequence[str]
) -> Scope:
    tenants = index.tenants()
    if tenant is None and set(tenants) - {DEFAULT_TENANT}:
        raise CommandError(f"Choose a tenant with --tenant. The index has {brief(tenants)}.")
    scope = index.scope(OMITTED if tenant is None else tenant, roles)
    if scope.tenant not in tenants:
        note(f"Tenant {brief(scope.tenant)} has no documents.")
    # Each is kept, so that a second --filter cannot lift the first.
    return scope.narrow(filter={"$and": [parsed_json(text, "--filter") for text in filters]})


def chosen_mode(scope: Scope, mode: Mode | None, fields: Sequence[str]) -> Mode:
    if mode is None and not fields and EXTERNAL in scope.semantic_fields.values():
        note("Searching by keyword, since the vectors are external and no model embeds queries.")
        return "keyword"
    return mode or "hybrid"


def model_id(name: str) -> str:
    """A folder is stored by its full path, so that the index opens from anywhere."""
    return os.path.abspath(name) if os.path.isdir(name) else name


def parsed_json(text: str | bytes, what: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise CommandError(f"{what} is not valid JSON: {error}.") from None
