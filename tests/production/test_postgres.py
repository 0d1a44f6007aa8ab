import threading
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from semantic_retriever import MappingError, Record, StorageError
from semantic_retriever.ledger import postgres, writer
from tests.production.notes import assert_sound, notes
from tests.servers import PGBOUNCER, PgBouncer, free_port, require


@pytest.fixture
def url(postgres_server):
    return postgres_server.new_database()


def sql(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


def test_a_schema_holds_its_own_index(open_index, url, tmp_path):
    staging_first = f"{url}?options=-csearch_path%3Dstaging,public"
    public = open_index(database_url=url)
    public.upsert(notes(range(3)))
    with pytest.raises(StorageError, match=r"'staging'.*does not exist"):
        open_index(database_url=staging_first)
    sql(url, "CREATE SCHEMA staging")
    staging = open_index(database_url=staging_first, path=tmp_path / "staging")
    assert staging.tenants() == []
    staging.upsert(notes([7]))
    assert (staging.scope("acme").clear(), public.scope("acme").count()) == (1, 3)


def test_a_url_may_list_several_hosts(open_index, url):
    open_index(database_url=url).upsert(notes(range(3)))
    several = url.replace("@", f"@127.0.0.1:{free_port()},").replace("://", "+psycopg://")
    index = open_index(database_url=f"{several}?target_session_attrs=read-write")
    assert index.scope("acme").count() == 3


def test_callers_queue_for_a_bounded_pool(open_index, url):
    index = open_index(database_url=url, max_connections=4)
    index.upsert(notes(range(20)))
    with ThreadPoolExecutor(150) as pool:
        found = pool.map(lambda n: index.scope("acme").search(f"note{n % 20}")[0].id, range(450))
        assert list(found) == [str(n % 20) for n in range(450)]
    ours = "datname = current_database() AND backend_type = 'client backend'"
    assert sql(url, f"SELECT count(*) - 1 FROM pg_stat_activity WHERE {ours}")[0][0] <= 4
    with pytest.raises(MappingError, match="max_connections"):
        open_index(database_url=url, max_connections=1)


def test_waiting_writers_do_not_starve_searches(open_index, url):
    index, waiting = open_index(database_url=url, max_connections=4), threading.Semaphore(0)
    index.upsert(notes(range(3)))

    def documents(number):
        yield from notes([number])
        waiting.release()

    with ThreadPoolExecutor(21) as pool, psycopg.connect(url) as holder:
        holder.execute("SELECT * FROM sr_tenants FOR UPDATE")
        writes = [pool.submit(index.upsert, documents(number)) for number in range(3, 23)]
        assert all(waiting.acquire(timeout=30) for _ in writes)
        for _ in range(20):
            assert len(pool.submit(index.scope("acme").search, "note1").result(30)) == 3
    assert index.scope("acme").count() == 23


def test_it_works_behind_pgbouncer_in_transaction_mode(open_index, postgres_server, url):
    require(PGBOUNCER, "pgbouncer")
    with PgBouncer(postgres_server, url.rpartition("/")[2]) as bouncer:
        index = open_index(database_url=bouncer.url)

        def use(number):
            index.upsert(notes([number]))
            return index.scope("acme").search(f"note{number}")[0].id

        with ThreadPoolExecutor(6) as pool:
            assert list(pool.map(use, range(100))) == list(map(str, range(100)))
        assert_sound(index, 100)
        index.close()


@pytest.fixture
def watch(monkeypatch):
    """A function whose result has, from then on, the most pages that each statement has read."""
    execute, pages = postgres._Connection.execute, {}
    so_far = "SELECT sum(pg_stat_get_xact_blocks_fetched(oid)) FROM pg_class WHERE relname ~ '^sr_'"

    def counting(connection, statement, parameters=()):
        if "WHERE" not in statement or not parameters:
            return execute(connection, statement, parameters)
        before = execute(connection, so_far).fetchone()[0]
        cursor = execute(connection, statement, parameters)
        used = execute(connection, so_far).fetchone()[0] - before
        pages[statement] = max(pages.get(statement, 0), used)
        return cursor

    def counting_each(connection, statement, rows):
        for parameters in rows:
            counting(connection, statement, parameters)

    def start():
        monkeypatch.setattr(postgres._Connection, "execute", counting)
        monkeypatch.setattr(postgres._Connection, "executemany", counting_each)
        return pages

    return start


def without_autovacuum(url):
    for table in ("sr_documents", "sr_edits", "sr_edited", "sr_passages"):
        sql(url, f"ALTER TABLE {table} SET (autovacuum_enabled = off)")


@pytest.mark.parametrize("statistics", ["none", "of other tenants", "of an empty index"])
def test_no_statement_reads_a_whole_tenant_to_find_a_few_rows(open_index, url, watch, statistics):
    index = open_index(database_url=url, chroma=False)
    without_autovacuum(url)
    if statistics == "of other tenants":
        index.upsert(note for number in range(100) for note in notes([1], f"t{number}"))
        index.scope("t0").update(["1"], set={"seen": True})
    if statistics != "none":
        sql(url, "ANALYZE")
    acme = index.scope("acme")
    acme.upsert({"_id": n, "text": "filler", "tags": [n]} for n in range(6000))
    acme.update(range(6000), add={"tags": "edited"})
    index.optimize()
    acme.search("note1")
    pages = watch()
    acme.upsert([*notes([5]), Record("part", {"text": "x"}, whole="file", loose=True)])
    assert acme.update(ids=[7], set={"seen": True}) == acme.delete(["9"]) == 1
    assert (acme.search("note5", 1)[0].id, acme.get(["7"])[0].source["seen"]) == ("5", True)
    assert len(pages) > 5
    assert {statement: used for statement, used in pages.items() if used > 25} == {}


def test_an_edit_for_each_document_reads_few_pages_whatever_the_statistics(open_index, url, watch):
    index = open_index(database_url=url, chroma=False)
    without_autovacuum(url)
    index.upsert(notes([1], "earlier"))
    sql(url, "ANALYZE")
    acme = index.scope("acme")
    acme.upsert({"_id": n, "text": "filler", "tags": [n]} for n in range(4000))
    pages = watch()
    assert acme.update(range(10), add={"tags": "edited"}) == 10
    assert pages[writer._SET_EDITED] <= 25
