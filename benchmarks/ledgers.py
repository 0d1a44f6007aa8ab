"""Ingest, update and search with the ledger in PostgreSQL, beside SQLite.

    python -m benchmarks.ledgers [--sizes 2000 8000 32000]

Each size is a new tenant, which PostgreSQL's statistics know nothing of. The server is on loopback
and syncs its writes, as SQLite does. Chroma is left out.
"""

import argparse
import tempfile
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import median

import psycopg

from benchmarks.large import MAPPING, documents
from benchmarks.speed.meters import repeated, timed
from benchmarks.speed.workload import K, Shape, Workload, create
from semantic_retriever import SemanticIndex
from tests.servers import PostgresServer

COLUMNS = "ingest, passages/s", "update of all, ms", "writing one, ms", "hybrid search, ms"


class DurableServer(PostgresServer):
    def command(self):
        return [*super().command(), "-c", "fsync=on", "-c", "autovacuum=off"]


def measure(scope, workload, size):
    ingest = sum(timed(scope.upsert, batch)[0] for batch in documents(workload, 0, size))
    update, _ = timed(partial(scope.update, filter={"score": {"$gte": 0}}, set={"seen": True}))
    texts = [query.text for query in islice(workload.queries("large", "tenant", 0), 300)]
    searches, _ = repeated(partial(scope.search, k=K), texts)
    new = next(documents(workload, size, size + 100))
    writes, _ = repeated(lambda document: scope.upsert([document]), new)
    write, search = median(writes), median(searches)
    return f"{1000 * size / ingest:,.0f} | {update:,.0f} | {write:.2f} | {search:.2f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--sizes", type=int, nargs="+", default=[2000, 8000, 32_000])
    sizes = parser.parse_args().sizes
    print(f"| Ledger, documents | {' | '.join(COLUMNS)} |\n|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch, DurableServer() as server:
        create(folder := Path(scratch), max(sizes) + 2000, Shape())
        workload = Workload(folder, Shape())
        options = {"models": {"ready": workload}, "chroma": False}
        for name, url in {"PostgreSQL": server.new_database(), "SQLite": None}.items():
            with SemanticIndex(folder / name, MAPPING, database_url=url, **options) as index:
                index.scope("earlier").upsert(next(documents(workload, 0, 500)))
                if url:
                    with psycopg.connect(url, autocommit=True) as connection:
                        connection.execute("ANALYZE")
                for size in sizes:
                    cells = measure(index.scope(str(size)), workload, size)
                    print(f"| {name}, {size:,} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
