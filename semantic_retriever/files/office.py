"""Word, PowerPoint, OpenDocument, RTF, EPUB and Hangul files, by way of HTML."""

import io
import re
from collections.abc import Iterator, Sequence
from html import escape
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import anydoc
from lxml import etree
from markdown_it import MarkdownIt

from semantic_retriever import limits
from semantic_retriever.files.access import ANY_ACCESS_KEY
from semantic_retriever.files.markup import LOWERED, RAISED, STRUCK, enclose, markdown, parsed_page

_HIDDEN = "hidden"
_PARSER = etree.XMLParser(resolve_entities=False, recover=True, huge_tree=True)
_FORMATTED = re.compile(rb"rPr|span|<su[bp]|show=|tyle")
_LIST_TYPES = {"lower_alpha": "a", "upper_alpha": "A", "lower_roman": "i", "upper_roman": "I"}
#: What the converter would lose in RTF and in the other spreadsheets: hiding, and access columns.
_UNSAFE_RTF = re.compile(rb"(?<!\\)\\v(?![a-z0])")
_UNSAFE_SHEET = re.compile(f'{ANY_ACCESS_KEY}|visibility="[cf]|table:display="false'.encode())


def office_document(path: Path) -> tuple[str, str]:
    data, title, margins = path.read_bytes(), "", dict[str, None]()
    if data.startswith(b"PK"):
        data, trees = prepared(data)
        for name, tree in trees.items():
            if name in ("docProps/core.xml", "meta.xml"):
                title = tree.findtext(".//{*}title") or ""
            elif re.match(r"word/(header|footer)", name):  # The converter leaves these out.
                lines = ("".join(p.itertext("{*}t", with_tail=False)) for p in tree.iter("{*}p"))
                margins |= {f"<p>{escape(line)}</p>": None for line in lines if not line.isdigit()}
    kind = anydoc.format_from_bytes(data)
    if kind in ("xlsx", "ods") and _UNSAFE_SHEET.search(data.replace(b"\0", b"")):
        raise ValueError("it has access keys or hidden cells; save it as XLSX")
    if kind in ("doc", "ppt") or (kind == "rtf" and _UNSAFE_RTF.search(data)):
        raise ValueError("its raised or hidden text would be misread; save it as DOCX or PPTX")
    if kind == "rtf":
        data = re.sub(rb"(?<!\\)\\(super|up[1-9]\d*)(?![a-z]) ?", rb"\\super ^", data)
    document = anydoc.to_document(data)
    notes = (f"<p>[^{note.id}]:</p>{_blocks(note.blocks)}" for note in document.notes)
    page = parsed_page("".join([_blocks(document.blocks), *notes, *margins]))
    return markdown(page), title.strip()


def hangul_document(path: Path) -> tuple[str, str]:
    from hwpx import HwpxDocument
    from hwpx.templates import blank_document_bytes

    if (data := path.read_bytes()).startswith(b"PK"):
        # Some programs write little but the text, and the library needs every part.
        blank = _parts(blank_document_bytes()) | {"Contents/content.hpf": b"<package/>"}
        data = _packed(blank | _parts(data))
    document: Any = HwpxDocument.open(data)
    looks = {key: {*own.child_attributes} for key, own in document.styles.char_properties.items()}
    for section in document.sections:
        for formula in list(section.element.iter("{*}equation")):
            formula.tag, formula.text = formula.tag[:-8] + "t", f" {formula.findtext('{*}script')} "
            del formula[:]
        for run in section.element.iter("{*}run"):
            for look in looks.get(run.get("charPrIDRef"), set()) & {"supscript", "subscript"}:
                enclose(run, RAISED if look == "supscript" else LOWERED)
    # Emphasis does not end before a Korean particle. A table with merged cells is HTML, in which
    # nothing is escaped, and which has to stay on one line where it is nested.
    text = re.sub(r"(?<!\\)\*+", "", document.text.markdown(rich=True))
    text = re.sub(r"\n(</?t[rdh]\b.*|</table>)", lambda tag: re.sub(r"\\(.)", r"\1", tag[1]), text)
    return markdown(parsed_page(MarkdownIt().enable("table").disable("reference").render(text))), ""


def prepared(data: bytes) -> tuple[bytes, dict[str, Any]]:
    """The archive without its hidden text, and with marks around what is raised or lowered.

    No converter tried keeps those apart from other text. The parts that were parsed come with it.
    """
    parts = _parts(data)
    trees = {
        name: tree
        for name, part in parts.items()
        if name.endswith((".xml", "html", ".htm"))
        and (_FORMATTED.search(part) or re.search("core|meta|header|footer", name))
        and (b"rPr" in part or not name.startswith("xl/"))
        and (tree := etree.fromstring(part, _PARSER)) is not None
    }
    styles = {
        _attribute(style, "styleId", "name"): look
        for tree in trees.values()
        for style in tree.iter("{*}style")
        if (look := _look(style))
    }
    for name, tree in trees.items():
        for element, look in list(_looks(tree, styles)):
            element.clear(keep_tail=True) if look == _HIDDEN else enclose(element, look)
        if tree.get("show") in ("0", "false"):  # A hidden slide.
            etree.strip_elements(tree, "{*}t")
            parts.pop(name.replace("slides/", "slides/_rels/") + ".rels", None)
        parts[name] = etree.tostring(tree, encoding="utf-8")
    return _packed(parts), trees


def _parts(data: bytes) -> dict[str, bytes]:
    with ZipFile(io.BytesIO(data)) as archive:
        if sum(part.file_size for part in archive.infolist()) > limits.ARCHIVE_BYTES:
            raise ValueError(f"it unpacks to more than the limit of {limits.ARCHIVE_BYTES:,} bytes")
        return {name: archive.read(name) for name in archive.namelist()}


def _packed(parts: dict[str, bytes]) -> bytes:
    with ZipFile(packed := io.BytesIO(), "w") as archive:
        for name, part in parts.items():
            archive.writestr(name, part)
    return packed.getvalue()


def _looks(tree: Any, styles: dict[str | None, Any]) -> Iterator[tuple[Any, Any]]:
    for run in tree.iter("{*}r", "{*}span", "{*}sup", "{*}sub"):
        named = [run, run.find("{*}rPr/{*}rStyle"), run.getparent().find("{*}pPr/{*}pStyle")]
        inherited = (styles.get(_attribute(tag, "val", "style-name")) for tag in named)
        if look := _look(run) or next(filter(None, inherited), None):
            yield run, look


def _look(element: Any) -> Sequence[str] | None:
    """How a run or a style of Office, OpenDocument or EPUB shows its text."""
    said: dict[str, str] = {}
    for properties in element.iterchildren("{*}rPr", "{*}text-properties"):
        said |= {name.rpartition("}")[2]: value for name, value in properties.items()}
        said |= {etree.QName(tag).localname: _attribute(tag, "val") for tag in properties.iter("*")}
    if said.get("vanish", "0") not in ("0", "false", "off") or said.get("display") == "none":
        return _HIDDEN
    if "spreadsheetml" in element.tag and said.get("strike", "0") not in ("0", "false"):
        return STRUCK  # Elsewhere the converter marks it.
    place = said.get("vertAlign") or said.get("baseline") or said.get("text-position")
    # Word's `position` is in half points, and a small one only aligns the text.
    lifted = re.fullmatch(r"[5-9]|\d\d", said.get("position", ""))
    place = place or ("super" if lifted else etree.QName(element).localname)
    return RAISED if re.match("sup|[1-9]", place) else LOWERED if re.match("sub|-", place) else None


def _attribute(element: Any, *names: str) -> Any:
    pairs = () if element is None else element.items()
    return next((value for name, value in pairs if name.rpartition("}")[2] in names), "")


def _blocks(blocks: Any) -> str:
    """The converter's own Markdown has escapes and addresses, and empties merged cells."""
    return "".join(map(_block, blocks))


def _block(block: Any) -> str:
    if block.table:
        rows = ("".join(_cell(slot.cell) for slot in row if slot.cell) for row in block.table.grid)
        return f"<table>{''.join(f'<tr>{row}</tr>' for row in rows)}</table>"
    if block.list:
        tag = "ul" if block.list.marker == "bullet" else "ol"
        kind, items = _LIST_TYPES.get(block.list.marker, "1"), "".join(map(_item, block.list.items))
        return f'<{tag} type="{kind}" start="{block.list.start}">{items}</{tag}>'
    if block.blocks:
        return _blocks(block.blocks)
    tag = f"h{block.level}" if block.level else "pre" if block.kind == "code_block" else "p"
    content = escape(block.text or "") + "".join(map(_inline, block.content or ()))
    return f"<{tag}>{content}</{tag}>"


def _cell(cell: Any) -> str:
    return f'<td rowspan="{cell.row_span}" colspan="{cell.col_span}">{_blocks(cell.blocks)}</td>'


def _item(item: Any) -> str:
    return f'<li data-label="{escape(item.marker_label or "")}">{_blocks(item.blocks)}</li>'


def _inline(inline: Any) -> str:
    if inline.kind == "checkbox":
        return "☒ " if inline.checked else "☐ "
    if inline.kind in ("line_break", "note_ref"):
        return f"[^{inline.note_id}]" if inline.note_id else "<br>"
    text = escape(inline.text or inline.alt or "") + "".join(map(_inline, inline.content or ()))
    return f"<del>{text}</del>" if inline.style and inline.style.strike else text
