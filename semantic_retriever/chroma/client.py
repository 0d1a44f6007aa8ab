"""Every call to Chroma. Only this module imports `chromadb`."""

import re
import threading
from base64 import b64encode
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit

import numpy as np
from tenacity import retry, retry_if_not_exception_type, stop_after_attempt, wait_fixed

from semantic_retriever.documents import Floats, Json
from semantic_retriever.errors import StorageError, brief

#: Chroma Cloud's quota for the records of one write, and for the results of one read.
QUOTA = 300
TIMEOUT_SECONDS = 10.0
#: Each new try of a server that hangs holds up one caller for this long.
CONNECT_SECONDS = 3.0

_EMBEDDED_BATCH = 5400
_RECORD_ID = re.compile(r"([0-7]?[0-9a-f]{1,15})-([0-9a-f]{1,15})-([0-9a-f]{1,8})")


class ChromaUnavailable(StorageError):
    """A call failed. Of a server's failure only the kind is told: the rest may hold secrets."""


class Entry(NamedTuple):
    id: str
    vector: Floats
    metadata: Json


def record_id(tenant_key: int, serial: int, ordinal: int) -> str:
    return f"{tenant_key:x}-{serial:x}-{ordinal:x}"


def parse_record_id(name: str) -> tuple[int, int, int]:
    """A record that someone else added belongs to no tenant."""
    found = _RECORD_ID.fullmatch(name)
    return (int(found[1], 16), int(found[2], 16), int(found[3], 16)) if found else (-1, 0, 0)


class Client:
    def __init__(self, connect: Callable[[], Any], name: str, *, embedded: bool) -> None:
        self.embedded = embedded
        self.batch = _EMBEDDED_BATCH if embedded else QUOTA
        self._name = name
        self._client = self._call(connect, CONNECT_SECONDS)

    @classmethod
    def in_folder(cls, folder: Path) -> "Client":
        import chromadb

        # Chroma takes whatever is not set here from the environment, and from a .env file.
        settings = chromadb.Settings(
            anonymized_telemetry=False, chroma_api_impl="chromadb.api.rust.RustBindingsAPI"
        )
        connect = partial(chromadb.PersistentClient, folder, settings)
        return cls(connect, "Embedded Chroma", embedded=True)

    @classmethod
    def at_url(cls, url: str) -> "Client":
        import chromadb
        import httpx

        options = server_options(url)

        def connect() -> Any:
            settings = chromadb.Settings(
                anonymized_telemetry=False, chroma_server_host=None, chroma_server_http_port=None
            )
            client: Any = chromadb.HttpClient(**options, settings=settings)
            # No setting does this. It ends the threads of calls that were given up on.
            client._server._session.timeout = httpx.Timeout(2 * TIMEOUT_SECONDS)
            return client

        return cls(connect, f"Chroma at {options['host']}", embedded=False)

    @classmethod
    def around(cls, client: Any) -> "Client":
        def connect() -> Any:
            client.heartbeat()
            return client

        return cls(connect, "Chroma", embedded=False)

    def call(self, function: Callable[..., Any], **arguments: Any) -> Any:
        return self._call(partial(function, **arguments), TIMEOUT_SECONDS)

    def _call(self, function: Callable[[], Any], seconds: float) -> Any:
        try:
            return function() if self.embedded else _with_retry(function, seconds)
        except BaseException as error:
            # A panic in Chroma's Rust arrives as a BaseException that cannot be imported.
            if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
                raise
            cause = brief(str(error)) if self.embedded else _kind(error)
        # Raised out here, so that the original, which may hold secrets, is not chained to it.
        raise ChromaUnavailable(f"{self._name} failed with {cause}.")

    def names(self) -> list[str]:
        names: list[str] = []
        while True:
            page = self.call(self._client.list_collections, limit=100, offset=len(names))
            names += [collection.name for collection in page]
            if len(page) < 100:
                return names

    def create(self, name: str, hnsw: Json) -> None:
        create = self._client.get_or_create_collection
        self.call(create, name=name, configuration={"hnsw": hnsw}, embedding_function=None)

    def collection(self, name: str) -> "Collection":
        found = self.call(self._client.get_collection, name=name, embedding_function=None)
        return Collection(self, found)

    def drop(self, name: str) -> None:
        # Dropping a collection leaves its list values behind, for other collections to inherit.
        with suppress(ChromaUnavailable):  # A damaged one cannot be emptied, and still has to go.
            collection = self.collection(name)
            collection.apply(collection.ids(), [])
        self.call(self._client.delete_collection, name=name)

    def close(self) -> None:
        if not self.embedded:
            self._client._server._session.close()  # Chroma's own close leaves the sockets open.
        self._client.close()


class Collection:
    def __init__(self, client: Client, collection: Any) -> None:
        self.client = client
        self.raw = collection

    def apply(self, deleted: list[str], added: list[Entry]) -> None:
        for ids in self._batches(deleted):
            self.client.call(self.raw.delete, ids=ids)
        for entries in self._batches(added):
            ids, vectors, metadatas = map(list, zip(*entries, strict=True))
            embeddings = np.array(vectors)
            self.client.call(self.raw.add, ids=ids, embeddings=embeddings, metadatas=metadatas)

    def nearest(self, vector: Floats, count: int, where: Json | None) -> list[str]:
        answer = self.client.call(
            self.raw.query, query_embeddings=[vector], n_results=count, where=where, include=[]
        )
        return list(answer["ids"][0])

    def count(self) -> int:
        return int(self.client.call(self.raw.count))

    def ids(self) -> list[str]:
        ids: list[str] = []
        get = partial(self.client.call, self.raw.get, limit=self.client.batch, include=[])
        while page := get(offset=len(ids))["ids"]:
            ids += page
        return ids

    def entries(self, ids: list[str]) -> list[Entry]:
        """Those of these records that exist."""
        entries: list[Entry] = []
        for batch in self._batches(ids):
            found = self.client.call(self.raw.get, ids=batch, include=["embeddings", "metadatas"])
            entries += map(Entry, found["ids"], found["embeddings"], found["metadatas"])
        return entries

    def _batches(self, items: list[Any]) -> Iterator[list[Any]]:
        size = self.client.batch
        return (items[start : start + size] for start in range(0, len(items), size))


def server_options(url: str) -> Json:
    """`HttpClient` arguments for http[s]://[user:password@]host[:port][?tenant=&database=]."""
    with suppress(ValueError):  # Its message could quote a piece of the password.
        parts = urlsplit(url)
        options: Json = dict(parse_qsl(parts.query))
        port = parts.port or (443 if parts.scheme == "https" else 80)
        if (
            parts.scheme in ("http", "https")
            and parts.hostname
            and options.keys() <= {"tenant", "database"}
            and not (parts.path.strip("/") or parts.fragment or "@" in parts.query)
        ):
            if parts.username or parts.password:
                login = unquote(f"{parts.username}:{parts.password or ''}").encode()
                options["headers"] = {"Authorization": f"Basic {b64encode(login).decode()}"}
            host = f"[{parts.hostname}]" if ":" in parts.hostname else parts.hostname
            return {"host": f"{parts.scheme}://{host}:{port}", **options}
    raise StorageError(
        "'chroma' must be a synchronous Chroma client, or a URL such as http://host:8000, "
        "which may end in ?tenant=...&database=..."
    )


@retry(
    stop=stop_after_attempt(2),
    wait=wait_fixed(0.05),
    retry=retry_if_not_exception_type((TimeoutError, KeyboardInterrupt, SystemExit)),
    reraise=True,
)
def _with_retry(function: Callable[[], Any], seconds: float) -> Any:
    return within(seconds, function)


def within(seconds: float, function: Callable[[], Any]) -> Any:
    """Raise TimeoutError after `seconds`. Chroma's clients would wait for ever."""
    outcome: Future[Any] = Future()

    def run() -> None:
        try:
            outcome.set_result(function())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name="semantic-retriever-chroma", daemon=True).start()
    return outcome.result(seconds)


def _kind(error: BaseException) -> str:
    """Chroma's constructor turns each failure, a refused connection too, into a ValueError."""
    return type((type(error) is ValueError and error.__context__) or error).__name__
