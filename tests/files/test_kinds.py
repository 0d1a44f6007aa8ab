"""`read_files` as a whole: what is left out, what is said about it, and what a file's name adds."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from semantic_retriever import ALL_ROLES, DocumentError, IngestReport, SemanticIndex, read_files
from tests.fakes import MAPPING
from tests.files.samples import pdf, word, words, workbook

ODD = {
    "a.jsonl": '{"_id": "first", "text": "fine"}\n{broken',
    "b.md": "---\ntitle: a: b\nallowed_roles: [hr]\n---\nPay",
    "c.json": "// comment\n{}",
    "d.json": [{"text": "fine"}, {"text": 5}],
    "e.csv": "a,b\n1,2\n3,4\n5,6,7\n",
    "f.html": "<script>x()</script>",
    "g.md": "---\nallowedRoles: [hr]\n---\nPay",
    "h.docx": "x",
    "i.txt": b"\0\1\2\3" * 9,
    "j.md": "---\nallowed_roles:\n---\nPay",
}


def test_python_and_the_command_store_the_same(run, write, stored):
    pdf("docs/a.pdf", "Cover")
    word(words("Terms")).save("docs/b.docx")
    workbook(Fees=[["item", "fee"], ["Lamp", 40]]).save("docs/c.xlsx")
    write("docs/deep/d.md", "---\nallowed_roles: hr\n---\nPay")
    write("docs/e.jsonl", {"_id": "own", "text": "x"}, {"q": "Why?"})
    run("ingest index docs --role staff --tenant acme")
    records = {record.id: record for record in read_files(Path("docs"), roles=["staff"])}
    assert records == stored("acme") and len(records) == 6
    with SemanticIndex("index") as index:
        with pytest.raises(DocumentError, match="what read_files"):
            index.ingest("docs")
        assert index.ingest(read_files("docs"), tenant="acme") == IngestReport(0, 6)
        assert index.scope("acme", ALL_ROLES).sync(read_files("docs"), filter={}).unchanged == 6


@pytest.mark.parametrize(
    "sources", ["docs", " ".join(f"docs/{name}" for name in [*ODD, "z.md"][1:])]
)
def test_an_odd_file_ends_no_run(run, write, stored, sources):
    for name, content in (ODD | {"z.md": "z"}).items():
        write(f"docs/{name}", content)
    outcome = run(f"ingest index {sources}", status=1)
    assert [name for name in list(ODD)[1:] if f"error: docs/{name}" not in outcome.err] == []
    assert list(stored()) == ["docs/z.md"] and "Stored 1 document" in outcome.out


def test_in_python_an_odd_file_is_raised_last_so_that_sync_deletes_nothing(index, write):
    scope = index.scope("acme")
    write("docs/a.csv", "text\nold\n")
    scope.upsert(read_files("docs"))
    write("docs/a.csv", 'text\nnew\n"open')
    write("docs/b.md", "b")
    with pytest.raises(DocumentError, match=r"Left out 1 file\. docs/a\.csv:3"):
        scope.sync(read_files("docs"), filter={})
    assert [record.source["text"] for record in scope.scan()] == ["old", "b"]


def test_a_file_of_a_folder_is_checked_to_its_end_first(write):
    write("docs/a.jsonl", {"text": "fine"}, {"text": 5})
    with pytest.raises(DocumentError, match=":2: "):
        next(read_files("docs"))


def test_what_is_no_document_is_only_noted(run, write, stored):
    for name, content in {
        "package.json": {"name": "x"},
        "~$a.docx": "x",
        "a.png": "x",
        "a.md": "a",
    }.items():
        write(f"docs/{name}", content)
    notes = run("ingest index docs").err
    assert "left out docs/package.json" in notes and "['.png']" in notes
    assert list(stored()) == ["docs/a.md"]


def test_what_cannot_be_read_is_named(run, write):
    pdf("scan.pdf", "")
    causes = {"scan.pdf": "no text in it"}
    for name in ("a.pdf", "a.docx", "a.xlsx", "a.pptx", "a.hwpx", "a.png", "a.doc"):
        write(name, b"PK\x03\x04\0\0\xff\x81")
        causes[name] = f"cannot read {name[1:]} files" if name in ("a.png", "a.doc") else "damaged"
    for name, cause in causes.items():
        message = run(f"ingest index {name}", status=1).err
        assert message.startswith(f"error: {name}: ") and message.count("\n") == 1
        assert cause in message
    assert not Path("index").exists()


def test_it_prints_nothing_and_names_a_missing_extra(write):
    write("docs/a.md", "---\ncreated: {{date}}\n---\na")
    write("docs/b.pdf", "x")
    code = """
import sys; sys.modules["pypdfium2"] = None
from semantic_retriever import DocumentError, read_files
try: list(read_files("docs"))
except DocumentError as error: assert "[files]" in str(error)
else: sys.exit(1)"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"encoding": "klingon"}, "--encoding"),
        ({"encoding": "base64"}, "--encoding"),
        ({"delimiter": ";;"}, "--delimiter"),
        ({"header_row": -1}, "--header-row"),
        ({"path": "typo"}, "no such file"),
        ({"path": ""}, "no such file"),
    ],
)
def test_bad_arguments_are_refused_at_once(write, options, cause):
    write("a.md", "a")
    with pytest.raises(DocumentError, match=cause):
        read_files(**{"path": "a.md", **options})
    assert list(read_files([])) == []


def test_a_file_is_described_as_far_as_the_mapping_admits(write):
    write("docs/eu-refunds.md", "---\ntitle: Money back\nteam: tax\n---\nFive days.")
    (record,) = read_files("docs", metadata={"team": "all", "source": "wiki"}, prefix="2025")
    assert record.id == "2025/docs/eu-refunds.md"
    assert record.source == {
        **{"title": "Money back", "team": "tax", "source": "wiki"},
        **{"file_name": "eu-refunds.md", "text": "Five days."},
    }
    write("a.md", "a")
    assert next(read_files("a.md", mapping=MAPPING | {"dynamic": "strict"})).source == {"text": "a"}


def test_a_base64_image_is_not_text(text, write):
    image = "data:image/png;base64," + "iVBOR+/w" * 20_000 + "=="
    wrapped = "data:image/gif;base64,R0lG\nODlh\nAQ=="
    write("a.md", f'![Map]({image}) <img src="{wrapped}">\n\n[logo]: {image}\nThe end')
    assert text("a.md") == '![Map]() <img src="">\n\n[logo]: \nThe end'
    write("a.md", f"[logo]: {image}\n{'QUJD' * 19}\nFees\n40\nIt's net.")
    assert text("a.md") == "[logo]: \nFees\n40\nIt's net."


def test_json_without_ids_is_read_as_an_array_is(read, write):
    rows = [{"q": "Why?", "tags": ["a"]}, {"text": "So."}]
    write("array.json", rows)
    write("wrapped.json", json.dumps({"faqs": rows}, indent=1))
    write("lines.jsonl", "\n", *rows)
    expected = {"#row=1": rows[0] | {"text": 'q: Why?\ntags: ["a"]'}, "#row=2": rows[1]}
    assert read("array.json") == read("wrapped.json") == read("lines.jsonl") == expected


def test_access_keys_beside_a_list_hold_for_it(read, write):
    write("a.json", {"allowed_roles": ["hr"], "topic": "Pay", "faqs": [{"text": "a"}]})
    assert read("a.json") == {"#row=1": {"allowed_roles": ["hr"], "caption": "Pay", "text": "a"}}
    write("a.json", {"meta": {"allowed_roles": ["hr"]}, "faqs": [{"text": "a"}]})
    with pytest.raises(DocumentError, match="controls no access"):
        read("a.json")


def test_a_line_of_another_tenant_is_refused_by_a_scope(index, write):
    write("a.jsonl", {"_id": "a", "_tenant": "globex", "text": "secret"})
    with pytest.raises(Exception, match="its tenant_id is 'globex'"):
        index.scope("acme").upsert(read_files("a.jsonl"))
    index.upsert(read_files("a.jsonl"))
    assert index.tenants() == ["globex"]


def test_a_line_of_one_tenant_is_not_given_to_another(write):
    write("a.jsonl", {"_id": "a", "_tenant": "globex", "text": "secret"})
    with pytest.raises(DocumentError, match="two tenants"):
        list(read_files("a.jsonl", metadata={"tenant_id": "acme"}))


@pytest.mark.parametrize("bad", ["allowed_roles:", "tenant_id: 1.5", "a: b: c\nallowed.roles: hr"])
def test_upsert_stores_the_files_after_one_that_it_would_refuse(index, write, bad):
    write("t/a.md", f"---\n{bad}\n---\nsecret")
    write("t/b.md", "fine")
    with pytest.raises(DocumentError, match=r"Left out 1 file\. t/a\.md"):
        index.upsert(read_files("t"))
    assert [record.id for record in index.scope().scan()] == ["t/b.md"]


def test_a_long_text_is_not_taken_for_metadata(text, write):
    write("long.txt", long := "word " * 300_000)
    assert text("long.txt").strip() == long.strip()


def test_an_empty_wrapped_list_is_an_empty_array(read, write):
    write("a.json", {"faqs": []})
    assert read("a.json") == {}


def test_each_note_is_given_once_a_call(read, write, caplog):
    write("a.json", {"about": "long " * 300, "faqs": [{"text": "a"}, {"text": "b"}]})
    assert read("a.json", id_field="key") == read("a.json", id_field="key")
    beside = "a.json: left out the end of the text beside 'faqs'."
    assert caplog.messages == [beside, "a.json: rows that have no 'key' get numbered ids."] * 2
