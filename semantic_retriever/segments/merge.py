"""Making one segment of several, from their arrays alone, without their deleted documents."""

from collections.abc import Iterator, Sequence
from itertools import chain, compress

import numpy as np

from semantic_retriever.documents import Mask
from semantic_retriever.segments.arrays import Array, Ragged, spanned, starts_of
from semantic_retriever.segments.columns import Columns
from semantic_retriever.segments.format import size_of
from semantic_retriever.segments.postings import Postings
from semantic_retriever.segments.segment import (
    FieldData,
    Keywords,
    Segment,
    id_arrays,
    passage_layout,
)
from semantic_retriever.segments.snapshot import Live
from semantic_retriever.segments.vectors import Quantized, Vectors

#: A merge holds its result in memory, so no segment grows beyond about this size.
LARGEST_BYTES = 256 * 2**20

#: Which rows of each input are kept. None keeps all.
_Kept = Sequence[Mask | None]


def merge_plan(chain: Sequence[Live], fan_in: int) -> Iterator[slice]:
    """Runs that cover the chain. Each run of several should become one segment.

    A segment joins those after it once the result would be `fan_in` times its size, so each
    document is rewritten a number of times that grows with the logarithm of its tenant's size.
    """
    sizes = [size_of(live.segment) * (1 - live.deleted_share) for live in chain]
    first = 0
    while first < len(chain):
        last, total = first + 1, sizes[first]
        while last < len(chain) and total + sizes[last] <= LARGEST_BYTES:
            last, total = last + 1, total + sizes[last]
        if total < fan_in * sizes[first]:
            last = first + 1
        yield slice(first, last)
        first = last


def merge(parts: Sequence[Live], version: int) -> Segment:
    """`parts` must follow each other, and say which documents exist at `version`."""
    segments, kept = [part.segment for part in parts], [part.alive for part in parts]
    ids = Ragged.joined(segment.ids.kept(alive) for segment, alive, _ in parts)
    return Segment(
        segments[0].after,
        segments[-1].upto,
        version,
        _joined([segment.serials for segment in segments], kept),
        _joined([segment.edits for segment in segments], kept),
        *id_arrays(ids.slice(0, len(ids))),
        _columns([segment.columns for segment in segments], kept, list(map(len, segments))),
        {path: _field([s.fields[path] for s in segments], kept) for path in segments[0].fields},
    )


def _field(fields: list[FieldData], documents: _Kept) -> FieldData:
    pairs = zip(fields, documents, strict=True)
    kept = [None if alive is None else field.spread(alive) for field, alive in pairs]
    keywords = [field.keywords for field in fields if field.keywords]
    dense = [field.dense for field in fields if field.dense]
    sparse = [field.sparse for field in fields if field.sparse]
    return FieldData(
        *passage_layout(_joined([np.diff(field.starts) for field in fields], documents)),
        _joined([field.spans for field in fields], kept),
        Ragged.joined(map(Ragged.kept, [field.headings for field in fields], kept)),
        _joined([field.digests for field in fields], kept),
        _keywords(keywords, kept, documents) if keywords else None,
        _vectors(dense, kept) if dense else None,
        _postings(sparse, kept) if sparse else None,
    )


def _keywords(parts: list[Keywords], passages: _Kept, documents: _Kept) -> Keywords:
    by_passage = _postings([part.passages for part in parts], passages)
    same = all(part.passages is part.documents for part in parts)
    return Keywords(
        by_passage,
        by_passage if same else _postings([part.documents for part in parts], documents),
        Ragged.joined(map(Ragged.kept, [part.tokens for part in parts], passages)),
    )


def _vectors(parts: list[Vectors], kept: _Kept) -> Vectors:
    quantized = Quantized(
        _joined([part.quantized.codes for part in parts], kept),
        _joined([part.quantized.steps for part in parts], kept),
        max(part.quantized.error for part in parts),
    )
    matrix = _joined([part.matrix for part in parts], kept)
    norms = _joined([part.norms for part in parts], kept)
    return Vectors(matrix, norms, _joined([part.checksums for part in parts], kept), quantized)


def _postings(parts: list[Postings], kept: _Kept) -> Postings:
    terms, numbers = np.unique(np.concatenate([part.terms for part in parts]), return_inverse=True)
    sizes = [len(part.lengths) for part in parts]
    rows, used, order = _inverted([part.rows for part in parts], numbers, len(terms), kept, sizes)
    weights = np.concatenate([part.weights for part in parts]).take(order)
    return Postings.of(terms[used], rows, weights, _joined([part.lengths for part in parts], kept))


def _columns(parts: list[Columns], kept: _Kept, sizes: list[int]) -> Columns:
    given = list(chain.from_iterable(part.names.slice(0, len(part.names)) for part in parts))
    names = list(dict.fromkeys(sorted(given)))
    number_of = dict(zip(names, range(len(names)), strict=True))
    numbers = np.fromiter(map(number_of.__getitem__, given), np.int64, len(given))
    rows, used, _ = _inverted([part.rows for part in parts], numbers, len(names), kept, sizes)
    return Columns(Ragged.of_bytes(list(compress(names, used.tolist()))), rows)


def _inverted(
    parts: list[Ragged], numbers: Array, key_count: int, kept: _Kept, sizes: list[int]
) -> tuple[Ragged, Mask, Array]:
    """Merge the rows of keys. `numbers` has the merged number of each part's keys, end to end.

    Returns the rows of the keys that keep any, which keys those are, and where each row came from.
    """
    alive = _joined(
        [np.ones(n, bool) if k is None else k for k, n in zip(kept, sizes, strict=True)]
    )
    offsets = starts_of(np.array(sizes)).tolist()
    runs = Ragged.joined(
        Ragged(part.values + np.int32(offset), part.starts)
        for part, offset in zip(parts, offsets, strict=False)
    )
    by_key = numbers.argsort(kind="stable")
    order, run_sizes = spanned(runs.starts, by_key)
    rows = runs.values.take(order)
    starts = starts_of(np.bincount(numbers[by_key], run_sizes, key_count).astype(np.int64))
    if not alive.all():
        surviving = alive.take(rows)
        order, starts = order[surviving], starts_of(surviving)[starts]
        rows = (alive.cumsum(dtype=np.int32) - 1).take(rows[surviving])
    used = starts[1:] > starts[:-1]
    return Ragged(rows, starts_of(np.diff(starts)[used])), used, order


def _joined(arrays: list[Array], kept: _Kept = ()) -> Array:
    pairs = zip(arrays, kept or [None] * len(arrays), strict=True)
    return np.concatenate([array if alive is None else array[alive] for array, alive in pairs])
