"""`close()` at any point of any call."""

import gc
import signal
import sys
import threading
from contextlib import suppress
from itertools import count

import pytest

from semantic_retriever import StorageError
from tests.production.notes import notes, open_in_child, receive

CALLS = {
    "upsert": lambda index: index.upsert(notes(range(300))),
    "search": lambda index: index.scope("acme").search("note1", plan="exact"),
    "drop_tenant": lambda index: index.drop_tenant("globex"),
}


def finish_closing():
    for thread in threading.enumerate():
        if thread.name == "semantic-retriever-close":
            thread.join()


def close_in_each_function(pipe, folder, call):
    """A handler closes the index as the call first enters one of the functions that take locks."""
    for moment in count():
        index, seen = open_in_child(folder / str(moment)), set()
        index.upsert(notes(range(40)))
        signal.signal(signal.SIGTERM, lambda *_, index=index: index.close())

        def trace(frame, *_, moment=moment, seen=seen):
            name = frame.f_globals["__name__"]
            if name.endswith(("locks", "cache", "follower", "format")):
                seen.add(frame.f_code)
                if len(seen) > moment:
                    sys.settrace(None)
                    signal.raise_signal(signal.SIGTERM)

        with suppress(StorageError):
            sys.settrace(trace)
            CALLS[call](index)
        sys.settrace(None)
        if len(seen) <= moment:
            return pipe.send(moment)
        with pytest.raises(StorageError, match="closed"):
            index.tenants()
        finish_closing()
        with open_in_child(folder / str(moment)) as reopened:
            assert reopened.scope("acme").count() in (40, 300)


@pytest.mark.parametrize("call", CALLS)
def test_a_signal_handler_may_close_the_index(spawn, tmp_path, call):
    assert receive(spawn(close_in_each_function, tmp_path, call)[1]) > 0


def collect_under_a_lock(pipe, path):
    gc.disable()
    forgotten = open_in_child(path)
    forgotten.upsert(notes(range(40)))
    forgotten.cycle = forgotten
    del forgotten

    def trace(frame, *_):
        if frame.f_globals.get("__name__", "").endswith("segments.format"):
            sys.settrace(None)
            gc.collect()

    with open_in_child(path) as index:
        sys.settrace(trace)
        index.upsert(notes(range(300)))
        finish_closing()
        pipe.send((sys.gettrace(), index.scope("acme").count()))


def test_the_collector_may_close_a_handle_while_another_one_writes(spawn, tmp_path):
    assert receive(spawn(collect_under_a_lock, tmp_path)[1]) == (None, 300)
