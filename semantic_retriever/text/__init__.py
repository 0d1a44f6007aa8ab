"""Pure functions over text: tokens, chunks, model windows and search terms."""
