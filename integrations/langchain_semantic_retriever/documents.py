"""LangChain documents as records, and back."""

from langchain_core.documents import Document

from semantic_retriever import Hit, Record
from semantic_retriever.adapters.content import join, metadata_of, split


def to_record(document_id: str, document: Document, field: str) -> Record:
    source, displaced = join(document.page_content, document.metadata, field)
    return Record(document_id, source, attachment={"metadata": displaced} if displaced else None)


def from_record(record: Record, field: str) -> Document:
    text, metadata = split(record, field)
    return Document(text, id=record.id, metadata=metadata)


def from_hit(hit: Hit, *, offsets: bool = False) -> Document:
    metadata = metadata_of(hit, hit.field)
    if offsets:
        span = {"field": hit.field, "item": hit.item, "start": hit.start, "end": hit.end}
        metadata["_passage"] = span
    return Document(hit.text, id=hit.id, metadata=metadata)
