"""Dates, and values that are not JSON, in every call that takes a filter."""

import unicodedata
from datetime import UTC, date, datetime
from decimal import Decimal
from enum import Enum, IntEnum, StrEnum
from pathlib import PurePosixPath
from uuid import UUID

import numpy as np
import pandas as pd
import pytest

from semantic_retriever import FilterError
from tests.fakes import MAPPING, field, ids

CREATED = {
    "a": "2023-12-31T23:59:59Z",
    "b": "2024/02/29",
    "c": "2024-3-1",
    "d": "2024.03.01 09:30",
    "e": "2024-10-05",
    "f": "unknown",
    "g": "2024-03",
}
NFC, NFD = (unicodedata.normalize(form, "환불 café") for form in ("NFC", "NFD"))
Colour = Enum("Colour", {"RED": "red"})


def selected(scope, filter):
    """The ids that pass, on which all calls have to agree. It deletes them."""
    everything, found = ids(scope.scan()), ids(scope.scan(filter))
    pinned = scope.narrow(filter=filter)
    assert scope.count(filter) == pinned.count() == len(found)
    assert sorted(ids(scope.search("x", filter=filter))) == sorted(ids(pinned.search("x"))) == found
    assert ids(pinned.get(everything)) == found
    assert scope.delete(filter=filter) == len(found)
    assert sorted(ids(scope.scan()) + found) == everything
    return "".join(found)


def holding(scope, values):
    scope.upsert({"_id": key, "text": "x", "v": value} for key, value in values.items())
    return scope


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ({"$gte": "2026-06-01"}, ""),
        ({"$gte": "2024/03/01"}, "cdeg"),
        ({"$gt": "2024-3-1"}, "e"),
        ({"$lte": "2024.03.01"}, "abcdg"),
        ({"$lt": date(2024, 3, 1)}, "ab"),
        ({"$gt": datetime(2024, 3, 1, 9, tzinfo=UTC)}, "de"),
        ({"$gte": np.datetime64("2024-10-01")}, "e"),
        ({"$gte": pd.Timestamp("2024-10-01")}, "e"),
        ({"$gte": "2024-03", "$lt": "2024-04"}, "cdg"),
        ({"$gte": "2024/3", "$lt": "2024/4"}, "cdg"),
        ({"$gte": "2024", "$lt": "2025"}, "bcdeg"),
        ({"$lt": "2024"}, "a"),
    ],
)
def test_year_first_dates_compare_as_dates(index, condition, expected):
    assert selected(holding(index.scope("t"), CREATED), {"v": condition}) == expected


def test_stored_months_compare_as_months_however_they_are_written(index):
    scope = holding(index.scope("t"), {"a": "2024-9", "b": "2024/10", "c": "2024.11", "d": "2025"})
    assert selected(scope, {"v": {"$gt": "2024-09", "$lte": "2024-11"}}) == "bc"


@pytest.mark.parametrize("declared", [{}, {"v": {"type": "keyword"}}, {"v": {"type": "date"}}])
@pytest.mark.parametrize("bound", ["now-365d", "03/01/2024", "2024-02-30", "yesterday", ""])
def test_any_other_bound_against_dates_is_refused(open_index, declared, bound):
    index = open_index({"properties": {**MAPPING["properties"], **declared}})
    scope, filter = holding(index.scope("t"), {"a": "2024-01-01"}), {"v": {"$lt": bound}}
    for call in [
        lambda: scope.delete(filter=filter),
        lambda: scope.delete(["a"], {"$not": filter}),
        lambda: scope.update(filter=filter, set={"n": 1}),
        lambda: scope.sync([], filter=filter),
        lambda: scope.count(filter),
        lambda: scope.search("x", filter=filter),
        lambda: scope.narrow(filter=filter).search("x"),
        lambda: scope.narrow(filter=filter).get(["a"]),
        lambda: scope.narrow(filter=filter).clear(),
    ]:
        with pytest.raises(FilterError, match="not a date"):
            call()
    assert [record.source for record in scope.scan()] == [{"text": "x", "v": "2024-01-01"}]


@pytest.mark.parametrize(
    ("bound", "advice"),
    [
        *((bound, "'range'") for bound in ["now", "now-365d", "2024-01-01||+1M"]),
        *((bound, "year first") for bound in ["03/01/2024", "1.3.2024 09:30", "3/1/24"]),
        *((bound, "year first") for bound in ["Fri, 01 Mar 2024 09:30:00 GMT", "March 1, 2024"]),
        ("2024-03-01 09:30 PST", "year first"),
    ],
)
def test_a_bound_that_is_meant_as_a_date_never_compares_as_text(index, bound, advice):
    scope = holding(index.scope("t"), {"a": "20261230", "b": "12/30/2026"})
    with pytest.raises(FilterError, match=advice):
        scope.delete(filter={"v": {"$lt": bound}})
    assert scope.count() == 2


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("09:30:00 UTC", "09:30"),
        ("09:30:00.5 GMT", "09:30:00.5"),
        ("09:30:00 +0000 UTC", "09:30"),
        ("18:30 GMT+0900", "09:30"),
        ("18:30:00 +0900", "09:30"),
        ("9:30 PM", "21:30"),
        ("12:30am", "00:30"),
        ("12:30 p.m. UTC", "12:30"),
    ],
)
def test_common_spellings_of_a_time_are_read(index, written, meant):
    scope = holding(index.scope("t"), {"a": f"2026-12-30 {written}", "b": "2026-12-30 05:00"})
    exactly = {"$gte": f"2026-12-30T{meant}Z", "$lte": f"2026-12-30 {written}"}
    assert selected(scope, {"v": exactly}) == "a"


def test_a_unix_time_against_dates_is_refused_and_text_against_text_is_not(index):
    with pytest.raises(FilterError, match="not a date"):
        holding(index.scope("t"), CREATED).count({"v": {"$gte": 1_700_000_000}})
    assert (
        selected(holding(index.scope("u"), {"a": "ant", "b": "owl"}), {"v": {"$lt": "nowhere"}})
        == "a"
    )


@pytest.mark.parametrize(
    ("value", "stored"),
    [
        (PurePosixPath("docs/a.md"), "docs/a.md"),
        (UUID(int=1), str(UUID(int=1))),
        (Decimal("19.99"), 19.99),
        (Decimal(2**70 + 1), 2**70 + 1),
        (Colour.RED, "red"),
        (StrEnum("Size", ["small"]).small, "small"),
        (IntEnum("Level", ["low"]).low, 1),
        (np.int64(7), 7),
        (np.float32(0.5), 0.5),
        (np.True_, True),
        (np.str_("a"), "a"),
        (NFD, NFC),
    ],
)
def test_a_value_equals_its_json_form(index, value, stored):
    for filter in [
        {"v": value},
        {"v": stored},
        {"v": {"$in": {value}}},
        {"term": {"v": value}},
        {"must": [{"key": "v", "match": {"value": value}}]},
    ]:
        scope = holding(index.scope("t"), {"a": value, "b": stored, "c": "other", "d": {value}})
        assert selected(scope, filter) == "abd"


@pytest.mark.parametrize(
    "listed", [(1, 2), {1, 2}, {1: "a", 2: "b"}.keys(), np.array([1, 2]), pd.Series([1, 2])]
)
def test_any_collection_lists_values(index, listed):
    for filter in [{"v": {"$in": listed}}, {"terms": {"v": listed}}]:
        assert selected(holding(index.scope("t"), {"a": 1, "b": 2, "c": 3}), filter) == "ab"


@pytest.mark.parametrize(
    "missing",
    [float("nan"), np.float32("nan"), Decimal("nan"), np.datetime64("NaT"), pd.NaT, pd.NA],
)
def test_missing_values_are_null(index, missing):
    scope = holding(index.scope("t"), {"a": missing, "b": None, "c": "2024-01-01"})
    assert scope.count({"v": {"$gte": "2020-01-01"}}) == scope.count({"v": {"$ne": missing}}) == 1
    with pytest.raises(FilterError, match="takes a number"):
        scope.count({"v": {"$lt": missing}})
    for clause in [
        {"range": {"v": {"gte": "2020-01-01", "lt": missing}}},
        {"term": {"v": missing}},
    ]:
        with pytest.raises(FilterError, match="null"):
            scope.count(clause)
    assert selected(scope, {"v": missing}) == "ab"


@pytest.mark.parametrize("written", [NFC, NFD], ids=["NFC", "NFD"])
def test_text_operators_ignore_the_normal_form(open_index, written):
    scope = open_index(field(fields={"raw": {"type": "keyword", "ignore_above": 8}})).scope("t")
    scope.upsert({"_id": form, "text": form, "v": form} for form in (NFC, NFD))
    first, last = written.split()
    for filter in [
        {"v": {"$prefix": first}},
        {"v": {"$wildcard": f"?? {last}"}},
        {"v": {"$match": last}},
        {"v": {"$gte": written, "$lte": written}},
        {"text.raw": written},
        {"term": {"text": last}},
        {"match_phrase": {"text": written}},
    ]:
        assert scope.count(filter) == len(list(scope.scan(filter))) == 2


@pytest.mark.parametrize(
    ("pattern", "value"),
    [
        ("*300 k*", "300 \u212a"),
        ("*ÉTÉ*", "été"),
        ("*환불?은*", "환불금은"),
        (r"A\*b*", "a*Bc"),
        ("*istanbul*", "İSTANBUL"),
        ("*kirmizi*", "kırmızı"),
        ("*wissen*", "Wiſſen"),
    ],
)
def test_a_wildcard_ignores_case_in_every_script(index, pattern, value):
    index.upsert([{"_id": "a", "text": "x", "v": value}, {"_id": "b", "text": "x", "v": "other"}])
    assert index.scope().count({"v": {"$iwildcard": pattern}}) == 1
