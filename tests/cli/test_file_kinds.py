import sys
from pathlib import Path

import docx
import pytest
from pypdf import PdfWriter
from pypdf.generic import ContentStream, DictionaryObject, NameObject

from semantic_retriever.cli.files import find_files
from semantic_retriever.cli.layout import Layout
from semantic_retriever.cli.reading import Reader
from tests.fakes import MAPPING

TABLE = "| Plan | Days |\n| --- | --- |\n| a\\|b | 30 |"


def pdf(name, *pages, password=None):
    def entries(**values):
        return DictionaryObject({NameObject(f"/{key}"): value for key, value in values.items()})

    font = entries(Subtype=NameObject("/Type1"), BaseFont=NameObject("/Helvetica"))
    writer = PdfWriter()
    for text in pages:
        page = writer.add_blank_page(200, 200)
        page[NameObject("/Resources")] = entries(Font=entries(F=font))
        lines = " T* ".join(f"({line}) Tj" for line in text.splitlines())
        content = ContentStream(None, writer)
        content.set_data(f"BT /F 12 Tf 14 TL 10 150 Td {lines} ET".encode())
        page.replace_contents(content)
    if password is not None:
        writer.encrypt(password, "owner", algorithm="AES-128")
    Path(name).parent.mkdir(exist_ok=True)
    writer.write(name)


def test_a_pdf_is_a_document_a_page(run, stored):
    pdf("manuals/a.pdf", "Cover", "", "The war-\nranty", password="")
    assert "left out 1 page with no text, [2]" in run("ingest index manuals").err
    assert {name: record.source for name, record in stored().items()} == {
        "manuals/a.pdf#page=1": {"page": 1, "text": "Cover"},
        "manuals/a.pdf#page=3": {"page": 3, "text": "The war-\nranty"},
    }


def test_docx_becomes_markdown(read):
    document = docx.Document()
    document.add_heading("Manual", 0)
    document.add_heading("Plans", 2)
    document.add_paragraph("Set max_retry_count.")
    for row, texts in zip(
        document.add_table(2, 2).rows, [("Plan", "Days"), ("a|b", "30")], strict=True
    ):
        row.cells[0].text, row.cells[1].text = texts
    document.save("a.docx")
    assert read("a.docx")[""]["text"] == f"# Manual\n\n## Plans\n\nSet max_retry_count.\n\n{TABLE}"


def test_html_becomes_markdown(read, write):
    head = '<title>Manual</title><meta name="allowed_roles" content="a, b"><style>p {}</style>'
    body = '<h2>Plans</h2><script>x()</script><!-- no --><p>A <img alt="map" src="data:,x">'
    table = "<table><tr><td>Plan<td>Days<tr><td>a|b<td>30</table>"
    write("a.html", f"{head}<table><tr><td>{body}{table}</table>")
    assert read("a.html")[""] == {
        "allowed_roles": ["a", "b"],
        "text": f"# Manual\n\n## Plans\n\nA map\n\n{TABLE}",
    }


def test_what_cannot_be_read_is_named(run, write):
    pdf("scan.pdf", "")
    pdf("locked.pdf", "Pay", password="secret")
    causes = {"scan.pdf": "no text in it", "locked.pdf": "is encrypted"}
    for name in ("a.pdf", "a.docx", "a.xlsx", "a.pptx", "a.png", "a.doc"):
        write(name, b"PK\x03\x04\0\0\xff\x81")
        known = name in ("a.pdf", "a.docx", "a.xlsx")
        causes[name] = "damaged" if known else f"cannot read {name[1:]} files"
    write("a.rtf", r"{\rtf1 Pay}")
    for name, cause in (causes | {"a.rtf": "cannot read .rtf files"}).items():
        message = run(f"ingest index {name}", status=1).err
        assert message.startswith(f"error: {name}: ") and message.count("\n") == 1
        assert cause in message and "not valid JSON" not in message
    assert not Path("index").exists()


@pytest.mark.parametrize(
    ("name", "module"),
    [("a.pdf", "pypdf"), ("a.docx", "mammoth"), ("a.html", "lxml"), ("a.xlsx", "openpyxl")],
)
def test_a_missing_library_names_the_extra(run, write, monkeypatch, name, module):
    write(name, "x")
    monkeypatch.setitem(sys.modules, module, None)
    assert "semantic-retriever[files]" in run(f"ingest index {name}", status=1).err


def test_stray_files_in_a_folder_are_left_out(run, write, stored):
    strays = {
        "package.json": {"_id": "site@1", "name": "site"},
        "tsconfig.json": "// comment\n{}",
        "numbers.json": [1, 2],
        "counts.json": [{"text": "fine"}, {"text": 5}],
        "ragged.csv": "a,b\n1,2\n3,4\n5,6,7\n",
        "~$lock.docx": "x",
        "app.html": "<script>x()</script>",
    }
    for name, content in (strays | {"a.md": "a", "faq.json": [{"question": "Why?"}]}).items():
        write(f"docs/{name}", content)
    notes = run("ingest index docs").err
    assert [name for name in strays if f"left out docs/{name}" not in notes] == []
    assert list(stored()) == ["docs/a.md", "docs/faq.json#row=1"]


def test_entries_know_their_origin(write):
    pdf("docs/a.pdf", "Cover")
    write("docs/b.md", "b")
    write("docs/c.csv", "_id,text\nx,a\n,b")
    write("docs/d.jsonl", {"_id": "y"})
    write("docs/e.pdf", "damaged")
    reader, docs = Reader(Layout(MAPPING, None, None)), Path("docs").resolve()
    origins = [entry.origin for entry in reader.read(find_files("docs"))]
    assert [(file.resolved, part) for file, part in origins] == [
        (docs / "a.pdf", "#page=1"),
        (docs / "b.md", ""),
        (docs / "c.csv", None),
        (docs / "c.csv", "#row=3"),
        (docs / "d.jsonl", None),
    ]


@pytest.mark.parametrize(
    ("declared", "actual", "text"),
    [
        ("euc-jp", "euc-jp", "返金は三十日以内に行われます。"),
        ("iso-2022-jp", "iso-2022-jp", "返金は三十日以内に行われます。"),
        ("KOI8-R", "koi8-r", "Возврат денег"),
        ("iso-8859-2", "iso-8859-2", "Zażółć gęślą jaźń"),
        ("iso-8859-1", "cp1252", "5 €"),
        ("iso-8859-1", "utf-8", "café"),
        ("utf-16", "utf-8", "plain"),
        ("unheard-of", "utf-8", "plain"),
    ],
)
def test_html_is_read_in_the_encoding_that_it_declares(read, write, declared, actual, text):
    write("a.html", f'<meta charset="{declared}"><p>{text}'.encode(actual))
    assert read("a.html")[""]["text"] == text


@pytest.mark.parametrize(
    ("html", "markdown"),
    [
        ("<h2>Plans</h2><p># of seats: 50", "## Plans\n\n\\# of seats: 50"),
        ("<p>Total<br>---<p>```", "Total  \n\\---\n\n\\```"),
        ("<ul><li><b>#</b> of seats", "* \\# of seats"),
        ("<p>C<span>#</span> and <code># a</code>", "C# and `# a`"),
        ("<pre># comment</pre>", "```\n# comment\n```"),
        ("<header>A</header><nav>B</nav><main>C</main>D", "A\n\nB\n\nC\n\nD"),
        ("<details><summary>Warranty</summary>Two years</details>", "Warranty\n\nTwo years"),
        (
            "<p><b>W</b>arning: KT-<strong>4821</strong> war<i>ranty</i>",
            "Warning: KT-4821 warranty",
        ),
    ],
)
def test_html_keeps_its_words_and_gains_no_structure(read, write, html, markdown):
    write("a.html", html)
    assert read("a.html")[""]["text"] == markdown
