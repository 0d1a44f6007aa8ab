"""Comparing a mapping with the stored one."""

from collections.abc import Iterator

from semantic_retriever.errors import MappingError, brief
from semantic_retriever.schema.fields import UPDATABLE, AnyField
from semantic_retriever.schema.mapping import Mapping, checked_mapping


class MappingConflict(MappingError):
    """The index was opened with another mapping than the stored one."""


def require_same(stored: Mapping, given: Mapping) -> None:
    """Refuse a mapping that says anything the stored one does not."""
    advice = "Open the index without a mapping, and use update_mapping() to change it."
    for path, field in given.fields.items():
        if path not in stored.fields:
            raise MappingConflict(f"Field {brief(path)} is not in the stored mapping. {advice}")
        for _, difference in _differences(stored.fields[path].options, field.options):
            raise MappingConflict(f"Field {brief(path)}: {difference}. {advice}")
    for path, options in given.written.items():
        if "dynamic" in options and (path in given.strict) != (path in stored.strict):
            raise MappingConflict(f"'dynamic' differs from the stored mapping. {advice}")


def updated(stored: Mapping, given: Mapping) -> Mapping:
    """The stored mapping with the given fields added or restated."""
    written = dict(stored.written)
    for path, options in given.written.items():
        if path in written and (path in stored.fields) != (path in given.fields):
            raise MappingError(f"Field {brief(path)} cannot change between object and value.")
        if path not in given.fields:
            written[path] = written.get(path, {}) | options
        elif kept := written.get(path, {}).get("fields"):
            written[path] = options | {"fields": kept | options.get("fields", {})}
        else:
            written[path] = options
    merged = checked_mapping(written)
    for path, field in stored.fields.items():
        for option, difference in _differences(field.options, merged.fields[path].options):
            if option not in UPDATABLE:
                raise MappingError(
                    f"Field {brief(path)}: {difference}, and it cannot be updated. "
                    "Restate it unchanged, or add a new field."
                )
    return merged


def _differences(stored: AnyField, given: AnyField) -> Iterator[tuple[str, str]]:
    if stored.type != given.type:
        yield "type", f"'type' is {stored.type!r} in the stored mapping, not {given.type!r}"
        return
    old, new = stored.model_dump(exclude={"fields"}), given.model_dump(exclude={"fields"})
    for option, value in old.items():
        if value != new[option]:
            was, now = ("omitted" if v is None else repr(v) for v in (value, new[option]))
            yield option, f"{option!r} is {was} in the stored mapping and {now} here"
