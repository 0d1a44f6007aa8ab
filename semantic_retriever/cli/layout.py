"""Where a file's text and a row's cells go in a record, under one mapping."""

import json
import re
from contextlib import suppress
from typing import Any

from semantic_retriever import Record
from semantic_retriever.adapters.tool import json_line, text_fields
from semantic_retriever.cli.access_values import ANY_ACCESS_KEY
from semantic_retriever.cli.lines import ENVELOPE
from semantic_retriever.cli.options import CommandError
from semantic_retriever.content import join
from semantic_retriever.documents import ID_KEY, Json, entries_at, strings_at
from semantic_retriever.errors import brief
from semantic_retriever.schema.fields import DATE_TYPES, FLOAT_TYPES, INTEGER_RANGES
from semantic_retriever.schema.mapping import parse_mapping

PAGE_KEY = "page"
_NOT_TEXT = {"boolean", *INTEGER_RANGES, *FLOAT_TYPES}


class Layout:
    """`field` takes the text. `id_field` holds the ids, unless `_id` does."""

    def __init__(self, mapping: Json, field: str | None, id_field: str | None) -> None:
        self.mapping = parse_mapping(mapping)[0]
        searched = list(text_fields(mapping))
        if field and field not in searched:
            raise CommandError(f"--field must be one of {brief(searched)}, not {brief(field)}.")
        self.field = field or next(iter(searched), "text")
        self.id_field = id_field
        self._content = {self.field, *self.mapping.semantic}
        #: The names by which a table's header is recognised.
        self.columns = {ID_KEY, id_field or ID_KEY, *self._content}

    def record(self, document_id: str, text: str, metadata: Json) -> Record:
        """Metadata in the text's way goes to the attachment, where the adapters look for it."""
        source, displaced = join(text, metadata, self.field)
        return Record(
            document_id, source, attachment={"metadata": displaced} if displaced else None
        )

    def has_text(self, source: Json) -> bool:
        return any(strings_at(source, path) for path in self._content)

    def row_text(self, source: Json) -> str | None:
        """A row as lines of "column: value", or None if it has a place for text of its own."""
        if any(entries_at(source, path) for path in self._content):
            return None
        return "\n".join(
            f"{key}: {value if isinstance(value, str) else json_line(value)}"
            for key, value in source.items()
            if value is not None and key not in ENVELOPE and not re.fullmatch(ANY_ACCESS_KEY, key)
        )

    def typed(self, cells: Json) -> Json:
        """The cells as the types that the mapping declares. Empty ones go, except for the text."""
        return {
            key: self._typed(key, "" if value is None else value)
            for key, value in cells.items()
            if value is not None or key in self._content
        }

    def _typed(self, key: str, value: Any) -> Any:
        field = self.mapping.fields.get(key)
        kind = field.options.value_type if field else None
        if kind in _NOT_TEXT or kind in DATE_TYPES:
            with suppress(ValueError, RecursionError):  # The index says what the field takes.
                # Only a long number is a date in milliseconds; "2024" is a year.
                if kind in _NOT_TEXT or len(str(value)) > 8:
                    return json.loads(str(value).lower())
        elif (field or key in (ID_KEY, self.id_field)) and not isinstance(value, list):
            return str(value)
        return value
