"""Taking a request's scope from the developer's function."""

from collections.abc import Iterator
from contextlib import contextmanager

from semantic_retriever import Scope, ScopeError


@contextmanager
def identifying() -> Iterator[None]:
    """Whatever goes wrong in that function, there is no identity, and so no search."""
    try:
        yield
    except ScopeError:
        raise
    except Exception as error:
        # An agent shows the model this message, so the cause's own text stays out of it.
        raise ScopeError(
            f"This request has no identity: the scope function raised {type(error).__name__}. "
            "Set the run's context before searching."
        ) from error


def checked_scope(found: object) -> Scope:
    if not isinstance(found, Scope):
        raise ScopeError(
            f"This request has no identity: expected a Scope, and got {type(found).__name__}. "
            "Give index.scope(tenant, roles), or a function that returns it."
        )
    return found
