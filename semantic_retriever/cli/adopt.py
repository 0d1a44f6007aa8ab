"""The `import-chroma` command."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from semantic_retriever.chroma.foreign import ForeignCollection, foreign_collection
from semantic_retriever.cli.chroma_rows import embedded_text, record_of
from semantic_retriever.cli.lines import Entry
from semantic_retriever.cli.options import CommandError, Location, model_id, open_or_create
from semantic_retriever.cli.storing import Placing, Storing
from semantic_retriever.cli.terminal import note
from semantic_retriever.documents import Floats
from semantic_retriever.encoders.model import Model
from semantic_retriever.encoders.registry import Models
from semantic_retriever.errors import brief
from semantic_retriever.schema.catalog import IndexedField
from semantic_retriever.schema.fields import EXTERNAL
from semantic_retriever.schema.validation import OwnVectors

_SAMPLES = 8
#: Well above the noise between devices, and below the effect of a missing prefix.
_TOLERANCE = 0.05


def import_chroma(
    location: Location,
    *,
    source: str,
    collection: str | None,
    model: str | None,
    field: str,
    tenant: str | None,
    quiet: bool,
) -> None:
    """Adopt a langchain-chroma or LlamaIndex collection with its vectors.

    The source is not changed. Stop the programs that write to it first.

    Example:
      semantic-retriever import-chroma ./helpdesk ./chroma_db --collection articles
    """
    name = EXTERNAL if model is None else model_id(model)
    with foreign_collection(source, collection) as foreign:
        if not foreign.size:
            raise CommandError("The collection is empty.")
        declared: dict[str, Any] = {"type": "semantic", "model_id": name}
        if name != EXTERNAL:
            _require_maker(Models(None).examined(name), name, foreign)
            declared["chunking"] = False
        with open_or_create(location, {"properties": {field: declared}}) as index:
            entries = _entries(foreign, index._engine.ledger.latest_catalog.fields[field])
            storing = Storing(index, Placing(tenant))
            storing.run(entries, quiet=quiet, total=foreign.size)
            storing.finish()
    if name == EXTERNAL:
        note("The vectors are external: searching by meaning takes your own query vectors.")


def _entries(collection: ForeignCollection, field: IndexedField) -> Iterator[Entry]:
    for row in collection.rows():
        vector: Any = row.vector if field.external else OwnVectors({field.id: row.vector})
        yield Entry(f"record {brief(row.id)}", replace(record_of(row, field.path), vector=vector))


def _require_maker(model: Model, name: str, collection: ForeignCollection) -> None:
    """Refuse a model whose queries would be compared with another's vectors."""
    offsets = sorted({collection.size * at // _SAMPLES for at in range(_SAMPLES)})
    rows = [row for offset in offsets for row in collection.page(offset, 1) if row.text.strip()]
    advice = "Name the model that made them, or leave --model out to import them as external."
    if not rows:
        raise CommandError(f"There is no text to check the vectors with. {advice}")
    for row in rows:
        if len(row.vector) != model.fingerprint.dimension:
            raise CommandError(
                f"The vectors have {len(row.vector)} dimensions, "
                f"and {brief(name)} is {model.fingerprint.shape}. {advice}"
            )
        made = model.encoder.embed_documents(list({row.text, embedded_text(row)}))
        if not any(_alike(vector, row.vector, model) for vector in made):
            raise CommandError(
                f"{brief(name)} does not give the vector of record {brief(row.id)}: it is another "
                f"model, or it was run with another prefix. {advice}"
            )


def _alike(made: Any, stored: Floats, model: Model) -> bool:
    if model.fingerprint.space == "cosinesimil":
        made = made * (np.linalg.norm(stored) / np.linalg.norm(made))
    return bool(np.linalg.norm(made - stored) < _TOLERANCE * np.linalg.norm(stored))
