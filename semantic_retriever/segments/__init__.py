"""Per tenant and in memory: filter columns, postings and hot vectors, under one byte budget."""
