"""The composites' settings that no ONNX operator reaches, against NumPy and Pillow."""

import math

import flatlite
import numpy as np
import pytest
from flatlite.converter.ir.composites import attention, bits, einsum, indexing, padding, special
from flatlite.converter.ir.composites.resize import Sampling, resize
from PIL import Image
from support import assert_close, convert, random, run


def computed(function, *arrays):
    b = flatlite.Builder()
    inputs = [b.input(f"x{i}", array.shape, array.dtype) for i, array in enumerate(arrays)]
    return run(convert(b.build(function(b, *inputs))), *arrays)


def test_erfc_keeps_its_tail():
    x = np.float32([-np.inf, *np.linspace(-5, 9, 999), np.inf])
    expected = [math.erfc(value) for value in x]
    np.testing.assert_allclose(computed(special.erfc, x)[0], expected, rtol=5e-6)


def test_dot_general():
    x, y = random(3, 2, 4, 5), random(5, 6, 2, 3)
    result = computed(
        lambda b, x, y: einsum.dot_general(b, x, y, ([3, 0], [0, -1]), ([1], [2])), x, y
    )
    assert_close(result, [np.einsum("kbij,jcbk->bic", x, y)])


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64])
def test_logical_right_shift(dtype):
    limits = np.iinfo(dtype)
    x = np.array([[limits.min], [-77], [-1], [0], [limits.max]], dtype)
    counts = np.array([0, 1, 5, limits.bits - 1, limits.bits], dtype)
    expected = x.view(f"u{x.itemsize}") >> counts.view(f"u{x.itemsize}")
    result = computed(lambda b, x, n: bits.shift_right(b, x, n, logical=True), x, counts)
    assert_close(result, [expected.view(dtype)])


@pytest.mark.parametrize("pads", [[(1, 2), (0, 3)], [(5, 0), (7, 9)]])
def test_symmetric_padding(pads):
    x = random(2, 3)
    result = computed(lambda b, x: padding.pad(b, x, pads, "symmetric"), x)
    assert_close(result, [np.pad(x, pads, "symmetric")])


@pytest.mark.parametrize("reduction", ["none", "add", "max"])
@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_scatter_skips_negative_positions(reduction, dtype):
    arrays = np.zeros(3, dtype), np.int32([-1, 2, -5]), np.array([7, 8, 9], dtype)
    result = computed(lambda b, *x: indexing.scatter_rows(b, *x, reduction), *arrays)
    assert_close(result, [np.array([0, 0, 8], dtype)])


@pytest.mark.parametrize(
    "mode, theirs", [("lanczos3", "LANCZOS"), ("cubic", "BICUBIC"), ("linear", "BILINEAR")]
)
def test_antialiased_resize_is_pillows(mode, theirs):
    x, how = random(23, 9), Sampling(mode, cubic_a=-0.5, antialias=True, exclude_outside=True)
    expected = Image.fromarray(x).resize((14, 7), Image.Resampling[theirs])
    assert_close(computed(lambda b, x: resize(b, x, {0: 7, 1: 14}, how), x), [np.asarray(expected)])


def test_causal_attention_with_grouped_heads_and_a_cache():
    query, key, value = random(4, 2, 8), random(2, 5, 8), random(2, 5, 3)
    scores = np.exp(query @ key.repeat(2, 0).transpose(0, 2, 1) / math.sqrt(8)) * np.tri(2, 5, 3)
    expected = scores / scores.sum(-1, keepdims=True) @ value.repeat(2, 0)
    result = computed(
        lambda b, *x: attention.attention(b, *x, causal=True, offset=3), query, key, value
    )
    assert_close(result, [np.float32(expected)])
