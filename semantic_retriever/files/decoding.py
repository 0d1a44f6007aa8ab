"""From the bytes of a file or a pipe to its lines of text."""

import codecs
import io
import sys
from collections.abc import Iterator
from typing import Any

from semantic_retriever.errors import DocumentError
from semantic_retriever.files.messages import note, option
from semantic_retriever.files.sources import HTML, SourceFile

_SAMPLE_BYTES = 2**20
#: A few accented letters fit every code page of single bytes, so a weak guess is Windows-1252.
_WIDE, _WEAK = ("utf", "cp949", "cp932", "shift_jis", "euc", "gb", "big5"), 0.08
# No decoder gives a lone surrogate. It marks bad bytes, so that the error can name their line.
_BAD, _MARK_BAD = "\ud800", "semantic_retriever.mark"
codecs.register_error(_MARK_BAD, lambda error: (_BAD, error.end))


def text_lines(file: SourceFile, encoding: str | None) -> Iterator[str]:
    """The lines as they are read, with every kind of line ending turned into a line feed."""
    source: Any = file.path.open("rb") if file.path else sys.stdin.buffer
    with io.BufferedReader(source, _SAMPLE_BYTES) as stream:
        encoding = encoding or _encoding(stream.peek(), file)
        for number, line in enumerate(io.TextIOWrapper(stream, encoding, _MARK_BAD), start=1):
            if _BAD in line:
                raise DocumentError(
                    f"{file.name}:{number}: this is not {encoding.upper()} text. Save the file as "
                    f"UTF-8, or name its encoding with {option('encoding')}."
                )
            yield line.removeprefix("\ufeff")  # Joined files have a mark on later lines too.


def _encoding(sample: bytes, file: SourceFile) -> str:
    # UTF-8 is no guess, and a few bad bytes in it are damage. The escape starts ISO-2022.
    text = sample.decode("utf-8", _MARK_BAD)
    beyond_ascii = len(text) - len(text.encode("ascii", "ignore"))
    if "\0" not in text and "\x1b$B" not in text and 3 * text.count(_BAD) <= beyond_ascii:
        return "utf-8"
    import chardet

    if beyond_ascii and "\0" not in text:  # Plain lines would drown the ones that tell.
        lines = sample.splitlines(keepends=True)
        declared = b"charset" if file.kind in HTML else b"\0"
        sample = b"".join(line for line in lines if declared in line or not line.isascii())
    era = chardet.EncodingEra.ALL if b"charset" in sample else chardet.EncodingEra.MODERN_WEB
    guess = chardet.detect(sample, encoding_era=era, prefer_superset=True, no_match_encoding=None)
    if not (encoding := (guess["encoding"] or "").lower()):
        raise ValueError(f"this is not text in a known encoding; name it with {option('encoding')}")
    encoding = encoding if guess["confidence"] > _WEAK or encoding.startswith(_WIDE) else "cp1252"
    if not encoding.startswith("utf"):
        note(f"{file.name}: read as {encoding}. If that is wrong, use {option('encoding')}.")
    return encoding
