"""Hooks for objects whose locks, threads or connections do not survive `fork`."""

import ctypes
import os
from functools import partial
from weakref import WeakSet

_watched: WeakSet["ForkAware"] = WeakSet()


class ForkAware:
    def __init__(self) -> None:
        _watched.add(self)

    def before_fork(self) -> None:
        """Runs in the parent."""

    def after_fork_in_parent(self) -> None:
        """Runs in the parent."""

    def after_fork(self) -> None:
        """Runs in the child."""


def abandon(resource: object) -> None:
    """Keep the parent's resource from being finalised here, which could hang or close it."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(resource))  # A global would be let go at exit.


def _notify(hook: str) -> None:
    for watcher in list(_watched):
        getattr(watcher, hook)()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=partial(_notify, "before_fork"),
        after_in_parent=partial(_notify, "after_fork_in_parent"),
        after_in_child=partial(_notify, "after_fork"),
    )
