"""OpenSearch's three chunking algorithms, and cascades of them."""

from array import array
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict, Field, field_validator

from semantic_retriever import limits
from semantic_retriever.errors import DocumentError, brief
from semantic_retriever.options import Integer, Number, Options, parse_options
from semantic_retriever.text.tokenizers import TOKENIZERS, token_spans

Span = tuple[int, int]
_UNLIMITED = -1


class _Parameters(Options):
    model_config = ConfigDict(extra="ignore")  # As OpenSearch does, in this one place.

    max_chunk_limit: Integer = 100

    @field_validator("max_chunk_limit")
    @classmethod
    def _positive_or_unlimited(cls, limit: int) -> int:
        if limit < 1 and limit != _UNLIMITED:
            raise ValueError("it must be 1 or more, or -1 for no limit")
        return limit


class _FixedLength(_Parameters):
    overlap_rate: Annotated[Number, Field(ge=0, le=0.5)] = 0

    def _windows(self, starts: Sequence[int], limit: int, length: int) -> Iterator[Span]:
        for first in range(0, len(starts), limit - int(limit * self.overlap_rate)):
            start = starts[first] if first else 0
            if first + limit >= len(starts):
                yield start, length
                return
            yield start, starts[first + limit]


class _Tokens(_FixedLength):
    token_limit: Annotated[Integer, Field(ge=1, lt=2**31)] = 384
    tokenizer: str = "standard"

    @field_validator("tokenizer")
    @classmethod
    def _supported(cls, name: str) -> str:
        if name not in TOKENIZERS:
            raise ValueError(f"{brief(name)} is not supported; use one of {', '.join(TOKENIZERS)}")
        return name

    def cut(self, text: str) -> Iterator[Span]:
        starts = array("q", (start for start, _ in token_spans(text, self.tokenizer)))
        return self._windows(starts, self.token_limit, len(text))


class _Characters(_FixedLength):
    char_limit: Annotated[Integer, Field(ge=1, lt=2**31)] = 2048

    def cut(self, text: str) -> Iterator[Span]:
        return self._windows(range(len(text)), self.char_limit, len(text))


class _Delimiter(_Parameters):
    delimiter: Annotated[str, Field(min_length=1)] = "\n\n"

    def cut(self, text: str) -> Iterator[Span]:
        start = 0
        while start < len(text):
            found = text.find(self.delimiter, start)
            end = len(text) if found < 0 else found + len(self.delimiter)
            yield start, end
            start = end


class _TokenStage(Options):
    algorithm: Literal["fixed_token_length"]
    parameters: _Tokens = _Tokens()


class _CharacterStage(Options):
    algorithm: Literal["fixed_char_length"]
    parameters: _Characters = _Characters()


class _DelimiterStage(Options):
    algorithm: Literal["delimiter"]
    parameters: _Delimiter = _Delimiter()


def _as_stages(chunking: Any) -> Any:
    if chunking is False:
        return []
    if chunking is True or (isinstance(chunking, list | tuple) and not chunking):
        return [{"algorithm": "fixed_token_length"}]
    if not isinstance(chunking, list | tuple):
        raise ValueError("it must be true, false or a list of {algorithm, parameters} stages")
    return chunking


Stage = Annotated[_TokenStage | _CharacterStage | _DelimiterStage, Field(discriminator="algorithm")]
Stages = Annotated[tuple[Stage, ...], BeforeValidator(_as_stages), Field(max_length=16)]


class _Chunking(Options):
    chunking: Stages


def chunk_spans(text: str, stages: Sequence[Stage]) -> list[Span]:
    pieces = [(0, len(text))]
    for stage in stages:
        limit = stage.parameters.max_chunk_limit
        chunks: list[Span] = []
        for done, (offset, piece_end) in enumerate(pieces):
            for start, end in stage.parameters.cut(text[offset:piece_end]):
                # One slot is held for each piece to come; the last chunk allowed takes the rest.
                if limit != _UNLIMITED and len(chunks) + len(pieces) - done >= limit:
                    chunks.append((offset + start, piece_end))
                    break
                chunks.append((offset + start, offset + end))
                check_passage_count(len(chunks))
        pieces = chunks
    return pieces


def check_passage_count(count: int) -> None:
    if count > limits.PASSAGES:
        raise DocumentError(f"the text gives more than the limit of {limits.PASSAGES:,} passages")


def chunk(text: str, chunking: bool | Sequence[dict[str, Any]]) -> list[str]:
    """The chunks that a field's `chunking` setting cuts, before the split to a model's window."""
    stages = parse_options(_Chunking, {"chunking": chunking}, "Chunking").chunking
    return [text[start:end] for start, end in chunk_spans(text, stages)]
