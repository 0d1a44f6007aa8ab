"""Indexes that earlier versions stored must open whole. The fixtures are never written again."""

import gzip
from pathlib import Path

import pytest

from semantic_retriever import ALL_ROLES, Record
from tests.fakes import CountEncoder, ids


class LetterEncoder:
    """Its vectors depend on no library's random numbers."""

    def embed_query(self, text):
        return [1 + text.count(letter) ** 2 for letter in "aeiou"]

    def embed_documents(self, texts):
        return list(map(self.embed_query, texts))


MODELS = {"letters": LetterEncoder(), "counts": CountEncoder()}
RECORDS = [
    Record(
        "faq",
        {
            "text": "Refunds take ten days.\n\n환불은 열흘 걸립니다.",
            "title": "Money",
            "at": "2024-05-01",
        },
        parent="handbook",
        attachment={"node": [1, None]},
    ),
    Record("note", {"text": "Unusual uuu", "gist": "staff only", "allowed_roles": ["agent"]}),
]


def test_format_1(open_index, tmp_path):
    stored = gzip.decompress((Path(__file__).parent / "fixtures/format-1.sqlite.gz").read_bytes())
    (tmp_path / "ledger.sqlite").write_bytes(stored)
    index = open_index(None, path=tmp_path, models=MODELS)
    acme = index.scope("acme", ALL_ROLES)
    assert index.tenants() == ["acme", "globex"]
    assert list(acme.scan()) == RECORDS
    assert index.scope("acme").count({"at": {"$gte": "2024-01-01"}}) == 1
    for query, text in [
        ("refund", "Refunds take ten days.\n\n"),
        ("환불", "환불은 열흘 걸립니다."),
        ("money", "Money"),
    ]:
        assert [hit.text for hit in acme.search(query, mode="keyword")] == [text]
    assert ids(acme.search("staff", mode="semantic", fields=["gist"])) == ["note"]
    for plan in ("exact", "chroma"):
        hit = acme.search("Unusual uuu", mode="semantic", fields=["text"], plan=plan)[0]
        assert (hit.id, hit.relevance) == ("note", pytest.approx(1))
    acme.upsert([{"_id": "new", "text": "x"}])
    assert (acme.count(), index.check().ok) == (3, True)
