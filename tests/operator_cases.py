"""Random operators on plain numbers: each row of `PLAIN` draws options, shapes and data."""

import numpy as np
from flatlite.schema import ops
from flatlite.schema.tensor_types import BOOL, C64, F16, F32, I8, I16, I32, I64, U8, U32
from operator_files import Case, Operand, constant


class Draw:
    def __init__(self, *seed):
        self.rng = np.random.default_rng(seed)

    def int(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def ints(self, count, low, high):
        return tuple(self.int(low, high) for _ in range(count))

    def real(self, low, high):
        return float(np.float32(self.rng.uniform(low, high)))

    def pick(self, *choices):
        return choices[self.int(0, len(choices) - 1)]

    def flag(self):
        return self.pick(False, True)

    def shape(self, least=1, most=4):
        return self.ints(self.int(least, most), 1, 6)

    def array(self, shape, dtype=F32, low=-9, high=9):
        if dtype.kind == "f":
            return self.rng.uniform(low / 3, high / 3, shape).astype(dtype)
        if dtype.kind == "b":
            return np.asarray(self.rng.random(shape) < 0.5)
        low = max(low, np.iinfo(dtype).min)
        return np.asarray(self.rng.integers(low, high + 1, shape), dtype)

    def tensor(self, least=1, most=4, dtypes=(F32, I32)):
        return self.array(self.shape(least, most), self.pick(*dtypes))

    def broadcastable(self, shape):
        return tuple(self.pick(1, n, n) for n in shape[self.pick(0, self.int(0, len(shape))) :])

    def activation(self):
        return self.pick("NONE", *ops.ACTIVATIONS)

    def window(self, rank=2):
        return {"stride": self.ints(rank, 1, 3), "padding": self.pick("SAME", "VALID")}

    def axes(self, rank):
        return tuple(sorted(set(self.ints(self.int(1, rank), 0, rank - 1))))


def activated(d, op_type):
    return op_type(activation=d.activation()) if issubclass(op_type, ops.Activated) else op_type()


def unary(op_type, low=-9):
    return lambda d: Case(op_type(), d.array(d.shape(0), d.pick(*op_type.dtypes), low))


def binary(op_type, low=-9, nonzero=False):
    def draw(d):
        shape, dtype = d.shape(0), d.pick(*op_type.dtypes)
        a, b = (d.array(d.broadcastable(shape), dtype, low) for _ in range(2))
        return Case(activated(d, op_type), a, np.where(b == 0, dtype.type(1), b) if nonzero else b)

    return draw


def reduction(op_type):
    def draw(d):
        x = d.tensor(dtypes=op_type.dtypes)
        small = x.clip(-1, 1) if op_type is ops.ReduceProd else x
        return Case(op_type(d.axes(x.ndim), d.flag()), small)

    return draw


def convolution(d, op_type):
    """An op, with the shapes of its input and weights."""
    settings = {"activation": d.activation()}
    if op_type is ops.BatchMatMul:
        op, batch, (m, k, n) = op_type(d.flag(), d.flag()), d.shape(0, 2), d.ints(3, 1, 9)
        a, b = ((k, m) if op.adj_x else (m, k)), ((n, k) if op.adj_y else (k, n))
        return op, d.broadcastable(batch) + a, d.broadcastable(batch) + b
    inputs, outputs = d.ints(2, 1, 9)
    if op_type is ops.FullyConnected:
        return op_type(d.flag(), **settings), (*d.shape(1, 3), 4 * inputs), (outputs, 4 * inputs)
    rank = op_type.weights_rank - 2
    settings |= d.window(rank)
    window, dilation = d.ints(rank, 1, 4), d.ints(rank, 1, 2)
    dilation = (1, 1) if op_type is ops.TransposeConv else dilation
    spans = ops.dilated(window, dilation)
    sizes = [(span if settings["padding"] == "VALID" else 1) + d.int(0, 6) for span in spans]
    x = (d.int(1, 2), *sizes)
    if op_type in (ops.TransposeConv, ops.Conv3DTranspose):
        axes = zip(sizes, spans, settings["stride"], strict=True)
        small = (x[0], *(ops.window_count(*axis, settings["padding"]) for axis in axes), inputs)
        if op_type is ops.TransposeConv:
            return op_type((*x, outputs), **settings), small, (outputs, *window, inputs)
        op = op_type((*x, outputs), dilation=dilation, **settings)
        return op, small, (*window, outputs, inputs)
    op, groups = op_type(dilation=dilation, **settings), d.pick(1, 1, 2, 3)
    if op_type is ops.Conv2D:
        return op, (*x, inputs * groups), (outputs * groups, *window, inputs)
    if op_type is ops.DepthwiseConv2D:
        return op, (*x, inputs), (1, *window, inputs * groups)
    return op, (*x, inputs), (*window, inputs, outputs)


def weighted(op_type):
    def draw(d):
        op, x, weights = convolution(d, op_type)
        bias = [] if op_type is ops.BatchMatMul else [d.array(weights[op.output_axis])]
        return Case(op, d.array(x), constant(d.array(weights) / 8), *map(constant, bias))

    return draw


def pool(op_type):
    def draw(d):
        op = op_type(d.ints(2, 1, 5), activation=d.activation(), **d.window())
        sizes = ((n if op.padding == "VALID" else 1) + d.int(0, 6) for n in op.filter)
        return Case(op, d.array((d.int(1, 2), *sizes, d.int(1, 5))))

    return draw


def resize(op_type):
    def draw(d):
        flags = d.pick((False, False), (True, False), (False, True))
        return Case(op_type(d.ints(2, 1, 13), *flags), d.array(d.shape(4, 4)))

    return draw


def on_tensor(make, least=1, most=4, dtypes=(F32, I32)):
    """`make(d, x)` gives the op, or the op and its other operands."""

    def draw(d):
        x = d.tensor(least, most, dtypes)
        made = make(d, x)
        op, *others = made if isinstance(made, tuple) else [made]
        return Case(op, x, *others)

    return draw


def axis_of(d, x):
    return d.int(0, x.ndim - 1)


def slice_(d, x):
    begin = tuple(d.int(0, n - 1) for n in x.shape)
    return ops.Slice(begin, tuple(d.int(1, n - at) for n, at in zip(x.shape, begin, strict=True)))


def strided_slice(d, x):
    shrink = d.pick(0, d.int(0, 2**x.ndim - 1))
    begin, end = ([d.int(-n, n - 1) for n in x.shape] for _ in range(2))
    strides = tuple(1 if shrink >> axis & 1 else d.pick(1, 1, 2, -1, -3) for axis in range(x.ndim))
    masks = (mask & ~shrink for mask in d.ints(2, 0, 2**x.ndim - 1))
    return ops.StridedSlice(tuple(begin), tuple(end), strides, *masks, shrink_axis_mask=shrink)


def pads(d, x):
    return tuple(d.ints(2, 0, n - 1) for n in x.shape)


def concatenation(d, x):
    axis = axis_of(d, x)
    other = d.array((*x.shape[:axis], d.int(1, 4), *x.shape[axis + 1 :]), x.dtype)
    return ops.Concatenation(axis), other


def split(d, x):
    axis = axis_of(d, x)
    return ops.Split(d.pick(*(n for n in range(1, 7) if x.shape[axis] % n == 0)), axis)


def split_v(d, x):
    axis = axis_of(d, x)
    cut = d.int(0, x.shape[axis])
    return ops.SplitV((cut, x.shape[axis] - cut), axis)


def gather(d, x):
    axis = axis_of(d, x)
    batch = d.int(0, axis)
    indices = d.array(x.shape[:batch] + d.shape(0, 2), d.pick(I32, I64), 0, x.shape[axis] - 1)
    return ops.Gather(axis, batch), indices


def coordinates(d, shape):
    count = d.shape(0, 2)
    return np.stack([d.array(count, I32, 0, n - 1) for n in shape[: d.int(1, len(shape))]], -1)


def scatter_nd(d):
    indices = coordinates(d, shape := d.shape())
    updates = d.array(indices.shape[:-1] + shape[indices.shape[-1] :])
    return Case(ops.ScatterNd(shape), indices[None], updates[None])


def update_slice(d, x):
    update = d.array([d.int(1, n) for n in x.shape], x.dtype)
    return ops.DynamicUpdateSlice(), update, d.array(x.ndim, I32, -2, 6)


def one_hot(d):
    indices = d.tensor(0, 3, [I32])
    op = ops.OneHot(d.int(1, 7), d.int(-1, indices.ndim))
    return Case(op, indices, d.array(()), d.array(()))


def range_(d):
    dtype = d.pick(F32, I32)
    start, step = d.array((), dtype), d.array((), dtype, 1) * dtype.type(d.pick(1, -1))
    return Case(ops.Range(), start, dtype.type(start + step * d.real(0.5, 9)), step)


def suppression(op_type):
    def draw(d):
        count, limits = d.int(1, 20), [d.real(0.1, 0.8), d.real(0, 0.5)]
        limits += [d.pick(0, 0.5)] * (op_type is ops.NonMaxSuppressionV5)
        boxes, scores = d.array((count, 4)), d.array(count, F32, 0, 3)
        return Case(op_type(d.int(1, 12)), boxes, scores, *map(constant, np.float32(limits)))

    return draw


def blocks(op_type):
    def draw(d):
        (n, h, w, c), k = d.shape(4, 4), d.int(1, 3)
        shape = (n, h, w, c * k * k) if op_type is ops.DepthToSpace else (n, h * k, w * k, c)
        return Case(op_type(k), d.array(shape))

    return draw


def space_to_batch(d, x):
    block = d.ints(x.ndim - 2, 1, 3)
    before = d.ints(len(block), 0, 2)
    axes = zip(before, x.shape[1:-1], block, strict=True)
    return ops.SpaceToBatchNd(block, tuple((at, -(at + n) % k) for at, n, k in axes))


def batch_to_space(d):
    block = d.ints(d.int(1, 2), 1, 3)
    x = d.array((np.prod(block) * d.int(1, 2), *d.ints(len(block) + 1, 3, 5)))
    return Case(ops.BatchToSpaceNd(block, tuple(d.ints(2, 0, 1) for _ in block)), x)


def select(op_type):
    def draw(d):
        x = d.tensor()
        rows = d.pick(x.shape, x.shape[:1], ())
        condition = d.array(rows if op_type is ops.Select else d.broadcastable(x.shape), BOOL)
        return Case(op_type(), condition, x, d.array(x.shape, x.dtype))

    return draw


def reverse_sequence(d, x):
    steps, batch = d.rng.permutation(x.ndim)[:2].tolist()
    return ops.ReverseSequence(steps, batch), d.array(x.shape[batch], I32, 0, x.shape[steps])


def segments(op_type):
    return on_tensor(lambda d, x: (op_type(5), d.array(x.shape[: d.int(1, x.ndim)], I32, -1, 4)))


def sparse_to_dense(d):
    indices = np.argwhere(d.array(shape := d.shape(), BOOL) | (np.indices(shape).sum(0) == 0))
    values = d.array(d.pick((), len(indices)))
    return Case(ops.SparseToDense(shape), indices.astype(I32), values, d.array(()))


def of_complex(op_type):
    return lambda d: Case(op_type(), d.array((*d.shape(), 2)).view(C64))


def variable(*shape, dtype=F32, quantization=None):
    return Operand(np.zeros(shape, dtype), quantization, "variable")


def lstm(d, plain=False):
    batch, steps, features, cells = d.ints(4, 2, 6)
    coupled, peepholes, projected, normed = (not plain and d.flag() for _ in range(4))
    outputs = d.int(1, 5) if projected else cells

    def gates(*shape, present=True, count=4):
        wanted = [present and not coupled] + [present] * (count - 1)
        return [constant(d.array(shape) / 4) if flag else None for flag in wanted]

    clips = (0, 0) if plain else (d.pick(0, 0.7), d.pick(0, 0.4))
    op = ops.SequenceLstm("TANH", d.flag(), *clips)
    return Case(
        op,
        d.array((steps, batch, features) if op.time_major else (batch, steps, features)),
        *gates(cells, features),
        *gates(cells, outputs),
        *gates(cells, present=peepholes, count=3),
        *gates(cells),
        constant(d.array((outputs, cells)) / 4) if projected else None,
        constant(d.array(outputs) / 4) if projected and d.flag() else None,
        variable(batch, outputs),
        variable(batch, cells),
        *gates(cells, present=normed),
    )


def rnn(d):
    batch, steps, features, units = d.ints(4, 1, 6)
    op = ops.SequenceRnn(d.pick("TANH", "RELU"), d.flag())
    x = d.array((steps, batch, features) if op.time_major else (batch, steps, features))
    weights = (constant(d.array(s) / 4) for s in ((units, features), (units, units), units))
    return Case(op, x, *weights, variable(batch, units))


def svdf(d):
    batch, features, units, rank, memory = d.ints(5, 1, 5)
    shapes = (units * rank, features), (units * rank, memory), units
    weights = (constant(d.array(shape)) for shape in shapes)
    state = variable(batch, units * rank * memory)
    return Case(ops.Svdf(d.pick("NONE", "RELU"), rank), d.array((batch, features)), *weights, state)


def each(make, *op_types):
    return {op_type.code: make(op_type) for op_type in op_types}


def cast(d, x):
    return ops.Cast(d.pick(F32, I32, I64, I16, BOOL, *[U8] * (x.dtype != F32)))


FLOATS = (F32,)
PLAIN = {
    **each(unary, ops.Relu, ops.Relu6, ops.ReluN1To1, ops.Relu0To1, ops.Logistic, ops.Tanh),
    **each(unary, ops.HardSwish, ops.Elu, ops.Abs, ops.Neg, ops.Sign, ops.Square, ops.Exp),
    **each(unary, ops.Sin, ops.Cos, ops.Floor, ops.Ceil, ops.Round, ops.LogicalNot, ops.ZerosLike),
    **each(lambda op_type: unary(op_type, low=1), ops.Sqrt, ops.Rsqrt, ops.Log),
    **each(binary, ops.Add, ops.Sub, ops.Mul, ops.Maximum, ops.Minimum, ops.SquaredDifference),
    **each(binary, ops.Equal, ops.NotEqual, ops.Less, ops.LessEqual, ops.Greater, ops.GreaterEqual),
    **each(binary, ops.LogicalAnd, ops.LogicalOr, ops.BitwiseXor, ops.RightShift),
    **each(lambda op_type: binary(op_type, nonzero=True), ops.Div, ops.FloorDiv, ops.FloorMod),
    **each(reduction, ops.Mean, ops.Sum, ops.ReduceProd, ops.ReduceMax, ops.ReduceMin),
    **each(reduction, ops.ReduceAny, ops.ReduceAll),
    **each(weighted, ops.Conv2D, ops.DepthwiseConv2D, ops.TransposeConv, ops.FullyConnected),
    **each(weighted, ops.BatchMatMul, ops.Conv3D, ops.Conv3DTranspose),
    **each(pool, ops.MaxPool2D, ops.AveragePool2D, ops.L2Pool2D),
    **each(resize, ops.ResizeBilinear, ops.ResizeNearestNeighbor),
    **each(blocks, ops.DepthToSpace, ops.SpaceToDepth),
    **each(select, ops.Select, ops.SelectV2),
    **each(suppression, ops.NonMaxSuppressionV4, ops.NonMaxSuppressionV5),
    **each(segments, ops.UnsortedSegmentSum, ops.UnsortedSegmentProd),
    **each(segments, ops.UnsortedSegmentMax, ops.UnsortedSegmentMin),
    **each(of_complex, ops.Real, ops.Imag, ops.ComplexAbs),
    "POW": binary(ops.Pow, low=1),
    "PRELU": on_tensor(lambda d, x: (ops.Prelu(), d.array(d.broadcastable(x.shape))), 1, 4, FLOATS),
    "ATAN2": on_tensor(lambda d, x: (ops.Atan2(), d.array(x.shape)), dtypes=FLOATS),
    "ADD_N": on_tensor(lambda d, x: (ops.AddN(), *d.array((d.int(1, 3), *x.shape), x.dtype))),
    "GELU": on_tensor(lambda d, x: ops.Gelu(d.flag()), dtypes=FLOATS),
    "LEAKY_RELU": on_tensor(lambda d, x: ops.LeakyRelu(d.real(-1, 2)), dtypes=FLOATS),
    "FAKE_QUANT": on_tensor(
        lambda d, x: ops.FakeQuant(d.real(-3, 0), d.real(0.5, 3), d.int(2, 8)), dtypes=FLOATS
    ),
    "CAST": on_tensor(cast, dtypes=(F32, I32, I64, I8, U8, BOOL)),
    "BITCAST": on_tensor(lambda d, x: ops.Bitcast(d.pick(U8, I16, U32))),
    "DEQUANTIZE": on_tensor(lambda d, x: ops.Dequantize(F32), dtypes=[F16]),
    "SOFTMAX": on_tensor(lambda d, x: ops.Softmax(d.pick(1, 0.4)), dtypes=FLOATS),
    "LOG_SOFTMAX": on_tensor(lambda d, x: ops.LogSoftmax(), dtypes=FLOATS),
    "L2_NORMALIZATION": on_tensor(lambda d, x: ops.L2Normalization(), dtypes=FLOATS),
    "LOCAL_RESPONSE_NORMALIZATION": on_tensor(
        lambda d, x: ops.LocalResponseNormalization(d.int(0, 3), 2, 0.25, 0.75), 4, 4, FLOATS
    ),
    "ARG_MAX": on_tensor(lambda d, x: ops.ArgMax(axis_of(d, x), d.pick(I32, I64))),
    "ARG_MIN": on_tensor(lambda d, x: ops.ArgMin(axis_of(d, x), d.pick(I32, I64))),
    "CUMSUM": on_tensor(lambda d, x: ops.Cumsum(axis_of(d, x), d.flag(), d.flag())),
    "TOPK_V2": on_tensor(lambda d, x: ops.TopKV2(d.int(1, x.shape[-1])), dtypes=(F32, I32, U8)),
    "RFFT2D": on_tensor(lambda d, x: ops.Rfft2D((d.pick(1, 2, 8), d.pick(2, 4, 8))), 2, 4, FLOATS),
    "RESHAPE": on_tensor(lambda d, x: ops.Reshape(x.shape[::-1])),
    "SQUEEZE": on_tensor(lambda d, x: ops.Squeeze((x.shape.index(1),) if 1 in x.shape else ())),
    "EXPAND_DIMS": on_tensor(lambda d, x: ops.ExpandDims(d.int(-x.ndim - 1, x.ndim))),
    "TRANSPOSE": on_tensor(lambda d, x: ops.Transpose(tuple(d.rng.permutation(x.ndim)))),
    "SLICE": on_tensor(slice_),
    "STRIDED_SLICE": on_tensor(strided_slice),
    "PAD": on_tensor(lambda d, x: ops.Pad(pads(d, x))),
    "PADV2": on_tensor(lambda d, x: (ops.PadV2(pads(d, x)), x.ravel()[:1])),
    "MIRROR_PAD": on_tensor(lambda d, x: ops.MirrorPad(pads(d, x), d.pick("REFLECT", "SYMMETRIC"))),
    "REVERSE_V2": on_tensor(lambda d, x: ops.ReverseV2((axis_of(d, x),))),
    "TILE": on_tensor(lambda d, x: ops.Tile(d.ints(x.ndim, 1, 3))),
    "BROADCAST_TO": on_tensor(lambda d, x: ops.BroadcastTo((2, *(n + (n == 1) for n in x.shape)))),
    "CONCATENATION": on_tensor(concatenation),
    "PACK": on_tensor(lambda d, x: (ops.Pack(d.int(-x.ndim - 1, x.ndim)), d.rng.permutation(x))),
    "UNPACK": on_tensor(lambda d, x: ops.Unpack(x.shape[axis := axis_of(d, x)], axis)),
    "SPLIT": on_tensor(split),
    "SPLIT_V": on_tensor(split_v),
    "SPACE_TO_BATCH_ND": on_tensor(space_to_batch, 3),
    "BATCH_TO_SPACE_ND": batch_to_space,
    "GATHER": on_tensor(gather),
    "GATHER_ND": on_tensor(lambda d, x: (ops.GatherNd(), coordinates(d, x.shape))),
    "EMBEDDING_LOOKUP": lambda d: Case(
        ops.EmbeddingLookup(), d.array(5, I32, 0, 6), d.array((7, 3))
    ),
    "SCATTER_ND": scatter_nd,
    "DYNAMIC_UPDATE_SLICE": on_tensor(update_slice, dtypes=FLOATS),
    "ONE_HOT": one_hot,
    "WHERE": on_tensor(lambda d, x: ops.Where(), dtypes=(BOOL, I32)),
    "RANGE": range_,
    "SHAPE": on_tensor(lambda d, x: ops.ShapeOf(d.pick(I32, I64))),
    "RANK": on_tensor(lambda d, x: ops.RankOf()),
    "FILL": on_tensor(lambda d, x: ops.Fill(d.shape()), 0, 0),
    "BROADCAST_ARGS": lambda d: Case(
        ops.BroadcastArgs(), np.int32([d.int(1, 5), 1, 3]), np.int32([d.int(1, 5), d.pick(1, 3)])
    ),
    "UNIQUE": on_tensor(lambda d, x: ops.Unique(d.pick(I32, I64)), 1, 1, [I32, U8]),
    "REVERSE_SEQUENCE": on_tensor(reverse_sequence, 2),
    "SEGMENT_SUM": on_tensor(lambda d, x: (ops.SegmentSum(), np.arange(len(x), dtype=I32) // 2)),
    "SPARSE_TO_DENSE": sparse_to_dense,
    "MATRIX_DIAG": on_tensor(lambda d, x: ops.MatrixDiag(), 1, 3),
    "MATRIX_SET_DIAG": on_tensor(
        lambda d, x: (ops.MatrixSetDiag(), d.array((*x.shape[:-2], min(x.shape[-2:])), x.dtype)), 2
    ),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": lstm,
    "UNIDIRECTIONAL_SEQUENCE_RNN": rnn,
    "SVDF": svdf,
}
