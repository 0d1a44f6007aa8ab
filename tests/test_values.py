"""Values as programs hold them are stored in their usual JSON form."""

import unicodedata
from decimal import Decimal
from enum import Enum, IntEnum
from pathlib import PurePosixPath
from uuid import UUID

import numpy as np
import pandas as pd
import pytest

from semantic_retriever import DocumentError, ScopeError
from tests.fakes import ids

KEY = UUID(int=7)
Colour = Enum("Colour", {"RED": "red"})
Level = IntEnum("Level", {"HIGH": 3})


@pytest.mark.parametrize(
    ("given", "stored"),
    [
        (PurePosixPath("a/b.md"), "a/b.md"),
        (KEY, str(KEY)),
        (Decimal("19.99"), 19.99),
        (Colour.RED, "red"),
        (Level.HIGH, 3),
        ({"b", "a"}, ["a", "b"]),
        (np.array([1, 2]), [1, 2]),
        (np.float32(0.5), 0.5),
        (np.str_("a"), "a"),
        (np.bool_(True), True),
        *((missing, None) for missing in (float("nan"), pd.NaT, pd.NA, np.datetime64("NaT"))),
        *((missing, None) for missing in (np.ma.masked, Decimal("sNaN"))),
        ("a\ud83db", "a\ufffdb"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_value_comes_back_as_json_and_filters_as_that(index, given, stored):
    index.upsert([{"_id": "a", "text": "x", "v": given, "in": {"v": [given]}}])
    source = index.scope().get(["a"])[0].source
    assert repr(source) == repr({"text": "x", "v": stored, "in": {"v": [stored]}})
    if stored is None:
        assert index.scope().count({"v": {"$gte": "2020-01-01"}}) == 0
    elif not isinstance(stored, list):
        assert index.scope().count({"v": given}) == index.scope().count({"v": stored}) == 1


@pytest.mark.parametrize("name", [0, 42, np.int64(42), KEY], ids=repr)
def test_integers_and_uuids_name_documents_and_tenants(index, name):
    assert index.upsert([{"_id": name, "tenant_id": name, "text": "x"}]) == [str(name)]
    assert ids(index.scope(name).get([name])) == ids(index.scope(str(name)).scan()) == [str(name)]
    assert index.scope(name).count({"_id": name}) == index.scope(name).delete([name]) == 1


@pytest.mark.parametrize("name", [True, 1.5, float("nan"), pd.NA], ids=repr)
def test_other_values_name_nothing(index, name):
    with pytest.raises(ScopeError):
        index.scope(name)
    with pytest.raises((DocumentError, ScopeError)):
        index.upsert([{"tenant_id": name, "text": "x"}])


def test_a_lone_surrogate_in_a_text_is_replaced(index):
    index.upsert([{"_id": "a", "text": "refund \udc80 policy"}])
    assert index.scope().search("refund \udc80")[0].text == "refund \ufffd policy"


def test_strings_are_equal_in_either_normal_form_and_come_back_as_given(index):
    forms = [unicodedata.normalize(form, "환불.md") for form in ("NFC", "NFD")]
    index.upsert({"_id": str(n), "text": "x", "file": form} for n, form in enumerate(forms))
    for form in forms:
        assert [record.source["file"] for record in index.scope().scan({"file": form})] == forms
