"""A dense model's whole pipeline, traced into ONNX Runtime for quick single queries on a CPU."""

import io
import logging
import os
import warnings
from typing import Any

import numpy as np

from semantic_retriever.documents import Floats

_log = logging.getLogger(__name__)

# Importing ONNX Runtime otherwise starts a telemetry uploader, which its API cannot stop and
# whose thread makes a forked child hang at exit. Another library may import it before we do.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

_INPUTS = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
#: A larger model spends its time in arithmetic, so a second copy of its weights gains little.
_MOST_PARAMETERS = 150_000_000
_CHECKS = ("Why?", " Wie lange gilt die GARANTIE? 환불 기간 ", "refund within 30 days, " * 30)


class QueryGraph:
    def __init__(self, session: Any, tokenizer: Any, prefix: str) -> None:
        self._session = session
        self._tokenizer = tokenizer
        self._prefix = prefix
        self._inputs = [(one.name, _INPUTS[one.name]) for one in session.get_inputs()]

    def embed(self, text: str) -> Floats:
        encoded = self._tokenizer.encode(self._prefix + text)
        feed = {name: np.array([getattr(encoded, part)], np.int64) for name, part in self._inputs}
        vector: Floats = self._session.run(None, feed)[0][0]
        return vector

    @classmethod
    def compile(cls, model: Any, tokenizer: Any, prefix: str) -> "QueryGraph | None":
        """None unless the model can be traced and the result gives the model's own vectors."""
        import onnxruntime
        import torch

        if sum(weights.numel() for weights in model.parameters()) > _MOST_PARAMETERS:
            return None
        try:
            onnxruntime.disable_telemetry_events()
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads = torch.get_num_threads()
            # Threads that go on spinning after a query would slow the search that follows it.
            options.add_session_config_entry("session.force_spinning_stop", "1")
            session = onnxruntime.InferenceSession(_trace(model), options, ["CPUExecutionProvider"])
            tokenizer.enable_truncation(model.max_seq_length)
            graph = cls(session, tokenizer, prefix)
            for text in _CHECKS:
                expected = model.encode_query(text, prompt=prefix, show_progress_bar=False)
                if (
                    not np.linalg.norm(graph.embed(text) - expected)
                    < np.linalg.norm(expected) / 1e3
                ):
                    raise ValueError("the traced model gives other vectors")
        except Exception as error:
            _log.info("Queries are encoded by torch, since tracing failed: %s", error)
            return None
        return graph


def _trace(model: Any) -> bytes:
    import torch

    features = model.preprocess(["an example of a query"])
    names = [name for name in _INPUTS if name in features]

    class Pipeline(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, *inputs: torch.Tensor) -> Any:
            return self.model({**features, **dict(zip(names, inputs, strict=True))})[
                "sentence_embedding"
            ]

    traced: Any = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            Pipeline().eval(),
            tuple(features[name] for name in names),
            traced,
            input_names=names,
            dynamic_axes={name: {1: "tokens"} for name in names},
            opset_version=17,
            dynamo=False,
        )
    return bytes(traced.getvalue())
