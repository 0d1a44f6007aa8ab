"""Making the documents under a filter equal to those given."""

from dataclasses import dataclass

from semantic_retriever.access import Access
from semantic_retriever.engine import Engine
from semantic_retriever.filters.tree import Node
from semantic_retriever.ingest.change import Selection, delete
from semantic_retriever.ingest.store import Options, store
from semantic_retriever.search.listing import count


@dataclass(frozen=True)
class SyncReport:
    """How many documents were written, were there already, and were deleted."""

    stored: int
    unchanged: int
    deleted: int


def sync(
    engine: Engine, access: Access, documents: object, node: Node, progress: bool
) -> SyncReport:
    count(engine, access.own, node)  # A filter that has to be refused is refused before any write.
    outcome = store(engine, documents, Options(access, access.pinning(node), True), progress)
    outcome.raise_failure()
    given = {name.encode() for name in (*outcome.stored, *outcome.unchanged)}
    deleted = delete(engine, Selection(access, None, node), lambda ref: ref.id in given)
    return SyncReport(len(outcome.stored), len(outcome.unchanged), deleted)
