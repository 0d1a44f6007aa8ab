"""Holding the stored documents against a new mapping or new settings."""

from itertools import chain

from semantic_retriever.errors import MappingError, brief
from semantic_retriever.ledger import Reader
from semantic_retriever.schema.catalog import Catalog
from semantic_retriever.schema.validation import check_expiry
from semantic_retriever.schema.values import check_values, texts


def check_documents(
    start: Catalog, target: Catalog, checked: dict[int, int], reader: Reader
) -> dict[int, int]:
    """Check what has been written or edited after each tenant's `checked` version.

    Returns the versions that have now been checked, so that little is left to do under a lock.
    """
    new, expiry = target.mapping, target.settings.expiry_field
    expiry = None if expiry == start.settings.expiry_field else expiry
    if new.fields.keys() == start.mapping.fields.keys() and not (new.strict or expiry):
        return checked
    external = target.external if not start.external else None
    advice = ", or run optimize() if it has expired" if start.settings.expiry_field else ""
    tenants = reader.tenants()
    for tenant in tenants:
        key, version = tenant.key, checked.get(tenant.key, 0)
        refs = chain(reader.pages_after(key, version), [reader.refs_edited(key, version)])
        for record in (stored.record() for page in refs for stored in reader.load(key, page)):
            try:
                check_values(new, record.source)
                if expiry:
                    check_expiry(expiry, record.source)
                if external and texts(external, record.source):
                    raise ValueError(f"it has no vector for {brief(external.path)}")
            except ValueError as error:
                raise MappingError(
                    f"Document {brief(record.id)} of tenant {brief(tenant.name)} does not fit the "
                    f"new {'setting' if expiry else 'mapping'}: {error}. Correct it first{advice}."
                ) from None
    return {tenant.key: tenant.version for tenant in tenants}
