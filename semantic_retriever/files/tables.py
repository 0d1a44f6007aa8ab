"""From the rows of a CSV file or a sheet to cells under the names of their columns."""

import csv
import json
import re
import statistics
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import chain, islice, takewhile, zip_longest
from typing import NamedTuple

from semantic_retriever import limits
from semantic_retriever.dates import looks_like_a_date, parse_date
from semantic_retriever.documents import ROLES_KEY, TENANT_KEY
from semantic_retriever.errors import DocumentError, brief
from semantic_retriever.files.access import MENTIONS_ACCESS, is_access_key, typed_access
from semantic_retriever.files.layout import NUMBER_TYPES, Cell, Layout
from semantic_retriever.files.messages import counted, located, note, option

HEAD_ROWS = 30
#: A number, an amount, a date or a time.
QUANTITY = re.compile(r"[-+$€£₩]?\d[\d.,:/ T-]*%?")
_NO_NAME = re.compile(rf"{QUANTITY.pattern}|\S+@\S+\.\w+|https?://\S+|(\S+ ){{2,}}\S{{4,}}\.")
_YEAR = re.compile(r"(19|20)\d\d(-\d\d)*")
#: A float holds 15 digits. More, or a zero in front, is the sign of a code.
_PLAIN_NUMBER = re.compile(r"-?(?:0|[1-9]\d{0,14})(?:\.\d+)?(?:[eE][-+]\d\d?)?", re.ASCII)
_AMOUNT = re.compile(r"-?([$€£₩] ?[\d.,]+|[\d.,]+ ?[%€원]|[1-9]\d{0,2}([,\xa0]\d{3})+([.,]\d+)?)")
_GROUPED = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")


class Row(NamedTuple):
    """A row that is not blank. `merged` has the cells that span several columns, by column."""

    number: int
    place: str
    cells: list[Cell | None]
    merged: dict[int, Cell] = {}
    after_blank: bool = False

    @property
    def texts(self) -> list[str]:
        return [cell.text for cell in self.cells if cell]

    @property
    def reach(self) -> int:
        return max((at for at, cell in enumerate(self.cells, start=1) if cell), default=0)


#: A row, its cells by the names of their columns, and what stands above the header.
Named = tuple[Row, dict[str, Cell | None], str]


class Header(NamedTuple):
    """`last` is the number of its last row, or 0 in a table that has none."""

    names: list[str]
    last: int
    caption: str = ""
    texts: list[str] = []

    def named(self, rows: Iterable[Row]) -> Iterator[Named]:
        for row in rows:
            if row.number > self.last and row.texts != self.texts:
                with located(row.place):
                    cells = _named(row, self)
                yield row, cells, self.caption


def csv_rows(lines: Callable[[], Iterator[str]], name: str, layout: Layout) -> Iterator[Named]:
    """The file is read twice, since a column holds numbers only if all of its cells do."""
    csv.field_size_limit(max(limits.DOCUMENT_BYTES, csv.field_size_limit()))
    head = list(islice(lines(), 1000))
    declared = re.fullmatch(r"sep=(.)\n", head[0]) if head else None
    separator = layout.delimiter or (declared[1] if declared else _delimiter(head, name, layout))

    def rows() -> Iterator[Row]:
        read = chain("\n", islice(lines(), 1, None)) if declared else lines()
        return _parsed(read, name, separator, strict=True)

    header = find_header(rows(), name, layout)
    numbers, others, doubts = Counter[str](), Counter[str](), dict[str, str]()
    for row, cells, _ in header.named(rows()):
        for key, cell in cells.items():
            if cell and key not in layout.columns and not is_access_key(key):
                (others if _number(cell.text, separator) is None else numbers)[key] += 1
                if key not in doubts and (doubt := _doubt(cell.text, separator)):
                    doubts[key] = f"{row.place}: {brief(cell.text)} {doubt}"
    for key in others:
        if key in doubts and layout.types.get(key) in NUMBER_TYPES:
            raise DocumentError(f"{doubts[key]}; write it in another way.")
        if key in doubts or (numbers[key] >= others[key] and key not in layout.types):
            cause = doubts.get(key, f"{name}: some cells are no plain numbers")
            note(f"{cause}, so the column {brief(key)} is stored as text.")
    for row, cells, caption in header.named(rows()):
        for key in numbers.keys() - others.keys():
            if cell := cells.get(key):
                cells[key] = Cell(_number(cell.text, separator), cell.text)
        yield row, cells, caption


def find_header(rows: Iterator[Row], name: str, layout: Layout) -> Header:
    known, header_row = layout.columns, layout.header_row
    if header_row == 0:
        return Header([], 0)
    head = list(islice(rows, HEAD_ROWS + (header_row or 0)))
    at = _header_at(head, known)
    if header_row:
        at = len(list(takewhile(lambda row: row.number < header_row, head)))
        if head and header_row not in [row.number for row in head]:
            raise DocumentError(f"{name}: row {header_row} is empty; check {option('header_row')}.")
    for title in head[:at]:
        if any(map(MENTIONS_ACCESS.search, title.texts)):
            raise _misplaced(title)
    if len(head) < at + 2:
        if head:
            note(f"{name}: left out, since no row is under its header; see {option('header_row')}.")
        return Header([], head[-1].number if head else 0)
    header, caption = head[at], "\n".join(" ".join(row.texts) for row in head[:at])
    if not header_row and not any(text in known or is_access_key(text) for text in header.texts):
        advice = f"Give the header's row, or 0 for none, with {option('header_row')}."
        periods = [text for text in header.texts if _YEAR.fullmatch(text)]
        names = periods if len(periods) > 1 else []  # Several years or months name columns.
        if value := next((t for t in header.texts if t not in names and _NO_NAME.fullmatch(t)), ""):
            raise DocumentError(f"{header.place}: {brief(value)} is no column's name. {advice}")
        if at or not any(QUANTITY.fullmatch(text) for text in head[-1].texts):
            note(f"{header.place}: this row is taken for the header, which is a guess. {advice}")
    stacked = _stacked(header, head[at + 1])
    return Header(_names(stacked, known), stacked.number, caption, header.texts)


def _parsed(lines: Iterable[str], name: str, delimiter: str, *, strict: bool) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for number, values in enumerate(reader, start=1):
            cells = [Cell(text, text) if text else None for text in map(str.strip, values)]
            if any(cells):
                yield Row(number, f"{name}:{line}", cells)
            line = reader.line_num + 1
    except csv.Error as error:
        raise DocumentError(f"{name}:{line}: {error}; check the quotation marks.") from None


def _delimiter(head: list[str], name: str, layout: Layout) -> str:
    """The one under which most rows are as long as the header. `csv.Sniffer` trips on titles."""

    def fit(delimiter: str) -> tuple[bool, int, int]:
        rows = list(islice(_parsed(head, name, delimiter, strict=False), HEAD_ROWS))
        rows = rows[_header_at(rows, layout.columns) :]
        lengths = [len(row.cells) for row in rows]
        if len(rows) < 2 or lengths[0] < 2:
            return False, 0, 0
        return not layout.columns.isdisjoint(rows[0].texts), lengths.count(lengths[0]), lengths[0]

    fits = {mark: fit(mark) for mark in ("\t,;|" if name.lower().endswith(".tsv") else ",;\t|")}
    best, *equal = [mark for mark in fits if fits[mark] == max(fits.values())]
    if equal and any(fits[best]):
        raise ValueError(f"{best!r} or {equal[0]!r} may part its cells; use {option('delimiter')}")
    return best


def _number(text: str, delimiter: str) -> int | float | None:
    """Files with semicolons come from countries that write 19,90, and where 1.200 may be 1200."""
    if delimiter == ";":
        text = "" if _GROUPED.fullmatch(text) else text.replace(",", ".")
    return json.loads(text) if _PLAIN_NUMBER.fullmatch(text) else None


def _doubt(text: str, delimiter: str) -> str | None:
    """Why a filter will not take this for the number or the date that a reader sees."""
    if delimiter == ";" and _GROUPED.fullmatch(text):
        return "may be thousands or decimals"
    if looks_like_a_date(text) and not parse_date(text):
        return "is a date that does not start with its year"
    return "has a unit or grouped digits" if _AMOUNT.fullmatch(text) else None


def _header_at(rows: list[Row], known: Collection[str]) -> int:
    """Only a row of one cell is a title, unless known names show that the header comes later.

    A header may leave columns unnamed, so it is no title for being narrower than its rows.
    """
    wide = [row for row in rows if len(row.texts) > 1]
    if not wide or all(text in known for text in rows[0].texts):
        return 0
    width = statistics.median_high(row.reach for row in wide)
    for row in wide:
        # An access key in a narrower row may be a title's, and is refused as one.
        titled = row.reach >= width and any(map(MENTIONS_ACCESS.search, wide[0].texts))
        if titled or any(text in known for text in row.texts):
            return rows.index(row)
        if row.reach >= width:
            break
    # Where most rows have one cell, they are the table itself.
    return rows.index(wide[0]) if 2 * len(wide) >= len(rows) else 0


def _stacked(header: Row, below: Row) -> Row:
    """One header from two rows, where "Sales" is merged above "Q1" and "Q2", or else the first."""
    above = [header.merged.get(at, cell) for at, cell in enumerate(header.cells)]
    pairs = list(zip(above, below.cells, strict=False))
    differing = {at for at, (top, cell) in enumerate(pairs) if top and cell and top != cell}
    if not header.merged or differing != header.merged.keys():
        return header
    names = (" ".join(dict.fromkeys(cell.text for cell in pair if cell)) for pair in pairs)
    return below._replace(cells=[Cell(name, name) if name else None for name in names])


def _names(header: Row, known: Collection[str]) -> list[str]:
    names: dict[str, None] = {}
    for column, cell in enumerate(header.cells, start=1):
        name = cell.text if cell else f"column {column}"
        if name in names and (name in known or is_access_key(name)):
            raise DocumentError(f"{header.place}: the column {brief(name)} is repeated.")
        if MENTIONS_ACCESS.search(name) and not is_access_key(name):
            raise _misplaced(header)
        names[f"{name} (column {column})" if name in names else name] = None
    return list(names)


def _named(row: Row, header: Header) -> dict[str, Cell | None]:
    names = header.names or [f"column {at + 1}" for at in range(len(row.cells))]
    # Either mistake shifts the cells, so that a role could end up as text.
    lacking, excess = names[len(row.cells) :], row.cells[len(names) :]
    if any(excess) or any(map(is_access_key, names if excess else lacking)):
        raise ValueError(
            f"the row has {counted(len(row.cells), 'cell')}, and the header has {len(names)}; put "
            "quotation marks around a cell that holds the delimiter or a line break, or use "
            f"{option('delimiter')} or {option('header_row')}"
        )
    if any(map(MENTIONS_ACCESS.fullmatch, row.texts)):
        raise _misplaced(row)  # It is the header of a second table.
    named = dict(zip_longest(names, row.cells[: len(names)]))
    if TENANT_KEY in named and named[TENANT_KEY] is None:
        raise ValueError(f"the cell under {TENANT_KEY!r} is empty")
    access = {key: cell for key in (ROLES_KEY, TENANT_KEY) if (cell := named.get(key))}
    for value, text in access.values():
        if text.startswith("="):
            raise ValueError("an access column holds a formula with no saved result")
        if text != str(value) or "~~" in text:
            raise ValueError(f"the access cell {brief(text)} is struck or formatted; make it plain")
    typed = typed_access({key: cell.value for key, cell in access.items()})
    return named | {key: Cell(value, str(value)) for key, value in typed.items()}


def _misplaced(row: Row) -> DocumentError:
    return DocumentError(
        f"{row.place}: this would restrict nothing. {ROLES_KEY!r} and {TENANT_KEY!r} must be "
        "the whole names of columns, in a table's one header row."
    )
