"""The operator's handle on an index."""

import logging
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, Self

from semantic_retriever import maintenance
from semantic_retriever.access import (
    OMITTED,
    Access,
    Marker,
    Roles,
    checked_roles,
    checked_tenant,
)
from semantic_retriever.chroma.client import ChromaUnavailable
from semantic_retriever.chroma.hosts import Folder, Server
from semantic_retriever.chroma.mirror import Mirror
from semantic_retriever.documents import DEFAULT_TENANT, Json, Record
from semantic_retriever.encoders.registry import Models
from semantic_retriever.engine import Engine, require_tenant
from semantic_retriever.errors import MappingError, StorageError, brief
from semantic_retriever.filters.tree import EVERYTHING
from semantic_retriever.ingest.cataloguing import catalog_for
from semantic_retriever.ingest.remap import update_mapping
from semantic_retriever.ingest.upsert import upsert
from semantic_retriever.ledger import LEDGER_FILE, Ledger
from semantic_retriever.schema.catalog import Catalog
from semantic_retriever.schema.changes import require_same
from semantic_retriever.schema.describe import describe
from semantic_retriever.schema.mapping import DEFAULT_MAPPING, parse_mapping, plain_json
from semantic_retriever.schema.settings import DYNAMIC, flat_settings, parse_settings
from semantic_retriever.scope import Scope
from semantic_retriever.segments.view import SideIndex

_log = logging.getLogger(__name__)


class SemanticIndex:
    """An index of documents with semantic fields. Search it through a `scope`.

    Args:
        path: The index's folder. Without one, and without `database_url`, it is temporary.
        mapping: An OpenSearch mapping or create-index body. The default is the stored one, or
            for a new index one field `text` on all-MiniLM-L6-v2.
        models: Encoder objects by `model_id`. Any other id is a hub name or a folder.
        database_url: A PostgreSQL URL, in place of SQLite in the folder.
        chroma: A Chroma server's URL or a client, in place of Chroma embedded in the folder.
        memory_budget: The most bytes that this handle keeps in memory to speed up searches.
    """

    def __init__(
        self,
        path: str | os.PathLike[str] | None = None,
        mapping: Mapping[str, Any] | None = None,
        *,
        models: Mapping[str, object] | None = None,
        database_url: str | None = None,
        chroma: Any = None,
        memory_budget: int = 2 * 2**30,
    ) -> None:
        if type(memory_budget) is not int or memory_budget < 0:
            raise MappingError(f"memory_budget is a number of bytes, not {brief(memory_budget)}.")
        declaration, settings = parse_mapping(DEFAULT_MAPPING if mapping is None else mapping)
        registry, server = Models(models), None if chroma is None else Server(chroma)
        self._folder = folder = _folder(path)
        temporary = folder if path is None else None
        try:
            ledger = Ledger(folder, database_url)
        except StorageError:
            if temporary:
                temporary.rmdir()
            raise
        mirror = Mirror(ledger, server or Folder(folder))
        self._engine = Engine(ledger, mirror, SideIndex(ledger, memory_budget), registry)
        # Scopes share the engine, so this runs when the last of them has gone, or at exit.
        forgotten = path is None and database_url is None
        self._close = weakref.finalize(
            self._engine, _close, ledger, mirror, temporary, forgotten, os.getpid()
        )
        try:
            new = Catalog(given_settings=settings)
            catalog = ledger.open(lambda: catalog_for(declaration, new, registry))
            mirror.check_pairing()
            if mapping is not None:
                require_same(catalog.mapping, declaration)
                self.update_settings(settings)
            registry.verify_supplied(catalog.fingerprints_in_use)
        except BaseException:
            self.close()
            raise

    def scope(
        self,
        tenant: str | Literal[Marker.OMITTED] = OMITTED,
        roles: Roles = (),
        filter: Any = None,
    ) -> Scope:
        """One tenant's documents, as these roles see them, within `filter`."""
        name = DEFAULT_TENANT if tenant is OMITTED else checked_tenant(tenant)
        access = Access(name, checked_roles(roles), EVERYTHING, implicit=tenant is OMITTED)
        if access.implicit:
            with self._engine.ledger.read() as reader:
                require_tenant(reader, access)
        return Scope(self._engine, access).narrow(filter=filter)

    def upsert(
        self, documents: Iterable[Mapping[str, Any] | Record], *, progress: bool = False
    ) -> list[str]:
        """Store each document under its `tenant_id`, and return the ids."""
        return upsert(self._engine, None, documents, progress=progress)

    @property
    def mapping(self) -> Json:
        catalog = self._engine.ledger.catalog()
        return describe(catalog.mapping, catalog.fingerprints)

    @property
    def settings(self) -> Json:
        """The settings that were given, and the batch size, as dotted keys."""
        catalog = self._engine.ledger.catalog()
        settings = catalog.given_settings | {DYNAMIC: catalog.settings.batch_size or 10}
        return {f"index.{key}": value for key, value in settings.items()}

    def update_mapping(
        self,
        mapping: Mapping[str, Any],
        *,
        models: Mapping[str, object] | None = None,
        progress: bool = False,
    ) -> None:
        """Add fields, or restate some with new options. A new `model_id` embeds them again.

        Searches use the old mapping until this returns. If it is interrupted, call it again.
        """
        declaration, settings = parse_mapping(mapping)
        catalog = self._engine.ledger.catalog()
        self._changed_settings(catalog, settings)
        self._engine.models.supply(models, catalog.fingerprints_in_use)
        update_mapping(self._engine, declaration, progress=progress)
        self.update_settings(settings)
        with suppress(ChromaUnavailable), self._engine.mirror.caught_up():
            _log.info("The mapping was updated.")

    def update_settings(self, settings: Mapping[str, Any]) -> None:
        """Change `embedding.max_inputs`, `embedding.max_bytes` or the batch size."""
        flat = flat_settings(plain_json(settings, "The settings"))
        ledger = self._engine.ledger
        catalog = ledger.catalog()
        if self._changed_settings(catalog, flat) != catalog.given_settings:
            with ledger.write("exclusive") as writer:
                changed = self._changed_settings(writer.catalog, flat)
                writer.save_catalog(replace(writer.catalog, given_settings=changed))

    def tenants(self) -> list[str]:
        """The tenants that have documents, sorted."""
        with self._engine.ledger.read() as reader:
            return [tenant.name for tenant in reader.tenants()]

    def drop_tenant(self, tenant: str) -> int:
        """Erase a tenant from every file, which takes a `repair`. Returns its document count.

        If it is interrupted, call it again: it repairs even when the tenant has already gone.
        """
        name = checked_tenant(tenant)
        with self._engine.ledger.write() as writer:
            count = writer.drop_tenant(writer.lock([name])[name])
        self.repair()
        return count

    def check(self) -> maintenance.Report:
        """Bring Chroma up to date, and compare it with the ledger."""
        return maintenance.check(self._engine)

    def repair(self) -> None:
        """Rebuild Chroma from the ledger, and erase what was deleted. No model is called."""
        maintenance.repair(self._engine, self._folder)

    def backup(self, path: str | os.PathLike[str]) -> None:
        """Write a consistent copy to a new folder, which opens as an index. Work can go on."""
        folder = _folder("" if path is None else path)
        if (folder / LEDGER_FILE).exists():
            raise StorageError(f"{folder} already holds an index. Choose an empty folder.")
        try:
            self._engine.ledger.copy_to(folder)
        except OSError as error:
            raise StorageError(f"The backup cannot be written: {error}.") from error

    def close(self) -> None:
        self._close()
        self._engine.side_index.cache.clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<SemanticIndex in {str(self._folder)!r}>"

    @staticmethod
    def _changed_settings(catalog: Catalog, flat: Json) -> Json:
        merged = catalog.given_settings | flat
        if parse_settings(merged).ef_search != catalog.settings.ef_search:
            raise MappingError("'knn.algo_param.ef_search' is fixed when the index is created.")
        return merged


def _folder(path: str | os.PathLike[str] | None) -> Path:
    if path is None:
        return Path(tempfile.mkdtemp(prefix="semantic-retriever-")).resolve()
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise StorageError(f"'path' must name a folder, not {brief(path)}.")
    try:
        folder = Path(path).expanduser().resolve()
        folder.mkdir(parents=True, exist_ok=True)
    except (OSError, ValueError) as error:
        raise StorageError(f"The index's folder cannot be used: {error}.") from error
    if (folder / "chroma.sqlite3").exists() and not (folder / LEDGER_FILE).exists():
        raise StorageError(
            f"{folder} is a plain Chroma store. Choose another folder, and adopt its "
            "collection with `semantic-retriever import-chroma`."
        )
    return folder


def _close(
    ledger: Ledger, mirror: Mirror, temporary: Path | None, forgotten: bool, owner: int
) -> None:
    owned = os.getpid() == owner
    if forgotten and owned:
        mirror.drop_collections()
    mirror.close()
    ledger.close()
    if temporary and owned:
        shutil.rmtree(temporary, ignore_errors=True)
