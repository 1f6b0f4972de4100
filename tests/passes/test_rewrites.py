"""Each rewrite leaves the expected operators, and onnxruntime's numbers."""

import numpy as np
import pytest
from support import (
    assert_close,
    convert,
    matches_onnxruntime,
    onnx_model,
    op_names,
    random,
    run,
    run_onnxruntime,
)

WEIGHTS = {
    "w": random(4, 4, 3, 3) / 6, "w1": random(4, 4, 1, 1), "v": random(4, 4, 1, 1, seed=1),
    "dw": random(4, 1, 3, 3), "c": random(4), "d": random(4, seed=1), "var": 1 + random(4) ** 2,
    "per_channel": random(4, 1, 1), "m": random(8, 5), "row": random(5), "gain": random(8),
    "flat": random(3, 192), "zero": 0.0, "half": 0.5, "one": 1.0, "three": 3.0, "six": 6.0,
    "root2": 2**0.5,
}  # fmt: skip
CONV = "Conv<pads = [1, 1, 1, 1]>"

# The body, from x: float[2,4,6,8] to y, both channels-last in the file; the operators left.
IMAGE_CASES = {
    "batch_norm_and_relu": (
        f"a = {CONV}(x, w) b = BatchNormalization(a, c, d, c, var) y = Relu(b)", "CONV_2D"),
    "scale_and_bias": (
        f"a = {CONV}(x, w, c) b = Mul(per_channel, a) y = Add(b, per_channel)", "CONV_2D"),
    "no_fold_past_relu": (f"a = {CONV}(x, w) b = Relu(a) y = Mul(b, per_channel)", "CONV_2D MUL"),
    "norm_before_pointwise": ("a = BatchNormalization(x, c, d, c, var) y = Conv(a, w1)", "CONV_2D"),
    "norm_before_depthwise": (
        "a = BatchNormalization(x, c, d, c, var) y = Conv<group = 4>(a, dw)", "DEPTHWISE_CONV_2D"),
    "shift_stays_before_padding": (f"a = Add(x, per_channel) y = {CONV}(a, w)", "ADD CONV_2D"),
    "scale_passes_padding": (
        "a = Mul(x, per_channel) y = Conv<pads = [2, 0, 0, 1]>(a, w)", "PAD CONV_2D"),
    "pad_becomes_same": (
        "p = Constant<value_ints = [0, 0, 1, 1, 0, 0, 1, 1]>() a = Pad(x, p) y = Conv(a, w)",
        "CONV_2D"),
    "clip_is_relu6": ("a = Conv(x, w1) y = Clip(a, zero, six)", "CONV_2D"),
    "pool_and_relu": ("a = MaxPool<kernel_shape = [2, 3]>(x) y = Relu(a)", "MAX_POOL_2D"),
    "zero_pad_after_relu": (
        "a = Relu(x) y = MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>(a)",
        "RELU PAD MAX_POOL_2D"),
    "residual": (
        f"a = {CONV}(x, w) b = Relu(a) e = {CONV}(b, w) f = Relu(e) g = {CONV}(f, w)"
        " h = Add(g, x) y = Relu(h)", "CONV_2D CONV_2D CONV_2D ADD"),
    "squeeze_excite": (
        "a = GlobalAveragePool(x) b = Conv(a, w1) e = Sigmoid(b) f = Mul(b, e) g = Conv(f, v)"
        " y = Mul(x, g)", "MEAN CONV_2D LOGISTIC MUL CONV_2D MUL"),
    "through_pool": (
        "a = Transpose<perm = [0, 1, 3, 2]>(x)"
        " b = AveragePool<kernel_shape = [3, 2], strides = [1, 2]>(a)"
        " y = Transpose<perm = [0, 1, 3, 2]>(b)", "AVERAGE_POOL_2D"),
    "through_concat_and_reduction": (
        "a = ReduceMax<axes = [1]>(x) y = Concat<axis = 1>(x, a)", "REDUCE_MAX CONCATENATION"),
    "channel_shuffle": (
        "s = Constant<value_ints = [2, 2, 2, 6, 8]>() t = Constant<value_ints = [2, 4, 6, 8]>()"
        " a = Conv(x, w1) b = Reshape(a, s) e = Transpose<perm = [0, 2, 1, 3, 4]>(b)"
        " f = Reshape(e, t) g = Tanh(f) y = Conv(g, v)", "CONV_2D TANH CONV_2D"),
    "gelu": (
        "a = Div(x, root2) b = Erf(a) e = Add(b, one) f = Mul(x, e) y = Mul(f, half)", "GELU"),
    "hard_swish": (
        "a = Add(x, three) b = Clip(a, zero, six) e = Mul(x, b) y = Div(e, six)", "HARD_SWISH"),
    "hard_sigmoid_gate": ("a = HardSigmoid<alpha = 0.16666667>(x) y = Mul(a, x)", "HARD_SWISH"),
    "not_hard_swish": ("a = HardSigmoid(x) y = Mul(a, x)", "MUL ADD MINIMUM MUL"),
    "common_subexpression": ("a = Tanh(x) b = Tanh(x) unused = Exp(x) y = Add(a, b)", "TANH ADD"),
    "expand_is_implicit": (
        "a = GlobalMaxPool(x) s = Shape(x) b = Expand(a, s) y = Add(x, b)", "REDUCE_MAX ADD"),
}  # fmt: skip


def model_of(body, shape="2,4,6,8"):
    used = {
        name: array
        for name, array in WEIGHTS.items()
        if name in body.translate({40: 32, 41: 32, 44: 32}).split()
    }
    return onnx_model(f"(float[{shape}] x) => (y) {{ {body} }}", **used)


@pytest.mark.parametrize("body, expected", IMAGE_CASES.values(), ids=IMAGE_CASES)
def test_image_rewrites(body, expected):
    source, x = model_of(body), random(2, 4, 6, 8)
    model = convert(source, channels_last=["x", "y"])

    assert op_names(model) == expected.split()
    assert_close(
        run(model, np.moveaxis(x, 1, -1)), [np.moveaxis(*run_onnxruntime(source, x), 1, -1)]
    )
    assert op_names(matches_onnxruntime(source)).count("TRANSPOSE") <= 2


OTHER_CASES = {
    "dense": ("a = MatMul(x, m) b = Add(row, a) e = Div(b, three) y = Relu(e)", "FULLY_CONNECTED"),
    "transpose_is_a_flag": (
        "a = Transpose<perm = [0, 1, 3, 2]>(x) y = MatMul(x, a)", "BATCH_MATMUL"),
    "flatten_into_weights": (
        "a = Transpose<perm = [0, 3, 1, 2]>(x) b = Flatten(a) y = Gemm<transB = 1>(b, flat)",
        "RESHAPE FULLY_CONNECTED"),
    "reduction_drops_axes": (
        "a = Transpose<perm = [0, 3, 1, 2]>(x) y = ReduceMean<axes = [2, 3], keepdims = 0>(a)",
        "MEAN"),
    "search_needs_no_transpose": (
        "a = Transpose<perm = [0, 3, 1, 2]>(x) y = ArgMax<axis = 1, keepdims = 0>(a)", "ARG_MAX"),
}  # fmt: skip


@pytest.mark.parametrize("body, expected", OTHER_CASES.values(), ids=OTHER_CASES)
def test_other_rewrites(body, expected):
    assert op_names(matches_onnxruntime(model_of(body))) == expected.split()


def test_scale_and_shift_of_a_norm_go_into_the_dense_layer():
    model = matches_onnxruntime(model_of("a = LayerNormalization(x, gain, gain) y = MatMul(a, m)"))
    assert op_names(model)[-3:] == ["RSQRT", "MUL", "FULLY_CONNECTED"]


def test_residuals_of_one_axis_stay_at_rank_4():
    source = onnx_model(
        """(float[2,4,9] x) => (y) { a = Conv(x, w) b = Add(a, x) c = Relu(b) d = Conv(c, w)
        e = Add(c, d) y = Conv(e, w) }""",
        w=random(4, 4, 1),
    )
    assert op_names(matches_onnxruntime(source)).count("RESHAPE") == 2


def test_mish_needs_no_logarithm():
    model = matches_onnxruntime(model_of("a = Softplus(x) b = Tanh(a) y = Mul(x, b)"))
    assert "LOG" not in op_names(model) and len(op_names(model)) < 8
