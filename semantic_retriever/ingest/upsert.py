"""Streaming documents into the ledger.

A failure cuts the stream at one point: every document before it is stored, and none after.
"""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice

from semantic_retriever.access import TENANT_NEEDED, Access
from semantic_retriever.chroma.replay import ROUND
from semantic_retriever.documents import DEFAULT_TENANT, Record
from semantic_retriever.engine import Engine
from semantic_retriever.errors import DocumentError, ScopeError, SemanticRetrieverError
from semantic_retriever.ingest.passages import EncodedDocument, build
from semantic_retriever.ingest.progress import progress_bar
from semantic_retriever.ingest.validation import ValidatedDocument, refused, validate
from semantic_retriever.ledger import Writer
from semantic_retriever.ledger.rows import NewDocument, StoredDocument, Tenant
from semantic_retriever.schema.catalog import Catalog
from semantic_retriever.schema.fields import EXTERNAL

# A transaction is committed at whichever comes first.
_FIRST_COMMIT_DOCUMENTS, _COMMIT_DOCUMENTS = 1000, 4000
_COMMIT_BYTES = 16 * 2**20
_COMMIT_SECONDS = 10.0

_Ready = tuple[ValidatedDocument, EncodedDocument]


def upsert(
    engine: Engine, access: Access | None, documents: object, *, progress: bool
) -> list[str]:
    if isinstance(documents, str | bytes | Mapping) or not isinstance(documents, Iterable):
        raise DocumentError("upsert takes an iterable of documents. Put a single one in a list.")
    stream = _Stream(engine, access)
    try:
        with progress_bar(documents, "Storing", shown=progress) as counted:
            stream.consume(iter(counted))
    except Exception as error:
        count = len(stream.stored)
        outcome = "Nothing was stored."
        if count:
            outcome = f"Stored: the first {count:,} (see `stored`). Not stored: all after those."
        if isinstance(error, SemanticRetrieverError):
            error.args, error.stored = (f"{error} {outcome}",), stream.stored
        else:
            error.add_note(outcome.replace(" (see `stored`)", ""))
        raise
    return stream.stored


class _Stream:
    def __init__(self, engine: Engine, access: Access | None) -> None:
        self._engine = engine
        self._access = access
        self._catalog = engine.ledger.catalog()
        self.stored: list[str] = []
        self._unannounced: dict[int, str] = {}
        self._unannounced_passages = 0
        self._announced_at = time.monotonic()

    def consume(self, documents: Iterator[object]) -> None:
        more = True
        try:
            while more:
                catalog, ready = self._catalog, list[_Ready]()
                try:
                    more = self._prepare(documents, ready)
                finally:
                    self._commit(catalog, ready)
                overdue = time.monotonic() > self._announced_at + _COMMIT_SECONDS
                if overdue or self._unannounced_passages >= ROUND:
                    self._announce()
        finally:
            self._announce()

    def _announce(self) -> None:
        if self._unannounced:
            self._engine.after_write(self._unannounced, self._unannounced_passages)
        self._unannounced, self._unannounced_passages = {}, 0
        self._announced_at = time.monotonic()

    def _prepare(self, documents: Iterator[object], ready: list[_Ready]) -> bool:
        """Fill `ready` with one transaction's worth. Returns whether there may be more."""
        catalog = self._catalog
        layers = list(catalog.fields.values())
        deadline, size = time.monotonic() + _COMMIT_SECONDS, 0
        batch_size = catalog.settings.batch_size or _FIRST_COMMIT_DOCUMENTS
        most = _COMMIT_DOCUMENTS if self.stored else _FIRST_COMMIT_DOCUMENTS
        while len(ready) < most and size < _COMMIT_BYTES:
            batch: list[ValidatedDocument] = []
            try:
                for given in islice(documents, batch_size):
                    batch.append(validate(given, catalog, self._access))
            finally:
                records = [(one.tenant, one.record) for one in batch]
                built = build(self._engine, layers, records) if batch else ()
                for intake, result in zip(batch, built, strict=True):
                    ready.append((intake, result))
                    size += len(intake.source) + len(intake.attachment or b"")
                    size += sum(len(one.vectors) for one in result.passages.values())
            if len(batch) < batch_size:
                return False
            if time.monotonic() > deadline:
                break
        return True

    def _commit(self, made_for: Catalog, ready: Sequence[_Ready]) -> None:
        if not ready:
            return
        unsized = made_for.external and made_for.fingerprints[EXTERNAL].dimension is None
        with self._engine.ledger.write("exclusive" if unsized else "write") as writer:
            catalog = self._catalog = writer.catalog
            outdated = (catalog.mapping, catalog.layer_ids) != (
                made_for.mapping,
                made_for.layer_ids,
            )
            if not outdated:
                count, refusal, tenants = self._write(writer, ready)
                self._catalog = writer.catalog
        if outdated:
            keep = catalog.external is not None
            records = (one.record for one, _ in ready)
            self.consume(one if keep else replace(one, vector=None) for one in records)
            return
        self.stored += [one.record.id for one, _ in ready[:count]]
        self._unannounced |= {tenant.key: tenant.name for tenant in tenants}
        for _, built in ready[:count]:
            self._unannounced_passages += max(1, *(one.size for one in built.passages.values()))
        if refusal:
            raise refusal

    def _write(
        self, writer: Writer, ready: Sequence[_Ready]
    ) -> tuple[int, Exception | None, list[Tenant]]:
        """Write up to the first refusal. Returns the count, the refusal and the tenants."""
        ids: defaultdict[str, set[bytes]] = defaultdict(set)
        for intake, _ in ready:
            ids[intake.tenant].add(intake.record.id.encode())
        tenants = writer.lock(ids)
        old = {
            (name, stored.id): stored
            for name, tenant in tenants.items()
            for stored in writer.documents_by_id(tenant.key, ids[name])
        }
        shared = any(intake.implicit for intake, _ in ready) and (
            len(tenants) > 1 or writer.has_tenant_besides(DEFAULT_TENANT)
        )
        added: defaultdict[str, dict[bytes, NewDocument]] = defaultdict(dict)
        count, refusal = 0, None
        for (record, name, implicit, source, attachment), built in ready:
            key = record.id.encode()
            if refusal := self._refusal(writer, record, implicit and shared, old.get((name, key))):
                break
            parent = None if record.parent is None else record.parent.encode()
            added[name][key] = NewDocument(key, parent, source, attachment, *built)
            count += 1
        for name, new in added.items():
            replaced = [old[name, key].serial for key in new if (name, key) in old]
            writer.change(tenants[name], replaced, list(new.values()))
        return count, refusal, [tenants[name] for name in added]

    def _refusal(
        self, writer: Writer, record: Record, needs_tenant: bool, old: StoredDocument | None
    ) -> Exception | None:
        """The checks that hold only under the tenant's lock."""
        if needs_tenant:
            return ScopeError(refused(record.id, TENANT_NEEDED))
        if old and self._access and not self._access.sees(old.record()):
            return ScopeError(refused(record.id, "it would replace one that the scope cannot see"))
        if record.vector is not None:
            catalog, given = writer.catalog, len(record.vector)
            fingerprint = catalog.fingerprints[EXTERNAL]
            if fingerprint.dimension is None:
                fingerprints = catalog.fingerprints | {
                    EXTERNAL: replace(fingerprint, dimension=given)
                }
                writer.save_catalog(replace(catalog, fingerprints=fingerprints))
            elif fingerprint.dimension != given:
                cause = (
                    f"the vector has {given} dimensions, and the field has {fingerprint.dimension}"
                )
                return DocumentError(refused(record.id, cause))
        return None
