"""An encoder, and the fingerprint by which an index recognises it again."""

import math
import secrets
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, Protocol, runtime_checkable

from semantic_retriever.documents import Floats, checked_vector
from semantic_retriever.encoders.transformer import fluency_of
from semantic_retriever.errors import MappingError, brief

Space = Literal["cosinesimil", "l2", "innerproduct"]
Sparse = dict[str, float]
Embedding = Floats | Sparse

_PROBE = "A quick test of 12 words: what does the ferry to Busan (부산) cost?"
#: Well above the noise between devices and API calls, and well below that between models.
_PROBE_TOLERANCE = 0.03


@runtime_checkable
class Encoder(Protocol):
    """Lists of numbers make a dense encoder, and `{token: weight}` dicts a sparse one.

    Optional members: `space_type`; `split(text)`, the spans that fit the model's window; and
    `fluency(text)`, from 0 to 1, how well the model knows the text's language.
    """

    def embed_documents(self, texts: list[str], /) -> Any: ...

    def embed_query(self, text: str, /) -> Any: ...


@dataclass(frozen=True)
class ModelFingerprint:
    """What an index stores about a model. `token` differs between any two registrations."""

    sparse: bool = False
    space: Space = "cosinesimil"
    dimension: int | None = None
    probes: list[Sparse | list[float]] = field(default_factory=list, repr=False)
    supplied: bool = False
    token: str = field(default_factory=lambda: secrets.token_hex(8))

    @property
    def shape(self) -> str:
        return "sparse" if self.sparse else f"dense ({self.dimension} dimensions, {self.space})"

    def same_model(self, other: "ModelFingerprint") -> bool:
        return self.shape == other.shape and all(map(_close, self.probes, other.probes))


@dataclass(frozen=True)
class Model:
    """An encoder whose output is checked against its fingerprint."""

    encoder: Encoder
    fingerprint: ModelFingerprint

    def passages(self, texts: list[str]) -> list[Any]:
        """What the encoder returns for each text, yet to be `checked`."""
        embeddings = list(self.encoder.embed_documents(texts))
        if len(embeddings) != len(texts):
            raise ValueError(f"it returned {len(embeddings)} vectors for {len(texts)} texts")
        return embeddings

    def query(self, text: str) -> Embedding:
        return self.checked(self.encoder.embed_query(text))

    def split(self, text: str) -> Iterable[tuple[int, int]]:
        split = getattr(self.encoder, "split", None)
        return split(text) if split else [(0, len(text))]

    @cached_property
    def fluency(self) -> Callable[[str], float]:
        return fluency_of(self.encoder) or (lambda _: 1.0)

    def checked(self, embedding: Any) -> Embedding:
        if not self.fingerprint.sparse:
            return checked_vector(embedding, self.fingerprint.dimension)
        weights = {str(token): float(weight) for token, weight in embedding.items()}
        if not all(abs(weight) < 1e15 for weight in weights.values()):
            raise ValueError("a token's weight is NaN or too large")
        return weights


def examine(model_id: str, encoder: Encoder, *, supplied: bool) -> Model:
    """Learn what an encoder is from what it makes of a fixed text."""
    space: Any = getattr(encoder, "space_type", "cosinesimil")
    if space not in ("cosinesimil", "l2", "innerproduct"):
        raise MappingError(
            f"Model {brief(model_id)} compares by {brief(space)}. "
            "Chroma supports cosinesimil, l2 and innerproduct."
        )
    try:
        (passage,) = encoder.embed_documents([_PROBE])
        sparse = isinstance(passage, Mapping)
        dimension = None if sparse else len(passage)
        model = Model(encoder, ModelFingerprint(sparse, space, dimension, [], supplied))
        for probe in (model.checked(passage), model.query(_PROBE)):
            model.fingerprint.probes.append(probe if isinstance(probe, dict) else probe.tolist())
    except Exception as error:
        raise MappingError(f"Model {brief(model_id)} failed on a test text: {error}") from error
    return model


def _close(*probes: Sparse | list[float]) -> bool:
    one, other = (p if isinstance(p, dict) else dict[Any, float](enumerate(p)) for p in probes)
    distance = math.hypot(*(one.get(key, 0) - other.get(key, 0) for key in {*one, *other}))
    return distance <= _PROBE_TOLERANCE * math.hypot(*one.values())
