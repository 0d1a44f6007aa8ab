import pytest

from semantic_retriever import DocumentError
from tests.fakes import MAPPING


@pytest.mark.parametrize(
    "denial",
    [
        {"denied_roles": ["bob"]},
        {"denyRoles": "bob"},
        {"Excluded-Roles": ["bob"]},
        {"roles_denied": ["bob"]},
        {"acl": {"blocked_roles": ["bob"]}},
    ],
)
@pytest.mark.parametrize("roles", [{}, {"allowed_roles": ["bob", "eve"]}])
def test_a_key_that_denies_roles_is_refused_even_beside_the_real_one(index, denial, roles):
    with pytest.raises(DocumentError, match="controls no access"):
        index.upsert([{"_id": "a", "text": "x", **denial, **roles}])
    index.upsert([{"_id": "a", "text": "x", "denied": True, "denied_claims": 2}])
    with pytest.raises(DocumentError, match="controls no access"):
        index.scope().update(["a"], set=denial | roles)


def test_a_declared_key_is_ordinary_metadata(open_index):
    index = open_index(
        {"properties": MAPPING["properties"] | {"denied_roles": {"type": "keyword"}}}
    )
    assert index.upsert([{"_id": "a", "text": "x", "denied_roles": ["bob"]}]) == ["a"]
