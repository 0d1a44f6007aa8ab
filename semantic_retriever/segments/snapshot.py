"""A tenant's documents at one version, as a chain of segments."""

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from semantic_retriever.documents import Ints
from semantic_retriever.ledger import Reader
from semantic_retriever.ledger.rows import Tenant, checksum
from semantic_retriever.segments import format
from semantic_retriever.segments.folder import Listed, list_files
from semantic_retriever.segments.merge import Live
from semantic_retriever.segments.segment import Segment


@dataclass(eq=False)
class Snapshot:
    """The segments in `files` come from disk, and the others were built in memory.

    `token` names what is derived from this snapshot, without keeping its files mapped.
    """

    tenant: Tenant
    layout: str
    chain: list[Live] = field(default_factory=list)
    files: dict[Segment, format.SegmentFile] = field(default_factory=dict)
    token: object = field(default_factory=object)

    @property
    def upto(self) -> int:
        return self.chain[-1].segment.upto if self.chain else 0

    def is_current(self, tenant: Tenant, layout: str) -> bool:
        unchanged = all(file.unchanged() for file in self.files.values())
        return unchanged and self.tenant == tenant and self.layout == layout

    def agrees_with_ledger(self, later_serials: int = 0) -> bool:
        """False for files from before a restore. `later_serials` is the tail's checksum."""
        total = later_serials
        for segment, alive in self.chain:
            total += segment.checksum - (0 if alive is None else checksum(segment.serials[~alive]))
        return total % 2**63 == self.tenant.checksum


def assemble(
    reader: Reader, tenant: Tenant, layout: str, folder: Path, known: Snapshot | None = None
) -> Snapshot:
    """The longest chain that the files and a known snapshot give. It may stop short of the tail."""
    snapshot = Snapshot(tenant, layout)
    if not (known and (known.tenant.key, known.layout) == (tenant.key, layout)):
        known = Snapshot(tenant, layout)
    carried = {
        live.segment.after: live
        for live in (known.chain if known.tenant.version <= tenant.version else ())
        if live.segment not in known.files or known.files[live.segment].unchanged()
    }
    listed: defaultdict[int, list[Listed]] = defaultdict(list)
    for entry in sorted(list_files(folder, layout), reverse=True):
        if entry.version <= tenant.version:
            listed[entry.after].append(entry)

    deleted_since = tenant.version
    while True:
        live = carried.get(snapshot.upto)
        file = live and known.files.get(live.segment)
        held = (file.segment.upto, file.segment.version) if file else (0, 0)
        better = (entry for entry in listed[snapshot.upto] if (entry.upto, entry.version) > held)
        if opened := next(filter(None, (format.read(entry.path) for entry in better)), None):
            live, file = Live(opened.segment), opened
        if live is None or live.segment.after != snapshot.upto:
            break
        deleted_since = min(deleted_since, live.segment.version if opened else known.tenant.version)
        snapshot.chain.append(live)
        if file:
            snapshot.files[live.segment] = file
    if deleted_since < tenant.horizon:
        living = np.array(reader.serials(tenant.key), np.int64)
        snapshot.chain = [Live(s, np.isin(s.serials, living)) for s, _ in snapshot.chain]
    elif deleted_since < tenant.version:
        deleted = np.array(reader.tombstones(tenant.key, deleted_since), np.int64)
        snapshot.chain = [_without(live, deleted) for live in snapshot.chain]
    return snapshot


def _without(live: Live, deleted: Ints) -> Live:
    if not len(deleted) or not len(rows := live.segment.rows_of(deleted)):
        return live
    alive = np.ones(len(live.segment), bool) if live.alive is None else live.alive.copy()
    alive[rows] = False
    return Live(live.segment, alive)
