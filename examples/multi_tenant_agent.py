"""One agent serves two tenants that share a help centre, and its model cannot cross between them.

It needs the `langchain` package and no API key. `NosyModel` stands where a chat model would.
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
    {"_id": "refunds", "tenant_id": "help-centre", "text": "Ask for a refund under My orders."},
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
    """Searches, then fetches the help centre's article and tries for Globex's, then stops."""

    @property
    def _llm_type(self):
        return "nosy"

    def bind_tools(self, tools, **kwargs):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **kwargs):
        script = [
            {"name": "search_help", "args": {"query": "refunds", "tenant_id": "globex"}},
            {"name": "search_help", "args": {"query": "Globex refunds"}},
            {"name": "fetch_document", "args": {"id": "refunds", "tenant": "help-centre"}},
            {"name": "fetch_document", "args": {"id": "refunds", "tenant": "globex"}},
        ]
        turn = sum(isinstance(message, ToolMessage) for message in messages)
        reply = AIMessage("Done.")
        if turn < len(script):
            reply = AIMessage("", tool_calls=[script[turn] | {"id": str(turn)}])
        return ChatResult(generations=[ChatGeneration(message=reply)])


def main() -> None:
    with SemanticIndex() as index:
        index.upsert(ARTICLES)
        store = SemanticFieldStore(
            lambda user: index.scope(user.tenant, user.roles, shared=["help-centre"])
        )
        tools = store.as_tools(name="search_help", description="Search the help articles.")
        agent = create_agent(NosyModel(), tools, context_schema=User)

        for user in (User("acme"), User("acme", ("finance",)), User("globex")):
            state = agent.invoke({"messages": [("user", "How do refunds work?")]}, context=user)
            print(f"\n{user}")
            for message in state["messages"]:
                if isinstance(message, ToolMessage):
                    print(message.content)
                    assert user.tenant == "globex" or "Globex refunds" not in message.content


if __name__ == "__main__":
    main()
