"""The `delete` and `update` commands."""

from collections.abc import Sequence

from semantic_retriever import ALL_ROLES, Scope, SemanticIndex
from semantic_retriever.access import Roles
from semantic_retriever.cli.options import (
    CommandError,
    Location,
    chosen_scope,
    located,
    open_existing,
    parsed_json,
    without_repeats,
)
from semantic_retriever.cli.terminal import counted
from semantic_retriever.documents import ID_KEY, ROLES_KEY, Json
from semantic_retriever.errors import brief

_NO_SELECTION = "Select documents with --id, or with a --filter that has a condition."


def delete(
    location: Location,
    *,
    tenant: str | None,
    roles: Roles,
    filters: Sequence[str],
    ids: Sequence[str],
    dry_run: bool,
) -> None:
    """Delete the documents that have one of the ids and pass every filter.

    It needs --id or --filter, and also --role or --all-roles if they select a
    restricted document.

    Example:
      semantic-retriever delete ./helpdesk --tenant acme --filter '{"status": "draft"}'
    """
    selection = _selection(ids, filters)
    with open_existing(location) as index:
        scope = _scope_for(selection, index, tenant, roles)
        count = scope.count(selection) if dry_run else scope.delete(filter=selection)
    print(f"{'Would delete' if dry_run else 'Deleted'} {counted(count, 'document')}.")


def update(
    location: Location,
    *,
    tenant: str | None,
    roles: Roles,
    filters: Sequence[str],
    ids: Sequence[str],
    to_set: Sequence[str],
    to_unset: Sequence[str],
    to_add: Sequence[str],
    to_remove: Sequence[str],
) -> None:
    """Change the metadata or roles of documents, in one transaction and with no model.

    It selects documents as delete does.

    Example:
      semantic-retriever update ./helpdesk --tenant acme --all-roles \\
          --filter '{"team": "billing"}' --remove '{"allowed_roles": ["contractor"]}'
    """
    selection = _selection(ids, filters)
    if not (to_set or to_unset or to_add or to_remove):
        raise CommandError("Say what to change, with --set, --unset, --add or --remove.")
    with open_existing(location) as index:
        count = _scope_for(selection, index, tenant, roles).update(
            filter=selection,
            set=_merged(to_set, "--set"),
            unset=to_unset,
            add=_merged(to_add, "--add"),
            remove=_merged(to_remove, "--remove"),
        )
    print(f"Updated {counted(count, 'document')}.")


def _selection(ids: Sequence[str], filters: Sequence[str]) -> Json:
    conditions = [parsed_json(text, "--filter") for text in filters]
    if ids:
        conditions.append({ID_KEY: {"$in": list(ids)}})
    if not any(conditions):
        raise CommandError(_NO_SELECTION)
    return {"$and": conditions}


def _scope_for(selection: Json, index: SemanticIndex, tenant: str | None, roles: Roles) -> Scope:
    """Passing over restricted documents unasked would leave a revocation half done."""
    scope = chosen_scope(index, tenant, roles)
    scope._selection(None, selection, _NO_SELECTION)  # A dry run refuses what a real one would.
    restricted = {"$and": [selection, {ROLES_KEY: {"$exists": True}}]}
    if not scope.roles and (hidden := index.scope(scope.tenant, ALL_ROLES).count(restricted)):
        raise CommandError(
            f"This selects {counted(hidden, 'restricted document')}, so nothing was changed. "
            "Add --all-roles, or --role to keep to what a role sees."
        )
    return scope


def _merged(texts: Sequence[str], option: str) -> Json:
    objects = [parsed_json(text, option) for text in texts]
    with located(option):
        for given in objects:
            if not isinstance(given, dict):
                raise ValueError(f"it takes a JSON object, not {brief(given)}")
        return without_repeats(pair for given in objects for pair in given.items())
