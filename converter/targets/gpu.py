"""What the GPU delegate takes, by its compatibility rules. It emulates 8-bit models in float."""

from __future__ import annotations

from ...schema import ops
from ...schema.tensor_types import BOOL, F32, I16, I32, I64
from .kernel_table import KernelTable
from .usage import Usage

_KERNELS = KernelTable("""
any:
    ABS ADD ADD_N AVERAGE_POOL_2D BATCH_MATMUL CAST CONCATENATION CONV_2D COS CUMSUM
    DEPTHWISE_CONV_2D DEPTH_TO_SPACE DEQUANTIZE DIV DYNAMIC_UPDATE_SLICE ELU EMBEDDING_LOOKUP EQUAL
    EXP FLOOR FLOOR_DIV FLOOR_MOD FULLY_CONNECTED GATHER GELU GREATER GREATER_EQUAL HARD_SWISH
    LEAKY_RELU LESS LESS_EQUAL LOG LOGICAL_AND LOGISTIC MAXIMUM MAX_POOL_2D MEAN MINIMUM MIRROR_PAD
    MUL NEG NOT_EQUAL ONE_HOT PACK PAD PADV2 POW PRELU QUANTIZE REDUCE_MAX REDUCE_MIN REDUCE_PROD
    RELU RELU6 RELU_N1_TO_1 RESHAPE RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR RSQRT SELECT SELECT_V2
    SIGN SIN SLICE SOFTMAX SPACE_TO_DEPTH SPLIT SPLIT_V SQRT SQUARE SQUARED_DIFFERENCE STRIDED_SLICE
    SUB SUM TANH TILE TOPK_V2 TRANSPOSE TRANSPOSE_CONV
""")
MAX_RANK = 4
_CASTS = {(BOOL, F32), (F32, BOOL), (F32, I32), (I32, F32)}


def declines(usage: Usage) -> str | None:
    op, inputs = usage.op, usage.inputs
    if objection := _KERNELS.objection(usage):
        return objection
    if max(tensor.rank for tensor in usage.tensors) > MAX_RANK:
        return f"its rank is above {MAX_RANK}"
    if wide := next((t.dtype for t in usage.tensors if t.dtype in (I16, I64)), None):
        return f"it has no {wide.name}"
    if not usage.has_fixed_settings or not all(tensor.is_static for tensor in usage.tensors):
        return "a shape is not known until run time"
    match op:
        case ops.Slice() | ops.StridedSlice() | ops.Padding() if inputs[0].rank < 3:
            return "it takes rank 3 or 4"
        case ops.StridedSlice() if not op.is_plain:
            return "it adds and drops no axes"
        case ops.MirrorPad(mode="SYMMETRIC"):
            return "it mirrors only in mode REFLECT"
        case ops.Gather() if (inputs[1].rank, inputs[1].dtype, op.batch_dims) != (1, I32, 0):
            return "the indices must be a vector of int32"
        case ops.Cast() if (inputs[0].dtype, op.dtype) not in _CASTS:
            return "it casts only between float32 and bool or int32"
        case ops.FullyConnected() | ops.Unary() if usage.constant[0]:
            return "its input is constant"
        case ops.Binary() if all(usage.constant):
            return "both operands are constant"
        case ops.Add() | ops.Mul() if _ranks_differ(usage):
            return "its operands differ in rank"
        case ops.Softmax(beta=beta) if beta != 1:
            return "beta is not 1"
        case ops.AddN() if len(inputs) != 2:
            return "it takes two inputs"
    return None


def _ranks_differ(usage: Usage) -> bool:
    """A constant scalar or vector is understood; anything else must have the result's rank."""
    operands = zip(usage.inputs, usage.constant, strict=True)
    return any(
        x.rank != usage.outputs[0].rank and not (constant and x.rank < 2)
        for x, constant in operands
    )
