from datetime import date, time

import pytest
from openpyxl.cell.rich_text import CellRichText, TextBlock
from openpyxl.cell.text import InlineFont
from openpyxl.styles import Font

from semantic_retriever import DocumentError
from tests.files.samples import workbook


@pytest.fixture
def texts(read):
    def texts(book, **options):
        book.save("a.xlsx")
        return [source["text"] for source in read("a.xlsx", **options).values()]

    return texts


def test_sheets(read, caplog):
    book = workbook(
        Pay=[
            ["Salaries"],
            [],
            ["text", "allowed_roles", "tenant_id"],
            ["a", "hr", 42],
            [7, None, 42],
        ],
        Days=[["day", "at", "n", "n"], [date(2024, 3, 1), time(9), 1.5, True]],
        Old=[["text"], ["hidden"]],
        Empty=[],
    )
    book["Pay"].merge_cells("A1:C1")
    book["Pay"].merge_cells("B4:B5")
    book["Old"].sheet_state = "hidden"
    book.save("a.xlsx")
    shared = {"allowed_roles": ["hr"], "tenant_id": "42", "sheet": "Pay", "caption": "Salaries"}
    assert read("a.xlsx") == {
        "#sheet=Pay&row=4": {"text": "a", **shared},
        "#sheet=Pay&row=5": {"text": "7", **shared},
        "#sheet=Days&row=2": {
            **{"day": "2024-03-01", "at": "09:00:00", "n": 1.5, "n (column 4)": True},
            "sheet": "Days",
            "text": "day: 2024-03-01\nat: 09:00:00\nn: 1.5\nn (column 4): true\nsheet: Days",
        },
    }
    assert "hidden sheet 'Old'" in caplog.text


def test_the_text_shows_numbers_as_the_sheet_does(texts, read):
    power = CellRichText("10", TextBlock(InlineFont(vertAlign="superscript"), "6"))
    book = workbook(A=[["Off", "Zip", "Fee", "Old", "Life"], [0.15, 4520, 1019.9, 7, power]])
    for cell, form in zip(book["A"][2], ["0%", "00000", '"$"#,##0.00'], strict=False):
        cell.number_format = form
    book["A"]["D2"].font = Font(strike=True)
    assert texts(book) == ["Off: 15%\nZip: 04520\nFee: $1,019.90\nOld: ~~7~~\nLife: 10^6"]
    assert read("a.xlsx")["#sheet=A&row=2"]["Off"] == 0.15


def test_hidden_cells_are_left_out_but_for_ids_and_access(read, caplog):
    rows = [
        ["Item", "Margin", "Cost", "allowed_roles", "_id"],
        ["Lamp", 17, 9, "hr", 1],
        ["Gone", 1],
    ]
    book = workbook(A=rows)
    book["A"].column_dimensions.group("B", "E", hidden=True)
    book["A"].row_dimensions[3].hidden = True
    book.save("a.xlsx")
    source = {"Item": "Lamp", "allowed_roles": ["hr"], "text": "Item: Lamp", "sheet": "A"}
    assert read("a.xlsx") == {"1": source}
    assert "hidden rows (1) and columns (2)" in caplog.text


def test_a_header_of_two_rows(texts):
    book = workbook(A=[["Branch", "Sales"], [None, "Q1", "Q2"], ["North", 10, 20]])
    book["A"].merge_cells("B1:C1")
    book["A"].merge_cells("A1:A2")
    assert texts(book) == ["Branch: North\nSales Q1: 10\nSales Q2: 20"]


def test_a_second_table_has_its_own_header(texts):
    first = [["Item", "Fee"], ["Lamp", 40], [], ["Vase", 9], []]
    book = workbook(A=[*first, ["Depots"], ["Depot", "Opens"], ["North", "09:00"]])
    assert texts(book)[1:] == ["Item: Vase\nFee: 9", "Depot: North\nOpens: 09:00\nnote: Depots"]
    assert texts(book, header_row=1)[-1] == "Item: North\nFee: 09:00"


def test_a_restriction_does_not_end_with_its_table(texts):
    rows = [
        ["Item", "Fee", "allowed_roles"],
        ["Lamp", 40, "hr"],
        [],
        ["Vase", "ask", "hr"],
        ["Mug", 2, "hr"],
    ]
    assert len(texts(workbook(A=rows))) == 3
    rows[0], rows[3] = ["Item", "Fee"], ["Item", "allowed_roles"]
    with pytest.raises(DocumentError):
        texts(workbook(A=rows))


def test_a_sheet_is_found_by_its_name_and_its_notes(run):
    rows = [["Service", "Fee"], ["Express", 12]]
    workbook(Portugal=[["Prices exclude VAT."], *rows], Norway=rows).save("a.xlsx")
    run("ingest index a.xlsx")
    for query, part in {"VAT": "Portugal&row=3", "Norway": "Norway&row=2"}.items():
        out = run(f"search index {query} --mode keyword").out
        assert part in out and out.count("#sheet=") == 1


def test_a_role_that_was_never_calculated_is_refused(texts):
    with pytest.raises(DocumentError, match=r"a.xlsx\[Pay\]:2: .* formula"):
        texts(workbook(Pay=[["text", "allowed_roles"], ["a", '=LOWER("HR")']]))


def test_a_struck_part_of_a_cell_is_marked(texts):
    fee = CellRichText(TextBlock(InlineFont(strike=True), "10"), "30")
    assert texts(workbook(A=[["Item", "Fee"], ["Lamp", fee]])) == ["Item: Lamp\nFee: ~~10~~30"]


@pytest.mark.parametrize(
    ("value", "style"),
    [
        ("hr", {"font": Font(strike=True)}),
        (CellRichText("hr, ", TextBlock(InlineFont(strike=True), "agent")), {}),
        (42, {"number_format": "0000"}),
    ],
)
def test_an_access_cell_has_to_show_what_it_holds(texts, value, style):
    book = workbook(A=[["text", "allowed_roles"], ["pay", value]])
    for name, given in style.items():
        setattr(book["A"]["B2"], name, given)
    with pytest.raises(DocumentError, match="struck or formatted"):
        texts(book)
