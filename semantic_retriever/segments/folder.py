"""Where segment files lie: `segments/<tenant key>/<layout>-<after>-<upto>-<version>.segment`."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from xxhash import xxh3_64_hexdigest

from semantic_retriever.schema.catalog import Catalog
from semantic_retriever.segments.format import LAYOUT
from semantic_retriever.segments.segment import Segment
from semantic_retriever.text.analyzers import analyzer_fingerprint

_NAME = re.compile(r"(\w+)-(\d+)-(\d+)-(\d+)\.segment", re.ASCII)
_FOLDER = re.compile(r"([0-9a-f]{16})(?:\.lock)?")
LAYOUT_PREFIX = f"v{LAYOUT}_"


class Listed(NamedTuple):
    after: int
    upto: int
    version: int
    path: str


def layout_of(catalog: Catalog) -> str:
    """Names all that a segment's content depends on, beside the documents."""
    fields = [
        (
            field.id,
            field.dimension,
            field.analyzer and analyzer_fingerprint(field.analyzer),
            field.options.ignore_above,
        )
        for field in catalog.fields.values()
    ]
    return LAYOUT_PREFIX + xxh3_64_hexdigest(repr((fields, catalog.title, catalog.era)).encode())


def file_name(layout: str, segment: Segment) -> str:
    return f"{layout}-{segment.after}-{segment.upto}-{segment.version}.segment"


def folder_name(key: int) -> str:
    return f"{key:016x}"


def tenant_folders(root: Path) -> set[str]:
    """File managers and sync tools leave entries of their own, here and in the folders."""
    return {found[1] for found in map(_FOLDER.fullmatch, _names_in(root)) if found}


def own_files(folder: Path) -> set[str]:
    """The names of the segment files of any layout, finished or not."""
    return {name for name in _names_in(folder) if name.endswith((".segment", ".new"))}


def list_files(folder: Path, layout: str) -> list[Listed]:
    return [
        Listed(int(name[2]), int(name[3]), int(name[4]), os.path.join(folder, name[0]))
        for name in map(_NAME.fullmatch, _names_in(folder))
        if name and name[1] == layout
    ]


def _names_in(folder: Path) -> list[str]:
    with suppress(OSError):
        return os.listdir(folder)
    return []
