"""The arguments of a search, checked."""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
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


def instance(name: str, value: Any, kind: Any, described: str) -> Any:
    if not isinstance(value, kind):
        raise QueryError(f"{name!r} must be {described}, not {brief(value)}.")
    return value


def choice(name: str, value: Any, choices: Any) -> Any:
    if not isinstance(value, str) or value not in choices.__args__:
        known = ", ".join(get_args(choices))
        raise QueryError(f"{name!r} must be one of {known}, not {brief(value)}.")
    return value


def checked_key(name: str, key: object) -> str:
    if not isinstance(key, str) or not 0 < len(key) <= limits.NAME_BYTES or key[0] == "$":
        raise QueryError(f"{name!r} must be the name of a field, not {brief(key)}.")
    return key


def whole_number(name: str, value: Any, least: int = 1, most: int = limits.K) -> int:
    if not (type(value) is int or isinstance(value, np.integer)) or not least <= value <= most:
        raise QueryError(
            f"{name!r} must be an integer from {least} to {most:,}, not {brief(value)}."
        )
    return int(value)


def checked_number(name: str, value: Any, most: float) -> float:
    if isinstance(value, bool) or not (
        isinstance(value, int | float | np.floating) and 0 <= value <= most
    ):
        raise QueryError(f"{brief(name)} must be a number from 0 to {most:g}, not {brief(value)}.")
    return float(value)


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
        choice("fusion", self.method, Method)
        whole_number("depth", self.depth)
        whole_number("rank_constant", self.rank_constant)
        if (weights := self.weights) is not None:
            if not isinstance(weights, Mapping) or set(weights) != {"semantic", "keyword"}:
                raise QueryError("'weights' must be a dict with the keys 'semantic' and 'keyword'.")
            if not sum(checked_number("weights", weight, 1e6) for weight in weights.values()):
                raise QueryError("At least one of 'weights' must be above 0.")


@dataclass(frozen=True)
class Rerank:
    """Reorder the best `depth` hits with a cross-encoder, given by name or as an object."""

    model: str | Reranker
    depth: int = 50

    def __post_init__(self) -> None:
        whole_number("depth", self.depth)
        if not isinstance(self.model, str | Reranker):
            raise QueryError("'rerank' must be a model's name or an object with predict(pairs).")


@dataclass(frozen=True)
class Mmr:
    """Maximal marginal relevance over the best `fetch_k` hits: 1 is relevance alone, 0 variety."""

    lambda_mult: float = 0.5
    fetch_k: int = 20

    def __post_init__(self) -> None:
        checked_number("lambda_mult", self.lambda_mult, 1)
        whole_number("fetch_k", self.fetch_k)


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


_BY_METHOD = {method: Fusion(method) for method in get_args(Method)}
Synonyms = Mapping[str, str | Collection[str]] | None
Distinct = Callable[[Hit], Hashable] | None
FusionChoice = Method | Fusion | None
RerankChoice = str | Reranker | Rerank | None


class Request(NamedTuple):
    query: str | None
    k: int
    filter: Any = None
    mode: Mode = "hybrid"
    fields: dict[str, float] | None = None
    unit: Unit = "document"
    plan: Plan = "auto"
    vector: Floats | None = None
    min_relevance: float | None = None
    fusion: Fusion = _BY_METHOD["auto"]
    rerank: Rerank | None = None
    mmr: Mmr | None = None
    offset: int = 0
    group_by: str | None = None
    recency: Recency | None = None
    context: int = 0
    typos: bool = True
    synonyms: dict[str, list[str]] | None = None
    distinct: Distinct = None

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


def parse_request(query: Any, k: Any, **options: Any) -> Request:
    if not options.keys() <= _CHECKS.keys():
        unknown = next(name for name in options if name not in _CHECKS)
        raise QueryError(f"{brief(unknown)} is not an option of a search.")
    checked = {n: _CHECKS[n](n, value) for n, value in options.items() if value is not _DEFAULTS[n]}
    if query is not None and len(instance("query", query, str, "a string")) > limits.QUERY_CHARS:
        raise QueryError(
            f"The query is longer than the limit of {limits.QUERY_CHARS:,} characters."
        )
    text = str(json_scalar(query)) if query and query.strip() else None
    request = Request(text, whole_number("k", k), **checked)
    if text is None and (request.vector is None or request.rerank):
        raise QueryError("The query is empty. Say what to look for.")
    if request.vector is not None and request.mode == "keyword":
        raise QueryError("Keyword search takes no 'vector'.")
    return request


def _vector(name: str, given: object) -> Floats:
    try:
        return checked_vector(given, None)
    except ValueError as error:
        raise QueryError(f"The query cannot be used: {error}.") from None


def _fusion(name: str, given: Any) -> Fusion:
    return given if isinstance(given, Fusion) else _BY_METHOD[choice(name, given, Method)]


def _synonyms(name: str, given: object) -> dict[str, list[str]]:
    checked, room = {}, limits.SYNONYMS
    for word, others in instance(name, given, Mapping, "{word: [other words]}").items():
        listed = list(others) if isinstance(others, list | tuple | set | frozenset) else [others]
        if (room := room - 1 - len(listed)) < 0:
            raise QueryError(f"'synonyms' has more than the limit of {limits.SYNONYMS:,} entries.")
        for text in (word, *listed):
            if not isinstance(text, str) or not text.strip() or len(text) > limits.NAME_BYTES:
                raise QueryError(f"'synonyms' takes words and phrases, not {brief(text)}.")
        checked[str(json_scalar(word))] = sorted({str(json_scalar(text)) for text in listed})
    return checked


def _weights(option: str, fields: Any) -> dict[str, float]:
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


#: By option, what checks any other value than its default and gives the one to use.
_CHECKS: dict[str, Callable[[str, Any], Any]] = {
    "filter": lambda _, given: given,
    "mode": partial(choice, choices=Mode),
    "fields": _weights,
    "unit": partial(choice, choices=Unit),
    "plan": partial(choice, choices=Plan),
    "vector": _vector,
    "min_relevance": partial(checked_number, most=1),
    "fusion": _fusion,
    "rerank": lambda _, given: given if isinstance(given, Rerank) else Rerank(given),
    "mmr": partial(instance, kind=Mmr, described="an Mmr"),
    "offset": partial(whole_number, least=0),
    "group_by": checked_key,
    "recency": partial(instance, kind=Recency, described="a Recency"),
    "context": partial(whole_number, least=0, most=limits.PASSAGES),
    "typos": partial(instance, kind=bool, described="True or False"),
    "synonyms": _synonyms,
    "distinct": partial(instance, kind=Callable, described="a function of a hit"),
}
_DEFAULTS = Request._field_defaults | {"fusion": None}
