"""A conservative set: what both the Edge TPU and Ethos-U compilers map to their hardware."""

from __future__ import annotations

from ...schema import ops
from .kernel_table import KernelTable
from .usage import Usage

_KERNELS = KernelTable("""
int8 uint8:
    ADD SUB MUL MAXIMUM MINIMUM SQUARED_DIFFERENCE RSQRT RELU RELU6 RELU_N1_TO_1 LOGISTIC TANH PRELU
    SOFTMAX MEAN CONV_2D DEPTHWISE_CONV_2D TRANSPOSE_CONV FULLY_CONNECTED MAX_POOL_2D
    AVERAGE_POOL_2D RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR CONCATENATION PACK SPLIT SLICE
    STRIDED_SLICE PAD RESHAPE SQUEEZE EXPAND_DIMS TRANSPOSE QUANTIZE
""")
MAX_RANK = 4


def declines_form(usage: Usage) -> str | None:
    """The objections that quantizing the operator would not remove."""
    op = usage.op
    if isinstance(op, ops.Dequantize):  # it becomes a change of scale, or nothing
        return None
    if op.code not in _KERNELS.kinds:
        return _KERNELS.objection(usage)
    if max(tensor.rank for tensor in usage.tensors) > MAX_RANK:
        return f"its rank is above {MAX_RANK}"
    if not usage.has_fixed_settings or not all(tensor.is_static for tensor in usage.tensors):
        return "a shape is not known until run time"
    match op:
        case ops.Weighted() | ops.Prelu() if not all(usage.constant[1:]):
            return "its weights are computed at run time"
        case ops.Conv2D() if op.groups(*usage.inputs[:2]) != 1:
            return "it has no grouped convolution"
        case ops.StridedSlice() if set(op.strides) != {1}:
            return "it takes strides of 1"
    return None


def declines(usage: Usage) -> str | None:
    return declines_form(usage) or _KERNELS.objection(usage)
