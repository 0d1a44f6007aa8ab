"""Finding the files to ingest, and reading them."""

import json
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any, NamedTuple

from semantic_retriever.cli.options import CommandError
from semantic_retriever.cli.terminal import counted, note
from semantic_retriever.errors import brief

_TEXT = (".txt", ".text", ".md", ".markdown", ".mdx", ".rst")
_LINES = (".jsonl", ".ndjson")
_NOT_UTF8 = "this is not UTF-8 text; save the file as UTF-8"


class Line(NamedTuple):
    place: str
    value: Any


class TextFile(NamedTuple):
    place: str
    id: str
    text: str


def read(sources: list[str]) -> Iterator[Line | TextFile]:
    """Every source is looked for before any is read."""
    files = [found for source in sources for found in _files(source)]
    for path, document_id in files:
        try:
            if path.suffix.lower() in _TEXT:
                yield TextFile(str(path), document_id, path.read_text(encoding="utf-8-sig"))
            else:
                with (
                    nullcontext(sys.stdin.buffer) if document_id == "-" else path.open("rb") as file
                ):
                    yield from _lines(file, "stdin" if document_id == "-" else str(path))
        except UnicodeDecodeError as error:
            line = error.object[: error.start].count(b"\n") + 1
            raise CommandError(f"{path}:{line}: {_NOT_UTF8}.") from None
        except OSError as error:
            raise CommandError(f"{path}: {error.strerror}.") from None


def _files(source: str) -> list[tuple[Path, str]]:
    """Paths with their ids. An id starts at the folder's name, so two READMEs stay two."""
    path = Path(source)
    if source == "-":
        return [(path, "-")]
    if not path.exists():
        raise CommandError(f"{source}: no such file or folder.")
    whole = Path(os.path.abspath(path))
    if not path.is_dir():
        return [(path, f"{whole.parent.name}/{path.name}")]
    found = list(_walk(path))
    wanted = [one for one in found if one.suffix.lower() in _TEXT + _LINES]
    if not wanted:
        raise CommandError(f"{source}: no file in it ends in {', '.join(_TEXT + _LINES)}.")
    if others := len(found) - len(wanted):
        endings = sorted({one.suffix.lower() or one.name for one in found} - {*_TEXT, *_LINES})
        note(f"{source}: left out {counted(others, 'file')} of other kinds, {brief(endings)}.")
    return [(one, (whole.name / one.relative_to(path)).as_posix()) for one in wanted]


def _walk(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if path.name.startswith("."):
            continue
        if path.is_file():
            yield path
        elif path.is_dir() and not path.is_symlink():
            yield from _walk(path)


def _lines(file: Iterable[bytes], name: str) -> Iterator[Line]:
    for number, raw in enumerate(file, start=1):
        place = f"{name}:{number}"
        try:
            if text := raw.decode("utf-8-sig").rstrip():
                yield Line(place, json.loads(text))
        except UnicodeDecodeError:
            raise CommandError(f"{place}: {_NOT_UTF8}.") from None
        except json.JSONDecodeError as error:
            raise CommandError(
                f"{place}: not valid JSON at column {error.colno} ({error.msg}). "
                "JSON Lines has one whole object on each line."
            ) from None
        except (ValueError, RecursionError):
            raise CommandError(f"{place}: a number is too long, or nesting too deep.") from None
