"""What a segment holds. A row is a document's or a passage's number within its segment."""

from dataclasses import dataclass
from functools import cached_property, partial, reduce

import numpy as np
from xxhash import xxh3_64_intdigest

from semantic_retriever.documents import Ints, Mask
from semantic_retriever.ledger.rows import checksum
from semantic_retriever.segments.arrays import Array, Ragged, owners_of, starts_of
from semantic_retriever.segments.columns import Columns
from semantic_retriever.segments.postings import Postings, have_phrase
from semantic_retriever.segments.vectors import Vectors

#: A term with these bits flipped stands for the same word in a title.
IN_TITLE = 0x2F6B_5D3C
_IN_BOTH = partial(np.intersect1d, assume_unique=True)


@dataclass(frozen=True, eq=False)
class Keywords:
    """`tokens` has the low 32 bits of each passage's tokens, in their order.

    A title's terms count as its document's and as each passage's. They have the mark `IN_TITLE` in
    `tokens`, and in `documents` they come once more with that mark if the text lacks them.
    Where every document is one passage, `passages` and `documents` are the same object.
    """

    passages: Postings
    documents: Postings
    tokens: Ragged

    def passages_with_all(self, terms: list[int]) -> Array:
        postings = [self.passages.rows.values[span] for span in self.passages.find(terms)]
        return reduce(_IN_BOTH, sorted(postings, key=len))

    def passages_with(self, phrase: list[int]) -> Array:
        rows = self.passages_with_all(phrase)
        return rows[in_text_or_title(self.tokens, rows, phrase)] if len(phrase) > 1 else rows


def in_text_or_title(tokens: Ragged, rows: Array, phrase: list[int]) -> Mask:
    in_title = have_phrase(tokens, rows, [term ^ IN_TITLE for term in phrase])
    return in_title | have_phrase(tokens, rows, phrase)


@dataclass(frozen=True, eq=False)
class FieldData:
    """The passages of one field. Document n has the rows from `starts[n]` to `starts[n + 1]`.

    Each has a span of (item, start, end), its headings a line each, and a digest of its text.
    """

    starts: Ints
    owners: Array
    one_each: bool
    spans: Array
    headings: Ragged
    digests: Array
    keywords: Keywords | None
    dense: Vectors | None
    sparse: Postings | None

    def __len__(self) -> int:
        return len(self.owners)

    @cached_property
    def vectors(self) -> Vectors:
        """For a field that is known to be dense."""
        assert self.dense
        return self.dense

    @cached_property
    def words(self) -> Keywords:
        """For a field that is known to have an analyzer."""
        assert self.keywords
        return self.keywords

    def headings_of(self, row: int) -> tuple[str, ...]:
        return tuple(lines.decode().split("\n")) if (lines := self.headings[row]) else ()

    def spread(self, documents: Array) -> Array:
        """From a mask of documents to that of their passages."""
        return documents if self.one_each else documents.take(self.owners)


@dataclass(frozen=True, eq=False)
class Segment:
    """The documents with serials over `after`, up to `upto`, as they were at `version`.

    `edits` has the number of each one's latest edit, which changes only `columns`. `id_ranks` has
    the documents' places in the order of ids. `fields` is by path.
    """

    after: int
    upto: int
    version: int
    serials: Ints
    edits: Ints
    ids: Ragged
    id_ranks: Array
    id_hashes: Array
    columns: Columns
    fields: dict[str, FieldData]

    def __len__(self) -> int:
        return len(self.serials)

    @cached_property
    def token(self) -> object:
        """Names what is derived from this segment, without keeping its file mapped."""
        return object()

    @cached_property
    def checksum(self) -> int:
        return checksum(self.serials, self.edits)

    def rows_of(self, serials: Array | list[int]) -> Ints:
        """The rows of those of these serials that are here."""
        wanted = np.asarray(serials, np.int64)
        rows = self.serials.searchsorted(wanted)
        return rows[rows < self.serials.searchsorted(wanted, "right")]


def passage_layout(sizes: Array) -> tuple[Ints, Array, bool]:
    """The first three members of `FieldData`, from each document's number of passages."""
    return starts_of(sizes), owners_of(sizes), bool((sizes == 1).all())


def id_arrays(ids: list[bytes]) -> tuple[Ragged, Array, Array]:
    """The three members of `Segment` that come from the ids."""
    ranks = np.empty(len(ids), np.int32)
    ranks[sorted(range(len(ids)), key=ids.__getitem__)] = np.arange(len(ids))
    hashes = np.fromiter(map(xxh3_64_intdigest, ids), np.uint64, len(ids))
    return Ragged.of_bytes(ids), ranks, hashes
