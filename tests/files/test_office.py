from zipfile import ZIP_DEFLATED, ZipFile

import pytest
from hwpx import HwpxDocument
from pptx import Presentation

from semantic_retriever import DocumentError, limits
from tests.files.samples import word, words, workbook

RAISED = '<w:vertAlign w:val="superscript"/>'
PLANS = [("Plan", "Term", "Fee"), ("Basic", "monthly", "9"), ("", "yearly", "90")]
TABLE = (
    "| Plan | Term | Fee |\n| --- | --- | --- |\n| Basic | monthly | 9 |\n| Basic | yearly | 90 |"
)


def box(ticked, label):
    state = f'<w:sdtPr><w14:checkbox><w14:checked w14:val="{ticked}"/></w14:checkbox></w:sdtPr>'
    return f"<w:sdt>{state}<w:sdtContent>{words('☐☒'[ticked])}</w:sdtContent></w:sdt>{words(label)}"


@pytest.mark.parametrize(
    ("inner", "expected"),
    [
        (words("10") + words("6", RAISED) + words(" cycles"), "10^6 cycles"),
        (words("10") + words("1", RAISED) + words("2", RAISED + "<w:b/>"), "10^12"),
        (words("10") + words("6", '<w:position w:val="8"/>'), "10^6"),
        (words("1") + words("st", RAISED) + words(" KT-") + words("4821", "<w:b/>"), "1st KT-4821"),
        (words("Fee 40.") + words(" Floor 25.", "<w:vanish/>"), "Fee 40."),
        (words("Shown", '<w:vanish w:val="0"/>'), "Shown"),
        (
            words("ten", "<w:strike/>")
            + '<w:del w:id="1"><w:r><w:delText>twenty</w:delText></w:r></w:del>'
            + f'<w:ins w:id="2">{words(" thirty days")}</w:ins>',
            "~~ten~~ thirty days",
        ),
        (words("Fee ") + "<m:oMath><m:r><m:t>0.02+x</m:t></m:r></m:oMath>", "Fee 0.02+x"),
        (box(1, " Insured ") + box(0, " Fragile"), "☒ Insured ☐ Fragile"),
        (words("# of max_retry_count &lt;b&gt;"), "\\# of max_retry_count <b>"),
    ],
    ids=range(10),
)
def test_word_text_means_what_it_shows(text, inner, expected):
    word(inner).save("a.docx")
    assert text("a.docx") == expected


def test_a_style_can_raise_or_hide_text(text):
    document = word()
    document.styles.add_style("Power", 2).font.superscript = True
    document.styles.add_style("Internal", 1).font.hidden = True
    document.add_paragraph("10").add_run("6", "Power")
    document.add_paragraph("Floor price 25", "Internal")
    document.save("a.docx")
    assert text("a.docx") == "10^6"


def test_word_structure(read):
    document = word()
    document.core_properties.title = "Terms"
    document.sections[0].header.paragraphs[0].text = "Procedure QP-7741"
    document.add_heading("Plans", 2)
    for clause in ("Scope", "Payment"):
        document.add_paragraph(clause, "List Number")
        document.add_paragraph("Text.")
    table = document.add_table(3, 3)
    for row, texts in zip(table.rows, PLANS, strict=True):
        for cell, value in zip(row.cells, texts, strict=True):
            cell.text = value
    table.cell(1, 0).merge(table.cell(2, 0))
    document.save("a.docx")
    clauses = "1. Scope\n\nText.\n\n2. Payment\n\nText."
    expected = f"## Plans\n\n{clauses}\n\n{TABLE}\n\nProcedure QP-7741"
    assert read("a.docx") == {"": {"title": "Terms", "text": expected}}


def test_slides_with_their_notes(text):
    deck = Presentation()
    for title in ("Pumps", "Hidden"):
        slide = deck.slides.add_slide(deck.slide_layouts[1])
        slide.shapes.title.text, slide.placeholders[1].text = title, "Lasts 10"
        power = slide.placeholders[1].text_frame.paragraphs[0].add_run()
        power.text = "6"
        power.font._element.set("baseline", "30000")
        slide.notes_slide.notes_text_frame.text = f"About {title}"
    slide._element.set("show", "0")
    deck.save("a.pptx")
    assert text("a.pptx") == "## Pumps\n\n- Lasts 10^6\n\nAbout Pumps"


@pytest.mark.parametrize("name", ["a.hwpx", "a.hwp"])
def test_hangul_documents(text, name):
    document = HwpxDocument.new()
    paragraph = document.add_paragraph("수명은 10")
    paragraph.add_run("6", char_pr_id_ref=document.styles.ensure_run(script="sup"))
    paragraph.add_run(" (최대)", bold=True)
    paragraph.add_footnote("2024년 기준")
    paragraph.add_run("이다")
    document.shapes.add_equation("1 over 2", paragraph=paragraph)
    table = document.add_table(3, 3)
    for row, texts in enumerate(PLANS):
        for column, value in enumerate(texts):
            table.set_cell_text(row, column, value)
    table.merge_cells(1, 0, 2, 0)
    document.save_to_path(name)
    assert text(name) == (
        f"수명은 10^6 (최대)[^fn1]이다 1 over 2\n\n{TABLE}\n\n---\n\n[^fn1]: 2024년 기준"
    )


def test_a_hangul_archive_that_holds_only_its_text(text):
    base = "http://www.hancom.co.kr/hwpml/2011"
    spaces = f'xmlns:hs="{base}/section" xmlns:hp="{base}/paragraph"'
    with ZipFile("a.hwpx", "w") as archive:
        for number in (0, 1):
            inner = f"<hp:p><hp:run><hp:t>{number}장</hp:t></hp:run></hp:p>"
            archive.writestr(f"Contents/section{number}.xml", f"<hs:sec {spaces}>{inner}</hs:sec>")
    assert text("a.hwpx") == "0장\n\n1장"


def open_document(name, kind, body, styles=""):
    prefixes = ("office", "text", "style", "table")
    spaces = " ".join(
        f'xmlns:{x}="urn:oasis:names:tc:opendocument:xmlns:{x}:1.0"' for x in prefixes
    )
    inner = f"<office:automatic-styles>{styles}</office:automatic-styles>"
    inner += f"<office:body><office:{kind}>{body}</office:{kind}></office:body>"
    with ZipFile(name, "w") as archive:
        archive.writestr("mimetype", f"application/vnd.oasis.opendocument.{kind}")
        archive.writestr(
            "content.xml", f"<office:document-content {spaces}>{inner}</office:document-content>"
        )


def test_other_kinds(text, write):
    raised = '<style:text-properties style:text-position="super 58%"/>'
    style = f'<style:style style:name="T1" style:family="text">{raised}</style:style>'
    open_document(
        "a.odt", "text", '<text:p>10<text:span text:style-name="T1">6</text:span></text:p>', style
    )
    write("a.rtf", r"{\rtf1 10{\super 6}}")
    assert text("a.odt") == text("a.rtf") == "10^6"


def test_what_the_converter_would_leak_is_refused(text, write):
    write("a.rtf", r"{\rtf1 Fee 40 {\v floor 25}}")
    cell = "<table:table-cell><text:p>allowed_roles</text:p></table:table-cell>"
    open_document(
        "a.ods",
        "spreadsheet",
        f"<table:table><table:table-row>{cell}</table:table-row></table:table>",
    )
    for name in ("a.rtf", "a.ods"):
        with pytest.raises(DocumentError, match="save it as"):
            text(name)


@pytest.mark.parametrize("name", ["a.docx", "a.xlsx", "a.hwpx", "a.hwp", "a.rtf"])
def test_an_archive_that_unpacks_past_the_limit_is_refused(text, monkeypatch, name):
    monkeypatch.setattr(limits, "ARCHIVE_BYTES", 2**20)
    (workbook(A=[]) if name == "a.xlsx" else word()).save(name)
    with ZipFile(name, "a", ZIP_DEFLATED) as archive:
        archive.writestr("more.xml", b" " * 2**21)
    with pytest.raises(DocumentError, match="unpacks to more than the limit of 1,048,576 bytes"):
        text(name)
