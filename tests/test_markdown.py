"""Default splitting follows Markdown's structure, and passages keep their headings."""

import pytest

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
