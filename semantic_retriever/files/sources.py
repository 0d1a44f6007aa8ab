"""Finding the files of a source, and giving each its id."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from semantic_retriever.errors import DocumentError, brief
from semantic_retriever.files.messages import counted, note
from semantic_retriever.text.unicode import normalized

TEXT = (".txt", ".text", ".md", ".markdown", ".mdx", ".rst")
LINES = (".jsonl", ".ndjson")
HTML = (".html", ".htm")
WORKBOOKS = (".xlsx", ".xlsm")
_OFFICE = (".docx", ".docm", ".pptx", ".pptm", ".ppsx", ".odt", ".odp", ".ods", ".xls", ".rtf")
_OTHERS = (".csv", ".tsv", ".json", ".pdf", ".epub", ".hwpx", ".hwp")
KINDS = (*TEXT, *LINES, *HTML, *WORKBOOKS, *_OFFICE, *_OTHERS)


class SourceFile(NamedTuple):
    """`path` is as it was typed, or None for stdin. `folder` is the one that was named, if any.

    `root` is the source's name, and `id` is that with the path from there on.
    """

    path: Path | None
    root: str = ""
    id: str = ""
    folder: Path | None = None

    @property
    def name(self) -> str:
        return "stdin" if self.path is None else str(self.path)

    @property
    def kind(self) -> str:
        return ".jsonl" if self.path is None else self.path.suffix.lower()


def find_files(source: str | os.PathLike[str], prefix: str) -> list[SourceFile]:
    """An id starts at the folder's name, so that the READMEs of two folders stay two."""
    if source == "-":
        return [SourceFile(None)]
    path = Path(source).expanduser()
    if not source or not os.path.exists(path):
        raise DocumentError(f"{source}: no such file or folder.")
    folder = path if path.is_dir() else None
    found = list(_walk(path)) if folder else [path]
    wanted = [file for file in found if file.suffix.lower() in KINDS or not folder]
    if not wanted:
        raise DocumentError(f"{source}: no file in it ends in {', '.join(KINDS)}.")
    if others := len(found) - len(wanted):
        endings = sorted({file.suffix.lower() or file.name for file in found} - {*KINDS})
        note(f"{source}: left out {counted(others, 'file')} of other kinds, {brief(endings)}.")
    top = folder or path.parent
    root = os.path.basename(os.path.abspath(top))
    root = normalized(f"{prefix.rstrip('/')}/{root}" if prefix else root)
    return [SourceFile(file, root, id_under(root, top, file), folder) for file in wanted]


def id_under(root: str, folder: Path, file: Path) -> str:
    return normalized(f"{root}/{file.relative_to(folder).as_posix()}")


def _walk(folder: Path) -> Iterator[Path]:
    """Office keeps a lock file, whose name starts with "~$", beside a document that is open."""
    for path in sorted(folder.iterdir()):
        if path.name.startswith((".", "~$")):
            continue
        if path.is_file():
            yield path
        elif path.is_dir() and not path.is_symlink():
            yield from _walk(path)
