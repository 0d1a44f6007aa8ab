"""An index as JSON Lines, and what `ingest` needs to read that back without its encoder objects.

The first line has each object's fingerprint. Each document has its passages as the ledger keeps
them, under a checksum that ties them to their text and their model.
"""

import json
import logging
import os
import re
import shutil
import tempfile
from base64 import b64decode, b64encode
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from itertools import chain
from operator import attrgetter
from pathlib import Path
from typing import Any, TextIO
from uuid import uuid4

from pydantic import TypeAdapter, ValidationError
from xxhash import xxh3_64_hexdigest

from semantic_retriever.access import ALL_ROLES, Access
from semantic_retriever.documents import ROLES_KEY, Json, Record, strings_at
from semantic_retriever.encoders.fingerprints import HOSTED_TOLERANCE, ModelFingerprint
from semantic_retriever.encoders.registry import Models
from semantic_retriever.engine import Engine
from semantic_retriever.errors import MappingError, StorageError, brief
from semantic_retriever.files.lines import (
    COUNT_KEY,
    EMBEDDINGS_KEY,
    MAPPING_KEY,
    MODELS_KEY,
    PART,
    REVOKED_KEY,
    WHOLE_KEY,
    ExportHeader,
    line_of,
)
from semantic_retriever.files.messages import counted
from semantic_retriever.ingest.cataloguing import catalog_for
from semantic_retriever.ingest.encode import EncodedDocument
from semantic_retriever.ledger import Ledger, Reader
from semantic_retriever.ledger.reader import pages
from semantic_retriever.ledger.rows import DocumentRef, Passages, id_hash
from semantic_retriever.schema.catalog import Catalog, IndexedField
from semantic_retriever.schema.changes import require_same
from semantic_retriever.schema.mapping import parse_mapping
from semantic_retriever.schema.validation import misspelt_access_keys
from semantic_retriever.search.listing import visible
from semantic_retriever.text.unicode import json_line

_log = logging.getLogger(__name__)

#: A record, its passages by field id, and its ref.
_Exported = tuple[Record, dict[int, Passages], DocumentRef]
_FINGERPRINTS = TypeAdapter(dict[str, ModelFingerprint])
_INDEX_FILES = re.compile(r"ledger\.sqlite.*|segments|chroma(\.\w+)?(?<!\.jsonl)", re.IGNORECASE)


def export(engine: Engine, body: Json, tenants: list[str], file: TextIO) -> int:
    """The first line has the number of documents, by which a copy that was cut short is known."""
    catalog, count, misspelt = engine.ledger.catalog(), 0, Counter[str]()
    fields = [f for f in catalog.fields.values() if f.fingerprint and f.fingerprint.supplied]
    with tempfile.TemporaryFile("w+", encoding="utf-8") as lines:
        for tenant in tenants:
            for record, passages, ref in _exported(engine, tenant, fields):
                vectors = {f.path: _dumped(record, f, passages[f.id], catalog) for f in fields}
                extras = {
                    EMBEDDINGS_KEY: vectors or None,
                    REVOKED_KEY: ref.revoked and json.loads(ref.revoked),
                    WHOLE_KEY: _whole_hash(record, ref),
                }
                print(json_line(line_of(record, tenant, **extras)), file=lines)
                misspelt.update({*dict(misspelt_access_keys(record.source, catalog, scoped=True))})
                count += 1
        objects = {name: own for name, own in catalog.fingerprints_in_use.items() if own.supplied}
        models = {MODELS_KEY: _FINGERPRINTS.dump_python(objects, mode="json")} if objects else {}
        print(json_line({MAPPING_KEY: body, **models, COUNT_KEY: count}), file=file)
        lines.seek(0)
        shutil.copyfileobj(lines, file)
    for path, holders in misspelt.items():  # Earlier versions stored such keys.
        _log.warning(
            f"ingest will refuse {counted(holders, 'document')} for the key {brief(path)}, which "
            "restricts nothing. Edit the export first. To restrict them, make it a top-level "
            f"{ROLES_KEY!r}. To keep them open, rename the key, or add {json_line(path)}: "
            '{"type": "keyword"} to the properties on the first line.'
        )
    return count


def _exported(engine: Engine, tenant: str, fields: list[IndexedField]) -> Iterator[_Exported]:
    """All of a tenant's documents in the order of their ids."""

    def choose(reader: Reader) -> list[DocumentRef]:
        refs = chain.from_iterable(reader.pages_after(reader.tenant(tenant).key, 0))
        return sorted(refs, key=attrgetter("id"))

    def read(ids: list[bytes], reader: Reader) -> list[_Exported]:
        key, operator = reader.tenant(tenant).key, Access(tenant, ALL_ROLES, with_expired=True)
        if any(field.id not in reader.catalog.field_ids.values() for field in fields):
            raise MappingError("A field was given another model meanwhile. Start again.")
        refs = reader.refs_by_id(key, ids)
        records = visible(reader, operator, key, reader.load(key, refs))
        stored = {field.id: reader.passages(key, field.id, refs) for field in fields}
        return [
            (records[ref.id], {field: passages[at] for field, passages in stored.items()}, ref)
            for at, ref in enumerate(refs)
        ]

    for page in pages(engine.ledger.read(choose)):
        yield from engine.ledger.read(partial(read, [ref.id for ref in page]))


@contextmanager
def replacing(path: Path, index_folder: Path) -> Iterator[TextIO]:
    """A file that takes the place of `path` only once it is whole."""
    if path.exists() and not path.is_file():  # A pipe or a device cannot be replaced.
        with path.open("w", encoding="utf-8") as file:
            yield file
        return
    path = path.resolve()
    if any(
        at.parent == index_folder and _INDEX_FILES.fullmatch(at.name)
        for at in (path, *path.parents)
    ):
        raise StorageError(f"{path} belongs to the index. Export to another file.")
    unfinished = path.with_name(f".unfinished-export-{uuid4().hex}")
    try:
        with unfinished.open("x", encoding="utf-8") as file:
            if path.exists():
                shutil.copymode(path, unfinished)
            yield file
            file.flush()
            os.fsync(file.fileno())
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)


def create_index(folder: str, database_url: str | None, header: ExportHeader) -> None:
    """Make an export's index, which takes the fingerprints in place of the encoder objects."""
    mapping, settings = parse_mapping(header.mapping)
    exported = Catalog(mapping.written, settings, _models(header))
    catalog = catalog_for(mapping, exported, Models(None))
    (path := Path(folder).expanduser().resolve()).mkdir(parents=True, exist_ok=True)
    with closing(Ledger(path, database_url)) as ledger:
        ledger.open(lambda: catalog)


class ExportedVectors:
    """Takes the vectors of an export for one index. Its methods raise ValueError."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog, self._exported = catalog, dict(catalog.fingerprints)

    def start(self, header: ExportHeader) -> None:
        """The documents that follow were embedded by the header's models."""
        require_same(self._catalog.mapping, parse_mapping(header.mapping)[0])
        for name, exported in _models(header).items():
            own = self._catalog.fingerprints.get(name)
            if not (own and own.same_model(exported, HOSTED_TOLERANCE)):
                raise ValueError(f"the export's model {brief(name)} is not that of this index")
            self._exported[name] = exported

    def passages(self, record: Record, embeddings: Any) -> EncodedDocument:
        encoded = {}
        try:
            for path, given in embeddings.items():
                field = self._catalog.fields[path]
                passages = Passages(b64decode(given["spans"]), b64decode(given["vectors"]))
                if given["checksum"] != _checksum(record, field, passages, self._exported):
                    raise ValueError
                encoded[field.id] = passages
        except (ValueError, TypeError, KeyError, AttributeError):
            raise ValueError(
                f"{EMBEDDINGS_KEY!r} is not what this index's model made of this text. Restore "
                "the export unchanged, or have the text embedded again with --model"
            ) from None
        return encoded


def _whole_hash(record: Record, ref: DocumentRef) -> str | None:
    """Needed where the id and the parent do not tell whose roles the next version takes over."""
    told = [id_hash(name.encode()) for name in (PART.sub("", record.id), record.parent) if name]
    return None if ref.whole in (None, *told) else f"{ref.whole:#018x}"


def _dumped(record: Record, field: IndexedField, passages: Passages, catalog: Catalog) -> Json:
    return {
        "spans": b64encode(passages.spans).decode(),
        "vectors": b64encode(passages.vectors).decode(),
        "checksum": _checksum(record, field, passages, catalog.fingerprints),
    }


def _models(header: ExportHeader) -> dict[str, ModelFingerprint]:
    try:
        return _FINGERPRINTS.validate_python(header.models or {})
    except ValidationError:
        raise ValueError(f"{MODELS_KEY!r} is not as export wrote it") from None


def _checksum(
    record: Record, field: IndexedField, passages: Passages, models: dict[str, ModelFingerprint]
) -> str:
    token = field.semantic and models[field.semantic.model_id].token
    texts = strings_at(record.source, field.source_path)
    return xxh3_64_hexdigest(json.dumps([token, texts, passages.checksum]).encode())
