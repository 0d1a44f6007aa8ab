"""Storing the entries that differ from what the index holds, and saying how far that got."""

import json
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import groupby, islice

import numpy as np
from tqdm import tqdm

from semantic_retriever import ALL_ROLES, Record, SemanticIndex, SemanticRetrieverError
from semantic_retriever.adapters.tool import text_fields
from semantic_retriever.cli.lines import Entry
from semantic_retriever.cli.options import CommandError
from semantic_retriever.cli.terminal import counted, note
from semantic_retriever.documents import (
    DEFAULT_TENANT,
    TENANT_KEY,
    checked_name,
    checked_vector,
    strings_at,
)
from semantic_retriever.errors import brief

BATCH = 1000
# An upsert's error ends with its own count, which is only this batch's.
_OUTCOME = re.compile(r" (Nothing was stored\.|Stored: the first [\d,]+ \(see `stored`\).*)$")


class Storing:
    """One run. After a failure, everything before the failing entry is stored, and no more."""

    def __init__(self, index: SemanticIndex, tenant: str | None) -> None:
        self._index = index
        self._tenant = None if tenant is None else index.scope(tenant).tenant
        self._fields = text_fields(index.mapping)
        self._stored = self._unchanged = 0
        self._seen: set[tuple[str, str]] = set()
        self._warnings: defaultdict[str, list[str]] = defaultdict(list)

    def run(self, entries: Iterable[Entry], *, quiet: bool, total: int | None = None) -> None:
        interval = 0.1 if sys.stderr.isatty() else 10  # A log keeps every redrawing.
        self._bar = tqdm(total=total, unit=" documents", disable=quiet, mininterval=interval)
        try:
            with self._bar:
                for batch in self._batches(iter(entries)):
                    for tenant, run in groupby(batch, lambda entry: entry.tenant):
                        self._store(tenant, list(run))
        except CommandError as error:
            outcome = "Nothing was stored."
            if self._stored or self._unchanged:
                outcome = f"{self._summary()} Nothing from there on was stored; fix it and rerun."
            raise CommandError(f"{error} {outcome}") from None
        for warning, places in self._warnings.items():
            note(f"warning: {counted(len(places), 'document')} {warning}; first at {places[0]}.")
        print(self._summary())

    def _summary(self) -> str:
        return f"Stored {counted(self._stored, 'document')}, skipped {self._unchanged:,} unchanged."

    def _batches(self, entries: Iterator[Entry]) -> Iterator[list[Entry]]:
        while True:
            batch: list[Entry] = []
            try:
                for entry in islice(entries, BATCH):
                    batch.append(self._routed(entry))
            except CommandError:
                yield batch
                raise
            if not batch:
                return
            yield batch

    def _routed(self, entry: Entry) -> Entry:
        try:
            checked_name(entry.record.id, "the id")
            checked_name(_home(entry), "the tenant")
        except ValueError as error:
            raise CommandError(f"{entry.place}: {error}.") from None
        if self._tenant is None:
            return entry
        if entry.tenant not in (None, self._tenant):
            raise CommandError(
                f"{entry.place}: the document belongs to tenant {brief(entry.tenant)}, "
                f"and --tenant is {brief(self._tenant)}."
            )
        return entry._replace(tenant=self._tenant)

    def _store(self, tenant: str | None, entries: list[Entry]) -> None:
        changed = self._changed(entries)
        target = self._index if tenant is None else self._index.scope(tenant, ALL_ROLES)
        self._bar.update(len(entries) - len(changed))

        def records() -> Iterator[Record]:
            for at in changed:
                yield entries[at].record
                self._bar.update()

        try:
            target.upsert(records())
        except SemanticRetrieverError as error:
            count = len(error.stored)
            reached = changed[count] if count < len(changed) else len(entries) - 1
            self._stored += count
            self._unchanged += max(0, reached - count)
            cause = _OUTCOME.sub("", str(error))
            raise CommandError(f"{entries[reached].place}: {cause}") from None
        self._stored += len(changed)
        self._unchanged += len(entries) - len(changed)

    def _changed(self, entries: list[Entry]) -> list[int]:
        ids = defaultdict(list)
        for entry in entries:
            ids[_home(entry)].append(entry.record.id)
        held = {
            (tenant, record.id): record
            for tenant, wanted in ids.items()
            for record in self._index.scope(tenant, ALL_ROLES).get(wanted)
        }
        changed = []
        for at, entry in enumerate(entries):
            key = (_home(entry), entry.record.id)
            self._look_over(entry, key)
            if key not in held or not _same(held[key], entry.record):
                held.pop(key, None)  # A later entry with this id has to replace this one.
                changed.append(at)
        return changed

    def _look_over(self, entry: Entry, key: tuple[str, str]) -> None:
        if key in self._seen:
            self._warnings["repeated an id and replaced the earlier one"].append(entry.place)
        self._seen.add(key)
        paths = (field.source_path for field in self._fields.values())
        if not any(text.strip() for at in paths for text in strings_at(entry.record.source, at)):
            warning = f"had no text in {brief(list(self._fields))} for a search to find"
            self._warnings[warning].append(entry.place)


def _home(entry: Entry) -> str:
    named: str = entry.record.source.get(TENANT_KEY, DEFAULT_TENANT)
    return named if entry.tenant is None else entry.tenant


def _same(held: Record, given: Record) -> bool:
    # As JSON, since Python takes True for 1.
    one, other = (
        json.dumps([record.source, record.parent, record.attachment], sort_keys=True)
        for record in (held, given)
    )
    if one != other or held.vector is None or given.vector is None:
        return one == other and held.vector is given.vector
    try:
        return np.array_equal(held.vector, checked_vector(given.vector, None))
    except ValueError:
        return False
