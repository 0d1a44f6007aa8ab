"""LanceDB, with scalar, full-text and IVF-SQ indexes. It does not sync its writes."""

import warnings
from datetime import timedelta
from itertools import product

import lancedb
import pyarrow as pa
from lancedb.index import FTS, Bitmap, BTree, IvfSq

from benchmarks.speed.systems import System
from benchmarks.speed.workload import DEPTH, K


class Lance(System):
    effort_name = "[nprobes, refine_factor]"
    efforts = tuple(product((5, 10, 20, 50, 100, 200, 1000), (None, 2)))

    def __init__(self, folder, workload):
        self._db = lancedb.connect(folder)
        self._table = self._db.open_table("bench") if self._db.list_tables().tables else None
        self._columns = ["id", "text", *workload.batch([0]).metadatas[0]]

    def add(self, batch):
        ids, texts, metadatas, vectors = batch
        columns = {key: [metadata[key] for metadata in metadatas] for key in metadatas[0]}
        vector = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
        table = pa.table({"id": ids, "text": texts, "vector": vector, **columns})
        if self._table is None:
            self._table = self._db.create_table("bench", table)
        else:
            self._table.add(table)

    def optimize(self):
        with warnings.catch_warnings(action="ignore"):  # It warns of other processes; none exist.
            self._table.optimize(cleanup_older_than=timedelta(0))
        indexes = dict.fromkeys(("tenant_id", "category", "allowed_roles"), Bitmap())
        indexes |= dict.fromkeys(("id", "score"), BTree())
        indexes |= {"text": FTS(), "vector": IvfSq(distance_type="cosine")}
        for column, config in indexes.items():
            self._table.create_index(column, config=config)

    def dense(self, query):
        return self._top(self._table.search(query.vector).limit(K), query)

    def hybrid(self, query):
        # The limit is also the depth of each leg.
        search = self._table.search(query_type="hybrid").vector(query.vector).text(query.text)
        return self._top(search.limit(DEPTH), query)

    def _top(self, search, query):
        probes, refine = query.effort
        search = search.distance_type("cosine").nprobes(probes)
        if refine:
            search = search.refine_factor(refine)
        found = search.where(query.sql, prefilter=True).select(self._columns).to_arrow()
        return {row["text"]: row for row in found[:K].to_pylist()}

    def get(self, query):
        return self._rows(_by_id(query))

    def count(self, query):
        return self._table.count_rows(query.sql)

    def scan(self, query):
        return len(self._rows(query.sql))

    def _rows(self, where):
        return self._table.search().where(where).select(self._columns).limit(None).to_list()

    def delete(self, query):
        self._table.delete(_by_id(query))


def _by_id(query):
    return f"id IN ({', '.join(map(repr, query.ids))})"
