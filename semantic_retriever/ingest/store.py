"""Streaming documents into the ledger, a batch to a transaction.

A failure cuts the stream at one point: every document before it is stored, and none after. So each
step gives back the beginning of its batch that passed, together with the failure that ended it.
"""

import logging
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import takewhile
from operator import attrgetter

import numpy as np

from semantic_retriever import tracing
from semantic_retriever.access import TENANT_NEEDED, Access
from semantic_retriever.documents import DEFAULT_TENANT, ROLES_KEY, ExportedRecord, Record
from semantic_retriever.engine import Engine
from semantic_retriever.errors import DocumentError, ScopeError, SemanticRetrieverError, brief
from semantic_retriever.ingest.admission import (
    NO_FILE,
    Admission,
    FromFile,
    Incoming,
    Options,
)
from semantic_retriever.ingest.encode import EncodedDocument, encode
from semantic_retriever.ingest.progress import progress_bar
from semantic_retriever.ledger import Reader, Writer
from semantic_retriever.ledger.rows import NewDocument, Tenant, id_hash
from semantic_retriever.schema.catalog import Catalog
from semantic_retriever.schema.fields import EXTERNAL
from semantic_retriever.schema.validation import refused, validate
from semantic_retriever.schema.values import texts
from semantic_retriever.segments.store import DOCUMENT_BYTES

__all__ = ["FromFile", "Options", "Outcome", "checked_documents", "store", "upsert"]

_log = logging.getLogger(__name__)

# A batch ends at whichever of these comes first.
_BATCH_DOCUMENTS, _BATCH_BYTES, _BATCH_SECONDS = 1000, 2**20, 10.0
# Each tenant in a transaction costs statements and index pages of its own, so a batch grows by its
# usual size for every so many tenants, up to a number of times.
_TENANTS_A_STEP, _MOST_STEPS = 32, 5
_SPANS = attrgetter("spans")
_NONE: EncodedDocument = {}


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


class _Outdated(Exception):
    """The mapping or the settings changed before the batch was written."""


def upsert(engine: Engine, documents: object, options: Options, progress: bool) -> list[str]:
    def work() -> list[str]:
        outcome = store(engine, documents, options, progress)
        outcome.raise_failure()
        return outcome.stored

    return tracing.traced("upsert", options.access.tenant if options.access else None, work)


def checked_documents(documents: object) -> Iterable[object]:
    if isinstance(documents, str | bytes | Mapping) or not isinstance(documents, Iterable):
        raise DocumentError("Pass an iterable of documents. Put a single one in a list.")
    return documents


def store(engine: Engine, documents: object, options: Options, progress: bool = False) -> Outcome:
    documents = checked_documents(documents)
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
    for ids, warning in (
        (stream.withheld, "name a role that update() took away, and are stored without it"),
        (stream.textless, "have no text in a searched field, so at most a title can find them"),
    ):
        if ids:
            _log.warning(
                "%d of the documents %s. The first is %s.", len(ids), warning, brief(ids[0])
            )
    engine.after_writes(stream.tenants, len(stream.outcome.stored))
    return stream.outcome


class _Stream:
    def __init__(self, engine: Engine, options: Options) -> None:
        self._engine, self._options = engine, options
        self.outcome = Outcome()
        self.tenants: set[str] = set()
        self.withheld: list[str] = []
        self.textless: list[str] = []
        self._admission = Admission(options)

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
    ) -> tuple[list[Incoming], Exception | None]:
        """The next batch. At the end of the stream, the failure is a StopIteration."""
        batch: list[Incoming] = []
        deadline, size = time.monotonic() + _BATCH_SECONDS, 0
        tenants, steps = set(), 1
        try:
            while len(batch) < steps * _BATCH_DOCUMENTS and size < steps * _BATCH_BYTES:
                batch.append(entry := self._entry(next(documents), catalog))
                if entry.tenant not in tenants:
                    tenants.add(entry.tenant)
                    steps = min(_MOST_STEPS, 1 + len(tenants) // _TENANTS_A_STEP)
                size += len(entry.document.source) + len(entry.document.attachment or b"")
                if time.monotonic() > deadline:
                    break
        except StopIteration:  # Its traceback would keep the batch in memory.
            return batch, StopIteration()
        except Exception as error:
            return batch, error
        return batch, None

    def _entry(self, given: object, catalog: Catalog) -> Incoming:
        access, file = self._options.access, given if type(given) is FromFile else NO_FILE
        given = given if file is NO_FILE else file.document
        if type(given) is ExportedRecord:
            file = file._replace(revoked=given.revoked, whole_hash=given.whole_hash)
        scoped, embedding = access is not None and not access.implicit, self._engine.external
        document = validate(given, catalog, scoped=scoped, embedding=embedding is not None)
        record, named = document.record, document.tenant
        if (whole := record.whole or record.parent) and ROLES_KEY in record.source:
            home = access.tenant if access else named or DEFAULT_TENANT
            self._options.wholes.naming_roles.add((home, whole))
        if access is None:
            return Incoming(document, named or DEFAULT_TENANT, not named, file, record.id.encode())
        if named and named != access.tenant:
            cause = f"its tenant_id is {brief(named)}, and the scope's is {brief(access.tenant)}"
        elif access.shared and (origin := _shared_origin(given, access)):
            cause = (
                f"it was read from the shared tenant {brief(origin)}, and would become one of "
                f"{brief(access.tenant)}; to copy it on purpose, make a new Record"
            )
        else:
            return Incoming(document, access.tenant, access.implicit, file, record.id.encode())
        raise ScopeError(refused(record.id, cause))

    def _again(self, entry: Incoming) -> object:
        record = entry.document.record
        # The external field may just have been given a model.
        lost = (
            isinstance(record.vector, np.ndarray)
            and not self._engine.ledger.latest_catalog.external
        )
        return entry.file._replace(document=replace(record, vector=None) if lost else record)

    def _store(self, batch: list[Incoming], catalog: Catalog) -> Exception | None:
        engine, options, refusal = self._engine, self._options, None
        if batch and (options.changes_only or (options.access and options.access.filters)):
            # No model should be paid for what is stored already, or is going to be refused.
            batch, refusal = engine.ledger.read(partial(self._look_ahead, batch))
        tracing.stage_done("validate")
        changed = [entry for entry in batch if not entry.seen]
        given = [entry.file.passages or _NONE for entry in changed]
        encoded = encode(
            engine,
            [f for f in catalog.embedded.values() if any(f.id not in known for known in given)],
            [(entry.tenant, entry.document.record) for entry in changed],
            reuse=options.changes_only,
            batch_size=options.batch_size,
        )
        tracing.stage_done("encode")
        for entry, known, made in zip(changed, given, encoded.documents, strict=False):
            entry.passages = known | made if known else made
        batch = list(takewhile(lambda entry: entry.seen or entry.passages is not None, batch))
        failure = encoded.failure or refusal
        if any(not entry.seen or entry.moved for entry in batch):
            unsized = catalog.external and catalog.fingerprints[EXTERNAL].dimension is None
            write = partial(self._write, batch, catalog)
            count, refusal, written = engine.ledger.write(
                write, "exclusive" if unsized else "write"
            )
            batch, failure = batch[:count], refusal or failure
            if unsized:  # Otherwise the next search would embed its query for the old catalog too.
                engine.ledger.catalog()
            for tenant, documents in written:
                self.tenants.add(tenant.name)
                weight = sum([len(document.source) for document in documents])
                engine.note_write(tenant, max(len(documents), 3 * weight // DOCUMENT_BYTES))
        tracing.stage_done("write")
        for entry in batch:
            record = entry.document.record
            (self.outcome.unchanged if entry.seen else self.outcome.stored).append(record.id)
            has_passages = entry.passages and any(map(_SPANS, entry.passages.values()))
            if not (entry.seen or has_passages or record.attachment):
                searched = (t for it in catalog.fields.values() for t in texts(it, record.source))
                if not any(map(str.strip, searched)):
                    self.textless.append(record.id)
        return failure

    def _look_ahead(
        self, batch: list[Incoming], reader: Reader
    ) -> tuple[list[Incoming], Exception | None]:
        """The entries up to the first refusal. One that equals the stored version is done now."""
        tenants = {name: reader.tenant(name) for name in {entry.tenant for entry in batch}}
        decisions, refusal = self._admission.decide(batch, reader, tenants)
        changed = set()  # Once an id has been written, its later entries have to follow.
        for entry, decided in zip(batch, decisions, strict=False):
            if decided.equal and (entry.tenant, entry.id) not in changed:
                entry.seen = decided.replaces
                self.withheld += [entry.document.record.id] * decided.withheld
            else:
                changed.add((entry.tenant, entry.id))
        return batch[: len(decisions)], refusal

    def _write(
        self, batch: list[Incoming], made_for: Catalog, writer: Writer
    ) -> tuple[int, Exception | None, list[tuple[Tenant, list[NewDocument]]]]:
        """Write up to the first refusal. Returns the count, the refusal and what was written."""
        catalog = writer.catalog
        if _rules(catalog) != _rules(made_for):
            raise _Outdated
        tenants = writer.lock({entry.tenant for entry in batch})
        crowded = any(entry.implicit for entry in batch) and (
            len(tenants) > 1 or writer.has_tenant_besides(DEFAULT_TENANT)
        )
        places = [at for at, entry in enumerate(batch) if not entry.seen or entry.moved]
        decisions, refusal = self._admission.decide([batch[at] for at in places], writer, tenants)
        count = places[len(decisions)] if refusal else len(batch)
        added: defaultdict[str, dict[bytes, NewDocument]] = defaultdict(dict)
        for at, (document, revoked, old, _, withheld, had) in zip(places, decisions, strict=False):
            entry, (record, _, source, attachment) = batch[at], document
            if entry.implicit and crowded:
                count, refusal = at, ScopeError(refused(record.id, TENANT_NEEDED))
                break
            if misfit := _check_dimension(writer, entry):
                count, refusal = at, misfit
                break
            if entry.seen and entry.seen != old:  # Someone else's later write stands.
                continue
            self.withheld += [record.id] * (withheld and not entry.seen)
            if old and self._options.changes_only:
                self._options.wholes.replaced.setdefault((entry.tenant, entry.id), had)
            added[entry.tenant][entry.id] = NewDocument(
                entry.id,
                None if record.parent is None else record.parent.encode(),
                source,
                attachment,
                entry.passages,
                entry.file.origin,
                old,
                revoked,
                id_hash(record.whole.encode()) if record.whole else entry.file.whole_hash,
            )
        written = []
        for name, by_id in added.items():
            tenant, new = tenants[name], [it for it in by_id.values() if it.passages is not None]
            if moved := [it for it in by_id.values() if it.passages is None]:
                tenant = writer.rewrite(tenant, moved)
            written.append((writer.change(tenant, new), new))
        return count, refusal, written


def _rules(catalog: Catalog) -> object:
    """What a batch was validated and encoded for."""
    return catalog.written, catalog.embedded.keys(), catalog.settings.expiry_field


def _shared_origin(given: object, access: Access) -> str | None:
    origin = given.tenant if isinstance(given, Record) else None
    return origin if any(other.tenant == origin for other in access.shared) else None


def _check_dimension(writer: Writer, entry: Incoming) -> Exception | None:
    """The first external vector fixes the field's dimension."""
    catalog, record = writer.catalog, entry.document.record
    passages = (
        entry.passages.get(catalog.external.id) if catalog.external and entry.passages else None
    )
    if not passages or not (given := len(passages.vectors) // 4):
        return None
    known = catalog.fingerprints[EXTERNAL]
    if known.dimension is None:
        fingerprints = catalog.fingerprints | {EXTERNAL: replace(known, dimension=given)}
        writer.save_catalog(replace(catalog, fingerprints=fingerprints))
    elif known.dimension != given:
        cause = f"the vector has {given} dimensions, and the field has {known.dimension}"
        return DocumentError(refused(record.id, cause))
    return None
