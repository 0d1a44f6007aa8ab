"""The YAML or TOML at the top of a text file."""

import re
import tomllib
from contextlib import suppress
from typing import Any

import yaml

from semantic_retriever.documents import Json, json_copy
from semantic_retriever.errors import DocumentError, brief
from semantic_retriever.files.access import ANY_ACCESS_KEY, MENTIONS_ACCESS, typed_access
from semantic_retriever.files.messages import note

_OPENING = re.compile(r"\s*^(---|\+\+\+)[ \t]*(yaml|toml)?[ \t]*$", re.MULTILINE)
_CLOSING = {"---": r"---|\.\.\.", "+++": r"\+\+\+"}
# Prose such as "Note: ..." starts with a capital.
_FIRST_KEY = re.compile(r"\n(?![A-Z])\w[\w.-]*[ \t]*(=|:\s)")
_PROSE = re.compile(r"(\n#.*)?\n[ \t]*\n\s*(#.*\n\s*)?[A-Z]")
_ACCESS_LINE = re.compile(rf"""\s*(<!--\s*|[-—]+\s*|:|\{{.*)?["']?{ANY_ACCESS_KEY}["']?\s*[:=]""")


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, and does not take `no`, `0123` or `12:30` for anything but text."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            name = self.construct_scalar(key)
            if name in seen:
                raise yaml.MarkedYAMLError(
                    problem=f"{brief(name)} is repeated", problem_mark=key.start_mark
                )
            seen.add(name)
            if name != "<<":
                key.tag = self.DEFAULT_SCALAR_TAG
        return super().construct_mapping(node, deep)

    def construct_plain(self, node: yaml.ScalarNode) -> Any:
        if re.fullmatch(r"true|false|-?(0|[1-9]\d*)(\.\d+(e[-+]\d+)?)?", node.value.lower()):
            return yaml.safe_load(node.value)
        return node.value


for _kind in ("bool", "int", "float"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_kind}", _Loader.construct_plain)


def split_front_matter(text: str, name: str) -> tuple[Json, str]:
    """The metadata, and the text after it."""
    metadata, start = _front_matter(text, name)
    _refuse_stray_access(text, start, name)
    return metadata, text[start:].lstrip("\n") if start else text


def _front_matter(text: str, name: str) -> tuple[Json, int]:
    opening = _OPENING.match(text)
    if not opening:
        return {}, 0
    closing = re.compile(rf"(?m)^({_CLOSING[opening[1]]})[ \t]*$").search(text, opening.end())
    block = text[opening.end() : closing.start() if closing else None]
    if _PROSE.match(block) and not MENTIONS_ACCESS.search(block):
        return {}, 0
    line = text.count("\n", 0, opening.end()) + 1
    cause = f"it is not closed by a line of {opening[1]}"
    if closing:
        # The padding makes the parsers count lines as the file does.
        padded = "\n" * (line - 1) + block
        try:
            if opening[1] == "+++" or opening[2] == "toml":
                parsed = tomllib.loads(padded)
            else:
                parsed = yaml.load(padded, _Loader) if block.strip() else {}
            if isinstance(parsed, dict):
                return typed_access(json_copy(parsed)), closing.end()
            cause = "it must be lines of 'key: value'"
        # PyYAML raises an AttributeError for a value that does not fit its explicit tag.
        except (yaml.YAMLError, ValueError, AttributeError, RecursionError) as error:
            cause = getattr(error, "problem", None) or str(error)
            with suppress(IndexError):  # Both parsers name the failing line last.
                line = int(re.findall(r"line (\d+), column", str(error))[-1])
    problem = f"{name}:{line}: the front matter cannot be read: {cause}"
    if MENTIONS_ACCESS.search(block):
        raise DocumentError(f"{problem}. It may hold an access key.")
    keyed = _FIRST_KEY.match(block)
    if keyed:  # Otherwise it was a thematic break.
        note(f"{problem}. The text is stored without its metadata.")
    return {}, closing.end() if keyed and closing else 0


def _refuse_stray_access(text: str, start: int, name: str) -> None:
    """Look for an access key in the first paragraph, and in blocks shaped like front matter."""
    watching, previous = True, ""
    for number, line in enumerate(text[start:].split("\n"), start=text.count("\n", 0, start) + 1):
        if line.lstrip().startswith(("```", "~~~")):
            return  # Code may show the keys as an example.
        if watching and _ACCESS_LINE.match(line):
            raise DocumentError(
                f"{name}:{number}: this is outside the front matter, so it would restrict "
                "nothing. Put it between two lines of --- at the very top, or under a heading "
                "if it is only text."
            )
        if line.rstrip() in _CLOSING:
            watching, line = True, ""
        elif line.startswith("#") or (previous.strip() and not line.strip()):
            watching = False
        previous = line
