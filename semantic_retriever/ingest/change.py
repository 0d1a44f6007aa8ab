"""Deleting stored documents, and changing their metadata."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import lru_cache, partial
from operator import add
from typing import NamedTuple

from pydantic_core import from_json, to_json

from semantic_retriever import limits, tracing
from semantic_retriever.access import Access
from semantic_retriever.documents import Json, Record
from semantic_retriever.engine import Engine, require_tenant
from semantic_retriever.errors import DocumentError, ScopeError
from semantic_retriever.filters.tree import EVERYTHING, Node
from semantic_retriever.ingest.operations import Operation, apply, check_operations
from semantic_retriever.ingest.roles import Roles, after_update, keep_roles
from semantic_retriever.ledger import Writer
from semantic_retriever.ledger.rows import (
    DocumentRef,
    Edit,
    StoredDocument,
    Tenant,
    keys_under,
)
from semantic_retriever.schema.validation import check_access_keys, refused, serialised
from semantic_retriever.segments.store import weight_of_changes
from semantic_retriever.segments.view import View

_REMEMBERED = 256


class Selection(NamedTuple):
    """The visible documents of a scope's own tenant that have one of `ids` and pass `filter`.

    With `leaves_roles`, deleted ones leave their roles to the next version of their wholes.
    """

    access: Access
    ids: list[bytes] | None
    filter: Node = EVERYTHING
    leaves_roles: bool = False


class _Done(NamedTuple):
    """`rewritten` counts those of the changed documents that segments have to take in anew."""

    tenant: Tenant
    selected: int = 0
    changed: int = 0
    rewritten: int = 0


#: Some of the selected documents, and what changes them.
_Page = Iterable[tuple[DocumentRef, StoredDocument, Record]]
_Change = Callable[[Writer, Tenant, _Page], _Done]
_Test = Callable[[DocumentRef], bool]


def delete(engine: Engine, selection: Selection, keep: _Test | None = None) -> int:
    def remove(writer: Writer, tenant: Tenant, page: _Page) -> _Done:
        refs = [ref for ref, _, _ in page]
        if selection.leaves_roles:
            keep_roles(writer, tenant, refs)
        return _Done(writer.change(tenant, [], refs) if refs else tenant, len(refs), len(refs))

    count = _change(engine, selection, remove, keep).changed
    tracing.note(deleted=count)
    return count


def update(engine: Engine, selection: Selection, operations: list[Operation]) -> int:
    """Returns how many documents were selected. One that stays as it was is not written."""
    check_operations(operations, catalog := engine.ledger.catalog())
    given = {it.path: it.value for it in operations if it.verb != "unset"}
    try:
        check_access_keys(given, catalog, scoped=True)
    except ValueError as error:
        raise DocumentError(f"update() was refused: {error}.") from None
    done = _change(engine, selection, partial(_edit, selection.access, operations))
    tracing.note(matching=done.selected, stored=done.changed)
    return done.selected


def _edit(
    access: Access, operations: list[Operation], writer: Writer, tenant: Tenant, page: _Page
) -> _Done:
    check_operations(operations, catalog := writer.catalog)
    changing = {operation.path.partition(".")[0] for operation in operations}

    @lru_cache(_REMEMBERED)
    def names_after(metadata: bytes | None) -> tuple[str, ...]:
        return tuple(sorted(changing.union(from_json(metadata)[0] if metadata else ())))

    @lru_cache(_REMEMBERED)
    def outcome(before: bytes, revoked: bytes | None) -> tuple[Edit, Json]:
        """Documents that agree in the edited keys get the same edit, so it is checked once."""
        names, values = from_json(before)
        roles = Roles.of(values, revoked)
        for operation in operations:
            apply(operation, values)
        serialised(Record("", values), catalog)
        return Edit(to_json((names, values)), after_update(roles, values).record), values

    # Segments can take over new metadata, but text that they search has to be analysed again.
    searched = not changing.isdisjoint(catalog.searched_names)
    # What `update_mapping` has made of a text ahead of its switch has to be made again.
    stale = [at for at, path in catalog.begun.items() if any(it.touches(path) for it in operations)]
    edited, rewritten, selected = defaultdict[Edit, list[DocumentRef]](list), [], 0
    for ref, stored, record in page:
        source, names, selected = record.source, names_after(stored.metadata), selected + 1
        keys = keys_under(names, tuple(source))
        before = to_json((names, {key: source.pop(key) for key in keys}))
        try:
            edit, values = outcome(before, ref.revoked)
            if edit.metadata == before:
                continue
            source.update(values)
            # Only the limit on a document's size depends on its other keys.
            if ref.weight + len(edit.metadata) > limits.METADATA_BYTES:
                serialised(record, catalog)
        except ValueError as error:
            raise DocumentError(f"{refused(record.id, error)} Nothing was changed.") from None
        if not access.sees(record):
            cause = "the scope could no longer read it; to do that, use a scope with ALL_ROLES"
            raise ScopeError(f"{refused(record.id, cause)} Nothing was changed.")
        if searched or stale:
            new = stored._replace(metadata=edit.metadata).anew(ref)
            rewritten.append(new._replace(revoked=edit.revoked))
        else:
            edited[edit].append(ref)
    if rewritten:
        version, tenant = tenant.version, writer.change(tenant, rewritten)
        writer.remove_passages(tenant.key, stale, version)
    tenant = writer.edit(tenant, edited) if edited else tenant
    return _Done(tenant, selected, len(rewritten) + sum(map(len, edited.values())), len(rewritten))


def _change(
    engine: Engine, selection: Selection, change: _Change, spared: _Test | None = None
) -> _Done:
    """One transaction. Segments only put documents forward. The ledger's row decides on access."""
    access, ids, node = selection.access.own, selection.ids, selection.filter
    if ids is None or access.pinned or node != EVERYTHING:
        # This refuses a bad bound, and builds or loads what is needed outside the lock.
        engine.view(access, lambda view: view.select(node))

    def work(writer: Writer) -> _Done:
        require_tenant(writer, access)
        if not (tenant := writer.tenant(access.tenant)).size:
            return _Done(tenant)
        done = _Done(tenant := writer.lock([access.tenant])[access.tenant])
        judge = access.unexpired(writer.catalog)
        if ids is None:
            serials = _serials(node, engine.view_in(writer, access, [access.tenant]))
        else:
            serials = [ref.serial for ref in writer.refs_by_id(tenant.key, ids)]
            judge = judge.pinning(node)
        if spared:
            refs = writer.refs_by_serial(tenant.key, serials)
            serials = [ref.serial for ref in refs if not spared(ref)]
        for page in writer.with_refs(tenant.key, serials):
            seen = ((ref, it, record) for ref, it in page if judge.sees(record := it.record()))
            tenant, *counts = change(writer, tenant, seen)
            done = _Done(tenant, *map(add, done[1:], counts))
        return done

    done = tenant, _, changed, rewritten = engine.ledger.write(work)
    tracing.stage_done("write")
    if changed:
        engine.note_write(tenant, rewritten + weight_of_changes(tenant, changed))
        engine.after_writes([tenant.name], changed)
    return done


def _serials(node: Node, view: View) -> list[int]:
    return [n for part in view.select(node) for n in part.segment.serials[part.rows].tolist()]
