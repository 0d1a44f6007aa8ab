"""An encoder whose calls are bounded and whose output is checked."""

import struct
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import accumulate
from operator import index
from typing import Any, Protocol, runtime_checkable

import numpy as np

from semantic_retriever import limits
from semantic_retriever.documents import Floats, checked_vector
from semantic_retriever.encoders import awaiting
from semantic_retriever.encoders.calls import (
    CallLimits,
    Pace,
    TextRefused,
    is_about_size,
    is_internal,
    proves_outage,
)
from semantic_retriever.encoders.fingerprints import (
    HOSTED_TOLERANCE,
    LOCAL_TOLERANCE,
    PROBE,
    ModelFingerprint,
    Space,
    Sparse,
)
from semantic_retriever.encoders.profiles import Profile
from semantic_retriever.encoders.transformer import TransformerEncoder
from semantic_retriever.encoders.windows import capped, window_of
from semantic_retriever.errors import MappingError, ModelError, QueryError, brief
from semantic_retriever.text.unicode import is_blank, normalized
from semantic_retriever.text.window import Window

__all__ = ["Embedding", "Encoder", "Model", "ModelFingerprint", "Space", "Sparse", "examine"]

Embedding = Floats | Sparse

_BAD_OUTPUT = (ValueError, TypeError, AttributeError, OverflowError, struct.error)
_HOW_TO_RESUME = (
    "To resume, send the documents that were not stored, or repeat sync(), update_mapping() "
    "or the command, which skip what is done. Under a quota, lower embedding.max_inputs."
)


@runtime_checkable
class Encoder(Protocol):
    """Lists of numbers make a dense encoder, and `{token: weight}` dicts a sparse one.

    Optional members: `space_type`; `split(text)`, the spans that fit the model's window;
    `fluency(text)`, from 0 to 1, how well the model knows the text's language; and
    `aembed_documents` and `aembed_query`, which async callers await.
    """

    def embed_documents(self, texts: list[str], /) -> Any: ...

    def embed_query(self, text: str, /) -> Any: ...


@dataclass(frozen=True)
class Model:
    model_id: str
    encoder: Encoder
    fingerprint: ModelFingerprint
    profile: Profile

    def matches(self, stored: ModelFingerprint) -> bool:
        local = isinstance(self.encoder, TransformerEncoder)
        return stored.same_model(self.fingerprint, LOCAL_TOLERANCE if local else HOSTED_TOLERANCE)

    @cached_property
    def full_window(self) -> Window:
        """All that the model reads, which the chunks of a declared algorithm may use."""
        return window_of(self.encoder)

    @cached_property
    def window(self) -> Window:
        """The size of a passage where the mapping declares none."""
        return capped(self.full_window)

    @cached_property
    def own_split(self) -> Callable[[str], Iterable[tuple[int, int]]] | None:
        """An encoder's own way to split a text, which takes the place of both windows."""
        split = getattr(self.encoder, "split", None)
        if split is None or getattr(split, "__func__", None) is TransformerEncoder.split:
            return None
        return partial(_checked_spans, f"the split() of model {brief(self.model_id)}", split)

    def fluency(self, text: str) -> float | None:
        """How well the encoder says that it knows a text's language, if it does say."""
        own = getattr(self.encoder, "fluency", None)
        return own(text) if callable(own) else None

    def query(self, text: str) -> Embedding:
        """Raises ModelError in an outage, and otherwise QueryError."""
        text, retried = normalized(text), False
        embed = partial(awaiting.embed_query, self.encoder, self.profile)
        while True:
            try:
                return self.checked(embed(text))
            except Exception as error:
                if proves_outage(error, [text]) or _fails(embed, PROBE):
                    raise _outage(self.model_id, error) from error
                if retried or not is_internal(error):
                    cause = f"Model {brief(self.model_id)} failed on the query: {_described(error)}"
                    raise QueryError(cause) from error
                retried = True

    def embed(
        self, texts: list[str], call_limits: CallLimits, batch_size: int | None = None
    ) -> Floats | list[Sparse]:
        """A float32 matrix or a list of dicts. `batch_size` replaces the limit on inputs.

        Raises ModelError in an outage, and TextRefused for the first text that is at fault.
        Both have the embeddings of the texts before the failure, as `embedded`.
        """
        texts = list(map(normalized, texts))
        count, dimension = len(texts), self.fingerprint.dimension
        made: Any = np.empty((count, dimension), np.float32) if dimension else [None] * count
        sizes = (len(text) if text.isascii() else len(text.encode()) for text in texts)
        offsets = [0, *accumulate(sizes)]

        def fitting(start: int, size: int) -> int:
            return bisect_right(offsets, offsets[start] + size) - 1 - start

        start, safe, failures = 0, self.profile.safe, list[Exception]()
        retried, pace = None, Pace(self.profile.pace)
        while start < count:
            inputs = min(batch_size or call_limits.inputs, fitting(start, call_limits.size))
            if safe:
                inputs = min(inputs, max(safe.inputs, fitting(start, safe.size)))
            end = start + pace.most(inputs)
            try:
                outputs = self._call(texts[start:end])
            except Exception as error:
                alone = end - start == 1
                # While a failure is being narrowed down, the model is known to be up.
                doubtful = alone or not failures
                down = proves_outage(error, texts[start:end]) or (
                    doubtful and _fails(self._call, [PROBE])
                )
                if down and pace.waited_out(error, end - start):
                    continue
                if down:
                    self.profile.pace = pace.usual
                    outage = ModelError(f"{_outage(self.model_id, error)} {_HOW_TO_RESUME}")
                    outage.embedded = made[:start]
                    raise outage from error
                if alone and retried != start and is_internal(error):
                    retried = start  # The fault may have passed, so one failure blames no text.
                    continue
                if alone:
                    raise TextRefused(_described(error), made[:start]) from error
                # Halving both finds a bad text and gets under a limit of the model's own.
                half = CallLimits((end - start + 1) // 2, (offsets[end] - offsets[start] - 1) // 2)
                safe = CallLimits(*map(min, half, safe or half))
                failures.append(error)
            else:
                self._fill(made, start, outputs)
                pace.passed(end - start)
                start, self.profile.pace = end, pace.usual
        if any(map(is_about_size, failures)):
            self.profile.safe = safe
        return made  # type: ignore[no-any-return]

    def checked(self, embedding: Any) -> Embedding:
        if not self.fingerprint.sparse:
            return checked_vector(embedding, self.fingerprint.dimension)
        weights = {str(token): float(weight) for token, weight in embedding.items()}
        if not all(abs(weight) < limits.VECTOR_VALUE for weight in weights.values()):
            raise ValueError("a token's weight is NaN or too large")
        return weights

    def _call(self, texts: list[str]) -> Any:
        count, outputs = len(texts), awaiting.embed_documents(self.encoder, texts)
        outputs = outputs if isinstance(outputs, np.ndarray) else list(outputs)
        if len(outputs) != count:
            raise ValueError(f"it returned {len(outputs)} vectors for {count} texts")
        return outputs

    def _fill(self, made: Any, start: int, outputs: Any) -> None:
        """Copy a call's outputs into `made`. Only doubtful ones are looked at one by one."""
        doubtful: Iterable[int] = range(len(outputs))
        if not self.fingerprint.sparse:
            with suppress(*_BAD_OUTPUT):
                doubtful = _copy_vectors(outputs, made[start : start + len(outputs)])
        for at in doubtful:
            try:
                made[start + at] = self.checked(outputs[at])
            except _BAD_OUTPUT as error:
                raise TextRefused(error, made[: start + at]) from error


def examine(model_id: str, encoder: Encoder, profile: Profile, *, supplied: bool) -> Model:
    """Learn what an encoder is from what it makes of a fixed text."""
    space: Any = getattr(encoder, "space_type", "cosinesimil")
    if space not in ("cosinesimil", "l2", "innerproduct"):
        raise MappingError(
            f"Model {brief(model_id)} compares by {brief(space)}. "
            "Chroma supports cosinesimil, l2 and innerproduct."
        )
    try:
        passages, query = encoder.embed_documents([PROBE]), encoder.embed_query(PROBE)
    except Exception as error:
        raise _outage(model_id, error) from error
    named = not supplied and isinstance(encoder, TransformerEncoder)
    try:
        (passage,) = passages
        sparse = isinstance(passage, Mapping)
        fingerprint = ModelFingerprint(
            sparse, space, None if sparse else len(passage), [], supplied
        )
        model = Model(model_id, encoder, fingerprint, profile)
        probes = map(model.checked, (passage, query))
        fingerprint = replace(
            fingerprint,
            probes=[probe if isinstance(probe, dict) else probe.tolist() for probe in probes],
            revision=getattr(encoder, "revision", None) if named else None,
        )
    except Exception as error:
        raise MappingError(f"Model {brief(model_id)} failed on a test text: {error}") from error
    profile.fingerprint = fingerprint
    return replace(model, fingerprint=fingerprint)


def _checked_spans(name: str, split: Callable[[str], Any], text: str) -> Iterator[tuple[int, int]]:
    covered = 0
    for span in split(text):
        try:
            start, end = map(index, span)
        except (TypeError, ValueError):
            raise ValueError(f"{name} returned {brief(span)}, not a (start, end) pair") from None
        if not 0 <= start <= end <= len(text):
            fault = "is reversed" if start > end else f"lies outside its {len(text):,} characters"
            raise ValueError(f"{name} returned a span of the text, {start, end}, that {fault}")
        covered += end - start
        yield start, end
    if not covered and not is_blank(text):
        raise ValueError(f"{name} returned no spans for a text that is not blank")


def _copy_vectors(vectors: Any, rows: Floats) -> list[int]:
    """Copy the vectors into the rows, and return the positions of those with unusual values."""
    if type(vectors[0]) is list:  # This reads numbers in half of NumPy's time.
        pack = struct.Struct(f"{rows.shape[1]}d").pack
        vectors = np.frombuffer(b"".join([pack(*vector) for vector in vectors]))
        vectors = vectors.reshape(rows.shape)
    matrix = np.asarray(vectors)
    if matrix.shape != rows.shape or matrix.dtype.kind not in "fiu":
        raise ValueError("these are not vectors of the model's dimension")
    with np.errstate(over="ignore"):
        rows[:] = matrix
    largest = np.maximum(rows.max(axis=1), -rows.min(axis=1))
    usual = (largest > limits.VECTOR_SMALLEST) & (largest < limits.VECTOR_VALUE)
    return list(np.flatnonzero(~usual))


def _fails(call: Callable[[Any], object], argument: object) -> bool:
    try:
        call(argument)
    except Exception:
        return True
    return False


def _outage(model_id: str, error: Exception) -> ModelError:
    return ModelError(f"Model {brief(model_id)} is not answering: {_described(error)}.")


def _described(error: Exception) -> str:
    return f"{type(error).__name__}: {error}".rstrip(".: ")
