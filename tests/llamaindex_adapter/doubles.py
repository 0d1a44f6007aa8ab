"""A LlamaIndex embed model, a scripted LLM, and short ways to build nodes and queries."""

from llama_index.core.base.embeddings.base import BaseEmbedding
from llama_index.core.base.llms.types import ChatMessage, ToolCallBlock
from llama_index.core.llms.mock import MockFunctionCallingLLM
from llama_index.core.schema import NodeRelationship, RelatedNodeInfo, TextNode
from llama_index.core.vector_stores import MetadataFilter, MetadataFilters, VectorStoreQuery
from pydantic import Field

from tests.fakes import WordEncoder

EXTERNAL = {"properties": {"text": {"type": "semantic", "model_id": "external"}}}


class WordEmbedding(BaseEmbedding):
    """Of `WordEncoder`'s dimension, but by default another model."""

    seed: int = 7
    texts: list[str] = Field(default_factory=list, exclude=True)

    def _get_text_embedding(self, text):
        self.texts.append(text)
        return WordEncoder(seed=self.seed).vector(text).tolist()

    def _get_query_embedding(self, query):
        return self._get_text_embedding(query)

    async def _aget_query_embedding(self, query):
        return self._get_text_embedding(query)


def scripted(*calls):
    """Calls the tool once with each set of arguments, then repeats all that it was told."""

    def respond(messages, **_):
        told = [message.content for message in messages if message.role == "tool"]
        if len(told) == len(calls):
            return ChatMessage(role="assistant", content="\n".join(told))
        call = ToolCallBlock(
            tool_call_id=str(len(told)), tool_name="search", tool_kwargs=calls[len(told)]
        )
        return ChatMessage(role="assistant", blocks=[call])

    return MockFunctionCallingLLM(response_generator=respond, is_chat_model=True)


def node(node_id, text, parent=None, /, **metadata):
    source = {NodeRelationship.SOURCE: RelatedNodeInfo(node_id=parent)} if parent else {}
    return TextNode(id_=node_id, text=text, metadata=metadata, relationships=source)


def ask(text, k=10, **fields):
    return VectorStoreQuery(query_str=text, similarity_top_k=k, **fields)


def where(key, value, operator="=="):
    return MetadataFilters(filters=[MetadataFilter(key=key, value=value, operator=operator)])


def ids(nodes):
    return [found.node_id for found in nodes]
