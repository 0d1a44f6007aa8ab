"""A LlamaIndex query engine over one tenant's documents. It needs no API key."""

from llama_index.core import Document
from llama_index.core.llms import MockLLM
from llama_index.vector_stores.semantic_retriever import SemanticFieldStore

from semantic_retriever import SemanticIndex

ARTICLES = {
    "acme": [
        Document(id_="refunds", text="Acme refunds an order within 30 days of its delivery."),
        Document(id_="shipping", text="Acme ships parcels every weekday before noon."),
        Document(
            id_="exceptions",
            text="Managers may approve a refund for up to 90 days.",
            metadata={"allowed_roles": ["manager"]},
        ),
    ],
    "globex": [Document(id_="refunds", text="Globex refunds an order within 7 days.")],
}
QUESTION = "How long do I have to get my money back?"

with SemanticIndex() as index:
    for tenant, articles in ARTICLES.items():
        SemanticFieldStore(index.scope(tenant, ["manager"])).as_index().refresh_ref_docs(articles)

    for tenant, roles in [("acme", []), ("acme", ["manager"]), ("globex", [])]:
        store = SemanticFieldStore(index.scope(tenant, roles))
        # MockLLM answers with its own prompt. Put your model in its place.
        response = store.as_index().as_query_engine(llm=MockLLM()).query(QUESTION)
        print(f"\n{tenant}, roles {roles}: {QUESTION}")
        for source in response.source_nodes:
            print(f"  [{source.node.ref_doc_id}] {source.text}")

    print(f"\nWhat the model was given for the last question:\n{response}")
