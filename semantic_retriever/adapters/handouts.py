"""What was true of a framework's document when a store handed it out.

An edited object no longer shows where it came from, and a mark in its metadata would be injected.
So this travels with pydantic's set of the fields that were given. Every copy of a model has a copy
of that set, and no dump, comparison or `vars()` shows the difference.
"""

from dataclasses import dataclass, replace
from typing import Any

from pydantic import BaseModel

from semantic_retriever.adapters.inheritance import role_names
from semantic_retriever.adapters.sharing import refuse_shared_name
from semantic_retriever.documents import Hit, Record
from semantic_retriever.errors import DocumentError, ScopeError, brief
from semantic_retriever.scope import Scope


@dataclass(frozen=True, slots=True)
class Handout:
    """`roles` is None for an open document. `whole` is false for a passage."""

    tenant: str | None
    id: str
    roles: set[str] | None
    whole: bool


class _FieldsSet(set[str]):
    __slots__ = ("handout",)
    handout: Handout

    def __copy__(self) -> "_FieldsSet":
        copied = _FieldsSet(self)
        copied.handout = self.handout
        return copied

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickled document must load where this library is not installed."""
        return set, (list(self),)


def hand_out(document: BaseModel, stored: Record | Hit, *, whole: bool = True) -> None:
    _attach(document, Handout(stored.tenant, stored.id, role_names(stored.source), whole))


def handout_of(document: BaseModel, document_id: str) -> Handout | None:
    fields = document.model_fields_set
    return (
        fields.handout if type(fields) is _FieldsSet and fields.handout.id == document_id else None
    )


def refuse_shared(document: BaseModel, document_id: str, scope: Scope) -> None:
    """Raise if storing a document would copy a shared tenant's into the scope's own tenant."""
    refuse_shared_name(scope, document_id)
    if (handout := handout_of(document, document_id)) and handout.tenant in scope.shared:
        raise ScopeError(
            f"Document {brief(document_id)} was read from the shared tenant "
            f"{brief(handout.tenant)}, and storing it would copy it into {brief(scope.tenant)}. "
            "Change it in a scope of its own tenant. To keep a copy, give it an id of your own."
        )


def refuse_revoked(document: BaseModel, record: Record, own: Scope) -> None:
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
    _attach(document, replace(handout, roles=given))  # Its holder may change them once more.


def _attach(document: BaseModel, handout: Handout) -> None:
    fields = _FieldsSet(document.model_fields_set)
    fields.handout = handout
    object.__setattr__(document, "__pydantic_fields_set__", fields)


def _undoes(read: set[str] | None, stored: set[str] | None, given: set[str] | None) -> bool:
    if stored is None:
        return False
    if read is None or given is None:
        return read is given
    return bool(given & (read - stored))
