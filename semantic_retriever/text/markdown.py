"""The structure of a Markdown text: its headings, and the blocks that should not be cut."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

# Parsing is slow, and most text has no heading, code fence or table.
_STRUCTURE = re.compile(r"^[ \t\ufeff]*+(?:#{1,6}[ \t]|```|~~~|[-=|:][-=|: ]*+\r?$)", re.MULTILINE)
_LINE_END = re.compile(r"\r\n?|\n")
_LONGEST_HEADING = 200
_LONGEST_TABLE_HEADER = 400
_LONGEST_BLOCK_OPENING = 2000


class Heading(NamedTuple):
    """`path` has the titles of its ancestors, then its own, and `starts` where they begin."""

    start: int
    end: int
    path: tuple[str, ...]
    starts: tuple[int, ...]


class Block(NamedTuple):
    """A code fence or a table. A table's `header` is its first line, and its rows follow `body`."""

    start: int
    end: int
    body: int
    header: str = ""


class Outline(NamedTuple):
    text: str
    headings: list[Heading]
    blocks: list[Block]

    def sections(self) -> Iterator[tuple[int, int]]:
        """Spans that cover the text. A heading with no text of its own joins the next section."""
        cuts, previous_end = [0], 0
        for heading in self.headings:
            if self.text[previous_end : heading.start].strip("\ufeff \t\r\n"):
                cuts.append(heading.start)
            previous_end = heading.end
        return pairwise([*cuts, len(self.text)])

    def context(self, start: int, end: int) -> tuple[tuple[str, ...], str]:
        """The headings of a passage, and the text outside it that it should be read with."""
        if not self.headings and not self.blocks:
            return (), ""
        path, starts = self._heading_over(start, end)[2:]
        above = [title for title, at in zip(path, starts, strict=True) if at < start]
        table = self.block_around(start)
        lines = filter(None, [" > ".join(above), table and table.header])
        return path, "".join(f"{line}\n" for line in lines)

    def preamble(self, start: int, end: int) -> str:
        """The lines that a span needs before it to keep its context as a text of its own."""
        above = [at for at in self._heading_over(start, end).starts if at < start]
        headings = (self.headings[bisect_left(self.headings, (at,))] for at in above)
        lines = [self.text[heading.start : heading.end] for heading in headings]
        block = self.block_around(start)
        if block and block.body <= min(start, block.start + _LONGEST_BLOCK_OPENING):
            lines.append(self.text[block.start : block.body])
        return "".join(lines)

    def text_start(self, start: int, end: int) -> int:
        """Where a span's own text begins, after the headings that open it."""
        return max(start, self._heading_over(start, end).end)

    def blocks_within(self, start: int, end: int) -> list[Block]:
        first, last = (bisect_left(self.blocks, (position,)) for position in (start, end))
        return self.blocks[first:last]

    def block_around(self, position: int) -> Block | None:
        """The block that a cut at this position would divide."""
        at = bisect_left(self.blocks, (position,))
        return self.blocks[at - 1] if at and position < self.blocks[at - 1].end else None

    def _heading_over(self, start: int, end: int) -> Heading:
        at = bisect_right(self.headings, start, key=lambda heading: heading.start)
        found = self.headings[at - 1] if at else Heading(0, 0, (), ())
        while at < len(self.headings) and (following := self.headings[at]).end <= end:
            if self.text[max(start, found.end) : following.start].strip("\ufeff \t\r\n"):
                break
            found, at = following, at + 1
        return found


def outline_of(text: str) -> Outline:
    outline = Outline(text, [], [])
    if ("\n" not in text and not text.startswith("#")) or not _STRUCTURE.search(text):
        return outline
    lines = [0, *(found.end() for found in _LINE_END.finditer(text)), len(text)]
    tokens = _parser(inline=False).parse(text.removeprefix("\ufeff"))
    ancestors: list[tuple[str, str, int]] = []
    for token, following in zip(tokens, tokens[1:] + tokens[:1], strict=True):
        if token.type not in ("heading_open", "fence", "table_open"):
            continue
        first, last = token.map
        start, end = lines[first], lines[last]
        if token.type == "fence":
            outline.blocks.append(Block(start, end, lines[first + 1]))
        elif token.type == "table_open":
            header = " ".join(text[start : lines[first + 1]].split())[:_LONGEST_TABLE_HEADER]
            outline.blocks.append(Block(start, end, lines[first + 2], header))
        elif not token.level and (title := _title(following.content)):
            ancestors = [above for above in ancestors if above[0] < token.tag]
            ancestors.append((token.tag, title, start))
            _, path, starts = zip(*ancestors, strict=True)
            outline.headings.append(Heading(start, end, path, starts))
    return outline


def _title(written: str) -> str:
    """Nothing for what is plainly a paragraph with a rule under it."""
    if "\n" in written or len(written) > 10 * _LONGEST_HEADING:
        return ""
    (parsed,) = _parser(inline=True).parseInline(written)
    parts = [part.content for part in parsed.children if part.type != "html_inline"]
    title = "".join(parts).strip()
    return title if len(title) <= _LONGEST_HEADING else ""


@cache
def _parser(*, inline: bool) -> Any:
    from markdown_it import MarkdownIt

    parser = MarkdownIt("commonmark").enable("table").disable("html_block")
    return parser if inline else parser.disable(["inline", "text_join"])
