from datetime import date, time

import pytest
from openpyxl import Workbook

from semantic_retriever.cli.options import CommandError
from tests.fakes import MAPPING

ROWS = [{"sku": "007", "text": "Red, large"}, {"sku": "8", "text": "Blue; small"}]


def workbook(**sheets):
    book = Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    return book


@pytest.mark.parametrize(
    "text",
    [
        'sku,text\n007,"Red, large"\n8,Blue; small',
        'sku;text\r\n007;Red, large\r\n8;"Blue; small"\r\n',
        "sku\ttext\n007\tRed, large\n8\tBlue; small\n",
        "sep=|\nsku|text\n007|Red, large\n8|Blue; small\n",
        'Stock\n\nMarch,\n sku , text\n007, "Red, large"\n,\n\nsku,text\n8,Blue; small,,\n',
    ],
)
def test_csv_as_it_comes(read, write, text):
    write("a.csv", text)
    assert list(read("a.csv").values()) == ROWS
    assert list(read("a.csv", id_field="sku")) == ["007", "8"]


def test_ids_are_given_or_numbered(read, write, capsys):
    write("a.csv", '_id,text\nx,"two\nlines"\n\n,\n,b\ny,\n')
    assert read("a.csv") == {
        "x": {"text": "two\nlines"},
        "#row=5": {"text": "b"},
        "y": {"text": ""},
    }
    write("a.json", [{"_id": 7, "text": "a"}, {"text": "b", "n": None}])
    assert read("a.json", "sku") == {"7": {"text": "a"}, "#row=2": {"text": "b", "n": None}}
    assert "there is no 'sku'" in capsys.readouterr().err


def test_one_column(read, write):
    write("a.csv", "text\na; b\nc; d\n")
    assert [row["text"] for row in read("a.csv").values()] == ["a; b", "c; d"]


def test_a_table_with_no_text_column_is_searchable(run, write, stored):
    rows = "Kettle,,acme,\nLamp,9,acme,\"hr, boss\"\nVase,5,acme,[]\nMug,2,acme,['a;b']"
    write("docs/a.csv", f"name,price,tenant_id,allowed_roles\n{rows}")
    run("ingest index docs")
    assert stored("acme")["docs/a.csv#row=3"].source == {
        **{"name": "Lamp", "price": "9", "tenant_id": "acme", "allowed_roles": ["hr", "boss"]},
        "text": "name: Lamp\nprice: 9",
    }
    assert [record.source["name"] for record in stored("acme", ["a;b"]).values()] == [
        "Kettle",
        "Mug",
    ]
    assert "row=3" in run("search index lamp --tenant acme --role hr --mode keyword").out


def test_cells_take_the_declared_types(read, write):
    types = {"n": "long", "price": "float", "new": "boolean", "day": "date", "sku": "keyword"}
    fields = MAPPING["properties"] | {name: {"type": kind} for name, kind in types.items()}
    write("a.csv", "n,price,new,day,sku,text\n3,1.5,TRUE,2024-03-01,12,7\n")
    assert list(read("a.csv", mapping={"properties": fields}).values()) == [
        {"n": 3, "price": 1.5, "new": True, "day": "2024-03-01", "sku": "12", "text": "7"}
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("text,allowed_roles\na,hr,boss\n", ":2: the row has 3 cells"),
        ("text,allowed_roles,note\na, b,,\n", ":2: the row has 4 cells"),
        ("text,allowed_roles\nfirst line\nsecond,hr\n", ":2: the row has 1 cell"),
        ('text,allowed_roles\na,\n"b,hr\nc,\n', ":3: unexpected end of data"),
        ("text,allowed_roles\na,;\n", ":2: 'allowed_roles' must be"),
        ("text,tenant_id\na,\n", ":2: the cell under 'tenant_id' is empty"),
        ("text,allowed_roles,allowed_roles\na,hr,\n", ":1: the column 'allowed_roles' is repeated"),
        ("text,allowed_roles (a list)\na,hr\n", ":1: this would restrict nothing"),
        ("allowed_roles,hr,\nname,n,note\na,1,x\nb,2,y\n", "this would restrict nothing"),
        ("allowed_roles: hr\nname,n\na,1\n", ":1: this would restrict nothing"),
        ("name,n\na,1\n\nname,Allowed Roles\nb,hr\n", ":4: this would restrict nothing"),
        ("text\nHello, world\n", ":2: the row has 2 cells"),
    ],
)
def test_a_doubtful_table_is_refused(read, write, text, cause):
    write("a.csv", text)
    with pytest.raises(CommandError, match=cause):
        read("a.csv")


def test_sheets(read, capsys):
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
    access = {"allowed_roles": ["hr"], "tenant_id": "42"}
    assert read("a.xlsx") == {
        "#sheet=Pay&row=4": {"text": "a", **access},
        "#sheet=Pay&row=5": {"text": "7", **access},
        "#sheet=Days&row=2": {
            **{"day": "2024-03-01", "at": "09:00:00", "n": 1.5, "n (column 4)": True},
            "text": "day: 2024-03-01\nat: 09:00:00\nn: 1.5\nn (column 4): true",
        },
    }
    notes = capsys.readouterr().err
    assert "hidden sheet 'Old'" in notes and "left out 1 row above" in notes


def test_a_role_that_was_never_calculated_is_refused(read):
    workbook(Pay=[["text", "allowed_roles"], ["a", '=LOWER("HR")']]).save("a.xlsx")
    with pytest.raises(CommandError, match=r"a.xlsx\[Pay\]:2: .* formula"):
        read("a.xlsx")


def test_shapes_of_json(read, write):
    write("one.json", '{\n "name": "Lamp",\n "tags": ["a"], "allowed_roles": "a, b"\n}')
    assert read("one.json")[""] == {
        **{"name": "Lamp", "tags": ["a"], "allowed_roles": "a, b"},
        "text": 'name: Lamp\ntags: ["a"]',
    }
    for name in ("lines.json", "lines.log", "lines"):
        write(name, "\n", {"_id": "a"}, {"_id": "b"})
        assert read(name) == {"a": {}, "b": {}}
    write("bad.json", '[\n{"text": "a"},\n]')
    with pytest.raises(CommandError, match="json:3: not valid JSON"):
        read("bad.json")


@pytest.mark.parametrize("name", ["a.csv", "a.json"])
def test_empty_tables(run, write, name):
    for text in ("", "[]"):
        write(name, text)
        assert "there are no documents" in run(f"ingest index {name}", status=1).err


@pytest.mark.parametrize(
    "text",
    [
        "question,answer,,\nPay?,Card,,\nShip?,Post,see wiki,\nHours?,Nine,ask Bob,\n",
        "FAQ,,\nquestion,answer,\nPay?,Card,new\nShip?,Post,see wiki\nHours?,Nine,ask Bob\n",
        "question,\nPay?,\nShip?,see wiki\nHours?,\n",
    ],
)
def test_remarks_in_unnamed_columns_lose_no_row(read, write, text):
    write("a.csv", text)
    rows = read("a.csv").values()
    assert [row["question"] for row in rows] == ["Pay?", "Ship?", "Hours?"]
    assert any("see wiki" in row["text"] for row in rows)
