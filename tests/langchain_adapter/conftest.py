import pytest

from langchain_semantic_retriever import SemanticFieldStore

ACME = [
    {"_id": "window", "text": "refund window is thirty days", "lang": "en", "year": 2024},
    {"_id": "card", "text": "refund goes to the original card", "lang": "en", "year": 2022},
    {"_id": "korean", "text": "refund 환불은 30일 이내", "lang": "ko", "year": 2024},
    {"_id": "parcel", "text": "parcels ship on monday", "lang": "en", "year": 2023},
    {"_id": "limits", "text": "refund SECRET limits", "lang": "en", "allowed_roles": ["finance"]},
]
GLOBEX = [
    {"_id": "window", "text": "refund window SECRET of globex", "lang": "en", "year": 2024},
    {"_id": "globex-only", "text": "refund SECRET globex terms", "lang": "ko", "year": 2024},
]


@pytest.fixture
def desk(index):
    """Two tenants. Whatever an agent of acme may not read says SECRET."""
    index.upsert({**document, "tenant_id": "acme"} for document in ACME)
    index.upsert({**document, "tenant_id": "globex"} for document in GLOBEX)
    return index


@pytest.fixture
def store(desk):
    return SemanticFieldStore(desk.scope("acme", roles=["agent"]))


@pytest.fixture
def per_request(desk):
    return SemanticFieldStore(lambda user: desk.scope(user.tenant, user.roles))
