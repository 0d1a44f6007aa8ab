"""The names of the core's options, and the filters that several callers add to."""

import inspect
from collections.abc import Collection, Iterable
from typing import Any

from semantic_retriever.errors import QueryError, SemanticRetrieverError, brief
from semantic_retriever.scope import Scope

#: Read from the core, so that a new option reaches both frameworks and the tool.
SEARCH_OPTIONS = frozenset(inspect.signature(Scope.search).parameters) - {"self", "query"}
SCAN_OPTIONS = frozenset(inspect.signature(Scope.scan).parameters) - {"self", "filter"}
CHANGES = frozenset(inspect.signature(Scope.update).parameters) - {"self", "ids", "filter"}


def refuse_unknown(
    given: Iterable[str], known: Collection[str], error: type[SemanticRetrieverError] = QueryError
) -> None:
    for name in given:
        if name not in known:
            raise error(f"{brief(name)} is not an option here. Use {', '.join(sorted(known))}.")


def all_of(*filters: Any) -> Any:
    """One filter that passes only what each of them does. None is no filter."""
    given = [filter for filter in filters if filter is not None]
    return {"$and": given} if len(given) > 1 else next(iter(given), None)
