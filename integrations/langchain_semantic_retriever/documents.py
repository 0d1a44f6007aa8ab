"""LangChain documents as records, and back. A hit never takes the place of its document."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from uuid import NAMESPACE_OID, uuid5

from langchain_core.documents import Document

from semantic_retriever import DocumentError, Hit, Record
from semantic_retriever.adapters import Json, brief, json_copy
from semantic_retriever.adapters.binding import Binding
from semantic_retriever.adapters.passages import PASSAGE_KEY, described, description_in, undescribed
from semantic_retriever.adapters.sharing import name_in, refuse_shared
from semantic_retriever.content import join, metadata_of, text_of

#: The ids that `sync` and LangChain's indexing API make of a document's content: none at first, a
#: UUID of version 5, or a digest. An edit changes them, so the roles go with the `source`.
_HASH = re.compile(r"|[0-9a-f]{8}-[0-9a-f]{4}-5[0-9a-f-]{21}|[0-9a-f]{40,128}")


def checked_document(given: object) -> Document:
    if not isinstance(given, Document):
        raise DocumentError(f"{brief(given)} is not a Document. Make one, or try add_texts().")
    return given


def to_record(document_id: str, document: Document, binding: Binding) -> Record:
    refuse_shared(binding.scope, document_id)
    if span := description_in(document.metadata):
        _refuse_passage(document_id, document.page_content, span, binding)
    source, displaced = join(document.page_content, undescribed(document.metadata), binding.field)
    attachment, origin = {"metadata": displaced} if displaced else None, source.get("source")
    by_content = isinstance(origin, str) and origin.strip() and _HASH.fullmatch(str(document_id))
    whole = str(uuid5(NAMESPACE_OID, ascii(origin))) if by_content else None
    return Record(document_id, source, attachment=attachment, whole=whole, loose=True)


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
        return record

    return convert


def from_records(records: Iterable[Record], binding: Binding) -> list[Document]:
    field, tenant = binding.field, binding.scope.tenant
    return [
        Document(
            text_of(record, field), id=name_in(tenant, record), metadata=metadata_of(record, field)
        )
        for record in records
    ]


def from_hits(hits: Sequence[Hit], binding: Binding, *, offsets: bool = False) -> list[Document]:
    """A hit that is only part of its document says so in its metadata, which every copy keeps."""
    field, tenant, documents = binding.field, binding.scope.tenant, []
    for hit in hits:
        metadata = metadata_of(hit, hit.field)
        # The first test settles the usual case in a fraction of the time.
        whole = hit.text == hit.source.get(field) or _is_all(hit.text, text_of(hit, field))
        if offsets or hit.field != field or not whole:
            metadata[PASSAGE_KEY] = described(hit, binding.scope)
        documents.append(Document(hit.text, id=name_in(tenant, hit), metadata=metadata))
    return documents


def _refuse_passage(document_id: str, text: str, span: Json, binding: Binding) -> None:
    """`offsets=True` describes a whole document too, so the span is held against what is stored."""
    for stored in binding.own.get([document_id]):
        whole = text_of(stored, binding.field)
        shown = whole[span["start"] : span["end"]] if span["field"] == binding.field else ""
        if not _is_all(shown, whole) and not _is_all(text, whole):
            raise DocumentError(
                f"Document {brief(stored.id)} was refused: its {PASSAGE_KEY!r} says that it is a "
                "passage of the stored document, and it would replace the whole. To change the "
                "document, edit the one from get_by_ids() and add that. To change only its "
                "metadata, use store.update(ids, set=...)."
            )


def _is_all(part: str, whole: str) -> bool:
    return part == whole or part.strip() == whole.strip()


def _canonical(record: Record) -> str:
    try:
        return json.dumps(json_copy([record.source, record.attachment]), sort_keys=True)
    except ValueError as error:
        raise DocumentError(f"A document with no id was refused: {error}.") from None
