"""What this process has learnt about each encoder, so that a new index handle need not ask."""

import weakref
from contextlib import suppress
from dataclasses import dataclass, is_dataclass
from functools import lru_cache

from pydantic import BaseModel

from semantic_retriever.encoders.calls import CallLimits
from semantic_retriever.encoders.fingerprints import ModelFingerprint
from semantic_retriever.encoders.windows import attributes

_MOST_WRAPPERS = 4


@dataclass(eq=False)
class Profile:
    """It holds no reference to its encoder, which can therefore be freed.

    After a call was refused as too large, a call may have `safe.inputs` texts or `safe.size`
    bytes, whichever is more, since a refusal does not say which of the two it was about.
    `pace` is the number of texts in a call since the model reached a rate limit.
    """

    fingerprint: ModelFingerprint | None = None
    safe: CallLimits | None = None
    pace: int | None = None


_by_identity: dict[int, Profile] = {}


def profile_of(encoder: object, depth: int = _MOST_WRAPPERS) -> Profile:
    """Dataclasses and pydantic models share a profile if they hold the same values and objects."""
    if profile := _by_identity.get(id(encoder)):
        return profile
    profile = Profile()
    state = attributes(encoder) if is_dataclass(encoder) or isinstance(encoder, BaseModel) else {}
    if state and depth:
        parts = ((name, _comparable(value, depth - 1)) for name, value in state.items())
        profile = _shared((type(encoder), *parts))
    with suppress(TypeError):  # An object that has no weak references is not remembered.
        weakref.finalize(encoder, _by_identity.pop, id(encoder), None)
        _by_identity[id(encoder)] = profile
    return profile


def _comparable(value: object, depth: int) -> object:
    if type(value) in (str, int, float, bool, type(None)):
        return type(value), value
    if type(value) in (dict, list, tuple) and not value:
        return type(value)
    return profile_of(value, depth)


@lru_cache(maxsize=256)
def _shared(description: tuple[object, ...]) -> Profile:
    return Profile()
