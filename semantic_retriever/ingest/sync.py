"""Making the documents under a filter equal to those given."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import groupby
from typing import TypeVar

from semantic_retriever.access import Access
from semantic_retriever.documents import ROLES_KEY, Record, name_of
from semantic_retriever.engine import Engine
from semantic_retriever.errors import DocumentError
from semantic_retriever.filters.tree import Node, has
from semantic_retriever.ingest.change import Selection, delete
from semantic_retriever.ingest.roles import Roles, text_digest
from semantic_retriever.ingest.store import FromFile, Options, checked_documents, store
from semantic_retriever.schema.validation import as_record, validate
from semantic_retriever.search.listing import ids, records

T = TypeVar("T")

#: Of many lost documents with the same roles, this many speak for all.
_MOST_ALIKE = 10


@dataclass(frozen=True)
class SyncReport:
    """How many documents were written, were there already, and were deleted."""

    stored: int
    unchanged: int
    deleted: int


def sync(
    engine: Engine, access: Access, documents: object, node: Node, progress: bool
) -> SyncReport:
    held = ids(engine, access.own, node)  # This refuses a bad filter before anything is written.
    if held:
        renames = Renames(engine, access.own.pinning(node), held)
        pairs = following_renames(
            ((it, it, renames) for it in map(as_record, checked_documents(documents))),
            deepcopy,  # The caller may change its object meanwhile.
        )
        documents = (
            FromFile(record, formerly=names) if names else record for record, names in pairs
        )
    outcome = store(engine, documents, Options(access, access.pinning(node), True), progress)
    outcome.raise_failure()
    given = {name.encode() for name in (*outcome.stored, *outcome.unchanged)}
    deleted = delete(engine, Selection(access, None, node), lambda ref: ref.id in given)
    return SyncReport(len(outcome.stored), len(outcome.unchanged), deleted)


class Renames:
    """A new id with the very text of a document that the source has lost takes over its roles.

    So does a part of a whole that had another text, since its id is only its place. `held` has the
    ids that the source had. Only the end of the stream tells which texts it has lost.
    """

    def __init__(self, engine: Engine, access: Access, held: Collection[bytes]) -> None:
        self._engine, self._access, self._catalog = engine, access, engine.ledger.latest_catalog
        self._held, self._lost = frozenset(held), set(held)

    @cached_property
    def possible(self) -> bool:
        """Whether there are any roles to take over."""
        return not self._held.isdisjoint(ids(self._engine, self._access, has(ROLES_KEY, "present")))

    def text_of_others(self, record: Record) -> int | None:
        """Note that the source has this document. Gives its text's digest if only others had it."""
        name, whole = str(name_of(record.id)).encode(errors="replace"), record.whole
        if self._lost and self.possible and (whole or name not in self._held):
            with suppress(DocumentError):  # The write refuses it, in its turn.
                copy = validate(record, self._catalog, scoped=True, embedding=True).record
                holders = self._holders.get(digest := text_digest(copy.source, self._catalog), ())
                if name not in holders:
                    return digest if holders else None
        self._lost.discard(name)
        return None

    def formerly(self, digests: frozenset[int], whole: str | None) -> list[bytes]:
        """The lost ids with these texts. A part that moved within its file is left to that file."""
        own, by_roles = f"{whole}#".encode(), defaultdict(list)
        for name, roles in (pair for it in sorted(digests) for pair in self._holders[it].items()):
            if name in self._lost and not (whole and name.startswith(own)):
                by_roles[roles].append(name)
        return [name for names in by_roles.values() for name in names[:_MOST_ALIKE]]

    @cached_property
    def _holders(self) -> dict[int, dict[bytes, Roles]]:
        found = defaultdict[int, dict[bytes, Roles]](dict)
        for record in records(self._engine, self._access, self._held):
            digest = text_digest(record.source, self._catalog)
            found[digest][record.id.encode()] = Roles.of(record.source)
        return found


def following_renames(
    given: Iterable[tuple[T, Record, Renames]], kept: Callable[[T], T] = lambda item: item
) -> Iterator[tuple[T, list[bytes]]]:
    """Each item with the ids that it had. One that may have been renamed is `kept` for last.

    Where half of a whole's parts have been renamed, the others take the roles of them all. An
    item also waits if an earlier one with its id does, so that the last one given still wins.
    """
    waiting, waiting_ids = [], set[str]()
    for whole, run in groupby(given, lambda it: it[1].whole if it[2].possible else None):
        judged = (
            (kept(it) if whole else it, renames, record.id, renames.text_of_others(record))
            for it, record, renames in run
        )
        for parts in [list(judged)] if whole else ([part] for part in judged):
            known = [digest for *_, digest in parts if digest is not None]
            every = frozenset(known if 2 * len(known) >= len(parts) else ())
            for item, renames, given_id, digest in parts:
                name = str(name_of(given_id))
                digests = every if digest is None else frozenset([digest])
                if digests or name in waiting_ids:
                    waiting.append((kept(item), renames, digests, whole))
                    waiting_ids.add(name)
                else:
                    yield item, []
    formerly = cache(Renames.formerly)
    for item, renames, digests, whole in waiting:
        yield item, formerly(renames, digests, whole)
