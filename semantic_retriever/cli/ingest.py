"""The `ingest` command."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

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
        elif given is None and stored is None:
            mapping = default
    except StopIteration:
        raise CommandError(f"{', '.join(sources)}: there are no documents.") from None
    except CommandError as error:
        raise CommandError(f"{error} Nothing was stored.") from None
    with open_or_create(location, mapping) as index:
        reader.layout = Layout(index.mapping, field, id_field)
        entries = _entries(chain([first], items), index.mapping if given is None else None)
        storing = Storing(index, Placing(tenant, roles, prefix, replace))
        storing.run(entries, quiet=quiet)
        if prune:
            storing.prune(sources, reader.left_out)
        storing.finish()


def _one_field(field: str | None, model: str) -> Json:
    return {"properties": {field or "text": {"type": "semantic", "model_id": model}}}


def _stored_mapping(location: Location, given: Any) -> Json | None:
    if not exists(location):
        return None
    with open_or_create(location, given) as index:
        return index.mapping


def _entries(items: Iterable[Item], mapping: Json | None) -> Iterator[Entry]:
    """An export's mapping must agree with `mapping`, which is None if an option overrules it."""
    for item in items:
        if isinstance(item, Entry):
            yield item
        elif mapping is not None:
            with located(item.place):
                require_same(parse_mapping(mapping)[0], parse_mapping(item.body)[0])
