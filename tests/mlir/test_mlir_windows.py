"""`reduce_window` and TensorFlow's pools, against NumPy."""

import numpy as np
import pytest
from flatlite.schema.reader import read_model
from mlir_texts import function, reducer, tensor, type_of, windows
from support import assert_close, convert, op_names, operators, random, run

X = random(2, 9, 10, 3)
INITIAL = {"maximum": "0xFF800000", "minimum": "0x7F800000", "add": "0.0", "multiply": "1.0"}
FILL = {"maximum": -np.inf, "minimum": np.inf, "add": 0, "multiply": 1}
NUMPY = {"maximum": np.max, "minimum": np.min, "add": np.sum, "multiply": np.prod}
SAME = [[0, 0], [1, 1], [1, 2], [0, 0]]


def window_text(name, source, operation, x, size, stride, pads=None):
    y = NUMPY[operation](windows(x, size, stride, pads, FILL[operation]), -1)
    padding = f", padding = dense<{pads}> : tensor<{x.ndim}x2xi64>" if pads else ""
    listed = [", ".join(map(str, numbers)) for numbers in (size, stride)]
    text = f"""
      %{name}_0 = stablehlo.constant dense<{INITIAL[operation]}> : tensor<f32>
      %{name} = "stablehlo.reduce_window"(%{source}, %{name}_0) <{{
        window_dimensions = array<i64: {listed[0]}>, window_strides = array<i64: {listed[1]}>
        {padding}}}> {reducer(operation)} : ({type_of(x)}, tensor<f32>) -> {type_of(y)}"""
    return text, y


POOL = ["MAX_POOL_2D"]
WINDOWS = {  # operation, input, size, stride, pads; operators if they matter
    "valid": (("maximum", X, (1, 3, 4, 1), (1, 2, 3, 1)), POOL),
    "same": (("maximum", X, (1, 3, 4, 1), (1, 2, 3, 1), SAME), POOL),
    "one_axis": (("maximum", X, (1, 1, 4, 1), (1, 1, 3, 1)), POOL),
    "other_padding": (
        ("maximum", X, (1, 3, 4, 1), (1, 2, 3, 1), [[0, 0], [2, 0], [0, 3], [0, 0]]),
        ["PADV2", "MAX_POOL_2D"],
    ),
    "channels_first": (("maximum", X, (1, 1, 3, 2), (1, 1, 2, 1)), None),
    "apart": (("maximum", X, (2, 1, 3, 1), (1, 1, 2, 1)), None),
    "rank_1": (("maximum", X[0, 0, :, 0], (3,), (2,), [[1, 1]]), None),
    "padding_alone": (("maximum", X[0, 0, :, 0], (2,), (1,), [[0, 2]]), None),
    "rank_5": (("maximum", X[..., None], (1, 2, 3, 2, 1), (1, 2, 1, 1, 1)), None),
    "minimum": (("minimum", X, (1, 3, 4, 1), (1, 2, 3, 1), SAME), None),
    "sum": (("add", X, (1, 3, 4, 1), (1, 2, 3, 1), SAME), None),
    "product": (("multiply", X, (1, 3, 4, 1), (1, 2, 3, 1), SAME), None),
    "running_sum": (("add", X[0, 0], (10, 1), (1, 1), [[9, 0], [0, 0]]), ["CUMSUM"]),
    "running_maximum": (("maximum", X[0, 0], (10, 1), (1, 1), [[0, 9], [0, 0]]), None),
}


@pytest.mark.parametrize("case, expected", WINDOWS.values(), ids=list(WINDOWS))
def test_window(case, expected):
    text, y = window_text("r", "x", *case)
    model = convert(function([type_of(case[1])], type_of(y), text))
    assert_close(run(model, case[1]), [y])
    assert expected in (None, op_names(model))


def test_channels_first_is_one_pool_between_channels_last_ends():
    text, y = window_text("r", "x", "maximum", X, (1, 1, 3, 2), (1, 1, 2, 1))
    model = convert(function([type_of(X)], type_of(y), text), channels_last=["x", "output"])
    assert_close(run(model, np.moveaxis(X, 1, -1)), [np.moveaxis(y, 1, -1)])
    assert op_names(model) == POOL


@pytest.mark.parametrize(
    "pads, divisor, expected",
    [
        (None, 12, ["AVERAGE_POOL_2D"]),
        (SAME, "count", ["AVERAGE_POOL_2D"]),
        (SAME, 12, ["PAD", "AVERAGE_POOL_2D"]),
        (SAME, 11, None),
    ],
)
def test_sum_over_a_count_is_an_average(pads, divisor, expected):
    settings = (1, 3, 4, 1), (1, 2, 3, 1), pads
    text, total = window_text("sum", "x", "add", X, *settings)
    if divisor == "count":
        counting, divisor = window_text("n", "ones", "add", np.ones_like(X), *settings)
        text += f"\n%ones = stablehlo.constant dense<1.0> : {type_of(X)}{counting}"
    else:
        text += f"\n%n = stablehlo.constant dense<{divisor}.0> : {type_of(total)}"
    text += f"\n%r = stablehlo.divide %sum, %n : {type_of(total)}"
    model = convert(function([type_of(X)], type_of(total), text))
    assert_close(run(model, X), [total / divisor])
    assert expected in (None, op_names(model))


QUANTIZED = "!quant.uniform<i8:f32, 3.000000e-01:-5>"
STEPS = np.random.default_rng(0).integers(-128, 128, X.shape, np.int8)


def quantized_pool(initial, result_shape, padding=""):
    scalar, types = tensor((), QUANTIZED), [tensor(s, QUANTIZED) for s in (X.shape, result_shape)]
    constant = (
        f"%y = stablehlo.constant() {{value = dense<{initial}> : tensor<i8>}} : () -> {scalar}"
    )
    body = f"""{constant if initial else ""}
      %r = "stablehlo.reduce_window"(%x, %y) {reducer("maximum", scalar)} {{
        window_dimensions = dense<[1, 3, 4, 1]> : tensor<4xi64>,
        window_strides = dense<[1, 2, 3, 1]> : tensor<4xi64>{padding}
      }} : ({types[0]}, {scalar}) -> {types[1]}"""
    return convert(function([types[0], *[scalar] * (not initial)], types[1], body))


@pytest.mark.parametrize("pads, shape", [(None, (2, 4, 3, 3)), (SAME, (2, 5, 4, 3))])
def test_quantized_maximum_is_one_int8_pool(pads, shape):
    model = quantized_pool(-128, shape, f", padding = dense<{pads}> : tensor<4x2xi64>" * bool(pads))
    expected = windows(STEPS, (1, 3, 4, 1), (1, 2, 3, 1), pads, -128).max(-1)
    np.testing.assert_array_equal(run(model, STEPS)[0], expected)
    assert op_names(model) == POOL
    for each in read_model(model.to_bytes()).subgraphs[0].tensors:
        scales = each.type.quantization
        assert (each.type.dtype, scales.scale, scales.zero_point) == (np.int8, np.float32(0.3), -5)


@pytest.mark.parametrize("is_input", [False, True])
def test_initial_value_bounds_the_maximum(is_input):
    model = quantized_pool(None if is_input else 110, (2, 4, 3, 3))
    expected = windows(STEPS, (1, 3, 4, 1), (1, 2, 3, 1)).max(-1).clip(110)
    (actual,) = run(model, STEPS, *[np.array(110, np.int8)] * is_input)
    np.testing.assert_array_equal(actual, expected)


def test_window_over_two_inputs_is_no_pool():
    x, y = random(1, 4, 6, 2), random(1, 4, 6, 2, seed=1)
    body = """
      %low = stablehlo.constant dense<0xFF800000> : tensor<f32>
      %both:2 = "stablehlo.reduce_window"(%x, %y, %low, %low) ({
      ^bb0(%a: tensor<f32>, %b: tensor<f32>, %c: tensor<f32>, %d: tensor<f32>):
        %larger = stablehlo.maximum %a, %c : tensor<f32>
        %first = stablehlo.compare GE, %a, %c : (tensor<f32>, tensor<f32>) -> tensor<i1>
        %its = stablehlo.select %first, %b, %d : tensor<i1>, tensor<f32>
        stablehlo.return %larger, %its : tensor<f32>, tensor<f32>
      }) {window_dimensions = array<i64: 1, 2, 3, 1>, window_strides = array<i64: 1, 2, 3, 1>}
        : (tensor<1x4x6x2xf32>, tensor<1x4x6x2xf32>, tensor<f32>, tensor<f32>)
        -> (tensor<1x2x2x2xf32>, tensor<1x2x2x2xf32>)
      %r = stablehlo.add %both#0, %both#1 : tensor<1x2x2x2xf32>"""
    model = convert(function([type_of(x)] * 2, "tensor<1x2x2x2xf32>", body))
    keys, others = (windows(each, (1, 2, 3, 1), (1, 2, 3, 1)) for each in (x, y))
    expected = np.take_along_axis(keys + others, keys.argmax(-1)[..., None], -1)[..., 0]
    assert_close(run(model, x, y), [expected])
    assert "MAX_POOL_2D" not in op_names(model)


def test_transposed_tensorflow_pool_is_one_pool_with_relu():
    body = """
      %first = "tf.Const"() {value = dense<[0, 3, 1, 2]> : tensor<4xi32>} : () -> tensor<4xi32>
      %last = arith.constant dense<[0, 2, 3, 1]> : tensor<4xi64>
      %0 = "tf.Transpose"(%x, %first) : (tensor<2x9x10x3xf32>, tensor<4xi32>) -> tensor<*xf32>
      %1 = "tf.MaxPool"(%0) {T = f32, data_format = "NCHW", explicit_paddings = [], device = "",
          ksize = [1, 1, 3, 4], padding = "SAME", strides = [1, 1, 2, 3]}
          : (tensor<*xf32>) -> tensor<2x3x5x4xf32>
      %2 = "tf.Relu"(%1) : (tensor<2x3x5x4xf32>) -> tensor<?x3x5x4xf32>
      %r = "tf.Transpose"(%2, %last)
          : (tensor<?x3x5x4xf32>, tensor<4xi64>) -> tensor<2x5x4x3xf32>"""
    model = convert(function([type_of(X)], "tensor<2x5x4x3xf32>", body))
    expected = windows(X - 1, (1, 3, 4, 1), (1, 2, 3, 1), SAME, -np.inf).max(-1).clip(0)
    assert_close(run(model, X - 1), [expected])
    (pool,) = operators(model)
    assert (pool.code, pool.options["fused_activation_function"]) == ("MAX_POOL_2D", 1)
