"""A help desk with two tenants, in English and Korean, searched through LangChain."""

from langchain_semantic_retriever import SemanticFieldStore
from semantic_retriever import SemanticIndex

ARTICLES = {
    "acme": [
        ("refunds", "en", "2025-03-02", "We refund a returned item within 30 days of delivery."),
        ("refunds-old", "en", "2021-06-10", "We refund a returned item within 14 days."),
        ("shipping", "en", "2025-01-15", "Orders placed before noon leave us the same day."),
        ("refunds-ko", "ko", "2025-03-02", "환불은 배송 완료 후 30일 이내에 신청할 수 있습니다."),
        ("shipping-ko", "ko", "2025-01-15", "정오 이전 주문은 당일에 출고됩니다."),
    ],
    "globex": [
        ("refunds", "en", "2025-05-20", "Globex gives store credit, never cash."),
        ("vault", "en", "2025-05-21", "The code to the Globex stock room is 4711."),
    ],
}
STAFF_NOTE = {
    "_id": "goodwill",
    "tenant_id": "acme",
    "allowed_roles": ["agent"],
    "text": "Agents may refund up to $50 as goodwill, without a return.",
}


def ask(store, who, question, filter=None):
    print(f"\n{who} asks {question!r}" + (f" with {filter}" if filter else ""))
    hits = store.similarity_search_with_score(question, k=2, filter=filter)
    for document, score in hits:
        source = f"{document.metadata['tenant_id']}/{document.id}"
        print(f"  {score:5.2f}  {source}: {document.page_content}")
    if not hits:
        print("  nothing")
    return {document.metadata["tenant_id"] for document, _ in hits}


with SemanticIndex() as index:
    index.upsert(
        {"_id": key, "tenant_id": tenant, "language": language, "updated_at": day, "text": text}
        for tenant, articles in ARTICLES.items()
        for key, language, day, text in articles
    )
    index.upsert([STAFF_NOTE])
    customer = SemanticFieldStore(index.scope("acme"))
    agent = SemanticFieldStore(index.scope("acme", roles=["agent"]))
    current = {"language": "en", "updated_at": {"$gte": "2024-01-01"}}

    ask(customer, "An Acme customer", "Can I get my money back?", current)
    ask(customer, "An Acme customer", "환불 기간", {"language": "ko"})
    ask(agent, "An Acme agent", "goodwill refund")

    secret = "What is the code to the Globex stock room?"
    ask(SemanticFieldStore(index.scope("globex")), "A Globex user", secret)
    reached = ask(agent, "An Acme agent", secret)
    reached |= ask(agent, "An Acme agent", secret, {"tenant_id": "globex"})
    print(f"\nTenants that Acme's questions reached: {', '.join(sorted(reached))}")
    assert reached == {"acme"}
