"""The roles of a document that names none: those that it is stored with, or those of `--role`.

A page or row is known by its number, which changes when one is inserted above it. So where the
parts of a file differ in their roles, each part is found again by its content.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cache
from hashlib import sha256
from itertools import groupby
from typing import NamedTuple

from semantic_retriever import ALL_ROLES, Record, SemanticIndex
from semantic_retriever.adapters.inheritance import role_names
from semantic_retriever.cli.file_ids import FileIds, Source
from semantic_retriever.cli.layout import PAGE_KEY
from semantic_retriever.cli.lines import Entry
from semantic_retriever.cli.options import CommandError, located
from semantic_retriever.documents import ROLES_KEY, json_copy
from semantic_retriever.errors import brief

#: None stands for an open document.
_Roles = frozenset[str] | None
_PAGE = 64


class Placed(NamedTuple):
    """An entry under its final id, with its tenant and the file that it came from."""

    entry: Entry
    tenant: str
    source: Source | None

    @property
    def id(self) -> str:
        return self.entry.record.id

    @property
    def file_id(self) -> str | None:
        return self.source.file_id if self.source else None

    @property
    def names_roles(self) -> bool:
        return ROLES_KEY in self.entry.record.source


class StoredRoles:
    """One run. `option` is `--role`, and `warn` takes a warning and the place that it is about."""

    def __init__(
        self,
        index: SemanticIndex,
        file_ids: Callable[[str], FileIds],
        option: Iterable[str],
        warn: Callable[[str, str], None],
    ) -> None:
        self._index, self._file_ids, self._warn = index, file_ids, warn
        self._option = frozenset(option)
        #: By tenant, the ids where an open part has taken the number of a restricted one.
        self._to_open: defaultdict[str, list[str]] = defaultdict(list)

    def applied(self, documents: Iterable[Placed]) -> Iterator[Placed]:
        for _, of_file in groupby(documents, lambda placed: placed.source and placed.source.typed):
            yield from self._of_file(of_file)

    def open_moved_parts(self) -> None:
        """This comes last, so that a run which fails has opened nothing."""
        for tenant, ids in self._to_open.items():
            self._index.scope(tenant, ALL_ROLES).update(ids, unset=[ROLES_KEY])

    def _of_file(self, documents: Iterator[Placed]) -> Iterator[Placed]:
        @cache
        def stored(tenant: str, file_id: str | None) -> tuple[dict[str, _Roles], set[_Roles]]:
            by_id = {part.id: _roles(part) for part in self._parts(tenant, file_id)}
            return by_id, set(by_id.values())

        for placed in documents:
            parts = self._file_ids(placed.tenant).parts(placed.file_id) if placed.file_id else []
            if parts in ([], [placed.id]):
                yield self._alone(placed)
                continue
            by_id, kinds = stored(placed.tenant, placed.file_id)
            if len(kinds) > 1 or (placed.names_roles and kinds - {None}):
                yield from self._by_content([placed, *documents])
            else:
                yield self._decided(placed, next(iter(kinds), None), by_id.get(placed.id))

    def _alone(self, placed: Placed) -> Placed:
        if placed.names_roles or not self._option:
            return placed
        stored = self._index.scope(placed.tenant, ALL_ROLES).get([placed.id])
        roles = _roles(stored[0]) if stored else None
        return self._decided(placed, roles, roles)

    def _by_content(self, documents: list[Placed]) -> list[Placed]:
        groups: defaultdict[tuple[str, str | None], list[Placed]] = defaultdict(list)
        for placed in documents:
            groups[placed.tenant, placed.file_id].append(placed)
        decided = [
            placed
            for (tenant, file_id), group in groups.items()
            for placed in (self._followed(tenant, group) if file_id else map(self._alone, group))
        ]
        # A restricted part gets its new number before an open one overwrites its old one, so a
        # run that is cut short between the two does not forget the restriction.
        return sorted(decided, key=lambda placed: not placed.names_roles)

    def _followed(self, tenant: str, parts: list[Placed]) -> Iterator[Placed]:
        stored = list(self._parts(tenant, parts[0].file_id))
        by_id = {record.id: _roles(record) for record in stored}
        # A key that only one side has, such as a tag from the update command, tells nothing.
        keys = {key for part in parts for key in part.entry.record.source}
        keys &= {key for record in stored for key in record.source} - {ROLES_KEY, PAGE_KEY}
        holders: defaultdict[bytes, dict[str, _Roles]] = defaultdict(dict)
        for record in stored:
            holders[_digest(record, keys)][record.id] = by_id[record.id]
        digests = []
        for part in parts:
            with located(part.entry.place):
                digests.append(_digest(part.entry.record, keys))
        gone = {name for digest in holders.keys() - digests for name in holders[digest]}
        none_restricted_gone = all(by_id[name] is None for name in gone)
        # Where a file gives roles, an edited row brings its own, and a new row with none is open.
        new = None if None in by_id.values() else _common(by_id.values())
        if any(part.names_roles for part in parts):
            sources, new = self._file_ids(tenant).sources, None
            gone -= {name for name in gone & sources.keys() if sources[name].names_roles}
        # A part that is not found may be an edit of any that has gone.
        candidates = {by_id[name] for name in gone}
        shared = {digest: _common(held.values()) for digest, held in holders.items()}
        for part, digest in zip(parts, digests, strict=True):
            if part.names_roles:
                yield part
                continue
            if digest in holders:
                kept = holders[digest].get(part.id, shared[digest])
            elif len(candidates) > 1:
                raise _undecidable(part, gone)
            else:
                kept = next(iter(candidates), new)
                if candidates and kept != by_id.get(part.id) and kept is not None:
                    warning = "took the roles of a page or row that has changed or gone"
                    self._warn(warning, part.entry.place)
            certain = digest in holders or none_restricted_gone
            if certain and kept is None and not self._option and by_id.get(part.id) is not None:
                self._to_open[tenant].append(part.id)
            yield self._decided(part, kept, by_id.get(part.id))

    def _decided(self, placed: Placed, kept: _Roles, under_id: _Roles) -> Placed:
        """`kept` are the stored roles of the content, and `under_id` those that its id has now."""
        roles = self._with_option(placed, kept) if self._option else kept
        # Given no roles, the ledger keeps those under the id, and so any revocation made meanwhile.
        if placed.names_roles or roles is None or (roles == under_id and not self._option):
            return placed
        record = placed.entry.record
        record = replace(record, source=record.source | {ROLES_KEY: sorted(roles)})
        return placed._replace(entry=placed.entry._replace(record=record))

    def _with_option(self, placed: Placed, kept: _Roles) -> frozenset[str]:
        """`--role` may replace what an earlier `--role` gave. Other roles it can only take away."""
        if kept is None or self._option <= kept or placed.names_roles:
            return self._option
        earlier = self._file_ids(placed.tenant).earlier(placed.id, placed.file_id)
        if earlier and earlier.role_option and kept == set(earlier.role_option):
            self._warn("gained a role, since --role has changed", placed.entry.place)
            return self._option
        warning = "did not gain a role from --role, having other roles that only update can widen"
        self._warn(warning, placed.entry.place)
        return kept & self._option or kept

    def _parts(self, tenant: str, file_id: str | None) -> Iterator[Record]:
        scope, ids = self._index.scope(tenant, ALL_ROLES), self._file_ids(tenant).parts(file_id)
        for start in range(0, len(ids), _PAGE):
            yield from scope.get(ids[start : start + _PAGE])


def _roles(record: Record) -> _Roles:
    names = role_names(record.source)
    return None if names is None else frozenset(names)


def _common(kinds: Iterable[_Roles]) -> _Roles:
    """The roles that may read all of these."""
    restricted = [roles for roles in kinds if roles is not None]
    return frozenset.intersection(*restricted) if restricted else None


def _digest(record: Record, keys: set[str]) -> bytes:
    content = json_copy({key: value for key, value in record.source.items() if key in keys})
    return sha256(json.dumps(content, sort_keys=True).encode()).digest()


def _undecidable(part: Placed, gone: set[str]) -> CommandError:
    return CommandError(
        f"{part.entry.place}: this is new or edited, and the stored parts that it may replace, "
        f"{brief(sorted(gone))}, differ in their roles. Give those the same roles with the update "
        f"command, or give the rows an {ROLES_KEY!r} column."
    )
