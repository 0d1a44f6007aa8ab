"""A plugin with one encoder and one analyzer."""

import re
import zlib


class HashingEncoder:
    """`hashing:64` counts a text's words in 64 buckets."""

    def __init__(self, name):
        self.dimension = int(name)

    def embed_documents(self, texts):
        return [self.embed_query(text) for text in texts]

    def embed_query(self, text):
        vector = [0.01] * self.dimension
        for word in re.findall(r"\w+", text.lower()):
            vector[zlib.crc32(word.encode()) % self.dimension] += 1
        return vector


def identifier_terms(text):
    """`parseHttpHeader` and `parse_http_header` both give parse, http and header."""
    return [part.lower() for part in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", text)]
