"""Pruning sparse vectors, in float32 as OpenSearch does."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from semantic_retriever.errors import DocumentError, brief
from semantic_retriever.options import Number, Options, parse_options


class Pruning(Options):
    """A field's `sparse_encoding_config`."""

    prune_type: Literal["max_ratio", "abs_value", "top_k", "alpha_mass", "none"]
    prune_ratio: Annotated[Number, Field(ge=0, le=3e38)] | None = None

    @model_validator(mode="before")
    @classmethod
    def _default(cls, given: Any) -> Any:
        return {"prune_type": "max_ratio", "prune_ratio": 0.1} if given == {} else given

    @model_validator(mode="after")
    def _ratio_suits_type(self) -> Self:
        kind, ratio = self.prune_type, self.prune_ratio
        if (kind == "none") != (ratio is None):
            raise ValueError("prune_ratio goes with every prune_type except 'none'")
        if kind == "top_k" and not (ratio and ratio.is_integer()):
            raise ValueError("for top_k, prune_ratio must be a whole number of 1 or more")
        if kind in ("max_ratio", "alpha_mass") and np.float32(ratio) >= 1:
            raise ValueError(f"for {kind}, prune_ratio must be below 1")
        return self

    def apply(self, vector: Mapping[str, float]) -> dict[str, float]:
        tokens = list(vector)
        weights = np.array(list(vector.values()), np.float32)
        if (bad := ~(np.isfinite(weights) & (weights > 0))).any():
            raise DocumentError(
                f"the weight of token {brief(tokens[bad.argmax()])} is not positive"
            )
        if self.prune_ratio is None or not tokens:
            return dict(vector)
        ratio = np.float32(self.prune_ratio)
        order = np.argsort(-weights, kind="stable")
        ranked = weights[order]
        match self.prune_type:
            case "max_ratio":
                kept = order[ranked >= ratio * ranked[0]]
            case "abs_value":
                kept = order[ranked >= ratio]
            case "alpha_mass":
                kept = order[ranked.cumsum() <= ratio * np.float32(ranked.sum(dtype=np.float64))]
            case _:
                kept = order[: min(int(ratio), len(order))]
        return {tokens[at]: vector[tokens[at]] for at in sorted(kept.tolist())}


def prune(
    vector: Mapping[str, float], prune_type: str, prune_ratio: float | None = None
) -> dict[str, float]:
    """The tokens of a sparse vector that this `sparse_encoding_config` keeps."""
    config = {"prune_type": prune_type, "prune_ratio": prune_ratio}
    return parse_options(Pruning, config, "Pruning").apply(vector)
