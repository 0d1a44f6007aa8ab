"""The ledger. Only this package imports SQLAlchemy."""

from semantic_retriever.storage.ledger.databases import LEDGER_FILE
from semantic_retriever.storage.ledger.ledger import Ledger
from semantic_retriever.storage.ledger.reader import Reader
from semantic_retriever.storage.ledger.writer import Writer

__all__ = ["LEDGER_FILE", "Ledger", "Reader", "Writer"]
