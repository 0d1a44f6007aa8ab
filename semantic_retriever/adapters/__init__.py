"""What the integrations share, so that each reads what the others wrote.

An integration imports the public names and this package, and nothing else of the core. The few
internal names that it needs are passed on here.
"""

from semantic_retriever import limits
from semantic_retriever.access import OMITTED, Roles
from semantic_retriever.adapters.twins import async_twin
from semantic_retriever.documents import ID_KEY, PARENT_KEY, ROLES_KEY, Json, json_copy, json_scalar
from semantic_retriever.encoders.awaiting import run, run_once
from semantic_retriever.errors import brief, needs_extra
from semantic_retriever.text.markdown import Outline, outline_of
from semantic_retriever.text.splitting import split
from semantic_retriever.text.window import estimated_window

__all__ = [
    "ID_KEY",
    "OMITTED",
    "PARENT_KEY",
    "ROLES_KEY",
    "Json",
    "Outline",
    "Roles",
    "async_twin",
    "brief",
    "estimated_window",
    "json_copy",
    "json_scalar",
    "limits",
    "needs_extra",
    "outline_of",
    "run",
    "run_once",
    "split",
]
