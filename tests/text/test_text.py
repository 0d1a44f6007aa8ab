import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from semantic_retriever import MappingError, SemanticRetrieverError, chunk, prune
from semantic_retriever.text.analyzers import analyzer
from semantic_retriever.text.markdown import outline_of
from semantic_retriever.text.tokenizers import token_spans, tokens
from semantic_retriever.text.window import fit_window


def test_chunking_matches_opensearch(shared):
    cases = json.loads((shared / "cases/chunking.json").read_text())
    for case in cases["cases"]:
        tokenizer = case["name"].partition("/")[0]
        if tokenizer in ("uax_url_email", "classic", "thai"):
            with pytest.raises(MappingError, match=tokenizer):
                chunk(case["text"], case["chunking"])
        else:
            assert chunk(case["text"], case["chunking"]) == case["chunks"], case["name"]
    for case in cases["rejected"]:
        with pytest.raises(MappingError):
            chunk(case["text"], case["chunking"])


def test_pruning_matches_opensearch(shared):
    cases = json.loads((shared / "cases/pruning.json").read_text())
    for case in cases["cases"]:
        kept = prune(case["vector"], case["prune_type"], case["prune_ratio"])
        assert kept == case["expected"], case["name"]
    for case in cases["rejected"]:
        with pytest.raises(SemanticRetrieverError):
            prune(case["vector"], case["prune_type"], case["prune_ratio"])


def test_chunking_shorthands():
    text = "word " * 400
    assert chunk(text, True) == chunk(text, []) == ["word " * 384, "word " * 16]
    assert chunk(text, False) == [text]


def test_characters_are_code_points_and_the_chunk_limit_holds():
    assert chunk(
        "😀😀😀", [{"algorithm": "fixed_char_length", "parameters": {"char_limit": 2}}]
    ) == ["😀😀", "😀"]
    pieces = {"algorithm": "delimiter", "parameters": {"delimiter": "|"}}
    words = {
        "algorithm": "fixed_token_length",
        "parameters": {"token_limit": 1, "max_chunk_limit": 2},
    }
    assert chunk("a b|" * 6, [pieces, words]) == ["a b|"] * 6


def test_standard_tokens():
    for word in ["don't", "1,000.5", "a_b", "a:b", "GPT4는", "タワー", "★", 'צה"ל', "ג'", "a_タ"]:
        assert tokens(word) == [word]
    assert tokens("wi-fi 12:30 a.1 ½ ① → $") == ["wi", "fi", "12", "30", "a", "1"]
    assert tokens("_" * 200_000 + " x") == ["x"]


@given(st.text("ab .\n환", max_size=300), st.integers(1, 20))
def test_window_pieces_fit_and_cover_the_text(text, room):
    def token_starts(piece):
        return [start for start, _ in token_spans(piece)]

    pieces = [text[start:end] for start, end in fit_window(text, room, token_starts)]
    assert "".join(pieces) == text
    assert all(len(token_starts(piece)) <= room for piece in pieces)


@pytest.mark.parametrize(
    ("name", "query", "text"),
    [
        ("default", "환불", "환불은 언제 되나요"),
        ("default", "책", "책은 여기 있다"),
        ("default", "退款", "我们的退款政策"),
        ("default", "猫", "我的猫很好"),
        ("default", "返品", "商品の返品について"),
        ("default", "คืนเงิน", "นโยบายการคืนเงินของเรา"),
        ("default", "refund", "ＲＥＦＵＮＤＳ"),
        ("default", "cafe", "the Café’s menu"),
        ("default", "книга", "книгами"),
        ("default", "gpt4", "GPT4는"),
        ("default", "hyphen", "\ufeffhy\xadphen"),
        ("german", "Haus", "Häuser"),
        ("turkish", "ışık", "IŞIKLAR"),
        ("korean", "먹다", "밥을 먹었습니다"),
    ],
)
def test_a_query_finds_its_text(name, query, text):
    wanted = set(analyzer(name).query_terms(query))
    assert wanted
    assert wanted <= set(analyzer(name).document_terms(text))


def test_the_standard_analyzer_does_not_stem():
    assert analyzer("standard").document_terms("The Refunds") == ["the", "refunds"]


def test_a_preamble_has_the_headings_and_the_opening_of_a_divided_block():
    text = "Plans\n===\n## Free\n```sh\nfirst\n```\n## Pro\n|a|b|\n|-|-|\n|1|2|\n|3|4|\n"
    for span, expected in [
        ("Plans", ""),
        ("## Pro\n", "Plans\n===\n"),
        ("first", "Plans\n===\n## Free\n```sh\n"),
        ("|3|4|", "Plans\n===\n## Pro\n|a|b|\n|-|-|\n"),
    ]:
        start = text.index(span)
        assert outline_of(text).preamble(start, start + len(span)) == expected
