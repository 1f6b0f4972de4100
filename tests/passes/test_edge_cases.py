"""Where an identity is false, or a size is awkward, the result is still the right one."""

import flatlite
import numpy as np
import pytest
from flatlite.converter.ir.builder import Builder
from flatlite.schema import ops
from flatlite.schema.tensor_types import Quantization
from support import assert_close, convert, op_names, random, run

VALUES = {  # of float32 0, 4 and -1
    "root_of_zero": (lambda b, x: 1 / b.sqrt(abs(x)), [np.inf, 0.5, 1]),
    "rsqrt_of_zero": (lambda b, x: b.rsqrt(abs(x)), [np.inf, 0.5, 1]),
    "power_of_zero": (lambda b, x: abs(x) ** -0.5, [np.inf, 0.5, 1]),
    "whole_quotient": (lambda b, x: b.floor((x * 41)[:, None] @ [[1, 2]] / 41)[:, 1], [0, 8, -2]),
    "epsilon_after_a_shift": (lambda b, x: b.log(x + 1 + 1e-8), np.log([1, 5, 1e-8])),
}


@pytest.mark.parametrize("function, expected", VALUES.values(), ids=VALUES)
def test_values(function, expected):
    b = flatlite.Builder()
    model = convert(b.build(function(b, b.input("x", (3,)))))
    assert_close(run(model, np.float32([0, 4, -1])), [np.float32(expected)])


def test_rsqrt_stays_behind_an_epsilon():
    b = flatlite.Builder()
    assert op_names(convert(b.build((b.input("x", (3,)) + 1e-6) ** -0.5))) == ["ADD", "RSQRT"]


def test_sizes_made_from_earlier_sizes_do_not_grow_exponentially():
    def stack(x):
        for _ in range(16):
            shorter = x[:, 1:-1] * 0.5
            x = shorter + x[:, -shorter.shape[1] :] * 0.5
        return x

    b = flatlite.Builder()
    model = convert(b.build(stack(b.input("x", (2, "time")))))
    for x in (random(2, 33), random(2, 50)):
        assert_close(run(model, x), [stack(x)])


def test_a_divisor_that_is_zero_for_small_inputs():
    b, data = flatlite.Builder(), random(2, 128)
    x = b.input("x", (2, "n"))
    rows = b.reshape(b.tanh(x), (-1, x.shape[1] // 64))
    assert_close(run(convert(b.build(rows[:1])), data), [np.tanh(data).reshape(-1, 2)[:1]])


@pytest.mark.parametrize("shape", [(6,), (2, 3)])
def test_a_label_stops_at_a_transpose_behind_a_reshape(shape):
    b = Builder()
    x = b.input("x", (2, 3))
    moved, plain = b.transpose(inner := b.tanh(x)), b.tanh(b.transpose(x))
    b.label(b.reshape(moved, shape), "y")
    b.label(b.reshape(plain, shape), "z")
    b.graph.replace(plain, b.transpose(later := b.tanh(x)))
    assert (moved.label.name, inner.label, later.label) == ("y", None, None)


def test_slice_of_a_concatenation_that_rescales():
    b, data = Builder(), np.uint8([[10, 20]])
    parts = [b.input(f"x{n}", (1, 2), np.uint8, Quantization.of(n)) for n in (1, 2)]
    joined = b.emit(ops.Concatenation(1), *parts)
    model = convert(b.build(b.dequantize(joined[:, 2:]) + b.dequantize(joined[:, :2])))
    assert_close(run(model, data, data * 10), [np.float32([[210, 275]])])


def test_dense_layer_without_bias_folds():
    b, rows, weights = flatlite.Builder(), random(3, 5), random(4, 5)
    model = convert(b.build(b.input("x", (3, 4)) + b.fully_connected(b.constant(rows), weights)))
    assert op_names(model) == ["ADD"]
    assert_close(run(model, random(3, 4)), [random(3, 4) + rows @ weights.T])


def test_old_runtime_gets_transposed_convolution_and_activation_apart():
    b, x, weights = flatlite.Builder(), random(1, 3, 4, 2), random(5, 1, 1, 2)
    y = b.relu(b.transpose_conv(b.input("x", x.shape), weights))
    model = convert(b.build(y), runtime_version="2.9")
    assert_close(run(model, x), [(x @ weights[:, 0, 0].T).clip(0)])


def test_parts_of_one_tensor_change_layout_together():
    def shuffled(x):
        return b.reshape(b.transpose(b.reshape(x, (1, 2, 4, 5, 6)), (0, 2, 1, 3, 4)), x.shape)

    b = flatlite.Builder()
    x = b.channels_first(b.input("x", (1, 5, 6, 8)))
    for seed in range(3):
        left, right = b.split(shuffled(x), 2, 1)
        right = b.conv_2d(b.channels_last(right), random(4, 1, 1, 4, seed=seed))
        x = b.concatenate([left, b.relu(b.channels_first(right))], 1)
    names = op_names(flatlite.convert(b.build(b.channels_last(x))))
    assert (names.count("TRANSPOSE"), names.count("RELU")) == (3, 0)


def test_gelu_is_seen_behind_a_reshape():
    b = flatlite.Builder()
    rows = b.reshape(b.input("x", (2, 6, 8)), (-1, 8)) @ random(8, 5)
    h = b.reshape(rows, (2, 6, 5)) + random(5)
    assert "GELU" in op_names(convert(b.build(0.5 * h * b.erfc(-h * 0.70710678))))


def test_dynamic_sizes_that_must_differ():
    b, data = flatlite.Builder(), random(1, 48, 80, 1)
    y = b.max_pool_2d(b.input("x", (None, None, None, 1)), 16) + np.zeros((3, 5, 1))
    y = b.concatenate([y, np.zeros((1, 3, 5, 1))])[:-1]
    assert_close(run(convert(b.build(y)), data), [data.reshape(1, 3, 16, 5, 16, 1).max((2, 4))])
