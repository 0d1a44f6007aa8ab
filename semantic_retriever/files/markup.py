"""From HTML to Markdown. The other converters give HTML too, so that all text is treated alike.

The library knows about menus, hidden elements and layout tables. What it would change the meaning
of is settled in the tree first: merged cells, raised numbers and struck text.
"""

import re
from copy import deepcopy
from typing import Any

import html_to_markdown
from lxml import html

from semantic_retriever.documents import Json
from semantic_retriever.errors import brief
from semantic_retriever.files.access import is_access_key, typed_access
from semantic_retriever.files.lines import BESIDE_TENANT

# These noncharacters are in no text. They enclose raised and lowered text until the very end.
RAISED, LOWERED = "\ufdd0\ufdd2", "\ufdd1\ufdd2"
STRUCK = ("~~", "~~")
_MARKED = re.compile("(\\d?)([\ufdd0\ufdd1])([^\ufdd0-\ufdd2]*)\ufdd2(?=(\\w?))")
_ADJACENT = re.compile("([\ufdd0\ufdd1])[^\ufdd0-\ufdd2]*(?:\ufdd2\\1[^\ufdd0-\ufdd2]*)+")
_ROMAN = ["", "i", "ii", "iii", "iv", "v", "vi", "vii", "viii", "ix"]
_ORDINAL = re.compile(r"st|nd|rd|th|[®™©°ºª*†\s]*|\[.*")
#: A longer cell that spans rows is a page's layout, and is not worth repeating.
_REPEATED_CHARS = 500

_OPTIONS = html_to_markdown.ConversionOptions(
    extract_metadata=False,
    compact_tables=True,
    expand_abbreviations=False,
    # Emphasis would cut a code such as KT-4821, and an address would be matched as text.
    strip_tags=["a", "b", "strong", "i", "em", "mark", "ins", "img"],
    preprocessing=html_to_markdown.PreprocessingOptions(remove_forms=False),
)
_NOT_CONTENT = """//title | //svg | //rt | //rp | //nav | //iframe | //video | //audio
    | //*[@role='navigation' or @role='search' or @role='contentinfo']
    | //footer[not(ancestor::main or ancestor::article or ancestor::section)]
    | //a[starts-with(@href, '#') and string-length(translate(normalize-space(), '¶#§', '')) = 0]"""


def web_page(source: str) -> tuple[str, str, Json]:
    """The text, the title, and the access keys that `<meta>` tags give."""
    page, access = parsed_page(source), {}
    for key in page.xpath("//meta/@*[name() != 'content']"):
        if is_access_key(key) or key == BESIDE_TENANT:
            if key in access:
                raise ValueError(f"the <meta> tag {brief(key)} is repeated")
            access[str(key)] = key.getparent().get("content")
    title = page.xpath("normalize-space((//title[not(ancestor::svg)])[1])")
    for tag in page.xpath(_NOT_CONTENT):
        tag.drop_tree()
    # The parser may leave content in the head, and the library takes any header for a menu.
    for tag in page.xpath("//head | //header[not(.//a)]"):
        tag.tag = "div"
    for tag in page.xpath("//*[@role='tabpanel'][@hidden]"):  # A reader can open these.
        del tag.attrib["hidden"]
    main = page.xpath("(//main | //*[@role='main'])[normalize-space()]")
    if len(main) == 1:
        outside = [] if main[0].xpath(".//h1") else page.xpath("(//h1)[1]")
        page = html.Element("body")
        page.extend([*outside, *main])
        for tag in page:
            tag.tail = None
    text = markdown(page)
    heading = f"# {title}\n\n" if title and text and not page.xpath(".//h1") else ""
    return heading + text, str(title), typed_access(access)


def enclose(element: Any, marks: Any, most: int | None = None) -> None:
    """Put each text inside the element between two marks."""
    for text in element.xpath(".//text()[normalize-space()]")[:most]:
        setattr(text.getparent(), "tail" if text.is_tail else "text", f"{marks[0]}{text}{marks[1]}")


def with_carets(text: str) -> str:
    """Search folds 10⁶ into 106, so it is written 10^6. H2O and 1st need no sign."""

    def written(found: re.Match[str]) -> str:
        digit, mark, inner, after = found.groups()
        if _ORDINAL.fullmatch(inner) or not (digit or mark == RAISED[0]):
            return digit + inner
        inner = f"({inner})" if re.search(r"\S[\s+*/]", inner) else inner
        return f"{digit}{'^' if mark == RAISED[0] else '_'}{inner}{' ' if after else ''}"

    text = _ADJACENT.sub(lambda runs: runs[0].replace(f"\ufdd2{runs[1]}", ""), text)
    return re.sub("[\ufdd0-\ufdd2]", "", _MARKED.sub(written, text))


def parsed_page(source: str) -> Any:
    parser = html.HTMLParser(encoding="utf-8", huge_tree=True, remove_comments=True)
    unclosed = re.sub(r"(?i)</(body|html)>", "", source)  # The parser drops what follows those.
    return html.document_fromstring(unclosed.encode() + b"<p></p>", parser)


def markdown(page: Any) -> str:
    for tag in page.xpath(".//img"):  # Its address may be the whole image.
        tag.tag, tag.text = "span", tag.get("alt")
    for tag in page.xpath(".//mfrac | .//msqrt | .//mroot | .//msubsup | .//munderover | .//mtr"):
        for part in tag[:-1] if tag.tag != "msqrt" else ():  # Or else 3½ would become 31/2.
            part.tail = "}{"
        tag.tag, tag.text, tag.tail = "mrow", f"\\{tag.tag[1:]}{{", f"}}{tag.tail or ''}"
    for tag in page.xpath(".//summary"):
        tag.tag = "div"
    for tag in page.xpath(".//input[@type='checkbox' or @type='radio']"):
        tag.tag, tag.text = "span", "☐ " if tag.get("checked") is None else "☒ "
    for tag in page.xpath(".//sup | .//sub | .//*[contains(@style, 'vertical-align')]"):
        if tag.tag in ("sup", "sub") or re.search(r"align:\s*super", tag.get("style")):
            enclose(tag, LOWERED if tag.tag == "sub" else RAISED)
            tag.tag = "span"
    for tag in page.xpath(".//*[contains(@style, 'line-through')]"):
        enclose(tag, STRUCK)
    for table in page.xpath(".//table[tr/*/@rowspan or */tr/*/@rowspan]"):
        _repeat_merged_cells(table)
    for items in page.xpath(".//ol[@type != '1' or li/@value or li/@data-label != '']"):
        _label(items)
    converted = html_to_markdown.convert(html.tostring(page, encoding="unicode"), _OPTIONS)
    # A clause's number needs no escape, except that code stays as it is.
    numbers = r"(?ms)(^```.*?^```)|^(\d+)\\(?=[.)] )"
    return re.sub(numbers, r"\1\2", with_carets(converted.content or "")).strip()


def _label(items: Any) -> None:
    """Clauses are cited by their labels, and Markdown only counts 1, 2, 3."""
    items.tag, kind, number = "div", items.get("type", "1"), _number(items.get("start")) - 1
    for item in items.xpath("li"):
        item.tag, number = "div", _number(item.get("value") or str(number + 1))
        letters = chr(ord("a") + (number - 1) % 26) * (1 + (number - 1) // 26)
        roman = "x" * (number // 10) + _ROMAN[number % 10]
        forms = {"a": letters, "A": letters.upper(), "i": roman, "I": roman.upper()}
        enclose(item, (f"{item.get('data-label') or f'{forms.get(kind, number)}.'} ", ""), most=1)


def _repeat_merged_cells(table: Any) -> None:
    """A passage may hold a single row, so each row gets the cells that reach down into it."""
    reaching: dict[int, tuple[Any, int]] = {}
    for row in table.xpath("tr | */tr"):
        above, reaching, own, column = reaching, {}, row.xpath("td | th")[::-1], 0
        while own or column <= max(above, default=-1):
            if column in above:
                cell, rows = above[column]
                short = len(cell.text_content()) <= _REPEATED_CHARS
                cell = deepcopy(cell) if short else html.Element("td", dict(cell.attrib))
            else:
                cell = own.pop() if own else html.Element("td")
                rows = _number(cell.attrib.pop("rowspan", None))
            if rows > 1:
                reaching[column] = cell, rows - 1
            row.append(cell)
            column += _number(cell.get("colspan"))


def _number(value: str | None) -> int:
    return int(found[0]) if (found := re.search(r"[1-9]\d{0,3}", value or "")) else 1
