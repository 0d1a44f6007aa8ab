"""What other packages add through entry points."""

from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Literal


@cache
def installed(kind: Literal["analyzers", "encoders"]) -> dict[str, EntryPoint]:
    return {entry.name: entry for entry in entry_points(group=f"semantic_retriever.{kind}")}
