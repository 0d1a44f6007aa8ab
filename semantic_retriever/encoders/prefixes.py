"""The prefixes that asymmetric models were trained with but often do not declare."""

import re
from collections.abc import Mapping
from pathlib import Path

_SEARCH = "Represent this sentence for searching relevant passages: "
_INSTRUCT = "Instruct: Given a question, retrieve passages that answer it\nQuery: "
_FAMILIES = {
    r"\be5-.*instruct": (_INSTRUCT, ""),
    r"\be5-(small|base|large)": ("query: ", "passage: "),
    r"\bbge-(small|base|large)-en|mxbai-embed-large|arctic-embed-(xs|s|m|l)\b": (_SEARCH, ""),
    r"\bbge-(small|base|large)-zh": ("为这个句子生成表示以用于检索相关文章：", ""),
    r"nomic-embed-text|modernbert-embed": ("search_query: ", "search_document: "),
}


def prefixes(name: str, prompts: Mapping[str, str], default: str) -> tuple[str, str]:
    """The query prefix and the passage prefix: the model's own, or else its family's."""
    query = prompts.get("query") or default
    passage = next(filter(None, map(prompts.get, ("document", "passage", "corpus"))), default)
    if query or passage:
        return query, passage
    names = _names(name)
    for family, known in _FAMILIES.items():
        if any(re.search(family, one, re.IGNORECASE) for one in names):
            return known
    return "", ""


def _names(name: str) -> list[str]:
    """A folder can be called anything, but its model card still says what it holds."""
    card = Path(name, "README.md")
    text = card.read_text(encoding="utf-8", errors="replace") if card.is_file() else ""
    return [Path(name).name, *re.findall(r"^(?:- name|base_model): (\S+)$", text, re.MULTILINE)]
