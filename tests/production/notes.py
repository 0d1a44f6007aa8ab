"""The documents of these tests, and what is asked of an index that holds them."""

from contextlib import suppress

from semantic_retriever import SemanticIndex, StorageError
from tests.fakes import MAPPING, WordEncoder


def notes(numbers, tenant="acme", **metadata):
    return [{"_id": str(n), "tenant_id": tenant, "text": f"note{n}", **metadata} for n in numbers]


def open_in_child(path=None, **options):
    return SemanticIndex(path, MAPPING, models={"words": WordEncoder()}, **options)


def best(index, number, plan="chroma"):
    """The id of the best hit for a note's text, and the plan that really ran."""
    if plan == "chroma":
        with suppress(StorageError):
            index.optimize()
    answer = index.scope("acme").explain(f"note{number}", 1, mode="semantic", plan=plan)
    return answer.hits[0].id, answer.plans["text"]


def assert_sound(index, documents):
    report = index.check()
    assert (report.problems, report.chroma_compared, report.documents) == ((), True, documents)


def receive(pipe):
    assert pipe.poll(90), "the other process hangs"
    return pipe.recv()
