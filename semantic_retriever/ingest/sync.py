"""Making the documents under a filter equal to those given."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cache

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


def following_renames(
    engine: Engine, access: Access, held: Collection[bytes], documents: Iterable[object]
) -> Iterator[object]:
    """A new id with the very text of a document that the source has lost takes over its roles.

    `held` has the ids that the source had. Only the end of the stream tells which of them it has
    lost, so a document that may be one of them comes last.
    """
    catalog, lost = engine.ledger.latest_catalog, set(held)
    known, waiting = frozenset(held), []

    def digest(record: Record) -> int:
        fields = [field for field in catalog.fields.values() if field.semantic]
        own = [strings_at(record.source, f.source_path) for f in fields or catalog.fields.values()]
        return hash(tuple(map(tuple, own)))

    @cache
    def holders() -> dict[int, list[bytes]]:
        found = defaultdict(list)
        for record in records(engine, access, held):
            found[digest(record)].append(record.id.encode())
        return found

    for given in documents:
        file = given if isinstance(given, FromFile) else FromFile(given)
        name = str(name_of(as_record(file.document).id)).encode(errors="replace")
        lost.discard(name)
        if name not in known and lost:
            record = validate(file.document, catalog, scoped=True).record
            if formerly := holders().get(digest(record)):
                waiting.append((file._replace(document=record), formerly))
                continue
        yield given
    for file, formerly in waiting:
        yield file._replace(formerly=[name for name in formerly if name in lost])
