"""The two ways to find a dense leg's best passages."""

import numpy as np

from semantic_retriever.chroma.client import QUOTA
from semantic_retriever.chroma.mirror import Mirror
from semantic_retriever.chroma.where import chroma_where
from semantic_retriever.documents import Floats, Ints, Mask
from semantic_retriever.schema.catalog import IndexedField
from semantic_retriever.search.leg import SearchContext
from semantic_retriever.search.similarity import Similarity
from semantic_retriever.segments.vectors import GATHER_SHARE, Vectors, pick
from semantic_retriever.segments.view import View

#: From this many values on, a scan waits for memory, so reading a quarter of the bytes pays.
_MANY_VALUES = 1_000_000
#: Up to this many vectors are read from the ledger sooner than Chroma evaluates a `where`.
_FEW_ROWS = 5000
#: From here on, matches are common enough to try the graph with no `where`, which is far faster.
_MANY_ROWS = 10_000


def prefers_chroma(view: View, layer: IndexedField, rows: Mask) -> bool:
    """What `auto` chooses. A large graph can beat a scan, but misses some neighbours."""
    return not view.vectors_fit(layer) and int(np.count_nonzero(rows)) > _FEW_ROWS


def scan(
    view: View,
    layer: IndexedField,
    similarity: Similarity,
    rows: Mask,
    least: float | None,
    *,
    keep: bool,
) -> tuple[Ints, Floats]:
    """The exact plan: score every one of `rows` whose cosine is `least` or more.

    With `keep`, cold segments are loaded whole for later searches, however few rows they give.
    """
    found: list[Ints] = [np.zeros(0, np.int64)]
    dots: list[Floats] = [np.zeros(0, np.float32)]
    norms: list[Floats] = [np.zeros(0, np.float32)]
    for segment, part in zip(view.roster.segments, view.layout(layer).slices, strict=True):
        chosen = np.flatnonzero(rows[part])
        if not len(chosen):
            continue
        found.append(chosen + part.start)
        few = len(chosen) < GATHER_SHARE * (part.stop - part.start)
        if few and not (keep or view.hot_vectors(segment, layer)):
            vectors = Vectors.of(view.vectors_at(layer, found[-1]))
            chosen = np.arange(len(chosen))
        else:
            vectors = view.vectors(segment, layer)
        dots.append(vectors.dots(similarity.vector, chosen))
        norms.append(pick(vectors.norms, chosen))
    all_rows, all_dots, all_norms = (
        np.concatenate(found),
        np.concatenate(dots),
        np.concatenate(norms),
    )
    scores = similarity.scores(all_dots, all_norms)
    if not least:
        return all_rows, scores
    kept = similarity.cosines(all_dots, all_norms) >= least - 1e-5
    return all_rows[kept], scores[kept]


def worth_rounding(similarity: Similarity, rows: Mask) -> bool:
    return int(np.count_nonzero(rows)) * len(similarity.vector) >= _MANY_VALUES


def ceilings(
    view: View, layer: IndexedField, similarity: Similarity, rows: Mask
) -> tuple[Ints, Floats]:
    """The exact plan's first pass over many rows: for each, a score that it cannot exceed."""
    scores = []
    for segment, part in zip(view.roster.segments, view.layout(layer).slices, strict=True):
        if len(chosen := np.flatnonzero(rows[part])):
            rounded = view.rounded(segment, layer)
            dots = rounded.ceilings(similarity.vector, chosen)
            scores.append(similarity.scores(dots, pick(rounded.norms, chosen)))
    return np.flatnonzero(rows), np.concatenate(scores)


def shortlist(
    mirror: Mirror,
    ground: SearchContext,
    layer: IndexedField,
    vector: Floats,
    rows: Mask,
    depth: int,
) -> Mask | None:
    """The Chroma plan: of `rows`, those that Chroma puts forward and those it has not applied.

    None if Chroma cannot be asked, or if its answer stays short.
    """
    view, need = ground.view, ground.request.fetch
    layout, roster = view.layout(layer), view.roster
    where = chroma_where(view.tenant.key, ground.filter)
    per_item = 1 if layout.one_each or not ground.by_document else 3
    attempts = [(count, where) for count in sorted({min(QUOTA, 2 * depth * per_item + 20), QUOTA})]
    if np.count_nonzero(rows) >= max(_MANY_ROWS, layout.size // 20):
        attempts.insert(0, (QUOTA, {}))
    for count, condition in attempts if need <= QUOTA else ():
        answer = mirror.nearest(layer, view.tenant, vector, count, condition or None)
        if answer is None:
            return None
        positions, here = roster.locate([serial for serial, _ in answer.found])
        ordinals = np.array([ordinal for _, ordinal in answer.found], np.int64)
        listed = np.zeros_like(rows)
        listed[(layout.first_rows(positions) + ordinals)[here]] = True
        listed &= rows
        found = np.flatnonzero(listed)
        items = len(np.unique(layout.owners(found))) if ground.by_document else len(found)
        unsure = roster.serials > answer.applied
        positions, here = roster.locate(answer.deleted_since)
        unsure[positions[here]] = True
        listed |= layout.spread(unsure) & rows
        # With no `where`, too few matches mean that the graph was not searched deep enough.
        if items >= (need if condition else depth) or np.array_equal(listed, rows):
            return listed
        if answer.exhausted:
            break
    return None
