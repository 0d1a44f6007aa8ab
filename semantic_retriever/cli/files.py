"""Finding the files to ingest."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from semantic_retriever.cli.options import CommandError
from semantic_retriever.cli.terminal import counted, note
from semantic_retriever.errors import brief

TEXT = (".txt", ".text", ".md", ".markdown", ".mdx", ".rst")
LINES = (".jsonl", ".ndjson")
HTML = (".html", ".htm")
KINDS = (*TEXT, *LINES, *HTML, ".pdf", ".docx", ".csv", ".tsv", ".xlsx", ".json")


@dataclass(frozen=True)
class SourceFile:
    """`path` is as it was typed, or None for stdin. `folder` is the one it was found in."""

    path: Path | None
    id: str
    folder: str | None = None

    @property
    def named(self) -> bool:
        return self.folder is None

    @property
    def name(self) -> str:
        return "stdin" if self.path is None else str(self.path)

    @property
    def kind(self) -> str:
        return ".jsonl" if self.path is None else self.path.suffix.lower()

    @cached_property
    def resolved(self) -> Path | None:
        return None if self.path is None else self.path.resolve()

    def origin(self, part: str | None) -> "Origin | None":
        return None if self.resolved is None else Origin(self, part)


class Origin(NamedTuple):
    """A document's id is its file's followed by `part`, such as "" or "#page=3".

    `part` is None where the file gave the document an id of its own.
    """

    file: SourceFile
    part: str | None


def find_files(source: str) -> list[SourceFile]:
    """An id starts at the folder's name, so two READMEs stay two."""
    if source == "-":
        return [SourceFile(None, "-")]
    path = Path(source)
    if not path.exists():
        raise CommandError(f"{source}: no such file or folder.")
    whole = Path(os.path.abspath(path))
    if not path.is_dir():
        return [SourceFile(path, f"{whole.parent.name}/{path.name}")]
    found = list(_walk(path))
    wanted = [file for file in found if file.suffix.lower() in KINDS]
    if not wanted:
        raise CommandError(f"{source}: no file in it ends in {', '.join(KINDS)}.")
    if others := len(found) - len(wanted):
        endings = sorted({file.suffix.lower() or file.name for file in found} - {*KINDS})
        note(f"{source}: left out {counted(others, 'file')} of other kinds, {brief(endings)}.")
    return [
        SourceFile(file, (whole.name / file.relative_to(path)).as_posix(), source)
        for file in wanted
    ]


def _walk(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if path.name.startswith("."):
            continue
        if path.is_file():
            yield path
        elif path.is_dir() and not path.is_symlink():
            yield from _walk(path)
