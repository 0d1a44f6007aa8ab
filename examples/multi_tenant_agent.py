"""One agent serves two tenants, and its model cannot cross between them. It needs no API key.

It needs the `langchain` package. `NosyModel` stands where a chat model would.
"""

from dataclasses import dataclass

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult

from langchain_semantic_retriever import SemanticFieldStore
from semantic_retriever import SemanticIndex

ARTICLES = [
    {"_id": "refunds", "tenant_id": "acme", "text": "Acme refunds within 30 days."},
    {"_id": "refunds", "tenant_id": "globex", "text": "Globex refunds within 7 days."},
    {
        "_id": "approvals",
        "tenant_id": "acme",
        "text": "Refunds above 500 dollars need a second approval.",
        "allowed_roles": ["finance"],
    },
]


@dataclass
class User:
    """What your server knows once it has authenticated a request."""

    tenant: str
    roles: tuple[str, ...] = ()


class NosyModel(BaseChatModel):
    """Asks for Globex's documents, then searches properly, then stops."""

    @property
    def _llm_type(self):
        return "nosy"

    def bind_tools(self, tools, **kwargs):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **kwargs):
        script = [{"query": "refunds", "tenant_id": "globex"}, {"query": "Globex refunds"}]
        turn = sum(isinstance(message, ToolMessage) for message in messages)
        reply = AIMessage("Done.")
        if turn < len(script):
            call = {"name": "search_help", "args": script[turn], "id": str(turn)}
            reply = AIMessage("", tool_calls=[call])
        return ChatResult(generations=[ChatGeneration(message=reply)])


def main() -> None:
    with SemanticIndex() as index:
        index.upsert(ARTICLES)
        store = SemanticFieldStore(lambda user: index.scope(user.tenant, user.roles))
        tool = store.as_tool(name="search_help", description="Search the help articles.")
        agent = create_agent(NosyModel(), [tool], context_schema=User)

        for user in (User("acme"), User("acme", ("finance",)), User("globex")):
            state = agent.invoke({"messages": [("user", "How do refunds work?")]}, context=user)
            print(f"\n{user}")
            for message in state["messages"]:
                if isinstance(message, ToolMessage):
                    print(message.content)
                    assert all(d.metadata["tenant_id"] == user.tenant for d in message.artifact)


if __name__ == "__main__":
    main()
