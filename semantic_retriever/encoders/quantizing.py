"""Making a traced graph compute with 8-bit integers.

ONNX Runtime's own quantizers do not serve. `quantize_dynamic` has one scale for a whole batch,
which a few outsized values spoil, and `MatMulNBits` is no faster than floats on a CPU with AVX2.
Here each token has its own scale, and a rotation first spreads outsized values over their block.
"""

from functools import reduce
from typing import Any

import numpy as np

_BLOCK = 32
_PRODUCT = f"""
<domain: "semantic_retriever", opset_import: ["": 17, "com.microsoft": 1]>
Product (values, rotation, weights, scales, weights_zero) => (product) {{
    in_blocks = Constant <value_ints = [-1, {_BLOCK}]> ()
    step = Constant <value_float = {1 / 127}> ()
    zero = Constant <value = uint8 {{128}}> ()
    shape = Shape (values)
    blocks = Reshape (values, in_blocks)
    rotated_blocks = MatMul (blocks, rotation)
    rotated = Reshape (rotated_blocks, shape)
    sizes = Abs (rotated)
    largest = ReduceMax <axes = [-1]> (sizes)
    shares = Div (rotated, largest)
    bytes = QuantizeLinear (shares, step, zero)
    unscaled = com.microsoft.MatMulIntegerToFloat (bytes, weights, step, scales, zero, weights_zero)
    product = Mul (unscaled, largest)
}}"""
#: A table of embeddings with more rows than this is a vocabulary's, and most of a model's size.
_FEWEST_WORDS = 10_000


def quantize_vocabulary(model: Any) -> None:
    """Before a torch model is traced, since tracing makes several copies of its weights."""
    import torch

    for table in model.modules():
        words = type(table) is torch.nn.Embedding and table.num_embeddings > _FEWEST_WORDS
        if words and table.embedding_dim % _BLOCK == 0:
            floats = table.weight.detach().numpy()
            rows, scales = map(torch.from_numpy, _in_bytes(floats, floats))
            table.weight = torch.nn.Parameter(rows, requires_grad=False)
            table.register_buffer("scales", scales)
            table.register_forward_hook(lambda own, ids, rows: rows.float() * own.scales[ids[0]])


def quantize_products(model: Any, kind: str) -> None:
    """Replace an ONNX model's products with weights.

    Weights of the kind "int8" are the quicker on a CPU with AVX2, and "uint8" the more exact.
    """
    from onnx import numpy_helper, parser

    graph = model.graph
    tensors = {tensor.name: tensor for tensor in graph.initializer if len(tensor.dims) == 2}
    made, replaced = {"rotation": _rotation()}, set()
    for node in graph.node:
        tensor = tensors.get(node.input[1]) if node.op_type == "MatMul" else None
        if tensor and tensor.dims[0] % _BLOCK == 0:
            arrays = _weights(numpy_helper.to_array(tensor), kind)
            named = {f"{tensor.name}.{number}": array for number, array in enumerate(arrays)}
            node.domain, node.op_type = "semantic_retriever", "Product"
            node.input[1:] = ["rotation", *named]
            made |= named
            replaced.add(tensor.name)
    for name in replaced - {name for node in graph.node for name in node.input}:
        graph.initializer.remove(tensors[name])
    if replaced:
        graph.initializer.extend(numpy_helper.from_array(it, name) for name, it in made.items())
        model.functions.append(parser.parse_function(_PRODUCT))


def _weights(matrix: Any, kind: str) -> tuple[Any, Any, Any]:
    columns = (matrix.T.reshape(-1, _BLOCK) @ _rotation()).reshape(-1, len(matrix))
    if kind == "uint8":
        columns, scales = _in_bytes(columns, columns)
        return columns.T.view(np.uint8) ^ 128, scales[:, 0], np.uint8(128)
    # AVX2 adds two neighbouring products in 16 bits, so the sum of their weights must fit a byte.
    sums = columns[:, ::2] + columns[:, 1::2]
    columns, scales = _in_bytes(columns, np.hstack([columns, sums]))
    return columns.T, scales[:, 0], np.int8(0)


def _in_bytes(rows: Any, fitting: Any) -> tuple[Any, Any]:
    """Each row as bytes, on a scale that its row of `fitting` just fits, and those scales."""
    scales = np.maximum(np.abs(fitting).max(axis=1, keepdims=True), 1e-20) / 127
    shares = rows / scales
    return np.rint(shares, out=shares).astype(np.int8), scales


def _rotation() -> Any:
    """Hadamard's matrix. Its rows get mixed signs, or a block's mean would pile up in one value."""
    hadamard = reduce(np.kron, [np.array([[1, 1], [1, -1]])] * (_BLOCK.bit_length() - 1))
    signs = np.random.RandomState(0).choice([-1, 1], (_BLOCK, 1))
    return (signs * hadamard / np.sqrt(_BLOCK)).astype(np.float32)
