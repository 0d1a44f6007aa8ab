"""Checking a document's values against the declared fields, and reading their text."""

import base64
from collections.abc import Iterable, Sequence
from typing import Any

from semantic_retriever.dates import instant
from semantic_retriever.documents import (
    ROLES_KEY,
    TENANT_KEY,
    Json,
    entries_at,
    strings_at,
    values_at,
)
from semantic_retriever.errors import brief
from semantic_retriever.schema.fields import DATE_TYPES, FLOAT_TYPES, INTEGER_RANGES
from semantic_retriever.schema.mapping import FieldMapping, Mapping
from semantic_retriever.text.markdown import Outline, outline_of
from semantic_retriever.text.unicode import is_blank

#: A passage's text, its headings, and the headings and table header that apply and lie outside it.
Passage = tuple[str, tuple[str, ...], str]


def texts(field: FieldMapping, source: Json) -> list[str]:
    """The strings of a field, as they are embedded and shown."""
    if field.plain and type(text := source.get(field.source_path)) is str:
        return [text]
    return [decoded(field, string) for string in strings_at(source, field.source_path)]


def decoded(field: FieldMapping, string: str) -> str:
    return _decoded(string) if field.binary else string


def passages_at(strings: list[str], spans: Iterable[Sequence[int]]) -> list[Passage]:
    """The passages at spans of (item, start, end)."""
    outlines: dict[int, Outline] = {}
    passages = []
    for item, start, end in spans:
        if item not in outlines:
            outlines[item] = outline_of(strings[item])
        passages.append((strings[item][start:end], *outlines[item].context(start, end)))
    return passages


def is_searchable(field: FieldMapping, text: str) -> bool:
    """Blank text is never a hit. An external vector may stand for something that has no text."""
    return not is_blank(text) if text else bool(field.semantic and field.semantic.external)


def check_values(mapping: Mapping, source: Json) -> None:
    """Raise a ValueError for the first value that its mapping does not admit."""
    for field in mapping.fields.values():
        for value in values_at(source, field.source_path):
            if value is not None and (expected := _expected(field, value)):
                raise ValueError(f"field {brief(field.path)} takes {expected}, not {brief(value)}")
    for path in mapping.objects:
        for value in values_at(source, path):
            if not isinstance(value, dict | None):
                raise ValueError(f"field {brief(path)} takes objects, not {brief(value)}")
    for path in mapping.strict:
        for node in values_at(source, path) if path else [source]:
            for key in node if isinstance(node, dict) else ():
                child = f"{path}.{key}" if path else key
                if child not in mapping.written and child not in (TENANT_KEY, ROLES_KEY):
                    raise ValueError(f"{brief(child)} is not declared, and the mapping is strict")


def drop_generated(mapping: Mapping, source: Json) -> None:
    """Remove the embeddings that a document exported from OpenSearch carries beside its text."""
    for field in mapping.fields.values():
        parent, _, name = (field.info_path or "").rpartition(".")
        if name and (parent or name in source) and strings_at(source, field.path):
            for node in values_at(source, parent) if parent else [source]:
                if entries_at(node, f"{name}.model") or entries_at(node, f"{name}.embedding"):
                    node.pop(name, None)


def _expected(field: FieldMapping, value: Any) -> str | None:
    """What the field takes, if that is not this value."""
    kind = field.options.value_type
    if (allowed := INTEGER_RANGES.get(kind)) is not None:
        fits = type(value) in (int, float) and value % 1 == 0 and int(value) in allowed
        return None if fits else f"whole numbers from {allowed.start} to {allowed.stop - 1}"
    if kind in FLOAT_TYPES:
        return None if type(value) in (int, float) else "numbers"
    if kind == "boolean":
        return None if type(value) is bool else "true or false"
    if kind in DATE_TYPES:
        formats = set((field.options.format or "date||epoch_millis").split("||"))
        if type(value) is int and "epoch_millis" in formats:
            return None
        if type(value) is str and formats != {"epoch_millis"} and instant(value) is not None:
            return None
        return f"dates ({field.options.format or 'YYYY-MM-DD[Thh:mm...], or epoch milliseconds'})"
    if type(value) is not str:
        return "strings"
    if kind == "binary":
        try:
            _decoded(value) if field.semantic else base64.b64decode(value, validate=True)
        except ValueError:
            return "Base64 of UTF-8 text" if field.semantic else "Base64"
    return None


def _decoded(value: str) -> str:
    return base64.b64decode(value, validate=True).decode()
