"""LodeDB, with its quantized scan, exact rescoring, and BM25."""

from lodedb import LodeDB

from benchmarks.speed.systems import System
from benchmarks.speed.workload import K


class _Embedder:
    name = required_model_name = "ready"

    def __init__(self, workload):
        self.native_dim = workload.shape.dimension
        self.embed_documents = lambda texts: workload.embed_documents(texts).tolist()
        self.embed_query = lambda text: workload.embed_query(text).tolist()


class Lode(System):
    def __init__(self, folder, workload):
        self._db = LodeDB(
            folder, embedder=_Embedder(workload), rescore="original", durability="fsync"
        )

    def add(self, batch):
        rows = zip(batch.ids, batch.texts, batch.metadatas, strict=True)
        self._db.add_many([{"id": key, "text": text, "metadata": own} for key, text, own in rows])

    def close(self):
        self._db.close()

    def dense(self, query):
        return self._by_text(self._db.search_by_vector(query.vector, k=K, filter=_filter(query)))

    def hybrid(self, query):
        return self._by_text(self._db.search(query.text, k=K, filter=_filter(query)))

    def delete(self, query):
        self._db.remove_many(query.ids)

    def _by_text(self, hits):
        texts = self._db.get_texts([hit.id for hit in hits])
        return {texts[hit.id]: hit.metadata for hit in hits}


def _filter(query):
    return {key: {op: list(value) if op == "$in" else value} for key, op, value in query.conditions}
