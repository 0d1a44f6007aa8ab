"""The synthetic passages and queries that every system is given."""

import operator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

K, DEPTH, RANK_CONSTANT = 10, 50, 60
WORDS, VOCABULARY, CLUSTERS = 80, 30_000, 200
CATEGORIES = np.array(["billing", "shipping", "returns", "account"])
ROLES = np.array(["agent", "lead", "engineer", "admin"])
_SYLLABLES = [consonant + vowel for consonant in "bdfgklmnprtvz" for vowel in "aiou"]
_BLOCK = 20_000
_OPERATORS = {"$eq": operator.eq, "$gte": operator.ge, "$in": np.isin}
_SQL = {"$eq": "=", "$gte": ">=", "$in": "IN"}


@dataclass(frozen=True)
class Shape:
    """With `tenants`, the small tenants shrink to make that many, and all of them are searched."""

    dimension: int = 384
    passages_per_document: int = 1
    tenants: int | None = None
    metadata_keys: int = 4


SHAPES = {
    "default": Shape(),
    "wide": Shape(dimension=1536),
    "long": Shape(passages_per_document=50),
    "tenants": Shape(tenants=10_000),
    "keys": Shape(metadata_keys=200),
}


class Batch(NamedTuple):
    """Passages. Those of one document are adjacent, and have the same metadata."""

    ids: list[str]
    texts: list[str]
    metadatas: list[dict]
    vectors: np.ndarray


@dataclass(frozen=True)
class Query:
    """`ids` are passages of the tenant to get, and `effort` is the system's search parameter."""

    text: str
    vector: np.ndarray
    tenant: str
    ids: list[str]
    category: str | None = None
    least: int | None = None
    roles: tuple[str, ...] | None = None
    effort: object = None

    @property
    def conditions(self):
        """Each is a key, an operator and a value."""
        conditions = [
            ("tenant_id", "$eq", self.tenant),
            ("category", "$eq", self.category),
            ("score", "$gte", self.least),
            ("allowed_roles", "$in", self.roles),
        ]
        return [condition for condition in conditions if condition[2] is not None]

    @property
    def sql(self):
        return " AND ".join(f"{key} {_SQL[op]} {value!r}" for key, op, value in self.conditions)


def create(folder, size, shape):
    """Write the arrays that `Workload` maps, a block at a time."""
    rng = np.random.default_rng(0)
    odds = 1 / np.arange(1, VOCABULARY + 1)
    centres = rng.standard_normal((CLUSTERS, shape.dimension), np.float32)
    # Real embeddings vary along far fewer directions than they have dimensions.
    directions = rng.standard_normal((32, shape.dimension), np.float32) / np.float32(32**0.5)
    new_array = np.lib.format.open_memmap
    words = new_array(folder / "words.npy", "w+", np.int16, (size, WORDS))
    vectors = new_array(folder / "vectors.npy", "w+", np.float32, (size, shape.dimension))
    for start in range(0, size, _BLOCK):
        count = min(_BLOCK, size - start)
        words[start : start + count] = rng.choice(VOCABULARY, (count, WORDS), p=odds / odds.sum())
        block = rng.standard_normal((count, 32), np.float32) @ directions
        block += centres[rng.integers(CLUSTERS, size=count)]
        block += rng.standard_normal(block.shape, np.float32) / 4
        vectors[start : start + count] = block / np.linalg.norm(block, axis=1, keepdims=True)
    documents = size // shape.passages_per_document
    small = np.arange(documents // 2) % (shape.tenants - 1 if shape.tenants else size // 2000)
    tenants = np.concatenate([np.full(documents - len(small), -1), small])
    labels = [rng.permutation(tenants), *(rng.integers(n, size=documents) for n in (4, 1000, 4))]
    np.save(folder / "labels.npy", np.repeat(labels, shape.passages_per_document, axis=1))


class Workload:
    """Half of the passages are the tenant "large"; the rest are tenants of 1,000, interleaved.

    Words follow Zipf's law, vectors lie around 200 centres, and the whole filter keeps about
    6% of a tenant. As an encoder, it looks up the vectors of the texts that it has given out.
    """

    def __init__(self, folder, shape):
        self.shape = shape
        self._words, self._vectors, labels = (
            np.asarray(np.load(folder / f"{name}.npy", "r"))
            for name in ("words", "vectors", "labels")
        )
        self._tenant, self._category, self.scores, self._role = labels
        self._vocabulary = np.array([_word(n) for n in range(VOCABULARY)], object)
        self.size = len(self._vectors)
        self._passage_vectors, self._query_vectors = {}, {}

    def texts(self, rows):
        return [" ".join(words) for words in self._vocabulary[self._words[rows]]]

    def batch(self, rows):
        """Only the latest batch can be embedded, so that memory stays flat."""
        texts, vectors = self.texts(rows), self._vectors[rows]
        self._passage_vectors = dict(zip(texts, vectors, strict=True))
        return Batch(list(map(str, rows)), texts, list(map(self._metadata, rows)), vectors)

    def _metadata(self, row):
        document = int(row) // self.shape.passages_per_document
        metadata = {
            "tenant_id": _tenant_name(self._tenant[row]),
            "category": str(CATEGORIES[self._category[row]]),
            "score": int(self.scores[row]),
            "allowed_roles": str(ROLES[self._role[row]]),
        }
        for n in range(len(metadata), self.shape.metadata_keys):
            metadata[f"key{n}"] = document % n if n % 2 else self._vocabulary[document % n]
        return metadata

    def rows_of(self, tenant):
        return np.flatnonzero(self._tenant == (-1 if tenant == "large" else int(tenant[5:])))

    def documents_of(self, tenant):
        """The rows of each of the tenant's documents."""
        return self.rows_of(tenant).reshape(-1, self.shape.passages_per_document)

    def queries(self, size, filter, seed):
        """Each has six words of one of the tenant's passages, and a vector near its vector."""
        rng = np.random.default_rng(seed)
        searched = min(self.shape.tenants or 10, self._tenant.max() + 1)
        while True:
            tenant = _tenant_name(-1 if size == "large" else rng.integers(searched))
            documents = self.documents_of(tenant)
            documents = rng.choice(documents, min(K, len(documents)), replace=False)
            row = rng.choice(documents[0])
            noise = rng.standard_normal(self.shape.dimension, np.float32)
            vector = self._vectors[row] + noise / np.linalg.norm(noise) / 2
            text = " ".join(self._vocabulary[rng.choice(self._words[row], 6, replace=False)])
            self._query_vectors[text] = vector = vector / np.linalg.norm(vector)
            query = Query(text, vector, tenant, list(map(str, documents.ravel())))
            whole = replace(
                query,
                category=str(rng.choice(CATEGORIES)),
                least=int(rng.integers(300, 700)),
                roles=tuple(rng.choice(ROLES, 2, replace=False).tolist()),
            )
            yield whole if filter == "whole" else query

    def nearest(self, queries):
        """For each query, the texts of its true top 10."""
        columns = {
            "category": CATEGORIES[self._category],
            "score": self.scores,
            "allowed_roles": ROLES[self._role],
        }
        cosines = np.array([query.vector for query in queries]) @ self._vectors.T
        for query, scores in zip(queries, cosines, strict=True):
            rows = self.rows_of(query.tenant)
            for key, op, value in query.conditions[1:]:
                rows = rows[_OPERATORS[op](columns[key][rows], value)]
            yield set(self.texts(rows[np.argsort(-scores[rows])[:K]]))

    def embed_documents(self, texts):
        # The only other text is the one by which our index recognises its model.
        return np.array([self._passage_vectors.get(t.rstrip(), self._vectors[0]) for t in texts])

    def embed_query(self, text):
        return self._query_vectors.get(text, self._vectors[0])


def _word(number):
    quotient, remainder = divmod(number, len(_SYLLABLES))
    return _SYLLABLES[remainder] + (_word(quotient) if quotient else "")


def _tenant_name(number):
    return "large" if number < 0 else f"small{number}"
