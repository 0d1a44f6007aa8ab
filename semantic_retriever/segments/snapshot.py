"""A tenant's documents at one version, as a chain of segments."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydantic_core import from_json

from semantic_retriever.documents import Mask
from semantic_retriever.ledger import Reader
from semantic_retriever.ledger.rows import Tenant, checksum
from semantic_retriever.segments.arrays import Ragged, inverted
from semantic_retriever.segments.folder import Listed, list_files
from semantic_retriever.segments.format import SegmentFile
from semantic_retriever.segments.segment import Segment


class Live(NamedTuple):
    """A segment with its latest metadata, and which of its documents still exist, unless all do.

    Without a `file`, it was built in memory.
    """

    segment: Segment
    alive: Mask | None = None
    file: SegmentFile | None = None

    @property
    def deleted_share(self) -> float:
        return 0 if self.alive is None else 1 - np.count_nonzero(self.alive) / len(self.alive)

    @property
    def outdated_share(self) -> float:
        """The share of the file's documents that have been deleted or edited."""
        edited = self.file and np.count_nonzero(self.segment.edits != self.file.segment.edits)
        return self.deleted_share + (edited or 0) / max(1, len(self.segment))


@dataclass(eq=False)
class Snapshot:
    """`token` names what is derived from this snapshot, without keeping its files mapped."""

    tenant: Tenant
    layout: str
    chain: list[Live] = field(default_factory=list)
    token: object = field(default_factory=object)

    @property
    def upto(self) -> int:
        return self.chain[-1].segment.upto if self.chain else 0

    @cached_property
    def dense_values(self) -> int:
        """How many numbers its vectors hold. The chain has to be complete."""
        fields = [data for live in self.chain for data in live.segment.fields.values()]
        return sum([data.dense.matrix.size for data in fields if data.dense])

    def is_current(self, tenant: Tenant, layout: str) -> bool:
        for _, _, file in self.chain:
            if file and not file.unchanged():
                return False
        return self.tenant == tenant and self.layout == layout

    def agrees_with_ledger(self, tail: int = 0) -> bool:
        """False for files from before a restore. `tail` is the checksum of later documents."""
        total = tail
        for segment, alive, _ in self.chain:
            total += segment.checksum
            if alive is not None:
                total -= checksum(segment.serials[~alive], segment.edits[~alive])
        return total % 2**63 == self.tenant.checksum


def assemble(
    reader: Reader,
    snapshot: Snapshot,
    folder: Path,
    open_file: Callable[[str], SegmentFile | None],
    known: Snapshot | None = None,
) -> None:
    """Give an empty snapshot the longest chain that the files and a known snapshot have."""
    tenant, carried, known_version = snapshot.tenant, {}, 0
    if known and (known.tenant.key, known.layout) == (tenant.key, snapshot.layout):
        known_version = known.tenant.version
        usable = known.chain if known_version <= tenant.version else ()
        carried = {it.segment.after: it for it in usable if not it.file or it.file.unchanged()}
    listed: defaultdict[int, list[Listed]] = defaultdict(list)
    for entry in sorted(list_files(folder, snapshot.layout), reverse=True):
        if entry.version <= tenant.version:
            listed[entry.after].append(entry)

    since = tenant.version
    while True:
        live = carried.get(snapshot.upto)
        held = (live.segment.upto, live.file.segment.version) if live and live.file else (0, 0)
        better = (entry for entry in listed[snapshot.upto] if (entry.upto, entry.version) > held)
        if opened := next(filter(None, (open_file(entry.path) for entry in better)), None):
            live = Live(opened.segment, None, opened)
        if live is None or live.segment.after != snapshot.upto:
            break
        since = min(since, live.segment.version if opened else known_version)
        snapshot.chain.append(live)
    if since < tenant.version:
        _catch_up(reader, snapshot, since)


def _catch_up(reader: Reader, snapshot: Snapshot, since: int) -> None:
    """Apply the deletions and the edits that came after a version."""
    key, chain = snapshot.tenant.key, snapshot.chain
    if since < snapshot.tenant.horizon:
        left = [ref.serial for page in reader.pages_after(key, 0, snapshot.upto) for ref in page]
        deleted = [n for live in chain for n in np.setdiff1d(live.segment.serials, left).tolist()]
    else:
        deleted = reader.tombstones(key, since)
    edits = reader.edits(key, since)
    for at, (segment, alive, file) in enumerate(chain):
        if deleted and len(rows := segment.rows_of(deleted)):
            alive = np.ones(len(segment), bool) if alive is None else alive.copy()
            alive[rows] = False
        chain[at] = Live(_edited(segment, edits) if edits else segment, alive, file)


def _edited(segment: Segment, edits: list[tuple[int, bytes, bytes]]) -> Segment:
    """With the latest of these edits for each of its documents."""
    numbers, listed, metadata = zip(*edits, strict=True)
    serials, latest = Ragged.of_bytes(listed, "<i8"), segment.edits.copy()
    rows = segment.serials.searchsorted(serials.values)
    held = rows < segment.serials.searchsorted(serials.values, "right")
    np.maximum.at(latest, rows[held], np.repeat(numbers, serials.sizes)[held])
    if not len(rows := (latest != segment.edits).nonzero()[0]):
        return segment
    used, which = np.unique(np.searchsorted(numbers, latest[rows]), return_inverse=True)
    parsed = [from_json(metadata[at]) for at in used.tolist()]
    users = inverted(which, rows, len(used))
    return replace(segment, edits=latest, columns=segment.columns.edited(parsed, users))
