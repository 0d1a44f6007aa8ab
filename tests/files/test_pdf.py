import pytest
from pypdf import PdfWriter

from semantic_retriever import DocumentError
from tests.files.samples import drawn, pdf, raw_pdf, stream


@pytest.fixture
def pages(read):
    return lambda: {source["page"]: source["text"] for source in read("a.pdf").values()}


def cid_font(encoding, ordering):
    descriptor = "/Type/FontDescriptor/FontName/Batang/Flags 6/FontBBox[0 -150 1000 880]"
    inner = f"/CIDSystemInfo<</Registry(Adobe)/Ordering({ordering})/Supplement 1>>/DW 1000"
    inner = (
        f"<</Type/Font/Subtype/CIDFontType0/BaseFont/Batang{inner}/FontDescriptor<<{descriptor}>>>>"
    )
    return (
        f"<</Type/Font/Subtype/Type0/BaseFont/Batang/Encoding/{encoding}/DescendantFonts[{inner}]>>"
    )


def test_a_pdf_is_a_document_a_page(run, stored):
    pdf("plain.pdf", "Cover", "", "The war-\nranty")
    writer = PdfWriter(clone_from="plain.pdf")
    writer.add_metadata({"/Title": "Heat pumps"})
    writer.encrypt("", "owner", algorithm="AES-128")
    pdf("manuals/a.pdf")
    writer.write("manuals/a.pdf")
    assert "left out 1 page with no text, [2]" in run("ingest index manuals").err
    facts = {"title": "Heat pumps", "file_name": "a.pdf"}
    assert {name: record.source for name, record in stored().items()} == {
        "manuals/a.pdf#page=1": {"page": 1, "text": "Cover", **facts},
        "manuals/a.pdf#page=3": {"page": 3, "text": "The war-\nranty", **facts},
    }
    writer.encrypt("secret", "owner", algorithm="AES-128")
    writer.write("locked.pdf")
    assert "is encrypted" in run("ingest index locked.pdf", status=1).err


@pytest.mark.parametrize(
    ("encoding", "codes"),
    [("Identity-H", "0D1C081B04CF0A7F"), ("UniKS-UCS2-H", "d658bd88addcc815")],
)
def test_korean_fonts_with_no_table_of_their_own(pages, encoding, codes):
    raw_pdf("a.pdf", drawn(f"<{codes}>"), font=cid_font(encoding, "Korea1"))
    assert pages() == {1: "환불규정"}


def test_a_page_that_cannot_be_decoded_is_named_and_not_stored(pages, caplog):
    garbled, font = drawn("<002400450046004700480049>"), cid_font("Identity-H", "Identity")
    raw_pdf("a.pdf", garbled, font=font)
    with pytest.raises(DocumentError, match=r"a\.pdf: its text cannot be decoded"):
        pages()
    pdf("b.pdf", "Cover")
    writer = PdfWriter(clone_from="b.pdf")
    writer.append("a.pdf")
    writer.write("a.pdf")
    assert pages() == {1: "Cover"}
    assert "1 page whose text cannot be decoded, [2]" in caplog.text


def test_letters_that_are_drawn_twice_for_boldness(pages):
    twice = (drawn(x, 72 + 9 * at + shift) for at, x in enumerate("DANGER") for shift in (0, 0.3))
    raw_pdf("a.pdf", "".join(twice))
    assert pages() == {1: "DANGER"}


def test_a_form_has_its_values(pages):
    field = "<</Subtype/Widget/FT/Tx/T(x)/V(Harbour depot)/Rect[150 690 350 715]/F 4/DA(/F 12 Tf)>>"
    form = "/AcroForm<</Fields[4 0 R]/NeedAppearances true>>"
    raw_pdf("a.pdf", drawn("Site:"), extra=field, catalog=form, page="/Annots[4 0 R]")
    assert pages()[1].split() == ["Site:", "Harbour", "depot"]


def test_a_running_header_does_not_lift_empty_pages(run, pages):
    bodies = ["Intentionally blank", "Notes", "The warranty on the pump lasts seven years."]
    header = drawn("Heat pump warranty guide", y=760)
    raw_pdf(
        "a.pdf", *(header + drawn(x) + drawn(f"Page {n}", y=30) for n, x in enumerate(bodies, 1))
    )
    assert pages() == {
        1: bodies[0],
        2: bodies[1],
        3: f"Heat pump warranty guide\n{bodies[2]}\nPage 3",
    }
    run("ingest index a.pdf")
    assert "page 3" in run("search index -k 1", "heat pump warranty").out


def test_lines_of_the_body_may_repeat(pages):
    pdf("a.pdf", *(f"Invoice\nTotal {n}" for n in range(1, 5)))
    assert pages() == {n: f"Invoice\nTotal {n}" for n in range(1, 5)}


def test_a_raised_digit_does_not_join_its_number(pages):
    raised = "BT /F 12 Tf 72 700 Td (Lasts 10) Tj /F 8 Tf 5 Ts (6) Tj ET "
    upright = "BT /F 12 Tf 0 Ts 0 1 -1 0 300 300 Tm (2024-03-01) Tj ET"
    raw_pdf("a.pdf", raised, upright)
    assert pages() == {1: "Lasts 10^6", 2: "2024-03-01"}


def test_arabic_keeps_its_order_and_its_ligatures(pages):
    glyphs = ["ر", "ه", "ش", " ", "ل", "لا", "خ"]
    pairs = "".join(f"<0{n}> <{x.encode('utf-16-be').hex()}> " for n, x in enumerate(glyphs, 1))
    table = f"1 begincodespacerange <00> <ff> endcodespacerange 7 beginbfchar {pairs}endbfchar"
    font = f"/BaseFont/Helvetica/FirstChar 1/LastChar 7/Widths[{'500 ' * 7}]/ToUnicode 4 0 R"
    font = f"<</Type/Font/Subtype/Type1{font}>>"
    raw_pdf("a.pdf", drawn("<01020304050607>"), font=font, extra=stream(table))
    assert pages() == {1: "خلال شهر"}
