"""A node is never open to more readers than what it was split from, or what it carries."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from typing import Any

from llama_index.core.schema import BaseNode, IndexNode, NodeRelationship, TransformComponent

from semantic_retriever.adapters import ROLES_KEY, Json
from semantic_retriever.adapters.inheritance import ACCESS_KEYS, role_names

EXCLUSION_LISTS = ("excluded_embed_metadata_keys", "excluded_llm_metadata_keys")
ORIGINS = (NodeRelationship.PARENT, NodeRelationship.SOURCE)


class HideAccessKeys(TransformComponent):
    """Keeps `tenant_id` and `allowed_roles` out of the text that is embedded or sent to an LLM.

    Put it first in `transformations` wherever LlamaIndex's own embed model or extractors run.
    """

    @classmethod
    def class_name(cls) -> str:
        return "HideAccessKeys"

    def __call__(self, nodes: Sequence[BaseNode], **kwargs: Any) -> list[BaseNode]:
        return [hidden(node) for node in nodes]


def hidden(node: BaseNode) -> BaseNode:
    changes = exclusions(vars(node), [key for key in ACCESS_KEYS if key in node.metadata])
    if isinstance(node, IndexNode) and isinstance(node.obj, BaseNode):
        changes["obj"] = hidden(node.obj)
    return node.model_copy(update=changes)


def exclusions(fields: Json, keys: Sequence[str]) -> Json:
    """A node's two lists of excluded keys, with `keys` in them."""
    return {name: list(dict.fromkeys([*fields.get(name, ()), *keys])) for name in EXCLUSION_LISTS}


def within_roles(dump: Any, carrier: Json) -> Any:
    """An `IndexNode`'s serialised `obj`, without the roles that its carrier no longer has."""
    if (kept := role_names(carrier)) is None:
        return dump
    dump = deepcopy(dump)
    for metadata in carried_metadata(dump):
        if (roles := role_names(metadata)) is not None and roles - kept:
            metadata[ROLES_KEY] = sorted(roles & kept)
    return dump


def carried_metadata(dump: Any) -> list[Json]:
    return [own["metadata"] for own in carried_dumps(dump) if type(own.get("metadata")) is dict]


def carried_dumps(dump: Any) -> Iterator[Json]:
    """Each node in an `IndexNode`'s serialised `obj`, and the links to their origins."""
    if not isinstance(dump, dict):
        return
    yield dump
    # These hold a node in a docstore's envelope, in a NodeWithScore and in another IndexNode.
    for name in ("__data__", "node", "obj"):
        yield from carried_dumps(dump.get(name))
    if isinstance(links := dump.get("relationships"), dict):
        for relationship in ORIGINS:
            yield from carried_dumps(links.get(relationship.value))
