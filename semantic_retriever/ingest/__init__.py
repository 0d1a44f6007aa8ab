"""The write path: validate, chunk, encode, commit."""
