"""The ledger, which is the truth, and what is derived from it: Chroma and the side-index."""
