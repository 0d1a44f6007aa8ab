"""Chroma as a mirror of the ledger's dense layers."""
