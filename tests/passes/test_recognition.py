"""Expanded formulas become one op, and their near misses do not. Each is compared with NumPy."""

import math

import numpy as np
import pytest
from flatlite import Builder
from flatlite.converter.ir.composites import special
from flatlite.converter.options import Options
from flatlite.converter.passes.driver import rewrite
from flatlite.converter.passes.recognize import RECOGNIZE
from flatlite.converter.passes.simplify import SIMPLIFY
from flatlite.converter.targets import CPU
from support import assert_close, convert, op_names, random, run

X = random(3, 4, 5) * 2
SQUARE = random(4, 4, 4)
GAMMA, BETA = random(5, seed=1), random(5, seed=2)


class Numpy:
    """The builder's methods that the formulas use, on arrays."""

    exp, log, sqrt, tanh, square = np.exp, np.log, np.sqrt, np.tanh, np.square
    maximum, minimum, select, reshape = np.maximum, np.minimum, np.where, np.reshape
    erf, erfc = np.vectorize(math.erf), np.vectorize(math.erfc)
    equal = np.equal

    def sum(x, axes, keep=False):
        return x.sum(axes, keepdims=keep)

    def mean(x, axes, keep=False):
        return x.mean(axes, keepdims=keep)

    def reduce_max(x, axes, keep=False):
        return x.max(axes, keepdims=keep)

    def rsqrt(x):
        return x**-0.5

    def squared_difference(x, y):
        return (x - y) ** 2


def softmax_as_in_jax(b, x):
    peak = b.maximum(b.reduce_max(x, 2), -np.inf)
    powers = b.exp(x - b.reshape(peak, (3, 4, 1)))
    return powers / b.reshape(b.sum(powers, 2), (3, 4, 1))


def log_softmax(b, x):
    shifted = x - b.reduce_max(x, 2, True)
    return shifted - b.log(b.sum(b.exp(shifted), 2, True))


def one_pass_norm(b, x):
    mean = b.sum(x, 2) / 5
    variance = b.maximum(b.sum(x * x, 2) / 5 - mean * mean, 0.0)
    scale = b.rsqrt(b.reshape(variance, (3, 4, 1)) + 1e-6) * GAMMA
    return (x - b.reshape(mean, (3, 4, 1))) * scale + BETA


def centered_one_pass_norm(b, x):
    centered = x - b.mean(x, 2, True)
    variance = b.mean(b.square(centered), 2, True) - b.square(b.mean(centered, 2, True))
    return centered * b.rsqrt(b.maximum(variance, 0.0) + 1e-3)


def distributed_norm(shift):
    def formula(b, x):
        mean = b.mean(x, 2, True)
        inverse = b.rsqrt(b.mean(b.squared_difference(x, mean), 2, True) + 1e-3) * GAMMA
        return x * inverse + shift(mean, inverse)

    return formula


def two_pass_norm(mean_axis, variance_axis):
    def formula(b, x):
        centered = x - b.mean(x, mean_axis, True)
        return centered / b.sqrt(b.mean(b.square(centered), variance_axis, True) + 1e-5)

    return formula


def expanded_erfc(b, x):
    return Numpy.erfc(x) if b is Numpy else special.erfc(b, x)


NORM = ["Normalize", "MUL", "ADD"]
RECOGNIZED = {
    "softmax": (softmax_as_in_jax, ["SOFTMAX"]),
    "softmax_by_inverse": (lambda b, x: b.exp(x) * (1 / b.sum(b.exp(x), 2, True)), ["SOFTMAX"]),
    "log_softmax": (log_softmax, ["LOG_SOFTMAX"]),
    "mean": (lambda b, x: b.sum(x, (0, 2), True) / 15, ["MEAN"]),
    "one_pass_norm": (one_pass_norm, NORM),
    "centered_one_pass_norm": (centered_one_pass_norm, ["Normalize"]),
    "two_pass_norm": (two_pass_norm((0, 1), (0, 1)), ["Normalize"]),
    "distributed_norm": (distributed_norm(lambda mean, inv: BETA - mean * inv), NORM),
    "distributed_negated_norm": (distributed_norm(lambda mean, inv: -mean * inv + BETA), NORM),
    "gelu_by_erf": (lambda b, x: x * (b.erf(x / 2**0.5) + 1) / 2, ["GELU"]),
    "gelu_by_erfc": (lambda b, x: 0.5 * x * b.erfc(-x * 0.5**0.5), ["GELU"]),
    "gelu_by_polynomials": (lambda b, x: 0.5 * x * expanded_erfc(b, -x * 0.5**0.5), ["GELU"]),
    "gelu_by_tanh": (
        lambda b, x: x * (0.5 * (1 + b.tanh(0.7978846 * (x + 0.044715 * (x * x * x))))),
        ["GELU"],
    ),
    "gelu_around_a_reshape": (
        lambda b, x: b.reshape(0.5 * x, (12, 5)) * b.erfc(b.reshape(x, (12, 5)) * -(0.5**0.5)),
        ["GELU", "RESHAPE"],
    ),
    "hard_swish": (lambda b, x: x * (b.minimum(b.maximum(x + 3, 0.0), 6.0) / 6), ["HARD_SWISH"]),
    "logistic": (lambda b, x: 1 / (1 + b.exp(-x)), ["LOGISTIC"]),
    "swish": (lambda b, x: x / (b.exp(-x) + 1), ["LOGISTIC", "MUL"]),
    "relu": (lambda b, x: b.select(x < 0, 0.0, x), ["RELU"]),
    "leaky_relu": (lambda b, x: b.select(x >= 0, x, 0.1 * x), ["LEAKY_RELU"]),
    "elu": (lambda b, x: b.select(x > 0, x, b.exp(b.minimum(x, 0.0)) - 1), ["ELU"]),
}
NEAR_MISSES = {
    "sum_meets_another_axis": (lambda b, x: b.exp(x) / b.sum(b.exp(x), 2), "SOFTMAX"),
    "log_sum_meets_another_axis": (lambda b, x: x - b.log(b.sum(b.exp(x), 2)), "LOG_SOFTMAX"),
    "sum_over_another_count": (lambda b, x: b.sum(x, 2) / 3, "MEAN"),
    "variance_over_another_axis": (two_pass_norm(2, 1), "Normalize"),
    "gate_of_another_slope": (lambda b, x: 0.5 * x * expanded_erfc(b, -x * 0.707), "GELU"),
    "gate_with_a_hole": (
        lambda b, x: 0.5 * x * b.select(b.equal(x, 0.3), 0.0, expanded_erfc(b, -x * 0.5**0.5)),
        "GELU",
    ),
    "other_offset": (lambda b, x: 1 / (2 + b.exp(-x)), "LOGISTIC"),
    "other_threshold": (lambda b, x: b.select(x > 0.5, x, 0.1 * x), "LEAKY_RELU"),
    "other_side": (lambda b, x: b.select(x < 0, x, 0.1 * x), "LEAKY_RELU"),
    "scaled_elu": (lambda b, x: b.select(x > 0, x, (b.exp(b.minimum(x, 0.0)) - 1) * 1.01), "ELU"),
}


def recognized_ops(formula, x):
    """The ops after recognition, having checked the converted model's numbers."""
    b = Builder()
    y = formula(b, b.input("x", x.shape))
    assert_close(run(convert(b.build(y)), x), [formula(Numpy, x).astype(np.float32)])
    program = b.build(y)
    for rules in (SIMPLIFY, RECOGNIZE):
        rewrite(program, rules, Options(), CPU)
    return [node.op.name for node in program.main.nodes()]


@pytest.mark.parametrize("formula, expected", RECOGNIZED.values(), ids=list(RECOGNIZED))
def test_formula_is_recognized(formula, expected):
    assert recognized_ops(formula, X) == expected


@pytest.mark.parametrize("formula, lookalike", NEAR_MISSES.values(), ids=list(NEAR_MISSES))
def test_near_miss_is_left_alone(formula, lookalike):
    assert lookalike not in recognized_ops(formula, SQUARE)


def test_a_shift_that_differs_along_the_axis_is_kept():
    def formula(b, x):
        powers = b.exp(x - b.reduce_max(x, 1, True))
        return powers / b.sum(powers, 2, True)

    assert recognized_ops(formula, SQUARE) == ["REDUCE_MAX", "SUB", "SOFTMAX"]


def test_mean_over_a_dynamic_axis():
    b = Builder()
    x = b.input("x", ("rows", 5))
    model = convert(b.build(b.sum(x, 0) / x.shape[0]))
    assert_close(run(model, X[0]), [X[0].mean(0)])
    assert op_names(model) == ["MEAN"]
