"""Each operator, quantized, on every runtime and kernel set, and in our interpreter."""

import flatlite
import numpy as np
import pytest
from quantizing import batches, built, float_operators, least_snr, run_real, weights
from support import convert, random, runtime

IMAGE = 1, 6, 8, 4
MASK = random(*IMAGE) > 0

# Those that fallback="none" keeps in int8.
INTEGER = {
    "conv": lambda b, x: b.conv_2d(x, weights(5, 3, 2, 4), random(5), (2, 1), "SAME"),
    "grouped_conv": lambda b, x: b.conv_2d(x, weights(6, 3, 3, 2), random(6), dilation=(1, 2)),
    "depthwise": lambda b, x: b.depthwise_conv_2d(x, random(1, 3, 2, 8), activation="RELU"),
    "transpose_conv": lambda b, x: b.transpose_conv(x, weights(3, 3, 3, 4), random(3), 2, "SAME"),
    "dense": lambda b, x: b.fully_connected(x, weights(7, 4), random(7)),
    "one_unit": lambda b, x: b.fully_connected(b.reshape(x, (6, 32)), weights(1, 32)),
    "matmul": lambda b, x: b.matmul(x, b.transpose(b.tanh(x), (0, 1, 3, 2))),
    "matmul_constant": lambda b, x: b.matmul(x, random(6, 4, 3)),
    "arithmetic": lambda b, x: (3 - x) * b.tanh(x) + random(8, 4),
    "batch_norm": lambda b, x: b.relu(x * np.float32([0.01, 1, 2, 3]) + random(4)),
    "divide_negate": lambda b, x: -b.tanh(x / 3),
    "silu": lambda b, x: x * b.logistic(x),
    "hard_swish": lambda b, x: b.hard_swish(x * 2),
    "clip": lambda b, x: b.clip(x, -0.5, 2) + b.clip(x, 0, 1) + b.relu6(x),
    "leaky_relu": lambda b, x: b.leaky_relu(x, 0.1),
    "prelu": lambda b, x: b.prelu(x, random(4)),
    "gelu": lambda b, x: b.gelu(x),
    "abs_exp": lambda b, x: b.exp(-b.abs(x)),
    "maximum": lambda b, x: b.maximum(x, b.tanh(x) * 0.5),
    "softmax": lambda b, x: b.softmax(x),
    "log_softmax": lambda b, x: b.log_softmax(x),
    "l2_normalization": lambda b, x: b.l2_normalization(x),
    "layer_norm": lambda b, x: b.normalize(b.reshape(x, (6, 32))),
    "pools": lambda b, x: b.average_pool_2d(b.max_pool_2d(x, 2, 1), 2),
    "reductions": lambda b, x: [b.mean(x, 1), b.sum(x, 2), b.reduce_max(x, 3), b.reduce_min(x, 1)],
    "resize": lambda b, x: b.resize_bilinear(x, (9, 11)) + b.resize_nearest_neighbor(x, (9, 11)),
    "concatenate": lambda b, x: b.tanh(b.concatenate([x, b.logistic(x), random(*IMAGE)], 3)) + 1,
    "parts": lambda b, x: [*b.split(x, [3, 5], 2), *b.split(x, 2, 3), x[:, ::2, 1:]],
    "stack": lambda b, x: b.stack(b.unstack(x, 3)[::-1], 1),
    "pads": lambda b, x: [b.pad(x, [(0, 0), (1, 2), (0, 1), (0, 0)], fill) for fill in (0, 5)],
    "mirror_pad": lambda b, x: b.mirror_pad(x, [(0, 0), (1, 2), (0, 1), (0, 0)]),
    "gather": lambda b, x: b.gather(x, [4, 0, 4], 2),
    "select": lambda b, x: b.select(MASK, x, b.tanh(x)),
    "space_to_depth": lambda b, x: b.space_to_depth(x, 2),
    "reverse": lambda b, x: b.reverse(x, 2),
}
WITH_FLOAT = {
    "sine": lambda b, x: b.sin(b.fully_connected(x, weights(7, 4))) * 2,
    "divide": lambda b, x: x / (b.tanh(x) + 2),
    "compare": lambda b, x: b.select(b.greater(x, 0.3), x - 0.3, 0.0),
    "cumsum": lambda b, x: b.cumsum(b.relu(x), 1),
    "tile": lambda b, x: b.depth_to_space(b.tile(x, (1, 2, 1, 1)), 2),
    "computed_weights": lambda b, x: b.fully_connected(x, b.reshape(b.tanh(x), (48, 4))),
}
SAMPLES = batches(IMAGE, count=4)


def interpreted(model, x):
    interpreter = flatlite.Interpreter(model_path=str(model.path))
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], x)
    interpreter.invoke()
    return [interpreter.get_tensor(y["index"]) for y in interpreter.get_output_details()]


@pytest.mark.parametrize("function", INTEGER.values(), ids=list(INTEGER))
def test_int8_throughout(function):
    source = built(function, IMAGE)
    model = convert(source, quantize="int8", calibration=SAMPLES, fallback="none")
    assert float_operators(model) == []
    assert least_snr(model, source, SAMPLES[:2]) > 25

    (x,) = SAMPLES[0]
    for got, want in zip(
        interpreted(model, x), run_real(model, x, kernels="reference"), strict=True
    ):
        np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("function", INTEGER.values(), ids=list(INTEGER))
def test_int16(function):
    source = built(function, IMAGE)
    model = convert(source, quantize="int16x8", calibration=SAMPLES)
    assert least_snr(model, source, SAMPLES[:2]) > 38
    assert least_snr(model, source, SAMPLES[:1], "reference") > 38


@pytest.mark.parametrize("function", WITH_FLOAT.values(), ids=list(WITH_FLOAT))
def test_operators_without_an_integer_kernel_stay_float(function):
    source = built(function, IMAGE)
    model = convert(source, quantize="int8", calibration=SAMPLES)
    assert float_operators(model)
    assert least_snr(model, source, SAMPLES[:2]) > 30


def test_fallback_none_lists_the_nodes_that_need_float():
    source = built(lambda b, x: b.sin(x) + b.cumsum(x), IMAGE)
    with pytest.raises(flatlite.Error, match=r"(?s)2 nodes.*SIN has no int8.*--fallback float"):
        convert(source, quantize="int8", calibration=SAMPLES, fallback="none")


ON_MICRO = "conv depthwise dense batch_norm silu hard_swish gelu abs_exp clip layer_norm reductions"


@pytest.mark.parametrize("name", ON_MICRO.split())
def test_micro(name):
    pytest.importorskip("tflite_micro")
    source = built(INTEGER[name], IMAGE)
    model = convert(source, quantize="int8", calibration=SAMPLES, target="micro")
    assert float_operators(model) == []
    assert least_snr(model, source, SAMPLES[:2], "micro") > 25


@pytest.mark.parametrize("name", ["conv", "dense", "matmul", "silu", "hard_swish", "batch_norm"])
def test_xnnpack_takes_every_operator(name):
    model = convert(built(INTEGER[name], IMAGE), quantize="int8", calibration=SAMPLES)
    runtime().load(model.path)
    assert all(runtime().delegated())
