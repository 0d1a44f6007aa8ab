"""Every call to Chroma. Only this module imports `chromadb`."""

import re
import time
from base64 import b64encode
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal, NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit

import numpy as np

from semantic_retriever.chroma import calls
from semantic_retriever.documents import Floats, Ints, Json
from semantic_retriever.errors import StorageError, brief, needs_extra

PREFIX = "semantic-retriever-"
#: The methods of `Client` that a folder or a server can be asked for.
Method = Literal["inventory", "create", "add", "nearest", "count", "faults", "drop"]
#: Chroma Cloud's quota for the records of one write, and for the results of one read.
QUOTA = 300
TIMEOUT_SECONDS = 10.0
#: Each new try of a server that hangs holds up one caller for this long.
CONNECT_SECONDS = 3.0

_EMBEDDED_BATCH = 5400
#: A record's id is this, in hexadecimal: the tenant's key, the serial and the ordinal.
_ID = np.dtype([("tenant", ">i8"), ("serial", ">i8"), ("ordinal", ">u4")])
_HEX_ID = re.compile("[0-9a-f]{40}")


class ChromaUnavailable(StorageError):
    """A call failed. Of a server's failure only the kind is told: the rest may hold secrets."""


class Records(NamedTuple):
    """Passages of one tenant."""

    ids: list[str]
    vectors: Floats
    metadata: Json


def tenant_where(key: int) -> Json:
    """The metadata of a tenant's records, which is also the `where` that finds them."""
    return {"tenant": str(key)}


def records_of(key: int, vectors: Mapping[int, bytes], dimension: int) -> Records:
    ids = [
        f"{key:016x}{serial:016x}{ordinal:08x}"
        for serial, values in vectors.items()
        for ordinal in range(len(values) // (4 * dimension))
    ]
    matrix = np.frombuffer(b"".join(vectors.values()), "<f4").reshape(-1, dimension)
    return Records(ids, matrix, tenant_where(key))


def serials_of(key: int, ids: list[str]) -> Ints:
    """The distinct serials of a tenant's records. Someone may have added others."""
    parsed = np.frombuffer(bytes.fromhex("".join(filter(_HEX_ID.fullmatch, ids))), _ID)
    return np.unique(parsed[parsed["tenant"] == key]["serial"].astype(np.int64))


class Client:
    """Chroma in a folder, at a URL, or behind a client that the caller made."""

    def __init__(self, source: Any) -> None:
        self._embedded = isinstance(source, Path)
        self.batch = _EMBEDDED_BATCH if self._embedded else QUOTA
        self._name = "Embedded Chroma" if self._embedded else "Chroma"
        if isinstance(source, str):
            self._name = f"Chroma at {server_options(source)['host']}"
        self._handles: dict[str, Any] = {}
        self._client = self._call(_connector(source), CONNECT_SECONDS)

    def inventory(self) -> dict[str, None]:
        """The collections' names. Only a folder's seals also give their sizes."""
        self._handles, names = {}, list[str]()
        while True:
            listing = partial(self._client.list_collections, limit=100, offset=len(names))
            page = self._call(listing)
            names += [collection.name for collection in page]
            if len(page) < 100:
                return dict.fromkeys(names)

    def create(self, name: str, hnsw: Json) -> None:
        options = {"configuration": {"hnsw": hnsw}, "embedding_function": None}
        self._call(partial(self._client.get_or_create_collection, name, **options))

    def add(self, name: str, parts: list[Records]) -> int:
        ids = [record for part in parts for record in part.ids]
        vectors = np.concatenate([part.vectors for part in parts])
        metadatas = [part.metadata for part in parts for _ in part.ids]
        for start in range(0, len(ids), self.batch):
            at = slice(start, start + self.batch)
            self.on(name, "add", ids=ids[at], embeddings=vectors[at], metadatas=metadatas[at])
        return len(ids)

    def nearest(self, name: str, vector: Floats, count: int, where: Json | None) -> Any:
        question = {"query_embeddings": [vector], "n_results": count, "where": where}
        return self.on(name, "query", **question, include=[])["ids"][0]

    def count(self, name: str) -> int:
        return int(self.on(name, "count"))

    def faults(self, name: str, true: Records) -> dict[str, int]:
        """Chroma does not give vectors back bit for bit, so they only have to be close."""
        expected, wrong = dict(zip(true.ids, true.vectors, strict=True)), 0
        parts = ["embeddings", "metadatas"]
        for start in range(0, len(true.ids), self.batch):
            got = self.on(name, "get", ids=true.ids[start : start + self.batch], include=parts)
            for record, found, metadata in zip(got["ids"], *map(got.get, parts), strict=True):
                vector = expected.pop(record)
                close = np.linalg.norm(vector - found) <= np.linalg.norm(vector) / 1000
                wrong += not close or metadata != true.metadata
        return {"are missing": len(expected), "are wrong": wrong}

    def drop(self, name: str) -> None:
        # Chroma hands a dropped collection's lists on to other records, and format 2 stored lists.
        with suppress(ChromaUnavailable):  # A damaged one cannot be emptied, and still has to go.
            get = partial(self.on, name, "get", limit=QUOTA)
            while any("tags" in (metadata or {}) for metadata in get()["metadatas"]):
                self.on(name, "delete", ids=get()["ids"])
        self._call(partial(self._client.delete_collection, name))

    def on(self, name: str, method: str, **arguments: Any) -> Any:
        """Call a method of one of Chroma's collections."""
        if not (handle := self._handles.get(name)):
            opening = partial(self._client.get_collection, name, embedding_function=None)
            handle = self._handles[name] = self._call(opening)
        return self._call(partial(getattr(handle, method), **arguments))

    def close(self) -> None:
        if not self._embedded:
            self._client._server._session.close()  # Chroma's own close leaves the sockets open.
        self._client.close()

    def _call(self, function: Callable[[], Any], seconds: float = 0) -> Any:
        try:
            if self._embedded:
                return function()
            seconds = seconds or TIMEOUT_SECONDS
            if (answer := calls.start(function)).exception(
                seconds
            ):  # A timeout is not tried again.
                time.sleep(0.05)
                answer = calls.start(function)
            return answer.result(seconds)
        except BaseException as error:
            # A panic in Chroma's Rust arrives as a BaseException that cannot be imported.
            if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
                raise
            # Chroma's constructor turns each failure, a refused connection too, into a ValueError.
            kind = type((type(error) is ValueError and error.__context__) or error)
            cause = brief(str(error)) if self._embedded else kind.__name__
        # Raised out here, so that the original, which may hold secrets, is not chained to it.
        raise ChromaUnavailable(f"{self._name} failed with {cause}.")


def _connector(source: Any) -> Callable[[], Any]:
    """The imports come first, as they may take longer than connecting is allowed to."""
    import chromadb
    import httpx

    # Chroma takes whatever is not set here from the environment, and from a .env file.
    settings = partial(chromadb.Settings, anonymized_telemetry=False)

    def connect() -> Any:
        if isinstance(source, Path):
            embedded = settings(chroma_api_impl="chromadb.api.rust.RustBindingsAPI")
            return chromadb.PersistentClient(source, embedded)
        if not isinstance(source, str):
            source.heartbeat()
            return source
        remote = settings(chroma_server_host=None, chroma_server_http_port=None)
        client = chromadb.HttpClient(**server_options(source), settings=remote)
        # No setting does this. It frees the threads of calls that were given up on.
        client._server._session.timeout = httpx.Timeout(2 * TIMEOUT_SECONDS)
        return client

    return connect


def is_installed() -> bool:
    with suppress(ImportError):
        return find_spec("chromadb") is not None
    return False


def require_chromadb(what: str) -> None:
    if not is_installed():
        raise StorageError(needs_extra(what, "chroma"))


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
