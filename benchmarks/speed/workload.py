"""The synthetic passages and queries that every system is given."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from langchain_core.embeddings import Embeddings

DIMENSION, WORDS, VOCABULARY, CLUSTERS, SMALL = 384, 80, 30_000, 200, 1000
CATEGORIES = ["billing", "shipping", "returns", "account"]
ROLES = ["agent", "lead", "engineer", "admin"]
_SYLLABLES = [consonant + vowel for consonant in "bdfgklmnprtvz" for vowel in "aiou"]


def _word(number):
    quotient, remainder = divmod(number, len(_SYLLABLES))
    return _SYLLABLES[remainder] + (_word(quotient) if quotient else "")


@dataclass(frozen=True)
class Query:
    """With no `category`, the filter is the tenant alone."""

    text: str
    vector: np.ndarray
    tenant: str
    category: str | None = None
    least: int = 0
    roles: tuple[str, ...] = ()


class Workload(Embeddings):
    """Half of the passages are the tenant "large"; the rest are tenants of 1,000, interleaved.

    Words follow Zipf's law, vectors lie around 200 centres, and the whole filter keeps about
    6% of a tenant. As `Embeddings`, it looks ready vectors up.
    """

    @staticmethod
    def create(folder, size):
        rng = np.random.default_rng(0)
        odds = 1 / np.arange(1, VOCABULARY + 1)
        words = rng.choice(VOCABULARY, (size, WORDS), p=odds / odds.sum()).astype(np.int16)
        centres = rng.standard_normal((CLUSTERS, DIMENSION), np.float32)
        # Real embeddings vary along far fewer directions than they have dimensions.
        directions = rng.standard_normal((32, DIMENSION), np.float32) / np.float32(32**0.5)
        vectors = rng.standard_normal((size, 32), np.float32) @ directions
        vectors += centres[rng.integers(CLUSTERS, size=size)]
        vectors += rng.standard_normal((size, DIMENSION), np.float32) / 4
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        tenants = np.concatenate([np.full(size // 2, -1), np.arange(size // 2) // SMALL])
        labels = [rng.permutation(tenants), *(rng.integers(n, size=size) for n in (4, 1000, 4))]
        for name, array in {"words": words, "vectors": vectors, "labels": np.array(labels)}.items():
            np.save(Path(folder, name), array)

    def __init__(self, folder):
        self._words, self.vectors, labels = (
            np.load(Path(folder, f"{name}.npy"), "r") for name in ("words", "vectors", "labels")
        )
        self._tenant, self._category, self._score, self._role = np.array(labels)
        self._vocabulary = np.array([_word(n) for n in range(VOCABULARY)], object)
        self.size = len(self.vectors)
        self._ready = {}

    def passages(self, rows):
        """Ids, texts, metadata and vectors. The texts can then be embedded."""
        texts = [" ".join(words) for words in self._vocabulary[self._words[rows]]]
        vectors = np.array(self.vectors[rows])
        self._ready = dict(zip(texts, vectors, strict=True))
        metadatas = [
            {
                "tenant_id": _name(self._tenant[row]),
                "category": CATEGORIES[self._category[row]],
                "score": int(self._score[row]),
                "allowed_roles": ROLES[self._role[row]],
            }
            for row in rows
        ]
        return [str(row) for row in rows], texts, metadatas, vectors

    def rows_of(self, tenant):
        return np.flatnonzero(self._tenant == (-1 if tenant == "large" else int(tenant[5:])))

    def queries(self, size, whole_filter, count, seed=1):
        """Each has six words of one of the tenant's passages, and a vector near its vector."""
        rng = np.random.default_rng(seed)
        for _ in range(count):
            tenant = _name(-1 if size == "large" else rng.integers(min(10, self._tenant.max() + 1)))
            row = rng.choice(self.rows_of(tenant))
            vector = self.vectors[row] + rng.standard_normal(DIMENSION, np.float32) / 40
            vector /= np.linalg.norm(vector)
            text = " ".join(self._vocabulary[rng.choice(self._words[row], 6, replace=False)])
            roles = tuple(map(str, rng.choice(ROLES, 2, replace=False)))
            conditions = (str(rng.choice(CATEGORIES)), int(rng.integers(300, 700)), roles)
            yield Query(text, vector, tenant, *(conditions if whole_filter else ()))

    def expect(self, query):
        self._ready = {query.text: query.vector}

    def nearest(self, query):
        """The true top 10."""
        rows = self.rows_of(query.tenant)
        if query.category:
            rows = rows[
                (self._category[rows] == CATEGORIES.index(query.category))
                & (self._score[rows] >= query.least)
                & np.isin(self._role[rows], [ROLES.index(role) for role in query.roles])
            ]
        return [str(row) for row in rows[np.argsort(self.vectors[rows] @ -query.vector)[:10]]]

    def embed_documents(self, texts):
        return [self.embed_query(text) for text in texts]

    def embed_query(self, text):
        return self._ready.get(text, self.vectors[0]).tolist()


def _name(tenant):
    return "large" if tenant < 0 else f"small{tenant}"
