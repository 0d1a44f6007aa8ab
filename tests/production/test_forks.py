"""Each scenario runs in an interpreter of its own, whose forked children exit in the usual way."""

import os
import signal
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

PRELUDE = """
import os, sys, threading
from semantic_retriever import SemanticIndex, StorageError
from tests.production.notes import assert_sound, best, notes, open_in_child

path = sys.argv[1]

def in_fork(function, leave=sys.exit):
    if (pid := os.fork()) == 0:
        function()
        leave(0)
    assert os.waitpid(pid, 0)[1] == 0
"""


def run(scenario, *arguments):
    command = [sys.executable, "-c", PRELUDE + dedent(scenario), *map(str, arguments)]
    root = Path(__file__).parents[2]
    with subprocess.Popen(command, cwd=root, start_new_session=True) as process:
        try:
            assert process.wait(90) == 0
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            raise


def test_inherited_and_new_handles_work_and_leave_the_parent_alone(tmp_path):
    scenario = """
    index, temporary = open_in_child(path), open_in_child()
    index.upsert(notes(range(20)))

    index.optimize()

    def use(index, number):
        index.upsert(notes([number]))
        assert best(index, number) == (str(number), "chroma")

    in_fork(lambda: use(index, 20))
    in_fork(lambda: use(open_in_child(path), 21))
    in_fork(lambda: (use(temporary, 23), index.close(), temporary.close()))
    assert best(index, 21) == ("21", "chroma")
    assert_sound(index, 22)
    assert_sound(temporary, 1)
    """
    run(scenario, tmp_path)


def test_a_fork_is_safe_while_chroma_is_catching_up(tmp_path):
    scenario = """
    index = open_in_child(path)
    index.upsert(notes(range(3000)))
    index._engine.follower.notify(0)
    for number in range(40):
        in_fork(lambda: index.upsert(notes([3000 + number])), os._exit)
    assert_sound(index, 3040)
    """
    run(scenario, tmp_path)


def test_a_fork_during_another_threads_transaction_fails_clearly(tmp_path):
    scenario = """
    index = open_in_child(path)
    inside, done = threading.Event(), threading.Event()

    def linger():
        index._engine.ledger.write(lambda _: (inside.set(), done.wait()))

    def refused():
        try:
            index.upsert(notes([1]))
        except StorageError as error:
            assert "spawn" in str(error)
        else:
            sys.exit(1)

    threading.Thread(target=linger, daemon=True).start()
    inside.wait()
    in_fork(refused)
    done.set()
    index.upsert(notes([2]))
    assert_sound(index, 1)
    """
    run(scenario, tmp_path)


def test_a_child_makes_its_own_connections_to_servers(tmp_path, cluster):
    scenario = """
    index = open_in_child(database_url=sys.argv[2], chroma=sys.argv[3])
    index.upsert(notes(range(20)))

    def use():
        index.upsert(notes([20]))
        assert best(index, 20) == ("20", "chroma")

    in_fork(use)
    assert_sound(index, 21)
    """
    run(scenario, tmp_path, cluster["database_url"], cluster["chroma"])


def test_a_real_model_works_after_a_fork(tmp_path):
    scenario = """
    scope = SemanticIndex(path).scope()
    scope.upsert([{"_id": "cat", "text": "The cat sleeps on the sofa."}])

    def ask(question, answer):
        for _ in range(3):  # The query graph is compiled along the way.
            assert scope.search(question, mode="semantic")[0].id == answer

    def use():
        scope.upsert([{"_id": "tax", "text": "Tax returns are due in April."}])
        ask("fiscal deadline", "tax")

    ask("a resting kitten", "cat")
    in_fork(use)
    ask("fiscal deadline", "tax")
    """
    run(scenario, tmp_path)
