"""Boxes, sampling, signals and attention, against onnxruntime."""

import numpy as np
import pytest
from onnx_rows import case, check, model_of
from support import assert_close, convert, onnx_model, random, run, run_onnxruntime

NMS = "y = NonMaxSuppression(b, s, k, i, t)"
BOXES = "float[N,H,4] b, float[N,{},H] s"
REGIONS = "float[N,3,H,W] x, float[S,2] a, float[S,2] s, int64[S] i"

SAMPLING = [
    case(BOXES.format(1), NMS, k=[4], i=[0.2], t=[-0.5]),
    case(BOXES.format("T"), NMS, k=[2**63 - 1], i=[0.3], t=[0.0]),
    case(BOXES.format(2), NMS, k=[3], i=[0.5], t=[100.0]),
    case(BOXES.format(2), NMS, k=[20], i=[0.0], t=[0.1]),
    case(BOXES.format(2), "y = NonMaxSuppression(b, s)"),
    case(f"{BOXES.format(2)}, int64[1] k, float[1] i, float[1] t", NMS, k=[3], i=[0.2], t=[0]),
    case(
        BOXES.format(2),
        "y = NonMaxSuppression<center_point_box=1>(b, s, k, i)",
        b=(1, 3),
        k=[5],
        i=[0.3],
    ),
    case(BOXES.format(2).replace(" s", " f"), f"s = Round(f) {NMS}", k=[9], i=[0.2], t=[-1.0]),
    case("float[N,H,4] c, float[N,2,H] s", f"b = Relu(c) {NMS}", k=[9], i=[0.2], t=[-1.0]),
    *(
        case(
            "float[1,2,4] b, float[1,1,2] s",
            NMS,
            b=[0, 0, 1, 2, 0, 0, 1, width],
            k=[2],
            i=[limit],
            t=[-9.0],
        )
        for width, limit in [(1, 0.5), (2, 1.0)]
    ),
    *(
        case(
            "float[N,3,H,W] x, float[N,S,T,2] g",
            f'y = GridSample<mode="{mode}", padding_mode="{padding}",'
            f" align_corners={corners}>(x, g)",
            opset,
            g=(-3, 3) if padding == "reflection" else (-1.3, 1.3),
        )
        for mode, opset in [("bilinear", 16), ("nearest", 16), ("cubic", 20)]
        for padding in ("zeros", "border", "reflection")
        for corners in (0, 1)
    ),
    case("float[N,2,D,H,W] x, float[N,2,S,T,3] g", "y = GridSample(x, g)", 20, g=(-1.2, 1.2)),
    case("float[N,2,3] t, float[N,1,H,W] x", "s = Shape(x) y = AffineGrid(t, s)", 20),
    *(
        case(
            REGIONS,
            "e = Add(a, s) r = Concat<axis=1>(a, e)"
            f' y = RoiAlign<mode="{mode}", sampling_ratio={ratio}, output_height=2,'
            " output_width=3, spatial_scale=0.5>(x, r, i)",
            opset,
            a=(-4, 16),
            s=(0, 14),
            i=(0, 0),
        )
        for mode, ratio, opset in [
            ("avg", 2, 10),
            ("avg", 0, 10),
            ("avg", 0, 16),
            ("max", 2, 16),
            ("max", 0, 10),
        ]
    ),
    case(
        "float[3,2,H,W] x, float[S,4] r, int64[S] i",
        "y = RoiAlign<sampling_ratio=1>(x, r, i)",
        r=(0, 7),
        i=(0, 2),
    ),
    case(
        "float[2,3,H,W] x, float[3,5] r",
        "y = MaxRoiPool<pooled_shape=[2, 3], spatial_scale=0.5>(x, r)",
        r=[[0, 1, 3, 13, 9], [1, 5, 5, 5, 5], [1, 8, -4, 40, 30]],
    ),
]

SIGNALS = [
    case("float[N,H,1] x", "y0 = DFT(x) y1 = DFT<onesided=1>(x)", 17),
    case("float[N,H,3,2] x", "y0 = DFT<inverse=1>(x, k, a) y1 = DFT(x)", 20, k=11, a=1),
    case(
        "float[N,H,2] x",
        "y0 = DFT<inverse=1, onesided=1>(x) y1 = DFT<inverse=1, onesided=1>(x, k)",
        20,
        k=23,
    ),
    case("float[N,2048,1] x", "y0 = DFT<onesided=1>(x) y1 = DFT<inverse=1>(x)", 17),
    case("float[N,H,1] x", "w = HannWindow(k) y = STFT(x, s, w)", 17, k=4, s=2),
    case("float[N,H,2] x", 'y = STFT<onesided=0>(x, s, "", k)', 17, k=6, s=3),
    case("int64 n", "y0 = HammingWindow(n) y1 = BlackmanWindow<periodic=0>(n)", 17, n=11),
    case("float f", "y = MelWeightMatrix(n, k, r, f, g)", 17, f=20, n=40, k=400, r=16000, g=7600.0),
    case(
        "int64[N,H] x",
        'y = TfIdfVectorizer<mode="TFIDF", min_gram_length=1, max_gram_length=2, max_skip_count=1,'
        " ngram_counts=[0, 2], ngram_indexes=[3, 1, 0, 2], pool_int64s=[0, 2, 1, 1, 2, 0],"
        " weights=[0.5, 2.0, 3.0, 4.0]>(x)",
        x=(0, 2),
    ),
]

HEADS = "float[N,4,T,8] q, float[N,2,S,8] k, float[N,2,S,6] v"

ATTENTION = [
    case(HEADS, "y = Attention<is_causal=1>(q, k, v)", 23),
    case(f"{HEADS}, bool[N,1,T,S] m", "y = Attention<softcap=2.0>(q, k, v, m)", 23),
    case(f"{HEADS}, float[T,S] m", "y = Attention<scale=0.2, is_causal=1>(q, k, v, m)", 23),
    case(f"{HEADS}, int64[N] n", 'y = Attention(q, k, v, "", "", "", n)', 24, n=(1, 5)),
    case(
        "float[N,T,32] q, float[N,T,16] k, float[N,T,16] v, float[N,2,S,8] p, float[N,2,S,8] r",
        'y0, y1, y2 = Attention<is_causal=1, q_num_heads=4, kv_num_heads=2>(q, k, v, "", p, r)',
        23,
    ),
    *(
        case(
            f"float[{shape}] x, int64[N,S] p",
            f"y = RotaryEmbedding<{settings}>(x, c, s, p)",
            23,
            p=(0, 19),
            c=random(20, half),
            s=random(20, half, seed=1),
        )
        for shape, settings, half in [
            ("N,3,S,8", "interleaved=0", 4),
            ("N,S,24", "interleaved=1, num_heads=3, rotary_embedding_dim=4", 2),
        ]
    ),
]


@pytest.mark.parametrize("row", SAMPLING + SIGNALS + ATTENTION)
def test_against_onnxruntime(row):
    check(row)


@pytest.mark.parametrize("length", [521, 16000])
def test_long_transforms_keep_their_accuracy(length):
    x = random(2, length, 1)
    spectrum = np.fft.rfft(x.astype(float), axis=1)
    model = convert(model_of(f"float[2,{length},1] x", "y = DFT<onesided=1>(x)", 17))
    assert_close(run(model, x), [np.float32(np.concatenate([spectrum.real, spectrum.imag], -1))])


@pytest.mark.parametrize(
    "target, expected",
    [
        ("cpu", [[[0, 0, 1], [0, 0, 2]]]),
        ("gpu", [np.int32([[0, 0, 1], [0, 0, 2], [0, 0, 0]]), np.int32(2)]),
    ],
)
def test_suppression_is_padded_only_for_a_static_target(target, expected):
    source = model_of("float[1,3,4] b, float[1,1,3] s", NMS, k=[5], i=[0.5], t=[0.0])
    boxes = np.float32([[[0, 0, 1, 1], [0, 0, 1, 1], [5, 5, 6, 6]]])
    assert_close(
        run(convert(source, target=target), boxes, np.float32([[[0.8, 0.9, 0.7]]])), expected
    )


def test_the_check_finds_valid_sizes_for_a_dynamic_rotary_embedding():
    inputs = "float[N,2,S,D] x, float[N,S,T] c, float[N,S,T] s"
    model = convert(model_of(inputs, "y = RotaryEmbedding(x, c, s)", 23), check=True)
    x, angles = random(1, 2, 3, 4), np.zeros((1, 3, 2), np.float32)
    assert_close(run(model, x, np.cos(angles), angles), [x])


@pytest.mark.parametrize("coordinates", ["asymmetric", "half_pixel", "align_corners"])
@pytest.mark.parametrize("rounding", ["floor", "round_prefer_ceil"])
def test_nearest_breaks_ties_as_onnxruntime_at_every_dynamic_size(coordinates, rounding):
    source = onnx_model(
        f"""(float[1,1,1,W] x, float[1,1,1,V] like) => (y) {{ s = Shape(like)
        y = Resize<coordinate_transformation_mode = "{coordinates}", nearest_mode = "{rounding}">
        (x, , , s) }}"""
    )
    model = convert(source)
    for old, new in [(2, 41), (6, 74), (14, 46), (26, 22), (28, 46), (30, 22), (9, 7), (14, 6)]:
        inputs = [np.arange(n, dtype=np.float32).reshape(1, 1, 1, n) for n in (old, new)]
        assert_close(run(model, *inputs), run_onnxruntime(source, *inputs), 0)
