"""A Chroma server's collections. Several indexes can share a server."""

from inspect import iscoroutinefunction
from typing import Any

from semantic_retriever.chroma.client import ChromaUnavailable, Client, Method, server_options
from semantic_retriever.forks import ForkAware, abandon


class Server(ForkAware):
    """`chroma` is a URL, or a client that the caller made."""

    #: The name under which the ledger records what lies here. An index has at most one server.
    name = "server"

    def __init__(self, chroma: Any) -> None:
        super().__init__()
        create = getattr(chroma, "get_or_create_collection", None)
        if create is None or iscoroutinefunction(create):
            server_options(chroma if isinstance(chroma, str) else "")
        self._chroma = chroma
        self._client: Client | None = None

    def after_fork(self) -> None:
        abandon((self._chroma, self._client))
        self._client = None
        if not isinstance(self._chroma, str):  # Its sockets, or its threads, are the parent's.
            self._chroma = None

    def ask(self, method: Method, *arguments: Any) -> Any:
        if self._chroma is None:
            raise ChromaUnavailable("A Chroma client cannot be used after a fork. Pass its URL.")
        client = self._client = self._client or Client(self._chroma)
        return getattr(client, method)(*arguments)

    def is_ready(self) -> bool:
        return self._client is not None

    def close(self) -> None:
        client, self._client = self._client, None
        if client and isinstance(self._chroma, str):
            client.close()
