"""What SQLite and PostgreSQL have in common: a pool of connections, and transactions on them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, Literal, Protocol, TypeVar

from semantic_retriever.errors import StorageError
from semantic_retriever.forks import ForkAware, abandon

T = TypeVar("T")
#: "read" sees one snapshot. "write" runs beside other writes, and "exclusive" alone.
Mode = Literal["read", "write", "exclusive"]


class Connection(Protocol):
    """As `sqlite3` has it, with `?` for parameters."""

    def execute(self, statement: str, parameters: Sequence[Any] = ..., /) -> Any: ...

    def executemany(self, statement: str, rows: Iterable[Sequence[Any]], /) -> Any: ...

    def rollback(self) -> None: ...

    def close(self) -> None: ...


class Database(ForkAware, ABC):
    #: What the driver raises.
    error: type[Exception]
    #: What follows a SELECT that must lock its rows.
    for_update = ""
    read_only = remote = False

    def __init__(self) -> None:
        super().__init__()
        self._idle: list[Connection] = []
        self._lent: dict[object, Connection | None] = {}
        self._closed = False

    @abstractmethod
    def run(self, mode: Mode, work: Callable[[Connection], T]) -> T:
        """Run `work` in a transaction, which commits if it returns."""

    @abstractmethod
    def alone(self, name: str, work: Callable[[], T]) -> T:
        """Run `work` while nobody else who uses this database runs work of that name."""

    @abstractmethod
    def exists(self) -> bool:
        """Whether there is an index here."""

    @abstractmethod
    def create(self, work: Callable[[Connection], None]) -> None:
        """Have `work` make the index, whole or not at all, unless someone else just did."""

    @abstractmethod
    def erase(self, *, rewrite: bool) -> None:
        """Leave no trace of what was deleted, as far as this database lets a client do that."""

    def query(self, statement: str, parameters: Sequence[Any]) -> list[Any]:
        """The rows of one statement that only reads."""
        return self.run("read", lambda db: list(db.execute(statement, parameters).fetchall()))

    def adapt_tables(self, connection: Connection) -> None:
        """Runs in the transaction that has made or migrated the tables."""

    def problems(self) -> list[str]:
        """What the database's own check of its pages finds."""
        return []

    @abstractmethod
    def _connect(self) -> Connection: ...

    def require_open(self) -> None:
        if self._closed:
            raise StorageError("The index is closed. Open it again.")

    def close(self) -> None:
        self._closed = True
        self._close_idle()

    def after_fork(self) -> None:
        abandon((self._idle, self._lent))
        self._idle, self._lent = [], {}

    def _transaction(self, begin: str | None, work: Callable[[Connection], T]) -> T:
        """Without `begin`, each statement commits by itself.

        Every search comes through here, so the usual case calls no helper.
        """
        if self._closed:
            self.require_open()
        loan, lent = object(), self._lent
        try:
            lent[loan] = None
            try:
                connection = lent[loan] = self._idle.pop()
                if begin or self.remote:
                    connection.execute(begin or "SELECT 1")
            except (IndexError, self.error):  # The server may have restarted while it lay idle.
                self._discard(loan)
                lent[loan] = None
                connection = lent[loan] = self._connect()
                connection.execute(begin or "SELECT 1")
            result = work(connection)
            if begin:
                connection.execute("COMMIT")
            del lent[loan]
            self._idle.append(connection)
        except self.error as error:
            self._roll_back(loan)
            cause = str(error).partition("\n")[0]
            raise StorageError(f"The ledger cannot be used: {cause}.") from None
        except Exception:
            self._roll_back(loan)
            raise
        except BaseException:  # An interrupt may have left a statement half done.
            self._discard(loan)
            raise
        finally:
            if self._closed:
                self._close_idle()
        return result

    def _roll_back(self, loan: object) -> None:
        with suppress(self.error):
            if connection := self._lent.get(loan):
                connection.rollback()
                del self._lent[loan]
                self._idle.append(connection)
        self._discard(loan)

    def _discard(self, loan: object) -> None:
        if connection := self._lent.pop(loan, None):
            with suppress(self.error):
                connection.rollback()  # A cursor that a traceback holds would outlast `close`.
            connection.close()

    def _close_idle(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()
