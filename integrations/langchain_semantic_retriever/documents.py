"""LangChain documents as records, and back. A hit never takes the place of its document."""

from collections.abc import Sequence
from typing import Any
from weakref import WeakValueDictionary

from langchain_core.documents import Document

from semantic_retriever import DocumentError, Hit, Record
from semantic_retriever.adapters import Json, brief
from semantic_retriever.adapters.binding import Binding
from semantic_retriever.adapters.content import join, metadata_of, text_of
from semantic_retriever.adapters.passages import is_passage

_PASSAGE = "_passage"
_PAGE = 64

# The documents that were handed out, by object and id. An edited text no longer shows whether it
# began as a passage, and a mark on the document itself would be injected metadata.
_partial: WeakValueDictionary[tuple[int, str], Document] = WeakValueDictionary()
_whole: WeakValueDictionary[tuple[int, str], Document] = WeakValueDictionary()


def to_record(document_id: str, document: Document, field: str) -> Record:
    metadata = document.metadata
    if _span(document):  # It describes a hit, and was never the document's own.
        metadata = {key: value for key, value in metadata.items() if key != _PASSAGE}
    source, displaced = join(document.page_content, metadata, field)
    return Record(document_id, source, attachment={"metadata": displaced} if displaced else None)


def from_record(record: Record, field: str) -> Document:
    document = Document(text_of(record, field), id=record.id, metadata=metadata_of(record, field))
    _whole[id(document), record.id] = document
    return document


def from_hit(hit: Hit, field: str, *, offsets: bool = False) -> Document:
    metadata = metadata_of(hit, hit.field)
    if offsets:
        span: Json = {"field": hit.field, "item": hit.item, "start": hit.start, "end": hit.end}
        metadata[_PASSAGE] = span | {"headings": list(hit.headings)} if hit.headings else span
    document = Document(hit.text, id=hit.id, metadata=metadata)
    is_whole = hit.field == field and hit.text.strip() == text_of(hit, field).strip()
    (_whole if is_whole else _partial)[id(document), hit.id] = document
    return document


def refuse_passages(binding: Binding, documents: Sequence[tuple[Any, Document]]) -> None:
    """Raise if any (id, document) is a hit that would replace the whole of a stored document."""
    by_id: dict[str, list[Document]] = {}
    for document_id, document in documents:
        by_id.setdefault(str(document_id), []).append(document)
    ids = list(by_id)
    for start in range(0, len(ids), _PAGE):
        for stored in binding.scope.get(ids[start : start + _PAGE]):
            if any(_is_part(binding, document, stored) for document in by_id.get(stored.id, ())):
                raise DocumentError(
                    f"Document {brief(stored.id)} was refused: it is a passage of the stored "
                    "document, as a search returns it, and would replace the whole. To change "
                    "the document, or to cut it down to this text, edit the one from "
                    "get_by_ids() and add that. To change only its metadata, use "
                    "store.scope.update(ids, set=...). Nothing was stored."
                )


def _is_part(binding: Binding, document: Document, stored: Record) -> bool:
    text, whole = document.page_content, text_of(stored, binding.field)
    key = id(document), stored.id
    if key in _whole or text.strip() == whole.strip():
        return False
    if span := _span(document):
        shown = whole[span["start"] : span["end"]]
        if span["field"] != binding.field or shown.strip() != whole.strip():
            return True
    return key in _partial or is_passage(binding.scope, stored, text, binding.field)


def _span(document: Document) -> Json | None:
    """What `offsets=True` added to a hit."""
    span = document.metadata.get(_PASSAGE)
    if not isinstance(span, dict) or "field" not in span:
        return None
    return span if all(type(span.get(key)) is int for key in ("item", "start", "end")) else None
