"""Elementwise operators, reductions, matrices and norms against onnxruntime."""

import math

import numpy as np
import pytest
from onnx_rows import case, check, model_of
from support import convert, random, run

WHOLE_RANGE = {
    name: (int(np.iinfo(name).min), int(np.iinfo(name).max))
    for name in ("int8", "uint8", "int16", "int32", "uint32", "int64")
}
WIDE = -(2**45), 2**45

INTEGERS = [
    *(
        case(
            f"{t}[N,3] a, {t}[3] b",
            "y0 = BitwiseAnd(a, b) y1 = BitwiseOr(a, b) y2 = BitwiseXor(a, b) y3 = BitwiseNot(a)",
            a=limits,
            b=limits,
        )
        for t, limits in WHOLE_RANGE.items()
    ),
    *(
        case(
            f"{t}[N,9] a, {t}[9] b",
            "y0 = Div(a, b) y1 = Mod(a, b) y2 = Mod<fmod=1>(a, b) y3 = Add(a, b) y4 = Mul(a, b)"
            " y5 = Sub(a, b) y6 = Abs(a) y7 = Sign(a) y8 = Less(a, b) y9 = Equal(a, b)",
            a=WIDE if t == "int64" else limits,
            b=[1, 2, 3, 7, 100, 127, *([5, 6, 9] if t[0] == "u" else [-2, -7, -128])],
        )
        for t, limits in WHOLE_RANGE.items()
    ),
    *(
        case(
            f"{t}[N,5] a, {t}[5] n",
            'y0 = BitShift<direction="LEFT">(a, n) y1 = BitShift<direction="RIGHT">(a, n)',
            a=WHOLE_RANGE[t],
            n=[0, 1, 3, 6, np.iinfo(t).bits - 1],
        )
        for t in ("uint8", "uint32")
    ),
    *(
        case(f"{t}[N,S,4] x", nodes, x=limits, **given)
        for t, limits in {"int32": (-9, 9), "int64": (-9, 9)}.items()
        for nodes, given in {
            "y0 = ReduceSum(x, k) y1 = ReduceMean(x, k) y2 = ReduceProd(x, k)": {"k": [-1]},
            "y0 = ReduceMax(x, k) y1 = ReduceMin(x, k) y2 = ReduceL1(x, k)": {"k": [0, 1]},
            "y0 = ReduceL2(x, k) y1 = ReduceSumSquare(x, k)": {"k": [1]},
            "y0 = Clip(x, a, b) y1 = Max(x, a) y2 = Neg(x)": {
                "a": np.array(-2, t),
                "b": np.array(3, t),
            },
            "y0 = MatMul(x, w) y1 = Pow(x, k)": {"w": np.arange(12, dtype=t).reshape(4, 3), "k": 3},
            "y0 = CumSum<reverse=1, exclusive=1>(x, k)": {"k": -2},
            "y0, y1 = TopK<axis=1, largest=0>(x, k) y2, y3 = TopK(x, k)": {"k": [3]},
            "y0 = ArgMax<axis=-1>(x) y1 = ArgMin<axis=1, select_last_index=1, keepdims=0>(x)": {},
        }.items()
    ),
    case("int64[N,4] x", "y0 = ArgMax<axis=1>(x) y1 = ReduceMax(x)", x=(2**40, 2**40 + 5)),
    case("int64[N,6] a, int64[6] b", "y = Pow(a, b)", a=(-5, 5), b=[0, 1, 2, 7, 12, 21]),
    case("int64[N,4] a, int64[4] b", "y = Pow(a, b)", a=(1, 3), b=[0, -1, -2, 9]),
    case("int32[N,4] a, int32[4] b", "y = Pow(a, b)", a=(1, 3), b=[0, -1, -2, 9]),
    case("int64[3] a, float[3] b", "y = Pow(a, b)", a=[3, 10, 2], b=[17, 0.5, -1]),
    case("int64[N,3] x", "y = Pow(x, k)", x=(10**6, 10**7), k=2.0),
    case("int64[N,3] x", "y = BitwiseAnd(x, k)", x=WIDE, k=255),
    case("int8[N,S] x", "y0 = Relu(x) y1 = ReduceMax(x) y2 = ArgMax(x) y3 = Neg(x)"),
    case("uint8[N,S] x", "y0 = Max(x, x) y1 = ReduceMin(x) y2 = Cast<to=1>(x) y3 = Cast<to=9>(x)"),
    case("bool[N,S] a, bool[S] b", "y0 = Xor(a, b) y1 = ReduceMax(a) y2 = ReduceMin(b)", 20),
    case("float[N,S] x", "y0 = Cast<to=7>(x) y1 = Cast<to=9>(x) y2 = Cast<to=3>(x)", x=(-90, 90)),
]

REDUCTIONS = "Sum", "Mean", "Prod", "Max", "Min", "L1", "L2", "SumSquare", "LogSum", "LogSumExp"

FLOATS = [
    case("float[N,S] a, float[S] b", "y0 = Mod<fmod=1>(a, b) y1 = Mean(a, b, a) y2 = Min(a, b, a)"),
    case("float[N,S] x", "y0 = Elu<alpha=0.3>(x) y1 = Selu(x) y2 = Celu<alpha=2.0>(x)"),
    case("float[N,S] x", "y0 = Celu<alpha=-2.0>(x) y1 = Softsign(x) y2 = Mish(x)"),
    case("float[N,S] x", "y0 = Shrink<bias=0.2>(x) y1 = ThresholdedRelu(x) y2 = HardSigmoid(x)"),
    case("float[N,S] x", "y0 = Clip<min=-0.5>(x) y1 = Clip<max=0.5>(x) y2 = Dropout(x)", 7),
    case("float[N,S] x, float a, float b", "y = Clip(x, a, b)", a=1, b=-1),
    case("float[N,3,S] x", "y = PRelu(x, k)", 7, k=random(3, 1)),
    *(
        case("float[N,3,S] x", f"y0 = {op}(x) y1 = {op}<axis=-1>(x) y2 = {op}<axis=0>(x)", opset)
        for op in ("Softmax", "LogSoftmax", "Hardmax")
        for opset in (11, 13)
    ),
    *(
        case(
            "float[N,3,S] x",
            f"y0 = Reduce{op}<axes=[-1, 0], keepdims=0>(x) y1 = Reduce{op}(x)",
            11,
            x=(0.5, 2),
        )
        for op in REDUCTIONS
    ),
    case("float[N,S] x", "y = ReduceLogSumExp(x, k)", x=(-1e4, 1e4), k=[1]),
    case("float[N,S] x", "y0, y1 = TopK<k=2, axis=1>(x)", 9),
    case("float[N,S] x, int64[1] k", "y0, y1 = TopK<largest=0>(x, k)", k=[4]),
    case("float[S,N] x", "y = Gemm<transA=1, alpha=0.5, beta=2.0>(x, x, c)", c=[1.5]),
    case("float[S] a, float[N,1,S,T] b, float[T] c", "y0 = MatMul(a, b) y1 = MatMul(y0, c)"),
    case("float[N,4,4] x", "y = Det(x)"),
    case("float[N,S,T] x, int64 k", "y0 = Trilu(x, k) y1 = Trilu<upper=0>(x, k)", k=-1),
    case("int64[S,T] x", "y0 = EyeLike<k=1>(x) y1 = EyeLike<dtype=1>(x) y2 = Trilu(x)"),
    *(
        case(inputs, f'y = Einsum<equation="{equation}">({", ".join("abc"[: inputs.count("[")])})')
        for equation, inputs in {
            "bhqd,bhkd->bhqk": "float[N,2,S,4] a, float[N,2,T,4] b",
            "bqc,bchw->bqhw": "float[N,S,3] a, float[N,3,H,W] b",
            "bhwc,hkc->bhwk": "float[N,H,W,3] a, float[H,2,3] b",
            "...ij,...jk": "float[N,1,S,3] a, float[1,2,3,T] b",
            "i,j": "float[S] a, float[T] b",
            "ij,jk,kl->li": "float[N,S] a, float[S,T] b, float[T,2] c",
            "bii->b": "float[N,S,S] a",
            "ijik->kij": "float[S,2,S,3] a",
            "ij,ij->": "float[N,S] a, float[N,S] b",
            "ij,kj->k": "int64[N,S] a, int64[T,S] b",
            "ij,ij->i": "float[S,1] a, float[S,4] b",
        }.items()
    ),
]

CHANNELS = {"s": random(6), "c": random(6, seed=1)}

NORMS = [
    case("float[N,6,H,W] x", "y = BatchNormalization(x, s, c, c, v)", 9, v=[0.5] * 6, **CHANNELS),
    case("float[N,6] x", "y = BatchNormalization(x, s, c, c, v)", 7, v=[0.5] * 6, **CHANNELS),
    case(
        "float[N,2,3] x",
        "y = BatchNormalization<spatial=0>(x, s, s, s, v)",
        7,
        s=random(2, 3),
        v=abs(random(2, 3)),
    ),
    case(
        "float[N,6,S] x",
        "y0, y1, y2 = BatchNormalization<training_mode=1>(x, s, c, c, v)",
        v=[0.5] * 6,
        **CHANNELS,
    ),
    case("float[N,6,S] x", "y = InstanceNormalization(x, s, c)", **CHANNELS),
    case("float[N,6,H,W] x", "y = GroupNormalization<num_groups=2>(x, s, c)", 21, **CHANNELS),
    case("float[N,12,S] x", "y = GroupNormalization<num_groups=6>(x, s, c)", 18, **CHANNELS),
    case("float[N,S,6] x", "y0, y1, y2 = LayerNormalization(x, s, c)", **CHANNELS),
    case("float[N,S,6] x", "y = RMSNormalization(x, s)", 23, s=random(6)),
    case("float[N,3,H,W] x", "y = MeanVarianceNormalization(x)", 13),
    case("float[N,S] x", "y0 = LpNormalization<p=1>(x) y1 = LpNormalization(x)", x=(-1e-8, 1e-8)),
    case("float[N,6,H,W] x", "y = LRN<size=3, alpha=0.5>(x)"),
]


@pytest.mark.parametrize("row", INTEGERS + FLOATS + NORMS)
def test_against_onnxruntime(row):
    check(row)


def softplus(x):
    return np.logaddexp(x, 0)


FUNCTIONS = {
    "Log1p": np.log1p, "Expm1": np.expm1, "Softplus": softplus, "Erf": np.vectorize(math.erf),
    "Asin": np.arcsin, "Acos": np.arccos, "Atan": np.arctan, "Sinh": np.sinh, "Cosh": np.cosh,
    "Asinh": np.arcsinh, "Acosh": np.arccosh, "Atanh": np.arctanh,
    "Mish": lambda x: x * np.tanh(softplus(x)), "Softsign": lambda x: np.sign(x) / (1 + 1 / abs(x)),
}  # fmt: skip


@pytest.mark.parametrize("name", FUNCTIONS)
def test_composed_functions_are_accurate_everywhere(name):
    near_one = np.logspace(-7, 0, 100)
    sizes = *np.logspace(-30, 38, 700), *np.linspace(0, 12, 500), *(1 - near_one), *(1 + near_one)
    x = np.array([*sizes, np.inf], np.float32)
    x = np.concatenate([x, -x])
    (y,) = run(convert(model_of(f"float[{x.size}] x", f"y = {name}(x)", 29)), x)
    with np.errstate(all="ignore"):
        expected = FUNCTIONS[name](x.astype(float)).astype(np.float32)
    # XNNPACK's own EXP loses accuracy in proportion to its argument, and flushes tiny results.
    ulps = 5 + np.minimum(abs(x), 90) * (name in ("Expm1", "Softplus", "Sinh", "Cosh", "Mish")) / 2
    with np.errstate(invalid="ignore"):
        close = abs(y - expected) <= ulps * 2.0**-23 * abs(expected) + 1e-35
    right = np.where(np.isfinite(expected), close, np.isclose(y, expected, equal_nan=True))
    assert right.all(), (x[~right], y[~right])


def test_tan_is_accurate_at_its_poles_and_zeros():
    x = np.float32([*(np.arange(-4000, 4000) * np.pi / 2), *np.linspace(-9, 9, 2000), 1e-30])
    (y,) = run(convert(model_of(f"float[{x.size}] x", "y = Tan(x)")), x)
    np.testing.assert_allclose(y, np.tan(x.astype(float)), rtol=5 * 2.0**-23)


@pytest.mark.parametrize(
    "nodes, x, expected",
    [
        ("y = CumProd<exclusive=1, reverse=1>(x, k)", [2, 3, 4, 5, 6], [360, 120, 30, 6, 1]),
        ("y = LogCumSumExp(x)", [-np.inf, 0, 0, 1000], [-np.inf, 0, math.log(2), 1000]),
        ("y = ReduceLogSumExp(x)", [-np.inf, -np.inf], [-np.inf]),
        ("y = ReduceLogSumExp(x)", [1, np.inf], [np.inf]),
    ],
)
def test_totals_of_a_dynamic_length(nodes, x, expected):
    (y,) = run(convert(model_of("float[S] x", nodes, 29, k=0)), np.float32(x))
    np.testing.assert_allclose(y, expected, rtol=1e-6)
