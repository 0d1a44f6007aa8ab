import tempfile
from pathlib import Path

import pytest

from benchmarks.workers import PROCESSES
from semantic_retriever.chroma import follower
from tests.servers import ChromaServer


@pytest.fixture
def spawn():
    """Runs `function(pipe, *arguments)` in another process. Gives the process and our end."""
    children = []

    def spawn(function, *arguments):
        ours, theirs = PROCESSES.Pipe()
        children.append(PROCESSES.Process(target=function, args=(theirs, *arguments)))
        children[-1].start()
        theirs.close()
        return children[-1], ours

    yield spawn
    for child in children:
        child.kill()
        child.join()


@pytest.fixture
def own_chroma():
    """A Chroma server that the test may kill."""
    with ChromaServer() as server:
        yield server


@pytest.fixture
def no_pauses(monkeypatch):
    """Chroma is tried again straight after a failure."""
    monkeypatch.setattr(follower, "_LONGEST_PAUSE", 0)


@pytest.fixture
def open_folder():
    """A temporary folder that other users can reach, unlike pytest's."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        yield Path(folder)
