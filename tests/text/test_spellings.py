"""Two spellings of a word find each other, in search and in `$match`."""

import pytest

from tests.fakes import field, ids

SPELLINGS = [
    ("کیفیت", "كيفيت"),
    ("می\u200cخواهم", "ميخواهم"),
    ("المدرسة", "المدرسه"),
    ("المستشفى", "المستشفي"),
    ("أَحْمَد", "احمـــد"),
    ("ﻛﺘﺎﺏ", "کتاب"),
    ("۱۴۰۳", "1403"),
    ("١٬٢٠٠", "1200"),
    ("٣٫٥", "3.5"),
    ("KT-٤٨٢١", "KT4821"),
    ("๒๕๖๗", "2567"),
    ("שָׁלוֹם", "שלום"),
    ("退款政策與發票", "退款政策与发票"),
    ("為什麼", "为什么"),
    ("裡面看著", "里面看着"),
    ("연구ㆍ개발", "연구·개발"),
    ("10⁶", "10^6"),
]


@pytest.mark.parametrize("analyzer", ["default", "arabic", "persian"])
def test_each_spelling_finds_the_other_and_nothing_else(open_index, analyzer):
    index = open_index(field(analyzer=analyzer))
    for tenant, stored, typed in (("a", 0, 1), ("b", 1, 0)):
        scope = index.scope(tenant)
        scope.upsert({"_id": str(n), "text": pair[stored]} for n, pair in enumerate(SPELLINGS))
        for number, pair in enumerate(SPELLINGS):
            assert ids(scope.search(pair[typed], 1, mode="keyword")) == [str(number)], pair
            assert ids(scope.scan({"text": {"$match": pair[typed]}})) == [str(number)], pair
        assert scope.count({"text": {"$match": "106"}}) == 0
        assert scope.count({"text": {"$match": "ـــ \u064e"}}) == 0
