"""The structure of a Markdown text: its headings, and the blocks that should not be cut."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import pairwise
from typing import Any, NamedTuple

import regex

# Parsing is slow, and most text has no heading, code fence or table.
_STRUCTURE = re.compile(r"\n[ \t\ufeff]*+(?:#{1,6}[ \t]|```|~~~|[-=|:][-=|: ]*+\r?$)", re.M)
_LINE_END = re.compile(r"\r\n?|\n")
#: A letter, a digit or an emoji. A span with none, such as a rule, means nothing on its own.
WORD_CHARACTER = regex.compile(r"[\p{L}\p{N}\p{Extended_Pictographic}]")
_LAST_WORD_CHARACTER = regex.compile(WORD_CHARACTER.pattern, regex.REVERSE)
_FRONT_MATTER = re.compile(r"---[ \t]*\r?\n(?=[\w-]+:).*?\n(?:---|\.\.\.)(?=\s|$)", re.DOTALL)
#: Other HTML often has a heading on its next line, which CommonMark would swallow.
_VERBATIM_HTML = re.compile(r"<!--|<(?:pre|script|style|textarea)\b", re.IGNORECASE)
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
        """Spans that cover the text.

        A section with no words below its heading joins the next one, or at the end the one before.
        """
        cuts, previous_end = [0], 0
        for heading in self.headings:
            if WORD_CHARACTER.search(self.text, previous_end, heading.start):
                cuts.append(heading.start)
            previous_end = heading.end
        if len(cuts) > 1 and not WORD_CHARACTER.search(self.text, previous_end):
            cuts.pop()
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

    def last_word(self, start: int, end: int) -> int:
        """Where the last letter of a span is, apart from the headings that close the span."""
        at = bisect_left(self.headings, (end,))
        while at and (heading := self.headings[at - 1]).start >= start:
            if WORD_CHARACTER.search(self.text, heading.end, end):
                break
            at, end = at - 1, heading.start
        found = _LAST_WORD_CHARACTER.search(self.text, start, end)
        return found.start() if found else start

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
            if WORD_CHARACTER.search(self.text, max(start, found.end), following.start):
                break
            found, at = following, at + 1
        return found


def outline_of(text: str) -> Outline:
    outline = Outline(text, [], [])
    if ("\n" not in text and not text.startswith("#")) or not _STRUCTURE.search(f"\n{text}"):
        return outline
    lines = [0, *(found.end() for found in _LINE_END.finditer(text)), len(text)]
    source = text.removeprefix("\ufeff")
    if front_matter := _FRONT_MATTER.match(source):  # Its last line would underline a heading.
        source = "\n" * len(_LINE_END.findall(front_matter[0])) + source[front_matter.end() :]
    tokens = _parser(inline=False).parse(source)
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
    from markdown_it import MarkdownIt, rules_block

    parser = MarkdownIt("commonmark").enable("table")
    interrupts = ["paragraph", "reference", "blockquote", "list"]
    for name, applies in (("fence", _may_open_fence), ("html_block", _opens_verbatim_html)):
        rule = partial(_only_if, applies, getattr(rules_block, name))
        parser.block.ruler.at(name, rule, {"alt": interrupts})
    return parser if inline else parser.disable(["inline", "text_join"])


def _only_if(
    applies: Callable[[Any, int], bool], rule: Callable[..., bool], state: Any, at: int, *rest: Any
) -> bool:
    return applies(state, at) and rule(state, at, *rest)


def _may_open_fence(state: Any, at: int) -> bool:
    """Bare tildes may instead underline a title, as in reStructuredText, or be a rule."""
    line = _line(state, at)
    if not line.startswith("~~~") or line.strip("~"):
        return True
    above = _line(state, at - 1) if at else ""
    underline = len(above) == len(line) and above[0].isalnum() and not above.endswith(":")
    return not underline and (line == "~~~" or bool(_line(state, at + 1)))


def _opens_verbatim_html(state: Any, at: int) -> bool:
    return bool(_VERBATIM_HTML.match(_line(state, at)))


def _line(state: Any, at: int) -> str:
    return str(state.src[state.bMarks[at] : state.eMarks[at]].strip())
