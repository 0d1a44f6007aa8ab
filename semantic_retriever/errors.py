"""Everything this library raises.

SemanticRetrieverError
├── MappingError     a mapping, a setting or a model that cannot be used
├── DocumentError    a document that cannot be stored
├── FilterError      a filter that cannot be understood
├── QueryError       any other search argument that cannot be honoured
├── ModelError       a model is down, so the same call may work later
├── ScopeError       a missing tenant, or an attempt to reach outside a scope
└── StorageError     the ledger or Chroma cannot be used
"""

import reprlib
from collections.abc import Sequence
from typing import Any


class SemanticRetrieverError(Exception):
    """The base class. After a failed `upsert`, `stored` lists the ids that it did store."""

    stored: Sequence[str] = ()


class MappingError(SemanticRetrieverError, ValueError):
    """A mapping, a setting or a model cannot be used."""


class DocumentError(SemanticRetrieverError, ValueError):
    """A document cannot be stored."""


class FilterError(SemanticRetrieverError, ValueError):
    """A filter cannot be understood."""


class QueryError(SemanticRetrieverError, ValueError):
    """A search argument cannot be honoured."""


class ModelError(SemanticRetrieverError):
    """A model is down, and the input is not at fault. `__cause__` is what the model raised."""

    #: The embeddings that were made before the outage, so that ingest can store their documents.
    embedded: Any = ()


class ScopeError(SemanticRetrieverError):
    """The tenant is missing, or the call reaches outside its scope."""


class StorageError(SemanticRetrieverError):
    """The ledger or Chroma cannot be used."""


_BRIEF = reprlib.Repr()
_BRIEF.maxstring = _BRIEF.maxother = 120
_BRIEF.maxlevel = 2


def brief(value: object) -> str:
    """A caller's value as messages quote it: short, with control characters escaped."""
    try:
        return _BRIEF.repr(value)
    except ValueError:  # Python refuses to print an integer of thousands of digits.
        return "a huge number"


def distribution() -> str:
    """The name under which this code was installed. The two share their files, so use only one."""
    from importlib.metadata import distributions  # It takes a while to import.

    slim = "semantic-retriever-slim"
    return slim if any(distributions(name=slim)) else "semantic-retriever"


def needs_extra(what: str, extra: str) -> str:
    """The message for a package that is missing."""
    return f"{what} needs the extra {extra!r}: install {distribution()}[{extra}]."
