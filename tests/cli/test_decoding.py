import io
import json
import random

import pytest

from semantic_retriever.cli.decoding import text_lines
from semantic_retriever.cli.options import CommandError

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
    ("返金には三十日かかります。", "cp932"),
]


def decoded(data):
    return "".join(text_lines(io.BytesIO(data), "file"))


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
    with pytest.raises(CommandError, match="not text"):
        decoded(data)


def test_lines_stream():
    file = io.BytesIO("환불 규정\n".encode("cp949") * 200_000)
    assert next(text_lines(file, "file")) == "환불 규정\n"
    assert file.tell() < 200_000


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
