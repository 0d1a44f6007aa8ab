"""Storing the entries that differ from what the index holds, and saying how far that got."""

import os
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from tqdm import tqdm

from semantic_retriever import ALL_ROLES, Record, SemanticIndex, SemanticRetrieverError
from semantic_retriever.access import Access
from semantic_retriever.cli.file_ids import FileIds, Source
from semantic_retriever.cli.files import SourceFile
from semantic_retriever.cli.lines import Entry
from semantic_retriever.cli.options import CommandError, located
from semantic_retriever.cli.stored_roles import Placed, StoredRoles
from semantic_retriever.cli.terminal import counted, in_command_terms, note
from semantic_retriever.documents import (
    DEFAULT_TENANT,
    ROLES_KEY,
    TENANT_KEY,
    checked_name,
    strings_at,
)
from semantic_retriever.errors import StorageError, brief
from semantic_retriever.ingest.store import FromFile, Options, store

#: A document's tenant and id.
_Key = tuple[str, str]


class Placing(NamedTuple):
    """The options that say where documents go, and who may read them."""

    tenant: str | None = None
    roles: Sequence[str] = ()
    prefix: str = ""
    replace: bool = False


class Storing:
    """One run. After a failure, everything before the failing entry is stored, and no more."""

    def __init__(self, index: SemanticIndex, placing: Placing) -> None:
        self._index, self._engine, self._placing = index, index._engine, placing
        self._tenant = None if placing.tenant is None else index.scope(placing.tenant).tenant
        self._fields = self._engine.ledger.latest_catalog.fields
        self._file_ids = cache(
            lambda tenant: FileIds(
                self._engine.ledger, tenant, prefix=placing.prefix, replace=placing.replace
            )
        )
        self._stored = self._unchanged = 0
        self._deleted: int | None = None
        self._seen: set[_Key] = set()
        self._files: set[SourceFile] = set()
        self._doubtful: dict[_Key, str] = {}
        self._respelt: dict[_Key, str] = {}
        self._warnings: defaultdict[str, list[str]] = defaultdict(list)
        self._roles = StoredRoles(index, self._file_ids, placing.roles, self._warn)

    def run(self, entries: Iterable[Entry], *, quiet: bool, total: int | None = None) -> None:
        interval = 0.1 if sys.stderr.isatty() else 10  # A log keeps every redrawing.
        try:
            with tqdm(
                entries, total=total, unit=" documents", disable=quiet, mininterval=interval
            ) as bar:
                documents = self._roles.applied(map(self._placed, map(self._routed, bar)))
                for tenant, run in groupby(documents, lambda placed: placed.entry.tenant):
                    self._store(tenant, run)
            self._roles.open_moved_parts()
        except CommandError as error:
            outcome = "Nothing was stored."
            if self._stored or self._unchanged:
                outcome = f"{self._summary()} Nothing from there on was stored; fix it and rerun."
            raise CommandError(f"{error} {outcome}") from None

    def prune(self, sources: Sequence[str]) -> None:
        """Delete what only earlier runs, with the same `--tenant`, read from these sources.

        A source or a file that gave nothing may be broken, so its documents stay.
        """
        giving = {Path(file.folder or file.name) for file in self._files}
        read = {str(file.resolved) for file in self._files}
        for source in sources:
            if Path(source) not in giving:
                note(f"{source}: it gave no documents, so nothing of it was pruned.")

        @cache
        def outdated(source: Source) -> bool:
            return source.resolved in read or any(map(source.is_missing_from, giving))

        self._deleted = 0
        for tenant in [self._tenant] if self._tenant else self._index.tenants():
            file_ids = self._file_ids(tenant)
            gone = [
                document_id
                for document_id, source in file_ids.sources.items()
                if source.tenant == self._tenant
                and (tenant, document_id) not in self._seen
                and (source.file_id in file_ids.claimed or outdated(source))
            ]
            self._deleted += self._index.scope(tenant, ALL_ROLES).delete(gone)

    def finish(self) -> None:
        for warning, places in self._warnings.items():
            note(f"warning: {counted(len(places), 'document')} {warning}; first at {places[0]}.")
        try:
            self._index.optimize()
        except StorageError as error:
            outcome = "All is stored and can be searched; Chroma will follow later."
            note(f"warning: {in_command_terms(error)} {outcome}")
        print(self._summary())

    def _summary(self) -> str:
        deleted = "" if self._deleted is None else f", deleted {self._deleted:,}"
        stored = counted(self._stored, "document")
        return f"Stored {stored}, skipped {self._unchanged:,} unchanged{deleted}."

    def _routed(self, entry: Entry) -> Entry:
        if self._tenant is None:
            return entry
        if entry.tenant not in (None, self._tenant):
            raise CommandError(
                f"{entry.place}: the document belongs to tenant {brief(entry.tenant)}, "
                f"and --tenant is {brief(self._tenant)}."
            )
        return entry._replace(tenant=self._tenant)

    def _store(self, tenant: str | None, entries: Iterator[Placed]) -> None:
        read: list[tuple[str, _Key]] = []

        def documents() -> Iterator[FromFile]:
            for entry, home, source in entries:
                read.append((entry.place, (home, entry.record.id)))
                self._look_over(entry.place, home, entry.record)
                yield FromFile(entry.record, source.dump() if source else None, entry.passages)

        access = None if tenant is None else Access(tenant, ALL_ROLES)
        outcome = store(self._engine, documents(), Options(access, changes_only=True))
        self._stored += len(outcome.stored)
        self._unchanged += len(outcome.unchanged)
        done, changed = len(outcome.stored) + len(outcome.unchanged), set(outcome.stored)
        for _, key in read[:done]:
            if key in self._respelt:
                self._index.scope(key[0], ALL_ROLES).delete([self._respelt[key]])
            elif key in self._doubtful and key[1] in changed:
                warning = "replaced one with the same id that may have come from another file"
                self._warn(warning, self._doubtful[key])
        if isinstance(outcome.failure, SemanticRetrieverError):
            place = read[min(done, len(read) - 1)][0]
            raise CommandError(f"{place}: {outcome.failure}") from None
        if outcome.failure:
            raise outcome.failure

    def _placed(self, entry: Entry) -> Placed:
        with located(entry.place):
            named = entry.record.source.get(TENANT_KEY, DEFAULT_TENANT)
            tenant = checked_name(named if entry.tenant is None else entry.tenant, "the tenant")
            document_id, source = self._identified(entry, tenant)
        record = replace(entry.record, id=document_id)
        return Placed(entry._replace(record=record), tenant, source)

    def _identified(self, entry: Entry, tenant: str) -> tuple[str, Source | None]:
        """The document's final id, and where it came from."""
        document_id = checked_name(entry.record.id, "the id")
        file, part = entry.origin or (None, None)
        if part is None and self._placing.prefix:
            raise ValueError(
                f"--prefix is for ids made from a file's name, and this document has its own, "
                f"{brief(document_id)}. Ingest it without --prefix, and with an id that is unique"
            )
        if file is None:
            return document_id, None
        self._files.add(file)
        folder = file.folder and os.path.abspath(file.folder)
        source = Source(os.path.abspath(file.name), str(file.resolved), folder, None, self._tenant)
        file_ids = self._file_ids(tenant)
        if part is not None:
            source = file_ids.claim(file, part, source)
            document_id = f"{source.file_id}{part}"
            if earlier := file_ids.earlier_spelling(document_id):
                self._respelt[tenant, document_id] = earlier
        if file_ids.is_doubtful(source, document_id):
            self._doubtful[tenant, document_id] = entry.place
        names_roles = ROLES_KEY in entry.record.source
        option = () if names_roles else tuple(self._placing.roles)
        return document_id, source._replace(role_option=option, names_roles=names_roles)

    def _warn(self, warning: str, place: str) -> None:
        self._warnings[warning].append(place)

    def _look_over(self, place: str, tenant: str, record: Record) -> None:
        if (tenant, record.id) in self._seen:
            self._warn("repeated an id and replaced the earlier one", place)
        self._seen.add((tenant, record.id))
        paths = (field.source_path for field in self._fields.values())
        if not any(text.strip() for path in paths for text in strings_at(record.source, path)):
            warning = f"had no text in {brief(list(self._fields))} for a search to find"
            self._warn(warning, place)
