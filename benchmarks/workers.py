"""Child processes and a stand-in model, for the runs that kill or crowd an index."""

import multiprocessing
import zlib

import numpy as np

# Children are forked from a process that has done the slow imports and has never run Chroma.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["chromadb", "psycopg", "semantic_retriever"])


class HashEncoder:
    """Each text has a random vector of its own, so a vector shows which text it was made from."""

    def embed_query(self, text):
        return np.random.default_rng(zlib.crc32(text.encode())).standard_normal(128, np.float32)

    def embed_documents(self, texts):
        return [self.embed_query(text) for text in texts]
