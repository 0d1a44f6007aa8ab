"""The `ingest` command."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from semantic_retriever.cli.embeddings import EmbeddingsReader, create_index
from semantic_retriever.cli.files import find_files
from semantic_retriever.cli.layout import Layout
from semantic_retriever.cli.lines import Entry, MappingLine
from semantic_retriever.cli.options import (
    CommandError,
    Location,
    exists,
    located,
    model_id,
    open_or_create,
    parsed_json,
)
from semantic_retriever.cli.reading import Item, Reader
from semantic_retriever.cli.storing import Placing, Storing
from semantic_retriever.documents import Json
from semantic_retriever.schema.catalog import Catalog
from semantic_retriever.schema.changes import require_same
from semantic_retriever.schema.mapping import DEFAULT_MODEL, parse_mapping


def ingest(
    location: Location,
    *,
    sources: Sequence[str],
    mapping_file: Path | None,
    model: str | None,
    id_field: str | None,
    field: str | None,
    tenant: str | None,
    roles: Sequence[str],
    prefix: str,
    replace: bool,
    prune: bool,
    quiet: bool,
) -> None:
    """Store the documents in files and folders, making the index if there is none.

    Reads text and Markdown with front matter, JSON Lines, JSON, CSV and TSV, and
    with the extra `files`, PDF, DOCX, HTML and XLSX. Stdin takes JSON Lines.
    A document that equals the stored one is skipped, and one that names no roles
    keeps those of the stored one.

    Example:
      semantic-retriever ingest ./helpdesk articles.jsonl manuals/ --tenant acme
    """
    if prune and "-" in sources:
        raise CommandError("--prune goes by the files that documents came from, and stdin is none.")
    given = None
    if model is not None:
        given = _one_field(field, model_id(model))
    elif mapping_file is not None:
        given = parsed_json(mapping_file.read_bytes(), str(mapping_file))
    stored = _stored_mapping(location, given)
    default = _one_field(field, DEFAULT_MODEL)
    reader = Reader(Layout(stored or given or default, field, id_field))
    # Reading starts before the index is made: a wrong path then leaves nothing behind.
    try:
        items = reader.read([file for source in sources for file in find_files(source)])
        first = next(items)
        mapping = given
        if given is None and isinstance(first, MappingLine):
            with located(first.place):
                parse_mapping(mapping := first.body)
                if first.models and stored is None:
                    create_index(location, first)
        elif given is None and stored is None:
            mapping = default
    except StopIteration:
        raise CommandError(f"{', '.join(sources)}: there are no documents.") from None
    except CommandError as error:
        raise CommandError(f"{error} Nothing was stored.") from None
    with open_or_create(location, mapping) as index:
        reader.layout = Layout(index.mapping, field, id_field)
        items = chain([first], items)
        if given is None:
            entries = _as_exported(items, index._engine.ledger.catalog())
        else:  # The option overrules an export's mapping, and with it the export's vectors.
            entries = (item for item in items if isinstance(item, Entry))
        storing = Storing(index, Placing(tenant, roles, prefix, replace))
        storing.run(entries, quiet=quiet)
        if prune:
            storing.prune(sources)
        storing.finish()


def _one_field(field: str | None, model: str) -> Json:
    return {"properties": {field or "text": {"type": "semantic", "model_id": model}}}


def _stored_mapping(location: Location, given: Any) -> Json | None:
    if not exists(location):
        return None
    with open_or_create(location, given) as index:
        return index.mapping


def _as_exported(items: Iterable[Item], catalog: Catalog) -> Iterator[Entry]:
    """The entries with their exported vectors. An export's mapping must agree with the index's."""
    embeddings = EmbeddingsReader(catalog)
    for item in items:
        with located(item.place):
            if isinstance(item, MappingLine):
                require_same(catalog.mapping, parse_mapping(item.body)[0])
                embeddings.start(item)
                continue
            if item.embeddings is not None:
                item = item._replace(passages=embeddings.passages(item.record, item.embeddings))
        yield item
