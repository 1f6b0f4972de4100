"""Faults that users of other converters report, each with the right value."""

import flatlite
import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from support import assert_close, convert, matches_onnxruntime, onnx_model, op_names, random, run


def test_axes_are_not_guessed_from_sizes():
    source = onnx_model(
        "(float[1,2,2,2] x) => (y) { a = Conv(x, w) y = Reshape(a, s) }",
        w=random(2, 2, 1, 1),
        s=[1, 4, 2],
    )
    matches_onnxruntime(source)


def test_channel_shuffle_leaves_no_transpose():
    source = onnx_model(
        """(float[1,4,3,5] x) => (y) { a = Conv(x, w) b = Reshape(a, split)
        c = Transpose<perm = [0, 2, 1, 3, 4]>(b) d = Reshape(c, whole) y = Conv(d, eye) }""",
        w=np.diag(np.float32([1, 2, 3, 4]))[..., None, None],
        eye=np.eye(4, dtype=np.float32)[..., None, None],
        split=[1, 2, 2, 3, 5],
        whole=[1, 4, 3, 5],
    )
    model, x = convert(source, channels_last=["x", "y"]), random(1, 3, 5, 4)
    assert op_names(model) == ["CONV_2D", "CONV_2D"]
    assert_close(run(model, x), [(x * np.float32([1, 2, 3, 4]))[..., [0, 2, 1, 3]]])


@pytest.mark.parametrize("op, right", [("Sub", [1, -1]), ("Div", [1.5, 0.75]), ("Pow", [9, 81])])
def test_constant_first_operand(op, right):
    model = convert(onnx_model(f"(float[2] x) => (y) {{ y = {op}(k, x) }}", k=3.0))
    assert_close(run(model, np.float32([2, 4])), [np.float32(right)])


def test_shared_constant_is_not_edited():
    source = onnx_model(
        "(float[1,2] x) => (y) { a = Mul(x, k) b = MatMul(a, w) c = Add(b, one) y = Mul(c, k) }",
        k=[2.0], w=[[1.0], [3.0]], one=1.0,
    )  # fmt: skip
    assert_close(run(convert(source), np.float32([[1, 2]])), [np.float32([[30]])])


@pytest.mark.parametrize("quantize", [None, "int8"])
def test_names_and_order_are_kept(quantize):
    source = onnx_model(
        "(float[1,4] z, float[1,4] a) => (y2, y1) { y1 = Add(z, a) y2 = Sub(z, a) }"
    )
    samples = {"z": random(20, 4), "a": random(20, 4, seed=1)}
    model = flatlite.convert(source, quantize=quantize, calibration=quantize and samples)

    interpreter = Interpreter(model_content=model.to_bytes())
    assert [detail["name"] for detail in interpreter.get_input_details()] == ["z", "a"]
    assert [detail["name"] for detail in interpreter.get_output_details()] == ["y2", "y1"]
    z, a = samples["z"][:1], samples["a"][:1]
    outputs = interpreter.get_signature_runner("serving_default")(z=z, a=a)
    np.testing.assert_allclose(
        [outputs["y2"], outputs["y1"]], [z - a, z + a], atol=0.1 if quantize else 0
    )


def test_reshape_is_not_baked():
    source = onnx_model(
        """(float[N,2,3] x) => (y) { s = Shape(x) n = Gather(s, first)
        t = Concat<axis = 0>(n, rest) y = Reshape(x, t) }""",
        first=[0], rest=[-1],
    )  # fmt: skip
    model = convert(source)
    assert op_names(model) == op_names(convert(source, dim={"N": 5})) == ["RESHAPE"]
    for x in (random(1, 2, 3), random(5, 2, 3)):
        assert_close(run(model, x), [x.reshape(-1, 6)])


def test_dynamic_file_allocates_before_any_resize():
    source = onnx_model(
        "(float[N,3,H,W] x) => (y) { a = Conv<strides = [16, 16]>(x, w) y = Flatten(a) }",
        w=random(2, 3, 16, 16),
    )
    interpreter = Interpreter(model_content=convert(source).to_bytes())
    interpreter.allocate_tensors()
    (detail,) = interpreter.get_input_details()
    assert (list(detail["shape"]), list(detail["shape_signature"])) == (
        [1, 3, 16, 16],
        [-1, 3, -1, -1],
    )


def test_stride_2_padding_is_right_at_odd_and_even_sizes():
    source = onnx_model(
        "(float[1,2,H,W] x) => (y) { y = Conv<strides = [2, 2], pads = [1, 1, 1, 1]>(x, w) }",
        w=random(3, 2, 3, 3),
    )
    matches_onnxruntime(source, random(1, 2, 7, 10))


def test_kernel_smaller_than_its_stride():
    source = onnx_model(
        "(float[1,2,8,6] x) => (y) { y = Conv<strides = [2, 2], pads = [0, 0, 1, 0]>(x, w) }",
        w=random(3, 2, 3, 1),
    )
    assert "PAD" in op_names(matches_onnxruntime(source))


def test_tied_weights_are_stored_once():
    table = random(4000, 16)
    source = onnx_model(
        """(int64[1,3] ids) => (y) { a = Gather(table, ids) b = LayerNormalization(a, gain, gain)
        y = MatMul(b, head) }""",
        table=table, head=table.T.copy(), gain=random(16),
    )  # fmt: skip
    model = matches_onnxruntime(source, np.array([[5, 3999, 0]]))
    assert model.report["bytes"] < 1.05 * table.nbytes


def test_folding_does_not_inflate_the_file():
    source = onnx_model(
        "(float[300,1] x) => (y, z) { y = Expand(k, s) a = Tile(k, r) z = Mul(a, x) }",
        k=random(1, 200), s=[300, 200], r=[300, 2],
    )  # fmt: skip
    assert matches_onnxruntime(source).report["bytes"] < 4000
