"""The prefixes that asymmetric models were trained with but often do not declare."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

_SEARCH = "Represent this sentence for searching relevant passages: "
_INSTRUCT = "Instruct: Given a question, retrieve passages that answer it\nQuery: "
_FAMILIES = {
    r"\be5-.*instruct": (_INSTRUCT, ""),
    r"\be5-(small|base|large)": ("query: ", "passage: "),
    r"\bbge-(small|base|large)-en|mxbai-embed-large|arctic-embed-(xs|s|m|l)\b": (_SEARCH, ""),
    r"\bbge-(small|base|large)-zh": ("为这个句子生成表示以用于检索相关文章：", ""),
    r"nomic-embed-text|modernbert-embed": ("search_query: ", "search_document: "),
}
_KOE5 = {r"\bkoe5\b": ("query: ", "passage: ")}

_QUERY_PROMPTS = ("query",)
_PASSAGE_PROMPTS = ("document", "passage", "corpus")
_MORE_QUERY_PROMPTS = ("s2p_query", "search_query", "retrieval_query", "web_search_query")
_MORE_PASSAGE_PROMPTS = ("search_document", "retrieval_passage", "retrieval_document")


def prefixes(name: str, prompts: Mapping[str, str], default: str) -> tuple[str, str]:
    """The query prefix and the passage prefix: the model's own, or else its family's."""
    prompts = {re.sub(r"\W", "_", key.lower()): prompt for key, prompt in prompts.items() if prompt}
    query = _first(prompts, _QUERY_PROMPTS + _MORE_QUERY_PROMPTS) or default
    passage = _first(prompts, _PASSAGE_PROMPTS + _MORE_PASSAGE_PROMPTS) or default
    return (query, passage) if query or passage else of_family(name, _FAMILIES | _KOE5) or ("", "")


def format_1_prefixes(name: str, prompts: Mapping[str, str], default: str) -> tuple[str, str]:
    """The prefixes that an index of format 1 was embedded with, and must be searched with."""
    query = _first(prompts, _QUERY_PROMPTS) or default
    passage = _first(prompts, _PASSAGE_PROMPTS) or default
    return (query, passage) if query or passage else of_family(name, _FAMILIES) or ("", "")


def _first(prompts: Mapping[str, str], keys: tuple[str, ...]) -> str | None:
    return next(filter(None, map(prompts.get, keys)), None)


def of_family(name: str, families: Mapping[str, T]) -> T | None:
    """The value of the first pattern that matches a model's name.

    A folder can be called anything, but its model card still says what it holds.
    """
    folder, card = Path(name), Path(name, "README.md")
    text = card.read_text(encoding="utf-8", errors="replace") if card.is_file() else ""
    names = [folder.name, *re.findall(r"^(?:- name|base_model): (\S+)$", text, re.MULTILINE)]
    for family, known in families.items():
        if any(re.search(family, name, re.IGNORECASE) for name in names):
            return known
    return None
