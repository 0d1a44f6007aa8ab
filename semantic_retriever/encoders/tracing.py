"""Tracing a small dense model into an ONNX graph."""

import gc
import io
import json
import warnings
from dataclasses import asdict
from typing import Any

import numpy as np

from semantic_retriever.encoders.hub import Source
from semantic_retriever.encoders.onnx import Graph
from semantic_retriever.encoders.pipeline import Pipeline, Task, load_pipeline

#: Tracing holds several copies of the weights, which a larger model may have no memory for.
_MOST_PARAMETERS = 150_000_000
_CHECKS = ["Why?", " Wie lange gilt die GARANTIE?\n환불 기간 ", "refund within 30 days, " * 120]
_USES: list[tuple[Task, str]] = [("query", ""), ("document", "passage: ")]


def traceable(pipeline: Pipeline) -> bool:
    if pipeline.sparse or not pipeline.tokenizer or not pipeline.facts.max_tokens:
        return False
    return bool(sum(part.numel() for part in pipeline.model.parameters()) <= _MOST_PARAMETERS)


def trace(source: Source) -> bytes:
    """Raises unless the graph gives the model's own vectors."""
    gc.collect()  # A torch model holds cycles, so one that was dropped is freed only by this.
    pipeline = load_pipeline(source, "cpu")
    expected = [np.array(pipeline.embed(task, prefix, _CHECKS)) for task, prefix in _USES]
    traced = _export(pipeline)
    del pipeline
    gc.collect()
    graph = Graph(traced, lambda: traced)
    for (_, prefix), vectors in zip(_USES, expected, strict=True):
        distance = np.linalg.norm(np.array(graph.embed(prefix, _CHECKS)) - vectors)
        if not distance < np.linalg.norm(vectors) / 1e3:
            raise ValueError("the traced model gives other vectors")
    return traced


def _export(pipeline: Pipeline) -> bytes:
    import onnx
    import torch

    model = pipeline.model
    for module in model.modules():  # Plain attention gives a graph that is up to a tenth faster.
        if hasattr(module, "set_attn_implementation"):
            module.set_attn_implementation("eager")
    # With texts of unequal length, the trace takes the path that masks the padding.
    features = model.preprocess(["an example of a longer text", "a query"])
    names = ["input_ids", "attention_mask"]

    class Whole(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, ids: torch.Tensor, mask: torch.Tensor) -> Any:
            inputs = {**features, "input_ids": ids, "attention_mask": mask}
            if "token_type_ids" in inputs:
                inputs["token_type_ids"] = torch.zeros_like(ids)
            return self.model(inputs)["sentence_embedding"]

    traced: Any = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            Whole().eval(),
            tuple(features[name] for name in names),
            traced,
            input_names=names,
            dynamic_axes={name: {0: "texts", 1: "tokens"} for name in names},
            opset_version=17,
            dynamo=False,
        )
    # Protocol buffers merge when they are joined, so the weights need not be parsed again.
    metadata = onnx.ModelProto()
    metadata.metadata_props.add(key="facts", value=json.dumps(asdict(pipeline.facts)))
    metadata.metadata_props.add(key="tokenizer", value=pipeline.tokenizer.to_str())
    traced.write(metadata.SerializeToString())
    return bytes(traced.getvalue())
