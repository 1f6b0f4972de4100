"""The public builder: what it computes, and the mistakes it catches at the call."""

import flatlite
import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from flatlite.converter.frontends import composites
from support import assert_close, convert, onnx_model, op_names, operators, random, run

X = random(3, 4, 5)

SAME_AS_NUMPY = {
    "arithmetic": lambda x: (2 - x) * x / 3 + 1 / (x * x + 1),
    "array_first": lambda x: np.float32([1, 2, 3, 4, 5]) - x,
    "power": lambda x: 2**x + abs(x) ** 1.5 - (-x) ** 3,
    "floor": lambda x: x // 0.75 + x % 0.75,
    "logic": lambda x: ~(x > 1) & (x >= -1) | (x < -2),
    "product": lambda x: x @ X[0].T,
    "vector_product": lambda x: X[0, :, 0] @ x,
    "index": lambda x: x[-1, 1:3],
    "ellipsis": lambda x: x[..., None, 2],
    "steps": lambda x: x[::2, ::-1, 4:0:-3],
    "empty": lambda x: x[2:1],
    "itself": lambda x: x,
}


@pytest.mark.parametrize("function", SAME_AS_NUMPY.values(), ids=SAME_AS_NUMPY)
def test_operators_on_values(function):
    b = flatlite.Builder()
    model = convert(b.build(function(b.input("x", X.shape))))
    assert_close(run(model, X), [function(X)])


@pytest.mark.parametrize("function", SAME_AS_NUMPY.values(), ids=SAME_AS_NUMPY)
def test_operators_with_a_dynamic_batch(function):
    b = flatlite.Builder()
    model = convert(b.build(function(b.input("x", ("batch", 4, 5)))))
    for x in (X, random(6, 4, 5)):
        assert_close(run(model, x), [function(x)])


def test_max_pool_and_its_options():
    b = flatlite.Builder()
    x = b.input("image", (1, 10, 9, 3))
    y = b.max_pool_2d(x, filter=(3, 2), stride=(1, 2), padding="SAME", activation="RELU6")
    model, image = flatlite.convert(b.build({"pooled": y})), 4 * random(1, 10, 9, 3)

    (pool,) = operators(model)
    assert pool.options == {
        "padding": 0, "stride_w": 2, "stride_h": 1,
        "filter_width": 2, "filter_height": 3, "fused_activation_function": 3,
    }  # fmt: skip
    padded = np.pad(image, [(0, 0), (1, 1), (0, 1), (0, 0)], constant_values=-np.inf)
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 2), (1, 2))[:, :, ::2]
    assert_close(run(model, image), [windows.max((4, 5)).clip(0, 6)])


MISTAKES = {  # on float32[1,6,8,3]
    "rank": (lambda b, x: b.max_pool_2d(x[0], 2), "must have rank 4"),
    "dtypes": (lambda b, x: x + b.cast(x, np.int32), "share a type"),
    "large_filter": (lambda b, x: b.max_pool_2d(x, (7, 2)), "does not fit"),
    "zero_stride": (lambda b, x: b.average_pool_2d(x, 2, 0), "must be positive"),
    "padding": (lambda b, x: b.max_pool_2d(x, 2, padding="full"), "SAME or VALID"),
    "activation": (lambda b, x: b.add(x, x, activation="TANH"), "not one of"),
    "channels": (lambda b, x: b.conv_2d(x, random(2, 1, 1, 2)), "do not fit"),
    "bias": (lambda b, x: b.conv_2d(x, random(2, 1, 1, 3), random(3)), "bias length"),
    "depth": (lambda b, x: b.fully_connected(x[0, 0], random(2, 6)), "last axes"),
    "broadcast": (lambda b, x: x + random(2), "do not broadcast"),
    "reshape": (lambda b, x: b.reshape(x, (5, -1)), "element counts"),
    "perm": (lambda b, x: b.transpose(x, (0, 1, 1, 2)), "not a permutation"),
    "axis": (lambda b, x: b.softmax(x, 4), "out of range"),
    "index": (lambda b, x: x[:, 6], "out of range"),
    "concatenate": (lambda b, x: b.concatenate([x, x[:, :2]], 2), "other axes"),
    "fraction": (lambda b, x: b.cast(x, np.int32) * 0.5, "cannot be represented"),
    "same_name": (lambda b, x: b.input("x", (1,)), "already an input"),
    "other_builder": (lambda b, x: x + flatlite.Builder().input("y", (3,)), "another builder"),
    "truth": (lambda b, x: b.select(x, x, x), "must be bool"),
    "python_if": (lambda b, x: x if b.sum(x) > 0 else -x, "no truth"),
    "python_and": (lambda b, x: 0 < x < 1, "no truth"),
    "array_for_value": (lambda b, x: b.softmax(X), "x must be a value, not ndarray"),
    "none": (lambda b, x: x + None, "not a number"),
    "text": (lambda b, x: x + "3", "not a number"),
    "fractional_stride": (lambda b, x: b.max_pool_2d(x, 2, 1.5), "max_pool_2d"),
    "one_size": (lambda b, x: b.resize_bilinear(x, 4), "resize_bilinear"),
    "negative_size": (lambda b, x: b.top_k(x, -1), "negative"),
    "index_array": (lambda b, x: x[np.array([0, 0])], "index"),
    "unknown_dtype": (lambda b, x: b.cast(x, "real"), "cast"),
    "input_name": (lambda b, x: b.input(0, (3,)), "must be text"),
    "output_name": (lambda b, x: b.build({0: x}), "must be text"),
    "half_a_size": (lambda b, x: b.input("y", ("n",)).shape[0] * 0.5, "whole number"),
    "scale_count": (lambda b, x: b.quantize(x, [1, 2], axis=-1), "number of scales"),
    "raw_operand": (lambda b, x: b.maximum(b.quantize(x, 0.1, -3), 0), "not quantized"),
}


@pytest.mark.parametrize("mistake, message", MISTAKES.values(), ids=MISTAKES)
def test_mistakes_raise_at_the_call(mistake, message):
    b = flatlite.Builder()
    x = b.input("x", (1, 6, 8, 3))
    with pytest.raises(flatlite.Error, match=message):
        mistake(b, x)


def test_numpy_integers_are_sizes_and_settings():
    b, two, image = flatlite.Builder(), np.int64(2), random(1, 4, 8, 3)
    x = b.input("x", np.array(image.shape))
    y = b.space_to_depth(b.max_pool_2d(x, np.array([1, 2])), two)
    y = b.top_k(b.expand_dims(b.split(y, two, -1)[1], two), two)[0]
    assert y.shape == (1, 2, 1, 2, 2) and {type(size) for size in y.shape} == {int}
    blocks = image[:, 1::2].reshape(1, 2, 2, 2, 2, 3).max(4).reshape(1, 2, 1, 2, 6)
    assert_close(run(convert(b.build(y)), image), [np.sort(blocks)[..., :-3:-1]])


def test_a_dynamic_size_is_an_operand():
    b = flatlite.Builder()
    x = b.input("x", ("n", 4, 5))
    assert_close(run(convert(b.build(x.shape[0] * x + x / x.shape[0])), X), [3 * X + X / 3])


def test_constants_are_copied_in_logical_order():
    b, data = flatlite.Builder(), random(5, 4)
    y = b.input("x", (4, 5)) + b.constant(data.T)
    expected = X[0] + data.T
    data[:] = 0
    assert_close(run(convert(b.build(y)), X[0]), [expected])


def test_several_signatures_share_their_weights():
    b, weights = flatlite.Builder(), random(500, 5)
    x, code = b.input("x", (3, 5)), b.input("code", (2, 500))
    both = {"encode": {"code": b.fully_connected(x, weights)}, "decode": {"x": code @ weights}}
    both["again"] = {"code": b.fully_connected(b.tanh(x), weights), "copy": x}
    model = flatlite.convert(b.build(signatures=both))

    interpreter = Interpreter(model_content=model.to_bytes())
    assert interpreter.get_signature_list()["decode"] == {"inputs": ["code"], "outputs": ["x"]}
    results = interpreter.get_signature_runner("again")(x=X[:, 0])
    assert_close([results["code"], results["copy"]], [np.tanh(X[:, 0]) @ weights.T, X[:, 0]])
    assert model.report["bytes"] < 2.5 * weights.nbytes


def test_outputs_may_repeat_or_be_constant():
    b = flatlite.Builder()
    y = b.relu(b.input("x", X.shape))
    model = flatlite.convert(b.build({"a": y, "b": y, "c": b.constant([1.5, 2])}))
    assert [output["name"] for output in model.report["outputs"]] == ["a", "b", "c"]
    assert_close(run(model, X), [X.clip(0), X.clip(0), np.float32([1.5, 2])])


def test_converting_leaves_the_program_as_it_was():
    b = flatlite.Builder()
    program = b.build(b.relu(b.input("x", ("n", 4, 5)) + 1))
    first = convert(program).to_bytes()
    pinned = convert(program, dim={"n": 3}, channels_last=["x"])
    assert pinned.report["inputs"][0]["shape"] == [3, 5, 4]
    assert convert(program).to_bytes() == first


def test_composite_for_an_unknown_source_operator(monkeypatch):
    monkeypatch.setattr(composites, "_REGISTERED", {})
    source = onnx_model("(float[3,4,5] x) => (y) { y = custom.Swish<beta = 1.5>(x) }")
    with pytest.raises(flatlite.Unsupported, match="register_op"):
        convert(source)

    @flatlite.register_op("Swish", domain="custom")
    def swish(b, x, *, beta=1.0):
        return x * b.logistic(beta * x)

    model = flatlite.convert(source)
    assert op_names(model) == ["MUL", "LOGISTIC", "MUL"]
    assert not model.report["check"]["compared_with_source"]
    assert_close(run(model, X), [X / (1 + np.exp(-1.5 * X))])


def test_sizes_that_only_one_choice_makes_valid():
    b = flatlite.Builder()
    x, y = b.input("x", (None, 3, 5)), b.input("y", (None, 5))
    model = convert(b.build(b.reshape(x, (2, 3, 5)) + b.reshape(y, (1, 3, 5))))
    details = Interpreter(model_content=model.to_bytes()).get_input_details()
    assert [detail["shape"][0] for detail in details] == [2, 3]
