"""How files are read, and where their text and cells go in a record under one mapping."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from semantic_retriever.content import join
from semantic_retriever.documents import ID_KEY, Json, entries_at, strings_at
from semantic_retriever.errors import MappingError, brief
from semantic_retriever.files.access import is_access_key
from semantic_retriever.files.messages import option
from semantic_retriever.schema.fields import DATE_TYPES, FLOAT_TYPES, INTEGER_RANGES, TEXT_TYPES
from semantic_retriever.schema.mapping import parse_mapping
from semantic_retriever.text.unicode import json_line

NUMBER_TYPES = {*INTEGER_RANGES, *FLOAT_TYPES}


class Cell(NamedTuple):
    """A value, and the text that shows it, such as 0.15 and "15%"."""

    value: Any
    text: str


@dataclass
class Layout:
    """The options of `read_files`. `field` takes the text, and `id_field` holds the ids."""

    declared: Mapping[str, Any]
    chosen_field: str | None
    id_field: str | None
    encoding: str | None
    delimiter: str | None
    header_row: int | None

    def __post_init__(self) -> None:
        self.mapping, field = parse_mapping(self.declared)[0], self.chosen_field
        self.types = {path: own.options.value_type for path, own in self.mapping.fields.items()}
        texts = [path for path, kind in self.types.items() if kind in TEXT_TYPES]
        searched = list(dict.fromkeys([*self.mapping.semantic, *texts]))
        if field and field not in searched:
            choices = f"{brief(searched)}, not {brief(field)}"
            raise MappingError(f"{option('field')} must be one of {choices}.")
        self.field = field or next(iter(searched), "text")
        self._content = {self.field, *self.mapping.semantic}
        #: The names by which a table's header is recognised.
        self.columns = {ID_KEY, self.id_field or ID_KEY, *self._content}

    def described(self, source: Json, **facts: str) -> Json:
        """The source with the facts about its file that it lacks, and that the mapping admits."""
        other = None if "" in self.mapping.strict else "keyword"
        admitted = (key for key in facts if self.types.get(key, other) in ("keyword", *TEXT_TYPES))
        return source | {key: facts[key] for key in admitted if facts[key] and key not in source}

    def has_text(self, source: Json) -> bool:
        return any(strings_at(source, path) for path in self._content)

    def with_text(self, source: Json, shown: Json) -> Json:
        """A row that has no place for text of its own gets lines of "column: value"."""
        if any(entries_at(source, path) for path in self._content):
            return source
        text = "\n".join(
            f"{key}: {value if isinstance(value, str) else json_line(value)}"
            for key, value in shown.items()
            if value is not None and not is_access_key(key)
        )
        return join(text, source, self.field)[0] if text else source

    def typed(self, cells: dict[str, Cell | None]) -> Json:
        """The cells as the types that the mapping declares. Empty ones go, except for the text."""
        filled = ((key, cell) for key, cell in cells.items() if cell or key in self._content)
        return {key: self._typed(key, cell) if cell else "" for key, cell in filled}

    def _typed(self, key: str, cell: Cell) -> Any:
        kind, value = self.types.get(key), cell.value
        if kind in NUMBER_TYPES or kind == "boolean" or kind in DATE_TYPES:
            with suppress(ValueError, RecursionError):  # The index says what the field takes.
                # Only a long number is a date in milliseconds; "2024" is a year.
                fits = kind not in DATE_TYPES or len(str(value)) > 8
                return json.loads(str(value).lower()) if fits else str(value)
        elif key in (ID_KEY, self.id_field):
            return str(value)
        return cell.text if kind and not isinstance(value, list) else value
