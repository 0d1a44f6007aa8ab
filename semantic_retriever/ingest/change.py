"""Deleting stored documents, and changing their metadata."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from pydantic_core import from_json, to_json

from semantic_retriever import tracing
from semantic_retriever.access import Access
from semantic_retriever.documents import ROLES_KEY, Json
from semantic_retriever.engine import Engine, require_tenant
from semantic_retriever.errors import DocumentError, ScopeError
from semantic_retriever.filters.tree import EVERYTHING, Node
from semantic_retriever.ingest.edits import Edit, apply, check_edits
from semantic_retriever.ingest.roles import Roles, after_update
from semantic_retriever.ledger import Writer
from semantic_retriever.ledger.reader import pages
from semantic_retriever.ledger.rows import DocumentRef, NewDocument, StoredDocument, Tenant
from semantic_retriever.schema.catalog import Catalog
from semantic_retriever.schema.validation import check_access_keys, refused, serialised
from semantic_retriever.segments.view import View


class Selection(NamedTuple):
    """The visible documents of a scope's own tenant that have one of `ids` and pass `filter`."""

    access: Access
    ids: list[bytes] | None
    filter: Node = EVERYTHING


class _Decision(NamedTuple):
    added: list[NewDocument]
    deleted: list[DocumentRef]


class _Counts(NamedTuple):
    selected: int
    changed: int


_Decide = Callable[[Writer, Tenant, list[DocumentRef]], _Decision]


def delete(
    engine: Engine, selection: Selection, keep: Callable[[DocumentRef], bool] = lambda _: False
) -> int:
    def decide(_: Writer, __: Tenant, refs: list[DocumentRef]) -> _Decision:
        return _Decision([], [ref for ref in refs if not keep(ref)])

    count = _change(engine, selection, decide).changed
    tracing.note(deleted=count)
    return count


def update(engine: Engine, selection: Selection, edits: list[Edit]) -> int:
    """Returns how many documents were selected. One that the edits leave alone is not written."""
    access = selection.access
    check_edits(edits, engine.ledger.catalog())
    given = {edit.path: edit.value for edit in edits if edit.operation != "unset"}

    names = {edit.path.partition(".")[0] for edit in edits}

    def edited(ref: DocumentRef, stored: StoredDocument, catalog: Catalog) -> NewDocument | None:
        record, revoked = stored.record(), ref.revoked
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

    def decide(writer: Writer, tenant: Tenant, refs: list[DocumentRef]) -> _Decision:
        check_edits(edits, catalog := writer.catalog)
        pairs = zip(refs, writer.load(tenant.key, refs), strict=True)
        return _Decision([new for pair in pairs if (new := edited(*pair, catalog))], [])

    try:
        check_access_keys(given, engine.ledger.latest_catalog, scoped=True)
    except ValueError as error:
        raise DocumentError(f"update() was refused: {error}.") from None
    selected, changed = _change(engine, selection, decide)
    tracing.note(matching=selected, stored=changed)
    return selected


def _recorded(names: set[str], ref: DocumentRef, source: Json) -> bytes:
    """These edits, and the earlier ones since the document's content was written."""
    names = names.union(from_json(ref.edits)[0]) if ref.edits else names
    values = {key: value for key, value in source.items() if key.partition(".")[0] in names}
    return to_json([sorted(names), values])


def _change(engine: Engine, selection: Selection, decide: _Decide) -> _Counts:
    """One transaction. `decide` is given a page of the selected documents at a time."""
    access, ids, node = selection.access.own, selection.ids, selection.filter
    passing = access.pinning(node)
    if ids is None or passing.pinned:
        # This refuses a bad bound, and builds or loads what is needed outside the lock.
        engine.view(access, partial(_serials, node))

    def work(writer: Writer) -> tuple[Tenant, _Counts]:
        require_tenant(writer, access)
        if not (tenant := writer.tenant(access.tenant)).size:
            return tenant, _Counts(0, 0)
        tenant, count = writer.lock([access.tenant])[access.tenant], 0
        if ids is None:
            serials = _serials(node, engine.view_in(writer, access, [access.tenant]))
            refs = writer.refs_by_serial(tenant.key, serials)
        else:
            refs = writer.refs_by_id(tenant.key, ids)
        if passing.filters:  # Segments only put documents forward. The ledger's row decides.
            refs = list(_visible(writer, passing, tenant, refs))
        for page in pages(refs):
            added, deleted = decide(writer, tenant, page)
            if added or deleted:
                tenant = writer.change(tenant, added, deleted)
                count += len(added) + len(deleted)
        return tenant, _Counts(len(refs), count)

    tenant, counts = engine.ledger.write(work)
    tracing.stage_done("write")
    if counts.changed:
        engine.note_write(tenant, counts.changed)
        engine.after_writes([tenant.name], counts.changed)
    return counts


def _serials(node: Node, view: View) -> list[int]:
    return [n for part in view.select(node) for n in part.segment.serials[part.rows].tolist()]


def _visible(
    writer: Writer, access: Access, tenant: Tenant, refs: list[DocumentRef]
) -> Iterator[DocumentRef]:
    for ref, stored in zip(refs, writer.load(tenant.key, refs), strict=True):
        if access.sees(stored.record()):
            yield ref
