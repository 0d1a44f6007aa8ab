"""Showing other people's text in a terminal, where it must not act as a command."""

import os
import sys

import regex

# Control characters, line separators, and the overrides that reverse the text after them.
_UNSAFE = regex.compile(r"[\p{Cc}\p{Cs}\u2028\u2029\u202a-\u202e\u2066-\u2069]")

#: The library's advice names Python calls and arguments. These are their counterparts here.
_COMMAND_TERMS = {
    "a scope with ALL_ROLES": "--all-roles",
    "repair()": "`semantic-retriever repair`",
    "check()": "`semantic-retriever check`",
    "update()": "update",
    "upsert()": "the ingest command",
    "update_mapping()": "Python's index.update_mapping()",
    "without chroma=": "without --chroma",
    "database_url and chroma": "--database-url and --chroma",
    "with fields=": "with --field",
    "pass vector=, or use mode='keyword'": "use --mode keyword",
    "pass its object in models=": "use Python to pass its object in models=",
    "Pass it again in models=": "Only Python can pass it again, in models=",
}


def in_command_terms(message: object) -> str:
    text = str(message)
    for python, command in _COMMAND_TERMS.items():
        text = text.replace(python, command)
    return text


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
