"""The ledger as a SQLite file."""

import glob
import os
import secrets
import sqlite3
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from semantic_retriever.errors import StorageError
from semantic_retriever.ledger.database import Connection, Database, Mode
from semantic_retriever.ledger.rows import damaged
from semantic_retriever.locks import WAIT_SECONDS, Gate, wait_for, with_file_lock

T = TypeVar("T")

LEDGER_FILE = "ledger.sqlite"

#: A log that has grown past this size is started again.
_LOG_BYTES = 16 * 2**20
_SETTINGS = f"""
    PRAGMA synchronous=FULL; PRAGMA fullfsync=ON; PRAGMA secure_delete=ON;
    PRAGMA temp_store=MEMORY; PRAGMA journal_size_limit={_LOG_BYTES};"""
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
        self._has_written = False
        self._log_limit = _LOG_BYTES
        self._writers = Gate(1, "the ledger's write lock")

    def run(self, mode: Mode, work: Callable[[Connection], T]) -> T:
        if self.read_only:
            self._notice_changes()
        if mode == "read":
            return self._transaction("BEGIN", work)
        return self._writing(partial(self._write, work))

    def query(self, statement: str, parameters: Sequence[Any]) -> list[Any]:
        if self.read_only:
            self._notice_changes()
        return self._transaction(None, lambda db: list(db.execute(statement, parameters)))

    def alone(self, name: str, work: Callable[[], T]) -> T:
        return with_file_lock(Path(f"{self.file}.{name}.lock"), work)

    def exists(self) -> bool:
        if not self.file.exists():
            return False
        # SQLite would take such a file for new, and delete its log.
        if self.file.stat().st_size < _SMALLEST_PAGE:
            raise damaged(f"{self.file} is empty or cut short")
        self._require_own_log()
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
                self._write(work)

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

        self._writing(partial(self._scratch.unlink, missing_ok=True))
        if rewrite:
            self._writing(partial(self._transaction, None, replace_with_copy))
        truncating = partial(self._checkpoint, "TRUNCATE")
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

    def _write(self, work: Callable[[Connection], T]) -> T:
        if not self._has_written and not (self._log_size() and self._stamp_files()):
            self._stamp()
        self._has_written = True
        # SQLite starts its log again only at a moment when nobody reads, which searches that
        # overlap never leave. One long read would hold up every write, so tries are spaced out.
        if (size := self._log_size()) > self._log_limit:
            self._log_limit = _LOG_BYTES if self._checkpoint("RESTART") else size + _LOG_BYTES // 8
        return self._transaction("BEGIN IMMEDIATE", work)

    def _checkpoint(self, mode: str) -> bool:
        """Whether the log is done with. Writers are kept out meanwhile, so each wait is short."""

        def checkpoint(connection: Connection) -> bool:
            connection.execute("PRAGMA busy_timeout=20")
            tries = (connection.execute(f"PRAGMA wal_checkpoint({mode})") for _ in range(5))
            done = any(not cursor.fetchall()[0][0] for cursor in tries)
            connection.execute(f"PRAGMA busy_timeout={WAIT_SECONDS * 1000}")
            return done

        return self._transaction(None, checkpoint)

    def _stamp(self) -> None:
        """Put a new number into the file, and into the name of an empty file beside it.

        SQLite would apply the log of a crashed process to any file of this name, a restored backup
        too. Every earlier copy of the file has another number, and is told apart by that.
        """
        for old in self._stamp_files():
            old.unlink()
        _sync_folder(self.file.parent)
        number = secrets.randbits(30) + 1
        self._transaction(None, lambda db: db.execute(f"PRAGMA user_version={number}"))
        if self._checkpoint("FULL"):
            Path(f"{self.file}.{number}.stamp").touch()

    def _stamp_files(self) -> list[Path]:
        return list(self.file.parent.glob(f"{glob.escape(self.file.name)}.*.stamp"))

    def _require_own_log(self) -> None:
        stamps, alone = self._stamp_files(), f"{self.file.as_uri()}?immutable=1"
        # In the middle of a checkpoint, the file cannot be read without its log.
        with suppress(sqlite3.Error), closing(sqlite3.connect(alone, uri=True)) as connection:
            ((number,),) = connection.execute("PRAGMA user_version").fetchall()
            others = [stamp for stamp in stamps if stamp.suffixes[-2] != f".{number}"]
            if self._log_size() and any(map(Path.exists, others)):  # Or it was just stamped anew.
                raise StorageError(
                    f"{self.file} has been replaced, but the log of the ledger that was there "
                    f"before still lies beside it. Delete {self._log.name} and "
                    f"{self.file.name}-shm, or restore into an empty folder."
                )

    def _log_size(self) -> int:
        with suppress(FileNotFoundError):
            return self._log.stat().st_size
        return 0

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
    _sync_folder(file.parent)


def _sync_folder(folder: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _writable(file: Path) -> bool:
    effective = os.access in os.supports_effective_ids
    return all(os.access(path, os.W_OK, effective_ids=effective) for path in (file, file.parent))
