"""The tables of a workbook, as its sheets show them."""

import io
from collections import defaultdict
from collections.abc import Iterator
from datetime import date, datetime, time
from pathlib import Path
from typing import Any

import anydoc
import openpyxl

from semantic_retriever.errors import brief
from semantic_retriever.files.access import MENTIONS_ACCESS, is_access_key
from semantic_retriever.files.layout import Cell, Layout
from semantic_retriever.files.markup import with_carets
from semantic_retriever.files.messages import note
from semantic_retriever.files.office import prepared
from semantic_retriever.files.tables import HEAD_ROWS, QUANTITY, Named, Row, find_header

#: The cells that hold something, by row number and then by column number, both from 1.
_Grid = dict[int, dict[int, Cell]]
#: The converter limits the size of a document, so it formats this many numbers at a time.
_FORMATTED_AT_ONCE = 20_000


def workbook(path: Path, layout: Layout) -> dict[str, list[Named]]:
    """The rows of each visible sheet, by its name."""
    data, sheets = prepared(path.read_bytes())[0], defaultdict[str, list[Named]](list)
    # One view has the formulas and merged cells, and the other the results that were saved.
    saved = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
    for sheet in openpyxl.load_workbook(io.BytesIO(data)).worksheets:
        if sheet.sheet_state != "visible":
            note(f"{path}: left out the hidden sheet {brief(sheet.title)}.")
            continue
        name = f"{path}[{sheet.title}]"
        rows = _rows(_grid(sheet, saved[sheet.title]), sheet, name, layout)
        for table in _tables(rows, layout) if layout.header_row is None else [rows]:
            sheets[sheet.title] += find_header(iter(table), name, layout).named(table)
    return {title: rows for title, rows in sheets.items() if rows}


def _grid(written: Any, saved: Any) -> _Grid:
    saved.reset_dimensions()  # Some programs write wrong ones.
    cells = [cell for row in saved.iter_rows() for cell in row if hasattr(cell, "coordinate")]
    numbers = ((c.value, c.number_format) for c in cells if type(c.value) in (int, float))
    shown = _formatted(list({pair for pair in numbers if pair[1] != "General"}))
    grid: _Grid = {}
    for cell in cells:
        value = cell.value
        if value is None and cell.data_type == "n":  # A formula may never have been calculated.
            value = written[cell.coordinate].value
        if value is not None and (value := _plain(value)) != "":
            text = str(value).lower() if type(value) is bool else str(value)
            text = shown.get((value, cell.number_format)) or text
            struck = f"~~{text}~~" if cell.font and cell.font.strike else text
            grid.setdefault(cell.row, {})[cell.column] = Cell(value, struck)
    return grid


def _rows(grid: _Grid, sheet: Any, name: str, layout: Layout) -> list[Row]:
    sideways: _Grid = {}
    for merged in sheet.merged_cells.ranges:
        if cell := grid.get(merged.min_row, {}).get(merged.min_col):
            # A value that is merged downwards, such as a role, holds for each of its rows.
            for number in filter(grid.__contains__, range(merged.min_row, merged.max_row + 1)):
                grid[number][merged.min_col] = cell
            if merged.max_col > merged.min_col:
                spanned = dict.fromkeys(range(merged.min_col, merged.max_col + 1), cell)
                sideways.setdefault(merged.min_row, {}).update(spanned)
    # Ids and access keys hold even where they are hidden.
    places = ((number, *pair) for number in grid for pair in grid[number].items())
    ids = layout.columns - layout.mapping.semantic.keys() - {layout.field}
    needed = [at for *at, cell in places if cell.text in ids or MENTIONS_ACCESS.match(cell.text)]
    hidden_rows = {number for number, row in sheet.row_dimensions.items() if row.hidden}
    hidden_rows = hidden_rows & grid.keys() - {number for number, _ in needed}
    groups = (group for group in sheet.column_dimensions.values() if group.hidden)
    used = set().union(*grid.values())
    hidden = used & {at for group in groups for at in range(group.min, group.max + 1)}
    hidden -= {column for _, column in needed}
    if hidden_rows or hidden:
        note(f"{name}: left out hidden rows ({len(hidden_rows):,}) and columns ({len(hidden):,}).")
    columns, rows = sorted(used - hidden), []
    for number, row in grid.items():
        spans = sideways.get(number, {})
        if number not in hidden_rows and any(cells := list(map(row.get, columns))):
            merged = {at: spans[column] for at, column in enumerate(columns) if column in spans}
            rows.append(Row(number, f"{name}:{number}", cells, merged, number - 1 not in grid))
    return rows


def _tables(rows: list[Row], layout: Layout) -> Iterator[list[Row]]:
    """After a blank row, another table starts with words in a column that ended in a number.

    Where the first header names ids, text or access, those hold for the whole sheet.
    """
    names = (text for row in rows[:HEAD_ROWS] for text in row.texts)
    single = any(name in layout.columns or is_access_key(name) for name in names)
    start, gap = 0, None
    for at, row in enumerate([] if single else rows[:-1]):
        gap = at if row.after_blank and gap is None and at > start + 1 else gap
        if gap is None or len(row.texts) < 2:  # A row of one cell may be the next table's title.
            continue
        numbers = (cell and QUANTITY.fullmatch(str(cell.value)) for cell in rows[gap - 1].cells)
        worded = not any(map(QUANTITY.fullmatch, row.texts)) and not rows[at + 1].after_blank
        if worded and any(map(all, zip(numbers, row.cells, strict=True))):
            note(f"{row.place}: read as the header of another table.")
            yield rows[start:gap]
            start = gap
        gap = None
    yield rows[start:]


def _formatted(numbers: list[tuple[Any, str]]) -> dict[tuple[Any, str], str]:
    """openpyxl knows each number's format, but cannot apply it. The converter can."""
    shown: dict[tuple[Any, str], str] = {}
    for start in range(0, len(numbers), _FORMATTED_AT_ONCE):
        book, some = openpyxl.Workbook(), numbers[start : start + _FORMATTED_AT_ONCE]
        for row, (value, form) in enumerate(some, start=1):
            book.active.cell(row, 1, row)  # A format may show nothing, and empty rows are dropped.
            book.active.cell(row, 2, value).number_format = form
        book.save(packed := io.BytesIO())
        converted: Any = anydoc.to_document(packed.getvalue()).blocks[0]
        for pair, slots in zip(some, converted.table.grid, strict=True):
            blocks = (block for slot in slots[1:] for block in slot.cell.blocks)
            shown[pair] = "".join(run.text for block in blocks for run in block.content).strip()
    return shown


def _plain(value: Any) -> Any:
    if isinstance(value, datetime) and value.time() == time():
        value = value.date()
    if isinstance(value, date | time):
        return value.isoformat()
    return value if isinstance(value, int | float) else with_carets(str(value)).strip()
