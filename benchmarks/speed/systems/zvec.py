"""zvec, with inverted, full-text and HNSW indexes."""

import zvec
from zvec import DataType, FieldSchema

from benchmarks.speed.systems import System
from benchmarks.speed.workload import DEPTH, RANK_CONSTANT, K

_LARGEST_WRITE = 1024
_FILTERED = ("tenant_id", "category", "score", "allowed_roles")
_TYPES = {str: DataType.STRING, int: DataType.INT64}


class Zvec(System):
    effort_name = "ef"
    efforts = (16, 32, 64, 128, 256, 512, 1024)

    def __init__(self, folder, workload):
        if folder.exists():
            self._collection = zvec.open(str(folder))
        else:
            self._collection = zvec.create_and_open(str(folder), _schema(workload))

    def add(self, batch):
        documents = [
            zvec.Doc(key, vectors={"vector": vector}, fields={"text": text, **metadata})
            for key, text, metadata, vector in zip(*batch, strict=True)
        ]
        for start in range(0, len(documents), _LARGEST_WRITE):
            _check(self._collection.insert(documents[start : start + _LARGEST_WRITE]))

    def flush(self):
        self._collection.flush()

    def optimize(self):
        self._collection.optimize()

    def close(self):
        self._collection.close()

    def dense(self, query):
        return _by_text(self._collection.query(_dense_leg(query), topk=K, filter=query.sql))

    def hybrid(self, query):
        # `topk` is also the depth of each leg, so fields are loaded afterwards, for ten alone.
        legs = [_dense_leg(query), zvec.Query("text", fts=zvec.Fts(match_string=query.text))]
        fusion = zvec.RrfReRanker(RANK_CONSTANT)
        fused = self._collection.query(
            legs, topk=DEPTH, filter=query.sql, output_fields=[], reranker=fusion
        )
        return _by_text(self._fetch([document.id for document in fused[:K]]))

    def get(self, query):
        return self._fetch(query.ids)

    def _fetch(self, ids):
        return self._collection.fetch(ids, include_vector=False).values()

    def delete(self, query):
        _check(self._collection.delete(query.ids))


def _schema(workload):
    fields = [FieldSchema("text", DataType.STRING, index_param=zvec.FtsIndexParam())]
    for key, value in workload.batch([0]).metadatas[0].items():
        index = zvec.InvertIndexParam(enable_range_optimization=key == "score")
        fields.append(
            FieldSchema(key, _TYPES[type(value)], index_param=index if key in _FILTERED else None)
        )
    # The default graph, with m=50, takes far longer to build and is no quicker to search.
    graph = zvec.HnswIndexParam(zvec.MetricType.COSINE, m=16, ef_construction=200)
    vector = zvec.VectorSchema("vector", DataType.VECTOR_FP32, workload.shape.dimension, graph)
    return zvec.CollectionSchema("bench", fields, vector)


def _dense_leg(query):
    return zvec.Query("vector", vector=query.vector, param=zvec.HnswQueryParam(ef=query.effort))


def _by_text(documents):
    return {document.fields["text"]: document.fields for document in documents}


def _check(statuses):
    """zvec reports a failed write by its status, and does not raise."""
    for status in statuses:
        if not status.ok():
            raise RuntimeError(status.message())
