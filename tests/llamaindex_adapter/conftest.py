import pytest
from llama_index.core import Settings
from llama_index.vector_stores.semantic_retriever import SemanticFieldStore


@pytest.fixture(autouse=True)
def no_default_models(monkeypatch):
    """Reading either would load OpenAI's."""
    for name in ("embed_model", "llm"):
        trap = property(lambda _, name=name: pytest.fail(f"Settings.{name} was read"))
        monkeypatch.setattr(type(Settings), name, trap)


@pytest.fixture
def store(index, encoder):
    encoder.take_embedded()
    encoder.queries.clear()
    return SemanticFieldStore(index.scope("acme", roles=["agent"]))


@pytest.fixture
def helpdesk(index, store):
    """The store, beside documents that it must never see. Their text says SECRET."""
    index.upsert(
        {"_id": _id, "tenant_id": tenant, "text": text, **metadata}
        for _id, tenant, text, metadata in [
            ("refund", "acme", "refund within thirty days", {"lang": "en", "year": 2024}),
            ("ship", "acme", "parcels ship on monday", {"lang": "ko", "allowed_roles": ["agent"]}),
            ("pay", "acme", "SECRET refund of salaries", {"lang": "en", "allowed_roles": ["hr"]}),
            ("refund", "globex", "SECRET refund within seven days", {"lang": "en"}),
        ]
    )
    return store
