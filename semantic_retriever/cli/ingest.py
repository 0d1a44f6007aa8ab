"""The `ingest` command."""

from argparse import Namespace
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

from semantic_retriever import Record
from semantic_retriever.adapters.tool import text_fields
from semantic_retriever.cli.files import Line, TextFile, read
from semantic_retriever.cli.lines import MAPPING_KEY, Entry, entry_of
from semantic_retriever.cli.options import (
    CommandError,
    exists,
    model_id,
    open_or_create,
    parsed_json,
)
from semantic_retriever.cli.storing import Storing
from semantic_retriever.documents import Json
from semantic_retriever.errors import brief
from semantic_retriever.schema.changes import require_same
from semantic_retriever.schema.mapping import DEFAULT_MAPPING, parse_mapping


def ingest(args: Namespace) -> None:
    mapping = _given_mapping(args)
    items = read(args.sources)
    # Reading starts before the index is made: a wrong path then leaves nothing behind.
    try:
        first = next(items)
    except StopIteration:
        raise CommandError(f"{', '.join(args.sources)}: there are no documents.") from None
    except CommandError as error:
        raise CommandError(f"{error} Nothing was stored.") from None
    if mapping is None:
        mapping = _implied_mapping(first, args)
    with open_or_create(args, mapping) as index:
        entries = _entries(chain([first], items), index.mapping, args)
        Storing(index, args.tenant).run(entries, quiet=args.quiet)


def _given_mapping(args: Namespace) -> Any:
    if args.model is not None:
        field = {"type": "semantic", "model_id": model_id(args.model)}
        return {"properties": {args.field or "text": field}}
    return parsed_json(args.mapping.read_bytes(), str(args.mapping)) if args.mapping else None


def _implied_mapping(first: Line | TextFile, args: Namespace) -> Any:
    """An export's own, or for a new index the default one with its field named by --field."""
    if (exported := _exported_mapping(first)) is not None:
        try:
            parse_mapping(exported)
        except ValueError as error:
            raise CommandError(f"{first.place}: {error} Nothing was stored.") from None
    elif args.field and not exists(args):
        return {"properties": {args.field: DEFAULT_MAPPING["properties"]["text"]}}
    return exported


def _exported_mapping(item: Line | TextFile) -> Any:
    line = item.value if isinstance(item, Line) else None
    return line[MAPPING_KEY] if isinstance(line, dict) and line.keys() == {MAPPING_KEY} else None


def _entries(items: Iterable[Line | TextFile], mapping: Json, args: Namespace) -> Iterator[Entry]:
    fields = list(text_fields(mapping))
    if args.field and args.field not in fields:
        raise CommandError(f"--field must be one of {brief(fields)}, not {brief(args.field)}.")
    for item in items:
        try:
            if isinstance(item, TextFile):
                yield Entry(item.place, Record(item.id, {args.field or fields[0]: item.text}))
            elif (exported := _exported_mapping(item)) is None:
                yield entry_of(item.value, item.place, args.id_field)
            elif not args.mapping and not args.model:
                require_same(parse_mapping(mapping)[0], parse_mapping(exported)[0])
        except ValueError as error:
            raise CommandError(f"{item.place}: {str(error).rstrip('.')}.") from None
