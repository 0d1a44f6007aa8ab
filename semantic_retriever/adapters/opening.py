"""Where a store's scope comes from: the caller, a function of the request, or a folder."""

import os
import threading
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from semantic_retriever.access import OMITTED, Marker, Roles, TenantName
from semantic_retriever.adapters.binding import content_path, same_model
from semantic_retriever.documents import Json
from semantic_retriever.encoders.model import Encoder
from semantic_retriever.errors import ScopeError, StorageError
from semantic_retriever.forks import ForkAware
from semantic_retriever.index import SemanticIndex
from semantic_retriever.ledger import LEDGER_FILE
from semantic_retriever.schema.changes import MappingConflict
from semantic_retriever.schema.fields import EXTERNAL
from semantic_retriever.schema.mapping import default_mapping, parse_mapping
from semantic_retriever.scope import Scope

_MODEL_ID = "embedding"
_FOLDERS_KEPT_OPEN = 8

Folder = str | os.PathLike[str] | None
Tenant = TenantName | Literal[Marker.OMITTED]
Shared = Iterable[TenantName | Scope]


def store_scope(
    scope: object,
    embedding: Encoder | None,
    content_field: str | None,
    folder: Folder,
    tenant: Tenant,
    roles: Roles,
    shared: Shared,
) -> object:
    """The scope or scope function that a store's constructor arguments stand for."""
    if scope is None:
        return _OPEN.index(folder, embedding, content_field).scope(tenant, roles, shared=shared)
    opening = folder is not None or tenant is not OMITTED
    if opening or any(type(given) is not tuple or given for given in (roles, shared)):
        raise ScopeError(
            "Give a scope or 'persist_directory', 'tenant', 'roles' and 'shared', not both. A "
            "scope has its own, so leave out those. For fewer roles, pass scope.narrow(roles=...)."
        )
    return scope


@dataclass(frozen=True)
class _Opened:
    """An index, and all that must be unchanged for it to serve another store."""

    index: SemanticIndex
    embedding: Encoder | None
    content_field: str | None
    file: tuple[int, int] | None
    mapping: Json


class _OpenIndexes(ForkAware):
    """The last few folders that stores opened, so that a store made for each request is cheap.

    An index that drops out of here stays open for as long as a store uses it.
    """

    def __init__(self) -> None:
        super().__init__()
        self._by_folder: dict[Path, _Opened] = {}
        self.after_fork()

    def after_fork(self) -> None:
        self._lock = threading.Lock()

    def index(self, folder: Folder, embedding: Encoder | None, field: str | None) -> SemanticIndex:
        if (path := _resolved(folder)) is None:
            return _open(folder, embedding, field)
        opened = self._reusable(path, embedding, field)
        if opened is None:
            # The old index is let go first, since it may hold files that have been replaced.
            with self._lock:
                self._by_folder.pop(path, None)
            index = _open(path, embedding, field)
            opened = _Opened(index, embedding, field, _file_identity(path), index.mapping)
        with self._lock:
            self._by_folder.pop(path, None)
            self._by_folder[path] = opened
            if len(self._by_folder) > _FOLDERS_KEPT_OPEN:
                del self._by_folder[next(iter(self._by_folder))]
        return opened.index

    def _reusable(self, path: Path, embedding: Encoder | None, field: str | None) -> _Opened | None:
        with self._lock:
            opened = self._by_folder.get(path)
        if opened is None or (opened.content_field, opened.file) != (field, _file_identity(path)):
            return None
        with suppress(StorageError):
            if same_model(opened.embedding, embedding) and opened.index.mapping == opened.mapping:
                return opened
        return None


_OPEN = _OpenIndexes()


def _resolved(folder: Folder) -> Path | None:
    """None for a temporary index, and for a bad path, which the index refuses with the reason."""
    with suppress(OSError, TypeError, ValueError):
        return Path(folder).expanduser().resolve() if folder else None
    return None


def _file_identity(folder: Path) -> tuple[int, int] | None:
    """It changes when the folder is deleted, or another index is moved into its place."""
    try:
        status = (folder / LEDGER_FILE).stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _open(folder: Folder, embedding: Encoder | None, field: str | None) -> SemanticIndex:
    """A new index has the default mapping, on `embedding` or else on the default model."""
    if embedding is None:
        return SemanticIndex(folder)
    mapping = default_mapping(_MODEL_ID)
    if (path := _resolved(folder)) and _file_identity(path):
        del mapping["settings"]  # A stored index keeps its own.
    with suppress(MappingConflict):
        return SemanticIndex(folder, mapping, models={_MODEL_ID: embedding})
    # An index that was made or changed another way keeps its mapping. The embedding then stands
    # for the content field's model under whatever id that has, and is checked against it.
    with SemanticIndex(folder) as index:
        semantic = parse_mapping(index.mapping)[0].semantic
    model_id = semantic[content_path(semantic, field)].model_id
    return SemanticIndex(
        folder, models={_MODEL_ID if model_id == EXTERNAL else model_id: embedding}
    )
