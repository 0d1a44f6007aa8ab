"""Reading without a transaction, for work on a version that was the latest a moment ago."""

from collections.abc import Callable
from typing import Any, TypeVar

from semantic_retriever.ledger.database import Database
from semantic_retriever.ledger.reader import DOCUMENTS, Reader
from semantic_retriever.ledger.rows import Tenant
from semantic_retriever.schema.catalog import Catalog

T = TypeVar("T")

_STILL = """
    (SELECT revision FROM sr_state) = ? AND (SELECT version FROM sr_tenants WHERE key = ?) = ?"""
_DOCUMENTS, _CONFIRM = f"{DOCUMENTS} AND {_STILL}", f"SELECT 1 WHERE {_STILL}"


class NeedsTransaction(Exception):
    """The version has moved, or the work asks for more than a glance can give."""


class Glance(Reader):
    """Takes a catalog and a tenant for current. Work on it has to go through `run`.

    All that it can read is documents, in a statement that finds none if the version has moved.
    """

    def __init__(self, database: Database, catalog: Catalog, tenant: Tenant) -> None:
        self._database, self.catalog, self._confirmed = database, catalog, False
        self._state_seen = catalog.revision, tenant.key, tenant.version

    def run(self, work: Callable[[], T]) -> T:
        """Neither a result nor an error counts unless the version is still the latest."""
        try:
            result = work()
        except Exception:
            self._if_still(_CONFIRM, self._state_seen)
            raise
        if not self._confirmed:
            self._if_still(_CONFIRM, self._state_seen)
        return result

    def _if_still(self, statement: str, parameters: tuple[Any, ...]) -> list[Any]:
        if not (rows := self._database.query(statement, parameters)):
            raise NeedsTransaction
        self._confirmed = True
        return rows

    def _all(self, statement: str, *parameters: Any) -> list[Any]:
        if statement != DOCUMENTS:
            raise NeedsTransaction
        return self._if_still(_DOCUMENTS, (*parameters, *self._state_seen))
