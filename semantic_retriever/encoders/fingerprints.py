"""What an index stores about a model, so that it can recognise the model again."""

import secrets
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

Space = Literal["cosinesimil", "l2", "innerproduct"]
Sparse = dict[str, float]

PROBE = "A quick test of 12 words: what does the ferry to Busan (부산) cost?"
# How far a probe may move, as a share of its length. Devices move it by about 0.01, 8-bit weights
# by up to 0.063, and a hosted model's noise by up to 0.1 (a cosine of 0.995). A missing prefix
# moves it by 0.19 or more, and a related model by 0.6.
LOCAL_TOLERANCE, HOSTED_TOLERANCE = 0.08, 0.15


@dataclass(frozen=True)
class ModelFingerprint:
    """`probes` embed a fixed text, as a passage and as a query.

    `token` differs between any two registrations. `revision` is a hub model's commit.
    """

    sparse: bool = False
    space: Space = "cosinesimil"
    dimension: int | None = None
    probes: list[Sparse | list[float]] = field(default_factory=list, repr=False)
    supplied: bool = False
    token: str = field(default_factory=lambda: secrets.token_hex(8))
    revision: str | None = None

    @property
    def shape(self) -> str:
        return "sparse" if self.sparse else f"dense ({self.dimension} dimensions, {self.space})"

    def same_model(self, other: "ModelFingerprint", tolerance: float) -> bool:
        if (self.shape, len(self.probes)) != (other.shape, len(other.probes)):
            return False
        return all(_close(*pair, tolerance) for pair in zip(self.probes, other.probes, strict=True))


def _close(first: Sparse | list[float], second: Sparse | list[float], tolerance: float) -> bool:
    if isinstance(first, dict) and isinstance(second, dict):
        tokens = first | second
        first, second = ([probe.get(token, 0) for token in tokens] for probe in (first, second))
    stored, made = np.array([first, second], float)
    return bool(np.linalg.norm(stored - made) <= tolerance * np.linalg.norm(stored))
