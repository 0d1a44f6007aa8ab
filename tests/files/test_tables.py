import pytest

from semantic_retriever import DocumentError
from tests.fakes import MAPPING

ROWS = [{"sku": "007", "text": "Red, large"}, {"sku": "8", "text": "Blue; small"}]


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
    assert [
        {key: row[key] for key in row if key != "caption"} for row in read("a.csv").values()
    ] == ROWS
    assert list(read("a.csv", id_field="sku")) == ["007", "8"]


def test_ids_are_given_or_numbered(read, write, caplog):
    write("a.csv", '_id,text\nx,"two\nlines"\n\n,\n,b\ny,\n')
    assert read("a.csv") == {
        "x": {"text": "two\nlines"},
        "#row=5": {"text": "b"},
        "y": {"text": ""},
    }
    write("a.json", [{"_id": 7, "text": "a"}, {"text": "b", "n": None}])
    assert read("a.json", "sku") == {"7": {"text": "a"}, "#row=2": {"text": "b", "n": None}}
    assert "rows that have no 'sku'" in caplog.text


@pytest.mark.parametrize(
    ("cells", "delimiter", "values"),
    [
        (["40", "-1.50", "0"], ",", [40, -1.5, 0]),
        (["1.200", "3", "1.5E+01"], ",", [1.2, 3, 15]),
        (["19,90", "7"], ";", [19.9, 7]),
        *(([odd, "8"], ",", [odd, "8"]) for odd in ("007", "1e5", "+4912", "1" * 16, "n/a", "٣")),
        *(([odd, "8"], ";", [odd, "8"]) for odd in ("1.200", "1,200", "1.200,50")),
    ],
)
def test_a_column_of_plain_numbers_holds_numbers(read, write, cells, delimiter, values):
    write("a.csv", f"name{delimiter}n\n", *(f"x{delimiter}{cell}\n" for cell in cells))
    rows = read("a.csv").values()
    assert [row["n"] for row in rows] == values
    assert [row["text"] for row in rows] == [f"name: x\nn: {cell}" for cell in cells]


def test_numbers_and_dates_can_be_filtered_on(run, write):
    write("a.csv", "_id,price,day\n1,9,2025년 2월 3일\n2,100,2025-02-03 오후 2:30:00\n")
    run("ingest index a.csv")
    assert run("list index --filter", '{"price": {"$gt": 40}}').out == "2\n"
    assert run("list index --filter", '{"day": {"$lt": "2025-02-03T14:00"}}').out == "1\n"


@pytest.mark.parametrize("cell", ["$19.90", "31/01/2024", "n/a"])
def test_a_column_that_stays_text_is_noted(read, write, caplog, cell):
    write("a.csv", f"name,v\nLamp,{cell}\nVase,{3 if cell == 'n/a' else cell}\n")
    assert read("a.csv")["#row=2"]["v"] == cell
    assert "the column 'v' is stored as text" in caplog.text


def test_thousands_are_never_taken_for_decimals(read, write, caplog):
    write("a.csv", "name;price\nLamp;1.200\n")
    assert read("a.csv")["#row=2"]["price"] == "1.200"
    assert "a.csv:2: '1.200' may be thousands or decimals" in caplog.text
    with pytest.raises(DocumentError, match="thousands or decimals"):
        read("a.csv", mapping={"properties": MAPPING["properties"] | {"price": {"type": "float"}}})


@pytest.mark.parametrize(
    "first", ["Lamp,40", "Kim,kim@example.com", "Pay?,We take any major card."]
)
def test_a_table_with_no_header_loses_no_row(read, write, first):
    write("a.csv", f"{first}\nVase,9\n")
    with pytest.raises(DocumentError, match=r"a\.csv:1: .*--header-row"):
        read("a.csv")
    assert [row["column 1"] for row in read("a.csv", header_row=0).values()] == [
        first.split(",")[0],
        "Vase",
    ]
    assert list(read("a.csv", header_row=1)) == ["#row=2"]


def test_a_header_above_nothing_but_words_is_noted_as_a_guess(read, write, caplog):
    write("a.csv", "Lamp,warm light\nVase,blue glass\n")
    assert list(read("a.csv")) == ["#row=2"] and "--header-row" in caplog.text


def test_options_settle_what_is_unclear(run, write, read):
    write("a.csv", "Made by,Kim\nregion,2023,2024\nNorth,1,2\n")
    assert read("a.csv", header_row=2)["#row=3"]["caption"] == "Made by Kim"
    assert "row 9 is empty" in run("ingest index a.csv --header-row 9", status=1).err
    write("a.csv", "region,2023,2024\nNorth,1,2\n")
    assert read("a.csv")["#row=2"]["2024"] == 2
    write("a.csv", "name;size, cm\nLamp;1,5\n")
    assert "--delimiter" in run("ingest index a.csv", status=1).err
    assert read("a.csv", delimiter=";")["#row=2"]["size, cm"] == 1.5


def test_one_column(read, write):
    write("a.csv", "text\na; b\nc; d\n")
    assert [row["text"] for row in read("a.csv").values()] == ["a; b", "c; d"]


def test_a_table_with_no_text_column_is_searchable(run, write, stored):
    rows = "Kettle,,acme,\nLamp,9,acme,\"hr, boss\"\nVase,5,acme,[]\nMug,2,acme,['a;b']"
    write("docs/a.csv", f"name,price,tenant_id,allowed_roles\n{rows}")
    run("ingest index docs")
    assert stored("acme")["docs/a.csv#row=3"].source == {
        **{"name": "Lamp", "price": 9, "tenant_id": "acme", "allowed_roles": ["hr", "boss"]},
        "file_name": "a.csv",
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
    with pytest.raises(DocumentError, match=cause):
        read("a.csv")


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
    with pytest.raises(DocumentError, match="json:3: not valid JSON"):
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


def test_grouped_digits_are_not_text_in_silence(read, write, caplog):
    write("a.csv", 'item,price\nLamp,"1,200"\nVase,"2,400.50"\n')
    assert read("a.csv")["#row=2"]["price"] == "1,200"
    assert "'1,200' has a unit or grouped digits" in caplog.text
