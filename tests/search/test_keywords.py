"""Keywords as people type them find their text, and rank it first."""

import pytest

from tests.fakes import field, ids

FILLER = [f"An ordinary note about subject {letter}." for letter in "bdefghijklm"]


@pytest.fixture
def ranked(open_index):
    """Stores texts under their places, and searches them. The vectors favour the last text."""

    def ranked(query, texts, mode="keyword"):
        scope = open_index(field(model_id="external")).scope("acme")
        vectors = [[1, 0.6, 0]] * (len(texts) - 1) + [[1, 0.3, 0]] + [[0.4, 0, 1]] * len(FILLER)
        scope.upsert(
            {"_id": f"{99 - n}", "n": n, "text": text, "_vector": vector}
            for n, (text, vector) in enumerate(zip(texts + FILLER, vectors, strict=True))
        )
        hits = scope.search(query, mode=mode, vector=None if mode == "keyword" else [1, 0, 0])
        return [hit.source["n"] for hit in hits]

    return ranked


@pytest.mark.parametrize("mode", ["keyword", "hybrid"])
@pytest.mark.parametrize(
    ("query", "wanted", "other"),
    [
        ("C++", "The guide is for C++ and its tools.", "C, and more C."),
        ("C#", "The guide is for C# and its tools.", "C, C++ and more C."),
        (".NET", "The guide is for .NET and its tools.", "The net, net pay."),
        ("invoice", "Call fetchInvoiceTotal() first.", "Call fetchTotal() first."),
        ("max_retry_count", "You can set max_retry_count to five.", "count max retry"),
        ("KT4821", "The part is KT-4821.", "The part is KT-4812."),
        ("KT-4821", "The part is KT4821.", "The part is KT-4812."),
        ("wifi", "Turn Wi-Fi on.", "Turn it on."),
        ("Wi-Fi", "Turn wifi on.", "Turn it on."),
        ("1.2.3", "It came in v1.2.3.", "It came in v1.3.2."),
        ("v1.2.3", "It came in 1.2.3.", "It came in 1.3.2."),
        ("1200", "It costs 1,200 euros.", "It costs 200 euros."),
        ("1,200", "It costs 1200 euros.", "It costs 1 or 200 euros."),
        ("SKU-1234", "We still have SKU-1234 in stock here.", "SKU-1243, packs of 1234"),
        ('"late fee"', "There is one late fee on every account.", "Fee, fee. Late, late."),
        ("warranty", "The war-\nranty lasts a year.", "The war lasts a year."),
        ("发票", "请提供发\n票", "发现车票"),
        ("책을", "책이 많다", "정책 많다"),
        ("bán", "cửa hàng bán sách", "bàn bạn"),
        ("wifi", "Buy a Wi-Fi-enabled lamp.", "Buy a lamp."),
        ("KT4821", "The part is KT-4821-B.", "The part is KT-4812-B."),
        ("KT4821", "The part is KT\u20134821.", "The part is KT\u20134812."),
        ("KT4821", "The part is KT4821B.", "The part is KT4812B."),
        ("1200", "It costs $1,200.00 in all.", "It costs $1,200.50 in all."),
        ("1200", "The sizes are 800,1200,1600.", "The sizes are 800,1600."),
        ("443", "Open the ports 80,443,8080.", "We sold 80,443 of them."),
        ("50", "Pick one of 10,20,50 here.", "It costs 3,50 €."),
        ("warranty", "An extended-war-\nranty plan.", "An extended war."),
        ("fetchInvoice", "Call fetchInvoiceTotal() first.", "Call fetchTotal() first."),
        (".NET", "The guide is for .NET-based tools.", "The net, net pay."),
        (".NET", "The guide is for .NET6 and its tools.", "The net, net pay."),
        ("C++", "The guide is for Objective-C++ tools.", "C, and more C."),
        ("max_retry_count", "You can set APP_MAX_RETRY_COUNT to five.", "count max retry"),
        ("dong", "một triệu đồng", "một triệu"),
        ("Lodz", "Fly to Łódź.", "Fly to Lyon."),
        ("đi", "tôi đi học hôm nay", "di di"),
        ("refund window", "The refund window is short here.", "Refund it. A window."),
    ],
)
def test_the_right_text_comes_first(ranked, query, wanted, other, mode):
    assert ranked(query, [wanted, other], mode)[0] == 0


def test_a_version_beats_the_words_around_it(ranked):
    notes = [
        "1.0.2: Fixed a crash on startup.",
        "1.0.1: Added a new export.",
        "1.1.0: What is new is the dashboard.",
        "1.0.0: What is in the first release.",
        "2.0.0: See what is new in the editor.",
    ]
    assert ranked("what is new in 1.0.2", notes, "hybrid")[0] == 0


@pytest.mark.parametrize("mode", ["keyword", "hybrid"])
def test_a_phrase_is_found_behind_many_texts_that_have_its_words(ranked, mode):
    long = "One late fee applies. " + "Other words follow here. " * 20
    assert ranked('"late fee"', [long, *["fee fee, then late late again"] * 80], mode)[0] == 0


def test_pages_fit_together_although_the_best_hits_are_rescored(index):
    scope = index.scope("acme")
    texts = ["late fee", "fee late", "late. Fee", "a late fee b", "fee"]
    scope.upsert({"_id": str(n), "text": texts[n % 5] + f" w{n}" * (n % 7)} for n in range(70))
    for mode in ("keyword", "hybrid"):
        whole = scope.search("late fee", 70, mode=mode)
        pages = [scope.search("late fee", 7, mode=mode, offset=n) for n in range(0, 70, 7)]
        assert [name for page in pages for name in ids(page)] == ids(whole)
        assert [hit.score for hit in whole] == sorted((hit.score for hit in whole), reverse=True)


def test_a_documents_hit_is_the_passage_where_the_words_stand_together(open_index):
    scope = open_index(field(chunking=[{"algorithm": "delimiter"}])).scope("acme")
    scope.upsert([{"_id": "a", "text": "Fee. Late.\n\nA late fee is charged.\n\nOther."}])
    assert scope.search("late fee", mode="keyword")[0].text.startswith("A late fee")


def test_combining_marks_are_analysed_in_bounded_runs(index):
    index.upsert([{"_id": "a", "text": "refund a" + "\u0301\u0316" * 50_000}])
    assert ids(index.scope().search("refund", mode="keyword")) == ["a"]
