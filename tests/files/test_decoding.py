import io
import json
import random
from pathlib import Path

import pytest

from semantic_retriever import DocumentError
from semantic_retriever.files.decoding import text_lines
from semantic_retriever.files.sources import SourceFile

KOREAN = ["환불", "안녕하세요", "똠방각하", "id,text\n1,반품 안내\n", "x\n" * 100_000 + "환불 규정"]
WESTERN = ["café", "naïve résumé", "It’s “fine” – €5", "£30", "ÄÖÜ äöü", "x" * 200_000 + " crème"]
SPACED = ["Refunds take 30 days.", "\n환불은 30일 걸립니다", "Привет мир\n" * 10_000]
CASES = [
    *[(text, "cp949") for text in KOREAN],
    *[(text, "cp1252") for text in WESTERN],
    *[(text, f"utf-16{order}") for text in SPACED for order in ("", "-le", "-be")],
    *[(text, "utf-8") for text in [*KOREAN, *WESTERN, "", "\x1b[2J\x07", "+AGE- é", "é" * 99_999]],
    ("환불", "utf-8-sig"),
    ("Возврат занимает тридцать дней с момента покупки.", "cp1251"),
    ("品名,価格\n机,100\n", "cp932"),
    ("返金には三十日かかります。", "cp932"),
]


def decoded(data, encoding=None):
    Path("file").write_bytes(data)
    return "".join(text_lines(SourceFile(Path("file")), encoding))


@pytest.mark.parametrize(("text", "encoding"), CASES, ids=range(len(CASES)))
def test_text_comes_out_as_written(text, encoding):
    assert decoded(text.encode(encoding)) == text


def test_line_endings_become_line_feeds():
    long = b"x" * (2**16 - 1)
    assert decoded(long + b"\r\nb\rc\r") == long.decode() + "\nb\nc\n"


@pytest.mark.parametrize(
    "data", [random.Random(0).randbytes(500), bytes(64), b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"]
)
def test_binary_data_is_refused(data):
    with pytest.raises(ValueError, match=r"not text.*--encoding"):
        decoded(data)


def test_an_encoding_can_be_named(run, write, stored):
    write("a.txt", "Żółw".encode("cp1250"))
    assert "read as" in run("ingest index a.txt").err
    run("ingest index a.txt --encoding cp1250")
    assert [record.source["text"] for record in stored().values()] == ["Żółw"]
    assert "a.txt:1: this is not UTF-8" in run("ingest index a.txt --encoding utf-8", status=1).err


def test_damaged_utf_8_is_not_taken_for_a_code_page():
    with pytest.raises(DocumentError, match=r"file:2: .*--encoding"):
        decoded("Größe\ncaf".encode() + b"\xe9 au lait")


def test_lines_stream(monkeypatch):
    file = io.BytesIO("환불 규정\n".encode("cp949") * 400_000)
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(file))
    lines = text_lines(SourceFile(None), None)
    assert next(lines) == "환불 규정\n"
    assert file.tell() < 2_000_000


@pytest.mark.parametrize("encoding", ["cp949", "utf-16", "utf-16-le", "utf-16-be"])
def test_every_text_kind_is_decoded(read, write, monkeypatch, encoding):
    text = "환불은 30일 걸립니다"
    line = json.dumps({"_id": "a", "text": text}, ensure_ascii=False)
    contents = {"a.txt": text, "a.html": f"<p>{text}", "a.csv": f"text\n{text}", "a.jsonl": line}
    for name, content in (contents | {"a.json": f"[{line}]", "a.dat": line}).items():
        write(name, content.encode(encoding))
        assert list(read(name).values()) == [{"text": text}]
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(line.encode(encoding))))
    assert [source["text"] for source in read("-").values()] == [text]
