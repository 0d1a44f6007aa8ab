"""What each kind of file becomes: one document, or one for each page, row or line."""

import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

from semantic_retriever.content import join
from semantic_retriever.documents import ID_KEY, ROLES_KEY, Json, Record
from semantic_retriever.errors import DocumentError, brief, needs_extra
from semantic_retriever.files import lines, sources
from semantic_retriever.files.access import MENTIONS_ACCESS
from semantic_retriever.files.decoding import text_lines
from semantic_retriever.files.front_matter import split_front_matter
from semantic_retriever.files.layout import Layout
from semantic_retriever.files.lines import Entry, ExportHeader, entry_of, parsed
from semantic_retriever.files.messages import located, note
from semantic_retriever.files.tables import Named, csv_rows

Item = Entry | ExportHeader
_Entries = Iterator[Entry]

# An address in brackets or quotes may be wrapped anywhere. Outside them, a short line is prose.
_BASE64 = r"(?(1)[\w+/=%\n-]+|[\w+/=%-]+(\n[\w+/=]{60,})*)"
_DATA_URL = re.compile(r"""(?a)([("'])?data:[\w/+.;=-]{0,99};base64,""" + _BASE64)
_CAPTION_CHARS = 1000


@dataclass(frozen=True)
class Reader:
    """Reads one file. Its methods raise a ValueError or an OSError."""

    file: sources.SourceFile
    layout: Layout

    def items(self) -> Iterator[Item]:
        kind, name = self.file.kind, self.file.name
        if kind in sources.TEXT:
            metadata, text = split_front_matter("".join(self._lines()), name)
            yield self._document(_DATA_URL.sub(r"\1", text), metadata)
        elif kind in (".csv", ".tsv"):
            yield from self._table(csv_rows(self._lines, name, self.layout))
        elif kind == ".json":
            yield from self._json()
        elif kind in sources.LINES:
            yield from self._json_lines()
        elif kind not in sources.KINDS:
            first, items = [], self._json_lines()
            with suppress(ValueError):
                first = list(islice(items, 1))
            if not first:
                kinds = f"JSON Lines, and files that end in {', '.join(sources.KINDS)}"
                raise ValueError(f"ingest cannot read {kind or 'such'} files. It reads {kinds}")
            yield from chain(first, items)
        else:
            try:
                with warnings.catch_warnings(action="ignore"):
                    converted = list(self._converted(Path(name), kind))
            except ImportError:
                raise ValueError(needs_extra(f"Reading {kind}", "files")) from None
            except Exception as error:  # These libraries raise almost anything on a damaged file.
                if type(error) in (ValueError, DocumentError, PermissionError):
                    raise
                cause = f"it is damaged, encrypted or not {kind} ({brief(str(error))})"
                raise ValueError(cause) from None
            if not converted and kind not in sources.WORKBOOKS:
                raise ValueError("there is no text in it. If it is a scan, run OCR first")
            yield from converted

    def _lines(self) -> Iterator[str]:
        return text_lines(self.file, self.layout.encoding)

    def _converted(self, path: Path, kind: str) -> Iterator[Entry]:
        from semantic_retriever.files import markup, office, pdf, sheets

        if kind in sources.WORKBOOKS:
            book = sheets.workbook(path, self.layout)
            for title, rows in book.items():
                yield from self._table(rows, title, several=len(book) > 1)
            return
        if kind == ".pdf":
            title, pages = pdf.pdf_pages(path)
            for page, text in pages.items():
                yield self._document(text, {"page": page}, title, f"#page={page}")
            return
        metadata: Json = {}
        if kind in sources.HTML:
            metadata, html = split_front_matter("".join(self._lines()), self.file.name)
            text, title, access = markup.web_page(html)
            if both := sorted(access.keys() & metadata):
                raise ValueError(f"both the front matter and a <meta> tag give {brief(both[0])}")
            metadata |= access
        else:
            convert = office.hangul_document if "hwp" in kind else office.office_document
            text, title = convert(path)
        if text:
            yield self._document(text, metadata, title)

    def _document(self, text: str, metadata: Json, title: str = "", part: str = "") -> Entry:
        file, tenant = self.file, metadata.pop(lines.BESIDE_TENANT, None)
        metadata = self.layout.described(metadata, title=title, file_name=file.id.split("/")[-1])
        source, displaced = join(text, metadata, self.layout.field)
        attachment = {"metadata": displaced} if displaced else None  # The adapters look there.
        record = Record(file.id + part, source, attachment=attachment, whole=file.id)
        return Entry(file.name + part, file, record, part, tenant)

    def _table(self, rows: Iterable[Named], sheet: str = "", several: bool = False) -> _Entries:
        for row, cells, caption in rows:
            part = f"#sheet={sheet}&row={row.number}" if sheet else f"#row={row.number}"
            shown = {key: cell.text for key, cell in cells.items() if cell}
            # Whoever reads a hit needs these too, to know what the row's numbers mean.
            context = {"sheet": sheet if several else "", "note": sheet and caption}
            shown |= {key: text for key, text in context.items() if text and key not in shown}
            values = self.layout.typed(cells)
            yield self._row(row.place, part, values, shown, sheet=sheet, caption=caption)

    def _row(self, place: str, part: str, values: Any, shown: Json | None, **facts: str) -> Entry:
        with located(place):
            entry = entry_of(values, place, self.file, part, self.layout.id_field)
        source = entry.record.source
        if shown is not None:
            shown = {key: shown[key] for key in shown if key in source or key not in values}
            source = self.layout.with_text(source, source if "_source" in values else shown)
        if entry.part is not None:
            facts["file_name"] = self.file.id.split("/")[-1]
            if missing := self.layout.id_field:
                note(f"{self.file.name}: rows that have no {brief(missing)} get numbered ids.")
        source = self.layout.described(source, **facts)
        return entry._replace(record=replace(entry.record, source=source))

    def _json(self) -> Iterator[Item]:
        name, layout = self.file.name, self.layout
        head = [line.strip() for line in islice(filter(str.strip, self._lines()), 2)]
        if re.match(r'{"_mapping"|{.*}\n{|$', "\n".join(head)):
            yield from self._json_lines()
            return
        value, access, caption = parsed("".join(self._lines()), name, 1), {}, ""
        if isinstance(value, dict):
            named = layout.has_text(value) or value.keys() & {ID_KEY, layout.id_field}
            lists = [
                key for key, own in value.items() if _are_rows(own) and (own or len(value) < 2)
            ]
            if len(lists) == 1 and not named:  # Access keys beside {"faqs": [...]} hold for it.
                around, value = value, value.pop(lists[0])
                access = {k: v for k, v in around.items() if MENTIONS_ACCESS.search(f"{k} {v}")}
                caption = "\n".join(str(around[key]) for key in around if key not in access)
                if len(caption) > _CAPTION_CHARS:
                    note(f"{name}: left out the end of the text beside {brief(lists[0])}.")
            elif self.file.folder and not layout.has_text(value):
                note(f"left out {name}: this JSON has no text under {brief(layout.field)}.")
                return
            else:
                yield self._row(name, "", value, value)
                return
        if not _are_rows(value):
            raise ValueError("this JSON is not an object or an array of objects")
        for number, row in enumerate(value, start=1):
            part = f"#row={number}"
            yield self._row(name + part, part, access | row, row, caption=caption[:_CAPTION_CHARS])

    def _json_lines(self) -> Iterator[Item]:
        file, count, promised, older = self.file, 0, 0, False
        for number, line in enumerate(self._lines(), start=1):
            if not line.strip():
                continue
            place, advice = f"{file.name}:{number}", " JSON Lines has a whole object on each line."
            value = parsed(line.rstrip(), file.name, number, advice)
            keys = value.keys() if isinstance(value, dict) else set()
            if keys - {lines.MODELS_KEY, lines.COUNT_KEY} == {lines.MAPPING_KEY}:
                promised += value[lines.COUNT_KEY] if type(value.get(lines.COUNT_KEY)) is int else 0
                older = lines.COUNT_KEY not in keys
                models = value.get(lines.MODELS_KEY)
                yield ExportHeader(place, file, value[lines.MAPPING_KEY], models)
            else:
                count += 1
                if older and ROLES_KEY in keys:  # Those did not say which roles an update set.
                    value.setdefault(lines.REVOKED_KEY, [])
                yield self._row(place, f"#row={count}", value, None if ID_KEY in keys else value)
        if count < promised:
            raise ValueError(
                f"this export was cut short: it has {count:,} of {promised:,} documents. If you "
                f"took the others out, remove {lines.COUNT_KEY!r} from its first line"
            )


def _are_rows(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(row, dict) for row in value)
