"""Which integer kernels exist, can be trusted, and are fast."""

from __future__ import annotations

from typing import Any

from ...schema import ops
from ...schema.dims import at_least
from ...schema.tensor_types import F32, I8, I16, DType, Quantization, TensorType
from ..ir.graph import Node
from ..targets.usage import Usage
from .request import Request

# SUM is garbage on the reference kernels, comparisons abort on large scales, and SCATTER_ND and
# L2_POOL_2D ignore zero points. SHAPE takes any type, and the conversions are placed by the plan.
_UNTRUSTED = (
    ops.Sum, ops.Comparison, ops.ScatterNd, ops.L2Pool2D, ops.ShapeOf, ops.Conversion,
)  # fmt: skip
# These have an int16 kernel, though no version says so.
_UNVERSIONED_INT16 = ops.Reshape, ops.TransposeConv, ops.SplitV, ops.SelectV2, ops.Gelu

# XNNPACK takes these in float only, or eight bits are too few for their results, or the reference
# kernels do not load their integer versions.
_BETTER_IN_FLOAT = (
    ops.AlongLastAxis, ops.Gelu, ops.HardSwish, ops.Prelu, ops.Extremum, ops.SquaredDifference,
    ops.Rsqrt, ops.Sqrt, ops.Exp, ops.Log, ops.Tile, ops.DepthToSpace,
)  # fmt: skip
_MOST_FAST_TAPS = 25  # of an int8 depthwise window in XNNPACK; a larger one is 50 times slower
_SAFE_SOFTMAX_LENGTH = 511  # the reference kernel aborts on a longer row of equal scores
_LEAST_HYBRID_WEIGHTS = 2048  # in a narrower convolution, quantizing the data is most of the work


def has_integer_kernel(op: ops.Op, dtype: DType) -> bool:
    """On current LiteRT, in all its kernel sets."""
    if not isinstance(op, ops.Builtin) or op.scaling is ops.Scaling.FLOAT_ONLY:
        return False
    if isinstance(op, _UNTRUSTED):
        return False
    return dtype == I8 or (
        dtype == I16 and (I16 in op.versions or isinstance(op, _UNVERSIONED_INT16))
    )


def runs_in_integers(node: Node, dtype: DType, request: Request) -> bool:
    """On the requested target and release."""
    op, target = node.op, request.target
    if not has_integer_kernel(op, dtype):
        return False
    if target.name == "micro" and dtype == I8 and isinstance(op, ops.Unary):
        return True  # if need be as a table, which legalizing makes

    def retyped(type_: TensorType | None) -> Any:
        is_real = type_ and type_.dtype == F32
        return TensorType(dtype, type_.shape, Quantization.of(1)) if type_ and is_real else type_

    usage = Usage.of(node)
    inputs, outputs = (list(map(retyped, side)) for side in (usage.inputs, usage.outputs))
    return target.refusal(usage._replace(inputs=inputs, outputs=outputs)) is None


def is_better_in_float(node: Node, request: Request) -> bool:
    op = node.op
    if isinstance(op, ops.DepthwiseConv2D):
        _, height, width, _ = node.inputs[1].shape
        return request.target.name == "cpu" and height * width > _MOST_FAST_TAPS
    if isinstance(op, ops.Softmax) and request.io_dtype:  # it would be the only float operator
        return not at_least(_SAFE_SOFTMAX_LENGTH, node.output.shape[-1])
    return isinstance(op, _BETTER_IN_FLOAT)


def has_fast_hybrid_kernel(node: Node) -> bool:
    """Hybrid depthwise and grouped convolutions are slow, and lose weak channels."""
    if isinstance(node.op, ops.Conv2D):
        x, weights = node.inputs[:2]
        return x.shape[-1] == weights.shape[-1] and weights.type.size >= _LEAST_HYBRID_WEIGHTS
    return isinstance(node.op, ops.FullyConnected)


def scales_dense_rows(request: Request) -> bool:
    """Earlier releases give wrong results for some FULLY_CONNECTED nodes with a scale per row."""
    return request.runtime_has("2.17")


def scales_integer_rows(request: Request) -> bool:
    """The Edge TPU's compiler, and old releases, take one scale for a dense layer's weights."""
    return request.target.name != "npu" and request.runtime_has("2.14")


def must_flatten(dense: Node, dtype: DType, request: Request) -> bool:
    """Above rank 2, release 2.14 misreads row scales: for int8, only in its reference kernels."""
    return dense.output.rank > 2 and (dtype == I16 or not scales_dense_rows(request))
