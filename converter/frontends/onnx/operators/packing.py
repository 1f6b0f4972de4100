"""Small integer codes packed into words, least significant bits first."""

from __future__ import annotations

import numpy as np

from .....schema.dims import Dim, ceil_divide
from .....schema.errors import Unsupported, require
from .....schema.tensor_types import I32, I64, U8
from ....ir.builder import Builder
from ....ir.graph import Value
from ..element_types import dtype_of
from ..registry import onnx_op


def _code(bits: int, radix: int, group_size: int) -> tuple[int, int, int]:
    """The radix, the codes in a group, and the bits of a group."""
    radix, group_size = (2 ** min(bits, 9), 1) if bits else (radix, group_size)
    require(2 <= radix <= 256 and 0 < group_size < 64, "give bits, or radix and group_size")
    if radix**group_size > 2**31:
        raise Unsupported("a group of codes has more than 31 bits", hint="use a smaller group_size")
    return radix, group_size, (radix**group_size - 1).bit_length()


def _digits(b: Builder, x: Value, base: int, count: int) -> Value:
    """Each element of the last axis as `count` digits."""
    digits = b.expand_dims(x, -1) // (base ** np.arange(count)) % base
    return b.reshape(digits, (*x.shape[:-1], x.shape[-1] * count))


def _numbers(b: Builder, digits: Value, base: int, count: int) -> Value:
    """Each `count` digits of the last axis as one number; zeros complete the last."""
    length: Dim = ceil_divide(digits.shape[-1], count)
    pads = [(0, 0)] * (digits.rank - 1) + [(0, length * count - digits.shape[-1])]
    groups = b.reshape(b.pad(digits, pads), (*digits.shape[:-1], length, count))
    return b.sum(groups * base ** np.arange(count), -1)


@onnx_op("Pack")
def pack(
    b: Builder,
    x: Value,
    *,
    axis: int = -1,
    bits: int = 0,
    radix: int = 0,
    group_size: int = 0,
    output_type: int = 2,
) -> Value:
    """Groups of at most 31 bits."""
    (radix, group_size, width), word = _code(bits, radix, group_size), dtype_of(output_type)
    groups = _numbers(b, b.cast(b.move_axis(x, axis, -1), I32), radix, group_size)
    stream = b.cast(_digits(b, groups, 2, width), I32 if word == U8 else I64)
    return b.move_axis(b.cast(_numbers(b, stream, 2, 8 * word.itemsize), word), -1, axis)


@onnx_op("Unpack")
def unpack(
    b: Builder,
    x: Value,
    count: Value,
    *,
    axis: int = -1,
    bits: int = 0,
    radix: int = 0,
    group_size: int = 0,
) -> Value:
    """Groups of at most 31 bits."""
    radix, group_size, width = _code(bits, radix, group_size)
    words = b.cast(b.move_axis(x, axis, -1), I32 if x.dtype == U8 else I64)
    groups = _numbers(b, b.cast(_digits(b, words, 2, 8 * x.dtype.itemsize), I32), 2, width)
    codes = b.narrow(_digits(b, groups, radix, group_size), -1, 0, b.dims_of(count, 0)[0])
    return b.move_axis(b.cast(codes, U8), -1, axis)
