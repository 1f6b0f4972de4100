"""What XNNPACK, the CPU delegate of current LiteRT, takes. The rest runs on slower kernels."""

from __future__ import annotations

from ...schema import ops
from ...schema.tensor_types import F16, F32, I8, U8, TensorType
from .kernel_table import KernelTable
from .usage import Usage

_KERNELS = KernelTable("""
float32 int8 uint8:
    ADD SUB MUL LOGISTIC TANH ELU LEAKY_RELU QUANTIZE DEQUANTIZE MAX_POOL_2D RESIZE_BILINEAR MEAN
    SUM REDUCE_MAX REDUCE_MIN RESHAPE TRANSPOSE PAD DEPTH_TO_SPACE SPACE_TO_DEPTH CONCATENATION
    SPLIT SLICE STRIDED_SLICE CONV_2D DEPTHWISE_CONV_2D TRANSPOSE_CONV FULLY_CONNECTED BATCH_MATMUL

float32:
    DIV MAXIMUM MINIMUM SQUARED_DIFFERENCE PRELU ABS NEG SQUARE SQRT RSQRT EXP LOG SIN COS FLOOR
    CEIL ROUND GELU HARD_SWISH RELU RELU6 RELU_N1_TO_1 SOFTMAX AVERAGE_POOL_2D

hybrid: CONV_2D TRANSPOSE_CONV FULLY_CONNECTED BATCH_MATMUL

float16: DEQUANTIZE
""")
_MAX_RANK = 6


def declines(usage: Usage) -> str | None:
    op, inputs = usage.op, usage.inputs
    if isinstance(op, ops.Dequantize) and usage.constant[0]:
        return None  # done once, when the model is loaded
    if objection := _KERNELS.objection(usage):
        return objection
    if max(tensor.rank for tensor in usage.tensors) > _MAX_RANK:
        return f"its rank is above {_MAX_RANK}"
    if not usage.has_fixed_settings:
        return "a shape or position is computed at run time"
    activations = (
        [inputs[0], *usage.outputs]
        if isinstance(op, ops.Weighted | ops.BatchMatMul)
        else usage.tensors
    )
    if not all(map(_is_real, activations)):
        return "it takes float32, and 8-bit tensors with one scale"
    match op:
        case ops.Weighted() | ops.Prelu() if not all(usage.constant[1:]):
            return "its weights are computed at run time"
        case ops.FullyConnected() if (q := inputs[1].quantization) and q.block_size % 32:
            return "its block size is not a multiple of 32"
        case ops.BatchMatMul() if (q := inputs[1].quantization) and q.zero_point.any():
            return "its second operand's zero point is not 0"
        case ops.Softmax(beta=beta) if beta != 1:
            return "beta is not 1"
        case ops.Concatenation() if len(inputs) > 5:
            return "it has more than 5 inputs"
        case ops.Split() if not 2 <= len(usage.outputs) <= 4:
            return "it takes 2 to 4 parts"
        case ops.Slice() if -1 in usage.settings[1]:
            return "a size is -1"
        case ops.StridedSlice() if set(op.strides) != {1} or not op.is_plain:
            return "it takes strides of 1, and adds and drops no axes"
        case ops.Additive() | ops.Mul() if inputs[0].quantization and not _scales_fit(usage):
            return "its scales are too far apart"
    return None


def _is_real(tensor: TensorType) -> bool:
    scaled = tensor.dtype in (I8, U8) and tensor.quantization and tensor.quantization.per_tensor
    return tensor.dtype in (F32, F16) or bool(scaled)


def _scales_fit(usage: Usage) -> bool:
    a, b, result = (
        tensor.quantization.scale.item() for tensor in usage.tensors if tensor.quantization
    )
    if isinstance(usage.op, ops.Mul):
        return 2**-16 <= a * b / result < 256
    return all(2**-10 <= scale / result < 256 for scale in (a, b))
