"""Random quantized operators. Each row of `QUANTIZED` takes the data's type, and draws the rest."""

from dataclasses import replace

import numpy as np
from flatlite.schema import ops
from flatlite.schema.tensor_types import F16, F32, I8, I16, I32, I64, U8, Quantization, TensorType
from operator_cases import PLAIN, activated, convolution, each, lstm, rnn, svdf, variable
from operator_files import Case, Operand, constant


def grid(d, dtype, span=None):
    """A scale with which the type covers about `span`."""
    limits = np.iinfo(dtype)
    zero = 0 if dtype == I16 else d.int(limits.min, limits.max)
    span = 2 ** d.real(-1, 5) if span is None else span * 2 ** d.real(-1, 1)
    return Quantization.of(span / (limits.max - limits.min), zero)


def span_of(x):
    return x.quantization.scale.max() * 256**x.array.itemsize


def stored(d, shape, dtype, quantization=None):
    limits = np.iinfo(dtype)
    return Operand(d.array(shape, dtype, limits.min, limits.max), quantization or grid(d, dtype))


def result_grid(d, op, dtype, span):
    fixed = op.fixed_output.get(dtype)
    return Quantization.of(*fixed) if fixed else grid(d, dtype, span)


def unary(op_type, make=None, positive=False):
    def draw(d, dtype):
        op, x = make(d) if make else op_type(), stored(d, (d.int(1, 9), d.int(1, 99)), dtype)
        if positive:
            x = x._replace(array=x.array.clip(min=dtype.type(x.quantization.zero_point.item())))
        return Case(op, x, scale=result_grid(d, op, dtype, span_of(x)))

    return draw


def far_from_zero(x):
    """The runtimes' DIV overflows a shift for quotients far below one step."""
    near = abs(x.array.astype(int) - x.quantization.zero_point.item()) < 40
    return x._replace(array=np.where(near, x.array + x.array.dtype.type(100), x.array))


def binary(op_type):
    def draw(d, dtype):
        shape = (*d.shape(0, 3), 23)
        a, b = stored(d, shape, dtype), stored(d, d.broadcastable(shape), dtype)
        if issubclass(op_type, ops.Comparison):
            return Case(op_type(), a, b)
        if op_type is ops.Div:
            a, b = far_from_zero(a), far_from_zero(b)
        total = span_of(a) + span_of(b)
        products = {ops.Mul: span_of(a) * span_of(b) / 2, ops.SquaredDifference: total**2 / 4}
        span = products.get(op_type, 8 * span_of(a) / span_of(b) if op_type is ops.Div else total)
        return Case(activated(d, op_type), a, b, scale=grid(d, dtype, span))

    return draw


def like_plain(op_type):
    """The plain row's op and shapes, with all data on one scale."""

    def draw(d, dtype):
        case = next(c for c in iter(lambda: PLAIN[op_type.code](d), None) if F32 in types(c))
        shared = grid(d, dtype)
        if op_type in (ops.AddN, ops.Cumsum):  # Micro's kernels subtract it once too often
            shared = Quantization.of(shared.scale, zero_point=0)
        operands = [
            stored(d, x.array.shape, dtype, shared) if x.array.dtype == F32 else x
            for x in case.operands
        ]
        if op_type in (ops.Mean, ops.Sum, ops.Cumsum, ops.AddN):
            span = span_of(operands[0]) * (1 if op_type is ops.Mean else 4)
            return Case(case.op, *operands, scale=d.pick(shared, grid(d, dtype, span)))
        return Case(case.op, *operands)

    def types(case):
        return [x.array.dtype for x in case.operands]

    return draw


def weights_of(d, op, shape, per_channel, bits=None):
    is_product = isinstance(op, ops.BatchMatMul)
    count, axis = (
        (shape[op.output_axis], op.output_axis) if per_channel and not is_product else (1, 0)
    )
    top = 7 if bits else 127
    scales = d.array(count, F32, 1, 3) / top
    return constant(d.array(shape, I8, -top, top), Quantization.of(scales, 0, axis, bits))


def weighted(op_type, bits=None, bias_dtype=None):
    def draw(d, dtype):
        op, x_shape, shape = convolution(d, op_type)
        x = stored(d, x_shape, dtype)
        if dtype == U8 or op_type is ops.BatchMatMul:
            weights = stored(d, shape, dtype, grid(d, dtype, 1))._replace(role="constant")
        else:
            weights = weights_of(d, op, shape, d.flag(), bits)
        scale = grid(d, dtype, 4 * span_of(x))
        if op_type is ops.BatchMatMul:
            return Case(op, x, weights._replace(role=d.pick("input", "constant")), scale=scale)
        bias = d.array(
            shape[op.output_axis], bias_dtype or (I64 if dtype == I16 else I32), -9999, 9999
        )
        bias_scale = Quantization.of(x.quantization.scale * weights.quantization.scale)
        return Case(op, x, weights, constant(bias, bias_scale), scale=scale)

    return draw


def hybrid(op_type, bits=None, per_channel=None):
    def draw(d, dtype):
        op, x, shape = convolution(d, op_type)
        if hasattr(op, "asymmetric_inputs"):
            op = replace(op, asymmetric_inputs=d.flag())
        weights = weights_of(d, op, shape, d.flag() if per_channel is None else per_channel, bits)
        bias = [] if op_type is ops.BatchMatMul else [constant(d.array(shape[op.output_axis]))]
        return Case(op, d.array(x, F32, -4), weights, *bias)

    return draw


def blockwise(d, dtype):
    rows, blocks, size = d.int(4, 9), d.int(1, 3), d.pick(32, 64)
    scales = d.array((rows, blocks), F16, 1, 3).astype(F32)
    quantization = Quantization(scales, np.zeros(scales.shape, I64), 0, 4, size)
    weights = constant(d.array((rows, blocks * size), I8, -7, 7), quantization)
    x = d.array((d.int(1, 4), blocks * size))
    return Case(ops.FullyConnected(asymmetric_inputs=True), x, weights, constant(d.array(rows)))


def embedding(bits, per_row):
    def draw(d, dtype):
        table = weights_of(d, ops.FullyConnected(), (7, 2 * d.int(1, 5)), per_row, bits)
        return Case(ops.EmbeddingLookup(), d.array(5, I32, 0, 6), table)

    return draw


def hybrid_cell(plain, slots):
    def draw(d, dtype):
        case = plain(d)
        operands = [
            weights_of(d, ops.BatchMatMul(), x.array.shape, False) if x and slot in slots else x
            for slot, x in enumerate(case.operands)
        ]
        return Case(replace(case.op, asymmetric_inputs=d.flag()), *operands)

    return draw


def integer_lstm(d, dtype):
    plain = lstm(d, plain=True)
    x, hidden = stored(d, plain.inputs[0].shape, dtype, grid(d, dtype, 4)), grid(d, dtype, 2)
    weights = [weights_of(d, ops.BatchMatMul(), w.array.shape, False) for w in plain.operands[1:9]]
    batch, cells = plain.operands[19].array.shape
    biases = [constant(d.array(cells, I64 if dtype == I16 else I32, -9999, 9999)) for _ in range(4)]
    states = (
        variable(batch, cells, dtype=dtype, quantization=hidden),
        variable(batch, cells, dtype=I16, quantization=Quantization.of(2.0 ** -d.int(10, 14))),
    )
    return Case(
        replace(plain.op, cell_clip=d.pick(0, 0.8, 10)),
        *(x, *weights, *[None] * 3, *biases, None, None, *states, *[None] * 4),
        scale=hidden,
        intermediates=[TensorType(F32, (0,))] * 4 + [TensorType(dtype, (0,), hidden)],
    )


def integer_svdf(d, dtype):
    plain = svdf(d)
    x, features, times, bias, state = (operand.array.shape for operand in plain.operands)
    return Case(
        replace(plain.op, function="RELU"),
        stored(d, x, I8, grid(d, I8, 4)),
        weights_of(d, ops.BatchMatMul(), features, False),
        constant(d.array(times, I16, -999, 999), Quantization.of(0.001)),
        constant(d.array(bias, I32, -99999, 99999)),
        variable(*state, dtype=I16, quantization=grid(d, I16, 16)),
        scale=grid(d, I8, 16),
    )


def quantize(d, dtype):
    return Case(ops.Quantize(dtype), d.array((3, 99), F32, -30, 30), scale=grid(d, dtype))


def requantize(d, dtype):
    x, target = (
        stored(d, (3, 99), dtype),
        d.pick(I8, U8 if dtype == U8 else I16, I32 if dtype == I16 else I8),
    )
    return Case(
        ops.Quantize(target), x, scale=grid(d, I16 if target == I32 else target, span_of(x))
    )


def dequantize_channels(bits):
    def draw(d, dtype):
        op = d.pick(ops.Conv2D(), ops.DepthwiseConv2D())
        return Case(ops.Dequantize(F32), weights_of(d, op, d.ints(4, 2, 5), True, bits))

    return draw


def concatenate_scales(d, dtype):
    parts = stored(d, (3, 40), dtype), stored(d, (2, 40), dtype)
    return Case(ops.Concatenation(0), *parts, scale=grid(d, dtype))


def add_powers_of_two(d, dtype):
    a, b = (stored(d, (99,), I16, Quantization.of(2.0**-n)) for n in (10, d.int(10, 13)))
    return Case(ops.Sub(), a, b, scale=a.quantization, options={"pot_scale_int16": True}, version=1)


def softmax_to_int16(d, dtype):
    return Case(
        ops.Softmax(), stored(d, (5, 31), I8), scale=Quantization.of(2**-16, -32768), dtype=I16
    )


def rows(dtypes, draws):
    return {f"{name}-{dtype}": (draw, dtype) for name, draw in draws.items() for dtype in dtypes}


CONVOLUTIONS = ops.Conv2D, ops.DepthwiseConv2D, ops.TransposeConv, ops.FullyConnected
QUANTIZED = {
    **rows((I8, U8, I16), {
        **each(weighted, *CONVOLUTIONS),
        **each(binary, ops.Add, ops.Sub, ops.Mul, ops.Less, ops.GreaterEqual, ops.Equal),
        **each(unary, ops.Relu, ops.Relu6, ops.Logistic, ops.Tanh),
        **each(like_plain, ops.MaxPool2D, ops.AveragePool2D, ops.Mean, ops.ReduceMax, ops.Pad),
        **each(like_plain, ops.ResizeBilinear, ops.ResizeNearestNeighbor, ops.Concatenation),
        **each(like_plain, ops.Maximum, ops.Gather, ops.SpaceToBatchNd, ops.PadV2, ops.Sum),
        "LEAKY_RELU": unary(ops.LeakyRelu, lambda d: ops.LeakyRelu(d.real(0, 1))),
        "SOFTMAX": unary(ops.Softmax, lambda d: ops.Softmax(d.pick(1, 0.7))),
        "GELU": unary(ops.Gelu, lambda d: ops.Gelu(d.flag())),
        "QUANTIZE": quantize,
        "requantize": requantize,
        "DEQUANTIZE": lambda d, dtype: Case(ops.Dequantize(F32), stored(d, (99,), dtype)),
    }),
    **rows((I8, U8), {
        **each(binary, ops.Div, ops.Prelu, ops.NotEqual, ops.Greater),
        **each(unary, ops.HardSwish, ops.ReluN1To1, ops.Relu0To1, ops.LogSoftmax),
        **each(unary, ops.L2Normalization),
        **each(like_plain, ops.ArgMax, ops.TopKV2),
    }),
    **rows((I8, I16), {
        **each(weighted, ops.BatchMatMul),
        **each(unary, ops.Abs, ops.Exp),
        **each(lambda op_type: unary(op_type, positive=True), ops.Sqrt, ops.Rsqrt, ops.Log),
        **each(binary, ops.SquaredDifference),
        "FULLY_CONNECTED-int4": weighted(ops.FullyConnected, bits=4),
        "LSTM": integer_lstm,
    }),
    **rows([I8], {
        **each(unary, ops.Elu),
        **each(like_plain, ops.AddN, ops.Cumsum),
        "CONV_2D-int4": weighted(ops.Conv2D, bits=4),
        "DEPTHWISE_CONV_2D-int4": weighted(ops.DepthwiseConv2D, bits=4),
        "DEQUANTIZE-channels": dequantize_channels(None),
        "DEQUANTIZE-int4": dequantize_channels(4),
        "SOFTMAX-to-int16": softmax_to_int16,
        "SVDF": integer_svdf,
    }),
    **rows([U8], {"CONCATENATION-rescaled": concatenate_scales}),
    **rows([I16], {
        "CONV_2D-int32-bias": weighted(ops.Conv2D, bias_dtype=I32),
        "FULLY_CONNECTED-int32-bias": weighted(ops.FullyConnected, bias_dtype=I32),
        "SUB-powers-of-two": add_powers_of_two,
    }),
    **rows([F32], {
        **each(hybrid, ops.Conv2D, ops.TransposeConv, ops.BatchMatMul),
        "DEPTHWISE_CONV_2D": hybrid(ops.DepthwiseConv2D, per_channel=True),
        "FULLY_CONNECTED": hybrid(ops.FullyConnected, per_channel=False),
        "FULLY_CONNECTED-channels": hybrid(ops.FullyConnected, per_channel=True),
        "FULLY_CONNECTED-int4": hybrid(ops.FullyConnected, bits=4),
        "FULLY_CONNECTED-blockwise": blockwise,
        "EMBEDDING_LOOKUP": embedding(None, per_row=False),
        "EMBEDDING_LOOKUP-rows": embedding(None, per_row=True),
        "EMBEDDING_LOOKUP-int4": embedding(4, per_row=True),
        "LSTM": hybrid_cell(lstm, {*range(1, 12), 16}),
        "RNN": hybrid_cell(rnn, {1, 2}),
        "SVDF": hybrid_cell(svdf, {1, 2}),
    }),
}  # fmt: skip
