"""The process that runs a folder's embedded Chroma: `python -m` this module, with the folder.

Chroma keeps the GIL for a whole write, hangs after a fork, and can crash on damaged files, so it
stays out of the application. The worker leaves when it is idle, or when its input is closed.
"""

import json
import os
import secrets
import signal
import sys
import threading
import time
from collections import OrderedDict
from contextlib import suppress
from multiprocessing import AuthenticationError
from multiprocessing.connection import Connection, Listener
from pathlib import Path
from typing import Any, NoReturn

from semantic_retriever.chroma import seals
from semantic_retriever.chroma.client import ChromaUnavailable, Client, Method
from semantic_retriever.chroma.folder import ADDRESS_FILE, BUSY_FILE, DIRECTORIES, LOCK_FILE
from semantic_retriever.errors import StorageError
from semantic_retriever.locks import with_file_lock

_IDLE_SECONDS = 60
#: An open collection takes about 12 descriptors, and half of the limit is left for other uses.
_MOST_OPEN = min(32, os.sysconf("SC_OPEN_MAX") // 24) if hasattr(os, "sysconf") else 32


class Worker:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._open: OrderedDict[str, Client] = OrderedDict()
        self._busy, self._adding = threading.Lock(), False
        self._last_call = time.monotonic()
        self._leaving = threading.Event()

    def run(self) -> NoReturn:
        signal.signal(signal.SIGTERM, lambda *_: self._leaving.set())
        for task in (self._serve, self._await_parent):
            threading.Thread(target=task, daemon=True).start()
        while not self._leaving.wait(1):
            if not self._busy.locked() and time.monotonic() > self._last_call + _IDLE_SECONDS:
                self._leaving.set()
        # Loading a large graph takes seconds and can be cut short, but adding has to be finished.
        while not self._busy.acquire(timeout=1) and self._adding:
            pass
        with suppress(OSError):
            (self._folder / ADDRESS_FILE).unlink()
        os._exit(0)  # The other threads are blocked in calls that cannot be interrupted.

    def _await_parent(self) -> None:
        os.read(sys.stdin.fileno(), 1)
        self._leaving.set()

    def _serve(self) -> None:
        """The channel is no TCP port, and only who can read the address file has its key."""
        try:
            import chromadb  # noqa: F401

            key, file = secrets.token_hex(32), self._folder / ADDRESS_FILE
            # On Linux a name that starts with NUL leaves no file behind, even after a kill.
            name = (
                f"\0semantic-retriever-{secrets.token_hex(16)}" if sys.platform == "linux" else None
            )
            listener = Listener(name, backlog=128, authkey=key.encode())
            with self._busy:
                file.unlink(missing_ok=True)
                file.touch(0o600)
                file.write_text(json.dumps([str(self._folder), name or listener.address, key]))
            while True:
                with suppress(OSError, EOFError, AuthenticationError):
                    channel = listener.accept()
                    threading.Thread(target=self._converse, args=[channel], daemon=True).start()
        finally:
            self._leaving.set()

    def _converse(self, channel: Connection) -> None:
        """An answer is a result and the message of an error. Searches run beside other calls."""
        with suppress(OSError, EOFError), channel:
            while True:
                method, arguments = channel.recv()
                self._last_call = time.monotonic()
                if method == "nearest":
                    with suppress(KeyError, ChromaUnavailable):
                        self._open.move_to_end(arguments[0])
                        channel.send((self._open[arguments[0]].nearest(*arguments), None))
                        continue
                with self._busy:  # So the worker does not leave before it has answered.
                    channel.send(self._answer(method, arguments))

    def _answer(self, method: Method, arguments: tuple[Any, ...]) -> tuple[object, str | None]:
        try:
            self._adding = method == "add"
            (self._folder / BUSY_FILE).touch()
            if on_files := seals.METHODS.get(method):
                return on_files(self._folder / DIRECTORIES, self._close, *arguments), None
            return self._call(method, *arguments), None
        except Exception as error:
            return None, f"{error}".rstrip(".")
        finally:
            (self._folder / BUSY_FILE).unlink(missing_ok=True)
            self._last_call = time.monotonic()

    def _call(self, method: Method, name: str, *arguments: Any) -> Any:
        directory = self._folder / DIRECTORIES / name
        try:
            count = 0 if method == "create" else seals.loosen(directory)
            client = self._open[name] = self._open.get(name) or Client(directory)
            self._open.move_to_end(name)
            result = getattr(client, method)(name, *arguments)
            seals.seal(directory, count + (result if method == "add" else 0))
        except BaseException:
            self._close(name)
            (directory / seals.SEAL).unlink(missing_ok=True)
            raise
        if len(self._open) > _MOST_OPEN:
            self._close(next(iter(self._open)))
        return result

    def _close(self, name: str) -> None:
        if client := self._open.pop(name, None):
            client.close()


if __name__ == "__main__":
    if hasattr(os, "nice"):
        os.nice(5)
    with suppress(StorageError):  # Another worker has the folder.
        with_file_lock(Path(sys.argv[1], LOCK_FILE), Worker(Path(sys.argv[1])).run, wait=0.2)
