"""Holding each incoming document against what is stored: may it be written, and as what?"""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from semantic_retriever.access import Access
from semantic_retriever.documents import ROLES_KEY, Json, Record
from semantic_retriever.errors import DocumentError, ScopeError
from semantic_retriever.ingest.encode import EncodedDocument
from semantic_retriever.ingest.roles import Roles, Wholes, after_write, strictest
from semantic_retriever.ledger import Reader
from semantic_retriever.ledger.rows import (
    DocumentRef,
    StoredDocument,
    Tenant,
)
from semantic_retriever.schema.validation import ValidatedDocument, refused, serialised
from semantic_retriever.schema.values import texts
from semantic_retriever.text.unicode import normalized


class FromFile(NamedTuple):
    """A document with the file that it was read from.

    An export gives `passages`, for which no model is needed, the roles that were `revoked`, and a
    `whole_hash`. `formerly` has the ids of stored documents whose roles it takes over.
    """

    document: object
    origin: bytes | None = None
    passages: EncodedDocument | None = None
    revoked: Sequence[str] | None = None
    whole_hash: int | None = None
    formerly: Sequence[bytes] = ()


@dataclass(frozen=True)
class Options:
    """`access` is None for the operator, whose documents go where their `tenant_id` says.

    `changes_only` skips what is stored already, and embeds no text that the tenant holds. Each
    document must be one that `within` sees. Calls that belong together share their `wholes`.
    """

    access: Access | None
    within: Access | None = None
    changes_only: bool = False
    batch_size: int | None = None
    wholes: Wholes = field(default_factory=Wholes)


@dataclass(slots=True)
class Incoming:
    """One document on its way. `seen` is the stored version that it was found equal to."""

    document: ValidatedDocument
    tenant: str
    implicit: bool
    file: FromFile
    id: bytes
    seen: DocumentRef | None = None
    passages: EncodedDocument | None = None

    @property
    def moved(self) -> bool:
        """Whether an unchanged document now comes from another file."""
        return bool(self.seen and self.file.origin not in (None, self.seen.origin))


class Decision(NamedTuple):
    """An entry as it would be stored. `withheld` says that it names a role that was revoked.

    `before` has the roles of the document that it `replaces`.
    """

    document: ValidatedDocument
    revoked: bytes | None
    replaces: DocumentRef | None
    equal: bool
    withheld: bool
    before: Roles


NO_FILE = FromFile(None)
_OPEN = Roles()


class Admission:
    """The decisions of one call."""

    def __init__(self, options: Options) -> None:
        self._options = options

    def decide(
        self, batch: list[Incoming], reader: Reader, tenants: Mapping[str, Tenant]
    ) -> tuple[list[Decision], Exception | None]:
        """Hold each entry against what is stored, up to the first that has to be refused."""
        refs, decisions = _stored_versions(reader, tenants, batch), list[Decision]()
        earlier: dict[tuple[str, bytes], Json] = {}
        for entry, stored in zip(batch, _loaded(reader, tenants, batch, refs), strict=True):
            key = entry.tenant, entry.id
            try:
                decided = self._decided(
                    entry, reader, tenants[entry.tenant], refs.get(key), stored, earlier.get(key)
                )
            except (DocumentError, ScopeError) as error:
                return decisions, error
            decisions.append(decided)
            earlier[key] = decided.document.record.source
        return decisions, None

    def _decided(
        self,
        entry: Incoming,
        reader: Reader,
        tenant: Tenant,
        ref: DocumentRef | None,
        stored: StoredDocument | None,
        in_batch: Json | None,
    ) -> Decision:
        """`in_batch` is the source that an earlier entry of the batch has under the same id."""
        access, within, catalog = self._options.access, self._options.within, reader.catalog
        document, file, old = entry.document, entry.file, stored and stored.record()
        record, roles, own = document.record, _OPEN, _OPEN
        if old and access and not access.sees(old):
            cause = "it would replace one that the scope cannot see"
            raise ScopeError(refused(record.id, cause))
        before = in_batch or (old.source if old else {})
        whole = self._followed_whole(record, reader, tenant, is_new=not before)
        if before or whole or file is not NO_FILE:
            earlier = [own := Roles.of(before, ref and ref.revoked)]
            if file.revoked is not None:
                earlier.append(Roles(None, frozenset(map(normalized, file.revoked))))
            if file.formerly:
                earlier += self._options.wholes.former(reader, tenant, file.formerly)
            try:
                if whole:
                    earlier.append(
                        self._options.wholes.inherited(reader, tenant, whole, record.source, before)
                    )
                roles = strictest(earlier)
                if (source := after_write(record.source, before, roles)) is not record.source:
                    document = serialised(replace(record, source=source), catalog)
            except ValueError as error:
                raise DocumentError(refused(record.id, error)) from None
        if access and not access.sees(document.record):
            cause = "the scope could not read it back; check allowed_roles and the scope's filter"
            raise ScopeError(refused(record.id, cause))
        if within and not within.sees(document.record):
            cause = "it does not pass the filter of the sync, so no later one would find it"
            raise ScopeError(refused(record.id, cause))
        equal = False
        if self._options.changes_only and ref and stored and roles.record == ref.revoked:
            equal = _same(document, stored) and _same_vector(record, reader, tenant, ref)
        withheld = ROLES_KEY in record.source and document is not entry.document
        return Decision(document, roles.record, ref, equal, withheld, own)

    def _followed_whole(
        self, record: Record, reader: Reader, tenant: Tenant, *, is_new: bool
    ) -> str | None:
        """The whole whose stored parts have a say in this record's roles."""
        if not record.whole:
            # Only a sync gives a parent's new version, and not just one more part.
            return record.parent if is_new and self._options.changes_only else None
        wholes = self._options.wholes
        if record.loose and not (is_new and wholes.updated(reader, tenant, record.whole)):
            return None
        return record.whole


def _stored_versions(
    reader: Reader, tenants: Mapping[str, Tenant], batch: Sequence[Incoming]
) -> dict[tuple[str, bytes], DocumentRef]:
    ids: defaultdict[str, dict[bytes, None]] = defaultdict(dict)
    for entry in batch:
        ids[entry.tenant][entry.id] = None
    return {
        (name, ref.id): ref
        for name, tenant in tenants.items()
        if tenant.size
        for ref in reader.refs_by_id(tenant.key, ids[name])
    }


def _loaded(
    reader: Reader,
    tenants: Mapping[str, Tenant],
    batch: Sequence[Incoming],
    refs: Mapping[tuple[str, bytes], DocumentRef],
) -> Iterator[StoredDocument | None]:
    """Each entry's stored version, with no more than a page for each tenant in memory."""
    keys, wanted = [(entry.tenant, entry.id) for entry in batch], defaultdict(list)
    for key in filter(refs.__contains__, keys):
        wanted[key[0]].append(refs[key])
    streams = {name: reader.load(tenants[name].key, own) for name, own in wanted.items()}
    return (next(streams[key[0]]) if key in refs else None for key in keys)


def _same_vector(record: Record, reader: Reader, tenant: Tenant, ref: DocumentRef) -> bool:
    if not (external := reader.catalog.external):
        return True
    stored = reader.passages(tenant.key, external.id, [ref])[0].vectors
    if isinstance(record.vector, np.ndarray):
        return stored == record.vector.astype("<f4").tobytes()
    # The caller's model would embed the same text again.
    return bool(stored) == any(map(str.strip, texts(external, record.source)))


def _same(document: ValidatedDocument, stored: StoredDocument) -> bool:
    given = document.record.parent and document.record.parent.encode(), document.attachment
    source = stored.source()
    if (stored.parent, stored.attachment) == given and source == document.source:
        return True
    if len(source) != len(document.source):
        return False
    # The keys may stand in another order. This compares JSON, since Python takes True for 1.
    first, second = (
        json.dumps([record.source, record.parent, record.attachment], sort_keys=True)
        for record in (document.record, stored.record())
    )
    return first == second
