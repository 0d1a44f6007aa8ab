"""Segments: immutable arrays derived from the ledger, which a search maps and reads."""
