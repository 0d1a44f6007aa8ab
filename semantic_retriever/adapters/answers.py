"""What a tool tells a model: one JSON object a line, within a number of characters."""

import json
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from semantic_retriever.documents import Hit, Json
from semantic_retriever.text.unicode import json_line

_LEFT_OUT = "({} more left out for lack of room.)"
_dumps = json.JSONEncoder(ensure_ascii=False).encode


@dataclass(frozen=True)
class ToolResult:
    """`text` is for the model and `hits` are those it cites. `refused` marks a failed call."""

    text: str
    hits: Sequence[Hit] = ()
    refused: bool = False


def passage_lines(hits: list[Hit], citations: list[Json], room: int) -> ToolResult:
    """Long values are cut first, and then the last hits are dropped."""

    def text(count: int, longest: int) -> str:
        lines = [
            json_line(_shortened(citation, longest) | {"text": _cut(hit.text, longest)})
            for hit, citation in zip(hits[:count], citations, strict=False)
        ]
        return _joined(lines, len(hits))

    count = len(hits)
    if len(whole := text(count, room)) <= room:
        return ToolResult(whole, hits)
    if len(text(count, room // 100)) > room:
        count = bisect_right(range(1, count), room, key=lambda n: len(text(n, room // 100)))
    longest = bisect_right(range(1, room + 1), room, key=lambda n: len(text(count, n)))
    return ToolResult(text(count, longest), hits[:count])


def value_lines(counts: Sequence[tuple[Any, int]], room: int) -> ToolResult:
    lines: list[str] = []
    left = room - len(_LEFT_OUT.format(len(counts)))
    for value, count in counts:
        line = json_line({"value": _cut(value, room // 4), "documents": count})
        if (left := left - len(line) - 1) < 0:
            break
        lines.append(line)
    return ToolResult(_joined(lines, len(counts)))


def document_line(citation: Json, text: str, offset: int, room: int) -> ToolResult:
    """As much of the text from `offset` on as fits, with `next_offset` if there is more."""
    citation = _shortened(citation, room // 20)

    def line(size: int) -> str:
        more = {"next_offset": offset + size} if offset + size < len(text) else {}
        return json_line({**citation, "text": text[offset : offset + size], **more})

    size = bisect_right(range(1, room), room, key=lambda size: len(line(size)))
    return ToolResult(line(size) if size else _LEFT_OUT.format(1))


def _joined(lines: list[str], total: int) -> str:
    note = [_LEFT_OUT.format(total - len(lines))] if len(lines) < total else []
    return "\n".join(lines + note)


def _shortened(citation: Mapping[str, Any], longest: int) -> Json:
    """What `fetch` has to be given back is never cut."""
    short = dict(citation)
    if "metadata" in short:
        short["metadata"] = {key: _cut(value, longest) for key, value in short["metadata"].items()}
    if "headings" in short:
        short["headings"] = [_cut(heading, longest) for heading in short["headings"]]
    return short


def _cut(value: Any, longest: int) -> Any:
    text = value if isinstance(value, str) else _dumps(value)
    return value if len(text) <= longest else text[:longest] + "…"
