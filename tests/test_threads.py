"""Taking turns at searching, and sharing a scan."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from semantic_retriever.threads import Helpers, Turns


def test_work_that_takes_long_holds_nobody_else_up():
    turns, started, released = Turns(), threading.Event(), threading.Event()

    def slow():
        started.set()
        return released.wait(30)

    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(turns.run, slow)
        started.wait(30)
        assert turns.run(lambda: turns.run(lambda: "nested")) == "nested"
        released.set()
        assert waiting.result()


@pytest.mark.parametrize("size", [0, 1, 7, 1001])
@pytest.mark.parametrize("exiting", [False, True])
def test_each_job_is_done_once(size, exiting):
    helpers, done = Helpers(), []
    if exiting:
        helpers._pool.shutdown()
    helpers.share(done.append, range(size), 3)
    assert sorted(done) == list(range(size))
    with pytest.raises(ZeroDivisionError):
        helpers.share(lambda job: 1 / (job - size), range(size + 1), 3)


def test_work_that_was_queued_although_no_thread_started_is_waited_for(monkeypatch):
    helpers, started, done = Helpers(), threading.Event(), []
    submit = helpers._pool.submit

    def queue_and_fail(*arguments):
        submit(*arguments)
        started.wait(30)
        raise RuntimeError("can't start new thread")

    def work(job):
        if not job:
            started.set()
            time.sleep(0.1)
        done.append(job)

    monkeypatch.setattr(helpers._pool, "submit", queue_and_fail)
    helpers.share(work, range(2), 2)
    assert sorted(done) == [0, 1]
