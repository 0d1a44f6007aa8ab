"""The text and the cells of the kinds of file that need the extra `files`."""

import codecs
import logging
import re
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from datetime import date, datetime, time
from pathlib import Path
from typing import Any

from semantic_retriever.cli.access_values import ANY_ACCESS_KEY
from semantic_retriever.cli.options import CommandError
from semantic_retriever.cli.terminal import note
from semantic_retriever.documents import Json
from semantic_retriever.errors import brief

#: The cells that hold something, by row number and then by column number, both from 1.
Grid = dict[int, dict[int, Any]]

#: Browsers read a page that declares one of these encodings in its superset.
_SUPERSETS = {
    "iso8859-1": "cp1252",
    "euc_kr": "cp949",
    "gb2312": "gb18030",
    "shift_jis": "cp932",
}
#: The elements that start a new line in a browser, and that markdownify takes for inline ones.
_BLOCKS = (
    "address, aside, button, center, details, dialog, fieldset, figure, footer, form, header, "
    "hgroup, legend, main, menu, nav, option, search, summary"
)
#: What would be a heading, a heading's underline or a code fence at the start of a line.
_STRUCTURE = re.compile(r"^([ \t]*)(?=#{1,6}(?:\s|$)|[=-]+\s*$|```|~~~)", re.MULTILINE)


def pdf_pages(path: Path) -> list[str]:
    with _reading(path, "PDF"):
        from pypdf import PdfReader

        # It logs each flaw that it works around.
        logging.getLogger("pypdf").setLevel(logging.CRITICAL)
        with PdfReader(path) as pdf:
            if pdf.is_encrypted and not pdf.decrypt(""):
                raise CommandError(f"{path}: this PDF is encrypted; save it without a password.")
            return [page.extract_text() for page in pdf.pages]


def docx_markdown(path: Path) -> str:
    with _reading(path, "DOCX"), path.open("rb") as file:
        import mammoth

        html = mammoth.convert_to_html(
            file,
            style_map="p[style-name='Title'] => h1:fresh",
            convert_image=mammoth.images.img_element(lambda _: {}),
        ).value
    return html_markdown(html, path)[1]


def html_bytes(path: Path) -> bytes:
    """The file, turned into UTF-8 if it is in another encoding that it declares.

    An editor that saves a page as UTF-8 leaves its declaration as it was, so UTF-8 comes first.
    """
    data = path.read_bytes()
    with _reading(path, "HTML"):
        from bs4.dammit import EncodingDetector

        declared = EncodingDetector.find_declared_encoding(data, is_html=True)
    with suppress(UnicodeError):
        if not data.decode().isascii():
            return data
    with suppress(LookupError, ValueError):
        # A declaration that could be read as ASCII is not in UTF-16.
        if not (name := codecs.lookup(declared or "utf-8").name).startswith("utf"):
            return data.decode(_SUPERSETS.get(name, name)).encode()
    return data


def html_markdown(html: str, path: Path) -> tuple[Json, str]:
    """The access keys that `<meta>` tags give, and the page as Markdown."""
    with _reading(path, "HTML"):
        import lxml  # noqa: F401  # Beautiful Soup would not report it as a missing import.
        from bs4 import BeautifulSoup
        from bs4.element import NavigableString
        from markdownify import MarkdownConverter

        page = BeautifulSoup(html, "lxml")
        access = {}
        for tag in page.select("meta[name]"):
            if re.fullmatch(ANY_ACCESS_KEY, key := str(tag["name"])):
                if key in access:
                    raise CommandError(f"{path}: the <meta> tag {brief(key)} is repeated.")
                access[key] = tag.get("content")
        for tag in page.select("script, style, noscript, template, svg"):
            tag.extract()
        for tag in page.select("img"):  # Its address may be the whole image.
            tag.replace_with(str(tag.get("alt", "")))
        for tag in page.select(_BLOCKS):
            tag.name = "div"
        if page.title and not page.h1:
            page.title.name = "h1"
        elif page.title and page.h1 and page.title.text.strip() == page.h1.text.strip():
            page.title.extract()
        # A table that only lays the page out would squeeze its headings and tables onto one line.
        for table in page.select("table:has(table, h1)"):
            for tag in table.select("tr, td, th"):
                if tag.find_parent("table") is table:
                    tag.name = "div"
            table.name = "div"
        for text in page.find_all(string=re.compile(r"\|")):
            if text.find_parent(["td", "th"]) and type(text) is NavigableString:
                text.replace_with(text.replace("|", r"\|"))
        # Only the result shows which text starts a line, so a NUL marks the places until then.
        for text in page.find_all(string=_STRUCTURE):
            if not text.find_parent("pre") and type(text) is NavigableString:
                text.replace_with(_STRUCTURE.sub("\\1\0", text))
        # Escapes would change words such as max_retry_count, and emphasis would cut KT-4821.
        converter = MarkdownConverter(
            heading_style="atx",
            table_infer_header=True,
            escape_underscores=False,
            escape_asterisks=False,
            strip=["b", "strong", "i", "em"],
        )
        marked = converter.convert_soup(page).strip()
        escaped = re.sub(r"(?m)^((?:[ \t>]|[*+-] |\d+\. )*)\0", r"\1\\", marked)
        return access, escaped.replace("\0", "")


def xlsx_sheets(path: Path) -> dict[str, Grid]:
    with _reading(path, "XLSX"):
        from openpyxl import load_workbook

        # One view has the formulas and merged cells, and the other the results that were saved.
        written, sheets = load_workbook(path), {}
        with closing(load_workbook(path, read_only=True, data_only=True)) as saved:
            for sheet in written.worksheets:
                if sheet.sheet_state == "visible":
                    sheets[sheet.title] = _grid(sheet, saved[sheet.title])
                else:
                    note(f"{path}: left out the hidden sheet {brief(sheet.title)}.")
        return sheets


def _grid(written: Any, saved: Any) -> Grid:
    grid: Grid = {}
    saved.reset_dimensions()  # Some programs write wrong ones.
    for row in saved.iter_rows():
        for cell in row:
            value = cell.value
            if value is None and cell.data_type == "n" and hasattr(cell, "coordinate"):
                value = written[cell.coordinate].value  # A formula that was never calculated.
            if value is not None:
                grid.setdefault(cell.row, {})[cell.column] = _plain(value)
    # A value that is merged downwards, such as a role, holds for each of its rows.
    for merged in written.merged_cells.ranges:
        if (value := grid.get(merged.min_row, {}).get(merged.min_col)) is not None:
            for number in range(merged.min_row, merged.max_row + 1):
                if number in grid:
                    grid[number][merged.min_col] = value
    return grid


def _plain(value: Any) -> Any:
    if isinstance(value, datetime) and value.time() == time():
        value = value.date()
    if isinstance(value, date | time):
        return value.isoformat()
    return value if isinstance(value, str | int | float) else str(value)


@contextmanager
def _reading(path: Path, kind: str) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except ImportError:
        raise CommandError(
            f"{path}: reading {kind} needs an extra: pip install 'semantic-retriever[files]'."
        ) from None
    except (CommandError, PermissionError):
        raise
    except Exception as error:  # These libraries raise almost anything on a damaged file.
        raise CommandError(
            f"{path}: this is damaged, encrypted or not {kind} ({brief(str(error))})."
        ) from None
