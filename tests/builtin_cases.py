"""One small model for each common builtin and element type, written without any rewriting."""

import flatlite
import numpy as np
from flatlite.schema import ops
from flatlite.schema.tensor_types import Quantization

SHAPE = (1, 4, 6, 8)
KINDS = ["float32", "int32", "int64", "bool", "int8", "quantized int8", "quantized int16"]


def constant(b, x, *shape):
    data = np.random.default_rng(0).integers(1, 4, shape)
    return b.constant(data, x.dtype, x.quantization)


def layer(op, *weights_shape):
    def apply(b, x):
        if not x.quantization:
            weights, bias_dtype, bias_scale = constant(b, x, *weights_shape), x.dtype, None
        else:
            weights = b.constant(np.ones(weights_shape), np.int8, Quantization.of(0.125))
            bias_dtype = np.int32 if x.dtype == np.int8 else np.int64
            bias_scale = Quantization.of(x.quantization.scale * 0.125)
        bias = b.constant(np.ones(weights_shape[op.output_axis]), bias_dtype, bias_scale)
        return b.emit(op, x, weights, bias)

    return apply


def _plain(family):
    return [op for op in ops.BUILTINS.values() if issubclass(op, family) and not op.table]


_UNARY = [op for op in _plain(ops.Unary) if not issubclass(op, ops.OfComplex | ops.ZerosLike)]
_BINARY = [*_plain(ops.Binary), ops.Add, ops.Sub, ops.Mul, ops.Div]
_REDUCE = [op for op in ops.BUILTINS.values() if issubclass(op, ops.Reduce)]
_PADS = [(0, 0), (1, 2), (0, 1), (0, 0)]

CASES = {
    **{op.code: lambda b, x, op=op: b.emit(op(), x) for op in _UNARY},
    **{op.code: lambda b, x, op=op: b.emit(op(), x, constant(b, x, 8)) for op in _BINARY},
    **{op.code: lambda b, x, op=op: b.emit(op((1, 2), True), x) for op in _REDUCE},
    "ATAN2": lambda b, x: b.emit(ops.Atan2(), x, constant(b, x, *SHAPE)),
    "GELU": lambda b, x: b.gelu(x),
    "LEAKY_RELU": lambda b, x: b.leaky_relu(x),
    "SOFTMAX": lambda b, x: b.softmax(x),
    "LOG_SOFTMAX": lambda b, x: b.log_softmax(x),
    "L2_NORMALIZATION": lambda b, x: b.l2_normalization(x),
    "CUMSUM": lambda b, x: b.cumsum(x, 2),
    "ARG_MAX": lambda b, x: b.arg_max(x, 2, np.int32),
    "ARG_MIN": lambda b, x: b.arg_min(x, 2, np.int32),
    "TOPK_V2": lambda b, x: b.top_k(x, 3)[0],
    "CAST": lambda b, x: b.cast(x, np.int32 if x.dtype == np.float32 else np.float32),
    "SELECT_V2": lambda b, x: b.select(np.arange(8) % 3 == 0, x, constant(b, x, 6, 1)),
    "CONV_2D": layer(ops.Conv2D(padding="SAME"), 3, 2, 3, 8),
    "DEPTHWISE_CONV_2D": layer(ops.DepthwiseConv2D(), 1, 2, 3, 8),
    "TRANSPOSE_CONV": layer(ops.TransposeConv((1, 8, 12, 3), (2, 2), "SAME"), 3, 2, 3, 8),
    "FULLY_CONNECTED": layer(ops.FullyConnected(True), 3, 8),
    "BATCH_MATMUL": lambda b, x: b.emit(ops.BatchMatMul(adj_y=True), x, x),
    "MAX_POOL_2D": lambda b, x: b.max_pool_2d(x, (2, 3)),
    "AVERAGE_POOL_2D": lambda b, x: b.average_pool_2d(x, (2, 3)),
    "RESIZE_BILINEAR": lambda b, x: b.resize_bilinear(x, (8, 9)),
    "RESIZE_NEAREST_NEIGHBOR": lambda b, x: b.resize_nearest_neighbor(x, (8, 9)),
    "DEPTH_TO_SPACE": lambda b, x: b.depth_to_space(x, 2),
    "SPACE_TO_DEPTH": lambda b, x: b.space_to_depth(x, 2),
    "RESHAPE": lambda b, x: b.reshape(x, (24, 8)),
    "TRANSPOSE": lambda b, x: b.transpose(x, (0, 3, 1, 2)),
    "CONCATENATION": lambda b, x: b.concatenate([x, x], 2),
    "SLICE": lambda b, x: x[:, 1:3],
    "STRIDED_SLICE": lambda b, x: x[:, :, ::2],
    "PAD": lambda b, x: b.pad(x, _PADS),
    "PADV2": lambda b, x: b.pad(x, _PADS, constant(b, x)),
    "MIRROR_PAD": lambda b, x: b.mirror_pad(x, _PADS),
    "REVERSE_V2": lambda b, x: b.reverse(x, 2),
    "TILE": lambda b, x: b.tile(x, (1, 2, 1, 3)),
    "BROADCAST_TO": lambda b, x: b.broadcast_to(x, (3, 4, 6, 8)),
    "GATHER": lambda b, x: b.gather(x, [5, 0, 3], 2),
    "GATHER_ND": lambda b, x: b.gather_nd(x, [[0, 3], [0, 1]]),
    "ONE_HOT": lambda b, x: b.one_hot(b.reshape(x, (24, 8)), 5),
    "DYNAMIC_UPDATE_SLICE": lambda b, x: b.dynamic_update_slice(
        x, constant(b, x, 1, 2, 3, 8), [0, 1, 2, 0]
    ),
}


def build(code, kind):
    """The program and an input for it, or None if the op is not defined on that type."""
    dtype = np.dtype(kind.split()[-1])
    scale = {"quantized int8": 1 / 32, "quantized int16": 1 / 4096}.get(kind)
    b = flatlite.Builder()
    try:
        y = CASES[code](b, b.input("x", SHAPE, dtype, scale and Quantization.of(scale)))
    except flatlite.InvalidModel:
        return None
    if scale and y.op.scaling is ops.Scaling.FLOAT_ONLY:
        return None
    if kind == "int8" and (y.op.scaling is not ops.Scaling.SAME or y.op.dtypes == (np.float32,)):
        return None  # kernels that expect scales abort, or compute nonsense
    values = np.random.default_rng(1).uniform(0.3, 3.5, SHAPE)
    return b.build(y), (values > 2 if kind == "bool" else values / (scale or 1)).astype(dtype)
