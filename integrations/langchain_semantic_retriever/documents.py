"""LangChain documents as records, and back. A hit never takes the place of its document."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any
from uuid import NAMESPACE_OID, uuid5

from langchain_core.documents import Document

from semantic_retriever import DocumentError, Hit, Record
from semantic_retriever.adapters import brief, json_copy
from semantic_retriever.adapters.binding import Binding
from semantic_retriever.adapters.handouts import hand_out, handout_of, refuse_revoked, refuse_shared
from semantic_retriever.adapters.passages import (
    PASSAGE_KEY,
    described,
    description_in,
    is_passage,
    undescribed,
)
from semantic_retriever.adapters.sharing import names_of
from semantic_retriever.content import join, metadata_of, text_of

_PAGE = 64


def checked_document(given: object) -> Document:
    if not isinstance(given, Document):
        raise DocumentError(f"{brief(given)} is not a Document. Make one, or try add_texts().")
    return given


def to_record(document_id: str, document: Document, binding: Binding) -> Record:
    refuse_shared(document, document_id, binding.scope)
    source, displaced = join(document.page_content, undescribed(document.metadata), binding.field)
    record = Record(document_id, source, attachment={"metadata": displaced} if displaced else None)
    refuse_revoked(document, record, binding.own)
    return record


def sync_converter(binding: Binding) -> Callable[[object], Record]:
    """A document with no id is named after its content, so that the next sync knows it again."""
    copies: Counter[object] = Counter()

    def convert(given: object) -> Record:
        document = checked_document(given)
        record = to_record(document.id or "", document, binding)
        if not record.id:
            content = uuid5(NAMESPACE_OID, _canonical(record))
            copies[content] += 1
            return replace(record, id=str(uuid5(content, str(copies[content]))))
        # A source may well have lost its last paragraph, so only a known hit is suspect.
        if handout_of(document, record.id) or description_in(document.metadata):
            refuse_passages(binding, [(record.id, document)])
        return record

    return convert


def from_records(records: Iterable[Record], binding: Binding) -> list[Document]:
    records, field, documents = list(records), binding.field, []
    for record, name in zip(records, names_of(binding.scope, records), strict=True):
        document = Document(text_of(record, field), id=name, metadata=metadata_of(record, field))
        hand_out(document, record)
        documents.append(document)
    return documents


def from_hits(hits: Sequence[Hit], binding: Binding, *, offsets: bool = False) -> list[Document]:
    field, documents = binding.field, []
    for hit, name in zip(hits, names_of(binding.scope, hits), strict=True):
        metadata = metadata_of(hit, hit.field)
        if offsets:
            metadata[PASSAGE_KEY] = described(hit, binding.scope)
        document = Document(hit.text, id=name, metadata=metadata)
        whole = hit.field == field and hit.text.strip() == text_of(hit, field).strip()
        hand_out(document, hit, whole=whole)
        documents.append(document)
    return documents


def refuse_passages(binding: Binding, documents: Sequence[tuple[Any, Document]]) -> None:
    """Raise if any (id, document) is a hit that would replace the whole of a stored document."""
    by_id: dict[str, list[Document]] = {}
    for document_id, document in documents:
        by_id.setdefault(str(document_id), []).append(document)
    ids = list(by_id)
    for start in range(0, len(ids), _PAGE):
        for stored in binding.own.get(ids[start : start + _PAGE]):
            if any(_is_part(binding, document, stored) for document in by_id.get(stored.id, ())):
                raise DocumentError(
                    f"Document {brief(stored.id)} was refused: it is a passage of the stored "
                    "document, as a search would return it, and would replace the whole. To "
                    "change the document, or to cut it down to this text, edit the one from "
                    "get_by_ids() and add that. To change only its metadata, use "
                    "store.update(ids, set=...)."
                )


def _is_part(binding: Binding, document: Document, stored: Record) -> bool:
    text, whole = document.page_content, text_of(stored, binding.field)
    handout = handout_of(document, stored.id)
    if (handout and handout.whole) or text.strip() == whole.strip():
        return False
    if span := description_in(document.metadata):
        shown = whole[span["start"] : span["end"]]
        if span["field"] != binding.field or shown.strip() != whole.strip():
            return True
    return handout is not None or is_passage(binding.own, stored, text, binding.field)


def _canonical(record: Record) -> str:
    try:
        return json.dumps(json_copy([record.source, record.attachment]), sort_keys=True)
    except ValueError as error:
        raise DocumentError(f"A document with no id was refused: {error}.") from None
