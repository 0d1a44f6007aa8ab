"""A real model whose passage embeddings are kept on disk between runs."""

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
        self._db.execute("CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, value BLOB)")

    def embed_documents(self, texts):
        keys = {text: hashlib.sha256(text.encode()).digest() for text in texts}
        new = [text for text, key in keys.items() if self._stored(key) is None]
        with self._db:
            for text, vector in zip(new, super().embed_documents(new), strict=True):
                value = json.dumps(vector) if isinstance(vector, dict) else vector.tobytes()
                self._db.execute("INSERT OR IGNORE INTO vectors VALUES (?, ?)", (keys[text], value))
        return [self._stored(keys[text]) for text in texts]

    def _stored(self, key):
        for (value,) in self._db.execute("SELECT value FROM vectors WHERE key = ?", (key,)):
            return json.loads(value) if isinstance(value, str) else np.frombuffer(value, np.float32)
        return None


def encoder(name, cache):
    return CachedEncoder(name, cache) if cache else TransformerEncoder(name)
