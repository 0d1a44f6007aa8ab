"""Which passages of a layer belong to which documents."""

from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np

from semantic_retriever.documents import Floats, Ints, Mask
from semantic_retriever.segments.roster import Segment


class Layout:
    """Passages are addressed by row: their place among the layer's passages, in document order.

    Where every document has one passage, rows are positions and nothing need be computed.
    """

    def __init__(self, segments: list[Segment], layer_id: int) -> None:
        self._segments = segments
        self._layer_id = layer_id
        offsets = list(accumulate((s.passages[layer_id] for s in segments), initial=0))
        self.slices = [slice(start, end) for start, end in pairwise(offsets)]
        self.size = offsets[-1]
        self.one_each = all(layer_id in segment.one_each for segment in segments)
        self.nbytes = 0 if self.one_each else 16 * sum(map(len, segments)) + 8 * self.size

    @cached_property
    def _sizes(self) -> Ints:
        return np.concatenate([segment.sizes[self._layer_id] for segment in self._segments])

    @cached_property
    def _starts(self) -> Ints:
        starts: Ints = self._sizes.cumsum() - self._sizes
        return starts

    @cached_property
    def _owners(self) -> Ints:
        return np.repeat(np.arange(len(self._sizes)), self._sizes)

    def spread(self, documents: Mask) -> Mask:
        return documents if self.one_each else documents[self._owners]

    def owners(self, rows: Ints) -> Ints:
        return rows if self.one_each else self._owners[rows]

    def ordinals(self, rows: Ints) -> Ints:
        return np.zeros_like(rows) if self.one_each else rows - self._starts[self._owners[rows]]

    def first_rows(self, positions: Ints) -> Ints:
        return positions if self.one_each else self._starts[positions]

    def rows(self, positions: Ints) -> Ints:
        """All the rows of these documents, in their order."""
        if self.one_each:
            return positions
        sizes = self._sizes[positions]
        shifts = self._starts[positions] - (sizes.cumsum() - sizes)
        rows: Ints = np.repeat(shifts, sizes) + np.arange(sizes.sum())
        return rows

    def best(self, rows: Ints, scores: Floats) -> tuple[Ints, Floats]:
        """The documents of these ascending rows, each with its best score."""
        if self.one_each or not len(rows):
            return rows, scores
        owners = self._owners[rows]
        firsts = np.flatnonzero(np.diff(owners, prepend=-1))
        return owners[firsts], np.maximum.reduceat(scores, firsts)
