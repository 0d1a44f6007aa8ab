"""Keeping Chroma in step with the ledger from a thread, and carrying on without it if it fails."""

import logging
import math
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from semantic_retriever.chroma.client import ChromaUnavailable
from semantic_retriever.chroma.collections import Collections
from semantic_retriever.chroma.folder import FolderCollections
from semantic_retriever.chroma.replay import forget, prefix_of, replay_round
from semantic_retriever.documents import Floats, Json
from semantic_retriever.errors import StorageError
from semantic_retriever.forks import ForkAware
from semantic_retriever.ledger import Ledger, Reader, Writer

T = TypeVar("T")
_log = logging.getLogger(__name__)

#: Chroma catches up once writes have paused for the first of these, or at latest after the second.
_QUIET_SECONDS, _LONGEST_DELAY = 3.0, 30.0
_LONGEST_PAUSE = 30.0
#: How long searches that ask for the Chroma plan wait for a tenant that Chroma does not have yet.
_PATIENCE_SECONDS = 5.0


class Follower(ForkAware):
    """`collections` are those of `folder`, or a server's."""

    def __init__(self, ledger: Ledger, collections: Collections, folder: FolderCollections) -> None:
        super().__init__()
        self.collections, self._folder, self._ledger = collections, folder, ledger
        self._closed = False
        self.after_fork()

    def before_fork(self) -> None:
        # A child cannot use a SQLite file on which another thread had a transaction open.
        self._in_ledger.acquire()
        self._ledger.database.before_fork()

    def after_fork_in_parent(self) -> None:
        self._in_ledger.release()

    def after_fork(self) -> None:
        self._in_ledger = threading.RLock()
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self._thread: threading.Thread | None = None
        self._due = self._overdue = self._patience = math.inf
        self._paused_until = self._pause = 0.0

    @property
    def available(self) -> bool:
        return not self._ledger.database.read_only and time.monotonic() >= self._paused_until

    def store_to_ask(self, *, patient: bool) -> str | None:
        """The store's name, if it can be asked. One that is not running is started for later."""
        try:
            idle = self._due == math.inf or self._thread is None
            if self.available and (patient or (idle and self.collections.is_ready())):
                return self.collections.store()
        except (StorageError, OSError) as error:
            self._fail(error)
        return None

    def check_pairing(self) -> None:
        """Refuse a Chroma that holds only other indexes' collections, as a sign of a mistake."""
        own = prefix_of(self._ledger.latest_catalog)
        if self.collections is self._folder:
            if any(not name.startswith(own) for name in self._folder.names()):
                raise StorageError(
                    "The folder 'chroma' belongs to another index than this ledger. Check the path "
                    "and database_url, or delete that folder: it is rebuilt from the ledger."
                )
            return
        recorded = self.read(lambda reader: reader.placements.collections()).values()
        try:
            paired = any(usage.store == self.collections.store() for usage in recorded)
            names = self.collections.inventory() if paired else {}
        except ChromaUnavailable as error:
            return self._fail(error)
        if names and not any(name.startswith(own) for name in names):
            raise StorageError(
                "This Chroma holds another index's collections and none of this ledger's. "
                "Check the path, database_url and chroma. To move the index here on purpose, "
                "first open it without chroma= and run repair()."
            )

    def notify(self, delay: float = _QUIET_SECONDS) -> None:
        """Have Chroma catch up soon."""
        if self._ledger.database.read_only:
            return
        with self._lock:
            now = time.monotonic()
            self._due, self._overdue = now + delay, min(self._overdue, now + _LONGEST_DELAY)
            if self._thread is None and not self._closed:
                thread = threading.Thread(target=self._run, name="chroma-follower", daemon=True)
                thread.start()
                self._thread = thread
            elif not delay:
                self._changed.notify_all()

    def give_way(self) -> None:
        """Start the longest delay anew. Catching up beside a bulk ingest would halve its rate."""
        with self._lock:
            self._overdue = math.inf

    def hurry(self) -> None:
        """Catch up now, and wait a little for it. All callers share one deadline."""
        with self._lock:
            self._patience = min(self._patience, time.monotonic() + _PATIENCE_SECONDS)
            self.notify(0)
            patience = self._patience - time.monotonic()
            self._changed.wait_for(lambda: not (self._thread and self.available), patience)

    def nearest(
        self, name: str, vector: Floats, count: int, where: Json | None
    ) -> list[str] | None:
        """The ids of a collection's nearest records, or None if Chroma cannot answer now."""
        if self.available:
            try:
                return list(self.collections.call(name, "nearest", vector, count, where))
            except (StorageError, OSError) as error:
                self._fail(error)
        return None

    def catch_up(self) -> None:
        """Apply all that has been written so far, in the caller's thread."""
        self.alone(self.reconcile)
        for field in self._ledger.latest_catalog.fields.values():
            replay = partial(replay_round, self, self.collections, field)
            while field.dense and not self._closed and self.alone(replay):
                time.sleep(0.005)  # Others poll for the lock.
        self._paused_until = self._pause = 0.0

    def reconcile(self) -> None:
        """Forget the collections that are lost or of a retired field, and remove unknown ones."""
        catalog, recorded = self.read(lambda r: (r.catalog, r.placements.collections()))
        if self._folder is not self.collections:  # The index may have moved to a server.
            self._remove_unknown(self._folder, self._folder.inventory().keys() - recorded.keys())
        store, present = self.collections.store(), self.collections.inventory()
        lost = [
            name
            for name, usage in recorded.items()
            if usage.field not in catalog.field_ids.values()
            or (usage.store == store and name not in present)
        ]
        if lost:
            self.write(partial(forget, lost))
        self._remove_unknown(self.collections, present.keys() - (recorded.keys() - lost))

    def alone(self, work: Callable[[], T]) -> T:
        """Run `work` while nobody else changes this index's collections."""
        try:
            return self._ledger.database.alone("chroma", work)
        except OSError as error:
            raise ChromaUnavailable(f"Chroma's folder cannot be used: {error}.") from error

    def read(self, work: Callable[[Reader], T]) -> T:
        with self._in_ledger:
            return self._ledger.read(work)

    def write(self, work: Callable[[Writer], T]) -> T:
        with self._in_ledger:
            return self._ledger.write(work)

    def abandon_collections(self) -> None:
        """For a temporary folder, whose collections nobody could use again."""
        store, recorded = self.collections.store(), self.read(lambda r: r.placements.collections())
        own = [name for name, usage in recorded.items() if usage.store == store]
        self.write(partial(forget, own))
        for name in own if self.collections is not self._folder else ():
            self.collections.drop(name)

    def stop(self) -> None:
        """End the thread, and this handle's worker, once the round that is under way is over."""
        with self._lock:
            self._closed, thread = True, self._thread
            self._changed.notify_all()
        self._folder.close()
        if thread and thread is not threading.current_thread():
            thread.join(_PATIENCE_SECONDS)

    def _remove_unknown(self, collections: Collections, names: set[str]) -> None:
        for name in names:
            if name.startswith(prefix_of(self._ledger.latest_catalog)):
                collections.drop(name)

    def _run(self) -> None:
        while self._await_turn():
            try:
                self.catch_up()
            except Exception as error:
                self._fail(error)

    def _await_turn(self) -> bool:
        """False once nothing is due, which ends the thread."""
        with self._lock:
            while not self._closed and self._due < math.inf:
                wait = max(self._paused_until, min(self._due, self._overdue)) - time.monotonic()
                if wait <= 0:
                    self._due = self._overdue = math.inf
                    return True
                self._changed.wait(wait)
            self._thread, self._patience = None, math.inf
            self._changed.notify_all()
            return False

    def _fail(self, error: Exception) -> None:
        with self._lock:
            if not self._closed:
                self._pause = min(_LONGEST_PAUSE, max(0.5, 2 * self._pause))
                self._paused_until = time.monotonic() + self._pause
                _log.warning("%s Searches stay exact; next try in %.1f s.", error, self._pause)
                self.notify(0)
