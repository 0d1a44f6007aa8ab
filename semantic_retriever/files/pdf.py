"""The text of a PDF's pages."""

import re
import threading
from collections import Counter
from contextlib import closing
from pathlib import Path
from typing import Any

import pypdfium2 as pdfium

from semantic_retriever.files.messages import counted, note

# PDFium is not thread-safe, even across documents.
_LOCK = threading.Lock()

#: The share of a page's height, at its top and its bottom, where running headers stand.
_MARGIN = 0.1
#: A page is judged by this many of its characters, and is undecodable if this share of them is.
_SAMPLED, _UNDECODABLE = 100, 0.2
_NO_MEANING = re.compile("[\0\ue000-\uf8ff\ufffd]")
_NUMBER_OR_RTL = re.compile(r"(\d[-−+\d]*\d)|[\u05d0-\u05ea\u0620-\u064a\u0671-\u06d3]{2,40}")


def pdf_pages(path: Path) -> tuple[str, dict[int, str]]:
    """The title, and the text of each page that has some, by its number."""
    pages: dict[int, list[str]] = {}
    margins: dict[int, set[str]] = {}
    with _LOCK, closing(_opened(path)) as pdf:
        title, count = pdf.get_metadata_value("Title").strip(), len(pdf)
        pdf.init_forms()
        for number in range(1, count + 1):
            if pdf.formenv:  # This turns the values of form fields into text, in their places.
                with closing(pdf[number - 1]) as page:
                    page.flatten()
            with closing(pdf[number - 1]) as page, closing(page.get_textpage()) as characters:
                if (text := _text(characters)) is not None:
                    pages[number] = [line.strip() for line in text.splitlines()]
                    margins[number] = _margin_lines(page, characters, number)
    _drop_running_lines(pages, margins)
    texts = {at: text for at, lines in pages.items() if (text := "\n".join(lines).strip())}
    undecodable, blank = {*range(1, count + 1)} - pages.keys(), pages.keys() - texts.keys()
    if undecodable and not texts:
        raise ValueError("its text cannot be decoded, since its fonts do not say it; run OCR on it")
    for numbers, cause in (undecodable, "whose text cannot be decoded"), (blank, "with no text"):
        if numbers and texts:
            note(f"{path}: left out {counted(len(numbers), 'page')} {cause}, {sorted(numbers)}.")
    return title, texts


def _opened(path: Path) -> Any:
    try:
        return pdfium.PdfDocument(path.read_bytes())
    except pdfium.PdfiumError as error:
        if error.err_code == pdfium.raw.FPDF_ERR_PASSWORD:
            raise ValueError("this PDF is encrypted; save it without a password") from None
        raise


def _text(characters: Any) -> str | None:
    """None if the page's fonts do not say which letters they draw."""
    text, count = characters.get_text_range(), characters.count_chars()
    if len(text) != count:  # Below, a character's place in the text has to be its index.
        text = "".join(chr(pdfium.raw.FPDFText_GetUnicode(characters, at)) for at in range(count))
    sample = [at for at in range(0, count, 1 + count // _SAMPLED) if not text[at].isspace()]
    unmapped = sum(
        bool(_NO_MEANING.match(text[at]) or pdfium.raw.FPDFText_HasUnicodeMapError(characters, at))
        for at in sample
    )
    if unmapped > _UNDECODABLE * len(sample):
        return None

    def as_shown(found: re.Match[str]) -> str:
        boxes = [characters.get_charbox(at, loose=True) for at in range(*found.span())]
        if not found[1]:  # Words may come reversed, and a ligature's letters, in one box, do.
            places = sorted((-round(box[0]), boxes.index(box), -n) for n, box in enumerate(boxes))
            return "".join(found[0][-n] for *_, n in places)
        signs = map(_sign_between, boxes, boxes[1:])
        return found[0][0] + "".join(map(str.__add__, signs, found[0][1:]))

    # PDFium has a code of its own for a hyphen at the end of a line.
    return re.sub("[\x02\ufffe]", "-\n", _NUMBER_OR_RTL.sub(as_shown, text))


def _sign_between(before: Any, after: Any) -> str:
    """A digit that stands higher or lower than the one to its left is not part of its number."""
    (left, bottom, right, top), rise = before, after[1] - before[1]
    if after[0] < (left + right) / 2 or abs(rise) < 0.15 * (top - bottom):
        return ""
    return "^" if rise > 0 else " "


def _margin_lines(page: Any, characters: Any, number: int) -> set[str]:
    _, bottom, _, top = page.get_bbox()
    margin = _MARGIN * (top - bottom)
    bands = [{"bottom": top - margin}, {"top": bottom + margin}]
    lines = (line for band in bands for line in characters.get_text_bounded(**band).splitlines())
    return {_unnumbered(line.strip(), number) for line in lines}


def _drop_running_lines(pages: dict[int, list[str]], margins: dict[int, set[str]]) -> None:
    """A header would make nearly empty pages the best hits, so only the fullest page keeps it."""
    counts = Counter(line for lines in margins.values() for line in lines)
    running = {line for line, count in counts.items() if count >= max(3, len(pages) / 3)}
    kept: set[str] = set()
    for number in sorted(pages, key=lambda number: -sum(map(len, pages[number]))):
        if dropped := margins[number] & kept:
            lines = pages[number]
            pages[number] = [line for line in lines if _unnumbered(line, number) not in dropped]
        kept |= margins[number] & running


def _unnumbered(line: str, page: int) -> str:
    return "\0".join("" if word == str(page) else word for word in line.split())
