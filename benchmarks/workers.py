"""Child processes, a stand-in model and ways to do harm, for the fault and soak runs."""

import multiprocessing
import os
import zlib
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

# Children are forked from a process that has done the slow imports and has never run Chroma.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["chromadb", "psycopg", "semantic_retriever"])


class HashEncoder:
    """Each text has a random vector of its own, so a vector shows which text it was made from."""

    def embed_query(self, text):
        return np.random.default_rng(zlib.crc32(text.encode())).standard_normal(128, np.float32)

    def embed_documents(self, texts):
        return [self.embed_query(text) for text in texts]


def chroma_workers(folder):
    """The running Chroma workers of the index in a folder."""
    wanted = ["semantic_retriever.chroma.worker", str(Path(folder).resolve())]
    processes = psutil.process_iter(["cmdline"])
    return [process for process in processes if (process.info["cmdline"] or [])[-2:] == wanted]


def kill_chroma_workers(folder):
    """Returns how many there were."""
    for worker in (workers := chroma_workers(folder)):
        with suppress(psutil.NoSuchProcess):
            worker.kill()
    return len(workers)


def harm_a_segment(folder, draw):
    """Delete a segment file, or put a short or overwritten copy in its place, if there is one."""
    with suppress(FileNotFoundError, IndexError):
        file = draw.choice(sorted(Path(folder).glob("segments/*/*.segment")))
        whole = file.read_bytes()
        at = draw.randrange(len(whole) + 1)
        if harmed := draw.choice([None, whole[:at], whole[:at] + bytes(64) + whole[at + 64 :]]):
            (copy := Path(folder, "harmed")).write_bytes(harmed)
            os.replace(copy, file)
        else:
            file.unlink()
        return 1
    return 0
