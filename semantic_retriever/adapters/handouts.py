"""What was true of a framework's document when a store handed it out.

An edited object no longer shows where it came from, and a mark on it would be injected metadata.
So this is kept beside the object, for as long as that lives.
"""

import weakref
from dataclasses import dataclass
from functools import partial
from typing import Any

from semantic_retriever.adapters.inheritance import role_names
from semantic_retriever.documents import Hit, Record
from semantic_retriever.errors import DocumentError, brief
from semantic_retriever.scope import Scope


@dataclass(slots=True)
class Handout:
    """`roles` is None for an open document. `whole` is false for a passage."""

    tenant: str | None
    id: str
    roles: set[str] | None
    whole: bool
    #: The watch on the object, and its metadata, whose address must not be reused meanwhile.
    held: object


_by_object: dict[int, Handout] = {}


def hand_out(document: Any, stored: Record | Hit, *, whole: bool = True) -> None:
    """A shallow copy, such as an index makes of a node, is known by the metadata that it shares."""
    keys = id(document), id(document.metadata)
    held = weakref.ref(document, partial(_forget, keys)), document.metadata
    handout = Handout(stored.tenant, stored.id, role_names(stored.source), whole, held)
    _by_object[keys[0]] = _by_object[keys[1]] = handout


def handout_of(document: Any, document_id: str) -> Handout | None:
    handout = _by_object.get(id(document)) or _by_object.get(id(document.metadata))
    return handout if handout and handout.id == document_id else None


def refuse_revoked(document: object, record: Record, own: Scope) -> None:
    """Raise if storing a document would undo a revocation that was made after it was read."""
    handout = handout_of(document, record.id)
    if handout is None or handout.tenant != own.tenant:
        return
    try:
        given = role_names(record.source)
    except ValueError:  # The index refuses such a value itself, and says where it is.
        return
    for stored in own.get([record.id]):
        if _undoes(handout.roles, role_names(stored.source), given):
            raise DocumentError(
                f"Document {brief(record.id)} was refused: access to it has been revoked since it "
                "was read, and storing this copy would grant it again. Read it anew, or change "
                "its metadata with update()."
            )
    handout.roles = given  # Its holder may go on to change them once more.


def _forget(keys: tuple[int, int], _: object) -> None:
    for key in keys:
        _by_object.pop(key, None)


def _undoes(read: set[str] | None, stored: set[str] | None, given: set[str] | None) -> bool:
    if stored is None:
        return False
    if read is None or given is None:
        return read is given
    return bool(given & (read - stored))
