"""Chroma, which follows the ledger on its own time, in collections of bounded size."""
