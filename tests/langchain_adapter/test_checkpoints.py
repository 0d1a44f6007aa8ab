import subprocess
import sys
from typing import TypedDict

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.graph import START, StateGraph

RESUMING = """
import sys
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from semantic_retriever import SemanticIndex
SemanticIndex(mapping={"properties": {"text": {"type": "text"}}})
print(JsonPlusSerializer().loads_typed(("msgpack", sys.stdin.buffer.read())))
"""


class State(TypedDict):
    hits: list


def test_a_hit_survives_a_checkpoint_with_no_warning_in_any_process(index, caplog):
    scope = index.scope("acme")
    scope.upsert([{"_id": "a", "text": "# Fox\nred", "tags": ["x"]}])
    hits, config = scope.search("red"), {"configurable": {"thread_id": "1"}}
    builder = StateGraph(State).add_node("search", lambda _: {"hits": hits})
    graph = builder.add_edge(START, "search").compile(InMemorySaver())
    graph.invoke({"hits": []}, config)
    assert graph.get_state(config).values["hits"] == hits
    assert hits[0].headings == ("Fox",) and not caplog.records

    _, saved = JsonPlusSerializer().dumps_typed(hits)
    done = subprocess.run([sys.executable, "-c", RESUMING], input=saved, capture_output=True)
    assert (done.stdout.decode().strip(), done.stderr) == (repr(hits), b"")
