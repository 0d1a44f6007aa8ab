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
Product (values, rotation, weights, scales, weights_zero, balance) => (product) {{
    in_blocks = Constant <value_ints = [-1, {_BLOCK}]> ()
    step = Constant <value_float = {1 / 127}> ()
    zero = Constant <value = uint8 {{128}}> ()
    shape = Shape (values)
    balanced = Mul (values, balance)
    blocks = Reshape (balanced, in_blocks)
    rotated_blocks = MatMul (blocks, rotation)
    rotated = Reshape (rotated_blocks, shape)
    sizes = Abs (rotated)
    largest = ReduceMax <axes = [-1]> (sizes)
    shares = Div (rotated, largest)
    bytes = QuantizeLinear (shares, step, zero)
    unscaled = com.microsoft.MatMulIntegerToFloat (bytes, weights, step, scales, zero, weights_zero)
    product = Mul (unscaled, largest)
}}"""
_LOOKUP = """
<domain: "semantic_retriever", opset_import: ["": 17]>
Lookup (ids, table, scales) => (rows) {
    bytes = Gather (table, ids)
    unscaled = Cast <to = 1> (bytes)
    scale = Gather (scales, ids)
    rows = Mul (unscaled, scale)
}"""


def quantize(model: Any, bits: int) -> None:
    """Replace the products with weights, and the table of token embeddings, in place."""
    from onnx import numpy_helper, parser

    graph = model.graph
    tensors = {tensor.name: tensor for tensor in graph.initializer if len(tensor.dims) == 2}
    made, replaced = {"rotation": _rotation()}, set()
    for node in graph.node:
        if node.op_type == "MatMul" and (tensor := tensors.get(node.input[1])):
            kind, inputs, width = "Product", [node.input[0], "rotation"], tensor.dims[0]
        elif node.op_type == "Gather" and node.input[1] == "ids":
            tensor = tensors[node.input[0]]
            kind, inputs, width = "Lookup", ["ids"], tensor.dims[1]
        else:
            continue
        if width % _BLOCK == 0:
            floats = numpy_helper.to_array(tensor)
            arrays = _weights(floats, bits) if kind == "Product" else _in_bytes(floats, 127)
            named = {f"{tensor.name}.{number}": array for number, array in enumerate(arrays)}
            node.domain, node.op_type, node.input[:] = "semantic_retriever", kind, [*inputs, *named]
            made |= named
            replaced.add(tensor.name)
    for name in replaced - {name for node in graph.node for name in node.input}:
        graph.initializer.remove(tensors[name])
    graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in made.items())
    model.functions.extend(map(parser.parse_function, (_PRODUCT, _LOOKUP)))


def _weights(matrix: Any, bits: int) -> tuple[Any, ...]:
    """The last four inputs of `Product`."""
    # Outsized values tend to meet small weights, so each side takes half of the difference.
    balance = np.maximum(np.linalg.norm(matrix, axis=1), 1e-6) ** 0.5
    columns = (matrix.T / balance).reshape(-1, _BLOCK) @ _rotation()
    columns, scales = _in_bytes(columns.reshape(-1, len(matrix)), 2 ** (bits - 1) - 1)
    # On a CPU with AVX2 the kernel for signed weights is the quicker, but it overflows at 8 bits.
    if bits < 8:
        return columns.T, scales[:, 0], np.int8(0), balance
    return columns.T.view(np.uint8) ^ 128, scales[:, 0], np.uint8(128), balance


def _in_bytes(rows: Any, largest: int) -> tuple[Any, Any]:
    """Each row as signed bytes, and the column of scales that restores it."""
    scales = np.maximum(np.abs(rows).max(axis=1, keepdims=True), 1e-20) / largest
    shares = rows / scales
    return np.rint(shares, out=shares).astype(np.int8), scales


def _rotation() -> Any:
    """Hadamard's matrix. Its rows get mixed signs, or a block's mean would pile up in one value."""
    hadamard = reduce(np.kron, [np.array([[1, 1], [1, -1]])] * (_BLOCK.bit_length() - 1))
    signs = np.random.RandomState(0).choice([-1, 1], (_BLOCK, 1))
    return (signs * hadamard / np.sqrt(_BLOCK)).astype(np.float32)
