"""The ledger as a SQLite file."""

import os
import sqlite3
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TypeVar

from semantic_retriever.errors import StorageError
from semantic_retriever.ledger.database import Connection, Database, Mode
from semantic_retriever.ledger.rows import damaged
from semantic_retriever.locks import WAIT_SECONDS, Gate, wait_for, with_file_lock

T = TypeVar("T")

LEDGER_FILE = "ledger.sqlite"

_SETTINGS = """
    PRAGMA synchronous=FULL; PRAGMA fullfsync=ON; PRAGMA secure_delete=ON;
    PRAGMA temp_store=MEMORY; PRAGMA journal_size_limit=67108864;"""
_WAL = "PRAGMA page_size=16384; PRAGMA journal_mode=WAL;"
_SMALLEST_PAGE = 512
#: Files that another thread had open when this process was forked. SQLite would take the parent's
#: locks for its own here, and could lose writes.
_unsafe_files: set[Path] = set()


class Sqlite(Database):
    error = sqlite3.Error

    def __init__(self, file: Path) -> None:
        super().__init__()
        self.file = file
        self._log = Path(f"{file}-wal")
        self._scratch = Path(f"{file}.new")
        self.read_only = file.exists() and not _writable(file)
        self._frozen_as: object = None
        self._writers = Gate(1, "the ledger's write lock")

    def run(self, mode: Mode, work: Callable[[Connection], T]) -> T:
        if self.read_only:
            self._notice_changes()
        if mode == "read":
            return self._transaction("BEGIN", work)
        return self._writing(partial(self._transaction, "BEGIN IMMEDIATE", work))

    def alone(self, name: str, work: Callable[[], T]) -> T:
        return with_file_lock(Path(f"{self.file}.{name}.lock"), work)

    def exists(self) -> bool:
        if not self.file.exists():
            return False
        # SQLite would take such a file for new, and delete its log.
        if self.file.stat().st_size < _SMALLEST_PAGE:
            raise damaged(f"{self.file} is empty or cut short")
        listing = "SELECT 1 FROM sqlite_master WHERE name = 'sr_state'"
        return bool(self.run("read", lambda connection: connection.execute(listing).fetchall()))

    def create(self, work: Callable[[Connection], None]) -> None:
        def create() -> None:
            if not self.file.exists():
                self._scratch.unlink(missing_ok=True)
                with closing(sqlite3.connect(self._scratch)) as new:
                    new.executescript(_SETTINGS + _WAL)
                publish(self._scratch, self.file)
            if not self.exists():
                self._transaction("BEGIN IMMEDIATE", work)

        self._writing(create)

    def erase(self, *, rewrite: bool) -> None:
        def replace_with_copy(connection: Connection) -> None:
            # A plain VACUUM would leave its scratch copy in the system's temporary folder.
            try:
                connection.execute("VACUUM INTO ?", [str(self._scratch)])
                with closing(sqlite3.connect(self._scratch)) as copy, copy:
                    copy.execute("UPDATE sr_state SET moved = 0")
                    copy.commit()
                    copy.backup(connection)  # type: ignore[arg-type]
            finally:
                self._scratch.unlink(missing_ok=True)

        def truncate_log(connection: Connection) -> bool:
            # A checkpoint keeps writers out while it waits for readers, so each wait is short.
            connection.execute("PRAGMA busy_timeout=100")
            ((blocked, _, _),) = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
            connection.execute(f"PRAGMA busy_timeout={WAIT_SECONDS * 1000}")
            return not blocked

        self._writing(partial(self._scratch.unlink, missing_ok=True))
        if rewrite:
            self._writing(partial(self._transaction, None, replace_with_copy))
        truncating = partial(self._transaction, None, truncate_log)
        wait_for(partial(self._writing, truncating), "the ledger's log")

    def problems(self) -> list[str]:
        rows = self.run("read", lambda db: db.execute("PRAGMA integrity_check(5)").fetchall())
        return [" ".join(text.split()) for (text,) in rows if text != "ok"]

    def copy_to(self, file: Path) -> None:
        self._transaction(None, lambda connection: connection.execute("VACUUM INTO ?", [str(file)]))
        with closing(sqlite3.connect(file)) as copy:
            copy.executescript(_WAL)

    def before_fork(self) -> None:
        self._close_idle()

    def after_fork(self) -> None:
        if self._idle or self._lent:
            _unsafe_files.add(self.file)
        super().after_fork()
        self._writers = Gate(1, "the ledger's write lock")

    def _writing(self, work: Callable[[], T]) -> T:
        """Every commit and checkpoint runs under this one lock.

        Before SQLite 3.51.3, a commit that resets the log just as another connection starts a
        checkpoint can lose data.
        """
        if self.read_only:
            raise StorageError(f"{self.file} is read-only, so the index can only be searched.")
        self._require_safe()
        try:
            return self._writers.run(partial(with_file_lock, Path(f"{self.file}.lock"), work))
        except (OSError, sqlite3.Error) as error:
            raise StorageError(f"The ledger cannot be written: {error}.") from error

    def _connect(self) -> Connection:
        self._require_safe()
        # Without a log to read, SQLite would have to create one unless told that nothing changes.
        frozen = self.read_only and not self._log.exists()
        if self.read_only and not frozen and not Path(f"{self.file}-shm").exists():
            raise StorageError(
                f"{self.file} is read-only, and was copied while it was open. Copy an index once "
                "it is closed, or use backup()."
            )
        mode = "immutable=1" if frozen else "mode=ro" if self.read_only else "mode=rw"
        connection = sqlite3.connect(
            f"{self.file.as_uri()}?{mode}",
            uri=True,
            timeout=WAIT_SECONDS,
            isolation_level=None,
            check_same_thread=False,
        )
        connection.executescript(_SETTINGS)
        return connection

    def _notice_changes(self) -> None:
        """A file that is read-only for us may still be written by its owner."""
        state = self._log.exists() or (self.file.exists() and self.file.stat().st_mtime_ns)
        if state != self._frozen_as or self._lent:
            self._frozen_as = state
            self._close_idle()

    def _require_safe(self) -> None:
        if self.file in _unsafe_files:
            raise StorageError(
                "This process was forked while another thread was using the index. "
                "Fork before starting threads, or use the 'spawn' start method."
            )


def publish(finished: Path, file: Path) -> None:
    """Give a finished file its name, for good."""
    with finished.open("r+b") as opened:
        os.fsync(opened.fileno())
    finished.rename(file)
    if os.name == "posix":
        folder = os.open(file.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def _writable(file: Path) -> bool:
    effective = os.access in os.supports_effective_ids
    return all(os.access(path, os.W_OK, effective_ids=effective) for path in (file, file.parent))
