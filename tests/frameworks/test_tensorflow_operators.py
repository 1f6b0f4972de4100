"""Every operator in the table, against TensorFlow."""

import inspect
from functools import cache, partial

import numpy as np
import pytest
from flatlite.converter.frontends.tensorflow.operators import OPERATORS
from support import assert_close, convert, op_names, random, run

tf = pytest.importorskip("tensorflow")
raw, v1 = tf.raw_ops, tf.compat.v1


def ints(*shape, low=-9, high=10, dtype=np.int32):
    return np.random.default_rng(shape).integers(low, high, shape).astype(dtype)


def i32(*values):
    return np.array(values, np.int32)


X, Y, IMAGE, VOLUME = random(2, 3, 5), random(3, 1), random(2, 9, 8, 4), random(2, 5, 6, 7, 3)
UNIT, POSITIVE, PLANES = np.tanh(X), np.abs(X) + 0.1, IMAGE.transpose(0, 3, 1, 2).copy()
ROUGH = np.float32([[0, -1.5, 2.5], [0.5, 0, -7]])
ODD = np.float32([[np.nan, np.inf, 1], [-np.inf, 0, -2]])
N, DIVISORS = ints(2, 3, 5), i32(3, -2, 5, -7, 1)
KERNEL, CHANNELS = random(3, 2, 4, 6), [random(4, seed=s) for s in range(3)] + [POSITIVE[0, 0, :4]]
CORNERS = np.abs(random(2, 20, 3, 2)) * 0.3
BOXES = np.concatenate([CORNERS, CORNERS + 0.2 + np.abs(random(2, 20, 3, 2, seed=1)) * 0.3], -1)
SCORES = np.abs(random(2, 20, 3))
CASES = {}


def case(name, function, *inputs):
    assert name not in CASES
    CASES[name] = function, inputs


def applied(op, *constants, **attributes):
    """The raw operator on the graph's inputs, and then on constants."""
    function = getattr(raw, op)
    names = list(inspect.signature(function).parameters)
    return lambda *x: function(**dict(zip(names, (*x, *constants), strict=False)), **attributes)


def each(ops, *inputs, then=(), tag="", **attributes):
    for op in ops.split():
        case(f"{op}{tag and '-'}{tag}", applied(op, *then, **attributes), *inputs)


each("Abs Neg Sign Square Exp Sin Cos Erf Erfc Expm1 Tan Sinh Cosh Asinh Atan Tanh Sigmoid", X)
each("Relu Relu6 Elu Selu Softplus Softsign LeakyRelu Softmax LogSoftmax", X * 4)
each("Log Log1p Sqrt Rsqrt Reciprocal Inv", POSITIVE)
each("Asin Acos Atanh", UNIT)
each("Acosh", POSITIVE + 1)
each("Ceil Floor Round Rint", ROUGH)
each("IsNan IsInf IsFinite", ODD)
each("Abs Neg Sign Square Relu Invert", N, tag="int")
each("LogicalNot", X > 0)
each("LogicalAnd LogicalOr", X > 0, Y > 0)
each("Add AddV2 Sub Mul Div RealDiv Maximum Minimum SquaredDifference Atan2", X, Y)
each("FloorDiv FloorMod Mod TruncateMod TruncateDiv", X * 4, Y)
each("Div FloorDiv FloorMod Mod TruncateMod TruncateDiv", N, DIVISORS, tag="int")
each("Less LessEqual Greater GreaterEqual Equal NotEqual", N, DIVISORS)
each("BitwiseAnd BitwiseOr BitwiseXor", N, DIVISORS)
each("LeftShift RightShift", N, i32(0, 1, 7, 31, 40))
each("DivNoNan MulNoNan Xdivy", ROUGH, ROUGH[::-1].copy())
each("Xlogy Xlog1py", ROUGH, np.abs(ROUGH))
each("Pow", POSITIVE, Y)
each("ClipByValue", X, then=(-0.5, 1.0))
each("Select", np.array([True, False]), X, X * 2)
each("Select", X > 0, X, X * 2, tag="same-rank")
each("SelectV2", Y > 0, X, np.float32(2))
each("Bitcast", X, type=tf.int32)
for type_ in (tf.int32, tf.int64, tf.bool, tf.uint8):
    each("Cast", np.abs(ROUGH), tag=type_.name, DstT=type_)
case("Cast-truncating", lambda x: raw.Cast(x=x, DstT=tf.float32, Truncate=False), N)
case("AddN", lambda x, y: tf.add_n([x, y, x]), X, POSITIVE)
case("AccumulateNV2", lambda x, y: raw.AccumulateNV2(inputs=[x, y], shape=X.shape), X, POSITIVE)

each("Sum Mean Prod Max Min EuclideanNorm", X, then=([0, -1],))
each("Sum Mean Prod Max Min", N, then=(1,), tag="int-kept", keep_dims=True)
each("Sum Mean", X, then=(i32(),), tag="no-axes")
each("Any All", X > -1, then=(-1,))
each("ArgMax ArgMin", X, then=(1,))
each("ArgMax ArgMin", N, then=(-1,), tag="ties", output_type=tf.int32)
each("Cumsum", X, then=(1,), exclusive=True, reverse=True)
each("TopKV2", X, then=(3,))
each("MatMul", random(4, 3), random(5, 4), transpose_a=True, transpose_b=True)
each("MatMul", X[0], then=(random(5, 4),), tag="weights")
each("BatchMatMul", X, random(2, 4, 5), adj_y=True)
each("BatchMatMulV2", X, random(3, 4), adj_x=True)
each("BatchMatMulV3", X, random(4, 1, 5, 2), Tout=tf.float32)
case("Einsum", lambda x: tf.einsum("abc,cde->abde", x, random(5, 2, 4)), X)
case("Einsum-attention", lambda q, k: tf.einsum("aecd,abcd->acbe", q, k), IMAGE, IMAGE[:, :5])
each("SegmentSum", X[0], i32(0, 0, 2))
each("SegmentSum", X[0], then=(i32(0, 0, 2),), tag="constant")
for op in ("Sum", "Prod", "Max", "Min"):
    each(f"UnsortedSegment{op}", X, i32([1, 0, 1], [-1, 3, 0]), then=(4,))
each(
    "SparseSegmentSum SparseSegmentMean SparseSegmentSqrtN", X[0], i32(2, 0, 1, 1), i32(0, 0, 0, 2)
)
each("Cumprod", X, then=(-1,))
each("Cumprod", X, then=(1,), tag="backward", exclusive=True, reverse=True)
each("L2Loss", X)
each("Bucketize", ROUGH, boundaries=[-2.0, 0.0, 1.0])
each("Bucketize", N, tag="int", boundaries=[-2.5, 0.5])
each("LowerBound UpperBound", np.sort(N[0]), N[1, :, :4].copy())
each("ListDiff", i32(4, 1, 4, 7, 2), i32(1, 9))
each("DynamicPartition", X, i32([0, 1, 1], [1, 0, 1]), num_partitions=2)
for op in ("DynamicStitch", "ParallelDynamicStitch"):
    case(op, lambda x, y, op=op: applied(op)([[3, 0], 2, 1], [x, y, -y]), X, X[0])
each("SegmentMean SegmentMax SegmentMin", X[0], i32(0, 0, 2))
each("Mean", ints(2, 9, low=100, high=127, dtype=np.uint8), then=(1,), tag="wide-sum")
each("FloorDiv", np.float32([1, 6]), np.float32([0.1, 0.2]), tag="rounded-quotient")
each("Unique UniqueWithCounts", i32(4, 1, 4, 7, 1))

each("Identity StopGradient Snapshot DeepCopy PreventGradient DebugGradientIdentity", X)
each("ZerosLike OnesLike Shape Size Rank", X)
each("Shape", X, tag="int64", out_type=tf.int64)
each("CheckNumerics CheckNumericsV2", X, message="finite")
each("EnsureShape PlaceholderWithDefault", X, shape=[None, 3, 5])
case("Print", lambda x: raw.Print(input=x, data=["x", x]), X)
case("IdentityN", lambda x, y: tf.identity_n([x, y])[::-1], X, N)
case("ShapeN", lambda x, y: raw.ShapeN(input=[x, y]), X, IMAGE)
case("BroadcastArgs", lambda x, y: raw.BroadcastArgs(s0=tf.shape(x), s1=tf.shape(y)), X, Y)
case("Fill", lambda x, y: tf.fill(tf.shape(x), y), X, np.float32(3))
case("Empty", lambda x: x + raw.Empty(shape=tf.shape(x), dtype=tf.float32, init=True), X)
case("BroadcastTo", lambda x, y: tf.broadcast_to(y, tf.shape(x)), X, Y)
case("Range", lambda x: tf.range(1, tf.size(x), 4), X)
each("Range", np.float32(5), np.float32(-1), np.float32(-1.5), tag="inputs")
each("LinSpace", np.float32(1), np.float32(-2), then=(5,))
each("Reshape", X, then=([-1, 5],))
each("Reshape", X, i32(5, -1), tag="inputs")
each("ExpandDims", X, then=(-2,))
each("Squeeze", random(2, 1, 3, 1), axis=[-1])
each("Transpose", IMAGE, then=([2, 0, 3, 1],))
each("InvertPermutation", i32(2, 0, 3, 1))
case("ConcatV2", lambda x, y: tf.concat([x, y, x], -2), X, random(2, 1, 5))
case("Concat", lambda x, y: raw.Concat(concat_dim=0, values=[x, y]), X, random(1, 3, 5))
case("Pack", lambda x, y: tf.stack([x, y], -2), X, UNIT)
each("Unpack", X, num=3, axis=1)
case("Split", lambda x: tf.split(x, 2, -1), IMAGE)
case("SplitV", lambda x: tf.split(x, [2, -1, 3], 1), IMAGE)
each("Tile", X, then=([2, 1, 3],))
each("Pad", X, then=([[0, 1], [2, 0], [1, 3]],))
each("PadV2", X, then=([[0, 1], [2, 0], [1, 3]], 1.5))
for mode in ("REFLECT", "SYMMETRIC"):
    each("MirrorPad", X, then=([[0, 0], [2, 1], [1, 3]],), tag=mode, mode=mode)
each("ReverseV2", X, then=([0, -1],))
each("ReverseSequence", X, i32(2, 5), seq_dim=2)
each("Roll", X, then=([1, -7], [0, 2]))
each("SpaceToBatchND", IMAGE, then=([2, 3], [[0, 1], [1, 0]]))
each("SpaceToBatchND", VOLUME, then=([3, 2, 2], [[0, 1], [1, 1], [1, 0]]), tag="3d")
each("SpaceToBatchND", IMAGE, then=([3], [[0, 0]]), tag="one-axis")
each("SpaceToBatch", IMAGE, then=([[0, 1], [2, 0]],), block_size=2)
each("BatchToSpace", random(8, 3, 5, 2), then=([[0, 1], [2, 0]],), block_size=2)
each("BatchToSpaceND", random(12, 3, 4, 2), then=([2, 3], [[0, 1], [2, 0]]))
each("BatchToSpaceND", random(12, 3, 4, 2, 2), then=([2, 3], [[0, 1], [2, 0]]), tag="5d")

each("Slice", X, then=([0, 1, 2], [-1, 2, 2]))
each("Slice", X, i32(1, 0, 2), i32(1, -1, 2), tag="inputs")
INDEXES = np.s_[1, -1], np.s_[:, ::-2], np.s_[..., None, 1:-1], np.s_[None, :, -1, ..., 7:1:-3]
for number, index in enumerate([*INDEXES, np.s_[:, 5:2], np.s_[:, -100:100:4, ::2]]):
    case(f"StridedSlice-{number}", lambda x, index=index: x[index], IMAGE)
case("StridedSlice-inputs", lambda x, i: x[:, i[0], i[1] :], IMAGE, i32(-2, 3))
each("Gather", X, i32([1, 0], [1, 1]))
each("GatherV2", X, i32([4, 0], [1, 1]), then=(-1,))
each("GatherV2", X, i32([4, 0], [1, 1]), then=(2,), tag="batched", batch_dims=1)
each("GatherNd", X, i32([1, 2], [0, 0]))
each("ScatterNd", i32([1], [3], [1]), X[0], then=([4, 5],))
for op in ("Update", "Add", "Sub", "Min", "Max"):
    each(f"TensorScatter{op}", X, i32([1, 2], [0, 0]), random(2, 5))
each("OneHot", i32([0, -1], [3, 9]), then=(4, 2.0, -1.0), axis=1)
each("Where", X > 0)
case(
    "SparseToDense",
    lambda i, x: v1.sparse_to_dense(i, [3, 4], x, 7.0),
    i32([0, 1], [2, 3]),
    Y[:2, 0],
)
for bounds in (-1, 0), (1, -1), (0, 2):
    each("MatrixBandPart", X, then=bounds, tag=str(bounds))
each("MatrixDiag MatrixDiagPart", X)
each("MatrixDiagV2 MatrixDiagV3", X, then=(0, -1, -1, 2.0))
each("MatrixDiagPartV2 MatrixDiagPartV3", X, then=(0, 0.0))
each("MatrixSetDiag", X, random(2, 3))
each("MatrixSetDiagV2 MatrixSetDiagV3", X, random(2, 3), then=(0,))

each("BiasAdd BiasAddV1", IMAGE, then=CHANNELS[:1])
each("BiasAdd", PLANES, then=CHANNELS[:1], tag="NCHW", data_format="NCHW")
PADDINGS = {
    "SAME": {"padding": "SAME"},
    "VALID": {"padding": "VALID"},
    "EXPLICIT": {"padding": "EXPLICIT", "explicit_paddings": [0, 0, 2, 0, 1, 1, 0, 0]},
}
STRIDED, WINDOW = {"strides": [1, 2, 2, 1]}, {"ksize": [1, 3, 2, 1], "strides": [1, 2, 3, 1]}
for tag, padding in PADDINGS.items():
    each("Conv2D DepthwiseConv2dNative", IMAGE, then=(KERNEL,), tag=tag, **STRIDED, **padding)
    each("MaxPool", IMAGE, tag=tag, **WINDOW, **padding)

    def transposed(x, forward, backward, padding=padding):
        y = applied(forward, KERNEL, **STRIDED, **padding)(x)
        return applied(backward, **STRIDED, **padding)(tf.shape(x), KERNEL, y)

    for op in ("Conv2D", "DepthwiseConv2dNative"):
        name = f"{op}BackpropInput"
        case(f"{name}-{tag}", lambda x, f=transposed, a=(op, name): f(x, *a), IMAGE)

    def unpooled(x, padding=padding):
        y = raw.MaxPool(input=x, **WINDOW, **padding)
        return raw.MaxPoolGrad(orig_input=x, orig_output=y, grad=y + 9, **WINDOW, **padding)

    case(f"MaxPoolGrad-{tag}", unpooled, IMAGE.round())
for tag in ("SAME", "VALID"):
    each("AvgPool", IMAGE, tag=tag, padding=tag, **WINDOW)
    each("MaxPoolV2", IMAGE, then=WINDOW.values(), tag=tag, padding=tag)
    deep = {"tag": tag, "padding": tag, "strides": [1, 2, 1, 3, 1]}
    each("MaxPool3D AvgPool3D", VOLUME, ksize=[1, 2, 3, 2, 1], **deep)
    each("Conv3D", VOLUME, then=(random(2, 3, 2, 3, 4),), **deep)
    patches = {"ksizes": [1, 3, 2, 1], "rates": [1, 1, 2, 1], **STRIDED}
    each("ExtractImagePatches", IMAGE, tag=tag, padding=tag, **patches)
    spread = {"tag": tag, "padding": tag, "rates": [1, 2, 1, 1], **STRIDED}
    each("Dilation2D", IMAGE, then=(KERNEL[..., 0],), **spread)
    both = {"padding": tag, "include_batch_in_index": tag == "SAME"}
    each("MaxPoolWithArgmax", IMAGE, tag=tag, **WINDOW, **both)
PLAIN = {"strides": [1, 1, 1, 1], "padding": "SAME"}
each("Conv2D", IMAGE, then=(KERNEL,), tag="dilated", dilations=[1, 2, 3, 1], **PLAIN)
each("Conv2D", IMAGE, then=(KERNEL[:, :, :2],), tag="grouped", **PLAIN)
case(
    "Conv2D-computed-weights",
    lambda x, k: tf.nn.conv2d(x, KERNEL * k, 1, "SAME"),
    IMAGE,
    KERNEL[0, 0, 0],
)
MIRRORED = [[0, 0], [2, 1], [0, 3], [0, 0]], KERNEL
# TensorFlow's fused kernels disagree with its separate ones after the first image.
each("FusedPadConv2D", IMAGE[:1], then=MIRRORED, mode="REFLECT", **PLAIN)
each("FusedResizeAndPadConv2D", IMAGE[:1], then=([11, 5], *MIRRORED), mode="SYMMETRIC", **PLAIN)
case(
    "Conv2DBackpropInput-spatial-sizes",
    lambda x: applied("Conv2DBackpropInput", padding="SAME", **STRIDED)(
        [17, 16], random(3, 2, 5, 4), x
    ),
    IMAGE,
)
case("conv1d", lambda x: tf.nn.conv1d(x, KERNEL[0], 2, "SAME"), IMAGE[0])
case("atrous", lambda x: tf.nn.atrous_conv2d(x, KERNEL, 2, "SAME"), IMAGE)
case(
    "Conv3DBackpropInputV2",
    lambda x: tf.nn.conv3d_transpose(x, random(2, 3, 2, 4, 3), [2, 9, 6, 14, 4], [2, 1, 2], "SAME"),
    VOLUME,
)
each("MaxPool", ints(2, 9, 8, 4), tag="int32", padding="SAME", **WINDOW)
each("MaxPool", ints(2, 9, 8, 4, dtype=np.int8), tag="int8", padding="SAME", **WINDOW)
each("MaxPool", IMAGE, tag="channels", ksize=[1, 1, 1, 2], strides=[1, 1, 1, 2], padding="VALID")
each("DepthToSpace", IMAGE, block_size=2)
each("SpaceToDepth", IMAGE[:, :6], block_size=2)
each("LRN", IMAGE, depth_radius=1, bias=2.0, alpha=0.3, beta=0.75)
for op in ("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"):
    case(op, lambda x, op=op: applied(op, *CHANNELS, is_training=False)(x)[0], IMAGE)
for factor in (1.0, 0.1):
    training = applied("FusedBatchNormV3", *CHANNELS, exponential_avg_factor=factor)
    case(f"FusedBatchNormV3-training-{factor}", lambda x, f=training: f(x)[:3], IMAGE)
case(
    "FusedBatchNormV3-NCHW",
    lambda x: applied("FusedBatchNormV3", *CHANNELS, data_format="NCHW", is_training=False)(x)[0],
    PLANES,
)
each("ReluGrad Relu6Grad", X, X[::-1] * 8)
each("BiasAddGrad", IMAGE)
each("BiasAddGrad", PLANES, tag="NCHW", data_format="NCHW")

for tag in ("plain", "align_corners", "half_pixel_centers"):
    flags = {} if tag == "plain" else {tag: True}
    each(
        "ResizeBilinear ResizeNearestNeighbor ResizeBicubic",
        IMAGE,
        then=([13, 5],),
        tag=tag,
        **flags,
    )
for tag in ("plain", "align_corners", "half_pixel_centers"):
    flags = {} if tag == "plain" else {tag: True}
    each("ResizeNearestNeighbor", ints(2, 9, 8, 1), then=([13, 5],), tag=f"int32-{tag}", **flags)
each("ResizeBilinear", ints(2, 4, 5, 3, low=0, dtype=np.uint8), i32(7, 3), tag="uint8-inputs")
for flag in (False, True):
    each("ResizeArea", IMAGE, then=([4, 11],), tag=str(flag), align_corners=flag)
for method in ("bilinear", "bicubic", "lanczos3", "lanczos5"):
    case(
        f"resize-{method}",
        lambda x, m=method: tf.image.resize(x, (4, 11), m, antialias=True),
        IMAGE,
    )
CROPS = np.float32([[0.1, 0.2, 0.8, 0.7], [-0.3, 0.9, 1.2, 0.1], [0, 0, 1, 1]])
for method, size in ("bilinear", (3, 5)), ("nearest", (4, 1)):
    crops = {"tag": method, "method": method, "extrapolation_value": 2.0}
    each("CropAndResize", IMAGE, CROPS, i32(1, 0, 1), then=(size,), **crops)
each("AdjustContrastv2", IMAGE, then=(1.7,))
ONE_CLASS = BOXES[0, :, 0], SCORES[0, :, 0]
each("NonMaxSuppression", *ONE_CLASS, then=(30,), iou_threshold=0.3)
each("NonMaxSuppressionV2", *ONE_CLASS, then=(4, 0.3))
each("NonMaxSuppressionV3", *ONE_CLASS, then=(30, 0.3, 0.5))
each("NonMaxSuppressionV3", *ONE_CLASS, then=(30, 0.3, 9.0), tag="none")
each("NonMaxSuppressionV4", *ONE_CLASS, then=(30, 0.3, 0.5), pad_to_max_output_size=True)
each("NonMaxSuppressionV5", *ONE_CLASS, then=(30, 0.3, 0.5, 0.0))
each("NonMaxSuppressionV5", *ONE_CLASS, then=(30, 0.3, 0.2, 0.4), tag="soft")
each("CombinedNonMaxSuppression", BOXES, SCORES, then=(4, 10, 0.3, 0.5))
each("CombinedNonMaxSuppression", BOXES[:, :, :1], SCORES, then=(9, 40, 0.3, 0.5), tag="shared")

each("FakeQuantWithMinMaxArgs", X, min=-1.1, max=2.3)
each("FakeQuantWithMinMaxArgs", X, tag="narrow", min=-1.0, max=1.0, narrow_range=True)
for bits in (4, 12):
    each("FakeQuantWithMinMaxVars", X, then=(-0.7, 1.9), tag=str(bits), num_bits=bits)
RANGES = -POSITIVE[0, 0], POSITIVE[1, 1]
each("FakeQuantWithMinMaxVarsPerChannel", X, then=RANGES)
case("FakeQuant-weights", lambda x: x + applied("FakeQuantWithMinMaxVarsPerChannel")(X, *RANGES), X)
each("QuantizeAndDequantizeV2 QuantizeAndDequantizeV4", X, then=(-1.0, 2.0), range_given=True)
each("QuantizeAndDequantizeV3", X, then=(0.0, 2.0, 6), signed_input=False)
case(
    "QuantizeAndDequantize-weights",
    lambda x: x + applied("QuantizeAndDequantizeV2")(X, 0.0, 0.0),
    X,
)


def dequantized(x, type_, mode):
    stored = tf.constant(ints(3, 5, low=0, high=127), type_)
    return x + tf.quantization.dequantize(stored, -1.3, 2.9, mode)


for type_ in (tf.quint8, tf.qint8):
    for mode in ("MIN_COMBINED", "MIN_FIRST", "SCALED"):
        case(f"Dequantize-{type_.name}-{mode}", partial(dequantized, type_=type_, mode=mode), X)

SIGNAL = random(2, 100)
case("stft", lambda x: tf.abs(tf.signal.stft(x, 30, 10)), SIGNAL)
case("stft-any-length", lambda x: tf.abs(tf.signal.stft(x, 30, 10, 30)), SIGNAL)
case("RFFT", lambda x: tf.math.imag(tf.signal.rfft(x, [64])), SIGNAL)
case("IRFFT", lambda x: tf.signal.irfft(tf.signal.rfft(x)[:, ::-1] * (2 + 1j)), SIGNAL)
case("FFT", lambda x: tf.math.real(tf.math.conj(tf.signal.fft(tf.cast(x, tf.complex64)))), SIGNAL)
case("IFFT", lambda x, y: tf.math.imag(tf.signal.ifft(tf.complex(x, y))), X, UNIT)
case("dct", lambda x: tf.signal.mfccs_from_log_mel_spectrograms(x), SIGNAL)
case(
    "complex-quotient", lambda x, y: tf.math.imag(tf.exp(tf.complex(x, y)) / tf.complex(y, x)), X, Y
)
case("Angle", lambda x, y: tf.math.angle(tf.complex(x, y)), X, Y)


def branches(x, flag):
    return tf.cond(flag, lambda: (x * 2, x[:, :1]), lambda: (tf.exp(x), x[:, 1:]))


def cases(x, index):
    return tf.switch_case(index, [lambda: x + 1, lambda: x * x, lambda: -x])


def loop(x, count):
    weights = tf.constant(random(5, 5))
    return tf.while_loop(
        lambda i, _: i < count, lambda i, x: (i + 1, tf.tanh(x @ weights)), (0, x)
    )[1]


def collected(x):
    def step(i, items):
        return i + 1, tf.cond(i % 2 == 0, lambda: items.write(items.size(), x[:, i]), lambda: items)

    items = tf.TensorArray(tf.float32, 0, dynamic_size=True)
    items = tf.while_loop(lambda i, _: i < 3, step, (0, items))[1]
    return items.stack(), items.concat(), items.gather([1, 0]), items.size()


def stack_of(x):
    items = raw.EmptyTensorList(element_shape=-1, max_num_elements=-1, element_dtype=tf.float32)
    for item in (x, x * 2, x * 3):
        items = raw.TensorListPushBack(input_handle=items, tensor=item)
    items, last = raw.TensorListPopBack(input_handle=items, element_shape=-1, element_dtype=x.dtype)
    return raw.TensorListStack(input_handle=items, element_shape=-1, element_dtype=x.dtype), last


def scattered(x):
    items = raw.TensorListScatterV2(tensor=x, indices=[2, 0], element_shape=-1, num_elements=-1)
    items = raw.TensorListResize(input_handle=items, size=4)
    return raw.TensorListStack(input_handle=items, element_shape=-1, element_dtype=x.dtype)


case("resized-list", scattered, X)
for flag in (True, False):
    case(f"StatelessIf-{flag}", branches, X, np.array(flag))
for index in (0, 1, 2, -1, 7):
    case(f"StatelessCase-{index}", cases, X, np.int32(index))
for count in (0, 3):
    case(f"StatelessWhile-{count}", loop, X[0], np.int32(count))
case("scan", lambda x: tf.scan(lambda total, row: total * 0.5 + row, x), X)
case("map_fn", lambda x: tf.map_fn(lambda m: tf.map_fn(tf.reduce_max, m), x), X)
case("growing-list", collected, X)
case("stack", stack_of, X)
case("scatter", lambda x: tf.TensorArray(x.dtype, 4).scatter([3, 1], x).stack(), X)
case("PartitionedCall", lambda x: tf.function(lambda y: (y * 2, y + 1))(x)[1], X)


def checked(x):
    tf.debugging.assert_all_finite(x, "x")
    tf.debugging.assert_less(x, 1e9)
    return x * 2


case("StatefulPartitionedCall", lambda x: tf.function(checked)(x), X)
case("If", lambda x: tf.cond(x[0, 0, 0] > 0, lambda: checked(x), lambda: checked(-x)), X)
case("Case", lambda x, i: tf.switch_case(i, [lambda: x, lambda: checked(x)]), X, np.int32(1))
case("While", lambda x: tf.while_loop(lambda x: tf.norm(x) < 99, lambda x: [checked(x)], [x]), X)

# The CPU kernels of these are missing or retired, or they need variables or TF1's control flow.
TESTED_ELSEWHERE = {"BatchNormWithGlobalNormalization", "ReadVariableOp", "VariableShape"}
TESTED_ELSEWHERE |= {"ResourceGather", "ResourceGatherNd"}
TESTED_ELSEWHERE |= {name for name in OPERATORS if name.startswith("TensorArray")}


@cache
def traced(name, dynamic):
    function, inputs = CASES[name]
    specs = (
        tf.TensorSpec([None, *x.shape[1:]] if dynamic and x.ndim > 1 else x.shape, x.dtype, f"x{i}")
        for i, x in enumerate(map(np.asarray, inputs))
    )
    return tf.function(lambda *x: function(*x), autograph=False).get_concrete_function(*specs)


@pytest.mark.parametrize("dynamic", [False, True], ids=["fixed", "dynamic"])
@pytest.mark.parametrize("name", CASES)
def test_operator(name, dynamic, tmp_path):
    function, inputs = traced(name, dynamic), [np.asarray(x) for x in CASES[name][1]]
    path = tmp_path / "graph.pb"
    path.write_bytes(function.graph.as_graph_def().SerializeToString())
    ends = {"inputs": function.inputs, "outputs": function.outputs}
    model = convert(path, **{key: [x.op.name for x in tensors] for key, tensors in ends.items()})
    assert_close(run(model, *inputs), tf.nest.flatten(function(*inputs)), 2e-5)


LAYOUTS = {
    "conv": (lambda x, f: tf.nn.conv2d(x, KERNEL, [2, 3], "SAME", f), IMAGE),
    "conv_3d": (
        lambda x, f: tf.nn.convolution(x, random(2, 3, 2, 3, 4), [1, 2, 3], "SAME", f),
        VOLUME,
    ),
    "depthwise": (lambda x, f: v1.nn.depthwise_conv2d_native(x, KERNEL, [1] * 4, "SAME", f), IMAGE),
    "transposed": (
        lambda x, f: tf.nn.conv2d_transpose(
            x,
            random(3, 2, 5, 4),
            [2, 5, 17, 24] if f == "NCHW" else [2, 17, 24, 5],
            [2, 3],
            "SAME",
            f,
        ),
        IMAGE,
    ),
    "max_pool": (lambda x, f: tf.nn.max_pool(x, [3, 2], [2, 3], "SAME", f), IMAGE),
    "average_pool_3d": (lambda x, f: tf.nn.avg_pool3d(x, [2, 3, 1], [1, 2, 3], "SAME", f), VOLUME),
    "depth_to_space": (lambda x, f: tf.nn.depth_to_space(x, 2, f), random(2, 3, 5, 12)),
    "space_to_depth": (lambda x, f: tf.nn.space_to_depth(x, 2, f), random(2, 4, 6, 3)),
}


@pytest.mark.parametrize("layer, x", LAYOUTS.values(), ids=list(LAYOUTS))
def test_channels_first(layer, x, tmp_path):
    """Most CPU kernels take channels last only, so that is the reference."""
    spatial, planes = "DHW"[5 - x.ndim :], np.moveaxis(x, -1, 1)
    with tf.Graph().as_default() as graph:
        tf.identity(layer(v1.placeholder(x.dtype, planes.shape, "x"), f"NC{spatial}"), "y")
    path = tf.io.write_graph(graph, str(tmp_path), "graph.pbtxt")
    model = convert(path, channels_last=["x", "y"])
    assert "TRANSPOSE" not in op_names(model)
    assert_close(run(model, x), [layer(x, f"N{spatial}C")])


def test_every_operator_has_a_case():
    used = set()
    for name in CASES:
        graph = traced(name, False).graph.as_graph_def()
        bodies = [graph.node, *(function.node_def for function in graph.library.function)]
        used.update(node.op for nodes in bodies for node in nodes)
    assert set(OPERATORS) - used - TESTED_ELSEWHERE == set()


@pytest.mark.parametrize("name", OPERATORS)
def test_importer_fits_the_definition(name):
    """It knows each attribute, with TensorFlow's default, since files leave defaults out."""
    operator, definition = OPERATORS[name], v1.Graph().op_def_for_type(name)
    parameters = inspect.signature(operator.importer).parameters
    if len(definition.output_arg) > 1:
        assert [x.name for x in definition.output_arg] == operator.outputs[
            : len(definition.output_arg)
        ]
    for attribute in definition.attr:
        if operator.takes(attribute.name):
            default = parameters[attribute.name].default
            if attribute.HasField("default_value"):
                assert default is not inspect.Parameter.empty, attribute.name
                kind = attribute.default_value.WhichOneof("value")
                theirs = getattr(attribute.default_value, kind)
                if kind == "type":
                    assert default == tf.as_dtype(theirs).as_numpy_dtype
                elif kind in "ifb" and default is not None:
                    assert default == pytest.approx(theirs), attribute.name
                elif kind == "s" and default:
                    assert default == theirs.decode().replace("NDHWC", "NHWC"), attribute.name
