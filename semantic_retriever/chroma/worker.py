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
from contextlib import suppress
from multiprocessing import AuthenticationError
from multiprocessing.connection import Listener
from pathlib import Path
from typing import NoReturn

from semantic_retriever.chroma.embedded import ADDRESS_FILE, DIRECTORIES, LOCK_FILE, Directories
from semantic_retriever.errors import StorageError
from semantic_retriever.locks import with_file_lock

_IDLE_SECONDS = 60


class Worker:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._directories = Directories(folder / DIRECTORIES)
        self._busy = threading.Lock()
        self._last_call = time.monotonic()
        self._leaving = threading.Event()

    def run(self) -> NoReturn:
        signal.signal(signal.SIGTERM, lambda *_: self._leaving.set())
        for task in (self._serve, self._await_parent):
            threading.Thread(target=task, daemon=True).start()
        while not self._leaving.wait(1):
            if not self._busy.locked() and time.monotonic() > self._last_call + _IDLE_SECONDS:
                self._leaving.set()
        with self._busy:
            self._directories.close()
            (self._folder / ADDRESS_FILE).unlink(missing_ok=True)
            os._exit(0)  # The other threads are blocked in calls that cannot be interrupted.

    def _await_parent(self) -> None:
        os.read(sys.stdin.fileno(), 1)
        self._leaving.set()

    def _serve(self) -> None:
        try:
            import chromadb  # noqa: F401

            listener = self._listen()
            while True:
                with (
                    suppress(OSError, EOFError, AuthenticationError),
                    listener.accept() as channel,
                ):
                    method, arguments = channel.recv()
                    channel.send(self._answer(method, arguments))
        finally:
            self._leaving.set()

    def _listen(self) -> Listener:
        """The channel is no TCP port, and only who can read the address file has its key."""
        key = secrets.token_hex(32)
        # On Linux a name that starts with NUL leaves no file behind, even after a kill.
        name = f"\0semantic-retriever-{secrets.token_hex(16)}" if sys.platform == "linux" else None
        listener = Listener(name, backlog=128, authkey=key.encode())
        file = self._folder / ADDRESS_FILE
        with self._busy:
            file.unlink(missing_ok=True)
            file.touch(0o600)
            file.write_text(json.dumps([str(self._folder), name or listener.address, key]))
        return listener

    def _answer(self, method: str, arguments: tuple[object, ...]) -> tuple[object, str | None]:
        """The result, or the message of the error."""
        with self._busy:
            try:
                return getattr(self._directories, method)(*arguments), None
            except Exception as error:
                return None, f"{error}".rstrip(".")
            finally:
                self._last_call = time.monotonic()


def main(folder: Path) -> None:
    if hasattr(os, "nice"):
        os.nice(5)
    with suppress(StorageError):  # Another worker has the folder.
        with_file_lock(folder / LOCK_FILE, Worker(folder).run, wait=0.2)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
