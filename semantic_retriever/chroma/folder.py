"""A folder's collections as the application reaches them: through the worker process."""

import json
import os
import subprocess
import sys
import threading
import time
from contextlib import suppress
from functools import cached_property, partial
from multiprocessing import AuthenticationError
from multiprocessing.connection import Client as connect
from pathlib import Path
from typing import Any

from semantic_retriever.chroma import calls, seals
from semantic_retriever.chroma.client import PREFIX, ChromaUnavailable, Method
from semantic_retriever.errors import StorageError
from semantic_retriever.forks import ForkAware, abandon
from semantic_retriever.locks import WAIT_SECONDS, with_file_lock
from semantic_retriever.schema.catalog import new_token

LOCK_FILE, ADDRESS_FILE, DIRECTORIES = "chroma.lock", "chroma.address", "chroma"
#: It is there while the worker adds or loads, when a search would have to wait.
BUSY_FILE = "chroma.busy"

_START_SECONDS = 30
_LEAVE_SECONDS = 10
#: Each connection that is kept costs the worker a thread and a descriptor.
_MOST_CHANNELS = 4


class Folder(ForkAware):
    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._folder = folder
        self._worker: subprocess.Popen[bytes] | None = None
        self._starting = threading.Lock()
        self._closed = False
        #: The connections to the worker that no call is using.
        self._channels: list[Any] = []

    def after_fork(self) -> None:
        if self._worker and self._worker.stdin:
            self._worker.stdin.close()  # Or the worker would not notice its parent's end.
            abandon(self._worker)
        self._worker, self._starting, self._channels = None, threading.Lock(), []

    @cached_property
    def name(self) -> str:
        """With PostgreSQL several machines have a folder each, so each has a name of its own."""
        file = self._folder / "chroma.id"
        with suppress(FileExistsError), file.open("x") as new:
            new.write(new_token())
        return f"folder-{file.read_text(errors='replace')[:32]}"

    def collections(self) -> list[str]:
        return [path.name for path in (self._folder / DIRECTORIES).glob(f"{PREFIX}*")]

    def ask(self, method: Method, *arguments: Any) -> Any:
        if method == "inventory" and not self.collections():
            return {}
        deadline, started = time.monotonic() + _START_SECONDS, None
        while not self._closed and time.monotonic() < deadline:
            if answer := self._send(method, arguments):
                result, failure = answer
                if failure is not None:
                    raise ChromaUnavailable(f"{failure}.")
                return result
            if on_files := seals.METHODS.get(method):
                work = partial(on_files, self._folder / DIRECTORIES, lambda _: None, *arguments)
                with suppress(StorageError):
                    return with_file_lock(self._folder / LOCK_FILE, work, wait=0)
            elif started is None:
                started = self._start()
            elif started.poll() is not None and self._no_worker():
                raise ChromaUnavailable(f"Chroma's worker ended with status {started.returncode}.")
            time.sleep(0.02)
        raise ChromaUnavailable("Chroma's worker cannot be reached.")

    def is_ready(self) -> bool:
        return (self._folder / ADDRESS_FILE).exists() and not (self._folder / BUSY_FILE).exists()

    def close(self) -> None:
        """Our worker finishes its call and leaves. Other processes start their own if need be."""
        with self._starting:
            self._closed, self._channels = True, []
            self._stop(_LEAVE_SECONDS)

    def _send(self, method: str, arguments: tuple[Any, ...]) -> Any:
        """The worker's answer, or None if no worker is there."""

        def exchange() -> Any:
            try:
                channel = self._channels.pop()
            except IndexError:
                folder, address, key = json.loads((self._folder / ADDRESS_FILE).read_bytes())
                if folder != str(self._folder):  # A copy of the folder has the original's address.
                    return None
                channel = connect(address, authkey=key.encode())
            channel.send((method, arguments))
            answer = channel.recv()
            if len(self._channels) < _MOST_CHANNELS:
                self._channels.append(channel)
            return answer

        try:
            return calls.start(exchange).result(WAIT_SECONDS)
        except TimeoutError:
            self._stop(0)
            raise ChromaUnavailable(
                f"Chroma's worker gave no answer in {WAIT_SECONDS} s."
            ) from None
        except (OSError, EOFError, AuthenticationError, ValueError, TypeError):
            self._channels = []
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
            return with_file_lock(self._folder / LOCK_FILE, lambda: True, wait=0)
        return False
