"""Making the documents under a filter equal to those given."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import TypeVar

from semantic_retriever.access import Access
from semantic_retriever.documents import ROLES_KEY, Record, name_of
from semantic_retriever.engine import Engine
from semantic_retriever.errors import DocumentError
from semantic_retriever.filters.tree import Node, has
from semantic_retriever.ingest.change import Selection, delete
from semantic_retriever.ingest.roles import text_digest
from semantic_retriever.ingest.store import FromFile, Options, checked_documents, store
from semantic_retriever.schema.validation import as_record, validate
from semantic_retriever.search.listing import ids, records

T = TypeVar("T")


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
        renames = Renames(engine, access.own, held)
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
        self._held, self.lost = frozenset(held), set(held)

    @cached_property
    def possible(self) -> bool:
        """Whether there are any roles to take over."""
        return not self._held.isdisjoint(ids(self._engine, self._access, has(ROLES_KEY, "present")))

    def candidates(self, record: Record) -> list[bytes]:
        """Note that the source has this document. Gives others that are held with its text."""
        name, whole = str(name_of(record.id)).encode(errors="replace"), record.whole
        if self.lost and self.possible and (whole or name not in self._held):
            with suppress(DocumentError):  # The write refuses it, in its turn.
                copy = validate(record, self._catalog, scoped=True, embedding=True).record
                holders = self._holders.get(text_digest(copy.source, self._catalog), {})
                if name not in holders:
                    # A part that has moved within its file is a matter for the whole's roles.
                    own = f"{whole}#".encode()
                    return [other for other in holders if not (whole and other.startswith(own))]
        self.lost.discard(name)
        return []

    @cached_property
    def _holders(self) -> dict[int, dict[bytes, None]]:
        found = defaultdict[int, dict[bytes, None]](dict)
        for record in records(self._engine, self._access, self._held):
            found[text_digest(record.source, self._catalog)][record.id.encode()] = None
        return found


def following_renames(
    given: Iterable[tuple[T, Record, Renames]], kept: Callable[[T], T] = lambda item: item
) -> Iterator[tuple[T, list[bytes]]]:
    """Each item with the ids that it had. A whole that may have been renamed is `kept` for last."""
    waiting = []
    for whole, run in groupby(given, lambda it: it[1].whole and it[2].possible and it[1].whole):
        for parts in [list(run)] if whole else ([part] for part in run):
            found = [(item, renames, renames.candidates(record)) for item, record, renames in parts]
            if any(names for *_, names in found):
                found.sort(key=lambda entry: not entry[2])  # Edited parts follow the others' roles.
                waiting += [(kept(item), renames, names) for item, renames, names in found]
            else:
                yield from ((item, []) for item, *_ in found)
    for item, renames, names in waiting:
        yield item, [name for name in names if name in renames.lost]
