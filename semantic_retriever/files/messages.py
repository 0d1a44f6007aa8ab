"""Telling the caller what was left out, and where a file is at fault."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache

from semantic_retriever.errors import DocumentError

_log = logging.getLogger("semantic_retriever.files")
for _name in (_log.name, "pypdfium2", "hwpx"):  # Python prints a warning that has no handler.
    logging.getLogger(_name).addHandler(logging.NullHandler())


@lru_cache(maxsize=1024)
def note(message: str) -> None:
    """A file may be read twice, so a note is given once until `read_files` is called again."""
    _log.warning("%s", message)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def option(name: str) -> str:
    return f"--{name.replace('_', '-')} ({name}= in Python)"


@contextmanager
def located(place: str) -> Iterator[None]:
    """Says where in the input a ValueError arose. A DocumentError names its place already."""
    try:
        yield
    except DocumentError:
        raise
    except ValueError as error:
        raise DocumentError(f"{place}: {str(error).rstrip('.')}.") from None
