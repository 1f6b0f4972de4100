"""The default check passes what is right, whatever the model, and fails what is wrong."""

import json

import flatlite
import numpy as np
import onnx
import pytest
from flatlite.converter.frontends import composites
from flatlite.converter.frontends.onnx.reference import OnnxRuntimeReference
from flatlite.converter.validation.text import check_lines
from support import onnx_model, random


@pytest.fixture
def redefine(monkeypatch):
    """Plants a fault, by giving an operator a meaning of the test's own."""
    monkeypatch.setattr(composites, "_REGISTERED", {})
    return flatlite.register_op


def checked(model, **options):
    report = flatlite.convert(model, **options).report["check"]
    json.dumps(report)
    return report


def chaotic(depth=30):
    """Each layer multiplies a rounding error by about three."""
    layers = " ".join(f"m{i} = MatMul(h{i}, w) h{i + 1} = Sin(m{i})" for i in range(depth))
    return onnx_model(
        f"(float[4,64] h0) => (float[4,64] h{depth}) {{ {layers} }}", w=random(64, 64)
    )


NO_ALARM = {
    "amplified_rounding": chaotic(),
    "floor_at_a_threshold": onnx_model(
        """(float[64,64] x) => (float[64,64] y) {
            p = MatMul(x, w)  s = Mul(p, k)  y = Floor(s) }""",
        w=random(64, 64), k=3000.0,
    ),
    "nearly_tied_scores": onnx_model(
        """(float[16,64] x) => (int64[16,1] best, float[16,5] top, int64[16,5] order) {
            p = MatMul(x, w)  best = ArgMax<axis=1>(p)  top, order = TopK(p, k) }""",
        w=random(64, 1) * (1 + 1e-7 * random(64, 40)), k=[5],
    ),
    "cancelling_sum": onnx_model(
        """(float[5,300] x) => (float[5,1] y) {
            m = ReduceMean<axes=[1]>(x)  c = Sub(x, m)  y = ReduceMean<axes=[1]>(c) }"""
    ),
    "indices": onnx_model(
        """(int64[2,9] i) => (float[2,9,4] y) { j = Add(i, one)  y = Gather(w, j) }""",
        w=random(3, 4), one=1,
    ),
    "logarithm_further_in": onnx_model(
        "(float[3,7] x) => (float[3,7] y) { s = Sub(x, one)  y = Log(s) }", one=1.0
    ),
    "integer_mask": onnx_model(
        """(float[2,6] x, int64[2,6] keep) => (float[2,6] y) {
            f = Cast<to=1>(keep)  g = Sub(one, f)  h = Mul(g, low)
            s = Add(x, h)  y = Softmax(s) }""",
        one=1.0, low=-3.4e38,
    ),
    "shape_as_an_input": onnx_model(
        "(float[4,15] x, int64[3] s) => (float[?,?,?] y) { y = Reshape(x, s) }"
    ),
    "integer_divisor": onnx_model("(int32[40] a, int32[40] b) => (int32[40] y) { y = Div(a, b) }"),
    "infinite_results": onnx_model(
        "(float[3,5] x) => (float[3,5] y) { r = Relu(x)  y = Log(r) }"
    ),
    "empty_tensors": onnx_model("(float[0,3] x) => (float[0,3] y) { y = Relu(x) }"),
    "no_inputs": onnx_model("() => (float[2] y) { y = Neg(k) }", k=[1.5, 2.0]),
    "loop_that_needs_positive_inputs": onnx_model(
        """(float[3] x) => (float[3] y) {
            y = Loop("", yes, x) <body = step (int64 i, bool c, float[3] v) => (bool d, float[3] w)
                { w = Add(v, v)  least = ReduceMin<keepdims=0>(w)  d = Less(least, limit) }> }""",
        yes=True, limit=100.0,
    ),
    "mask_over_past_and_new": onnx_model(
        """(float[1,new] x, float[1,past] cache, int64[1,total] mask) => (float[1,?] y) {
            all = Concat<axis=1>(cache, x)  n = Size(all)  r = Range(zero, n, one)
            m = Gather<axis=1>(mask, r)  f = Cast<to=1>(m)  y = Mul(all, f) }""",
        zero=0, one=1,
    ),
    "large_integer_products": onnx_model(
        "(uint8[4,64] x) => (int32[4,8] y) { y = MatMulInteger(x, w) }",
        w=np.full((64, 8), 127, np.int8),
    ),
    "few_positions": onnx_model(
        """(float[n] x) => (float[n] y) {
            s = Shape(x)  n = Squeeze(s)  r = Range(zero, n, one)
            g = Gather(w, r)  y = Add(x, g) }""",
        w=random(8), zero=0, one=1,
    ),
    "float16": onnx_model(
        """(float[4,64] x) => (float[4,64] y) {
            h = Cast<to=10>(x)  p = MatMul(h, w)  t = Tanh(p)  y = Cast<to=1>(t) }""",
        w=(random(64, 64) / 8).astype(np.float16),
    ),
}  # fmt: skip


@pytest.mark.parametrize("model", NO_ALARM.values(), ids=list(NO_ALARM))
def test_no_false_alarm(model):
    report = checked(model)
    assert report["compared_with_source"]
    assert report["reference"].startswith("onnxruntime")
    assert report["runs"]


def test_amplified_rounding_is_said():
    (run,) = checked(chaotic())["runs"]
    assert run["outputs"]["h30"]["relative_error"] > 0.1
    assert "all 60 layers" in run["note"]


FAULTS = {  # the graph, the operator to get wrong, and how
    "slightly": (
        "(float[3,7] x) => (float[3,7] y) { [bad] t = Tanh(x)  y = Exp(t) }",
        "Tanh", lambda b, x: b.tanh(x) * 1.001,
    ),
    "rounding_mode": (
        "(float[30,70] x) => (float[30,70] y) { s = Add(x, x)  [bad] y = Floor(s) }",
        "Floor", lambda b, x: b.round(x),
    ),
    "behind_a_class_index": (
        "(float[1,9] x) => (int64[1,1] y) { [bad] t = Tanh(x)  y = ArgMax<axis=1>(t) }",
        "Tanh", lambda b, x: b.logistic(x),
    ),
    "behind_a_saturated_softmax": (
        """(float[1,9] x) => (float[1,9] y) {
            [bad] t = Tanh(x)  s = Mul(t, many)  y = Softmax(s) }""",
        "Tanh", lambda b, x: b.tanh(x) * 1.1,
    ),
    "where_the_signal_dies_out": (
        """(float[2,3] x) => (float[2,3] y) {
            [bad] t = Tanh(x)  s = Div(t, many)  y = Add(s, shift) }""",
        "Tanh", lambda b, x: b.logistic(x),
    ),
    "beside_a_mask": (
        "(float[2,3] x) => (float[2,3] y) { [bad] t = Tanh(x)  y = Add(t, mask) }",
        "Tanh", lambda b, x: b.logistic(x),
    ),
    "where_normal_inputs_give_nan": (
        """(float[2,3] x) => (float[2,3] y) {
            m = Add(x, x)  l = Log(m)  r = ReduceSum(l)  [bad] t = Tanh(x)  y = Add(t, r) }""",
        "Tanh", lambda b, x: b.logistic(x),
    ),
    "at_even_sizes_alone": (
        "(float[1,n] x) => (float[1,n] y) { [bad] y = Tanh(x) }",
        "Tanh", lambda b, x: b.tanh(x) * b.cast(b.sizes(x.shape[1] % 2), np.float32),
    ),
    "at_odd_sizes_alone": (
        "(float[1,n] x) => (float[1,n] y) { [bad] y = Tanh(x) }",
        "Tanh", lambda b, x: b.tanh(x) + b.cast(b.sizes(x.shape[1] % 2), np.float32),
    ),
    "shape": (
        "(float[1,4] x) => (float[1,4] y) { [bad] y = Tanh(x) }",
        "Tanh", lambda b, x: b.tanh(x)[:, :3],
    ),
}  # fmt: skip


@pytest.mark.parametrize("text, name, wrong", FAULTS.values(), ids=list(FAULTS))
def test_a_fault_is_found_and_its_node_named(redefine, text, name, wrong):
    redefine(name, wrong)
    with pytest.raises(flatlite.CheckFailed, match=f"first diverges at .*{name} 'bad'"):
        flatlite.convert(onnx_model(text, mask=[0, 0, -1e9], many=1e5, shift=[1.1, 2.2, 3.3]))


def test_a_fault_is_found_where_rounding_is_amplified(redefine):
    redefine("Sin", lambda b, x: b.sin(x) * (1.01 if b.origin.name == "h17" else 1))
    with pytest.raises(flatlite.CheckFailed, match="first diverges at Sin 'h17'"):
        flatlite.convert(chaotic())


@pytest.fixture
def opaque_reference(monkeypatch):
    """As a live model's, which gives its outputs alone."""
    run = OnnxRuntimeReference.run

    def outputs_alone(self, signature, inputs, tensors):
        outputs = [value.name for value in self._source.file.model.graph.output]
        return run(self, signature, inputs, outputs)

    monkeypatch.setattr(OnnxRuntimeReference, "run", outputs_alone)


@pytest.mark.parametrize("name", ["floor_at_a_threshold", "nearly_tied_scores", "cancelling_sum"])
def test_no_false_alarm_without_inner_tensors(opaque_reference, name):
    assert checked(NO_ALARM[name])["runs"]


def test_outputs_that_rounding_decides_are_no_comparison(opaque_reference):
    assert checked(chaotic(8))["compared_with_source"]
    assert not checked(chaotic(30))["compared_with_source"]


def test_a_failed_check_leaves_the_earlier_file(redefine, tmp_path):
    redefine("Tanh", lambda b, x: x)
    (output := tmp_path / "model.tflite").write_bytes(b"earlier")
    with pytest.raises(flatlite.CheckFailed):
        flatlite.convert(onnx_model("(float[3] x) => (float[3] y) { y = Tanh(x) }"), output)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"earlier"]


def test_a_source_that_its_runtime_refuses_is_said_to_be_uncompared(redefine):
    redefine("Twice", lambda b, x: x * 2)
    report = checked(onnx_model("(float[3] x) => (float[3] y) { y = custom.Twice(x) }"))
    assert report["reference"] == "the unoptimized graph"
    assert "not compared with the source: onnxruntime refused" in check_lines(report)[-1]


def test_every_signature_is_checked():
    b = flatlite.Builder()
    x, z = b.input("x", ("n", 3)), b.input("z", (2,))
    report = checked(b.build(signatures={"a": {"y": b.tanh(x)}, "b": {"y": b.exp(z)}}))
    assert [(run["signature"], run["shapes"]) for run in report["runs"]] == [
        ("a", {"x": [3, 3]}),
        ("a", {"x": [2, 3]}),
        ("b", {"z": [2]}),
    ]


CONVOLUTION = onnx_model(
    """(float[1,3,5,7] x) => (float[1,4,3,5] y) {
        u = custom.Unknown(x)  a = Abs(x)  c = Conv(a, w)  y = Add(c, u) }""",
    w=random(4, 3, 3, 3),
)


def test_a_cut_is_compared_with_the_same_cut_of_the_source(tmp_path):
    path = tmp_path / "model.onnx"
    copy = onnx.ModelProto.FromString(CONVOLUTION.SerializeToString())
    onnx.save(copy, path, save_as_external_data=True, size_threshold=0)
    options = {"inputs": ["a"], "shape": {"a": (1, 3, 5, 7)}, "channels_last": ["a", "c"]}
    report = checked(path, outputs=["c"], **options)
    assert report["compared_with_source"]
    assert report["runs"][0]["shapes"] == {"a": [1, 5, 7, 3]}


@pytest.mark.parametrize("shape", [(1, 5, 7, 3), (1, 3, 5, 7)])
def test_a_given_input_may_be_in_either_layout(tmp_path, shape):
    np.save(tmp_path / "x.npy", random(*shape).astype(np.float64))
    given = {"x": tmp_path / "x.npy"}
    report = checked(CONVOLUTION, outputs=["c"], channels_last=["x"], input=given)
    assert [run["inputs"] for run in report["runs"]] == ["given"]


WRONG_INPUTS = {
    "name": ({"z": random(1, 3, 5, 7)}, "no input named 'z'"),
    "shape": ({"x": random(3, 5, 7)}, "add the batch axis"),
    "dtype": ({"x": np.zeros((1, 3, 5, 7), np.uint8)}, "save it as float32"),
    "missing_file": ({"x": "absent.npy"}, "cannot read absent.npy"),
    "other_file": ({"x": __file__}, "not a whole .npy"),
}


@pytest.mark.parametrize("given, message", WRONG_INPUTS.values(), ids=list(WRONG_INPUTS))
def test_a_wrong_input_is_a_usage_error(given, message):
    with pytest.raises(flatlite.UsageError, match=message):
        flatlite.convert(CONVOLUTION, outputs=["c"], input=given)


def test_a_quantized_source_is_measured_in_steps():
    model = onnx_model(
        """(float[4,32] x) => (float[4,16] y) {
            q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)  w = DequantizeLinear(k, t)
            p = MatMul(d, w)  r = QuantizeLinear(p, u, z)  y = DequantizeLinear(r, u, z) }""",
        s=0.03, t=0.01, u=0.1, z=np.uint8(120), k=(random(32, 16) * 30).astype(np.int8),
    )  # fmt: skip
    assert checked(model)["runs"][0]["outputs"]["y"]["steps"] < 1.01
