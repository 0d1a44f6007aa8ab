"""Real models for the benchmarks, with embeddings that are kept on disk between runs."""

import hashlib
import json
import sqlite3
from pathlib import Path

import numpy as np

from semantic_retriever import TransformerEncoder


class CachedEncoder(TransformerEncoder):
    def __init__(self, name, folder):
        super().__init__(name)
        Path(folder).mkdir(parents=True, exist_ok=True)
        # Another revision or prefix gives other vectors, so it gets a file of its own.
        version = hashlib.sha256(f"{self.revision} {self.passage_prefix}".encode()).hexdigest()[:8]
        self._db = sqlite3.connect(Path(folder, f"{Path(name).name}-{version}.sqlite"), timeout=60)
        self._db.execute("PRAGMA synchronous = OFF")
        self._db.execute("CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, value BLOB)")

    def embed_documents(self, texts):
        keys = {text: hashlib.sha256(text.encode()).digest() for text in texts}
        new = [text for text, key in keys.items() if self._stored(key) is None]
        vectors = super().embed_documents(new) if new else []
        with self._db:
            for text, vector in zip(new, vectors, strict=True):
                self._store(keys[text], vector)
        return [self._stored(keys[text]) for text in texts]

    def embed_query(self, text):
        key = b"query" + hashlib.sha256(text.encode()).digest()
        if self._stored(key) is None:
            with self._db:
                self._store(key, super().embed_query(text))
        return self._stored(key)

    def _store(self, key, vector):
        value = json.dumps(vector) if isinstance(vector, dict) else vector.tobytes()
        self._db.execute("INSERT OR IGNORE INTO vectors VALUES (?, ?)", (key, value))

    def _stored(self, key):
        for (value,) in self._db.execute("SELECT value FROM vectors WHERE key = ?", (key,)):
            return json.loads(value) if isinstance(value, str) else np.frombuffer(value, np.float32)
        return None


class Opaque:
    """Shows nothing of its model, as a hosted one does not."""

    def __init__(self, model):
        self.embed_documents, self.embed_query = model.embed_documents, model.embed_query


def encoder(name, cache, opaque=False):
    model = CachedEncoder(name, cache) if cache else TransformerEncoder(name)
    return Opaque(model) if opaque else model
