"""The read path: filter, legs, fuse, load, rerank."""
