"""A RAG chain on one tenant's help articles. It needs no API key.

`quote_first_source` stands where a chat model would: put yours in its place.
"""

from langchain_core.documents import Document
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompt_values import PromptValue
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnablePassthrough

from langchain_semantic_retriever import SemanticFieldStore

ARTICLES = [
    Document("Refunds reach your card within five working days.", id="refunds"),
    Document("Parcels ship from Monday to Friday and arrive in two days.", id="shipping"),
    Document("Reset your password from the sign-in page.", id="password"),
    Document("Refunds take thirty days.", id="old-refunds", metadata={"archived": True}),
]
PROMPT = ChatPromptTemplate(
    [
        ("system", "Answer from these sources, and cite their ids.\n{sources}"),
        ("user", "{question}"),
    ]
)


def cite(documents: list[Document]) -> str:
    return "\n".join(f"[{document.id}] {document.page_content}" for document in documents)


def quote_first_source(prompt: PromptValue) -> str:
    return prompt.to_messages()[0].text.splitlines()[1]


def main() -> None:
    store = SemanticFieldStore(tenant="acme")
    store.add_documents(ARTICLES)
    retriever = store.as_retriever(k=2, filter={"archived": {"$ne": True}})
    chain = (
        {"sources": retriever | cite, "question": RunnablePassthrough()}
        | PROMPT
        | quote_first_source
        | StrOutputParser()
    )
    for question in ("When do I get my money back?", "I forgot how to log in."):
        print(f"Q: {question}\nA: {chain.invoke(question)}\n")


if __name__ == "__main__":
    main()
