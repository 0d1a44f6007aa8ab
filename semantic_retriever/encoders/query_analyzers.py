"""Sparse queries without a model: `semantic_field_search_analyzer`."""

import json
from collections.abc import Callable
from functools import cache
from pathlib import Path

from semantic_retriever.encoders import hub
from semantic_retriever.encoders.model import Sparse
from semantic_retriever.errors import MappingError, brief
from semantic_retriever.text.analyzers import analyzer
from semantic_retriever.text.unicode import normalized

#: The models that publish each analyzer's vocabulary and IDF table.
_TABLES = {
    "bert-uncased": "opensearch-project/opensearch-neural-sparse-encoding-doc-v2-distill",
    "mbert-uncased": "opensearch-project/opensearch-neural-sparse-encoding-multilingual-v1",
}


@cache
def query_analyzer(name: str) -> Callable[[str], Sparse]:
    """A built-in table, a folder with `tokenizer.json` and `idf.json`, or any text analyzer."""
    if name in _TABLES or Path(name, "idf.json").is_file():
        return _word_pieces(name)
    terms = analyzer(name).query_terms
    return lambda text: dict.fromkeys(terms(text), 1.0)


@hub.needing_packages()
def _word_pieces(name: str) -> Callable[[str], Sparse]:
    from tokenizers import Tokenizer

    def read(file: str) -> str:
        path = hub.file(_TABLES[name], file) if name in _TABLES else Path(name, file)
        return path.read_text(encoding="utf-8")

    try:
        tokenizer = Tokenizer.from_str(read("tokenizer.json"))
        idf: Sparse = json.loads(read("idf.json"))
    except Exception as error:
        raise MappingError(
            f"The tables of the analyzer {brief(name)} could not be loaded: {error} "
            "You can also name a folder that holds tokenizer.json and idf.json."
        ) from error
    tokenizer.no_padding()
    tokenizer.no_truncation()

    def weights(text: str) -> Sparse:
        pieces = tokenizer.encode(normalized(text), add_special_tokens=False).tokens
        return {piece: idf.get(piece, 1.0) for piece in pieces}

    return weights
