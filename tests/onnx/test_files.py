"""How an ONNX file holds its graph and its weights, and what is wrong with some."""

import flatlite
import numpy as np
import onnx
import pytest
from flatlite.converter.frontends.onnx import importer
from onnx import TensorProto, helper
from support import assert_close, convert, matches_onnxruntime, onnx_model, op_names, random, run

W, X = random(80, 70), random(2, 80)


def saved(folder, location="weights.bin"):
    """A product whose weights are in another file."""
    folder.mkdir(exist_ok=True, parents=True)
    model = onnx_model("(float[2,80] x) => (y) { y = MatMul(x, w) }", w=W)
    (folder / "weights.bin").write_bytes(bytes(24) + W.tobytes())
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], location, 24, W.nbytes)
    model.graph.initializer[0].ClearField("raw_data")
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def link(path, target):
    path.parent.mkdir(exist_ok=True, parents=True)
    try:
        path.symlink_to(target)
    except OSError:
        pytest.skip("links cannot be made here")


def test_external_data(tmp_path):
    assert_close(run(convert(saved(tmp_path)), X), [X @ W])


def test_a_cache_of_links(tmp_path):
    blobs = saved(tmp_path / "blobs", "model.onnx_data").parent
    link(tmp_path / "snapshot/model.onnx", blobs / "model.onnx")
    link(tmp_path / "snapshot/model.onnx_data", blobs / "weights.bin")
    model = flatlite.convert(tmp_path / "snapshot/model.onnx")
    assert model.report["check"]["compared_with_source"]
    assert_close(run(model, X), [X @ W])


@pytest.mark.parametrize("how", ["relative", "absolute", "link"])
def test_external_data_cannot_leave_the_folder(tmp_path, how):
    outside = saved(tmp_path).with_name("weights.bin")
    if how == "link":
        link(tmp_path / "inner/link", outside)
    location = {"relative": "../weights.bin", "absolute": str(outside), "link": "link"}[how]
    with pytest.raises(flatlite.Error, match="outside the model's folder"):
        convert(saved(tmp_path / "inner", location))


def test_missing_and_short_external_data(tmp_path):
    path = saved(tmp_path)
    with pytest.raises(flatlite.Error, match="by its path"):
        convert(path.read_bytes())
    (tmp_path / "weights.bin").write_bytes(bytes(100))
    with pytest.raises(flatlite.Error, match="too short"):
        convert(path)
    (tmp_path / "weights.bin").unlink()
    with pytest.raises(flatlite.Error, match="is missing"):
        convert(path)


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize(
    "name, interface", [("float16", "float16"), ("double", "float64"), ("bfloat16", "float32")]
)
def test_other_floats_compute_in_float32(name, interface, raw):
    code = getattr(TensorProto, name.upper())
    w = W.astype(helper.tensor_dtype_to_np_dtype(code))
    model = onnx_model(f"({name}[2,80] x) => ({name}[2,70] y) {{ y = MatMul(x, w) }}")
    model.graph.initializer.append(helper.make_tensor("w", code, w.shape, w, raw))
    converted, x = convert(model), X.astype(interface)
    assert "computed in float32" in converted.report["notes"][0]
    expected = (x.astype(float) @ w.astype(float)).astype(interface)
    assert_close(run(converted, x), [expected], 1e-3 if name == "float16" else 1e-5)


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_weights(indices):
    model = onnx_model("(float[2,3] x) => (y) { y = Add(x, w) }")
    parts = map(onnx.numpy_helper.from_array, [np.float32([7, 8]), np.int64(indices)], "wi")
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [2, 3]))
    assert_close(run(convert(model), X[:, :3]), [X[:, :3] + np.float32([[0, 7, 0], [0, 0, 8]])])


def with_functions(text, *functions):
    model = onnx_model(text)
    header = '<domain: "custom", opset_import: ["": 17, "custom": 1]>'
    model.functions.extend(onnx.parser.parse_function(f"{header} {f}") for f in functions)
    return model


def test_functions_are_inlined_with_their_attributes():
    matches_onnxruntime(
        with_functions(
            "(float[2,3] x) => (y) { t = custom.Twice<slope=0.5>(x)  y = custom.Leak(t) }",
            "Leak <alpha: float = 0.3> (x) => (y)"
            " { t = Neg(x)  y = LeakyRelu<alpha: float = @alpha>(t) }",
            "Twice <slope> (x) => (y)"
            " { t = custom.Leak<alpha: float = @slope>(x)  y = custom.Leak(t) }",
        )
    )  # fmt: skip


def test_cuts_need_no_declared_types():
    text = """(float[n,3] x) => (y) {
        i = ArgMax<axis=1>(x)  f = Cast<to=1>(i)  m = Mul(f, f)  y = custom.Unknown(m) }"""
    model = convert(onnx_model(text), inputs=["i"], outputs=["m"])
    assert op_names(model) == ["CAST", "SQUARE"]
    assert_close(run(model, np.int64([[2], [3]])), [np.float32([[4], [9]])])


def test_a_cut_behind_an_unknown_operator_takes_its_shape_from_the_user():
    model = onnx_model("(float[2] x) => (y) { t = custom.Unknown(x)  y = Neg(t) }")
    with pytest.raises(flatlite.Error, match="--shape t="):
        convert(model, inputs=["t"])
    assert_close(run(convert(model, inputs=["t"], shape={"t": (2, 80)}), X), [-X])


def test_all_unknown_operators_are_listed():
    text = """(float[2] x, bool c) => (y) { a = custom.First(x)  b = custom.Second(a)
        d = custom.Third(c)  y = If(d) <then_branch = t () => (float[2] p) { p = custom.Inner(b) },
                                        else_branch = e () => (float[2] q) { q = Neg(b) }> }"""
    with pytest.raises(flatlite.Error, match="4 nodes") as caught:
        convert(onnx_model(text))
    assert all(name in str(caught.value) for name in ("First", "Second", "Third", "Inner"))


def test_two_spellings_of_a_length_meet():
    text = """(float[1,1,n] x) => (y) { c = Conv<strides=[4]>(x, w)
        n = Shape<start=2>(x)  m = Sub(n, eight)  k = Div(m, four)  length = Add(k, one)
        shape = Concat<axis=0>(length, rest)  y = Reshape(c, shape) }"""
    model = onnx_model(text, w=random(1, 1, 8), eight=[8], four=[4], one=[1], rest=[-1])
    assert "SHAPE" not in op_names(matches_onnxruntime(model, random(1, 1, 21)))


CALL = "(float[2] x) => (y) { y = custom.F0(x) }"
DOUBLING = [
    f"F{i} (x) => (y) {{ t = custom.F{i + 1}(x)  y = custom.F{i + 1}(t) }}" for i in range(20)
]
MALFORMED = {
    "cycle": (onnx_model("(float[2] x) => (y) { t = Add(x, y)  y = Neg(t) }"), "has a cycle"),
    "made_twice": (onnx_model("(float[2] x) => (y) { y = Neg(x)  y = Abs(x) }"), "by two nodes"),
    "undefined": (onnx_model("(float[2] x) => (y) { y = Neg(t) }"), "nothing defines it"),
    "recursion": (with_functions(CALL, "F0 (x) => (y) { y = custom.F0(x) }"), "nest more than"),
    "explosion": (with_functions(CALL, *DOUBLING, "F20 (x) => (y) { y = Neg(x) }"), "expand to"),
    "strings": (onnx_model("(string[2] x) => (y) { y = Identity(x) }"), "string tensors"),
    "sequence": (onnx_model("(float[2] x) => (y) { y = SequenceConstruct(x) }"), "not a tensor"),
}  # fmt: skip


@pytest.mark.parametrize("model, message", MALFORMED.values(), ids=list(MALFORMED))
def test_refusals(model, message, monkeypatch):
    monkeypatch.setattr(importer, "MAX_EXPANDED_NODES", 1000)
    with pytest.raises(flatlite.Error, match=message):
        convert(model)


def test_damaged_files_convert_or_are_refused():
    text = """(float[2,3] x, bool c) => (y) { t = custom.Times(x, w)
        y = If(c) <then_branch = a () => (float[2,4] p) { p = LeakyRelu<alpha=0.5>(t) },
                   else_branch = b () => (float[2,4] q) { q = Neg(t) }> }"""
    model = with_functions(text, "Times (x, w) => (y) { y = MatMul(x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(random(3, 4), "w"))
    whole, generator, refused = model.SerializeToString(), np.random.default_rng(0), 0
    for position in range(len(whole)):
        damaged = bytearray(whole)
        damaged[position] = generator.choice([0, 1, 7, 127, 255])
        try:
            convert(bytes(damaged))
        except flatlite.Error:
            refused += 1
    assert 0 < refused < len(whole)
