import logging
import shutil
import signal
from collections import defaultdict

import chromadb
import pytest
from chromadb.api.async_client import AsyncClient
from chromadb.api.models.Collection import Collection

from semantic_retriever import StorageError
from semantic_retriever.chroma import client
from semantic_retriever.chroma.client import server_options
from semantic_retriever.chroma.filling import prefix_of
from tests.fakes import WordEncoder, field
from tests.production.notes import assert_sound, best, notes
from tests.servers import PASSWORD, free_port


def test_work_goes_on_while_chroma_is_down_and_it_catches_up(open_index, own_chroma, no_pauses):
    index = open_index(chroma=own_chroma.url)
    index.upsert(notes(range(20)))
    index.optimize()
    own_chroma.stop()
    index.upsert(notes([20]))
    assert index.scope("acme").delete(["3"]) == 1
    assert best(index, 20) == best(open_index(chroma=own_chroma.url), 20) == ("20", "exact")
    assert "ConnectError" in index.check().problems[0]

    own_chroma.start()
    assert best(index, 20) == ("20", "chroma")
    (collection,) = chromadb.HttpClient(own_chroma.url).list_collections()
    assert collection.count() == 21  # The deleted record stays until a repair.

    own_chroma.stop()
    with pytest.raises(StorageError, match="once it is back"):
        index.repair()
    shutil.rmtree(own_chroma.folder / "data")
    own_chroma.start()
    assert best(index, 7) == ("7", "chroma")
    assert_sound(index, 20)


def test_a_collection_that_the_server_lost_is_built_again(open_index, chroma_server, no_pauses):
    url = chroma_server.new_database()
    index = open_index(chroma=url)
    index.upsert(notes(range(20)))
    index.optimize()
    server = chromadb.HttpClient(**server_options(url))
    server.delete_collection(server.list_collections()[0].name)
    assert index.scope("acme").explain("note7", plan="chroma").plans == {"text": "exact"}
    assert best(index, 7) == ("7", "chroma")
    assert_sound(index, 20)


@pytest.mark.parametrize("given", [str, chromadb.HttpClient])
def test_a_hanging_server_holds_up_few_calls(open_index, own_chroma, monkeypatch, caplog, given):
    index = open_index(chroma=given(own_chroma.url))
    index.upsert(notes(range(20)))
    index.optimize()
    own_chroma.process.send_signal(signal.SIGSTOP)
    with monkeypatch.context() as patch:
        patch.setattr(client, "TIMEOUT_SECONDS", 0.3)
        patch.setattr(client, "CONNECT_SECONDS", 0.3)
        for number in range(20, 40):
            index.upsert(notes([number]))
            answer = index.scope("acme").explain(f"note{number}", plan="chroma")
            assert (answer.hits[0].id, answer.plans) == (str(number), {"text": "exact"})
        assert 1 <= caplog.text.count("TimeoutError") < 10
        assert "TimeoutError" in index.check().problems[0]
    own_chroma.process.send_signal(signal.SIGCONT)
    assert_sound(index, 40)


def test_repair_replaces_a_collection_that_cannot_be_read(open_index, chroma_server, monkeypatch):
    url = chroma_server.new_database()
    index = open_index(chroma=url)
    index.upsert(notes(range(20)))
    index.optimize()
    server = chromadb.HttpClient(**server_options(url))
    (damaged,) = server.list_collections()
    get = Collection.get

    def failing(self, **arguments):
        if self.id == damaged.id:
            raise chromadb.errors.InternalError("Error loading hnsw index")
        return get(self, **arguments)

    monkeypatch.setattr(Collection, "get", failing)
    assert not index.check().ok
    index.repair()
    assert_sound(index, 20)
    assert damaged.id not in [left.id for left in server.list_collections()]


def test_the_callers_client_is_used_and_left_open(open_index, tmp_path):
    with chromadb.PersistentClient(tmp_path / "own") as own:
        own.create_collection("unrelated", embedding_function=None)
        with open_index(chroma=own) as index:
            index.upsert(notes(range(20)))
            index.repair()
            assert best(index, 7) == ("7", "chroma")
        assert sorted(made.count() for made in own.list_collections()) == [0, 20]


@pytest.mark.parametrize("url", [False, True])
def test_chromas_environment_variables_redirect_nothing(open_index, request, monkeypatch, url):
    chroma = request.getfixturevalue("chroma_server").new_database() if url else None
    monkeypatch.setenv("CHROMA_API_IMPL", "chromadb.api.fastapi.FastAPI")
    monkeypatch.setenv("CHROMA_SERVER_HOST", "localhost")
    monkeypatch.setenv("CHROMA_SERVER_HTTP_PORT", str(free_port()))
    index = open_index(chroma=chroma)
    index.upsert(notes(range(3)))
    assert_sound(index, 3)


@pytest.mark.parametrize("chroma", ["", "127.0.0.1", 8000, AsyncClient.__new__(AsyncClient)])
def test_what_is_no_chroma_is_refused(open_index, chroma):
    with pytest.raises(StorageError, match="'chroma' must be"):
        open_index(chroma=chroma)


def test_calls_stay_within_chroma_clouds_quotas(open_index, chroma_server, monkeypatch):
    calls = defaultdict(list)

    def spy_on(name, method):
        def spy(self, **arguments):
            calls[name].append(arguments)
            return method(self, **arguments)

        monkeypatch.setattr(Collection, name, spy)

    for name in ("add", "get", "query"):
        spy_on(name, getattr(Collection, name))
    index = open_index(chroma=chroma_server.new_database())
    index.upsert(notes(range(320)))
    index.optimize()
    assert len(index.scope("acme").search("note1", 310, plan="chroma")) == 310
    assert len(index.scope("acme").search("note1", 290, plan="chroma")) == 290
    assert_sound(index, 320)
    index.repair()

    assert max(call.get("limit") or len(call["ids"]) for call in calls["add"] + calls["get"]) == 300
    assert max(call["n_results"] for call in calls["query"]) <= 300


def test_a_collection_of_format_2_leaves_no_lists_to_other_records(open_index, chroma_server):
    url = chroma_server.new_database()
    index, server = open_index(chroma=url), chromadb.HttpClient(**server_options(url))
    name = f"{prefix_of(index.scope().catalog)}shared-old"
    old = server.create_collection(name, embedding_function=None)
    old.add(list("abc"), [[1.0]] * 3, [{"tags": ["old"]}] * 3)
    index.upsert(notes(range(3)))
    assert_sound(index, 3)
    assert name not in [left.name for left in server.list_collections()]


def test_another_indexs_server_collections_are_refused(open_index, chroma_server, tmp_path):
    urls = {name: chroma_server.new_database() for name in ("first", "second")}
    for name, url in urls.items():
        open_index(path=tmp_path / name, chroma=url).upsert(notes([1]))
        open_index(path=tmp_path / name, chroma=url).optimize()
    with pytest.raises(StorageError, match="another index"):
        open_index(path=tmp_path / "first", chroma=urls["second"])
    open_index(path=tmp_path / "first").repair()  # As the message advises.
    for name in urls:
        assert_sound(open_index(path=tmp_path / name, chroma=urls["second"]), 1)


def test_another_indexs_chroma_folder_is_refused(open_index, tmp_path):
    for name in ("first", "second"):
        with open_index(path=tmp_path / name) as index:
            index.upsert(notes([1]))
            index.optimize()
    shutil.copy(tmp_path / "first/ledger.sqlite", tmp_path / "second")
    with pytest.raises(StorageError, match="another index"):
        open_index(path=tmp_path / "second")


def told(error):
    """Everything that an error and those chained to it say."""
    return f"{error!r} {told(error.__cause__)} {told(error.__context__)}" if error else ""


@pytest.mark.parametrize(
    ("argument", "url"),
    [
        ("database_url", "postgresql://tester:hunter2@127.0.0.1:{open}/postgres"),
        ("database_url", "postgresql://tester:hunter2@127.0.0.1:{closed}/postgres"),
        ("database_url", "postgresql://127.0.0.1:{closed}/postgres?password=hunter2"),
        ("database_url", "postgresql://127.0.0.1:hunter2/postgres"),
        ("database_url", "postgresql://tester:hunter2@127.0.0.1:{closed},127.0.0.1:{open}/x"),
        ("database_url", "postgresql://tester:hunter2%zz@127.0.0.1:{closed}/postgres"),
        ("database_url", "postgresql://tester:hunter2@[::1/postgres"),
        ("database_url", "postgresql://127.0.0.1:{closed}/hunter2@127.0.0.1:{closed}/postgres"),
        ("database_url", "mysql://tester:hunter2@127.0.0.1:{closed}/postgres"),
        ("database_url", "host=127.0.0.1 password=hunter2"),
        ("chroma", "http://127.0.0.1:hunter2/a@127.0.0.1:{closed}"),
        ("chroma", "http://127.0.0.1:{closed}?token=hunter2"),
    ],
)
def test_a_bad_url_shows_no_password(open_index, postgres_server, caplog, argument, url):
    caplog.set_level(logging.DEBUG)
    with pytest.raises(StorageError) as refusal:
        open_index(**{argument: url.format(open=postgres_server.port, closed=free_port())})
    assert "hunter2" not in told(refusal.value) + caplog.text


@pytest.mark.parametrize("rest", ["/b", "?b", "?b=c"])
def test_a_password_is_never_taken_for_a_host(open_index, rest):
    address = f"127.0.0.1:{free_port()}"
    with pytest.raises(StorageError, match="percent-encoded"):
        open_index(database_url=f"postgresql://tester:a@{address}{rest}@{address}/postgres")


def test_an_open_index_shows_no_password(open_index, cluster, caplog):
    caplog.set_level(logging.DEBUG)
    index = open_index(**cluster | {"chroma": f"http://me:{PASSWORD}@127.0.0.1:{free_port()}"})
    index.upsert(notes([1]))
    with pytest.raises(StorageError) as refusal:
        index.repair()
    shown = f"{index!r} {index.scope('acme')!r} {index.check()} {told(refusal.value)} {caplog.text}"
    assert "ConnectError" in shown and PASSWORD not in shown


def test_postgresql_may_restart(open_index, postgres_server, cluster):
    index = open_index(**cluster)
    index.upsert(notes(range(5)))
    postgres_server.stop()
    try:
        with pytest.raises(StorageError, match="ledger cannot be used"):
            index.upsert(notes([5]))
    finally:
        postgres_server.start()
    index.upsert(notes([6]))
    assert_sound(index, 6)


def test_a_model_change_takes_in_what_others_write_meanwhile(open_index, cluster):
    class Interrupted(WordEncoder):
        def embed_documents(self, texts):
            if "note0" in texts:
                writer.upsert(notes([100]) + notes([1], tenant="globex") + notes([0], edited=True))
                writer.scope("acme").delete(["1"])
                self.embed_documents = super().embed_documents
            return super().embed_documents(texts)

    models = {"wider": WordEncoder(96)}
    writer = open_index(**cluster, models=models)
    writer.upsert(notes(range(20)))
    open_index(**cluster).update_mapping(field(model_id="wider"), models={"wider": Interrupted(96)})
    writer.upsert(notes([101]))
    assert [best(writer, n) for n in (0, 100, 101)] == [(str(n), "chroma") for n in (0, 100, 101)]
    assert_sound(writer, 22)
