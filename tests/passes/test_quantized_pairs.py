"""Float ops between quantize/dequantize pairs: the ops left, and the float graph's numbers."""

import re
from functools import partial

import numpy as np
import pytest
from flatlite import Builder
from flatlite.converter.ir.composites.convolution import convolution
from flatlite.converter.ir.composites.pooling import max_pool
from flatlite.schema.tensor_types import Quantization
from support import OLD_PYTHON, convert, op_names, random, run, runtime

STEP = 0.05  # of every case's result


class Paired(Builder):
    def pair(self, x, scale=STEP, zero_point=0, dtype=np.int8):
        return self.dequantize(self.quantize(x, scale, zero_point, dtype))

    def weights(self, *shape, scale=0.004, zero_point=0, dtype=np.int8, axis=0):
        steps = np.random.default_rng(0).integers(-127, 128, shape) + 128 * (dtype == np.uint8)
        return self.stored(steps, dtype, Quantization.of(scale, zero_point, axis))

    def stored(self, steps, dtype, quantization):
        return self.dequantize(self.constant(steps, dtype, quantization))


class Simulated(Paired):
    """The same numbers from float ops alone."""

    def pair(self, x, scale=STEP, zero_point=0, dtype=np.int8):
        low, high = np.iinfo(dtype).min - zero_point, np.iinfo(dtype).max - zero_point
        return self.clip(self.round(x / scale), low, high) * scale

    def stored(self, steps, dtype, quantization):
        moved = np.moveaxis(steps, quantization.axis, -1)
        real = (moved - quantization.zero_point) * quantization.scale
        return self.constant(np.moveaxis(real, -1, quantization.axis), np.float32)


SCALES = np.linspace(0.001, 0.004, 4)


def conv(b, x, **weights):
    weights = b.channels_last(b.weights(4, 3, 3, 3, **weights))
    return convolution(b, x, weights, b.constant(random(4)), stride=(2, 2), pads=[(2, 0), (1, 1)])


CASES = {  # the float ops, and what is left of them between QUANTIZE and DEQUANTIZE
    "per_channel_conv": (lambda b, x: b.relu6(conv(b, x, scale=SCALES)), "PAD CONV_2D"),
    "batch_norm": (lambda b, x: conv(b, x) * [1, -2, 0.5, 1] + [0.0, 1, 2, 3], "PAD CONV_2D"),
    "uint8_weights": (lambda b, x: conv(b, x, zero_point=128, dtype=np.uint8), "PAD CONV_2D"),
    "weights_with_zero_point": (
        lambda b, x: conv(b, x, zero_point=100, dtype=np.uint8),
        "PAD QUANTIZE CONV_2D( QUANTIZE)?",
    ),
    "scales_on_the_summed_axis": (
        lambda b, x: x @ b.weights(3, 4, scale=SCALES[:3]),
        "DEQUANTIZE DEQUANTIZE FULLY_CONNECTED QUANTIZE",
    ),
    "dense": (
        lambda b, x: b.relu(x @ b.weights(3, 4, scale=SCALES, axis=1) + random(4)),
        "FULLY_CONNECTED",
    ),
    "bias_overflow": (
        lambda b, x: b.fully_connected(x, b.weights(2, 3, scale=[0.01, 1e-12]), [0.0, 1.0]),
        "DEQUANTIZE DEQUANTIZE FULLY_CONNECTED QUANTIZE",
    ),
    "add": (lambda b, x: b.relu(x + b.weights(3)), "ADD"),
    "float_operand": (lambda b, x: x + 0.123, "DEQUANTIZE ADD QUANTIZE"),
    "relu": (lambda b, x: b.relu(x), "RELU"),
    "logistic": (lambda b, x: b.logistic(x), "LOGISTIC QUANTIZE"),
    "padded_maximum": (
        lambda b, x: max_pool(b, x, (3, 3), (2, 2), [(1, 1), (1, 1)]),
        "PADV2 MAX_POOL_2D QUANTIZE",
    ),
    "average": (lambda b, x: b.average_pool_2d(x, (2, 3)), "DEPTHWISE_CONV_2D"),
    "mean": (lambda b, x: b.mean(x, (1, 2), True), "MEAN"),
    "concatenation": (
        lambda b, x: b.concatenate([x, b.pair(x * x)], -1),
        "QUANTIZE MUL QUANTIZE CONCATENATION",
    ),
    "no_integer_kernel": (lambda b, x: b.sin(x), "DEQUANTIZE SIN QUANTIZE"),
}


@pytest.mark.parametrize("dtype, zero_point", [(np.int8, -3), (np.uint8, 125)])
@pytest.mark.parametrize("function, expected_ops", CASES.values(), ids=list(CASES))
def test_pairs(function, expected_ops, dtype, zero_point):
    def converted(b):
        x = b.pair(b.input("x", (2, 6, 7, 3)), 0.03, zero_point + 8, dtype)
        return convert(b.build(b.pair(function(b, x), STEP, zero_point, dtype)))

    model, x = converted(Paired()), random(2, 6, 7, 3)
    assert re.fullmatch(f"QUANTIZE {expected_ops} DEQUANTIZE", " ".join(op_names(model)))
    expected = run(converted(Simulated()), x)
    for real in map(partial(runtime, "default"), {None, OLD_PYTHON}):
        real.load(model.path)
        np.testing.assert_allclose(real.run([x]), expected, rtol=0, atol=1.01 * STEP)
