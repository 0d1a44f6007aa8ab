"""Splitting Markdown into nodes as the index splits it into passages."""

from collections.abc import Iterator, Sequence
from typing import Any

from llama_index.core.base.llms.types import BaseContentBlock, TextBlock
from llama_index.core.node_parser import SentenceSplitter
from llama_index.core.node_parser.node_utils import build_nodes_from_splits
from llama_index.core.schema import BaseNode, MetadataMode, TextNode
from pydantic import Field

from semantic_retriever.adapters import Outline, estimated_window, outline_of, split


class SectionNode(TextNode):
    """A piece of a Markdown document, which knows the headings above it.

    `preamble` has the lines that it is embedded, matched and prompted with: the headings before
    its text, and the header of a table or the opening of a code fence that it continues.
    """

    headings: list[str] = Field(default_factory=list)
    preamble: str = ""

    def get_content(self, metadata_mode: MetadataMode = MetadataMode.NONE) -> str:
        if metadata_mode == MetadataMode.NONE:
            return self.text
        whole = self.model_copy(update={"text": self.preamble + self.text})
        return TextNode.get_content(whole, metadata_mode)

    def get_content_blocks(
        self, metadata_mode: MetadataMode = MetadataMode.NONE
    ) -> list[BaseContentBlock]:
        text = self.text if metadata_mode == MetadataMode.NONE else self.preamble + self.text
        return [*self.get_metadata_content_blocks(metadata_mode), TextBlock(text=text)]


class MarkdownSplitter(SentenceSplitter):
    """Gives each section nodes of its own, and keeps tables and code fences whole where they fit.

    Text with no such structure is split by sentences, with `chunk_overlap`.
    """

    @classmethod
    def class_name(cls) -> str:
        return "MarkdownSplitter"

    def _parse_nodes(
        self, nodes: Sequence[BaseNode], show_progress: bool = False, **kwargs: Any
    ) -> list[BaseNode]:
        pieces: list[BaseNode] = []
        for node in nodes:
            outline = outline_of(node.get_content(MetadataMode.NONE))
            if outline.headings or outline.blocks:
                pieces += self._sections(node, outline)
            else:
                pieces += super()._parse_nodes([node], **kwargs)
        return pieces

    def _sections(self, node: BaseNode, outline: Outline) -> Iterator[BaseNode]:
        text, window = outline.text, estimated_window(self.chunk_size)
        spans = [(start, end) for start, end in split(text, window) if text[start:end].strip()]
        texts = [text[start:end] for start, end in spans]
        pieces = build_nodes_from_splits(texts, node, id_func=self.id_func)
        for piece, span in zip(pieces, spans, strict=True):
            headings, preamble = outline.context(*span)[0], outline.preamble(*span)
            if type(piece) is TextNode and (headings or preamble):
                yield SectionNode(**dict(piece), headings=list(headings), preamble=preamble)
            else:
                yield piece


def preamble_of(node: BaseNode) -> str:
    return node.preamble if isinstance(node, SectionNode) else ""
