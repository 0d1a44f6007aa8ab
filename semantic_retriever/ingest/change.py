"""Deleting stored documents, and changing their metadata."""

from collections.abc import Callable
from functools import lru_cache, partial
from itertools import chain, filterfalse
from typing import NamedTuple

from pydantic_core import from_json, to_json

from semantic_retriever import tracing
from semantic_retriever.access import Access
from semantic_retriever.documents import ROLES_KEY, Record
from semantic_retriever.engine import Engine, require_tenant
from semantic_retriever.errors import DocumentError, ScopeError
from semantic_retriever.filters.tree import EVERYTHING, Node
from semantic_retriever.ingest.edits import Edit, apply, check_edits
from semantic_retriever.ingest.roles import Roles, after_update, keep_roles
from semantic_retriever.ledger import Writer
from semantic_retriever.ledger.reader import pages
from semantic_retriever.ledger.rows import DocumentRef, NewDocument, StoredDocument, Tenant
from semantic_retriever.schema.catalog import Catalog
from semantic_retriever.schema.validation import check_access_keys, check_keys, check_size, refused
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
    engine: Engine, selection: Selection, keep: Callable[[DocumentRef], bool] | None = None
) -> int:
    count = _change(engine, selection, lambda ref, *_: ref, keep).changed
    tracing.note(deleted=count)
    return count


def update(engine: Engine, selection: Selection, edits: list[Edit]) -> int:
    """Returns how many documents were selected. One that the edits leave alone is not written."""
    access = selection.access
    check_edits(edits, checked := engine.ledger.catalog())
    given = {edit.path: edit.value for edit in edits if edit.operation != "unset"}

    names = frozenset(edit.path.partition(".")[0] for edit in edits)
    edited_names = lru_cache(16)(partial(_edited_names, names))
    passed = b""  # Most documents end up with the same values as the one before.

    def edited(
        ref: DocumentRef, stored: StoredDocument, record: Record, catalog: Catalog
    ) -> NewDocument | None:
        nonlocal checked, passed
        if catalog is not checked:
            check_edits(edits, checked := catalog)
            passed = b""
        _, name, parent, old, attachment = stored
        revoked, source = ref.revoked, record.source
        before = Roles.of(source, revoked) if ROLES_KEY in names else None
        try:
            for edit in edits:
                apply(edit, source)
            if (dumped := to_json(source)) == old:
                return None
            check_size(source, dumped, attachment, catalog)
            listed, touched = edited_names(ref.edits)
            values = {k: v for k, v in source.items() if k.partition(".")[0] in touched}
            if (recorded := to_json([listed, values])) != passed:
                check_keys(values, catalog)
                passed = recorded
        except ValueError as error:
            raise DocumentError(f"{refused(record.id, error)} Nothing was changed.") from None
        if not access.sees(record):
            cause = "the scope could no longer read it; to do that, use a scope with ALL_ROLES"
            raise ScopeError(f"{refused(record.id, cause)} Nothing was changed.")
        if before:
            revoked = after_update(before, source).record
        # Segments can take over new metadata, but text that they search has to be analysed again.
        kept = recorded if names.isdisjoint(catalog.searched_names) else None
        return NewDocument(name, parent, dumped, attachment, None, None, ref, revoked, None, kept)

    try:
        check_access_keys(given, engine.ledger.latest_catalog, scoped=True)
    except ValueError as error:
        raise DocumentError(f"update() was refused: {error}.") from None
    selected, changed, _ = _change(engine, selection, edited)
    tracing.note(matching=selected, stored=changed)
    return selected


def _edited_names(names: frozenset[str], earlier: bytes | None) -> tuple[list[str], frozenset[str]]:
    """These and those of a document's earlier edits, in order and as a set."""
    names = names.union(from_json(earlier)[0]) if earlier else names
    return sorted(names), names


def _change(
    engine: Engine,
    selection: Selection,
    decide: _Decide,
    spared: Callable[[DocumentRef], bool] | None = None,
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
        for page in pages(filterfalse(spared, refs) if spared else refs):
            decisions = [
                decide(ref, stored, record, catalog)
                for ref, stored in zip(
                    page, writer.documents(tenant.key, [r.serial for r in page]), strict=True
                )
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
    return list(chain(*[part.segment.serials[part.rows].tolist() for part in view.select(node)]))
