from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime

import numpy as np
import pytest

from semantic_retriever import DocumentError, MappingError, QueryError, Record, StorageError
from tests.fakes import PARAGRAPHS, WordEncoder, field, ids


def test_what_goes_in_comes_out(open_index):
    source = {
        "text": " nul \x00 '; DROP TABLE -- 😀 ",
        "nested": {"empty": [], "none": None, "mixed": [1, 2.0, "3", True, {}]},
        "$odd.key": 2**70,
        "#": 0.1 + 0.2,
        "_id": "only metadata in a Record",
    }
    record = Record("a\x00'b", source, parent="p\x00", attachment={"node": [1]})
    with open_index() as index:
        assert index.scope("t\x00'").upsert([record]) == [record.id]
    scope = open_index(None).scope("t\x00'")
    assert repr(scope.get([record.id])) == repr([record])
    (hit,) = scope.search("nul", filter={"_parent": "p\x00", "_id": record.id})
    assert (hit.source, hit.parent, hit.attachment) == (source, record.parent, record.attachment)


def test_dates_and_numpy_scalars_become_json(index):
    given = {"_id": "a", "d": date(2024, 1, 2), "t": datetime(2024, 1, 2, tzinfo=UTC)}
    given |= {"n": np.int32(3), "f": np.float32(0.5), "b": np.True_}
    index.upsert([given])
    expected = {"d": "2024-01-02", "t": "2024-01-02T00:00:00+00:00", "n": 3, "f": 0.5, "b": True}
    assert repr(index.scope().get(["a"])[0].source) == repr(expected)
    assert given["_id"] == "a"


def test_upsert_replaces_whole_documents(open_index, plan):
    scope = open_index(field(chunking=PARAGRAPHS)).scope("t")
    scope.upsert([{"_id": "a", "text": "old one\n\nold two", "stale": 1}])
    assert scope.upsert([{"_id": "a", "text": "first"}, {"_id": "a", "text": "new"}]) == ["a", "a"]
    assert [hit.source for hit in scope.search("old", unit="passage", plan=plan)] == [
        {"text": "new"}
    ]


def test_a_bad_document_cuts_the_stream_there(index):
    scope = index.scope("t")
    bad_values = [{1: 2}, object(), b"x", [np.inf]]
    for bad in [{"text": 5}, *({"m": value} for value in bad_values)]:
        documents = [{"_id": f"d{n:02}", "text": "x"} for n in range(15)]
        documents[12] |= bad
        with pytest.raises(DocumentError, match=rf"'d12'.*'{next(iter(bad))}'.*first 12") as error:
            scope.upsert(documents)
        assert error.value.stored == ids(scope.scan()) == [f"d{n:02}" for n in range(12)]


def test_a_failing_model_or_iterable_loses_nothing_before_it(index, encoder, monkeypatch):
    def documents():
        yield from ({"_id": str(n), "text": "x"} for n in range(13))
        raise OSError("the file ended early")

    scope = index.scope("t")
    with pytest.raises(OSError, match="first 13"):
        scope.upsert(documents())
    monkeypatch.setattr(encoder, "vector", lambda text: [float("nan")] * 64)
    with pytest.raises(DocumentError, match=r"model failed.*Nothing was stored"):
        scope.upsert([{"_id": "0", "text": "y"}])
    assert [record.source for record in scope.scan()] == [{"text": "x"}] * 13


def test_upsert_streams_and_shows_progress(index, capsys):
    scope, seen = index.scope("t"), []

    def documents():
        yield from ({"_id": str(n), "text": "x"} for n in range(1100))
        seen.append(scope.count())

    assert len(scope.upsert(documents(), progress=True)) == 1100
    assert seen == [1000]
    assert "1100 documents" in capsys.readouterr().err


def test_external_vectors(open_index, plan):
    scope = open_index(field(model_id="external")).scope("t")
    with pytest.raises(DocumentError, match=r"'c'.*3 dimensions.*first 2"):
        scope.upsert(
            [
                {"_id": "a", "text": "east", "_vector": [2, 0]},
                Record("b", {"text": "north"}, vector=[0, 1]),
                {"_id": "c", "text": "up", "_vector": [0, 0, 1]},
            ]
        )
    for bad in ({}, {"_vector": [0, 0]}, {"_vector": "ab"}):
        with pytest.raises(DocumentError):
            scope.upsert([{"_id": "d", "text": "x", **bad}])
    assert ids(scope.search(vector=[0.1, 1], plan=plan)) == ["b", "a"]
    assert scope.get(["a"])[0].vector == [2, 0]
    with pytest.raises(QueryError, match="vector="):
        scope.search("east")


def test_reopening_refuses_another_mapping_or_model(open_index):
    with open_index(field(chunking=True)) as index:
        index.upsert([{"_id": "a", "text": "x"}])
    with pytest.raises(StorageError, match="closed"):
        index.tenants()
    with pytest.raises(MappingError, match="'chunking'"):
        open_index(field())
    with pytest.raises(MappingError, match="'extra'"):
        open_index({"properties": {"extra": {"type": "text"}}})
    with pytest.raises(MappingError, match="vectors that this index was built with"):
        open_index(None, models={"words": WordEncoder(seed=1)})
    assert open_index(index_mapping := open_index(None).mapping).mapping == index_mapping


def test_threads_see_whole_versions(open_index, plan):
    scope = open_index(field(chunking=PARAGRAPHS)).scope("t")

    def write(version):
        scope.upsert(
            {"_id": i, "text": f"x v{version}\n\ny v{version}", "v": version} for i in "ab"
        )

    def read(_):
        hits = scope.search("x y", unit="passage", plan=plan)
        assert len(hits) == 4
        assert len({hit.source["v"] for hit in hits}) == 1
        assert all(hit.text.split()[1] == f"v{hit.source['v']}" for hit in hits)

    write(0)
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda n: (read if n % 4 else write)(n), range(80)))
