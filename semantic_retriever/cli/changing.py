"""The commands that fill, change and maintain an index."""

import os
import sys
from pathlib import Path
from typing import Any

from click import ClickException, UsageError, argument, option

from semantic_retriever import ALL_ROLES, IngestReport, Scope, SemanticIndex, adoption, read_files
from semantic_retriever.cli.options import SCOPE, Place, all_of, command, flag, repeated, scope_of
from semantic_retriever.cli.terminal import note, printable
from semantic_retriever.documents import ID_KEY, ROLES_KEY, Json
from semantic_retriever.errors import StorageError, brief
from semantic_retriever.files.lines import ExportHeader, parsed, without_repeats
from semantic_retriever.files.messages import counted, located
from semantic_retriever.filters.parse import parse_filter
from semantic_retriever.filters.tree import EVERYTHING
from semantic_retriever.ingest.exports import create_index
from semantic_retriever.schema.mapping import DEFAULT_MODEL, default_mapping

_WRITING = [
    option("--tenant", help="Store everything under this tenant (default: each one's tenant_id)."),
    flag("-q", "--quiet", help="Show no progress."),
]
_SELECTION = [*SCOPE, repeated("--id", metavar="ID", help="A document's id.")]


@command(
    "ingest ./helpdesk articles.jsonl manuals/ --tenant acme",
    argument("sources", nargs=-1, required=True, metavar="SOURCE..."),
    option("--mapping", metavar="FILE", help="A mapping or create-index body, as JSON."),
    option("--model", help=f"The model of a new index with one field (default: {DEFAULT_MODEL})."),
    option("--field", help="Where text goes (default: the first semantic field, or else text)."),
    option("--id-field", metavar="KEY", help="The key or column with the id, in place of _id."),
    option("--encoding", help="That of the text files, as shift_jis, where it is not recognised."),
    option("--delimiter", metavar="CHARACTER", help="What parts the cells of a CSV file."),
    option("--header-row", type=int, metavar="N", help="A table's header row, or 0 for none."),
    repeated("--role", "roles", metavar="ROLE", help="A role for documents that name none."),
    option("--prefix", default="", help="Goes before the ids of files that are not stored yet."),
    flag("--replace", help="Let a folder take over the name, and so the ids, of another."),
    flag("--prune", help="Then delete what these sources gave earlier, and no longer hold."),
    *_WRITING,
)
def ingest(
    at: Place, sources: list[str], mapping: str | None, model: str | None, **options: Any
) -> None:
    """Store the documents in files and folders, or - for stdin, making the index if there is none.

    A document that equals the stored one is skipped. A file that cannot be read is named and left
    out, and the exit status is then 1.
    """
    if mapping and model:
        raise UsageError("--mapping and --model exclude each other.")
    storing = {key: options.pop(key) for key in ("tenant", "replace", "prune")}
    storing["progress"] = not options.pop("quiet")
    new = default_mapping(_model_id(model or DEFAULT_MODEL), options["field"] or "text")
    given = parsed(Path(mapping).read_bytes(), mapping) if mapping else new if model else None
    # A stored index keeps its settings, so --model is only compared with its mapping.
    index = at.open_or_create(new["mappings"] if model else given) if at.exists() else None
    options |= {"roles": options["roles"] or None, "mapping": index.mapping if index else given}
    files = read_files(sources, **options)
    # Reading starts before the index is made, so that a wrong path leaves nothing behind.
    if (first := files.peek()) is None:
        nothing = f"{', '.join(sources)}: there are no documents."
        raise ClickException(" ".join(files.left_out.values()) or nothing)
    if isinstance(first, ExportHeader) and not index and given is None:
        with located(first.place):
            create_index(at.folder, at.database_url, first)
        index = at.open()
    index = index or at.open_or_create(new if given is None else given)
    report = index.ingest(files, embed_again=given is not None, **storing)
    _finish(index, report, f", deleted {report.deleted:,}" if storing["prune"] else "")


@command(
    "import-chroma ./helpdesk ./chroma_db --collection articles",
    argument("source"),
    option("--collection", help="The collection's name; needed if there are several."),
    option("--model", default="external", help="The model that made the vectors, if it is known."),
    option("--field", default="text", help="The semantic field to make (default: text)."),
    *_WRITING,
)
def import_chroma(at: Place, model: str, quiet: bool, **options: Any) -> None:
    """Adopt a langchain-chroma or LlamaIndex collection, from a folder or a URL, with its vectors.

    The source is not changed. Stop the programs that write to it first.
    """
    options |= {"model": _model_id(model), "progress": not quiet}
    _finish(*adoption.import_chroma(at.open_or_create, **options))
    if model == "external":
        note("The vectors are external: searching by meaning takes your own query vectors.")


@command(
    "update ./helpdesk --tenant acme --all-roles --id faq-1 --unset allowed_roles",
    *_SELECTION,
    repeated("--set", metavar="JSON", help='New values, as {"reviewed": true}.'),
    repeated("--unset", metavar="KEY", help="A key to remove."),
    repeated("--add", metavar="JSON", help='Members to add to lists, as {"tags": ["new"]}.'),
    repeated("--remove", metavar="JSON", help="Members to remove from lists."),
)
def update(at: Place, unset: list[str], **options: Any) -> None:
    """Change the metadata or roles of documents, selected as for delete, in one transaction."""
    edits = {key: _merged(options.pop(key), f"--{key}") for key in ("set", "add", "remove")}
    scope, selection = _selected(at, options)
    if not (unset or any(edits.values())):
        raise ClickException("Say what to change, with --set, --unset, --add or --remove.")
    print(f"Updated {counted(scope.update(None, selection, unset=unset, **edits), 'document')}.")


@command(
    """delete ./helpdesk --tenant acme --filter '{"status": "draft"}'""",
    *_SELECTION,
    flag("--dry-run", help="Only count the documents."),
)
def delete(at: Place, dry_run: bool, **options: Any) -> None:
    """Delete the documents that have one of the ids and pass every filter.

    It needs --id or --filter, and also --role or --all-roles if they select a restricted document.
    """
    scope, selection = _selected(at, options)
    count = scope.count(selection) if dry_run else scope.delete(filter=selection)
    print(f"{'Would delete' if dry_run else 'Deleted'} {counted(count, 'document')}.")


@command("drop-tenant ./helpdesk globex", argument("tenant"))
def drop_tenant(at: Place, tenant: str) -> None:
    """Erase a tenant from every file of the index. If it is interrupted, run it again."""
    if not (count := (index := at.open()).drop_tenant(tenant)):
        known = f"There is no tenant {brief(tenant)} among {brief(index.tenants())}"
        raise ClickException(f"{known}. If there was one, nothing of it is left.")
    print(f"Erased {counted(count, 'document')}.")


@command(
    "export ./helpdesk -o helpdesk.jsonl",
    option("-o", "--output", metavar="FILE", help="The file to write (default: stdout)."),
    option("--tenant", help="Export only this tenant."),
)
def export(at: Place, output: str | None, tenant: str | None) -> None:
    """Write JSON Lines that ingest reads back, restricted documents included."""
    note(f"Exported {counted(at.open().export(output or sys.stdout, tenant), 'document')}.")


@command("backup ./helpdesk backups/monday", argument("destination"))
def backup(at: Place, destination: str) -> None:
    """Write a consistent copy to a new folder, which opens as an index. Work can go on."""
    at.open().backup(destination)
    print(printable(f"Backed up to {destination}."))


@command("check ./helpdesk")
def check(at: Place) -> None:
    """Check the ledger, compare Chroma with it, and exit with 1 if there is a problem."""
    report = at.open().check()
    print(f"{counted(report.documents, 'document')}, {counted(report.passages, 'passage')}.")
    for problem in report.problems:
        print(printable(problem))
    if not report.ok:
        found = counted(len(report.problems), "problem")
        raise ClickException(f"The check found {found}. See `semantic-retriever repair --help`.")
    print("Chroma agrees with the ledger." if report.chroma_compared else "The ledger is sound.")


@command("repair ./helpdesk")
def repair(at: Place) -> None:
    """Erase what was deleted, and rebuild what is doubtful in Chroma."""
    at.open().repair()
    print("Repaired and compacted.")


def _model_id(name: str) -> str:
    """A folder is stored by its full path, so that the index opens from anywhere."""
    return os.path.abspath(name) if os.path.isdir(name) else name


def _finish(index: SemanticIndex, report: IngestReport, deleted: str = "") -> None:
    try:
        index.optimize()
    except StorageError as error:
        note(f"warning: {error} All is stored and can be searched; Chroma will follow later.")
    stored = counted(report.stored, "document")
    print(f"Stored {stored}, skipped {report.unchanged:,} unchanged{deleted}.")
    for cause in report.left_out:
        note(f"error: {cause}")
    if report.left_out:
        raise ClickException("Those were left out, wholly or from that line. The rest is stored.")


def _selected(at: Place, options: Json) -> tuple[Scope, Json]:
    selection, ids, index = all_of(options.pop("filter")), options.pop("id"), at.open()
    selection["$and"] += [{ID_KEY: {"$in": list(ids)}}] if ids else []
    scope = scope_of(index, options)
    if parse_filter(selection, scope.catalog.mapping.fields) == EVERYTHING:
        raise ClickException("Select documents with --id, or with a --filter that has a condition.")
    # Passing over restricted documents unasked would leave a revocation half done.
    restricted = {"$and": [selection, {ROLES_KEY: {"$exists": True}}]}
    if not scope.roles and (hidden := index.scope(scope.tenant, ALL_ROLES).count(restricted)):
        raise ClickException(
            f"This selects {counted(hidden, 'restricted document')}, so nothing was changed. "
            "Add --all-roles, or --role to keep to what a role sees."
        )
    return scope, selection


def _merged(texts: list[str], name: str) -> Json:
    objects = [parsed(text, name) for text in texts]
    with located(name):
        if not all(isinstance(given, dict) for given in objects):
            raise ValueError("it takes a JSON object")
        return without_repeats([pair for given in objects for pair in given.items()])
