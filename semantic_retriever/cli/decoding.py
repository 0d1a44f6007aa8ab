"""From the bytes of a file or a pipe to its lines of text."""

import codecs
import io
import re
from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import BinaryIO

from semantic_retriever.cli.options import CommandError
from semantic_retriever.cli.terminal import note

_BLOCK = 2**16
_CONTEXT = 2048
_UNICODE = ["utf-8", "utf-16", "utf-16-le", "utf-16-be"]
_USUAL = [*_UNICODE, "cp949", "cp1252"]
_RARE = ["cp932", "gb18030", "big5", "cp874", "cp1250", "cp1251", "cp1253", "cp1254", "cp1256"]
#: A few bytes fit many code pages, so a rare one has to win by this much confidence.
_LEAD = 0.06
_TELLING = re.compile(rb"[\x00\x80-\xff]")

# No decoder gives a lone surrogate. It marks bad bytes, so that the error can name their line.
_BAD, _MARK_BAD = "\ud800", "semantic_retriever.mark"
codecs.register_error(_MARK_BAD, lambda error: (_BAD, error.end))


def text_lines(file: BinaryIO, name: str) -> Iterator[str]:
    """The lines as they are read, with every kind of line ending turned into a line feed."""
    for number, line in enumerate(_split(_decoded(file, name)), start=1):
        if _BAD in line:
            raise CommandError(
                f"{name}:{number}: this is not UTF-8 text, or it is not in the encoding of the "
                "other lines; save the file as UTF-8."
            )
        yield line.removeprefix("\ufeff")  # Joined files have a mark on later lines too.


def _decoded(file: BinaryIO, name: str) -> Iterator[str]:
    blocks = iter(partial(file.read, _BLOCK), b"")
    for block in blocks:
        # ASCII is the same in all of the code pages, so the choice waits for another byte.
        if telling := _TELLING.search(block):
            block += next(blocks, b"")
            encoding = _encoding(block[max(0, telling.start() - _CONTEXT) :], name)
            yield from codecs.iterdecode(chain([block], blocks), encoding, _MARK_BAD)
        else:
            yield block.decode("ascii")


def _encoding(sample: bytes, name: str) -> str:
    # UTF-8 is no guess. A few bad bytes in it are damage, and not a sign of a code page.
    text = sample.decode("utf-8", _MARK_BAD)
    beyond_ascii = len(text) - len(text.encode("ascii", "ignore"))
    if "\0" not in text and 3 * text.count(_BAD) <= beyond_ascii:
        return "utf-8"

    import chardet

    guesses = chardet.detect_all(
        sample,
        ignore_threshold=True,
        max_bytes=_BLOCK,
        include_encodings=_USUAL + _RARE,
        no_match_encoding=None,
        compat_names=False,
    )
    scores = {
        guess["encoding"]: guess["confidence"] - (_LEAD if guess["encoding"] in _RARE else 0)
        for guess in guesses
    }
    encoding = max(scores, key=scores.__getitem__)
    if encoding is None or scores[encoding] < 0:
        raise CommandError(f"{name}: this is not text in a known encoding; save it as UTF-8.")
    if encoding not in _UNICODE:
        note(f"{name}: read as {encoding}. If that is wrong, save it as UTF-8.")
    return encoding


def _split(chunks: Iterator[str]) -> Iterator[str]:
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    unfinished: list[str] = []
    for chunk in chain(chunks, [None]):
        *ends, rest = newlines.decode(chunk or "", final=chunk is None).split("\n")
        for end in ends:
            yield "".join([*unfinished, end, "\n"])
            unfinished.clear()
        unfinished.append(rest)
    if last := "".join(unfinished):
        yield last
