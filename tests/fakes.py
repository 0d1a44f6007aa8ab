"""Small, predictable encoders. Texts that share words get similar vectors."""

import re
import zlib
from collections import Counter

import numpy as np

MAPPING = {"properties": {"text": {"type": "semantic", "model_id": "words"}}}


def words(text):
    return re.findall(r"\w+", text.lower())


class WordEncoder:
    """Dense: the sum of one random direction per word. It records what it is asked."""

    def __init__(self, dimension=64, seed=0, space_type="cosinesimil"):
        self.dimension, self.seed, self.space_type = dimension, seed, space_type
        self.batches, self.queries = [], []

    def vector(self, text):
        seeds = [[self.seed, zlib.crc32(word.encode())] for word in words(text) or [""]]
        return sum(np.random.default_rng(seed).normal(size=self.dimension) for seed in seeds)

    def embed_documents(self, texts):
        self.batches.append(list(texts))
        return [self.vector(text) for text in texts]

    def embed_query(self, text):
        self.queries.append(text)
        return self.vector(text)

    def take_embedded(self):
        """The passages embedded since the last call."""
        batches, self.batches = self.batches, []
        return [text for batch in batches for text in batch]


class CountEncoder(WordEncoder):
    """Sparse: each word weighs as much as it occurs."""

    def vector(self, text):
        return {word: float(count) for word, count in Counter(words(text)).items()}


def ids(found):
    return [entry.id for entry in found]


def field(**options):
    """A mapping of one semantic field, `text`."""
    return {"properties": {"text": {"type": "semantic", "model_id": "words", **options}}}


PARAGRAPHS = [{"algorithm": "delimiter"}]
