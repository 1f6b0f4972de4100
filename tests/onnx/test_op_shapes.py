"""Operators that move and select elements, against onnxruntime."""

import flatlite
import numpy as np
import pytest
from onnx_rows import case, check, model_of
from support import assert_close, convert, op_names, random, run

END = 2**63 - 1
TYPES = "float", "int64", "int32", "int8", "uint8", "bool"

SHAPES = [
    case("float[H] x", "y = Slice(x, k, e, a, k)", k=[-1], e=[END], a=[0]),
    case("float[N,S,6] x, int64[3] k", "y = Reshape(x, k)", k=[0, -1, 3]),
    case("float[N,S,6] x", "y0 = Reshape(x, k) y1 = Flatten<axis=-1>(x) y2 = Size(x)", k=[0, -1]),
    case("float[N,1,S] x", "y0 = Squeeze<axes=[-2]>(x) y1 = Unsqueeze<axes=[-1, 0]>(x)", 11),
    case("float[N,1] x, int64[3] k", "y = Expand(x, k)", k=[3, 1, 4]),
    case("float[N,S] x, int64[2] k", "y0 = Tile(x, k) y1 = ConstantOfShape(k)", k=[2, 3]),
    case("float[N,H] x", "y0, y1, y2 = Split<axis=-1>(x)", 7),
    case("float[N,S] x", "y0, y1, y2 = Split<axis=1, num_outputs=3>(x)"),
    case("float[N,6] x, int64[2] k", "y0, y1 = Split<axis=1>(x, k)", k=[4, 2]),
    case("float[N,S] x", "y = Slice<starts=[1], ends=[-1], axes=[1]>(x)", 9),
    *(
        case(f"float[N,H] x{given}", "y = Slice(x, a, b, k, s)", a=[a], b=[b], k=[-1], s=[s])
        for a, b, s in [(-3, END, 1), (-1, -END, -1), (7, 1, -3), (1, 100, 2), (-100, -END, -1)]
        for given in ("", ", int64[1] a, int64[1] b")
    ),
    *(
        case(f"{t} a, {t} b, {t} c", "y = Range(a, b, c) y1 = Cast<to=1>(y)", a=a, b=b, c=c)
        for t, a, b, c in [
            ("int64", 2**40, 2**40 - 10**10, -(3 * 10**9)),
            ("int64", 1, 9, 3),
            ("int32", 9, 1, -2),
            ("int16", -3, 4, 2),
            ("float", 0.5, 3, 0.75),
        ]
    ),
    case("float[N,S] x", "s = Shape(x) n = Gather(s, k) y = Range(z, n, k)", k=1, z=0),
    case("float[N,S] x", "s = Shape(x) n = Gather(s, k) r = Range(z, n, k) y = Size(r)", k=1, z=6),
    *(
        case(f"{t}[N,S,T] x", f'y = Pad<mode="{mode}">(x, k)', 19, k=pads)
        for mode in ("constant", "edge", "reflect", "wrap")
        for t, pads in [
            ("float", [0, 1, 2, 0, 3, 1]),
            ("int64", [0, -1, 1, 0, 2, 0]),
            ("bool", [0, 1, 0, 0, 1, 1]),
        ]
    ),
    *(
        case(
            "float[N,S] x, int64[2] k",
            f'y = Pad<mode="{mode}">(x, k, v, a)',
            19,
            k=[3, 2],
            v=2.5,
            a=[-1],
        )
        for mode in ("constant", "edge", "reflect", "wrap")
    ),
    case("float[N,T] x", 'y = Pad<mode="wrap">(x, k)', 19, k=[0, 9, 0, 11]),
    case("float[N,S] x", "y = Pad<pads=[0, 1, 0, 2], value=1.5>(x)", 7),
    case("float[H,W,3] x", "y = CenterCropPad<axes=[0, 1]>(x, k)", k=[10, 7]),
    *(
        case(
            f"{t}[N,S,4] x, int64[3] i",
            "y0 = Gather<axis=1>(x, i) y1 = Transpose(x) y2 = Concat<axis=-2>(x, x) y3 = Tile(x, k)"
            " y4 = Expand(x, e) y5 = Slice(x, a, b, c, c)",
            i=(-5, 4),
            k=[1, 2, 1],
            e=[2, 1, 1, 1],
            a=[3],
            b=[0],
            c=[-1],
        )
        for t in (*TYPES, "int16", "uint32")
    ),
]

INDEXING = [
    *(
        case(f"{t}[N,S,4] x, int32[N,3,2] i", "y = GatherElements<axis=-2>(x, i)", i=(-5, 4))
        for t in TYPES
    ),
    case(
        "float[N,S,4] x, int64[N,3,1] i",
        "e = Expand(i, k) y = GatherElements<axis=1>(x, e)",
        i=(-5, 4),
        k=[1, 1, 4],
    ),
    case("float[S,T,2] x, int64[N,4,2] i", "y = GatherND(x, i)", i=(-3, 2)),
    case("bool[N,S,T,2] x, int64[N,4,2] i", "y = GatherND<batch_dims=1>(x, i)", i=(-3, 2)),
    *(
        case(
            f"{t}[S,T,2] x, int64[H,2] i, {t}[H,2] u",
            f'y = ScatterND<reduction="{how}">(x, i, u)',
            i=(-2, 1),
        )
        for how in ("none", "add", "mul", "min", "max")
        for t in ("float", "int64", "int8")
    ),
    *(
        case(
            f"{t}[N,S,4] x, int64[N,6,3] i, {t}[N,6,3] u",
            f'y = ScatterElements<axis=1, reduction="{how}">(x, i, u)',
            i=(-3, 2),
        )
        for how, t in [("none", "bool"), ("add", "bool"), ("add", "float"), ("max", "int32")]
    ),
    case(
        "float[3] x, int64[2] i, float[2] u",
        'y = ScatterElements<reduction="max">(x, i, u)',
        x=[-np.inf] * 3,
        i=[0, 1],
        u=[-np.inf, 2],
    ),
    case("float[S,3] x, int64[1,3] i, float[1,3] u", "y = Scatter(x, i, u)", 9, i=(0, 4)),
    case("int64[N,S] i", "y = OneHot<axis=1>(i, d, v)", i=(-6, 6), d=5, v=[-1.0, 2.5]),
    case("int64[S] i, int64 d", "y = OneHot(i, d, v)", i=(0, 3), d=4, v=[0, 1]),
    *(case(f"{t}[N,S] x", "y = NonZero(x)") for t in ("float", "bool", "int64")),
    case(
        "float[N,S] x, bool[3] c", "y0 = Compress<axis=-1>(x, c) y1 = Compress(x, c)", c=[1, 0, 1]
    ),
    *(
        case(f"{t}[H,2] x", f"y0, y1, y2, y3 = Unique<sorted={order}{axis}>(x)", x=(-1, 1))
        for t, order, axis in [
            ("int64", 1, ""),
            ("float", 0, ""),
            ("int8", 1, ", axis=0"),
            ("int64", 0, ", axis=-2"),
        ]
    ),
    *(case(f"{t}[S,N,2] x, int64[N] n", "y = ReverseSequence(x, n)", n=(1, 5)) for t in TYPES[::5]),
    *(
        case(
            f"float[{n},2,H,3] x, float[{n},2,T,3] u, int64[{n}] i",
            f'y = TensorScatter<mode="{mode}">(x, u, i)',
            24,
            i=limits,
        )
        for n, mode, limits in [
            (1, "linear", (1, 5)),
            ("N", "linear", (0, 5)),
            ("N", "circular", (8, 11)),
        ]
    ),
    case(
        "float[N,4,S] x, int64[N,S] c",
        "y0, y1 = SoftmaxCrossEntropyLoss<ignore_index=-1>(x, c)",
        c=(-1, 3),
    ),
]

# Tensors that are empty by their shape, or turn out to be.
NOTHING = "c = Greater(x, big) m = ReduceMax<keepdims=0>(c, one) e = Compress<axis=0>(x, m)"
REGIONS = "n = NonZero(m) i = Squeeze(n, zero) g = Gather(image, i)"
EMPTY = [
    *(
        case(
            "float[S,4] x, float[2,2,5,6] image",
            f"{NOTHING} {REGIONS} {nodes}",
            20,
            big=100.0,
            one=[1],
            zero=[0],
            w=random(2, 2, 3, 3),
            s=[1.0, 1.0, 2.0, 2.0],
        )
        for nodes in [
            "y = RoiAlign<sampling_ratio=2, output_height=2>(image, e, i)",
            "y = RoiAlign(image, e, i)",
            "y = Conv<pads=[1, 1, 1, 1]>(g, w)",
            "y = ConvTranspose<strides=[2, 2]>(g, w)",
            "y = MaxPool<kernel_shape=[2, 2]>(g)",
            'y = Resize<mode="linear">(g, "", s)',
        ]
    ),
    case("float[N,0,3] x, float[N,S,3] z", "y0 = Concat<axis=1>(x, z) y1 = ReduceSum(x, k)", k=[1]),
    case(
        "float[2,0] x",
        "y0 = MatMul(x, w) y1 = ReduceMax(x, k) y2 = Softmax(x)",
        k=[1],
        w=random(0, 3),
    ),
    *(
        case("float[S,4] x", f"{NOTHING} {nodes}", 20, big=100.0, one=[1], w=random(4, 2), k=[2])
        for nodes in [
            "y = Identity(e)",
            "y = MatMul(e, w)",
            "y = ReduceSum(e)",
            "y = ReduceMean(e)",
            "y = Concat<axis=0>(e, x)",
            "y = Softmax(e)",
            "y = NonZero(c)",
            "y0, y1 = TopK(e, k)",
            "y = ArgMax<axis=1>(e)",
            "y = Unsqueeze(e, one)",
            "y = Gather<axis=1>(e, one)",
            "y = Transpose(e)",
            "i = NonZero(m) t = Transpose(i) y = ScatterND(x, t, e)",
            "i = NonZero(c) t = Transpose(i) y = GatherND(x, t)",
            "y0, y1, y2, y3 = Unique(e)",
        ]
    ),
]


@pytest.mark.parametrize("row", SHAPES + INDEXING + EMPTY)
def test_against_onnxruntime(row):
    check(row)


def test_negative_index_at_run_time():
    model = convert(model_of("int64[2] i", "y = Gather(x, i)", x=[10.0, 20.0, 30.0]))
    assert_close(run(model, np.array([-1, 0])), [np.float32([30, 10])])


def test_reflection_beyond_one_length():
    x = random(2, 3)
    model = convert(model_of("float[2,3] x", 'y = Pad<mode="reflect">(x, k)', k=[0, 7, 3, 4]))
    assert_close(run(model, x), [np.pad(x, [(0, 3), (7, 4)], "reflect")])


def test_assigning_to_a_slice_stores_no_indices():
    indices = np.moveaxis(np.indices((1, 40, 40, 2)), 0, -1) + [0, 0, 0, 2]
    inputs = "float[1,40,40,6] x, float[1,40,40,2] u"
    model = convert(model_of(inputs, "y = ScatterND(x, i, u)", i=indices))
    x, update = random(1, 40, 40, 6), random(1, 40, 40, 2)
    assert_close(run(model, x, update), [np.concatenate([x[..., :2], update, x[..., 4:]], -1)])
    assert op_names(model) == ["SLICE", "SLICE", "CONCATENATION"]


@pytest.mark.parametrize(
    "inputs, nodes, given",
    [
        ("float[512,512] x", "y = Trilu(x)", {}),
        ("float[512,512] x", "y = EyeLike(x)", {}),
        ("float[512,512] x, int64[512,512] i", "y = ScatterElements(x, i, x)", {}),
        ("float[512,512] x, float[2] u", "y = ScatterND(x, i, u)", {"i": [[1, 5], [7, 2]]}),
        ("float[1,1,512,512] x", "y0, y1 = MaxPool<kernel_shape=[3, 3]>(x)", {}),
        ("float[1,1,512,512] x", 'y = Resize<mode="cubic">(x, "", s)', {"s": [1, 1, 1.5, 1.5]}),
        (
            "float[1,4,65536] x",
            "y = Col2Im<strides=[2, 2]>(x, s, k)",
            {"s": [512, 512], "k": [2, 2]},
        ),
        ("float[1,160000,1] x", 'y = STFT(x, s, "", k)', {"s": 256, "k": 2048}),
    ],
)
def test_no_giant_constants(inputs, nodes, given):
    assert len(convert(model_of(inputs, nodes, **given)).to_bytes()) < 100_000


@pytest.mark.parametrize(
    "inputs, nodes, words",
    [
        ("float[2] x", "y = RandomNormalLike(x)", "RandomNormalLike.*random numbers"),
        ("float[2] x, bool t", 'y = Dropout(x, "", t)', "Dropout.*training mode"),
        ("float[2] x, int64[1] k", "y = Unsqueeze(x, k)", "Unsqueeze.*only known at run time"),
        ("float[2,3] x", 'y = Einsum<equation="ij->k">(x)', "Einsum.*label"),
        ("int8[1,1,S] x", "y = MaxPool<kernel_shape=[1000000000]>(x)", "MaxPool.*limit is 1024"),
        ("uint64[2] x", "y = Add(x, x)", "Add.*uint64"),
        ("uint64[2] x", "y = Cast<to=1>(x)", "Cast.*uint64"),
    ],
)
def test_refusals_name_the_operator_and_the_cause(inputs, nodes, words):
    with pytest.raises(flatlite.Error, match=f"(?s){words}"):
        convert(model_of(inputs, nodes))
