"""The ledger. Only this package imports SQLAlchemy."""

from semantic_retriever.ledger.databases import LEDGER_FILE
from semantic_retriever.ledger.ledger import Ledger
from semantic_retriever.ledger.reader import Reader
from semantic_retriever.ledger.writer import Writer

__all__ = ["LEDGER_FILE", "Ledger", "Reader", "Writer"]
