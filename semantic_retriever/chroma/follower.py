"""Keeping Chroma in step with the ledger from a thread, and carrying on without it if it fails."""

import itertools
import logging
import math
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import NamedTuple, TypeVar

from semantic_retriever.chroma import calls, client
from semantic_retriever.chroma.client import QUOTA, ChromaUnavailable, serials_of, tenant_where
from semantic_retriever.chroma.filling import fill_round, is_own, prefix_of, today
from semantic_retriever.chroma.folder import Folder
from semantic_retriever.chroma.server import Server
from semantic_retriever.documents import Floats, Ints
from semantic_retriever.errors import QueryError, StorageError, needs_extra
from semantic_retriever.forks import ForkAware
from semantic_retriever.ledger import Ledger, Reader
from semantic_retriever.ledger.placements import Placement, Placements, Totals
from semantic_retriever.ledger.rows import Tenant
from semantic_retriever.schema.catalog import IndexedField

T = TypeVar("T")
_log = logging.getLogger(__name__)

#: Chroma catches up once writes have paused for the first of these, or at latest after the second.
_QUIET_SECONDS, _LONGEST_DELAY = 3.0, 30.0
#: A process that only asks a question or two should not start Chroma, for them or for a backlog.
_FEW_SEARCHES, BACKLOG_SECONDS = 2, 10.0
_LONGEST_PAUSE = 30.0
#: How long searches that ask for the Chroma plan wait for a tenant that Chroma does not have yet.
_PATIENCE_SECONDS = 5.0
#: Other searches wait this long for an answer, and then scan until it has come.
_ANSWER_SECONDS = 0.25
#: The placements of a machine's folder are forgotten once it has not been used for this long.
_ABANDONED_DAYS = 7


class Nearest(NamedTuple):
    """The serials of the nearest records, deleted ones too, among those up to `upto`."""

    upto: int
    serials: Ints


class Follower(ForkAware):
    """`store` is `folder` or a server. Unless `enabled`, it only erases."""

    def __init__(
        self, ledger: Ledger, store: Folder | Server, folder: Folder, *, enabled: bool
    ) -> None:
        super().__init__()
        self.store, self._folder, self._ledger = store, folder, ledger
        self._enabled, self._closed = enabled, False
        self._cold_searches = itertools.count()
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
        #: The last question that was not answered in time.
        self._late: Future[Nearest | None] = Future()
        self._late.set_result(None)

    @property
    def active(self) -> bool:
        return self._enabled and not self._ledger.database.read_only

    @property
    def available(self) -> bool:
        return self.active and time.monotonic() >= self._paused_until

    def require(self) -> None:
        if not self._enabled:
            raise QueryError(
                "plan='chroma' needs Chroma, and this index was opened with chroma=False."
                if client.is_installed()
                else needs_extra("plan='chroma'", "chroma")
            )

    def records(self, tenant: Tenant, field: IndexedField) -> int:
        """How many the tenant's graph has, deleted ones included.

        Asking also has Chroma catch up with what other machines have written.
        """
        if not (placement := self._placement(tenant.key, field)):
            return 0
        if not self._thread and (placement.upto < tenant.version or placement.day < today()):
            self.notify(BACKLOG_SECONDS)
        return placement.sent

    def nearest(
        self,
        tenant_key: int,
        field: IndexedField,
        vector: Floats,
        meanwhile: Callable[[], object],
        *,
        patient: bool,
    ) -> Nearest | None:
        """None if Chroma cannot answer now. What has to start first is started for later calls.

        The caller's thread runs `meanwhile` before it waits for an answer.
        """
        placement = self._placement(tenant_key, field)
        if patient and placement and not placement.live:
            self._hurry()
            placement = self._placement(tenant_key, field)
        if not (placement and placement.live and (patient or self._late.done())):
            return None
        if not (ready := patient or self._is_ready()) and next(self._cold_searches) < _FEW_SEARCHES:
            return None
        # A server's own timeout comes first, since its error says more.
        seconds = client.TIMEOUT_SECONDS + 1 if patient else _ANSWER_SECONDS * ready
        answer = calls.start(partial(self._ask, placement, vector))
        if ready:
            meanwhile()
        try:
            return answer.result(seconds)
        except TimeoutError:
            self._late = answer
        if patient:
            self._fail(ChromaUnavailable(f"Chroma gave no answer in {seconds:g} s."))
        return None

    def check_pairing(self) -> None:
        """Refuse a Chroma that holds only other indexes' collections, as a sign of a mistake."""
        own = prefix_of(self._ledger.latest_catalog)
        if self.store is self._folder:
            if any(not name.startswith(own) for name in self._folder.collections()):
                raise StorageError(
                    "The folder 'chroma' belongs to another index than this ledger. Check the path "
                    "and database_url, or delete that folder: it is rebuilt from the ledger."
                )
            return
        paired = any(each.store == Server.name for each in self.totals().values())
        try:
            names = self.store.ask("inventory") if paired else {}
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
        if not self.active:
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

    def catch_up(self) -> None:
        """Add all that has been written so far, in the caller's thread."""
        if not self.active:
            return
        self.alone(self.reconcile)
        for field in self._ledger.latest_catalog.fields.values():
            fill = partial(fill_round, self, self.store, field)
            while field.dense and not self._closed and self.alone(fill):
                time.sleep(0.005)  # Others poll for the lock.
        self._paused_until = self._pause = 0.0

    def reconcile(self) -> None:
        """Forget the collections that are lost or of no more use, and remove the unknown ones."""
        catalog, store, day = self.read(lambda r: r.catalog), self.store.name, today()
        present = self.store.ask("inventory")

        def is_useless(name: str, totals: Totals) -> bool:
            if totals.dropped or totals.field not in catalog.field_ids.values():
                return True
            if totals.store != store:
                return totals.store != Server.name and totals.day < day - _ABANDONED_DAYS
            return (count := present.get(name, -1)) is not None and count < totals.live

        kept = self.forget(is_useless)
        self._remove(self.store, present.keys() - kept.keys())
        if any(totals.store == store and totals.day < day for totals in kept.values()):
            self.write(lambda placements: placements.renew(store, day))

    def erase(self) -> None:
        """Remove what is forgotten or dropped, and the folder's collections if they are unused."""
        if not (self._enabled and self.store is self._folder):
            self._remove(self._folder, self._folder.collections())
        if self._enabled:
            self.reconcile()

    def forget(self, test: Callable[[str, Totals], bool]) -> dict[str, Totals]:
        """Forget the collections that pass a test. Returns the others."""
        recorded = self.totals()
        if names := {name for name, totals in recorded.items() if test(name, totals)}:
            self.write(lambda placements: placements.forget(names))
        return {name: totals for name, totals in recorded.items() if name not in names}

    def totals(self) -> dict[str, Totals]:
        return self.read(lambda reader: reader.placements.collections())

    def alone(self, work: Callable[[], T]) -> T:
        """Run `work` while nobody else changes this index's collections."""
        try:
            return self._ledger.database.alone("chroma", work)
        except OSError as error:
            raise ChromaUnavailable(f"Chroma's folder cannot be used: {error}.") from error

    def read(self, work: Callable[[Reader], T]) -> T:
        with self._in_ledger:
            return self._ledger.read(work)

    def write(self, work: Callable[[Placements], object]) -> None:
        with self._in_ledger:
            self._ledger.write(lambda writer: work(writer.placements))

    def abandon_collections(self) -> None:
        """For a temporary folder, whose collections nobody could use again."""
        if self.store is self._folder:
            self.forget(lambda _, totals: totals.store == self._folder.name)
        else:
            self._remove(self.store, self.store.ask("inventory"))

    def stop(self) -> None:
        """End the thread, and this handle's worker, once the round that is under way is over."""
        with self._lock:
            self._closed, thread = True, self._thread
            self._changed.notify_all()
        self._folder.close()
        if thread and thread is not threading.current_thread():
            thread.join(_PATIENCE_SECONDS)

    def _remove(self, store: Folder | Server, names: Iterable[str]) -> None:
        for name in names:
            if name.startswith(prefix_of(self._ledger.latest_catalog)):
                store.ask("drop", name)

    def _placement(self, key: int, field: IndexedField) -> Placement | None:
        with suppress(OSError):  # The folder may have gone.
            if self.available:
                place = self.store.name, field.id, key
                return self._ledger.read(lambda reader: reader.placements.of(*place))
        return None

    def _is_ready(self) -> bool:
        return self._late.done() and self.store.is_ready()

    def _ask(self, placement: Placement, vector: Floats) -> Nearest | None:
        where = None if is_own(placement.collection) else tenant_where(placement.tenant)
        try:
            ids = self.store.ask("nearest", placement.collection, vector, QUOTA, where)
        except (StorageError, OSError) as error:
            self._fail(error)
            return None
        return Nearest(placement.upto, serials_of(placement.tenant, ids))

    def _hurry(self) -> None:
        """Catch up now, and wait a little for it. All callers share one deadline."""
        with self._lock:
            self._patience = min(self._patience, time.monotonic() + _PATIENCE_SECONDS)
            self.notify(0)
            patience = self._patience - time.monotonic()
            self._changed.wait_for(lambda: not (self._thread and self.available), patience)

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
