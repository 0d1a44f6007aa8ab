"""Changing the mapping or the settings of an index that holds documents.

A field with a new model is embedded beside the old one while reads and writes go on, and what has
been embedded is kept if this is interrupted. One short transaction switches over once no document
is missing. No model ever runs under a lock.
"""

import math
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from semantic_retriever.documents import Json
from semantic_retriever.encoders.model import ModelFingerprint
from semantic_retriever.engine import Engine
from semantic_retriever.errors import MappingError
from semantic_retriever.ingest.cataloguing import catalog_for
from semantic_retriever.ingest.encode import EncodedDocument, encode
from semantic_retriever.ingest.fitting import check_documents
from semantic_retriever.ingest.progress import progress_bar
from semantic_retriever.ledger import Ledger, Reader, Writer
from semantic_retriever.ledger.reader import pages
from semantic_retriever.ledger.rows import DocumentRef, StoredDocument, Tenant
from semantic_retriever.schema.catalog import Catalog, IndexedField
from semantic_retriever.schema.changes import updated
from semantic_retriever.schema.mapping import Mapping

#: An interruption loses at most this many documents' embeddings.
_BATCH = 200
#: If others write as fast as the model embeds for this long, they have to embed for both models.
_PATIENCE_SECONDS = 2.0
#: By field id and tenant key, the serial up to which every document has been embedded.
_Progress = dict[tuple[int, int], int]


def update_mapping(engine: Engine, given: Mapping, *, progress: bool) -> None:
    ledger = engine.ledger
    start = ledger.catalog()
    target = catalog_for(updated(start.mapping, given), start, engine.models)
    target = replace(target, upcoming=None)
    fields = [field for field in target.fields.values() if field.semantic]
    checked = ledger.read(partial(check_documents, start, target, {}))

    def note_models(writer: Writer) -> None:
        current = _unchanged(writer, start)
        known = current.fingerprints | _fingerprints(current, target)
        new = [field for field in fields if field.source_path not in start.mapping.semantic]
        begun = current.begun | {field.id: field.source_path for field in new}
        writer.save_catalog(replace(current, fingerprints=known, begun=begun))

    def switch(outpaced: bool, writer: Writer) -> Catalog | None:
        current = _unchanged(writer, start)
        known = _fingerprints(current, target)
        switched = replace(
            target, given_settings=current.given_settings, begun=current.begun, fingerprints=known
        )
        if any(_lacking(writer, field, done) for field in fields):
            if outpaced and not current.upcoming:
                writer.save_catalog(replace(current, upcoming=switched))
            return None
        check_documents(start, target, checked, writer)
        if (target.written, target.field_ids) == (start.written, start.field_ids):
            switched = replace(current, upcoming=None)  # Another update may be under way.
        writer.save_catalog(switched)
        return writer.catalog

    def remove_unused_passages(tenant: Tenant, writer: Writer) -> None:
        if writer.catalog == switched:  # Otherwise they may be those of a later update.
            writer.remove_unused_passages(tenant.key)

    ledger.write(note_models, "exclusive")
    done: _Progress = {}
    switched, least, gained_at = None, math.inf, 0.0
    while not switched:
        with progress_bar(_fill(engine, fields, done), "Embedding", shown=progress) as embedding:
            if (backlog := sum(1 for _ in embedding)) < least:
                least, gained_at = backlog, time.monotonic()
        checked = ledger.read(partial(check_documents, start, target, checked))
        outpaced = time.monotonic() > gained_at + _PATIENCE_SECONDS
        switched = ledger.write(partial(switch, outpaced), "exclusive")
    if target.field_ids != start.field_ids:
        for tenant in ledger.read(Reader.tenants):
            ledger.write(partial(remove_unused_passages, tenant))
    engine.follower.notify()


def check_settings(flat: Json, checked: dict[int, int], reader: Reader) -> dict[int, int]:
    start, target = reader.catalog, _with_settings(reader.catalog, flat)
    if target.settings.ef_search != start.settings.ef_search:
        raise MappingError("'knn.algo_param.ef_search' is fixed when the index is created.")
    if target.settings.expiry_field in (None, start.settings.expiry_field):
        return checked
    return check_documents(start, target, checked, reader)


def update_settings(ledger: Ledger, flat: Json) -> None:
    def save(writer: Writer) -> None:
        check_settings(flat, checked, writer)
        writer.save_catalog(_with_settings(writer.catalog, flat))

    checked = ledger.read(partial(check_settings, flat, {}))
    if _with_settings(catalog := ledger.catalog(), flat) != catalog:
        ledger.write(save, "exclusive")


def _with_settings(catalog: Catalog, flat: Json) -> Catalog:
    return replace(catalog, given_settings=catalog.given_settings | flat)


def _unchanged(writer: Writer, start: Catalog) -> Catalog:
    if writer.catalog.written != start.written:
        raise MappingError("Someone else updated the mapping meanwhile. Check it and try again.")
    return writer.catalog


def _fingerprints(current: Catalog, target: Catalog) -> dict[str, ModelFingerprint]:
    """The target's, of which an external field's may have learnt its dimension since."""
    now = current.fingerprints
    return {
        name: now[name] if name in now and now[name].token == model.token else model
        for name, model in target.fingerprints.items()
    }


def _lacking(reader: Reader, field: IndexedField, done: _Progress) -> list[Tenant]:
    return [
        tenant
        for tenant in reader.tenants()
        if (after := done.get((field.id, tenant.key), 0)) < tenant.version
        and reader.refs_lacking(tenant.key, field.id, after, 1)
    ]


def _fill(engine: Engine, fields: list[IndexedField], done: _Progress) -> Iterator[object]:
    """Embed what has been written so far, giving an item for each stored document."""
    for field in fields:
        for tenant in engine.ledger.read(Reader.tenants):
            key = field.id, tenant.key
            while done.get(key, 0) < tenant.version:
                batch = engine.ledger.read(partial(_next_batch, field, tenant, done.get(key, 0)))
                records = [(tenant.name, stored.record()) for _, stored in batch]
                encoded = encode(engine, [field] if batch else [], records)
                if encoded.documents:
                    engine.ledger.write(partial(_save, field, tenant, batch, encoded.documents))
                if encoded.failure:
                    raise encoded.failure
                done[key] = batch[-1][0].serial if batch else tenant.version
                yield from batch


def _next_batch(
    field: IndexedField, tenant: Tenant, after: int, reader: Reader
) -> list[tuple[DocumentRef, StoredDocument]]:
    most = reader.catalog.settings.batch_size or _BATCH
    refs = next(pages(reader.refs_lacking(tenant.key, field.id, after, most)), [])
    return list(zip(refs, reader.load(tenant.key, refs), strict=True))


def _save(
    field: IndexedField,
    seen: Tenant,
    batch: list[tuple[DocumentRef, StoredDocument]],
    encoded: list[EncodedDocument],
    writer: Writer,
) -> None:
    if not (tenant := writer.lock_if_kept(seen)):
        return
    made = dict(zip([ref.serial for ref, _ in batch], encoded, strict=False))
    refs = writer.refs_by_serial(tenant.key, made)
    writer.add_passages(tenant.key, {ref.serial: made[ref.serial] for ref in refs})
    if refs and field.id in writer.catalog.field_ids.values():
        # Format 2 could switch with documents missing, which segments and Chroma must take anew.
        writer.change(tenant, list(map(StoredDocument.anew, writer.load(tenant.key, refs), refs)))
