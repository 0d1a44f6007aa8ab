"""Chroma, the graph index for large tenants. It follows the ledger on its own time."""
