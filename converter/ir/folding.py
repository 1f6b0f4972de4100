"""Works out a node's results when converting: numbers with the kernels, sizes symbolically."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...runtime.kernels import evaluate, has_kernel
from ...schema import dims, ops
from ...schema.constants import Constant
from ...schema.dims import Dim, DynamicSize
from ...schema.ops.fields import encode_parameters
from ...schema.tensor_types import BOOL, I32, I64, Array, TensorType
from .graph import Value
from .neutral import Sizes

SMALL_BYTES = 1 << 14  # worth storing even where the inputs are smaller
_MAX_COMPUTED_BYTES = 1 << 28
_MAX_SIZES = 64


def fold_constants(
    op: ops.Op, inputs: Sequence[Value | None], types: Sequence[TensorType]
) -> list[Constant] | None:
    if inputs and inputs[-1] is None:  # a layer without a bias
        inputs = inputs[:-1]
    known = [value.constant for value in inputs if value is not None and value.constant]
    if not known or len(known) < len(inputs) or not _is_pure_arithmetic(op, inputs, types):
        return None
    assert isinstance(op, ops.Builtin)
    if isinstance(op, ops.Where):
        return list(map(Constant, evaluate(op, known[0].array)))
    if not all(type_.is_static for type_ in types):
        return None
    size = sum(type_.stored_bytes for type_ in types)
    if size <= SMALL_BYTES:
        arrays = evaluate(op, *(constant.array for constant in known))
        return [Constant(array.copy()) for array in arrays]
    if size > max(_MAX_COMPUTED_BYTES, sum(constant.nbytes for constant in known)):
        return None
    return [
        Constant.deferred(
            t.dtype, dims.static(t.shape), lambda *a, i=i: evaluate(op, *a)[i], *known
        )
        for i, t in enumerate(types)
    ]


def _is_pure_arithmetic(op: ops.Op, inputs: Sequence[Any], types: Sequence[TensorType]) -> bool:
    """The plain kernel gives the result, and needs nothing but the inputs."""
    if not isinstance(op, ops.Builtin) or isinstance(op, ops.Dequantize | ops.ControlFlow):
        return False
    quantized = any(value.quantization for value in (*inputs, *types))
    if op.has_effects or (quantized and (isinstance(op, ops.Padding) or not _only_moves(op))):
        return False
    return has_kernel(op) and all(dims.is_static(p.values) for p in encode_parameters(op).values())


def _only_moves(op: ops.Op) -> bool:
    return isinstance(op, ops.Movement | ops.Gather) and getattr(op, "activation", "NONE") == "NONE"


def known_sizes(value: Value) -> Array | None:
    """A small integer or bool tensor's elements as `Dim` objects, if they are known."""
    if isinstance(op := value.op, Sizes):
        return np.array(op.values, object).reshape(op.shape)
    if value.constant and value.constant.size <= _MAX_SIZES and value.dtype.kind in "iub":
        return value.constant.array.astype(object)
    return None


def _truncating_divide(a: Dim, b: Dim) -> Dim:
    # A tensor's size is never negative, though its formula may not show it.
    if any(dims.bounds(symbol)[0] < 0 for symbol in dims.symbols_in([a, b])) or b < 0:
        raise DynamicSize(a)
    if dims.bounds(a)[0] == float("-inf") and not dims.at_least(a, 0):
        raise DynamicSize(a)
    return dims.maximum(a, 0) // b + dims.ceil_divide(dims.minimum(a, 0), b)


def _equal(a: Dim, b: Dim) -> bool:
    return a == b or (a >= b and a <= b)


_SIZE_ARITHMETIC: dict[type[ops.Op], Callable[..., Any]] = {
    ops.Add: operator.add,
    ops.Sub: operator.sub,
    ops.Mul: operator.mul,
    ops.Neg: operator.neg,
    ops.Div: _truncating_divide,
    ops.FloorDiv: operator.floordiv,
    ops.FloorMod: operator.mod,
    ops.Maximum: dims.maximum,
    ops.Minimum: dims.minimum,
    ops.Abs: lambda a: dims.maximum(a, -a),
    ops.Cast: lambda a: a,
    ops.Equal: _equal,
    ops.NotEqual: lambda a, b: not _equal(a, b),
    ops.Less: operator.lt,
    ops.LessEqual: operator.le,
    ops.Greater: operator.gt,
    ops.GreaterEqual: operator.ge,
    ops.SelectV2: lambda condition, a, b: a if condition else b,
}


def fold_sizes(op: ops.Op, inputs: Sequence[Any], result: TensorType) -> Array | None:
    """The result as `Dim` objects, where some input is `Sizes` and all are known."""
    if None in inputs or not any(isinstance(value.op, Sizes) for value in inputs):
        return None
    arrays = [known_sizes(value) for value in inputs]
    if any(array is None for array in arrays) or not _is_pure_arithmetic(op, inputs, [result]):
        return None
    if (
        not result.is_static
        or result.size > _MAX_SIZES
        or getattr(op, "activation", "NONE") != "NONE"
    ):
        return None
    if result.dtype not in (I32, I64) and not (
        result.dtype == BOOL and isinstance(op, ops.Comparison)
    ):
        return None
    try:
        return _evaluate_sizes(op, arrays, result)
    except DynamicSize:  # only run time can tell
        return None


def _evaluate_sizes(op: Any, arrays: list[Any], result: TensorType) -> Array | None:
    if function := _SIZE_ARITHMETIC.get(type(op)):
        elements = zip(*(array.flat for array in np.broadcast_arrays(*arrays)), strict=True)
        values = [function(*operands) for operands in elements]
        return np.array(values, object).reshape(dims.static(result.shape))
    if isinstance(op, ops.ReduceProd | ops.Sum):
        reduce = np.prod if isinstance(op, ops.ReduceProd) else np.sum
        return np.array(reduce(arrays[0], op.axes, keepdims=op.keep_dims), object)
    if isinstance(op, ops.Gather):
        arrays[1] = np.array(dims.static(arrays[1].flat)).reshape(arrays[1].shape)
    return evaluate(op, *arrays)[0] if _only_moves(op) and not isinstance(op, ops.Padding) else None
