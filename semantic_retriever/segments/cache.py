"""A least-recently-used cache, bounded in bytes."""

import threading
from collections import OrderedDict
from collections.abc import Hashable
from typing import Any
from weakref import WeakValueDictionary

from semantic_retriever.forks import ForkAware

#: Python's own bookkeeping for an entry, its key and the objects around its arrays.
_OVERHEAD = 2048


class Cache(ForkAware):
    """Entries belong to groups, so that all that was derived from one thing can go with it."""

    def __init__(self, budget: int) -> None:
        super().__init__()
        self.budget = budget
        self.used = 0
        self._entries: OrderedDict[tuple[Hashable, Hashable], tuple[Any, int]] = OrderedDict()
        self._groups: dict[Hashable, set[Hashable]] = {}
        self._make_locks()

    def after_fork(self) -> None:
        interrupted = self._lock.locked()
        self._make_locks()
        if interrupted:
            self.clear()

    def _make_locks(self) -> None:
        self._lock = threading.Lock()
        self._loading = WeakValueDictionary[Hashable, Any]()

    def loading(self, group: Hashable) -> Any:
        """A lock to hold while loading, so that a burst of requests loads a cold tenant once."""
        with self._lock:
            return self._loading.setdefault(group, threading.Lock())

    def get(self, group: Hashable, name: Hashable) -> Any:
        key = (group, name)
        with self._lock:
            if (entry := self._entries.get(key)) is None:
                return None
            self._entries.move_to_end(key)
            return entry[0]

    def put(self, group: Hashable, name: Hashable, value: Any, size: int) -> None:
        size += _OVERHEAD
        with self._lock:
            self._remove(group, name)
            if size <= self.budget:
                while self.used + size > self.budget:
                    self._remove(*next(iter(self._entries)))
                self._entries[group, name] = (value, size)
                self._groups.setdefault(group, set()).add(name)
                self.used += size

    def discard(self, group: Hashable) -> None:
        with self._lock:
            for name in list(self._groups.get(group, ())):
                self._remove(group, name)

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()
            self._groups.clear()
            self.used = 0

    def _remove(self, group: Hashable, name: Hashable) -> None:
        if entry := self._entries.pop((group, name), None):
            self.used -= entry[1]
            self._groups[group].remove(name)
            if not self._groups[group]:
                del self._groups[group]
