"""What TFLite Micro's reference kernels run. It has nothing to fall back on."""

from __future__ import annotations

from ...schema import ops
from ...schema.tensor_types import F16, I32, I64
from .kernel_table import KernelTable
from .usage import Usage

_KERNELS = KernelTable("""
any:
    RESHAPE CONCATENATION REVERSE_V2 BROADCAST_TO SHAPE SQUEEZE EXPAND_DIMS BROADCAST_ARGS IF WHILE
    CALL_ONCE VAR_HANDLE READ_VARIABLE ASSIGN_VARIABLE

float32 int8 int16:
    RELU RELU6 LEAKY_RELU LOGISTIC TANH ABS RSQRT MAXIMUM MINIMUM GREATER ADD SUB MUL MEAN SUM
    SOFTMAX SELECT_V2 CAST CONV_2D DEPTHWISE_CONV_2D TRANSPOSE_CONV FULLY_CONNECTED BATCH_MATMUL
    MAX_POOL_2D AVERAGE_POOL_2D RESIZE_NEAREST_NEIGHBOR TRANSPOSE SLICE STRIDED_SLICE PAD PADV2
    DYNAMIC_UPDATE_SLICE SPLIT SPLIT_V PACK UNPACK UNIDIRECTIONAL_SEQUENCE_LSTM

float32 int8:
    HARD_SWISH ELU PRELU SQUARED_DIFFERENCE EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER_EQUAL REDUCE_MAX
    REDUCE_MIN LOG_SOFTMAX L2_NORMALIZATION ARG_MAX ARG_MIN RESIZE_BILINEAR DEPTH_TO_SPACE
    SPACE_TO_DEPTH MIRROR_PAD GATHER GATHER_ND SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND ADD_N SVDF FILL
    EMBEDDING_LOOKUP ZEROS_LIKE

float32: NEG SQUARE SQRT EXP LOG SIN COS FLOOR CEIL ROUND FLOOR_DIV FLOOR_MOD DIV CUMSUM L2_POOL_2D

int32:
    ADD SUB MUL DIV MAXIMUM MINIMUM SQUARED_DIFFERENCE EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER
    GREATER_EQUAL CAST SLICE STRIDED_SLICE PAD PADV2 DYNAMIC_UPDATE_SLICE FILL PACK UNPACK SPLIT
    SPLIT_V ZEROS_LIKE

bool: LOGICAL_NOT LOGICAL_AND LOGICAL_OR REDUCE_ALL EQUAL NOT_EQUAL CAST SLICE STRIDED_SLICE

float32 int8 uint8 int16: QUANTIZE

int8 uint8 int16: DEQUANTIZE
""")
MAX_RANK = 6
MAX_CONCATENATED = 10


def declines(usage: Usage) -> str | None:
    op, inputs = usage.op, usage.inputs
    if objection := _KERNELS.objection(usage):
        return objection
    if max((tensor.rank for tensor in usage.tensors), default=0) > MAX_RANK:
        return f"its rank is above {MAX_RANK}"
    if not usage.has_fixed_settings or not all(tensor.is_static for tensor in usage.tensors):
        return "a shape is not known until run time"
    if any(tensor.dtype == F16 for tensor in usage.tensors):
        return "it has no float16"
    match op:
        case ops.Dequantize() | ops.Quantize() if any(
            t.is_per_axis or t.is_int4 for t in usage.tensors
        ):
            return "it converts only with one scale, and not int4"
        case ops.EmbeddingLookup() if inputs[1].is_per_axis:
            return "it takes one scale for the table"
        case ops.Concatenation() if len(inputs) > MAX_CONCATENATED:
            return f"it has more than {MAX_CONCATENATED} inputs"
        case ops.Gather() | ops.GatherNd() if inputs[1].dtype != I32:
            return "the indices must be int32"
        case ops.Cast() | ops.ArgExtremum() if op.dtype == I64 or (
            op.dtype.kind,
            op.dtype.itemsize,
        ) == ("u", 1):
            return f"it does not give {op.dtype.name}"
        case ops.Activated() if op.activation != "NONE" and inputs[0].dtype == I32:
            return "it ignores a fused activation on int32"
    return None
