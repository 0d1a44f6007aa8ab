"""An encoder object's vectors in an export, which let `ingest` restore it without the object.

The first line has each object's fingerprint. Each document has its passages as the ledger keeps
them, under a checksum that ties them to their text and their model.
"""

import json
from base64 import b64decode, b64encode
from contextlib import closing
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError
from xxhash import xxh3_64_hexdigest

from semantic_retriever import Record
from semantic_retriever.cli.lines import EMBEDDINGS_KEY, MODELS_KEY, MappingLine
from semantic_retriever.cli.options import Location, encoder_objects
from semantic_retriever.documents import Json, strings_at
from semantic_retriever.encoders.fingerprints import HOSTED_TOLERANCE, ModelFingerprint
from semantic_retriever.encoders.registry import Models
from semantic_retriever.errors import brief
from semantic_retriever.ingest.cataloguing import catalog_for
from semantic_retriever.ingest.encode import EncodedDocument
from semantic_retriever.ledger import Ledger
from semantic_retriever.ledger.rows import Passages
from semantic_retriever.schema.catalog import Catalog, IndexedField
from semantic_retriever.schema.mapping import parse_mapping

_FINGERPRINTS = TypeAdapter(dict[str, ModelFingerprint])


def object_fields(catalog: Catalog) -> list[IndexedField]:
    """The fields that an encoder object embeds."""
    fields = catalog.fields.values()
    return [field for field in fields if field.fingerprint and field.fingerprint.supplied]


def dump_models(catalog: Catalog) -> Any:
    return _FINGERPRINTS.dump_python(encoder_objects(catalog), mode="json")


def dump_embeddings(record: Record, encoded: EncodedDocument, catalog: Catalog) -> Json:
    return {
        field.path: {
            "spans": b64encode(encoded[field.id].spans).decode(),
            "vectors": b64encode(encoded[field.id].vectors).decode(),
            "checksum": _checksum(record, field, encoded[field.id], catalog.fingerprints),
        }
        for field in object_fields(catalog)
    }


def create_index(location: Location, header: MappingLine) -> None:
    """Make an export's index, which takes the fingerprints in place of the encoder objects."""
    mapping, settings = parse_mapping(header.body)
    exported = Catalog(mapping.written, settings, _models(header))
    catalog = catalog_for(mapping, exported, Models(None))
    folder = Path(location.folder).expanduser().resolve()
    folder.mkdir(parents=True, exist_ok=True)
    with closing(Ledger(folder, location.database_url)) as ledger:
        ledger.open(lambda: catalog)


class EmbeddingsReader:
    """Takes the vectors of an export for one index. Its methods raise ValueError."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog, self._exported = catalog, dict(catalog.fingerprints)

    def start(self, header: MappingLine) -> None:
        """The documents that follow were embedded by the header's models."""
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


def _models(header: MappingLine) -> dict[str, ModelFingerprint]:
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
