"""Showing other people's text in a terminal, where it must not act as a command."""

import logging
import sys

import regex

# Control characters, line separators, and the overrides that reverse the text after them.
_UNSAFE = regex.compile(r"[\p{Cc}\p{Cs}\u2028\u2029\u202a-\u202e\u2066-\u2069]")
_SHOWN_CHARS, _LEAD_CHARS = 500, 100


class Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        note(f"warning: {record.getMessage()}")


def printable(text: str) -> str:
    """One line, with each control character spelled out, as `\\x1b`."""
    return str(_UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text))


def note(message: str) -> None:
    print(printable(message), file=sys.stderr)


def excerpt(text: str, spans: list[tuple[int, int]], *, color: bool, whole: bool) -> str:
    """The passage on one line. Unless `whole`, a long one is cut to show its first match."""
    length = len(text) if whole else _SHOWN_CHARS
    first = max(0, min(spans[0][0] - _LEAD_CHARS, len(text) - length)) if spans else 0
    shown, at, last = "… " if first else "", first, first + length
    for start, end in spans if color else ():
        if end <= last:
            shown += f"{_plain(text[at:start])}\x1b[1;33m{_plain(text[start:end])}\x1b[0m"
            at = end
    return (shown + _plain(text[at:last]) + (" …" if last < len(text) else "")).strip()


def _plain(text: str) -> str:
    return printable(regex.sub(r"\s+", " ", text))
