"""Passages for a reader who is shown nothing else of a document, and where each stands."""

from dataclasses import replace

from semantic_retriever.documents import Hit, Json, strings_at
from semantic_retriever.scope import Scope

#: The metadata key that says where in its document a hit stands. It is never stored.
PASSAGE_KEY = "_passage"
_OPENING_CHARS = 2000


def described(hit: Hit, scope: Scope) -> Json:
    """Where a hit's passage stands, for a citation."""
    span: Json = {"field": hit.field, "item": hit.item, "start": hit.start, "end": hit.end}
    if hit.headings:
        span["headings"] = list(hit.headings)
    if scope.shared:
        span["tenant"] = hit.tenant
    return span


def description_in(metadata: Json) -> Json | None:
    """What `described` gave, as opposed to a user's own value under the same key."""
    span = metadata.get(PASSAGE_KEY)
    if not isinstance(span, dict) or "field" not in span:
        return None
    return span if all(type(span.get(key)) is int for key in ("item", "start", "end")) else None


def undescribed(metadata: Json) -> Json:
    if description_in(metadata) is None:
        return metadata
    return {key: value for key, value in metadata.items() if key != PASSAGE_KEY}


def readable(hit: Hit, field: str) -> Hit:
    """A matching title answers nothing, so the opening of the content stands in for it."""
    if hit.field == field or hit.text not in strings_at(hit.source, hit.field):
        return hit
    opening = next(iter(strings_at(hit.source, field)), "")[:_OPENING_CHARS]
    if len(opening) <= len(hit.text) and opening != hit.text:
        return hit
    return replace(hit, text=opening, field=field, item=0, start=0, end=len(opening), headings=())
