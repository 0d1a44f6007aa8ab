"""Changing the mapping of an index that holds documents.

New layers are built beside the old ones, from the ledger, while reads and writes go on. What
has been built is kept if this is interrupted. One last transaction switches over.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from semantic_retriever.engine import Engine
from semantic_retriever.errors import MappingError, brief
from semantic_retriever.ingest.cataloguing import catalog_for
from semantic_retriever.ingest.passages import EncodedDocument, build
from semantic_retriever.ingest.progress import progress_bar
from semantic_retriever.ledger import Reader, Writer
from semantic_retriever.ledger.rows import StoredDocument, Tenant
from semantic_retriever.schema.catalog import Catalog, IndexedField, new_token
from semantic_retriever.schema.changes import updated
from semantic_retriever.schema.mapping import Mapping
from semantic_retriever.schema.values import check_values, texts


def update_mapping(engine: Engine, given: Mapping, *, progress: bool) -> None:
    ledger = engine.ledger
    start = ledger.catalog()
    target = catalog_for(updated(start.mapping, given), start, engine.models)
    layers = [one for one in target.fields.values() if one.id not in start.layer_ids.values()]
    with ledger.read() as reader:
        checked = _check_documents(reader, start, target, {})
        tenants = reader.tenants()
        total = sum(reader.count_outside(layer.id) for layer in layers)
    with ledger.write("exclusive") as writer:
        current = _unchanged(writer, start)
        writer.save_catalog(
            replace(current, fingerprints=current.fingerprints | target.fingerprints)
        )

    work = (one for layer in layers for t in tenants for one in _fill(engine, target, layer, t))
    with progress_bar(work, "Embedding", shown=progress, total=total) as counted:
        for _ in counted:
            pass

    with ledger.write("exclusive") as writer:
        current = _unchanged(writer, start)
        _check_documents(writer, start, target, checked)
        for tenant in writer.tenants():  # Whatever was written in the meantime.
            for layer in layers:
                after = 0
                while batch := _next_batch(writer, target, layer, tenant, after):
                    writer.add_passages(tenant.key, _built(engine, layer, tenant, batch))
                    after = batch[-1].serial
        kept = target.layer_ids.values()
        retired = any(one.dense and one.id not in kept for one in current.fields.values())
        switched = replace(
            current,
            written=target.written,
            layer_ids=target.layer_ids,
            # An external field may have learnt its dimension since the start.
            fingerprints={
                name: now
                if (now := current.fingerprints.get(name)) and now.token == fingerprint.token
                else fingerprint
                for name, fingerprint in target.fingerprints.items()
            },
            generation=new_token() if retired else current.generation,
        )
        writer.save_catalog(switched)
        writer.drop_unused_layers()


def _unchanged(writer: Writer, start: Catalog) -> Catalog:
    if writer.catalog.mapping != start.mapping:
        raise MappingError("Someone else updated the mapping meanwhile. Check it and try again.")
    return writer.catalog


def _check_documents(
    reader: Reader, start: Catalog, target: Catalog, checked: dict[int, int]
) -> dict[int, int]:
    """Hold the documents after each tenant's `checked` version against the new fields."""
    new = target.mapping
    if new.fields.keys() == start.mapping.fields.keys() and not new.strict:
        return {}
    external = target.external if not start.external else None
    tenants = reader.tenants()
    for tenant in tenants:
        after = checked.get(tenant.key, 0)
        while page := reader.documents_after(tenant.key, after, 200):
            after = page[-1].serial
            for record in (stored.record() for stored in page):
                try:
                    check_values(new, record.source)
                    if external and texts(external, record.source):
                        raise ValueError(f"it has no vector for {brief(external.path)}")
                except ValueError as error:
                    raise MappingError(
                        f"Document {brief(record.id)} of tenant {brief(tenant.name)} does not fit "
                        f"the new mapping: {error}. Correct it first."
                    ) from None
    return {tenant.key: tenant.version for tenant in tenants}


def _fill(engine: Engine, target: Catalog, layer: IndexedField, tenant: Tenant) -> Iterator[int]:
    """Build a tenant's part of a layer, giving each serial once it is stored."""
    after = 0
    while after < tenant.version:
        with engine.ledger.read() as reader:
            batch = _next_batch(reader, target, layer, tenant, after)
        if not batch:
            return
        built = _built(engine, layer, tenant, batch)
        with engine.ledger.write() as writer:
            writer.lock([tenant.name])
            living = writer.documents_by_serial(tenant.key, built)
            writer.add_passages(tenant.key, {one.serial: built[one.serial] for one in living})
        after = batch[-1].serial
        yield from built


def _next_batch(
    reader: Reader, target: Catalog, layer: IndexedField, tenant: Tenant, after: int
) -> list[StoredDocument]:
    return reader.documents_outside(tenant.key, layer.id, after, target.settings.batch_size or 1000)


def _built(
    engine: Engine, layer: IndexedField, tenant: Tenant, batch: Sequence[StoredDocument]
) -> dict[int, EncodedDocument]:
    built = build(engine, [layer], [(tenant.name, stored.record()) for stored in batch])
    return dict(zip((stored.serial for stored in batch), built, strict=True))
