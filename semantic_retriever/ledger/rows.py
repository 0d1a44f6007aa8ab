"""The ledger's rows as Python values."""

import struct
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import orjson
from pydantic_core import from_json, to_json
from xxhash import xxh3_64_intdigest

from semantic_retriever.documents import Ints, Json, Record, made
from semantic_retriever.errors import StorageError, brief

#: One passage: which of the field's strings it is in, where, and the bytes of its vector.
SPAN = np.dtype([(name, "<i4") for name in ("item", "start", "end", "vector_bytes")])
DAMAGE_ADVICE = "Restore the index from a backup."

_PACK_SPAN = struct.Struct("<4i").pack
_MIXER = np.uint64(0x9E3779B97F4A7C15)


class Tenant(NamedTuple):
    """`version` rises with each write. Tombstones up to `horizon` may have been removed.

    `size` counts the documents, and `checksum` is that of their serials and edits.
    """

    name: str
    key: int = 0
    version: int = 0
    horizon: int = 0
    size: int = 0
    checksum: int = 0


class DocumentRef(NamedTuple):
    """A stored document without its source. `origin` is the file that it was read from.

    `edit` is the number of its latest edit, or 0. `weight` counts that too, and `row_weight` not.
    """

    serial: int
    weight: int
    id: bytes
    origin: bytes | None = None
    whole: int | None = None
    revoked: bytes | None = None
    edit: int = 0
    row_weight: int = 0


class Edit(NamedTuple):
    """All that `update` has changed in a document since it was written.

    `metadata` lists names, and then has an object of all the keys that are at or under those names.
    """

    metadata: bytes
    revoked: bytes | None


class StoredDocument(NamedTuple):
    """`serial` rises within a tenant, and is never reused. `metadata` is that of its `Edit`."""

    serial: int
    id: bytes
    parent: bytes | None
    written: bytes
    attachment: bytes | None
    metadata: bytes | None

    def source(self) -> bytes:
        """Its JSON, with the edit applied."""
        return to_json(self.parsed()[1]) if self.metadata else self.written

    def parsed(self) -> tuple[str, Json, str | None, Any]:
        """Its id, source, parent and attachment."""
        _, name, parent, written, attachment, metadata = self
        try:
            if type(source := from_json(written)) is dict:
                if metadata:
                    lay_over(source, metadata)
                named = parent.decode() if parent else None
                return name.decode(), source, named, attachment and from_json(attachment)
        except (ValueError, TypeError, AttributeError):
            pass
        raise damaged(f"document {brief(name)} cannot be read")

    def anew(self, ref: DocumentRef) -> "NewDocument":
        """The same document, ready to be written again."""
        content = self.id, self.parent, self.source(), self.attachment
        return NewDocument(*content, replaces=ref, revoked=ref.revoked)

    def record(self, tenant: str | None = None) -> Record:
        name, source, parent, attachment = self.parsed()
        members = {
            "id": name,
            "source": source,
            "parent": parent,
            "attachment": attachment,
            "vector": None,
            "tenant": tenant,
            "whole": None,
            "loose": False,
        }
        return made(Record, members)


class Passages(NamedTuple):
    """One document's passages in one semantic field.

    `vectors` has float32 values for a dense model, and term vectors for a sparse one.
    """

    spans: bytes = b""
    vectors: bytes = b""

    @property
    def size(self) -> int:
        return len(self.spans) // SPAN.itemsize

    @property
    def checksum(self) -> int:
        return xxh3_64_intdigest(self.vectors, xxh3_64_intdigest(self.spans)) >> 1


class NewDocument(NamedTuple):
    """A document ready to be written, with its passages by field id.

    Without `passages` it has those of the version that it `replaces`.
    """

    id: bytes
    parent: bytes | None
    source: bytes
    attachment: bytes | None
    passages: dict[int, Passages] | None = None
    origin: bytes | None = None
    replaces: DocumentRef | None = None
    revoked: bytes | None = None
    whole: int | None = None

    @property
    def named_whole(self) -> int | None:
        """The hash of the whole that it names. A parent counts as one."""
        return self.whole or (id_hash(self.parent) if self.parent else None)


@lru_cache(maxsize=256)
def keys_under(names: tuple[str, ...], keys: tuple[str, ...]) -> tuple[str, ...]:
    """Those of the keys that are one of these names, or start with one and a dot."""
    return tuple([key for key in keys if key.partition(".")[0] in names])


def lay_over(source: Json, metadata: bytes) -> None:
    """Apply an edit's metadata. Doing so a second time changes nothing."""
    names, values = from_json(metadata)
    for key in keys_under(tuple(names), tuple(source)):
        if key not in values:
            del source[key]
    source.update(values)


def packed_spans(spans: Iterable[tuple[int, int, int]], vector_bytes: Iterable[int]) -> bytes:
    return b"".join(
        [_PACK_SPAN(*span, size) for span, size in zip(spans, vector_bytes, strict=False)]
    )


def checksum(serials: Ints | Sequence[int], edits: Ints | Sequence[int] | int = 0) -> int:
    """Tells sets of documents apart. Modulo 2**63, that of a union is the sum of its parts'."""
    mixed = np.asarray(serials, np.uint64) * _MIXER + np.asarray(edits, np.uint64)
    mixed ^= mixed >> np.uint64(29)
    return int((mixed * _MIXER).sum()) % 2**63


def checksum_of(refs: Sequence[DocumentRef]) -> int:
    return checksum([ref.serial for ref in refs], [ref.edit for ref in refs])


def id_hash(document_id: bytes) -> int:
    return xxh3_64_intdigest(document_id) >> 1


def listed(numbers: Any) -> str:
    """The parameter of `AMONG` and `EACH`."""
    return orjson.dumps(list(numbers)).decode()


def damaged(cause: str) -> StorageError:
    return StorageError(f"The ledger is damaged: {cause}. {DAMAGE_ADVICE}")
