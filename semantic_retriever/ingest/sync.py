"""Making the documents under a filter equal to those given."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from semantic_retriever.access import Access
from semantic_retriever.documents import Record, name_of, strings_at
from semantic_retriever.engine import Engine
from semantic_retriever.filters.tree import Node
from semantic_retriever.ingest.change import Selection, delete
from semantic_retriever.ingest.store import FromFile, Options, checked_documents, store
from semantic_retriever.schema.validation import as_record, validate
from semantic_retriever.search.listing import ids, records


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
        documents = following_renames(engine, access.own, held, checked_documents(documents))
    outcome = store(engine, documents, Options(access, access.pinning(node), True), progress)
    outcome.raise_failure()
    given = {name.encode() for name in (*outcome.stored, *outcome.unchanged)}
    deleted = delete(engine, Selection(access, None, node), lambda ref: ref.id in given)
    return SyncReport(len(outcome.stored), len(outcome.unchanged), deleted)


class Renames:
    """A new id with the very text of a document that the source has lost takes over its roles.

    `held` has the ids that the source had. Only the end of the stream tells which of them it has
    `lost`, so a document that may be one of them has to come last.
    """

    def __init__(self, engine: Engine, access: Access, held: Collection[bytes]) -> None:
        self._engine, self._access, self._catalog = engine, access, engine.ledger.latest_catalog
        self._held, self.lost = frozenset(held), set(held)

    def candidates(self, document: object) -> list[bytes]:
        """Note that the source has this document. If it is new, give those held with its text."""
        name = str(name_of(as_record(document).id)).encode(errors="replace")
        self.lost.discard(name)
        if name in self._held or not self.lost:
            return []
        record = validate(document, self._catalog, scoped=True, embedding=True).record
        return self._holders.get(self._digest(record), [])

    @cached_property
    def _holders(self) -> dict[int, list[bytes]]:
        found = defaultdict(list)
        for record in records(self._engine, self._access, self._held):
            found[self._digest(record)].append(record.id.encode())
        return found

    def _digest(self, record: Record) -> int:
        fields = self._catalog.fields.values()
        chosen = [field for field in fields if field.semantic] or fields
        texts = [text for field in chosen for text in strings_at(record.source, field.source_path)]
        return hash("".join("".join(texts).split()))


def following_renames(
    engine: Engine, access: Access, held: Collection[bytes], documents: Iterable[object]
) -> Iterator[object]:
    renames, waiting = Renames(engine, access, held), []
    for given in documents:
        if formerly := renames.candidates(given):  # The caller may change its object meanwhile.
            copy = validate(given, engine.ledger.latest_catalog, scoped=True, embedding=True).record
            waiting.append((copy, formerly))
        else:
            yield given
    for copy, formerly in waiting:
        yield FromFile(copy, formerly=[name for name in formerly if name in renames.lost])
