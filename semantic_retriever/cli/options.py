"""From the options that several commands share to an index and a scope."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from semantic_retriever import Scope, SemanticIndex
from semantic_retriever.access import OMITTED, Roles
from semantic_retriever.cli.terminal import note
from semantic_retriever.documents import DEFAULT_TENANT, Json
from semantic_retriever.encoders.model import ModelFingerprint
from semantic_retriever.errors import MappingError, brief
from semantic_retriever.index import require_no_remains
from semantic_retriever.ledger import Ledger
from semantic_retriever.schema.catalog import Catalog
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
    index: SemanticIndex,
    tenant: str | None,
    roles: Roles,
    filters: Sequence[str] = (),
    shared: Sequence[str] = (),
) -> Scope:
    tenants = index.tenants()
    if tenant is None and set(tenants) - {DEFAULT_TENANT}:
        raise CommandError(f"Choose a tenant with --tenant. The index has {brief(tenants)}.")
    scope = index.scope(OMITTED if tenant is None else tenant, roles, shared=shared)
    for name in (scope.tenant, *scope.shared):
        if name not in tenants:
            note(f"Tenant {brief(name)} has no documents.")
    # Each is kept, so that a second --filter cannot lift the first.
    return scope.narrow(filter={"$and": [parsed_json(text, "--filter") for text in filters]})


def chosen_mode(scope: Scope, mode: Mode | None, fields: Sequence[str]) -> Mode:
    if mode or fields:
        return mode or "hybrid"
    if EXTERNAL in scope.semantic_fields.values():
        note("Searching by keyword, since the vectors are external and no model embeds queries.")
        return "keyword"
    for name, fingerprint in encoder_objects(scope.catalog).items():
        try:
            scope._engine.models.get(name, fingerprint)  # Its id may name the same model.
        except MappingError:
            note(f"Searching by keyword, since only Python has the encoder object {brief(name)}.")
            return "keyword"
    return "hybrid"


def encoder_objects(catalog: Catalog) -> dict[str, ModelFingerprint]:
    """By `model_id`, the models that the index was given as objects."""
    return {name: model for name, model in catalog.fingerprints_in_use.items() if model.supplied}


def model_id(name: str) -> str:
    """A folder is stored by its full path, so that the index opens from anywhere."""
    return os.path.abspath(name) if os.path.isdir(name) else name


def parsed_json(text: str | bytes, what: str) -> Any:
    try:
        return json.loads(text, object_pairs_hook=without_repeats)
    except (ValueError, RecursionError) as error:
        raise CommandError(f"{what} is not valid JSON: {error}.") from None


def without_repeats(pairs: Iterable[tuple[str, Any]]) -> Json:
    """Keeping only the last of a repeated key would drop a condition or a change."""
    found: Json = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key {brief(key)} is repeated")
        found[key] = value
    return found
