"""The ledger's rows as Python values."""

from typing import NamedTuple

import numpy as np
from pydantic_core import from_json

from semantic_retriever.documents import Floats, Record
from semantic_retriever.text.bags import ENTRY, TermVector

#: One passage: which of the field's strings it is in, where, and its bytes in the two blobs.
SPAN = np.dtype([(name, "<i4") for name in ("item", "start", "end", "terms", "vectors")])


class Tenant(NamedTuple):
    """`version` rises with each write. Tombstones up to `horizon` may have been pruned."""

    key: int
    name: str
    version: int
    horizon: int


class StoredDocument(NamedTuple):
    """`serial` names one version of a document. It rises within a tenant and is never reused."""

    serial: int
    id: bytes
    parent: bytes | None
    source: bytes
    attachment: bytes | None

    def record(self) -> Record:
        return Record(
            self.id.decode(),
            from_json(self.source),
            None if self.parent is None else self.parent.decode(),
            None if self.attachment is None else from_json(self.attachment),
        )


class Passages(NamedTuple):
    """One document's passages in one layer.

    `terms` has a bag per passage. `whole_terms` is the whole field's, if there are several.
    `vectors` has float32 values for a dense model, and bags for a sparse one.
    """

    size: int
    spans: bytes
    terms: bytes
    whole_terms: bytes | None
    vectors: bytes

    def span(self, ordinal: int) -> tuple[int, int, int]:
        item, start, end, _, _ = np.frombuffer(self.spans, SPAN)[ordinal].tolist()
        return item, start, end

    def matrix(self) -> Floats:
        return np.frombuffer(self.vectors, "<f4").reshape(self.size, -1)

    def pieces(self, blob: str) -> list[bytes]:
        """Each passage's share of `terms` or `vectors`."""
        data, ends = getattr(self, blob), np.frombuffer(self.spans, SPAN)[blob].cumsum().tolist()
        return [data[start:end] for start, end in zip([0, *ends], ends, strict=False)]

    def bags(self, blob: str) -> list[TermVector]:
        return [np.frombuffer(piece, ENTRY) for piece in self.pieces(blob)]


class NewDocument(NamedTuple):
    """A document ready to be written. `digests` let later writes find its embeddings."""

    id: bytes
    parent: bytes | None
    source: bytes
    attachment: bytes | None
    passages: dict[int, Passages]
    digests: set[int]


class Tombstone(NamedTuple):
    serial: int
    size: int


class Cursor(NamedTuple):
    """A Chroma collection has a tenant's serials up to `added`, and deletes up to `removed`."""

    added: int = 0
    removed: int = 0
