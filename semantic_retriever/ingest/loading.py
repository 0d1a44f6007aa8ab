"""Storing what differs in some files, and deleting what they have lost."""

import json
import logging
import os
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice
from typing import NamedTuple

from semantic_retriever.access import ALL_ROLES, Access
from semantic_retriever.documents import DEFAULT_TENANT, TENANT_KEY, checked_name
from semantic_retriever.engine import Engine
from semantic_retriever.errors import DocumentError, ScopeError, brief
from semantic_retriever.files.lines import Entry, ExportHeader
from semantic_retriever.files.messages import counted, located
from semantic_retriever.files.reading import Files
from semantic_retriever.files.sources import SourceFile
from semantic_retriever.ingest.change import Selection, delete
from semantic_retriever.ingest.exports import ExportedVectors
from semantic_retriever.ingest.origins import Origin, Origins
from semantic_retriever.ingest.progress import progress_bar
from semantic_retriever.ingest.roles import Wholes
from semantic_retriever.ingest.store import FromFile, Options, store
from semantic_retriever.ingest.sync import Renames, following_renames
from semantic_retriever.ledger import Reader
from semantic_retriever.ledger.rows import DocumentRef

_log = logging.getLogger(__name__)

# What one call stores is kept in memory, so as to go on with the next file after a refusal.
_CALL_DOCUMENTS, _CALL_CHARS = 20_000, 2**25


@dataclass(frozen=True)
class IngestReport:
    """As a `SyncReport`. `left_out` says which files were not stored, or not wholly, and why."""

    stored: int
    unchanged: int
    deleted: int = 0
    left_out: tuple[str, ...] = ()


class _Placed(NamedTuple):
    """An entry as it is stored. `doubtful` says that its id may be that of another file."""

    entry: Entry
    home: str
    document: FromFile
    doubtful: bool


@dataclass
class Loading:
    """One run. `tenant` takes every document, and `embed_again` passes over an export's vectors."""

    engine: Engine
    files: Files
    tenant: str | None
    replace: bool
    embed_again: bool

    def __post_init__(self) -> None:
        self._vectors = ExportedVectors(self.engine.ledger.catalog())
        self._origins = cache(lambda name: self.engine.ledger.read(lambda at: Origins(at, name)))
        self._renames, self._origin = cache(self._new_renames), cache(self._new_origin)
        self._paths = {os.path.realpath(file.name) for file in self.files.files}
        self._wholes = Wholes()
        self._stored = self._unchanged = 0
        self._refused: set[SourceFile] = set()
        self._seen: set[tuple[str, str]] = set()
        self._read: defaultdict[SourceFile, set[Origin]] = defaultdict(set)
        self._warnings: defaultdict[str, list[str]] = defaultdict(list)

    def run(self, *, prune: bool, progress: bool) -> IngestReport:
        if prune and any(file.path is None for file in self.files.files):
            raise DocumentError("Pruning goes by the files that were read, and stdin is none.")
        with progress_bar(self._placed(), "Storing", shown=progress) as bar:
            stream, queue = iter(bar), deque[_Placed]()
            while queue or self._refill(queue, stream):
                self._store(queue, stream)
        for warning, places in self._warnings.items():
            _log.warning(
                "%s %s; first at %s.", counted(len(places), "document"), warning, places[0]
            )
        left_out = tuple(dict.fromkeys(self.files.left_out.values()))
        return IngestReport(self._stored, self._unchanged, self._prune() if prune else 0, left_out)

    @staticmethod
    def _refill(queue: deque[_Placed], stream: Iterator[_Placed]) -> bool:
        queue.extend(islice(stream, 1))
        return bool(queue)

    def _store(self, queue: deque[_Placed], stream: Iterator[_Placed]) -> None:
        """Store the next documents of one tenant. Those after a refused one are queued again."""
        tenant, handed = queue[0].entry.tenant, list[_Placed]()

        def documents() -> Iterator[FromFile]:
            chars = 0
            while len(handed) < _CALL_DOCUMENTS and chars < _CALL_CHARS:
                if not (queue or self._refill(queue, stream)) or queue[0].entry.tenant != tenant:
                    return
                if (placed := queue.popleft()).entry.file not in self._refused:
                    handed.append(placed)
                    chars += sum(len(str(value)) for value in placed.entry.record.source.values())
                    yield placed.document

        access = None if tenant is None else Access(tenant, ALL_ROLES)
        options = Options(access, changes_only=True, wholes=self._wholes)
        outcome = store(self.engine, documents(), options)
        self._stored += len(outcome.stored)
        self._unchanged += len(outcome.unchanged)
        done, changed = len(outcome.stored) + len(outcome.unchanged), set(outcome.stored)
        for entry, _, _, doubtful in handed[:done]:
            if doubtful and entry.record.id in changed:
                warning = "replaced one with the same id that may have come from another file"
                self._warnings[warning].append(entry.place)
        if isinstance(outcome.failure, DocumentError | ScopeError) and handed[done:]:
            entry = handed[done].entry
            self.files.left_out[entry.file] = f"{entry.place}: {outcome.failure}"
            self._refused.add(entry.file)
            queue.extendleft(reversed(handed[done:]))
        elif outcome.failure:
            outcome.failure.add_note(f"Stored {self._stored:,} so far. Run it again to finish.")
            raise outcome.failure

    def _placed(self) -> Iterator[_Placed]:
        given = ((it, it.entry.record, self._renames(it.home)) for it in self._entries())
        for placed, formerly in following_renames(given):
            yield placed._replace(document=placed.document._replace(formerly=formerly))

    def _entries(self) -> Iterator[_Placed]:
        for item in self.files.items:
            if item.file in self.files.left_out:
                continue
            try:
                with located(item.place):
                    if isinstance(item, ExportHeader):
                        if not self.embed_again:
                            self._vectors.start(item)
                        continue
                    placed = self._place(item)
            except DocumentError as error:
                self.files.left_out[item.file] = str(error)
            else:
                yield placed

    def _place(self, entry: Entry) -> _Placed:
        record, tenant = entry.record, self.tenant or entry.tenant
        if entry.tenant not in (None, tenant):
            raise ValueError(
                f"its tenant is {brief(entry.tenant)}, and --tenant is {brief(tenant)}"
            )
        named = record.source.get(TENANT_KEY, DEFAULT_TENANT) if tenant is None else tenant
        home, origin, doubtful = checked_name(named, "the tenant"), None, False
        if entry.file.path:
            origins, origin = (
                self._origins(home),
                self._origin(entry.file, home, entry.part is None),
            )
            self._read[entry.file].add(origin)
            if origin.file_id:
                record = replace(record, id=f"{origin.file_id}{entry.part}", whole=origin.file_id)
                doubtful = origin.file_id in origins.unrecorded and record.id not in origins.by_id
            earlier = origins.by_id.get(record.id)
            doubtful |= bool(earlier and not earlier.is_file_of(origin))
        if (home, record.id) in self._seen:
            self._warnings["repeated an id and replaced the earlier one"].append(entry.place)
        self._seen.add((home, record.id))
        given = entry.embeddings is not None and not self.embed_again
        passages = self._vectors.passages(record, entry.embeddings) if given else None
        recorded = origin and json.dumps(origin).encode()
        document = FromFile(record, recorded, passages)
        return _Placed(entry._replace(record=record, tenant=tenant), home, document, doubtful)

    def _new_origin(self, file: SourceFile, home: str, own_id: bool) -> Origin:
        origin, prefixed = Origin.of(file, self.tenant), bool(self.files.prefix)
        if own_id:
            return origin
        return self._origins(home).claim(file, origin, prefixed=prefixed, replace=self.replace)

    def _new_renames(self, home: str) -> Renames:
        """A renamed document was in a file that has gone, or in one that this run reads."""
        by_id, paths = self._origins(home).by_id, self._paths
        earlier = {
            o for o in {*by_id.values()} if o.resolved in paths or not os.path.exists(o.typed)
        }
        held = [name.encode() for name, origin in by_id.items() if origin in earlier]
        return Renames(self.engine, Access(home, ALL_ROLES), held)

    def _prune(self) -> int:
        """Delete what only earlier runs, with the same `tenant`, read from these sources.

        A file or a folder that gave nothing may be broken, so its documents stay.
        """
        read = {file: own for file, own in self._read.items() if file not in self.files.left_out}
        paths = {
            key for own in read.values() for o in own for key in (o.resolved, o.file_id) if key
        }
        folders = {file.folder for file in read if file.folder}
        taken_over = tuple({f"{file.root}/" for file in read if file.folder and self.replace})
        giving = {file.folder or file.path for file in self._read}
        for source in {file.folder or file.path for file in self.files.files} - giving:
            _log.warning("%s: it gave no documents, so nothing of it was pruned.", source)

        @cache
        def outdated(origin: Origin) -> bool:
            places = [path for folder in folders for path in origin.paths_under(folder)]
            if origin.file_id and origin.file_id.startswith(taken_over):
                places.append(origin.typed)  # Its folder has moved here without it.
            missing = not all(map(os.path.lexists, places))
            return missing or origin.resolved in paths or origin.file_id in paths

        def in_doubt(ref: DocumentRef) -> bool:
            """It may have moved to a file that was left out, and would come back without roles."""
            return bool(self.files.left_out) and ref.revoked is not None

        deleted = 0
        for tenant in self.engine.ledger.read(Reader.tenants):
            if self.tenant in (None, tenant.name):
                gone = [
                    name.encode()
                    for name, origin in self._origins(tenant.name).by_id.items()
                    if origin.tenant == self.tenant
                    and (tenant.name, name) not in self._seen
                    and outdated(origin)
                ]
                selection = Selection(Access(tenant.name, ALL_ROLES), gone)
                deleted += delete(self.engine, selection, in_doubt)
        return deleted
