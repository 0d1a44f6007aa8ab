"""Measuring a scope's searches on questions with known answers, and choosing options by them."""

import json
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, NamedTuple
from zlib import crc32

from semantic_retriever.documents import name_of
from semantic_retriever.errors import QueryError, brief
from semantic_retriever.search.request import Fusion, parse_request

#: Gives the id and the relevance of each of the ten best documents, for a query and some options.
Search = Callable[..., list[tuple[str, float]]]

_MISSES = 10
#: With fewer questions that have an answer, any choice would be noise.
_LEAST_QUESTIONS = 10
#: Another fusion has to gain this much nDCG to be preferred to the default.
_LEAST_GAIN = 0.002
_FUSIONS = [
    *(Fusion(weights={"semantic": 1, "keyword": weight}) for weight in (0.25, 0.5)),
    *(Fusion(weights={"semantic": weight, "keyword": 1}) for weight in (0.5, 0.25, 0.1)),
    Fusion("rrf"),
]


@dataclass(frozen=True)
class Quality:
    """The shares of questions with an answer first and in the top 4, and the mean nDCG@10."""

    top_1: float
    top_4: float
    ndcg: float

    def __str__(self) -> str:
        return f"top-1 {self.top_1:.3f}  top-4 {self.top_4:.3f}  nDCG@10 {self.ndcg:.3f}"


@dataclass(frozen=True)
class Miss:
    """A question whose answer was not first. `rank` is None if it was not in the top 10."""

    query: str
    ids: list[str]
    found: list[str]
    rank: int | None


@dataclass(frozen=True)
class Choice:
    """Options that were chosen on half of the questions, with their figures on the other half.

    `default` is the quality without them on that same half. `kept` is the share of the questions
    whose answer came first that pass `min_relevance`. `refused` is the share of those with no
    answer that do not, or None if there were none.
    """

    fusion: Fusion
    min_relevance: float
    quality: Quality
    default: Quality
    kept: float
    refused: float | None


@dataclass(frozen=True)
class Evaluation:
    """`misses` are the worst of the first of `modes`. Too few questions give no `choice`."""

    questions: int
    unanswerable: int
    modes: dict[str, Quality]
    misses: list[Miss]
    choice: Choice | None

    def __str__(self) -> str:
        lines = [f"{self.questions:,} questions, {self.unanswerable:,} with no answer", ""]
        lines += [f"{mode:<9} {quality}" for mode, quality in self.modes.items()]
        if choice := self.choice:
            rest = "" if choice.refused is None else f", refuses {choice.refused:.2f} of the others"
            lines += [
                f"\nChosen on half: fusion={choice.fusion}, min_relevance={choice.min_relevance}",
                f"On the other half: {choice.quality}",
                f"With the default:  {choice.default}",
                f"The threshold keeps {choice.kept:.2f} of the right answers{rest}.",
            ]
        lines += ["\nWorst misses:"] * bool(self.misses)
        for miss in self.misses:
            lines.append(
                f"{brief(miss.query)}: wanted {brief(miss.ids)}, got {brief(miss.found[:3])}"
            )
        return "\n".join(lines)


class _Question(NamedTuple):
    query: str
    gains: dict[str, float]


class _Answer(NamedTuple):
    question: _Question
    found: list[str]
    relevance: float

    @property
    def rank(self) -> float:
        ranks = (at for at, name in enumerate(self.found, 1) if name in self.question.gains)
        return next(ranks, math.inf)

    @property
    def ndcg(self) -> float:
        gains = self.question.gains
        best = _discounted(sorted(gains.values(), reverse=True)[:10])
        return _discounted([gains.get(name, 0) for name in self.found]) / best


def read_questions(content: bytes) -> list[Any]:
    """From JSON Lines, or from one JSON array."""
    try:
        if (text := content.decode("utf-8-sig")).lstrip().startswith("["):
            return list(json.loads(text))
        return [json.loads(line) for line in text.split("\n") if line.strip()]
    except ValueError as error:
        raise QueryError(f"The questions must be JSON Lines in UTF-8: {error}.") from None


def evaluate(
    search: Search, given: object, modes: Sequence[str], *, choose: bool, fusion: Any
) -> Evaluation:
    if isinstance(given, str | Mapping) or not isinstance(given, Iterable):
        raise QueryError(f"evaluate() takes a list of questions, not {brief(given)}.")
    questions = list(map(_question, given))
    if not (answerable := [question for question in questions if question.gains]):
        raise QueryError("evaluate() needs at least one question with the 'ids' of its answers.")
    answers = {mode: _answers(search, answerable, mode=mode) for mode in modes}
    missed = sorted((it for it in answers[modes[0]] if it.rank > 1), key=lambda it: it.ndcg)
    misses = [
        Miss(it.question.query, [*it.question.gains], it.found, int(it.rank) if it.ndcg else None)
        for it in missed[:_MISSES]
    ]
    others = [question for question in questions if not question.gains]
    choice = None
    if choose and len(answerable) >= _LEAST_QUESTIONS:
        choice = _choice(search, answerable, others, modes[0], fusion)
    qualities = {mode: _quality(own) for mode, own in answers.items()}
    return Evaluation(len(questions), len(others), qualities, misses, choice)


def _choice(
    search: Search, answerable: list[_Question], others: list[_Question], mode: str, given: Any
) -> Choice:
    (first, rest), (first_others, other_rest) = _halves(answerable), _halves(others)
    tried = [
        (parse_request("?", 1, fusion=given).fusion, default := _answers(search, first, mode=mode))
    ]
    for fusion in _FUSIONS if mode == "hybrid" and given is None else ():
        answers = _answers(search, first, mode=mode, fusion=fusion)
        if _quality(answers).ndcg >= _quality(default).ndcg + _LEAST_GAIN:
            tried.append((fusion, answers))
    fusion, answers = max(tried, key=lambda pair: _quality(pair[1]).ndcg)
    options = {"mode": mode, "fusion": fusion} if len(tried) > 1 else {"mode": mode}
    least = _threshold(answers, _answers(search, first_others, **options))
    answers, refusals = _answers(search, rest, **options), _answers(search, other_rest, **options)
    quality = _quality(answers)
    usual = _quality(_answers(search, rest, mode=mode)) if len(tried) > 1 else quality
    kept = fmean([it.relevance >= least for it in answers if it.rank == 1] or [0])
    refused = fmean([it.relevance < least for it in refusals]) if refusals else None
    return Choice(fusion, least, quality, usual, kept, refused)


def _threshold(answers: list[_Answer], refusals: list[_Answer]) -> float:
    """The cut that parts the two kinds best, or without the second kind one that keeps 9 in 10."""
    right = sorted(it.relevance for it in answers if it.rank == 1) or [0]
    if not refusals:
        return math.floor(100 * right[len(right) // 10]) / 100

    def merit(cut: float) -> float:
        return fmean([own >= cut for own in right]) + fmean([it.relevance < cut for it in refusals])

    merits = {step / 100: merit(step / 100) for step in range(101)}
    best = [cut for cut, own in merits.items() if own == max(merits.values())]
    return best[len(best) // 2]


def _halves(questions: list[_Question]) -> tuple[list[_Question], list[_Question]]:
    """They go by hash, so that they do not follow the order of the questions' subjects."""
    shuffled = sorted(questions, key=lambda it: crc32(it.query.encode(errors="replace")))
    return shuffled[::2], shuffled[1::2]


def _answers(search: Search, questions: list[_Question], **options: Any) -> list[_Answer]:
    found = [(question, search(question.query, **options)) for question in questions]
    return [
        _Answer(it, [name for name, _ in hits], hits[0][1] if hits else 0) for it, hits in found
    ]


def _quality(answers: list[_Answer]) -> Quality:
    ranks = [answer.rank for answer in answers]
    top_1, top_4 = (fmean([rank <= most for rank in ranks]) for most in (1, 4))
    return Quality(top_1, top_4, fmean([answer.ndcg for answer in answers]))


def _discounted(gains: list[float]) -> float:
    return sum(gain / math.log2(rank + 1) for rank, gain in enumerate(gains, 1))


def _question(given: Any) -> _Question:
    """`ids` may also be a dict that gives each id a grade."""
    query = given.get("query") if isinstance(given, Mapping) else None
    if not isinstance(query, str) or not query.strip() or given.keys() - {"query", "ids"}:
        raise QueryError(f"A question is {{'query': text, 'ids': [...]}}, not {brief(given)}.")
    ids = given.get("ids") or []
    if isinstance(ids, list | tuple | set):
        ids = dict.fromkeys([name if type(name) is str else str(name_of(name)) for name in ids], 1)
    if not isinstance(ids, Mapping) or not {*map(type, ids.values())} <= {int, float}:
        raise QueryError(f"The 'ids' of {brief(query)} must be a list, not {brief(ids)}.")
    return _Question(query, {str(name_of(name)): gain for name, gain in ids.items() if gain > 0})
