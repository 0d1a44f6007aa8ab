"""Tracing a small dense model into an ONNX graph."""

import io
import json
import warnings
from dataclasses import asdict
from typing import Any

import numpy as np

from semantic_retriever.encoders.fingerprints import PROBE
from semantic_retriever.encoders.onnx import Graph
from semantic_retriever.encoders.pipeline import Pipeline
from semantic_retriever.encoders.quantizing import quantize_products, quantize_vocabulary

#: Tracing holds several copies of the weights, which a larger model may have no memory for.
_MOST_PARAMETERS = 150_000_000
#: Plain attention takes memory by the square of a text's length, which is too much above this.
_MOST_PLAIN_TOKENS = 1024
#: The kinds of weights, fastest first, and how far vectors may on average lie from the model's own,
#: as a share of their length. 0.04 is a cosine of 0.9992, and 0.063 one of 0.998.
_TOLERANCES = {"int8": 0.04, "uint8": 0.063, "float32": 0.063}
_CHECKS = [PROBE, "Why?", " Wie lange gilt die GARANTIE?\n환불 기간 ", "refund in 30 days, " * 120]
#: A token sees those that are less than `reach` away. A long text is taken 128 tokens at a time.
_ATTENTION = """
<domain: "semantic_retriever", opset_import: ["": 17, "com.microsoft": 1]>
Attention <scale, reach, short> (queries, keys, values) => (attended) {
    length = Shape <start = 2, end = 3> (queries)
    short = Constant <value_int: int = @short> ()
    is_long = Greater (length, short)
    attended = If (is_long) <else_branch = whole () => (result) {
        scores = com.microsoft.FusedMatMul <alpha: float = @scale, transB = 1> (queries, keys)
        shares = Softmax (scores)
        result = MatMul (shares, values)
    }, then_branch = in_blocks () => (joined) {
        zero = Constant <value_ints = [0]> ()
        one = Constant <value_ints = [1]> ()
        axis = Constant <value_ints = [2]> ()
        size = Constant <value_ints = [128]> ()
        reach = Constant <value_int: int = @reach> ()
        seen = Constant <value_float = 0.0> ()
        unseen = Constant <value_float = -1e30> ()
        ones = Expand (one, length)
        places = CumSum (ones, zero)
        last = Sub (length, one)
        last_block = Div (last, size)
        blocks = Add (last_block, one)
        none = Slice (queries, zero, zero, axis)
        joined = Loop (blocks, , none) <body = block (int64 at, bool go, done) => (go_on, more) {
            go_on = Identity (go)
            start = Mul (at, size)
            end = Add (start, size)
            before = Sub (start, reach)
            first = Max (before, zero)
            after = Add (end, reach)
            own_queries = Slice (queries, start, end, axis)
            near_keys = Slice (keys, first, after, axis)
            near_values = Slice (values, first, after, axis)
            own_places = Slice (places, start, end)
            near_places = Slice (places, first, after)
            column = Unsqueeze (own_places, one)
            offsets = Sub (column, near_places)
            distances = Abs (offsets)
            in_reach = Less (distances, reach)
            mask = Where (in_reach, seen, unseen)
            raw = com.microsoft.FusedMatMul <alpha: float = @scale, transB = 1>
                (own_queries, near_keys)
            masked = Add (raw, mask)
            near_shares = Softmax (masked)
            part = MatMul (near_shares, near_values)
            more = Concat <axis = 2> (done, part)
        }>
    }>
}"""


def traceable(pipeline: Pipeline) -> bool:
    if pipeline.sparse or not pipeline.tokenizer or not pipeline.facts.max_tokens:
        return False
    return bool(sum(part.numel() for part in pipeline.model.parameters()) <= _MOST_PARAMETERS)


def trace(pipeline: Pipeline) -> bytes:
    """The fastest graph that gives the model's own vectors, or no bytes if none does.

    The pipeline is of no use afterwards.
    """
    import onnx

    pipeline.model.to("cpu")
    expected = np.array(pipeline.embed("document", "", _CHECKS))
    quantize_vocabulary(pipeline.model)
    exported = _export(pipeline)
    for kind, tolerance in _TOLERANCES.items():
        model = onnx.load_from_string(exported)
        if (pipeline.facts.max_tokens or 0) > _MOST_PLAIN_TOKENS:
            if not any(node.op_type == "Attention" for node in model.graph.node):
                break
            model.functions.append(onnx.parser.parse_function(_ATTENTION))
        if kind != "float32":
            quantize_products(model, kind)
        del model.opset_import[1:]
        model.opset_import.add(domain="semantic_retriever", version=1)
        model.opset_import.add(domain="com.microsoft", version=1)
        model.metadata_props.add(key="facts", value=json.dumps(asdict(pipeline.facts)))
        model.metadata_props.add(key="tokenizer", value=pipeline.tokenizer.to_str())
        traced: bytes = model.SerializeToString()
        del model
        errors = np.linalg.norm(np.array(Graph(traced).embed("", _CHECKS)) - expected, axis=1)
        errors /= np.linalg.norm(expected, axis=1)
        if max(errors.mean(), errors[0]) <= tolerance:  # Indexes know a model by the first text.
            return traced
    return b""


def _export(pipeline: Pipeline) -> bytes:
    """The graph takes texts of equal length, so it has no padding to mask."""
    import torch
    from transformers import AttentionInterface

    class Attention(torch.autograd.Function):
        @staticmethod
        def forward(_: Any, queries: Any, *others: Any) -> Any:
            return queries.clone()  # The trace needs only the result's shape.

        @staticmethod
        def symbolic(graph: Any, queries: Any, keys: Any, values: Any, *options: Any) -> Any:
            named = dict(zip(("scale_f", "reach_i", "short_i"), options, strict=True))
            node = graph.op("semantic_retriever::Attention", queries, keys, values, **named)
            return node.setType(queries.type())

    def attention(_: Any, queries: Any, keys: Any, values: Any, *__: Any, **options: Any) -> Any:
        reach = options.get("sliding_window") or 2**30
        given = queries, keys, values, options["scaling"], reach, min(reach, 256)
        return Attention.apply(*given).transpose(1, 2), None  # type: ignore[no-untyped-call]

    AttentionInterface.register("semantic_retriever", attention)
    model, plain = pipeline.model, (pipeline.facts.max_tokens or 0) <= _MOST_PLAIN_TOKENS
    for module in model.modules():
        if hasattr(module, "set_attn_implementation"):
            module.set_attn_implementation("eager" if plain else "semantic_retriever")
    features = model.preprocess(["an example"] * 2)

    class Whole(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, ids: torch.Tensor) -> Any:
            inputs = {**features, "input_ids": ids, "attention_mask": torch.ones_like(ids)}
            if "token_type_ids" in inputs:
                inputs["token_type_ids"] = torch.zeros_like(ids)
            return self.model(inputs)["sentence_embedding"]

    traced: Any = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            Whole().eval(),
            (features["input_ids"],),
            traced,
            input_names=["ids"],
            dynamic_axes={"ids": {0: "texts", 1: "tokens"}},
            opset_version=17,
            dynamo=False,
        )
    return bytes(traced.getvalue())
