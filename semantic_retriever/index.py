"""The operator's handle on an index."""

import os
import re
import shutil
import sys
import tempfile
import threading
import traceback
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any, Literal, Self, TextIO

from semantic_retriever import maintenance
from semantic_retriever.access import (
    OMITTED,
    Access,
    Marker,
    Roles,
    TenantName,
    checked_roles,
    checked_tenant,
)
from semantic_retriever.chroma.client import is_installed, require_chromadb
from semantic_retriever.chroma.folder import Folder
from semantic_retriever.chroma.follower import BACKLOG_SECONDS, Follower
from semantic_retriever.chroma.server import Server
from semantic_retriever.documents import DEFAULT_TENANT, Json, Record, allow_hits_in_checkpoints
from semantic_retriever.encoders.registry import Models
from semantic_retriever.engine import Engine, require_tenant
from semantic_retriever.errors import DocumentError, MappingError, ScopeError, StorageError, brief
from semantic_retriever.files.reading import Files
from semantic_retriever.ingest.cataloguing import catalog_for
from semantic_retriever.ingest.exports import export, replacing
from semantic_retriever.ingest.loading import IngestReport, Loading
from semantic_retriever.ingest.remap import check_settings, update_mapping, update_settings
from semantic_retriever.ingest.store import Options, upsert
from semantic_retriever.ledger import LEDGER_FILE, Ledger, Reader
from semantic_retriever.ledger.ledger import UNFINISHED_BACKUP
from semantic_retriever.schema.catalog import Catalog
from semantic_retriever.schema.changes import require_same
from semantic_retriever.schema.describe import describe
from semantic_retriever.schema.mapping import default_mapping, parse_mapping, plain_json
from semantic_retriever.schema.settings import DYNAMIC, flat_settings
from semantic_retriever.scope import Scope
from semantic_retriever.segments.store import SegmentStore
from semantic_retriever.tracing import traced

#: The modules below the public handles. Those above them call `close` in the ordinary way.
_TAKES_LOCKS = re.compile(r"semantic_retriever\.(?!index|adapters|cli|__main__)")


class SemanticIndex:
    """An index of documents with semantic fields. Search it through a `scope`.

    Args:
        path: The index's folder. Without one, and without `database_url`, it is temporary.
        mapping: An OpenSearch mapping or create-index body. The default is the stored one, or
            for a new index one field `text` on a multilingual model, searched along with titles.
        models: Encoder objects by `model_id`. Any other id is a hub name or a folder.
        database_url: A PostgreSQL URL, in place of SQLite in the folder.
        chroma: A Chroma server's URL or a client, in place of Chroma embedded in the folder.
            With `False`, or if Chroma is not installed, every search scans.
        memory_budget: The most bytes that this handle keeps in memory to speed up searches.
        max_connections: The most connections that this handle has to PostgreSQL.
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
        max_connections: int = 10,
    ) -> None:
        if type(memory_budget) is not int or memory_budget < 0:
            raise MappingError(f"memory_budget is a number of bytes, not {brief(memory_budget)}.")
        if type(max_connections) is not int or max_connections < 2:
            raise MappingError(f"max_connections must be 2 or more, not {brief(max_connections)}.")
        allow_hits_in_checkpoints()  # For a process that resumes a graph before it searches.
        declared, settings = parse_mapping(default_mapping() if mapping is None else mapping)
        registry = Models(models)
        server = None if chroma is None or type(chroma) is bool else Server(chroma)
        if server:
            require_chromadb("A Chroma server")
        self._folder = folder = _folder(path, has_ledger=database_url is None)
        temporary = folder if path is None else None
        try:
            ledger = Ledger(folder, database_url, max_connections)
        except StorageError:
            if temporary:
                temporary.rmdir()
            raise
        embedded = Folder(folder)
        enabled = server is not None or (chroma is not False and is_installed())
        follower = Follower(ledger, server or embedded, embedded, enabled=enabled)
        segments = SegmentStore(ledger, folder / "segments", memory_budget)
        self._engine = Engine(ledger, segments, follower, registry)
        # Scopes share the engine, so this runs when the last of them has gone, or at exit.
        parts = ledger, segments, follower
        # What a temporary folder recorded in PostgreSQL, or stored on a server, is of no more use.
        orphans = temporary is not None and (database_url is None) != (server is None)
        release = partial(_release, *parts, temporary, orphans, os.getpid())
        self._close = weakref.finalize(self._engine, _close, ledger, release)
        try:
            new = Catalog(given_settings=settings)
            catalog = ledger.open(lambda: catalog_for(declared, new, registry))
            follower.check_pairing()
            if mapping is not None:
                require_same(catalog.mapping, declared)
                self.update_settings(settings)
            registry.verify_supplied(catalog.fingerprints_in_use)
            if catalog.index_id != new.index_id:
                follower.notify(BACKLOG_SECONDS)
        except BaseException:
            self.close()
            raise

    def scope(
        self,
        tenant: TenantName | Literal[Marker.OMITTED] = OMITTED,
        roles: Roles = (),
        filter: Any = None,
        *,
        shared: Iterable[TenantName | Scope] = (),
    ) -> Scope:
        """One tenant's documents, as these roles see them, within `filter`.

        Args:
            tenant: It may be left out only while the index has no tenant but "default".
            roles: The roles that the user holds, or `ALL_ROLES`. With none, the scope sees only
                documents that have no `allowed_roles`.
            filter: A filter to pin, which holds in every call, and in shared tenants too.
            shared: Other tenants to read along with it. A name stands for that tenant with no
                roles; to hold roles there, pass a scope of it.
        """
        name = DEFAULT_TENANT if tenant is OMITTED else checked_tenant(tenant)
        access = Access(name, checked_roles(roles), implicit=tenant is OMITTED)
        if type(shared) is not tuple or shared:
            access = access.sharing(self._accesses(shared))
        if access.implicit:
            self._engine.ledger.read(lambda reader: require_tenant(reader, access))
        scope = Scope(self._engine, access)
        return scope if filter is None else scope.narrow(filter=filter)

    def upsert(
        self,
        documents: Iterable[Mapping[str, Any] | Record],
        *,
        batch_size: int | None = None,
        progress: bool = False,
    ) -> list[str]:
        """Store each document under its `tenant_id`, and return the ids. See `Scope.upsert`."""
        return upsert(self._engine, documents, Options(None, batch_size=batch_size), progress)

    def ingest(
        self,
        files: Files,
        *,
        tenant: TenantName | None = None,
        prune: bool = False,
        replace: bool = False,
        embed_again: bool = False,
        progress: bool = False,
    ) -> IngestReport:
        """Store what has changed in the files of `read_files`, as the command `ingest` does.

        Unlike `upsert`, it records each file's path, and goes on after a file that is refused.

        Args:
            tenant: Takes every document. The default is each document's `tenant_id`.
            prune: Then deletes what earlier calls read from these sources, and they have lost.
            replace: Lets a folder take over the name, and so the ids, of another one.
            embed_again: Passes over the mapping and the vectors that an export holds.
        """
        if not isinstance(files, Files):
            raise DocumentError(f"ingest() takes what read_files() returns, not {brief(files)}.")
        files.use_mapping(self.mapping)
        name = None if tenant is None else checked_tenant(tenant)
        loading = Loading(self._engine, files, name, replace, embed_again)
        return loading.run(prune=prune, progress=progress)

    def export(
        self, file: str | os.PathLike[str] | TextIO, tenant: TenantName | None = None
    ) -> int:
        """Write the documents of one tenant, or all, as JSON Lines for `ingest`. Returns how many.

        A file at the path is replaced only once the new one is whole.
        """
        if isinstance(file, str | os.PathLike):
            with replacing(Path(file).expanduser(), self._folder) as opened:
                return self.export(opened, tenant)
        tenants = self.tenants()
        if tenant is not None and checked_tenant(tenant) not in tenants:
            raise ScopeError(f"There is no tenant {brief(tenant)} among {brief(tenants)}.")
        chosen = tenants if tenant is None else [checked_tenant(tenant)]
        body = {"mappings": self.mapping, "settings": self.settings}
        return export(self._engine, body, chosen, file)

    def missing_encoders(self) -> list[str]:
        """The ids of the encoder objects that the index was built with, and has not been given."""
        missing = []
        for name, fingerprint in self._engine.ledger.catalog().fingerprints_in_use.items():
            try:
                if fingerprint.supplied:  # Its id may name the same model.
                    self._engine.models.get(name, fingerprint)
            except MappingError:
                missing.append(name)
        return missing

    @property
    def mapping(self) -> Json:
        """The mapping as OpenSearch reads it back, with each semantic field's generated sibling."""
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
        declared, settings = parse_mapping(mapping)
        catalog = self._engine.ledger.catalog()
        self._engine.ledger.read(partial(check_settings, settings, {}))
        self._engine.models.supply(models, catalog.fingerprints_in_use)
        update_mapping(self._engine, declared, progress=progress)
        self.update_settings(settings)

    def update_settings(self, settings: Mapping[str, Any]) -> None:
        """Change settings. A new `expiry_field` is refused if a stored value is no date."""
        update_settings(self._engine.ledger, flat_settings(plain_json(settings, "The settings")))

    def tenants(self) -> list[str]:
        """The tenants that have documents, sorted."""
        return [tenant.name for tenant in self._engine.ledger.read(Reader.tenants) if tenant.size]

    def usage(self, tenant: TenantName) -> maintenance.Usage:
        """A tenant's `documents`, `passages` and `bytes`. One that has nothing has 0 of each."""
        return self._engine.ledger.read(partial(maintenance.usage, checked_tenant(tenant)))

    def drop_tenant(self, tenant: TenantName) -> int:
        """Erase a tenant from every file. Returns its document count.

        If it is interrupted, call it again: it erases even when the tenant has already gone.
        """
        name = checked_tenant(tenant)
        return traced("drop_tenant", name, partial(maintenance.drop_tenant, self._engine, name))

    def optimize(self) -> None:
        """Delete what has expired, merge segments and let Chroma catch up."""
        maintenance.optimize(self._engine)

    def check(self) -> maintenance.Report:
        """Read the whole ledger, bring Chroma up to date, and compare the two."""
        return maintenance.check(self._engine)

    def repair(self) -> None:
        """Erase what was deleted, and rebuild what is doubtful in Chroma. No model is called."""
        maintenance.repair(self._engine)

    def backup(self, path: str | os.PathLike[str]) -> None:
        """Write a consistent copy to a new folder, which opens as an index. Work can go on.

        Back up a PostgreSQL ledger with `pg_dump`.
        """
        folder = _resolved(path)
        if (folder / LEDGER_FILE).exists() or (folder / "chroma.sqlite3").exists():
            raise StorageError(f"{folder} already holds an index. Choose an empty folder.")
        try:
            self._engine.ledger.copy_to(folder)
        except (OSError, ValueError) as error:
            raise StorageError(f"The backup cannot be written: {error}.") from error

    def close(self) -> None:
        """Write out what spares the next process work, and end this handle's Chroma worker.

        It is safe in a signal handler. A call that it interrupts may raise `StorageError`.
        """
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<SemanticIndex in {str(self._folder)!r}>"

    def _accesses(self, shared: object) -> Iterator[Access]:
        listed = [shared] if isinstance(shared, str | Scope) else shared
        if isinstance(listed, Mapping) or not isinstance(listed, Iterable):
            raise ScopeError(f"'shared' must be a list of tenants or scopes, not {brief(shared)}.")
        for other in listed:
            if not isinstance(other, Scope):
                yield Access(checked_tenant(other), frozenset())
            elif other.catalog.index_id != self._engine.ledger.latest_catalog.index_id:
                raise ScopeError("A shared scope must be one of this index.")
            else:
                yield from (other._access.own, *other._access.shared)


def _resolved(path: str | os.PathLike[str]) -> Path:
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise StorageError(f"'path' must name a folder, not {brief(path)}.")
    try:
        return Path(path).expanduser().resolve()
    except (OSError, ValueError) as error:
        raise StorageError(f"The folder cannot be used: {error}.") from error


def _folder(path: str | os.PathLike[str] | None, *, has_ledger: bool) -> Path:
    if path is None:
        return Path(tempfile.mkdtemp(prefix="semantic-retriever-")).resolve()
    folder = _resolved(path)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise StorageError(f"The index's folder cannot be used: {error}.") from error
    require_no_remains(folder, has_ledger=has_ledger)
    return folder


def index_exists(path: str, database_url: str | None) -> bool:
    folder = _resolved(path)
    require_no_remains(folder, has_ledger=database_url is None)
    with closing(Ledger(folder, database_url)) as ledger:
        return ledger.database.exists()


def require_no_remains(folder: Path, *, has_ledger: bool) -> None:
    """Refuse a folder that would open as a new, empty index although it is something else."""
    remains = [*folder.glob("chroma/semantic-retriever-*"), *folder.glob("segments/*.lock")]
    remains += folder.glob(f"{LEDGER_FILE}-wal")
    if (folder / LEDGER_FILE).exists():
        return
    if (folder / "chroma.sqlite3").exists():
        raise StorageError(
            f"{folder} is a plain Chroma store. Choose another folder, and adopt its "
            "collection with `semantic-retriever import-chroma`."
        )
    if any(folder.glob(f"{UNFINISHED_BACKUP}*")):
        raise StorageError(f"{folder} holds a backup that was never finished. Use another one.")
    if has_ledger and remains:
        raise StorageError(
            f"{folder} has held an index, but its {LEDGER_FILE} is missing. Restore that from a "
            "backup, or pass the database_url that the index was made with."
        )


def _close(ledger: Ledger, release: Callable[[], None]) -> None:
    """A signal handler or the garbage collector can get here in the middle of another call.

    This thread may then hold any lock, so it only closes the database, which needs none.
    """
    modules = (
        frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(sys._getframe())
    )
    if any(_TAKES_LOCKS.match(str(module)) for module in modules):
        ledger.database.close()
        with suppress(RuntimeError):  # No thread can start once Python is exiting.
            threading.Thread(target=release, name="semantic-retriever-close", daemon=False).start()
    else:
        release()


def _release(
    ledger: Ledger,
    segments: SegmentStore,
    follower: Follower,
    temporary: Path | None,
    orphans: bool,
    owner: int,
) -> None:
    removing = temporary if os.getpid() == owner else None
    follower.stop()
    with suppress(StorageError):
        if not temporary:
            segments.close()
        elif removing and orphans:
            follower.abandon_collections()
    segments.cache.clear()
    follower.store.close()
    ledger.close()
    if removing:
        shutil.rmtree(removing, ignore_errors=True)
