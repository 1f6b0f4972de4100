"""Forms chosen for speed do less work, and give onnxruntime's numbers."""

import numpy as np
import pytest
from flatlite.schema.reader import read_model
from support import matches_onnxruntime, onnx_model, op_names, random


def shapes_read_by(model, code, position=0):
    subgraph = read_model(model.path).subgraphs[0]
    chosen = (operator for operator in subgraph.operators if operator.code == code)
    return [subgraph.tensors[operator.inputs[position]].type.shape for operator in chosen]


WINDOWS = [  # kernel, stride, dilation, pads
    ((7, 7), 1, 1, (3, 3, 3, 3)),
    ((7, 7), 2, 1, (3, 3, 3, 3)),
    ((7, 5), 1, 2, (6, 4, 6, 4)),
    ((9, 9), 1, 1, (4, 4, 4, 4)),
    ((13, 13), 1, 1, (6, 6, 6, 6)),
    ((6, 8), 1, 1, (0, 1, 2, 0)),
    ((1, 31), 1, 1, (0, 15, 0, 15)),
    ((27, 3), 1, 1, (13, 1, 13, 1)),
]


@pytest.mark.parametrize("height", ["15", "H"])
@pytest.mark.parametrize("kernel, stride, dilation, pads", WINDOWS)
def test_large_depthwise_windows_are_split(kernel, stride, dilation, pads, height):
    settings = f"strides = {[stride] * 2}, dilations = {[dilation] * 2}, pads = {list(pads)}"
    source = onnx_model(
        f"""(float[2,3,{height},18] x) => (y) {{
        a = Conv<group = 3, {settings}>(x, w, c) y = Relu(a) }}""",
        w=random(3, 1, *kernel),
        c=random(3),
    )
    model = matches_onnxruntime(source, random(2, 3, 15, 18))
    taps = [h * w for _, h, w, _ in shapes_read_by(model, "DEPTHWISE_CONV_2D", 1)]
    assert max(taps) <= 25 and sum(taps) == kernel[0] * kernel[1]


ATTENTION = """
    n = LayerNormalization(x, gain, gain) fused = MatMul(n, w) heads = Reshape(fused, split)
    t = Transpose<perm = [2, 0, 3, 1, 4]>(heads)
    q = Gather(t, i0) k = Gather(t, i1) v = Gather(t, i2)
    kt = Transpose<perm = [0, 1, 3, 2]>(k) s = MatMul(q, kt) scaled = Div(s, three)
    p = Softmax(scaled) o = MatMul(p, v) ot = Transpose<perm = [0, 2, 1, 3]>(o)
    joined = Reshape(ot, join) r = Add(x, joined) h = MatMul(r, m) all = Tanh(h)
"""


def attention(ending, tokens="100"):
    return onnx_model(
        f"(float[2,{tokens},96] x) => (y) {{ {ATTENTION} {ending} }}",
        gain=random(96), w=random(96, 288) / 10, m=random(96, 80) / 10, three=3.0,
        split=[0, 0, 3, 4, 24], join=[0, 0, 96], i0=0, i1=1, i2=2, last=-1,
    )  # fmt: skip


def test_fused_projection_is_split_and_absorbs_the_scale():
    model = matches_onnxruntime(attention("y = Identity(all)"))
    assert not {"SLICE", "DIV"} & set(op_names(model))
    assert shapes_read_by(model, "FULLY_CONNECTED", 1) == [(96, 96)] * 3 + [(80, 96)]


@pytest.mark.parametrize("index", ["i0", "last"])
def test_one_token_is_computed_alone(index):
    model = matches_onnxruntime(attention(f"y = Gather<axis = 1>(all, {index})"))
    assert shapes_read_by(model, "SOFTMAX") == [(2, 4, 1, 100)]
    assert shapes_read_by(model, "FULLY_CONNECTED")[-1] == (2, 1, 96)


def test_last_token_of_a_dynamic_sequence():
    matches_onnxruntime(attention("y = Gather<axis = 1>(all, last)", "T"), random(2, 37, 96))


def test_group_norm_needs_no_transposes():
    source = onnx_model(
        """(float[2,6,5,7] x) => (y) { a = Conv(x, w) r = Add(a, x) g = Reshape(r, groups)
        n = InstanceNormalization(g, ones, zeros) s = Shape(r)
        b = Reshape(n, s) y = Conv(b, w) }""",
        w=random(6, 6, 1, 1), groups=[0, 2, -1], ones=[1.0, 1.0], zeros=[0.0, 0.0],
    )  # fmt: skip
    assert op_names(matches_onnxruntime(source)).count("TRANSPOSE") == 2


@pytest.mark.parametrize("shut", [-np.inf, -3e38])
def test_guard_against_nan_weights_looks_at_the_mask(shut):
    source = onnx_model(
        """(float[2,3,4] q, float[2,4,5] k, bool[3,5] open) => (y) { m = Where(open, zero, shut)
        s = MatMul(q, k) z = Add(s, m) p = Softmax(z) bad = IsNaN(p) y = Where(bad, zero, p) }""",
        zero=0.0, shut=shut,
    )  # fmt: skip
    model = matches_onnxruntime(source, random(2, 3, 4), random(2, 4, 5), np.tri(3, 5, -1, bool))
    assert "NOT_EQUAL" not in op_names(model)
