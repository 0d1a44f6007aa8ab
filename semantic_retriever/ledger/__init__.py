"""The ledger: the SQL database that holds the truth. Only this package knows SQL."""

from semantic_retriever.ledger.ledger import Ledger
from semantic_retriever.ledger.reader import Reader
from semantic_retriever.ledger.sqlite import LEDGER_FILE
from semantic_retriever.ledger.writer import Writer

__all__ = ["LEDGER_FILE", "Ledger", "Reader", "Writer"]
