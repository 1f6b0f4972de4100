"""Models that come quantized, written by hand and by onnxruntime's own quantizers."""

from collections import Counter

import flatlite
import numpy as np
import onnx
import pytest
from flatlite.schema.reader import read_model
from onnxruntime import quantization as ort
from support import (
    convert,
    matches_onnxruntime,
    onnx_model,
    op_names,
    random,
    run_onnxruntime,
    runtime,
)


def steps(*shape, dtype=np.int8):
    limits = np.iinfo(dtype)
    return np.random.default_rng(0).integers(limits.min + 1, limits.max, shape).astype(dtype)


def run_once(model, *inputs):
    runtime().load(model.path)
    return runtime().run(inputs)


def test_trained_scales_are_kept():
    model = onnx_model(
        """(float[1,3,5,6] x) => (y) {
            q = QuantizeLinear(x, sx, zero)  d = DequantizeLinear(q, sx, zero)
            w = DequantizeLinear<axis=0>(wq, sw)  c = Conv(d, w)
            r = QuantizeLinear(c, sy, zy)  y = DequantizeLinear(r, sy, zy) }""",
        sx=0.1, zero=np.int8(0), sy=0.25, zy=np.int8(-3), wq=steps(2, 3, 3, 3), sw=[0.01, 0.02],
    )  # fmt: skip
    converted, x = convert(model, channels_last=["x", "y"]), random(1, 3, 5, 6)
    assert op_names(converted) == ["QUANTIZE", "CONV_2D", "DEQUANTIZE"]
    (graph,) = read_model(converted.path).subgraphs
    conv = graph.operators[1]
    data, weights, result = (graph.tensors[i].type for i in (*conv.inputs[:2], *conv.outputs))
    assert data.dtype == weights.dtype == result.dtype == np.int8
    assert str(data.quantization) == "scale 0.1, zero point 0"
    assert str(result.quantization) == "scale 0.25, zero point -3"
    np.testing.assert_array_equal(weights.quantization.scale, np.float32([0.01, 0.02]))
    (y,) = run_once(converted, np.moveaxis(x, 1, -1))
    np.testing.assert_allclose(np.moveaxis(y, -1, 1), run_onnxruntime(model, x)[0], atol=0.251)


def test_integer_inputs_and_outputs_carry_their_scales():
    model = onnx_model(
        """(uint8[4,6] x) => (y, raw) {
            m = QLinearMatMul(x, s, z, w, sw, zw, sy, z)
            y = Transpose(m)  raw = Cast<to=6>(y) }""",
        s=0.1, z=np.uint8(100), w=steps(6, 3), sw=0.01, zw=np.int8(0), sy=0.5,
    )  # fmt: skip
    converted, x = convert(model), steps(4, 6, dtype=np.uint8)
    (graph,) = read_model(converted.path).subgraphs
    ends = [str(graph.tensors[index].type) for index in graph.inputs + graph.outputs]
    assert ends == [
        "uint8[4,6] (scale 0.1, zero point 100)",
        "uint8[3,4] (scale 0.5, zero point 100)",
        "int32[3,4]",
    ]
    for got, want in zip(run_once(converted, x), run_onnxruntime(model, x), strict=True):
        np.testing.assert_allclose(got.astype(int), want, atol=1)


NETWORK = onnx_model(
    """(float[2,3,12,14] x) => (float[2,5] y) {
        c = Conv<pads=[1,1,1,1]>(x, w1, b1)  r = Relu(c)
        p = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(r)
        d = Conv<group=8, pads=[1,1,1,1]>(p, w2)  a = Add(d, p)  j = Concat<axis=1>(a, d)
        v = AveragePool<kernel_shape=[2,2]>(j)  g = GlobalAveragePool(v)  f = Reshape(g, rows)
        y = Gemm<transB=1>(f, w3, b3) }""",
    w1=random(8, 3, 3, 3) / 4, b1=random(8), w2=random(8, 1, 3, 3) / 3, w3=random(5, 16),
    b3=random(5), rows=[2, 16],
)  # fmt: skip
IMAGE = random(2, 3, 12, 14)


class Calibration(ort.CalibrationDataReader):
    def __init__(self):
        self.batches = iter([{"x": IMAGE}, {"x": IMAGE * 1.2}])

    def get_next(self):
        return next(self.batches, None)


def assert_near(converted, path, x, share):
    (want,) = run_onnxruntime(onnx.load(path), x)
    np.testing.assert_allclose(run_once(converted, x)[0], want, atol=share * np.abs(want).max())


@pytest.mark.parametrize(
    "form, activations, weights, per_channel",
    [
        ("QDQ", "QInt8", "QInt8", True),
        ("QDQ", "QUInt8", "QInt8", False),
        ("QOperator", "QUInt8", "QInt8", True),
        ("QOperator", "QUInt8", "QUInt8", False),
    ],
)
def test_statically_quantized_networks_stay_integer(
    tmp_path, form, activations, weights, per_channel
):
    onnx.save(NETWORK, tmp_path / "float.onnx")
    ort.quantize_static(
        tmp_path / "float.onnx", path := tmp_path / "int.onnx", Calibration(),
        ort.QuantFormat[form], per_channel=per_channel,
        activation_type=ort.QuantType[activations], weight_type=ort.QuantType[weights],
    )  # fmt: skip
    converted = flatlite.convert(path)
    assert converted.report["check"]["compared_with_source"]
    assert Counter(op_names(converted))["DEQUANTIZE"] == 1
    assert_near(converted, path, IMAGE, 2 / 127)


DENSE = onnx_model(
    "(float[2,n,64] x) => (float[2,n,6] y) { m = MatMul(x, w)  y = Add(m, b) }",
    w=random(64, 6), b=random(6),
)  # fmt: skip


@pytest.mark.parametrize("weights, kernel", [("QInt8", "CONV_2D"), ("QUInt8", "FULLY_CONNECTED")])
def test_dynamically_quantized_products(tmp_path, weights, kernel):
    onnx.save(DENSE, tmp_path / "float.onnx")
    path = tmp_path / "int.onnx"
    ort.quantize_dynamic(
        tmp_path / "float.onnx", path, weight_type=ort.QuantType[weights], reduce_range=True
    )
    converted = convert(path)
    assert kernel in op_names(converted)
    assert_near(converted, path, random(2, 5, 64), 1e-5)


def test_integer_products_are_exact_beyond_float32():
    model = onnx_model(
        "(uint8[2,1500] x) => (y) { y = MatMulInteger(x, w, z) }",
        w=steps(1500, 3, dtype=np.uint8) | 192, z=np.uint8(1),
    )  # fmt: skip
    matches_onnxruntime(model, steps(2, 1500, dtype=np.uint8) | 192)


WEIGHTS_ONLY = {  # attributes, integers, scales, zero points
    "one_scale": ("", steps(6, 4, dtype=np.uint8), 0.1, np.uint8(90)),
    "per_column": ("<axis=1>", steps(6, 4), [0.1, 0.2, 0.3, 0.4], np.zeros(4, np.int8)),
    "per_row": ("<axis=0>", steps(6, 4), abs(random(6)), np.zeros(6, np.int8)),
    "unsigned": (
        "<axis=1>",
        steps(6, 4, dtype=np.uint8),
        abs(random(4)),
        np.full(4, 128, np.uint8),
    ),
    "asymmetric": ("<axis=1>", steps(6, 4), abs(random(4)), steps(4)),
    "blocks": ("<axis=0, block_size=4>", steps(6, 4), random(2, 4), steps(2, 4)),
    "int4": ("<axis=1>", (steps(6, 4) >> 4).astype("int4"), abs(random(4)), np.ones(4, "int4")),
}


@pytest.mark.parametrize("attributes, w, s, z", WEIGHTS_ONLY.values(), ids=list(WEIGHTS_ONLY))
def test_quantized_weights_with_float_data(attributes, w, s, z):
    text = (
        f"(float[3,6] x) => (y) {{ d = DequantizeLinear{attributes}(w, s, z)  y = MatMul(x, d) }}"
    )
    model = matches_onnxruntime(onnx_model(text, opset=21, w=w, s=s, z=z))
    assert op_names(model)[-1] == "FULLY_CONNECTED"


@pytest.mark.parametrize("dtype", ["int4", "uint4", "int16"])
def test_other_widths_are_computed_in_float(dtype):
    text = "(float[3,6] x) => (y) { q = QuantizeLinear(x, s, z)  y = DequantizeLinear(q, s, z) }"
    matches_onnxruntime(onnx_model(text, opset=21, s=0.13, z=np.ones((), dtype)))
