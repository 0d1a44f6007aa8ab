"""The `import-chroma` command."""

from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from semantic_retriever.chroma.foreign import ForeignCollection, Row, foreign_collection
from semantic_retriever.cli.chroma_rows import embedded_text, record_of
from semantic_retriever.cli.lines import Entry
from semantic_retriever.cli.options import CommandError, Location, model_id, open_or_create
from semantic_retriever.cli.storing import BATCH, Storing
from semantic_retriever.cli.terminal import note
from semantic_retriever.documents import Floats
from semantic_retriever.encoders.model import Model
from semantic_retriever.encoders.registry import Models
from semantic_retriever.errors import brief
from semantic_retriever.schema.fields import EXTERNAL

_SAMPLES = 8
#: Well above the noise between devices, and below the effect of a missing prefix.
_TOLERANCE = 0.05


class _StoredVectors:
    """The model as the index sees it during the import: it answers with the source's vectors."""

    def __init__(self, model: Model) -> None:
        self._encoder = model.encoder
        self._vectors: OrderedDict[str, Floats] = OrderedDict()
        self.space_type = model.fingerprint.space

    def offer(self, row: Row) -> None:
        self._vectors[row.text] = row.vector
        self._vectors.move_to_end(row.text)
        if len(self._vectors) > BATCH:  # No more are read before they are stored.
            self._vectors.popitem(last=False)

    def embed_documents(self, texts: list[str]) -> Any:
        if all(text in self._vectors for text in texts):
            return [self._vectors[text] for text in texts]
        return self._encoder.embed_documents(texts)  # The index's own test of the model.

    def embed_query(self, text: str) -> Any:
        return self._encoder.embed_query(text)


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
        served = None
        if name != EXTERNAL:
            maker = Models(None).examined(name)
            _require_maker(maker, name, foreign)
            served, declared["chunking"] = _StoredVectors(maker), False
        # Made with the real model, so that the index later loads it by name.
        open_or_create(location, {"properties": {field: declared}}).close()
        with open_or_create(location, None, {name: served} if served else None) as index:
            entries = _entries(foreign, field, served)
            Storing(index, tenant).run(entries, quiet=quiet, total=foreign.size)
    if served is None:
        note("The vectors are external: searching by meaning takes your own query vectors.")


def _entries(
    collection: ForeignCollection, field: str, served: _StoredVectors | None
) -> Iterator[Entry]:
    for row in collection.rows():
        record = record_of(row, field)
        if served:
            served.offer(row)
        else:
            record = replace(record, vector=row.vector)
        yield Entry(f"record {brief(row.id)}", record)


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
        if not any(_alike(one, row.vector, model) for one in made):
            raise CommandError(
                f"{brief(name)} does not give the vector of record {brief(row.id)}: it is another "
                f"model, or it was run with another prefix. {advice}"
            )


def _alike(made: Any, stored: Floats, model: Model) -> bool:
    if model.fingerprint.space == "cosinesimil":
        made = made * (np.linalg.norm(stored) / np.linalg.norm(made))
    return bool(np.linalg.norm(made - stored) < _TOLERANCE * np.linalg.norm(stored))
