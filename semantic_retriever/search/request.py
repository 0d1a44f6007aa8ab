"""The arguments of a search, checked."""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from semantic_retriever import limits
from semantic_retriever.documents import Floats, Hit, checked_vector, json_scalar
from semantic_retriever.encoders.reranker import Reranker
from semantic_retriever.errors import QueryError, brief

Mode = Literal["hybrid", "semantic", "keyword"]
Unit = Literal["document", "passage"]
Plan = Literal["auto", "exact", "chroma"]
Method = Literal["auto", "rrf", "min_max", "l2"]
Fields = str | Sequence[str] | Mapping[str, float] | None


@dataclass(frozen=True)
class Fusion:
    """How the legs' scores become one.

    `weights` is `{"semantic": w, "keyword": w}`. In OpenSearch's methods, `depth` is how many
    candidates each leg puts forward at first. `rank_constant` belongs to "rrf".
    """

    method: Method = "auto"
    weights: Mapping[str, float] | None = None
    depth: int = 50
    rank_constant: int = 60

    def __post_init__(self) -> None:
        _choice("fusion", self.method, Method)
        _count("depth", self.depth)
        _count("rank_constant", self.rank_constant)
        if self.weights is not None:
            if not isinstance(self.weights, Mapping) or set(self.weights) != {
                "semantic",
                "keyword",
            }:
                raise QueryError("'weights' must be a dict with the keys 'semantic' and 'keyword'.")
            if not sum(checked_number("weights", weight, 1e6) for weight in self.weights.values()):
                raise QueryError("At least one of 'weights' must be above 0.")


@dataclass(frozen=True)
class Rerank:
    """Reorder the best `depth` hits with a cross-encoder, given by name or as an object."""

    model: str | Reranker
    depth: int = 50

    def __post_init__(self) -> None:
        _count("depth", self.depth)
        if not isinstance(self.model, str | Reranker):
            raise QueryError("'rerank' must be a model's name or an object with predict(pairs).")


@dataclass(frozen=True)
class Mmr:
    """Maximal marginal relevance over the best `fetch_k` hits: 1 is relevance alone, 0 variety."""

    lambda_mult: float = 0.5
    fetch_k: int = 20

    def __post_init__(self) -> None:
        checked_number("lambda_mult", self.lambda_mult, 1)
        _count("fetch_k", self.fetch_k)


@dataclass(frozen=True)
class Recency:
    """Favour documents with a later date under `key`, by half as much with each `half_life`."""

    key: str
    half_life: timedelta

    def __post_init__(self) -> None:
        checked_key("key", self.key)
        if not isinstance(self.half_life, timedelta) or self.half_life <= timedelta(0):
            raise QueryError(
                f"'half_life' must be a positive timedelta, not {brief(self.half_life)}."
            )


Synonyms = Mapping[str, str | Collection[str]] | None
Distinct = Callable[[Hit], Hashable] | None
FusionChoice = Method | Fusion | None
RerankChoice = str | Reranker | Rerank | None


class Request(NamedTuple):
    query: str | None
    k: int
    filter: Any
    mode: Mode
    fields: dict[str, float] | None
    unit: Unit
    plan: Plan
    vector: Floats | None
    min_relevance: float | None
    fusion: Fusion
    rerank: Rerank | None
    mmr: Mmr | None
    offset: int
    group_by: str | None
    recency: Recency | None
    context: int
    typos: bool
    synonyms: dict[str, list[str]]
    distinct: Distinct

    @property
    def window(self) -> int | None:
        """Reranking and MMR reorder this many hits at a time, whichever page is asked for."""
        if self.rerank is None and self.mmr is None:
            return None
        depth = self.rerank.depth if self.rerank else 0
        return max(self.k, depth, self.mmr.fetch_k if self.mmr else 0)

    @property
    def fetched(self) -> range:
        """The places in the ranking of the hits to load: the page, or the windows that it is in."""
        first, last, window = self.offset, self.offset + self.k, self.window or 1
        return range(first - first % window, last + -last % window)


def parse_request(
    query: Any,
    k: Any,
    *,
    filter: Any = None,
    mode: Any = "hybrid",
    fields: Any = None,
    unit: Any = "document",
    plan: Any = "auto",
    vector: Any = None,
    min_relevance: Any = None,
    fusion: Any = None,
    rerank: Any = None,
    mmr: Any = None,
    offset: Any = 0,
    group_by: Any = None,
    recency: Any = None,
    context: Any = 0,
    typos: Any = True,
    synonyms: Any = None,
    distinct: Any = None,
    **unknown: Any,
) -> Request:
    for name in unknown:
        raise QueryError(f"{brief(name)} is not an option of a search.")
    if not isinstance(query, str | None):
        raise QueryError(f"The query must be a string, not {brief(query)}.")
    if query and len(query) > limits.QUERY_CHARS:
        raise QueryError(
            f"The query is longer than the limit of {limits.QUERY_CHARS:,} characters."
        )
    try:
        text = str(json_scalar(query)) if query and query.strip() else None
        checked = None if vector is None else checked_vector(vector, None)
    except ValueError as error:
        raise QueryError(f"The query cannot be used: {error}.") from None
    if text is None and (checked is None or rerank is not None):
        raise QueryError("The query is empty. Say what to look for.")
    if checked is not None and mode == "keyword":
        raise QueryError("Keyword search takes no 'vector'.")
    if not isinstance(mmr, Mmr | None):
        raise QueryError(f"'mmr' must be an Mmr, not {brief(mmr)}.")
    if not isinstance(recency, Recency | None):
        raise QueryError(f"'recency' must be a Recency, not {brief(recency)}.")
    if type(typos) is not bool:
        raise QueryError(f"'typos' must be True or False, not {brief(typos)}.")
    if not (distinct is None or callable(distinct)):
        raise QueryError(f"'distinct' must be a function of a hit, not {brief(distinct)}.")
    if not isinstance(fusion, Fusion):
        fusion = _BY_METHOD[_choice("fusion", "auto" if fusion is None else fusion, Method)]
    return Request(
        text,
        _count("k", k),
        filter,
        _choice("mode", mode, Mode),
        _weights(fields),
        _choice("unit", unit, Unit),
        _choice("plan", plan, Plan),
        checked,
        None if min_relevance is None else checked_number("min_relevance", min_relevance, 1),
        fusion,
        rerank if isinstance(rerank, Rerank | None) else Rerank(rerank),
        mmr,
        whole_number("offset", offset, 0, limits.K),
        None if group_by is None else checked_key("group_by", group_by),
        recency,
        whole_number("context", context, 0, limits.PASSAGES),
        typos,
        {} if synonyms is None else _synonyms(synonyms),
        distinct,
    )


def _synonyms(given: object) -> dict[str, list[str]]:
    if not isinstance(given, Mapping):
        raise QueryError(f"'synonyms' must be {{word: [other words]}}, not {brief(given)}.")
    checked, room = {}, limits.SYNONYMS
    for word, others in given.items():
        listed = list(others) if isinstance(others, list | tuple | set | frozenset) else [others]
        if (room := room - 1 - len(listed)) < 0:
            raise QueryError(f"'synonyms' has more than the limit of {limits.SYNONYMS:,} entries.")
        for text in (word, *listed):
            if not isinstance(text, str) or not text.strip() or len(text) > limits.NAME_BYTES:
                raise QueryError(f"'synonyms' takes words and phrases, not {brief(text)}.")
        checked[str(json_scalar(word))] = sorted({str(json_scalar(text)) for text in listed})
    return checked


def _weights(fields: Any) -> dict[str, float] | None:
    if fields is None:
        return None
    names = [fields] if isinstance(fields, str) else fields
    listed = isinstance(names, Sequence | Mapping | set)
    if not listed or not names or not all(isinstance(name, str) for name in names):
        raise QueryError(f"'fields' must be field names or {{name: weight}}, not {brief(fields)}.")
    if isinstance(names, Mapping):
        return {name: checked_number(f"The weight of {name}", names[name], 1e6) for name in names}
    weights = {}
    for name, caret, boost in (name.partition("^") for name in names):
        weight = float(boost) if boost.replace(".", "", 1).isdecimal() else boost
        weights[name] = checked_number(f"The weight of {name}", weight, 1e6) if caret else 1.0
    return weights


def checked_key(name: str, key: object) -> str:
    if not isinstance(key, str) or not 0 < len(key) <= limits.NAME_BYTES or key[0] == "$":
        raise QueryError(f"{name!r} must be the name of a field, not {brief(key)}.")
    return key


def _choice(name: str, value: Any, choices: Any) -> Any:
    if not isinstance(value, str) or value not in choices.__args__:
        known = ", ".join(get_args(choices))
        raise QueryError(f"{name!r} must be one of {known}, not {brief(value)}.")
    return value


def whole_number(name: str, value: Any, least: int, most: int) -> int:
    if not (type(value) is int or isinstance(value, np.integer)) or not least <= value <= most:
        raise QueryError(
            f"{name!r} must be an integer from {least} to {most:,}, not {brief(value)}."
        )
    return int(value)


def _count(name: str, value: Any) -> int:
    return whole_number(name, value, 1, limits.K)


def checked_number(name: str, value: Any, most: float) -> float:
    if isinstance(value, bool) or not (
        isinstance(value, int | float | np.floating) and 0 <= value <= most
    ):
        raise QueryError(f"{brief(name)} must be a number from 0 to {most:g}, not {brief(value)}.")
    return float(value)


_BY_METHOD = {method: Fusion(method) for method in get_args(Method)}
