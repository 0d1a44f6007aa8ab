"""Streaming documents into the ledger, a batch to a transaction.

A failure cuts the stream at one point: every document before it is stored, and none after. So each
step gives back the beginning of its batch that passed, together with the failure that ended it.
"""

import json
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from semantic_retriever import tracing
from semantic_retriever.access import TENANT_NEEDED, Access
from semantic_retriever.documents import DEFAULT_TENANT, ROLES_KEY, Record
from semantic_retriever.engine import Engine
from semantic_retriever.errors import DocumentError, ScopeError, SemanticRetrieverError, brief
from semantic_retriever.ingest.encode import EncodedDocument, encode
from semantic_retriever.ingest.progress import progress_bar
from semantic_retriever.ledger import Reader, Writer
from semantic_retriever.ledger.rows import DocumentRef, NewDocument, StoredDocument, Tenant
from semantic_retriever.schema.catalog import Catalog
from semantic_retriever.schema.fields import EXTERNAL
from semantic_retriever.schema.validation import ValidatedDocument, refused, serialised, validate
from semantic_retriever.segments.store import DOCUMENT_BYTES

# A batch ends at whichever of these comes first.
_BATCH_DOCUMENTS, _BATCH_BYTES, _BATCH_SECONDS = 1000, 2**20, 10.0
# Each tenant in a transaction costs statements and index pages of its own, so a batch grows by its
# usual size for every so many tenants, up to a number of times.
_TENANTS_A_STEP, _MOST_STEPS = 64, 5


class FromFile(NamedTuple):
    """A document with the file that it was read from. Without roles, it keeps the stored ones.

    `passages` are those that an export gave, for which no model is needed.
    """

    document: object
    origin: bytes | None
    passages: EncodedDocument | None = None


@dataclass(frozen=True)
class Options:
    """`access` is None for the operator, whose documents go where their `tenant_id` says.

    `changes_only` skips what is stored already, and embeds no text that the tenant holds. Each
    document must be one that `within` sees.
    """

    access: Access | None
    within: Access | None = None
    changes_only: bool = False
    batch_size: int | None = None


@dataclass
class Outcome:
    """The ids of the documents before the failure, if there was one."""

    stored: list[str] = field(default_factory=list)
    unchanged: list[str] = field(default_factory=list)
    failure: Exception | None = None

    def raise_failure(self) -> None:
        if (error := self.failure) is None:
            return
        outcome = "Nothing was stored."
        if self.stored:
            outcome = f"Stored: the first {len(self.stored):,}. Not stored: all after those."
        if isinstance(error, SemanticRetrieverError):
            error.args, error.stored = (f"{error} {outcome}",), self.stored
        else:
            error.add_note(outcome)
        raise error


@dataclass
class _Entry:
    """One document on its way. `seen` is the stored version that it was compared with."""

    document: ValidatedDocument
    tenant: str
    implicit: bool
    file: FromFile | None
    id: bytes
    seen: DocumentRef | None = None
    unchanged: bool = False
    passages: EncodedDocument | None = None


class _Outdated(Exception):
    """The mapping, or a document that was compared with, changed before the batch was written."""


def upsert(engine: Engine, documents: object, options: Options, progress: bool) -> list[str]:
    def work() -> list[str]:
        outcome = store(engine, documents, options, progress)
        outcome.raise_failure()
        return outcome.stored

    return tracing.traced("upsert", options.access.tenant if options.access else None, work)


def store(engine: Engine, documents: object, options: Options, progress: bool = False) -> Outcome:
    if isinstance(documents, str | bytes | Mapping) or not isinstance(documents, Iterable):
        raise DocumentError("Pass an iterable of documents. Put a single one in a list.")
    if options.batch_size is not None and not (
        type(options.batch_size) is int and options.batch_size > 0
    ):
        raise DocumentError(f"'batch_size' must be 1 or more, not {brief(options.batch_size)}.")
    stream = _Stream(engine, options)
    with progress_bar(documents, "Storing", shown=progress) as counted:
        try:
            stream.consume(iter(counted))
        except Exception as error:
            stream.outcome.failure = error
    tracing.note(stored=len(stream.outcome.stored), unchanged=len(stream.outcome.unchanged))
    engine.after_writes(stream.tenants, len(stream.outcome.stored))
    return stream.outcome


class _Stream:
    def __init__(self, engine: Engine, options: Options) -> None:
        self._engine, self._options = engine, options
        self.outcome = Outcome()
        self.tenants: set[str] = set()

    def consume(self, documents: Iterator[object]) -> None:
        while True:
            catalog = self._engine.ledger.catalog()
            batch, failure = self._read(documents, catalog)
            try:
                failure = self._store(batch, catalog) or failure
            except _Outdated:
                self.consume(self._again(entry) for entry in batch)
            if isinstance(failure, StopIteration):
                return
            if failure:
                raise failure
            self._engine.follower.give_way()

    def _read(
        self, documents: Iterator[object], catalog: Catalog
    ) -> tuple[list[_Entry], Exception | None]:
        """The next batch. At the end of the stream, the failure is a StopIteration."""
        batch: list[_Entry] = []
        deadline, size = time.monotonic() + _BATCH_SECONDS, 0
        tenants, steps = set(), 1
        try:
            while len(batch) < steps * _BATCH_DOCUMENTS and size < steps * _BATCH_BYTES:
                batch.append(entry := self._entry(next(documents), catalog))
                tenants.add(entry.tenant)
                steps = min(_MOST_STEPS, 1 + len(tenants) // _TENANTS_A_STEP)
                size += len(entry.document.source) + len(entry.document.attachment or b"")
                if time.monotonic() > deadline:
                    break
        except Exception as error:
            return batch, error
        return batch, None

    def _entry(self, given: object, catalog: Catalog) -> _Entry:
        access, file = self._options.access, given if isinstance(given, FromFile) else None
        scoped = access is not None and not access.implicit
        document = validate(file.document if file else given, catalog, scoped=scoped)
        record, named = document.record, document.tenant
        if access is None:
            return _Entry(document, named or DEFAULT_TENANT, not named, file, record.id.encode())
        if named and named != access.tenant:
            cause = f"its tenant_id is {brief(named)}, and the scope's is {brief(access.tenant)}"
        elif access.shared and (origin := _shared_origin(given, access)):
            cause = (
                f"it was read from the shared tenant {brief(origin)}, and would become one of "
                f"{brief(access.tenant)}; to copy it on purpose, make a new Record"
            )
        elif not access.sees(record):
            cause = "the scope could not read it back; check allowed_roles and the scope's filter"
        elif self._options.within and not self._options.within.sees(record):
            cause = "it does not pass the filter of the sync, so no later one would find it"
        else:
            return _Entry(document, access.tenant, access.implicit, file, record.id.encode())
        raise ScopeError(refused(record.id, cause))

    def _again(self, entry: _Entry) -> object:
        record = entry.document.record
        if entry.file:
            return entry.file
        # The external field may just have been given a model.
        lost = (
            isinstance(record.vector, np.ndarray)
            and not self._engine.ledger.latest_catalog.external
        )
        return replace(record, vector=None) if lost else record

    def _store(self, batch: list[_Entry], catalog: Catalog) -> Exception | None:
        engine, options = self._engine, self._options
        if not batch:
            return None
        if options.changes_only:
            engine.ledger.read(partial(_compare, batch))
        tracing.stage_done("validate")
        changed = [entry for entry in batch if not entry.unchanged]
        given = [(entry.file and entry.file.passages) or {} for entry in changed]
        fields = [field for field in catalog.fields.values() if field.semantic]
        encoded = encode(
            engine,
            [field for field in fields if any(field.id not in passages for passages in given)],
            [(entry.tenant, entry.document.record) for entry in changed],
            reuse=options.changes_only,
            batch_size=options.batch_size,
        )
        tracing.stage_done("encode")
        for entry, known, made in zip(changed, given, encoded.documents, strict=False):
            entry.passages = known | made
        ready = next(
            (n for n, e in enumerate(batch) if not e.unchanged and e.passages is None), len(batch)
        )
        refusal = None
        if any(not entry.unchanged or _moved(entry) for entry in batch[:ready]):
            unsized = catalog.external and catalog.fingerprints[EXTERNAL].dimension is None
            write = partial(self._write, batch[:ready], catalog)
            ready, refusal, written = engine.ledger.write(
                write, "exclusive" if unsized else "write"
            )
            for tenant, documents in written:
                self.tenants.add(tenant.name)
                weight = sum([len(document.source) for document in documents])
                engine.note_write(tenant, max(len(documents), 3 * weight // DOCUMENT_BYTES))
        tracing.stage_done("write")
        for entry in batch[:ready]:
            listing = self.outcome.unchanged if entry.unchanged else self.outcome.stored
            listing.append(entry.document.record.id)
        return refusal or encoded.failure

    def _write(
        self, batch: list[_Entry], made_for: Catalog, writer: Writer
    ) -> tuple[int, Exception | None, list[tuple[Tenant, list[NewDocument]]]]:
        """Write up to the first refusal. Returns the count, the refusal and what was written."""
        catalog, access = writer.catalog, self._options.access
        if (catalog.written, catalog.field_ids) != (made_for.written, made_for.field_ids):
            raise _Outdated
        tenants = writer.lock({entry.tenant for entry in batch})
        old = _stored_versions(writer, tenants, batch)
        hidden = set()
        if access and access.filters:
            stored = writer.load(tenants[access.tenant].key, old.values())
            hidden = {document.id for document in stored if not access.sees(document.record())}
        crowded = any(entry.implicit for entry in batch) and (
            len(tenants) > 1 or writer.has_tenant_besides(DEFAULT_TENANT)
        )
        added: defaultdict[str, dict[bytes, NewDocument]] = defaultdict(dict)
        count = 0
        refusal: Exception | None = None
        for entry in batch:
            record, _, source, attachment = entry.document
            replaces = old.get((entry.tenant, entry.id))
            if self._options.changes_only and replaces != entry.seen:
                raise _Outdated
            if entry.implicit and crowded:
                refusal = ScopeError(refused(record.id, TENANT_NEEDED))
            elif entry.id in hidden:
                cause = "it would replace one that the scope cannot see"
                refusal = ScopeError(refused(record.id, cause))
            if refusal := refusal or _check_dimension(writer, record):
                break
            if not entry.unchanged or _moved(entry):
                parent = None if record.parent is None else record.parent.encode()
                origin = entry.file.origin if entry.file else None
                added[entry.tenant][entry.id] = NewDocument(
                    entry.id, parent, source, attachment, entry.passages, origin, replaces
                )
            count += 1
        lists = [(tenants[name], list(new.values())) for name, new in added.items()]
        return count, refusal, [(writer.change(tenant, new), new) for tenant, new in lists]


def _shared_origin(given: object, access: Access) -> str | None:
    origin = given.tenant if isinstance(given, Record) else None
    return origin if any(other.tenant == origin for other in access.shared) else None


def _stored_versions(
    reader: Reader, tenants: Mapping[str, Tenant], batch: Sequence[_Entry]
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


def _compare(batch: list[_Entry], reader: Reader) -> None:
    """Note each entry's stored version, and whether it equals that."""
    tenants = {name: reader.tenant(name) for name in {entry.tenant for entry in batch}}
    refs = _stored_versions(reader, tenants, batch)
    by_key: defaultdict[tuple[str, bytes], list[_Entry]] = defaultdict(list)
    for entry in batch:
        entry.seen = refs.get((entry.tenant, entry.id))
        by_key[entry.tenant, entry.id].append(entry)
    external = reader.catalog.external
    for name, tenant in tenants.items():
        own = [ref for (owner, _), ref in refs.items() if owner == name]
        vectors = reader.passages(tenant.key, external.id, own) if external else None
        for at, stored in enumerate(reader.load(tenant.key, own)):
            unchanged = True  # Once an id has been written, its later entries have to follow.
            for entry in by_key[name, stored.id]:
                if entry.file:
                    entry.document = _with_stored_roles(entry.document, stored, reader.catalog)
                given = entry.document.record.vector
                vector = given.astype("<f4").tobytes() if isinstance(given, np.ndarray) else b""
                unchanged = unchanged and _same(entry.document, stored)
                entry.unchanged = unchanged = unchanged and not (
                    vectors and vectors[at].vectors != vector
                )


def _with_stored_roles(
    document: ValidatedDocument, stored: StoredDocument, catalog: Catalog
) -> ValidatedDocument:
    record = document.record
    if ROLES_KEY in record.source or ROLES_KEY not in (source := stored.record().source):
        return document
    return serialised(
        replace(record, source=record.source | {ROLES_KEY: source[ROLES_KEY]}), catalog
    )


def _same(document: ValidatedDocument, stored: StoredDocument) -> bool:
    given = document.record.parent and document.record.parent.encode(), document.attachment
    if (stored.parent, stored.attachment) == given and stored.source == document.source:
        return True
    if len(stored.source) != len(document.source):
        return False
    # The keys may stand in another order. This compares JSON, since Python takes True for 1.
    first, second = (
        json.dumps([record.source, record.parent, record.attachment], sort_keys=True)
        for record in (document.record, stored.record())
    )
    return first == second


def _moved(entry: _Entry) -> bool:
    """Whether an unchanged document now comes from another file."""
    return bool(entry.file and entry.seen and entry.file.origin not in (None, entry.seen.origin))


def _check_dimension(writer: Writer, record: Record) -> Exception | None:
    """The first external vector fixes the field's dimension."""
    if not isinstance(record.vector, np.ndarray):
        return None
    catalog, given = writer.catalog, len(record.vector)
    known = catalog.fingerprints[EXTERNAL]
    if known.dimension is None:
        fingerprints = catalog.fingerprints | {EXTERNAL: replace(known, dimension=given)}
        writer.save_catalog(replace(catalog, fingerprints=fingerprints))
    elif known.dimension != given:
        cause = f"the vector has {given} dimensions, and the field has {known.dimension}"
        return DocumentError(refused(record.id, cause))
    return None
