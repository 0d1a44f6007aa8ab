"""The segments of one index: snapshots for those who read, and the upkeep of the files."""

import logging
import os
import shutil
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from semantic_retriever.errors import StorageError
from semantic_retriever.ledger import Ledger, Reader
from semantic_retriever.ledger.rows import Tenant, checksum, damaged
from semantic_retriever.locks import with_file_lock
from semantic_retriever.schema.catalog import Catalog
from semantic_retriever.segments import format
from semantic_retriever.segments.build import build_after
from semantic_retriever.segments.cache import Cache
from semantic_retriever.segments.folder import (
    file_name,
    folder_name,
    layout_of,
    list_files,
    own_files,
    tenant_folders,
)
from semantic_retriever.segments.merge import Live, merge, merge_plan
from semantic_retriever.segments.segment import Segment
from semantic_retriever.segments.snapshot import Snapshot, assemble

_log = logging.getLogger(__name__)

#: A tail of this many ordinary documents is worth a file.
TAIL = 256
DOCUMENT_BYTES = 4096
_MOST_MAPS = 128
_LOCKS = 16


class Upkeep(NamedTuple):
    """How thorough to be: the shortest tail to write, `merge_plan`'s fan-in, and the largest share
    of deleted documents that a file may keep."""

    least_tail: int = 1
    fan_in: int = 2
    most_deleted: float = 0.25


ROUTINE = Upkeep()
#: More is likely to follow a large write, so merging now would mostly be done again.
AFTER_BULK = Upkeep(fan_in=12)
ON_CLOSE = Upkeep(least_tail=32)
OPTIMIZING = Upkeep(32, 1, 0.05)
ERASING = Upkeep(2**62, 2**62, 0)


class NeedsUpkeep(Exception):
    """A tenant's files are too far behind, or wrong."""

    def __init__(self, tenant: Tenant) -> None:
        self.tenant = tenant


class SegmentStore:
    def __init__(self, ledger: Ledger, root: Path, budget: int) -> None:
        self.cache = Cache(budget)
        self._ledger = ledger
        self._root = root
        self._layout = ("", "")
        #: By name, the tenants that this handle wrote to, and how much since their last upkeep.
        self._written: dict[str, tuple[Tenant, int]] = {}

    def snapshot(self, reader: Reader, tenant: Tenant, *, in_memory: bool) -> Snapshot:
        """Raises NeedsUpkeep, unless it may build whatever the files lack `in_memory`."""
        layout = self._layout_of(reader.catalog)
        known: Snapshot | None = self.cache.get(tenant.name, Snapshot)
        if known and known.is_current(tenant, layout):
            return known
        with self.cache.loading(tenant.name):
            latest: Snapshot | None = self.cache.get(tenant.name, Snapshot)
            if (known := latest) and known.is_current(tenant, layout):
                return known
            snapshot = assemble(reader, tenant, layout, self._folder(tenant), known)
            held = [live.segment for live in snapshot.chain if live.segment not in snapshot.files]
            if not in_memory and _tail_size(reader, snapshot) + sum(map(len, held)) > TAIL:
                raise NeedsUpkeep(tenant)
            if not _add_tail(reader, snapshot):
                if not in_memory:
                    raise NeedsUpkeep(tenant)
                if not _add_tail(reader, snapshot := Snapshot(tenant, layout)):
                    raise damaged("a tenant's documents do not add up to its totals")
            self._keep(snapshot, known)
            return snapshot

    def note_write(self, tenant: Tenant, size: int) -> None:
        _, before = self._written.get(tenant.name, (tenant, 0))
        self._written[tenant.name] = tenant, before + size

    def settle(self, names: Iterable[str], upkeep: Upkeep) -> None:
        """After writes, spare later searches the work on those tenants that have had enough."""
        for name in names:
            tenant, written = self._written[name]
            if written >= TAIL:
                self._written[name] = tenant, 0
                self.upkeep(tenant, upkeep)

    def close(self) -> None:
        """Leave the tenants that this handle wrote to in good order for the next process."""
        for tenant, written in list(self._written.values()):
            if max(tenant.size, written) >= ON_CLOSE.least_tail:
                self.upkeep(tenant, ON_CLOSE)

    def upkeep(self, tenant: Tenant, upkeep: Upkeep = ROUTINE) -> None:
        """Write a tenant's tail to files, and merge them. Readers would manage without."""
        if self._ledger.database.read_only:
            return
        try:
            self._locked(tenant.key, partial(self._upkeep, tenant, upkeep))
        except OSError as error:
            _log.warning("Segments are kept in memory, since they cannot be written: %s", error)

    def erase(self, tenants: Iterable[Tenant]) -> None:
        """Remove all that these tenants have deleted, and the files of tenants that are gone."""
        self.cache.clear()
        if not self._root.is_dir():
            return
        # A builder reads the ledger only once it has its lock, so after this none is behind.
        for stripe in range(_LOCKS):
            self._locked(stripe, lambda: None)
        folders = tenant_folders(self._root)
        for name in folders - {self._folder(t).name for t in self._ledger.read(Reader.tenants)}:
            shutil.rmtree(self._root / name)
        for tenant in tenants:
            if self._folder(tenant).name in folders:
                self._locked(tenant.key, partial(self._upkeep, tenant, ERASING))

    def verify(self, tenant: Tenant) -> None:
        """Remove the files that do not match their checksums, so that they are built again."""
        for entry in list_files(self._folder(tenant), self._layout_of(self._ledger.latest_catalog)):
            if format.read(entry.path, verify=True) is None:
                with suppress(OSError):
                    os.unlink(entry.path)
                    _log.warning("%s was damaged, and will be built again.", entry.path)

    def _upkeep(self, tenant: Tenant, upkeep: Upkeep) -> None:
        folder = self._folder(tenant)
        snapshot = self._ledger.read(partial(self._write_tail, tenant, upkeep.least_tail))
        version, horizon = snapshot.tenant.version, snapshot.tenant.horizon
        kept = set()
        for run in list(merge_plan(snapshot.chain, upkeep.fan_in)):
            first, *others = parts = snapshot.chain[run]
            segment = first.segment
            # Without its tombstones, each opening of a file would have to list the whole tenant.
            if others or first.deleted_share > upkeep.most_deleted or segment.version < horizon:
                segment = merge(parts, version)
                format.write(segment, folder / file_name(snapshot.layout, segment))
            kept.add(file_name(snapshot.layout, segment))
        for name in own_files(folder) - kept:
            # Another layout may be that of another version of this library, during an upgrade.
            if upkeep in (OPTIMIZING, ERASING) or name.startswith(snapshot.layout):
                _remove(folder / name, insist=upkeep is ERASING)

    def _write_tail(self, wanted: Tenant, least: int, reader: Reader) -> Snapshot:
        tenant, folder = reader.tenant(wanted.name), self._folder(wanted)
        layout = self._layout_of(reader.catalog)
        if tenant.key != wanted.key:  # It has been dropped.
            return Snapshot(tenant, layout)
        snapshot = assemble(reader, tenant, layout, folder)
        tail = (
            ref.serial for page in reader.pages_after(tenant.key, snapshot.upto) for ref in page
        )
        if snapshot.chain and not snapshot.agrees_with_ledger(checksum(list(tail))):
            snapshot = Snapshot(tenant, layout)
        if _tail_size(reader, snapshot) >= least:
            folder.mkdir(exist_ok=True)
            for segment in build_after(reader, tenant, snapshot.upto):
                format.write(segment, path := folder / file_name(layout, segment))
                written = format.read(str(path))  # A map takes no memory of our own.
                snapshot.chain.append(Live(written.segment if written else segment))
        return snapshot

    def _keep(self, snapshot: Snapshot, known: Snapshot | None) -> None:
        if known:
            if (
                known.tenant.version > snapshot.tenant.version
                and known.tenant.key == snapshot.tenant.key
            ):
                return
            self.cache.discard(known.token)
            for gone in {live.segment for live in known.chain} - {s for s, _ in snapshot.chain}:
                self.cache.discard(gone.token)
        cost = sum(self._cost(snapshot, live.segment) for live in snapshot.chain)
        self.cache.put(snapshot.tenant.name, Snapshot, snapshot, cost)

    def _cost(self, snapshot: Snapshot, segment: Segment) -> int:
        """A map is charged a fixed share of the budget, which bounds how many stay open."""
        file = snapshot.files.get(segment)
        held = self.cache.budget // _MOST_MAPS if file and file.mapped else format.size_of(segment)
        return held + len(segment) + 2**14

    def _locked(self, key: int, work: Callable[[], None]) -> None:
        self._root.mkdir(exist_ok=True)
        with_file_lock(self._root / f"{key % _LOCKS}.lock", work)

    def _folder(self, tenant: Tenant) -> Path:
        return self._root / folder_name(tenant.key)

    def _layout_of(self, catalog: Catalog) -> str:
        revision, layout = self._layout
        if revision != catalog.revision:
            revision, layout = self._layout = catalog.revision, layout_of(catalog)
        return layout


def _tail_size(reader: Reader, snapshot: Snapshot) -> int:
    """In ordinary documents, and only counted up to a little over `TAIL`."""
    refs = reader.refs_after(snapshot.tenant.key, snapshot.upto, TAIL + 1)
    return max(len(refs), sum(ref.weight for ref in refs) // DOCUMENT_BYTES)


def _add_tail(reader: Reader, snapshot: Snapshot) -> bool:
    """Complete a snapshot in memory. Returns whether it then has what the ledger has."""
    chain = snapshot.chain
    chain += map(Live, build_after(reader, snapshot.tenant, snapshot.upto))
    first = len(chain)
    while first and chain[first - 1].segment not in snapshot.files:
        first -= 1
    tail = chain[first:]
    chain[first:] = [
        Live(merge(tail[run], snapshot.tenant.version)) if len(tail[run]) > 1 else tail[run][0]
        for run in merge_plan(tail, 2)
    ]
    return snapshot.agrees_with_ledger()


def _remove(file: Path, *, insist: bool) -> None:
    try:
        file.unlink(missing_ok=True)
    except PermissionError as error:  # Windows cannot delete a file that someone has mapped.
        if insist:
            raise StorageError(f"{file} cannot be erased yet: {error}. Run repair().") from error
