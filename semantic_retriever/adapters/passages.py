"""Passages for a reader who is shown nothing else of a document, and knowing them again."""

from collections.abc import Callable
from dataclasses import replace

from semantic_retriever import limits
from semantic_retriever.documents import Hit, Record, strings_at
from semantic_retriever.schema.values import texts
from semantic_retriever.scope import Scope

_OPENING_CHARS = 2000


def readable_hits(search: Callable[[int], list[Hit]], k: int, field: str) -> list[Hit]:
    """`k` hits that each show a different passage. `field` holds the content."""
    asked = k
    while True:
        hits = search(asked)
        shown: dict[object, Hit] = {}
        for hit in (_readable(hit, field) for hit in hits):
            shown.setdefault((hit.id, hit.field, hit.item, hit.start), hit)
        if len(shown) >= k or len(hits) < asked or asked == limits.K:
            return list(shown.values())[:k]
        asked = min(2 * asked + 8, limits.K)


def is_passage(scope: Scope, stored: Record, text: str, field: str) -> bool:
    """Whether a hit on this document could show `text`: a passage, or several that adjoin."""
    if text == _opening(stored, field):
        return True
    fields = scope._catalog.fields
    strings = {path: texts(indexed, stored.source) for path, indexed in fields.items()}
    if not text or not any(text in string for found in strings.values() for string in found):
        return False
    for path, spans in scope._passage_spans([stored.id]).get(stored.id, {}).items():
        # The document may have been replaced since it was read, so an item may be missing.
        items = dict(enumerate(strings.get(path, ())))
        ends = {(item, end) for item, _, end in spans}
        for item, start, _ in spans:
            if (item, start + len(text)) in ends and items.get(item, "").startswith(text, start):
                return True
    return False


def _opening(stored: Record | Hit, field: str) -> str:
    return next(iter(strings_at(stored.source, field)), "")[:_OPENING_CHARS]


def _readable(hit: Hit, field: str) -> Hit:
    """A matching title answers nothing, so the opening of the content stands in for it."""
    if hit.field == field or hit.text not in strings_at(hit.source, hit.field):
        return hit
    opening = _opening(hit, field)
    if len(opening) <= len(hit.text) and opening != hit.text:
        return hit
    return replace(hit, text=opening, field=field, item=0, start=0, end=len(opening), headings=())
