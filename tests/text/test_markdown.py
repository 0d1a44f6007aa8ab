"""Default splitting follows Markdown's structure, and passages keep their headings."""

import pytest

from semantic_retriever.text.splitting import split
from semantic_retriever.text.window import estimated_window

PLANS = "# Refunds\n\n" + "".join(
    f"## {plan} plan\n\n{'Terms apply to each order. ' * 22}The refund window is {days} days.\n\n"
    for plan, days in [("Starter", 14), ("Team", 30), ("Enterprise", 90)]
)
TABLE = "## Prices\n\n| Part | Voltage |\n|---|---|\n" + "".join(
    f"| part{n} | {n} |\n" for n in range(300)
)
CODE = "```python\n# Not a heading\n" + "value = compute(value)\n\n" * 12 + "```\n"


@pytest.fixture
def passages(index):
    def passages(text):
        index.upsert([{"_id": "a", "text": text}])
        hits = index.scope().search("x", 1000, mode="semantic", unit="passage")
        assert all(hit.text == text[hit.start : hit.end] for hit in hits)
        return sorted(hits, key=lambda hit: hit.start)

    return passages


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("unit", ["document", "passage"])
@pytest.mark.parametrize("mode", ["keyword", "hybrid"])
def test_the_section_that_is_asked_for_comes_first(index, mode, unit, newline):
    index.upsert([{"_id": "plans", "text": PLANS.replace("\n", newline)}])
    hit = index.scope().search("refund window on the Enterprise plan", mode=mode, unit=unit)[0]
    assert "90 days" in hit.text
    assert hit.headings == ("Refunds", "Enterprise plan")


def test_no_passage_ends_in_a_heading_and_no_text_is_lost(passages):
    found = passages(PLANS)
    assert "".join(hit.text for hit in found) == PLANS
    assert not any(hit.text.strip().splitlines()[-1].startswith("#") for hit in found)


def test_a_table_is_cut_between_rows_which_keep_their_header(passages, index, encoder):
    found = passages(TABLE)
    assert len(found) > 3
    assert all(hit.text.endswith("|\n") and hit.headings == ("Prices",) for hit in found)
    assert all("Voltage" in text for text in encoder.take_embedded() if "part" in text)
    assert len(index.scope().search("voltage", 99, mode="keyword", unit="passage")) == len(found)


@pytest.mark.parametrize("sentences", range(10, 40, 6))
def test_a_code_block_that_fits_stays_whole(passages, sentences):
    found = passages(f"# Use\n\n{'Read this part first. ' * sentences}\n\n{CODE}\nThe end.")
    assert any(CODE in hit.text for hit in found)
    assert {hit.headings for hit in found} == {("Use",)}


def test_plain_text_has_no_headings(passages):
    found = passages("Order #12 was late.\n" * 200)
    assert {hit.headings for hit in found} == {()}
    assert all(hit.text.strip().endswith("late.") for hit in found)


@pytest.mark.parametrize("blank", ["", " \n\t", "\u3000\xa0", "\f", "\u200b\ufeff"])
def test_blank_text_is_stored_but_never_embedded_or_found(index, encoder, blank):
    encoder.take_embedded()
    index.upsert([{"_id": "blank", "text": blank}, {"_id": "real", "text": "words"}])
    assert encoder.take_embedded() == ["words"]
    assert [hit.id for hit in index.scope().search("help")] == ["real"]
    assert index.scope().get(["blank"])[0].source == {"text": blank}


@pytest.mark.parametrize(
    ("text", "headings"),
    [
        ("--------\n\n--------\n\n# Shipping\nParcels leave on Monday.\n", [("Shipping",)]),
        ("# A\n\n---\n\n## B\nText.\n", [("A", "B")]),
        ("---\ntitle: Refunds\n# note\n---\nWe refund.\n## Late\nNo.", [(), ("Late",)]),
        ("# Plans\n## Team\nRefunds in 90 days.\n## Legacy\n\n---\n", [("Plans", "Team")]),
        ("# A heading alone\n", [("A heading alone",)]),
        ("Team\n----\n\nLimits\n~~~~~~\nTen.\n\nPro\n---\n\nNone.\n", [("Team",), ("Pro",)]),
        ("# A\nOne.\n\n~~~~~~~~~~\n\nTwo.\n# B\nThree.\n", [("A",), ("B",)]),
        ("# A\nRun:\n~~~~\n# comment\nls\n~~~~\n\n# B\nText.\n", [("A",), ("B",)]),
        ("## Pro\nText.\n<!--\n\n## Legacy\n-->\nRefunds in 90 days.\n", [("Pro",)]),
        ("# Use\n<pre>\n# comment\nls\n</pre>\n<div>\n# B\nText.\n", [("Use",), ("B",)]),
    ],
)
def test_only_real_sections_with_words_become_passages(passages, text, headings):
    found = passages(text)
    assert "".join(hit.text for hit in found) == text
    assert [hit.headings for hit in found] == headings


@pytest.mark.parametrize("opening", ["", "# Title\n", "=" * 90 + "\n\n"])
@pytest.mark.parametrize("closing", ["-" * 80, f"{CODE}\n---\n", f"{CODE}\n## Later\n"])
def test_a_cut_leaves_words_on_both_sides(opening, closing):
    for sentences in range(10, 80):
        text = f"{opening}{'Read this part first. ' * sentences}\n\n{closing}"
        pieces = [text[start:end] for start, end in split(text, estimated_window(240))]
        assert "".join(pieces) == text
        assert all("first" in piece or "value" in piece for piece in pieces)
        assert CODE not in text or any(CODE in piece for piece in pieces)
