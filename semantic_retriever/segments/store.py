"""The segments of one index: snapshots for those who read, and the upkeep of the files."""

import logging
import os
import shutil
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

from semantic_retriever.errors import StorageError
from semantic_retriever.ledger import Ledger, Reader
from semantic_retriever.ledger.rows import Tenant, checksum_of, damaged
from semantic_retriever.locks import WAIT_SECONDS, with_file_lock
from semantic_retriever.schema.catalog import Catalog
from semantic_retriever.segments import format
from semantic_retriever.segments.build import build_after
from semantic_retriever.segments.cache import Cache
from semantic_retriever.segments.folder import (
    LAYOUT_PREFIX,
    file_name,
    folder_name,
    layout_of,
    list_files,
    own_files,
    tenant_folders,
)
from semantic_retriever.segments.merge import merge, merge_plan
from semantic_retriever.segments.segment import Segment
from semantic_retriever.segments.snapshot import Live, Snapshot, assemble

_log = logging.getLogger(__name__)

#: A tail of this many ordinary documents is worth a file.
TAIL = 256
DOCUMENT_BYTES = 4096
#: Files of another analyzer may be in use by another version of its library, during an upgrade.
_GRACE_SECONDS = 3600
_NEVER = 2**62
#: A search of a tenant within both of these takes a few milliseconds at most.
_SMALL_DOCUMENTS, _SMALL_VALUES = 20_000, 5_000_000


class Upkeep(NamedTuple):
    """How thorough to be: the shortest tail to write, `merge_plan`'s fan-in, the largest share of
    deleted and edited documents that a file may keep, and how long to wait for another builder."""

    least_tail: int = 1
    fan_in: int = 2
    most_outdated: float = 0.25
    wait: float = WAIT_SECONDS


ROUTINE = Upkeep(wait=0)
#: More is likely to follow a large write, so merging now would mostly be done again.
AFTER_BULK = Upkeep(fan_in=12)
FOR_A_SEARCH = Upkeep(1, _NEVER, 2, wait=0)
ON_CLOSE = Upkeep(least_tail=32, most_outdated=0.05)
OPTIMIZING = Upkeep(32, 1, 0.05)
ERASING = Upkeep(_NEVER, _NEVER, 0)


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
        self._written: dict[str, tuple[Tenant, float]] = {}
        #: By tenant key, the files that upkeep has found sound or has written.
        self._sound: dict[int, set[format.Stamp]] = {}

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
            snapshot = Snapshot(tenant, layout)
            assemble(reader, snapshot, self._folder(tenant), _opened, known)
            held = sum([len(live.segment) for live in snapshot.chain if not live.file])
            if not in_memory and held + _tail_size(reader, snapshot) > TAIL:
                raise NeedsUpkeep(tenant)
            if not _add_tail(reader, snapshot):
                if not in_memory:
                    raise NeedsUpkeep(tenant)
                if not _add_tail(reader, snapshot := Snapshot(tenant, layout)):
                    raise damaged("a tenant's documents do not add up to its totals")
            self._keep(snapshot, known)
            return snapshot

    def latest_if_small(self, name: str, catalog: Catalog) -> Snapshot | None:
        """The snapshot that this handle takes for current, if little is lost should it not be."""
        known: Snapshot | None = self.cache.get(name, Snapshot)
        if not known or known.tenant.size > _SMALL_DOCUMENTS or known.dense_values > _SMALL_VALUES:
            return None
        written = self._written.get(name)
        if written and written[0].version > known.tenant.version:
            return None
        return known if known.is_current(known.tenant, self._layout_of(catalog)) else None

    def note_write(self, tenant: Tenant, size: float) -> None:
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
            self._locked(
                folder_name(tenant.key), partial(self._upkeep, tenant, upkeep), upkeep.wait
            )
        except OSError as error:
            _log.warning("Segments are kept in memory, since they cannot be written: %s", error)
        except StorageError:
            if upkeep.wait:  # Otherwise someone else is building, and nobody waits for that.
                raise

    def erase(self, tenants: Iterable[Tenant]) -> None:
        """Remove all that these tenants have deleted, and the files of tenants that are gone."""
        self.cache.clear()
        # A builder has its lock file before it reads the ledger, so none is missed here.
        folders = tenant_folders(self._root)
        for name in folders - {folder_name(t.key) for t in self._ledger.read(Reader.tenants)}:
            self._locked(name, partial(_remove_folder, self._root / name))
            with suppress(OSError):
                (self._root / f"{name}.lock").unlink()
        for tenant in tenants:
            if (name := folder_name(tenant.key)) in folders:
                self._locked(name, partial(self._upkeep, tenant, ERASING))

    def verify(self, tenant: Tenant) -> None:
        """Remove the files that do not match their checksums, so that they are built again."""
        if known := self.cache.get(tenant.name, Snapshot):
            self.cache.discard(known.token)
        self.cache.discard(tenant.name)
        for entry in list_files(self._folder(tenant), self._layout_of(self._ledger.latest_catalog)):
            _opened(entry.path, "all")

    def _upkeep(self, tenant: Tenant, upkeep: Upkeep) -> None:
        kept, folder = self._rewritten(tenant, upkeep), self._folder(tenant)
        layout = self._layout_of(self._ledger.latest_catalog)
        for name in own_files(folder) - kept:
            try:
                ours = name.startswith(layout) or not name.startswith(LAYOUT_PREFIX)
                unused = (folder / name).stat().st_mtime < time.time() - _GRACE_SECONDS
                if ours or unused or upkeep in (OPTIMIZING, ERASING):
                    (folder / name).unlink()
            except FileNotFoundError:
                continue
            except PermissionError:  # Windows cannot delete a file that someone has mapped.
                if upkeep is ERASING:
                    raise

    def _rewritten(self, tenant: Tenant, upkeep: Upkeep) -> set[str]:
        """The names of the files that are needed afterwards. None is left mapped."""
        snapshot = self._ledger.read(partial(self._write_tail, tenant, upkeep.least_tail))
        version, horizon = snapshot.tenant.version, snapshot.tenant.horizon
        kept = []
        for run in list(merge_plan(snapshot.chain, upkeep.fan_in)):
            first, *others = parts = snapshot.chain[run]
            files = [part.file for part in parts if part.file]
            # Without its tombstones, each opening of a file would have to list the whole tenant.
            worn = first.outdated_share > upkeep.most_outdated or first.segment.version < horizon
            # A merge would give damage a valid checksum.
            if (others or worn) and all(_opened(file.path, "all") for file in files):
                files = list(filter(None, [self._write(snapshot, merge(parts, version))]))
            kept += files
        self._sound[tenant.key] = {file.stamp for file in kept}
        return {os.path.basename(file.path) for file in kept}

    def _write_tail(self, wanted: Tenant, least: int, reader: Reader) -> Snapshot:
        tenant, sound = reader.tenant(wanted.name), self._sound.get(wanted.key, ())
        snapshot = Snapshot(tenant, self._layout_of(reader.catalog))
        if tenant.key != wanted.key:  # It has been dropped.
            return snapshot

        def open_file(path: str) -> format.SegmentFile | None:
            return _opened(path, "header" if format.stamp_of(path) in sound else "usual")

        assemble(reader, snapshot, self._folder(tenant), open_file)
        if _tail_size(reader, snapshot) >= least:
            self._write_files(reader, snapshot)
        tail = sum(map(checksum_of, reader.pages_after(tenant.key, snapshot.upto)))
        if not snapshot.agrees_with_ledger(tail):
            snapshot.chain = []
            self._write_files(reader, snapshot)
        return snapshot

    def _write_files(self, reader: Reader, snapshot: Snapshot) -> None:
        for segment in build_after(reader, snapshot.tenant, snapshot.upto):
            self._folder(snapshot.tenant).mkdir(exist_ok=True)
            file = self._write(snapshot, segment)  # A map takes no memory of our own.
            snapshot.chain.append(Live(file.segment if file else segment, None, file))

    def _write(self, snapshot: Snapshot, segment: Segment) -> format.SegmentFile | None:
        path = self._folder(snapshot.tenant) / file_name(snapshot.layout, segment)
        format.write(segment, path)
        return format.read(str(path), "header")

    def _keep(self, snapshot: Snapshot, known: Snapshot | None) -> None:
        if known:
            if (
                known.tenant.version > snapshot.tenant.version
                and known.tenant.key == snapshot.tenant.key
            ):
                return
            self.cache.discard(known.token)
            for gone in {it.segment for it in known.chain} - {it.segment for it in snapshot.chain}:
                self.cache.discard(gone.token)
        self.cache.put(snapshot.tenant.name, Snapshot, snapshot, sum(map(_cost, snapshot.chain)))

    def _locked(self, name: str, work: Callable[[], None], wait: float = WAIT_SECONDS) -> None:
        self._root.mkdir(exist_ok=True)
        with_file_lock(self._root / f"{name}.lock", work, wait)

    def _folder(self, tenant: Tenant) -> Path:
        return self._root / folder_name(tenant.key)

    def _layout_of(self, catalog: Catalog) -> str:
        revision, layout = self._layout
        if revision != catalog.revision:
            revision, layout = self._layout = catalog.revision, layout_of(catalog)
        return layout


def weight_of_changes(tenant: Tenant, count: int) -> float:
    """Edits and deletions weigh as much as a full tail once a file may be due to be rewritten."""
    return count * TAIL / max(TAIL, ROUTINE.most_outdated * tenant.size)


def _tail_size(reader: Reader, snapshot: Snapshot) -> int:
    """In ordinary documents, and only counted up to a little over `TAIL`."""
    refs = reader.refs_after(snapshot.tenant.key, snapshot.upto, TAIL + 1)
    return max(len(refs), sum(ref.weight for ref in refs) // DOCUMENT_BYTES)


def _add_tail(reader: Reader, snapshot: Snapshot) -> bool:
    """Complete a snapshot in memory. Returns whether it then has what the ledger has."""
    chain = snapshot.chain
    chain += map(Live, build_after(reader, snapshot.tenant, snapshot.upto))
    first = len(chain)
    while first and not chain[first - 1].file:
        first -= 1
    tail = chain[first:]
    chain[first:] = [
        Live(merge(tail[run], snapshot.tenant.version)) if len(tail[run]) > 1 else tail[run][0]
        for run in merge_plan(tail, 2)
    ]
    return snapshot.agrees_with_ledger()


def _cost(live: Live) -> int:
    """The bytes of our own that a segment takes. Those of a map are the page cache's."""
    segment, _, file = live
    if not (file and file.mapped):
        return format.size_of(segment) + 2**14
    return len(segment) + 2**14 + (segment is not file.segment and format.size_of(segment.columns))


def _opened(
    path: str, check: Literal["header", "usual", "all"] = "usual"
) -> format.SegmentFile | None:
    with suppress(OSError):
        if file := format.read(path, check):
            return file
        os.unlink(path)
        _log.warning("%s was damaged, and will be built again.", path)
    return None


def _remove_folder(folder: Path) -> None:
    with suppress(FileNotFoundError):
        shutil.rmtree(folder)
