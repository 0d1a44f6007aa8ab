"""What the integrations share, so that each reads what the others wrote.

An integration imports the public names and this package, and nothing else of the core. The few
internal names that it needs are passed on here.
"""

from semantic_retriever import limits
from semantic_retriever.access import OMITTED, Marker, Roles
from semantic_retriever.documents import ID_KEY, PARENT_KEY, ROLES_KEY, TENANT_KEY, Json, json_copy
from semantic_retriever.errors import brief

__all__ = [
    "ID_KEY",
    "OMITTED",
    "PARENT_KEY",
    "ROLES_KEY",
    "TENANT_KEY",
    "Json",
    "Marker",
    "Roles",
    "brief",
    "json_copy",
    "limits",
]
