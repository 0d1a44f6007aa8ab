"""From the options that several commands share to an index and a scope."""

import json
import os
from argparse import Namespace
from collections.abc import Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, NoReturn

from semantic_retriever import ALL_ROLES, Scope, SemanticIndex
from semantic_retriever.access import OMITTED
from semantic_retriever.cli.terminal import note
from semantic_retriever.documents import DEFAULT_TENANT, Json
from semantic_retriever.errors import brief
from semantic_retriever.ledger import Ledger
from semantic_retriever.ledger.databases import database
from semantic_retriever.schema.fields import EXTERNAL


class CommandError(Exception):
    """Something that the person at the terminal can put right."""


def open_or_create(
    args: Namespace, mapping: Json | None, models: Mapping[str, object] | None = None
) -> SemanticIndex:
    return SemanticIndex(
        args.index, mapping, models=models, database_url=args.database_url, chroma=args.chroma
    )


def exists(args: Namespace) -> bool:
    def absent() -> NoReturn:
        raise CommandError

    folder = Path(args.index).expanduser().resolve()
    file = database(folder, args.database_url).file
    if file is None or file.is_file():
        with suppress(CommandError), closing(Ledger(folder, args.database_url)) as ledger:
            ledger.open(absent)
            return True
    return False


def open_existing(args: Namespace) -> SemanticIndex:
    """Unlike `SemanticIndex`, this makes no index at a mistyped path."""
    if not exists(args):
        place = "that database" if args.database_url else os.path.abspath(args.index)
        raise CommandError(f"There is no index in {place}. Make one with ingest or import-chroma.")
    return open_or_create(args, None)


def chosen_scope(index: SemanticIndex, args: Namespace) -> Scope:
    tenants = index.tenants()
    if args.tenant is None and set(tenants) - {DEFAULT_TENANT}:
        raise CommandError(f"Choose a tenant with --tenant. The index has {brief(tenants)}.")
    tenant = OMITTED if args.tenant is None else args.tenant
    scope = index.scope(tenant, ALL_ROLES if args.all_roles else args.role)
    if scope.tenant not in tenants:
        note(f"Tenant {brief(scope.tenant)} has no documents.")
    # Each is kept, so that a second --filter cannot lift the first.
    filters = [parsed_json(one, "--filter") for one in args.filter]
    return scope.narrow(filter={"$and": filters})


def search_options(scope: Scope, args: Namespace) -> Json:
    mode = args.mode
    if mode is None and not args.field and EXTERNAL in scope.semantic_fields.values():
        note("Searching by keyword, since the vectors are external and no model embeds queries.")
        mode = "keyword"
    return {
        "k": args.k,
        "mode": mode or "hybrid",
        "fields": args.field or None,
        "min_relevance": args.min_relevance,
        "rerank": args.rerank,
    }


def model_id(name: str) -> str:
    """A folder is stored by its full path, so that the index opens from anywhere."""
    return os.path.abspath(name) if os.path.isdir(name) else name


def parsed_json(text: str | bytes, what: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise CommandError(f"{what} is not valid JSON: {error}.") from None
