"""A folder's collections as the application reaches them: through the worker process."""

import json
import os
import subprocess
import sys
import threading
import time
from contextlib import suppress
from functools import partial
from multiprocessing import AuthenticationError
from multiprocessing.connection import Client as connect
from pathlib import Path
from typing import Any

from semantic_retriever.chroma import client
from semantic_retriever.chroma.client import ChromaUnavailable, within
from semantic_retriever.chroma.collections import PREFIX, Method
from semantic_retriever.chroma.embedded import ADDRESS_FILE, DIRECTORIES, LOCK_FILE, Directories
from semantic_retriever.documents import Json
from semantic_retriever.errors import StorageError
from semantic_retriever.forks import ForkAware, abandon
from semantic_retriever.locks import WAIT_SECONDS, with_file_lock
from semantic_retriever.schema.catalog import new_token

_START_SECONDS = 30
_LEAVE_SECONDS = 10
#: These only look at files, so no worker is started for them.
_WITHOUT_CHROMA = ("inventory", "drop", "distrust")
_NOT_NOW = object()


class FolderCollections(ForkAware):
    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._folder = folder
        self._store = ""
        self._worker: subprocess.Popen[bytes] | None = None
        self._starting = threading.Lock()
        self._closed = False

    def after_fork(self) -> None:
        if self._worker and self._worker.stdin:
            self._worker.stdin.close()  # Or the worker would not notice its parent's end.
            abandon(self._worker)
        self._worker, self._starting = None, threading.Lock()

    def store(self) -> str:
        """With PostgreSQL several machines have a folder each, so each has a name of its own."""
        file = self._folder / "chroma.id"
        if not self._store:
            with suppress(FileExistsError), file.open("x") as new:
                new.write(new_token())
            self._store = file.read_text(errors="replace")[:32]
        return f"folder-{self._store}"

    def names(self) -> list[str]:
        return [path.name for path in (self._folder / DIRECTORIES).glob(f"{PREFIX}*")]

    def inventory(self) -> dict[str, int | None]:
        found: dict[str, int | None] = self._ask("inventory") if self.names() else {}
        return found

    def create(self, name: str, hnsw: Json) -> None:
        self._ask("create", name, hnsw)

    def call(self, name: str, method: Method, *arguments: Any) -> Any:
        seconds = client.TIMEOUT_SECONDS if method == "nearest" else WAIT_SECONDS
        return self._ask("call", name, method, *arguments, seconds=seconds)

    def drop(self, name: str) -> None:
        self._ask("drop", name)

    def distrust(self, name: str) -> None:
        self._ask("distrust", name)

    def is_ready(self) -> bool:
        """If no worker runs, one is started for later calls."""
        if self._address():
            return True
        self._start()
        return False

    def close(self) -> None:
        """Our worker finishes its call and leaves. Other processes start their own if need be."""
        with self._starting:
            self._closed = True
            self._stop(_LEAVE_SECONDS)

    def _ask(self, method: str, *arguments: Any, seconds: float = WAIT_SECONDS) -> Any:
        deadline, started = time.monotonic() + min(seconds, _START_SECONDS), None
        while not self._closed and time.monotonic() < deadline:
            if (answer := self._send(method, arguments, seconds)) is not _NOT_NOW:
                return answer
            if method in _WITHOUT_CHROMA:
                here = getattr(Directories(self._folder / DIRECTORIES), method)
                with suppress(StorageError):
                    return self._if_no_worker(partial(here, *arguments))
            elif started is None:
                started = self._start()
            elif started.poll() is not None and self._no_worker():
                raise ChromaUnavailable(f"Chroma's worker ended with status {started.returncode}.")
            time.sleep(0.02)
        raise ChromaUnavailable("Chroma's worker cannot be reached.")

    def _send(self, method: str, arguments: tuple[Any, ...], seconds: float) -> Any:
        if not (address := self._address()):
            return _NOT_NOW

        def exchange() -> Any:
            with connect(address[0], authkey=address[1].encode()) as channel:
                channel.send((method, arguments))
                return channel.recv()

        try:
            result, failure = within(seconds, exchange)
        except TimeoutError:
            if seconds >= WAIT_SECONDS:
                self._stop(0)
            raise ChromaUnavailable(f"Chroma's worker gave no answer in {seconds:g} s.") from None
        except (OSError, EOFError, AuthenticationError):  # It has left, or has been killed.
            return _NOT_NOW
        if failure is not None:
            raise ChromaUnavailable(f"{failure}.")
        return result

    def _address(self) -> tuple[str, str] | None:
        with suppress(OSError, ValueError, TypeError):
            folder, address, key = json.loads((self._folder / ADDRESS_FILE).read_bytes())
            if folder == str(self._folder):  # A copy of the folder has the original's address.
                return address, key
        return None

    def _start(self) -> "subprocess.Popen[bytes] | None":
        with self._starting:
            if self._worker and self._worker.poll() is None:
                return self._worker
            if self._closed or not self._no_worker():
                return None
            self._stop(0)
            try:
                self._worker = subprocess.Popen(
                    [sys.executable, "-Pm", "semantic_retriever.chroma.worker", self._folder],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    env=os.environ
                    | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
                    start_new_session=True,  # A Ctrl-C in the terminal must not cut a write short.
                )
            except (OSError, TypeError) as error:
                raise ChromaUnavailable(f"Chroma's worker cannot be started: {error}.") from error
            return self._worker

    def _stop(self, seconds: float) -> None:
        worker, self._worker = self._worker, None
        if worker and worker.stdin:
            worker.stdin.close()
            try:
                worker.wait(seconds)
            except subprocess.TimeoutExpired:
                worker.kill()
                worker.wait()

    def _no_worker(self) -> bool:
        with suppress(StorageError):
            return bool(self._if_no_worker(lambda: True))
        return False

    def _if_no_worker(self, work: Any) -> Any:
        return with_file_lock(self._folder / LOCK_FILE, work, wait=0)
