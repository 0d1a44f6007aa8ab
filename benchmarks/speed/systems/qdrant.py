"""Qdrant Edge, with a tenant index, payload indexes, HNSW and its BM25."""

from itertools import product

import qdrant_edge as edge
from qdrant_edge import UpdateOperation

from benchmarks.speed.systems import System
from benchmarks.speed.workload import DEPTH, RANK_CONSTANT, WORDS, K

_INDEXES = {
    "tenant_id": edge.KeywordIndexParams(is_tenant=True),
    "category": edge.PayloadSchemaType.Keyword,
    "allowed_roles": edge.PayloadSchemaType.Keyword,
    "score": edge.PayloadSchemaType.Integer,
}
_CONDITIONS = {
    "$eq": lambda key, value: edge.FieldCondition(key, match=edge.MatchValue(value)),
    "$in": lambda key, values: edge.FieldCondition(key, match=edge.MatchAny(list(values))),
    "$gte": lambda key, value: edge.FieldCondition(key, range=edge.RangeFloat(gte=value)),
}


class QdrantEdge(System):
    effort_name = "[ef, ACORN]"  # Qdrant advises ACORN for several strict conditions.
    efforts = tuple(product((16, 32, 64, 128, 256, 512), (False, True)))

    def __init__(self, folder, workload):
        self._bm25 = edge.Bm25(edge.Bm25Config(avg_len=WORDS))
        self._size = workload.size
        if folder.exists():
            self._shard = edge.EdgeShard.load(str(folder))
            return
        folder.mkdir()
        config = edge.EdgeConfig(
            {"dense": edge.EdgeVectorParams(workload.shape.dimension, edge.Distance.Cosine)},
            {"bm25": edge.EdgeSparseVectorParams(modifier=edge.Modifier.Idf)},
        )
        self._shard = edge.EdgeShard.create(str(folder), config)
        for key, schema in _INDEXES.items():
            self._shard.update(UpdateOperation.create_field_index(key, schema))

    def add(self, batch):
        points = [
            edge.Point(
                int(key),
                {"dense": vector.tolist(), "bm25": self._bm25.embed_document(text)},
                {"text": text, **metadata},
            )
            for key, text, metadata, vector in zip(*batch, strict=True)
        ]
        self._shard.update(UpdateOperation.upsert_points(points))

    def flush(self):
        self._shard.flush()

    def optimize(self):
        self._shard.optimize()

    def close(self):
        self._shard.close()

    def dense(self, query):
        return self._top(**_dense_leg(query), filter=_filter(query))

    def hybrid(self, query):
        filter = _filter(query)
        keyword = edge.Query.Nearest(self._bm25.embed_query(query.text), "bm25")
        legs = [
            edge.Prefetch(DEPTH, **_dense_leg(query), filter=filter),
            edge.Prefetch(DEPTH, keyword, filter=filter),
        ]
        return self._top(query=edge.Fusion.Rrf(RANK_CONSTANT), prefetches=legs)

    def mmr(self, query):
        mmr = edge.Mmr(query.vector.tolist(), 0.5, 20, "dense")
        return self._top(**_dense_leg(query) | {"query": mmr}, filter=_filter(query))

    def _top(self, **request):
        points = self._shard.query(edge.QueryRequest(K, with_payload=True, **request))
        return {payload["text"]: payload for payload in _payloads(points)}

    def get(self, query):
        return _payloads(self._shard.retrieve(list(map(int, query.ids)), True, False))

    def count(self, query):
        return self._shard.count(edge.CountRequest(exact=True, filter=_filter(query)))

    def scan(self, query):
        request = edge.ScrollRequest(limit=self._size, filter=_filter(query), with_payload=True)
        return len(_payloads(self._shard.scroll(request)[0]))

    def facets(self, query):
        # `exact=True` is several times slower, and gives the same counts here.
        found = self._shard.facet(edge.FacetRequest("category", filter=_filter(query)))
        return {hit.value: hit.count for hit in found}

    def update(self, query, values):
        self._shard.update(UpdateOperation.set_payload_by_filter(_filter(query), values))

    def delete(self, query):
        self._shard.update(UpdateOperation.delete_points(list(map(int, query.ids))))


def _filter(query):
    return edge.Filter([_CONDITIONS[op](key, value) for key, op, value in query.conditions])


def _dense_leg(query):
    ef, acorn = query.effort
    params = edge.SearchParams(hnsw_ef=ef, acorn=edge.AcornSearchParams(enable=acorn))
    return {"query": edge.Query.Nearest(query.vector.tolist(), "dense"), "params": params}


def _payloads(points):
    return [point.payload for point in points]
