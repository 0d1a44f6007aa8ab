"""Passages for a reader who is shown nothing else of a document, and where each stands."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from semantic_retriever import limits
from semantic_retriever.documents import Hit, Json, strings_at
from semantic_retriever.scope import Scope
from semantic_retriever.search.request import Request

#: The metadata key that says where in its document a hit stands. It is never stored.
PASSAGE_KEY = "_passage"
_OPENING_CHARS = 2000

#: A search that still takes `k` and `offset=`.
Search = Callable[..., list[Hit]]


def ranking(search: Search, request: Request) -> Iterator[Hit]:
    """All hits from the first on, in an order that is the same whichever page is wanted.

    Whoever leaves some out counts pages in what remains, so that they neither repeat nor skip.
    """
    # Reranking and widening work on the hits of one call, so their calls have set sizes.
    # Otherwise a few spare hits cost less than a second search.
    spare = min((request.offset + request.k + 1) * 3 // 2, limits.K)
    offset, size = 0, request.window or (request.k if request.context else spare)
    while offset <= limits.K:
        yield from (hits := search(size, offset=offset))
        if len(hits) < (1 if request.context else size):
            return
        offset, size = offset + size, request.window or min(4 * size, limits.K)


def unrepeated_places(hits: Iterable[Hit]) -> Iterator[Hit]:
    """A document's opening can come twice: as a passage, and in the place of a title."""
    seen = set()
    for hit in hits:
        if (place := (hit.tenant, hit.id, hit.field, hit.item, hit.start)) not in seen:
            seen.add(place)
            yield hit


def unrepeated_texts(hits: Iterable[Hit], request: Request) -> Iterator[Hit]:
    """Leaves out a hit if a better one shows its text, under the same headings or around it."""
    seen = set()
    spans: dict[object, list[tuple[int, int]]] = {}
    for hit in hits if request.context else unrepeated_places(hits):
        shown = spans.setdefault((hit.tenant, hit.id, hit.field, hit.item), [])
        covered = any(start <= hit.start and hit.end <= end for start, end in shown)
        if not covered and (text := (hit.headings, hit.text.strip())) not in seen:
            seen.add(text)
            shown.append((hit.start, hit.end))
            yield hit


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
