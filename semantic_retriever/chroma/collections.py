"""A Chroma's collections by name, and those of a server."""

from collections.abc import Callable
from inspect import iscoroutinefunction
from typing import Any, Literal, Protocol

from semantic_retriever.chroma.client import ChromaUnavailable, Client, Collection, server_options
from semantic_retriever.documents import Json
from semantic_retriever.forks import ForkAware, abandon

PREFIX = "semantic-retriever-"
#: The methods of `Collection` that can be asked for by name.
Method = Literal["apply", "nearest", "count", "ids", "entries"]


class Collections(Protocol):
    def store(self) -> str:
        """The name under which the ledger records what lies here."""

    def inventory(self) -> dict[str, int | None]:
        """Each collection, with how many records it has added and removed, if that is known.

        One that is damaged is removed first.
        """

    def create(self, name: str, hnsw: Json) -> None: ...

    def call(self, name: str, method: Method, *arguments: Any) -> Any: ...

    def drop(self, name: str) -> None: ...

    def distrust(self, name: str) -> None:
        """Have the next `repair` replace a collection."""

    def is_ready(self) -> bool:
        """Whether a call would be answered without starting anything first."""

    def close(self) -> None: ...


class ServerCollections(ForkAware):
    """`chroma` is a URL, or a client that the caller made. Several indexes can share a server."""

    def __init__(self, chroma: Any) -> None:
        super().__init__()
        create = getattr(chroma, "get_or_create_collection", None)
        if create is None or iscoroutinefunction(create):
            server_options(chroma if isinstance(chroma, str) else "")
        self._chroma = chroma
        self._client: Client | None = None
        self._open: dict[str, Collection] = {}

    def after_fork(self) -> None:
        abandon((self._chroma, self._client))
        self._client, self._open = None, {}
        if not isinstance(self._chroma, str):  # Its sockets, or its threads, are the parent's.
            self._chroma = None

    def store(self) -> str:
        return "server"

    def inventory(self) -> dict[str, int | None]:
        self._open = {}
        return dict.fromkeys(name for name in self._use(Client.names) if name.startswith(PREFIX))

    def create(self, name: str, hnsw: Json) -> None:
        self._use(lambda client: client.create(name, hnsw))

    def call(self, name: str, method: Method, *arguments: Any) -> Any:
        def call(client: Client) -> Any:
            collection = self._open[name] = self._open.get(name) or client.collection(name)
            return getattr(collection, method)(*arguments)

        return self._use(call)

    def drop(self, name: str) -> None:
        self._use(lambda client: client.drop(name))

    def distrust(self, name: str) -> None:
        """Nothing vouches for a server's collections, so `repair` replaces them all."""

    def is_ready(self) -> bool:
        return self._chroma is not None

    def close(self) -> None:
        client, self._client, self._open = self._client, None, {}
        if client and isinstance(self._chroma, str):
            client.close()

    def _use(self, work: Callable[[Client], Any]) -> Any:
        if self._chroma is None:
            raise ChromaUnavailable("A Chroma client cannot be used after a fork. Pass its URL.")
        if (client := self._client) is None:
            by_url = isinstance(self._chroma, str)
            client = self._client = (Client.at_url if by_url else Client.around)(self._chroma)
        return work(client)
