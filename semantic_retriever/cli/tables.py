"""From the cells of a CSV file or a sheet to rows with named columns."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, islice, zip_longest
from typing import Any, NamedTuple

from semantic_retriever import limits
from semantic_retriever.cli.access_values import ACCESS_KEYS, ANY_ACCESS_KEY, with_typed_access
from semantic_retriever.cli.formats import Grid
from semantic_retriever.cli.options import CommandError
from semantic_retriever.cli.terminal import counted, note
from semantic_retriever.documents import ROLES_KEY, TENANT_KEY, Json
from semantic_retriever.errors import brief

_HEAD_ROWS = 30
_HEAD_LINES = 1000
_ACCESS = re.compile(rf"\b{ANY_ACCESS_KEY}\b")


class Cells(NamedTuple):
    """A row that is not blank. An empty cell is None."""

    number: int
    place: str
    values: list[Any]


def csv_cells(
    lines: Iterator[str], name: str, usual: str, known: Collection[str]
) -> Iterator[Cells]:
    """`usual` is the delimiter that the file's ending suggests, and `known` are column names."""
    csv.field_size_limit(limits.DOCUMENT_BYTES)
    head = list(islice(lines, _HEAD_LINES))
    if head and (declared := re.fullmatch(r"sep=(.)\n", head[0])):
        delimiter, head[0] = declared[1], "\n"
    else:
        delimiter = _delimiter(head, usual, known)
    return _parsed(chain(head, lines), name, delimiter, strict=True)


def sheet_cells(grid: Grid, name: str) -> Iterator[Cells]:
    columns = sorted(set().union(*grid.values()))
    for number, row in grid.items():
        if _reach(values := [_cell(row.get(column)) for column in columns]):
            yield Cells(number, f"{name}:{number}", values)


def named_rows(
    rows: Iterator[Cells], name: str, known: Collection[str]
) -> Iterator[tuple[Cells, Json]]:
    """Each row under the header, with its values by column name."""
    head = list(islice(rows, _HEAD_ROWS))
    at = _header_at(head, known)
    for title in head[:at]:
        if any(_ACCESS.search(str(value)) for value in title.values):
            raise _misplaced(title)
    if len(head) < at + 2:
        if head:
            note(f"{name}: left out, since there are no rows under its header.")
        return
    header, names = head[at], _names(head[at], known)
    if at:
        note(f"{header.place}: this is the header; left out {counted(at, 'row')} above it.")
    for row in chain(head[at + 1 :], rows):
        if row.values != header.values:
            try:
                yield row, _named(row, names)
            except ValueError as error:
                raise CommandError(f"{row.place}: {error}.") from None


def _parsed(lines: Iterable[str], name: str, delimiter: str, *, strict: bool) -> Iterator[Cells]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for number, row in enumerate(reader, start=1):
            if _reach(values := [_cell(value) for value in row]):
                yield Cells(number, f"{name}:{line}", values)
            line = reader.line_num + 1
    except csv.Error as error:
        raise CommandError(f"{name}:{line}: {error}; check the quotation marks.") from None


def _delimiter(head: list[str], usual: str, known: Collection[str]) -> str:
    """The one under which most rows are as long as the header. `csv.Sniffer` trips on titles."""

    def fit(delimiter: str) -> tuple[bool, int, int]:
        rows = list(islice(_parsed(head, "", delimiter, strict=False), _HEAD_ROWS))
        lengths = [len(row.values) for row in rows[_header_at(rows, known) :]]
        if len(lengths) < 2 or lengths[0] < 2:
            return False, 0, 0
        names = rows[-len(lengths)].values
        return any(name in known for name in names), lengths.count(lengths[0]), lengths[0]

    return max([usual, *",;\t|"], key=fit)


def _header_at(rows: list[Cells], known: Collection[str]) -> int:
    """Only a row of one cell is a title, unless known names show that the header comes later.

    A header may leave columns unnamed, so it is no title for being narrower than its rows.
    """
    wide = [row for row in rows if len(row.values) - row.values.count(None) > 1]
    if not wide or all(value is None or value in known for value in rows[0].values):
        return 0
    widths = Counter(_reach(row.values) for row in wide)
    width = max(widths, key=lambda width: (widths[width], width))
    for row in wide:
        if any(value in known for value in row.values):
            return rows.index(row)
        if _reach(row.values) >= width:
            # An access key in a narrower row may be a title's, and is refused as one.
            if any(_ACCESS.search(str(value)) for value in wide[0].values):
                return rows.index(row)
            break
    # Where most rows have one cell, they are the table itself.
    return rows.index(wide[0]) if 2 * len(wide) >= len(rows) else 0


def _names(header: Cells, known: Collection[str]) -> list[str]:
    names: dict[str, None] = {}
    for column, value in enumerate(header.values, start=1):
        name = f"column {column}" if value is None else str(value)
        if name in names and (name in known or _ACCESS.fullmatch(name)):
            raise CommandError(f"{header.place}: the column {brief(name)} is repeated.")
        if _ACCESS.search(name) and not _ACCESS.fullmatch(name):
            raise _misplaced(header)
        names[f"{name} (column {column})" if name in names else name] = None
    return list(names)


def _named(row: Cells, names: list[str]) -> Json:
    # Either mistake shifts the cells, so that a role could end up as text.
    lacking = names[len(row.values) :]
    excess = row.values[len(names) :]
    if _reach(excess) or any(map(_ACCESS.fullmatch, names if excess else lacking)):
        raise ValueError(
            f"the row has {counted(len(row.values), 'cell')}, and the header has {len(names)}; "
            "put quotation marks around a cell that holds the delimiter or a line break"
        )
    named = dict(zip_longest(names, row.values[: len(names)]))
    if any(_ACCESS.fullmatch(str(value)) for value in row.values):
        raise _misplaced(row)  # It is the header of a second table.
    if TENANT_KEY in named and named[TENANT_KEY] is None:
        raise ValueError(f"the cell under {TENANT_KEY!r} is empty")
    if any(str(named.get(key)).startswith("=") for key in ACCESS_KEYS):
        raise ValueError("an access column holds a formula with no saved result")
    if named.get(ROLES_KEY) is None:
        named.pop(ROLES_KEY, None)
    return with_typed_access(named)


def _misplaced(row: Cells) -> CommandError:
    return CommandError(
        f"{row.place}: this would restrict nothing. {ROLES_KEY!r} and {TENANT_KEY!r} must be "
        "the whole names of columns, in a table's one header row."
    )


def _cell(value: Any) -> Any:
    return value.strip() or None if isinstance(value, str) else value


def _reach(values: list[Any]) -> int:
    """The number of the last cell that is not empty."""
    return max((at for at, value in enumerate(values, start=1) if value is not None), default=0)
