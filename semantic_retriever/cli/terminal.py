"""Showing other people's text in a terminal, where it must not act as a command."""

import os
import sys

import regex

# Control characters, line separators, and the overrides that reverse the text after them.
_UNSAFE = regex.compile(r"[\p{Cc}\p{Cs}\u2028\u2029\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """One line, with each control character spelled out, as `\\x1b`."""
    return str(_UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text))


def note(message: str) -> None:
    print(printable(message), file=sys.stderr)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def wants_color(choice: str) -> bool:
    if choice != "auto":
        return choice == "always"
    return not os.environ.get("NO_COLOR") and (
        sys.stdout.isatty() or bool(os.environ.get("FORCE_COLOR"))
    )
