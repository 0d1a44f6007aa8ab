"""Makers of small files."""

from pathlib import Path

import docx
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from openpyxl import Workbook

HELVETICA = "<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>"


def stream(content):
    return f"<</Length {len(content)}>>\nstream\n{content}\nendstream"


def drawn(text, x=72, y=700, size=12):
    shown = text if text.startswith("<") else f"({text})"
    return f"BT /F {size} Tf {x} {y} Td {shown} Tj ET\n"


def raw_pdf(name, *contents, font=HELVETICA, extra="null", catalog="", page=""):
    """Each content stream is a page. `extra` is object 4."""
    kids = " ".join(f"{5 + 2 * at} 0 R" for at in range(len(contents)))
    objects = [f"<</Type/Catalog/Pages 2 0 R{catalog}>>"]
    objects += [f"<</Type/Pages/Kids[{kids}]/Count {len(contents)}>>", font, extra]
    for content in contents:
        shared = "/Type/Page/Parent 2 0 R/MediaBox[0 0 612 792]/Resources<</Font<</F 3 0 R>>>>"
        objects += [f"<<{shared}/Contents {len(objects) + 2} 0 R{page}>>", stream(content)]
    body, offsets = "%PDF-1.4\n", ""
    for number, value in enumerate(objects, start=1):
        offsets += f"{len(body):010} 00000 n \n"
        body += f"{number} 0 obj\n{value}\nendobj\n"
    size = len(objects) + 1
    end = f"trailer\n<</Size {size}/Root 1 0 R>>\nstartxref\n{len(body)}\n%%EOF"
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(f"{body}xref\n0 {size}\n0000000000 65535 f \n{offsets}{end}".encode())


def pdf(name, *pages):
    def content(text):
        return "".join(drawn(line, y=700 - 14 * at) for at, line in enumerate(text.splitlines()))

    raw_pdf(name, *map(content, pages))


def word(*paragraphs):
    """A document of paragraphs, each given as the XML inside it."""
    document = docx.Document()
    for inner in paragraphs:
        xml = f"<w:p {nsdecls('w', 'm', 'w14')}>{inner}</w:p>"
        document.element.body.insert(-1, parse_xml(xml))
    return document


def words(text, look=""):
    return f'<w:r><w:rPr>{look}</w:rPr><w:t xml:space="preserve">{text}</w:t></w:r>'


def workbook(**sheets):
    book = Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    return book
