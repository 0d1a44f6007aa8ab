"""Holding a filter to its limits while it is parsed."""

from semantic_retriever import limits
from semantic_retriever.errors import FilterError

_LIMITS = {
    "clauses": limits.FILTER_CLAUSES,
    "groups": 2 * limits.FILTER_CLAUSES,
    "values": limits.FILTER_VALUES,
    "wildcards": limits.WILDCARDS,
}


class Budget:
    def __init__(self) -> None:
        self._left = dict(_LIMITS)

    def descend(self, depth: int) -> None:
        if depth > limits.FILTER_DEPTH:
            raise FilterError(f"The filter is nested more than {limits.FILTER_DEPTH} deep.")
        self.spend("groups", 1)

    def spend(self, what: str, amount: int) -> None:
        self._left[what] -= amount
        if self._left[what] < 0:
            raise FilterError(
                f"The filter has more than the limit of {_LIMITS[what]:,} {what}. "
                "Many equalities on one field fit in one $in."
            )
