"""Deleting stored documents, and changing their metadata."""

from collections.abc import Callable
from itertools import filterfalse
from typing import NamedTuple

from pydantic_core import from_json, to_json

from semantic_retriever import tracing
from semantic_retriever.access import Access
from semantic_retriever.documents import ROLES_KEY, Json, Record
from semantic_retriever.engine import Engine, require_tenant
from semantic_retriever.errors import DocumentError, ScopeError
from semantic_retriever.filters.tree import EVERYTHING, Node
from semantic_retriever.ingest.edits import Edit, apply, check_edits
from semantic_retriever.ingest.roles import Roles, after_update, keep_roles
from semantic_retriever.ledger import Writer
from semantic_retriever.ledger.reader import pages
from semantic_retriever.ledger.rows import DocumentRef, NewDocument, StoredDocument, Tenant
from semantic_retriever.schema.catalog import Catalog
from semantic_retriever.schema.validation import check_access_keys, refused, serialised
from semantic_retriever.segments.store import weight_of_changes
from semantic_retriever.segments.view import View


class Selection(NamedTuple):
    """The visible documents of a scope's own tenant that have one of `ids` and pass `filter`.

    With `leaves_roles`, deleted ones leave their roles to the next version of their wholes.
    """

    access: Access
    ids: list[bytes] | None
    filter: Node = EVERYTHING
    leaves_roles: bool = False


class _Counts(NamedTuple):
    """`rewritten` counts those of the changed documents that segments have to take in anew."""

    selected: int = 0
    changed: int = 0
    rewritten: int = 0


#: From a selected document to its new version, to its ref to delete it, or to None to leave it.
_Decide = Callable[[DocumentRef, StoredDocument, Record, Catalog], NewDocument | DocumentRef | None]


def delete(
    engine: Engine, selection: Selection, keep: Callable[[DocumentRef], bool] = lambda _: False
) -> int:
    count = _change(engine, selection, lambda ref, *_: ref, keep).changed
    tracing.note(deleted=count)
    return count


def update(engine: Engine, selection: Selection, edits: list[Edit]) -> int:
    """Returns how many documents were selected. One that the edits leave alone is not written."""
    access = selection.access
    check_edits(edits, checked := engine.ledger.catalog())
    given = {edit.path: edit.value for edit in edits if edit.operation != "unset"}

    names = {edit.path.partition(".")[0] for edit in edits}

    def edited(
        ref: DocumentRef, stored: StoredDocument, record: Record, catalog: Catalog
    ) -> NewDocument | None:
        nonlocal checked
        if catalog is not checked:
            check_edits(edits, checked := catalog)
        revoked = ref.revoked
        before = Roles.of(record.source, revoked) if ROLES_KEY in names else None
        try:
            for edit in edits:
                apply(edit, record.source)
            source = serialised(record, catalog).source
        except ValueError as error:
            raise DocumentError(f"{refused(record.id, error)} Nothing was changed.") from None
        if source == stored.source:
            return None
        if not access.sees(record):
            cause = "the scope could no longer read it; to do that, use a scope with ALL_ROLES"
            raise ScopeError(f"{refused(record.id, cause)} Nothing was changed.")
        if before:
            revoked = after_update(before, record.source).record
        # Segments can take over new metadata, but text that they search has to be analysed again.
        recorded = None if names & catalog.searched_names else _recorded(names, ref, record.source)
        _, name, parent, _, attachment = stored
        return NewDocument(
            name, parent, source, attachment, None, None, ref, revoked, None, recorded
        )

    try:
        check_access_keys(given, engine.ledger.latest_catalog, scoped=True)
    except ValueError as error:
        raise DocumentError(f"update() was refused: {error}.") from None
    selected, changed, _ = _change(engine, selection, edited, lambda _: False)
    tracing.note(matching=selected, stored=changed)
    return selected


def _recorded(names: set[str], ref: DocumentRef, source: Json) -> bytes:
    """These edits, and the earlier ones since the document's content was written."""
    names = names.union(from_json(ref.edits)[0]) if ref.edits else names
    values = {key: value for key, value in source.items() if key.partition(".")[0] in names}
    return to_json([sorted(names), values])


def _change(
    engine: Engine, selection: Selection, decide: _Decide, spared: Callable[[DocumentRef], bool]
) -> _Counts:
    """One transaction. Segments only put documents forward. The ledger's row decides on access."""
    access, ids, node = selection.access.own, selection.ids, selection.filter
    if ids is None or access.pinned or node != EVERYTHING:
        # This refuses a bad bound, and builds or loads what is needed outside the lock.
        engine.view(access, lambda view: view.select(node))

    def work(writer: Writer) -> tuple[Tenant, _Counts]:
        require_tenant(writer, access)
        if not (tenant := writer.tenant(access.tenant)).size:
            return tenant, _Counts()
        tenant, catalog = writer.lock([access.tenant])[access.tenant], writer.catalog
        judge, selected, changed, rewritten = access.unexpired(catalog), 0, 0, 0
        if ids is None:
            serials = _serials(node, engine.view_in(writer, access, [access.tenant]))
            refs = writer.refs_by_serial(tenant.key, serials)
        else:
            refs, judge = writer.refs_by_id(tenant.key, ids), judge.pinning(node)
        for page in pages(filterfalse(spared, refs)):
            decisions = [
                decide(ref, stored, record, catalog)
                for ref, stored in zip(page, writer.load(tenant.key, page), strict=True)
                if judge.sees(record := stored.record())
            ]
            added = [new for new in decisions if type(new) is NewDocument]
            deleted = [ref for ref in decisions if type(ref) is DocumentRef]
            if selection.leaves_roles:
                keep_roles(writer, tenant, deleted)
            if added or deleted:
                tenant = writer.change(tenant, added, deleted)
            selected, changed = selected + len(decisions), changed + len(added) + len(deleted)
            rewritten += sum([new.edits is None for new in added])
        return tenant, _Counts(selected, changed, rewritten)

    tenant, counts = engine.ledger.write(work)
    tracing.stage_done("write")
    if counts.changed:
        engine.note_write(tenant, counts.rewritten + weight_of_changes(tenant, counts.changed))
        engine.after_writes([tenant.name], counts.changed)
    return counts


def _serials(node: Node, view: View) -> list[int]:
    return [n for part in view.select(node) for n in part.segment.serials[part.rows].tolist()]
