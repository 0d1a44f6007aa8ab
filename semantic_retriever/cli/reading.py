"""From source files of every kind to the entries to store."""

import io
import json
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import nullcontext, suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from semantic_retriever.cli import formats
from semantic_retriever.cli.access_values import ACCESS_KEYS, with_typed_access
from semantic_retriever.cli.decoding import text_lines
from semantic_retriever.cli.files import HTML, KINDS, LINES, TEXT, SourceFile
from semantic_retriever.cli.front_matter import split_front_matter
from semantic_retriever.cli.layout import PAGE_KEY, Layout
from semantic_retriever.cli.lines import (
    BESIDE_TENANT,
    MAPPING_KEY,
    MODELS_KEY,
    Entry,
    MappingLine,
    entry_of,
)
from semantic_retriever.cli.options import CommandError, located
from semantic_retriever.cli.tables import Cells, csv_cells, named_rows, sheet_cells
from semantic_retriever.cli.terminal import counted, note
from semantic_retriever.documents import Json, checked_name
from semantic_retriever.errors import brief
from semantic_retriever.schema.values import check_values

Item = Entry | MappingLine

_DELIMITERS = {".csv": ",", ".tsv": "\t"}
_ONE_A_LINE = " JSON Lines has one whole object on each line."


class _Row(NamedTuple):
    place: str
    part: str
    values: Json


class Reader:
    """One run over the sources. Its `layout` changes once the index has been made."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout

    def read(self, files: Iterable[SourceFile]) -> Iterator[Item]:
        for file in files:
            if file.named or file.kind in TEXT + LINES:
                yield from _items(file, self.layout)
            else:
                yield from self._whole_or_nothing(file)

    def _whole_or_nothing(self, file: SourceFile) -> list[Item]:
        """A folder may hold such files for any purpose, so a bad one does not end the run."""
        try:
            items = list(_items(file, self.layout))
            for item in items:
                if isinstance(item, Entry):
                    with located(item.place):
                        checked_name(item.record.id, "the id")
                        check_values(self.layout.mapping, item.record.source)
        except CommandError as error:
            note(f"left out {error}")
            return []
        return items


def _items(file: SourceFile, layout: Layout) -> Iterator[Item]:
    path = file.path
    try:
        if path is None or file.kind in LINES:
            yield from _json_lines(file, _lines(file), layout)
        elif file.kind in TEXT:
            metadata, text = split_front_matter("".join(_lines(file)), file.name)
            yield _document(file, text, metadata, layout)
        elif file.kind in HTML:
            yield _web_page(file, path, layout)
        elif file.kind == ".docx":
            yield _document(file, _required(file, formats.docx_markdown(path)), {}, layout)
        elif file.kind == ".pdf":
            yield from _pages(file, formats.pdf_pages(path), layout)
        elif file.kind in _DELIMITERS:
            cells = csv_cells(_lines(file), file.name, _DELIMITERS[file.kind], layout.columns)
            yield from _table(file, cells, file.name, "#", layout)
        elif file.kind == ".xlsx":
            for title, grid in formats.xlsx_sheets(path).items():
                name = f"{file.name}[{title}]"
                yield from _table(file, sheet_cells(grid, name), name, f"#sheet={title}&", layout)
        elif file.kind == ".json":
            yield from _json(file, layout)
        else:
            yield from _unknown(file, layout)
    except OSError as error:
        raise CommandError(f"{file.name}: {error.strerror}.") from None


def _lines(file: SourceFile) -> Iterator[str]:
    with nullcontext(sys.stdin.buffer) if file.path is None else file.path.open("rb") as stream:
        yield from text_lines(stream, file.name)


def _document(file: SourceFile, text: str, metadata: Json, layout: Layout) -> Entry:
    tenant = metadata.pop(BESIDE_TENANT, None)
    return Entry(file.name, layout.record(file.id, text, metadata), tenant, file.origin(""))


def _required(file: SourceFile, text: str) -> str:
    if not text.strip():
        raise CommandError(f"{file.name}: there is no text in it. If it is a scan, run OCR first.")
    return text


def _web_page(file: SourceFile, path: Path, layout: Layout) -> Entry:
    lines = text_lines(io.BytesIO(formats.html_bytes(path)), file.name)
    metadata, html = split_front_matter("".join(lines), file.name)
    access, text = formats.html_markdown(html, path)
    with located(file.name):
        if both := sorted(access.keys() & metadata):
            raise ValueError(f"both the front matter and a <meta> tag give {brief(both[0])}")
        return _document(file, _required(file, text), metadata | with_typed_access(access), layout)


def _pages(file: SourceFile, pages: list[str], layout: Layout) -> Iterator[Entry]:
    _required(file, "".join(pages))
    if blank := [page for page, text in enumerate(pages, start=1) if not text.strip()]:
        note(f"{file.name}: left out {counted(len(blank), 'page')} with no text, {brief(blank)}.")
    for page, text in enumerate(pages, start=1):
        if text.strip():
            part = f"#page={page}"
            record = layout.record(file.id + part, text, {PAGE_KEY: page})
            yield Entry(file.name + part, record, origin=file.origin(part))


def _table(
    file: SourceFile, cells: Iterator[Cells], name: str, prefix: str, layout: Layout
) -> Iterator[Entry]:
    rows = (
        _Row(row.place, f"{prefix}row={row.number}", layout.typed(named))
        for row, named in named_rows(cells, name, layout.columns)
    )
    return _rows(file, rows, layout)


def _rows(file: SourceFile, rows: Iterable[_Row], layout: Layout) -> Iterator[Entry]:
    noted = False
    for place, part, values in rows:
        with located(place):
            entry = entry_of(values, place, layout.id_field, file.id + part)
        record = entry.record
        explicit = record.id != file.id + part
        if text := layout.row_text(record.source):
            record = replace(record, source=layout.record(record.id, text, record.source).source)
        if layout.id_field and not explicit and not noted:
            noted = True
            note(f"{place}: there is no {brief(layout.id_field)}, so such rows get numbered ids.")
        yield entry._replace(record=record, origin=file.origin(None if explicit else part))


def _json(file: SourceFile, layout: Layout) -> Iterator[Item]:
    lines = _lines(file)
    head = _head(lines, 2)
    filled = [line for line in head if line.strip()]
    exported = bool(filled) and filled[0].startswith(f'{{"{MAPPING_KEY}"')
    if not filled or ((exported or len(filled) == 2) and _is_object(filled[0])):
        yield from _json_lines(file, chain(head, lines), layout)
        return
    value = _parsed("".join(chain(head, lines)), file.name, 1)
    if isinstance(value, dict):
        if not file.named and not layout.has_text(value):
            raise CommandError(f"{file.name}: this JSON has no text under {brief(layout.field)}.")
        yield from _rows(file, [_Row(file.name, "", value)], layout)
    elif isinstance(value, list) and all(isinstance(row, dict) for row in value):
        rows = (_Row(f"{file.name}#row={n}", f"#row={n}", row) for n, row in enumerate(value, 1))
        yield from _rows(file, rows, layout)
    else:
        raise CommandError(f"{file.name}: this JSON is not an object or an array of objects.")


def _unknown(file: SourceFile, layout: Layout) -> Iterator[Item]:
    lines, head = _lines(file), []
    with suppress(CommandError):  # It is not even text.
        head = _head(lines, 1)
    if not head or not re.match(r'\s*\{\s*"', head[-1]):
        kind = f"{file.kind} files" if file.kind else "a file with no ending"
        raise CommandError(
            f"{file.name}: ingest cannot read {kind}. It reads JSON Lines, and files that end in "
            f"{', '.join(KINDS)}."
        )
    yield from _json_lines(file, chain(head, lines), layout)


def _json_lines(file: SourceFile, lines: Iterable[str], layout: Layout) -> Iterator[Item]:
    origin = file.origin(None)
    for number, line in enumerate(lines, start=1):
        if not line.strip():
            continue
        place = f"{file.name}:{number}"
        value = _parsed(line.rstrip(), file.name, number, _ONE_A_LINE)
        if isinstance(value, dict) and value.keys() - {MODELS_KEY} == {MAPPING_KEY}:
            yield MappingLine(place, value[MAPPING_KEY], value.get(MODELS_KEY))
        else:
            with located(place):
                entry = entry_of(value, place, layout.id_field)
            yield entry._replace(origin=origin)


def _head(lines: Iterator[str], count: int) -> list[str]:
    """The first lines, until `count` of them are not blank."""
    head = []
    while count and (line := next(lines, "")):
        head.append(line)
        count -= bool(line.strip())
    return head


def _is_object(line: str) -> bool:
    with suppress(ValueError, RecursionError):
        return isinstance(json.loads(line), dict)
    return False


def _parsed(text: str, name: str, line: int, advice: str = "") -> Any:
    try:
        return json.loads(text, object_pairs_hook=_object)
    except json.JSONDecodeError as error:
        raise CommandError(
            f"{name}:{line + error.lineno - 1}: not valid JSON at column {error.colno} "
            f"({error.msg}).{advice}"
        ) from None
    except KeyError as error:
        raise CommandError(f"{name}:{line}: an object repeats the key {error}.") from None
    except (ValueError, RecursionError):
        raise CommandError(f"{name}:{line}: a number is too long, or nesting too deep.") from None


def _object(pairs: list[tuple[str, Any]]) -> Json:
    """JSON keeps the last of a repeated key, which would drop a restriction."""
    found = dict(pairs)
    for key in ACCESS_KEYS if len(found) < len(pairs) else ():
        if sum(name == key for name, _ in pairs) > 1:
            raise KeyError(key)
    return found
