"""Passages for a reader who is shown nothing else of a document."""

from collections.abc import Callable
from dataclasses import replace

from semantic_retriever import limits
from semantic_retriever.documents import Hit, strings_at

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


def _readable(hit: Hit, field: str) -> Hit:
    """A matching title answers nothing, so the opening of the content stands in for it."""
    if hit.field == field or hit.text not in strings_at(hit.source, hit.field):
        return hit
    opening = next(iter(strings_at(hit.source, field)), "")[:_OPENING_CHARS]
    if len(opening) <= len(hit.text):
        return hit
    return replace(hit, text=opening, field=field, item=0, start=0, end=len(opening))
