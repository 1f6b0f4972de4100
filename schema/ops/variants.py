"""Rarer relatives of the common operators, which files from TensorFlow hold."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ..dims import Dim, Shape, maximum, same
from ..errors import require
from ..tensor_types import BOOL, F32, I8, I32, I64, U32, TensorType
from .base import (
    Builtin,
    Scaling,
    Types,
    common_dtype,
    common_shape,
    expect_dtype,
    expect_rank,
    multiply_adds,
)
from .fields import operand, option
from .image import Pool2D
from .unary import Conversion, Unary
from .weighted import Weighted
from .windows import Pads, dilated, same_pads


class Select(Builtin):
    """The condition has the operands' shape, is a scalar, or has one entry per row."""

    code = "SELECT"
    scaling = Scaling.SAME

    def infer(self, condition: TensorType, a: TensorType, b: TensorType) -> TensorType:
        expect_dtype(condition, [BOOL], "the condition")
        common_dtype(a, b)
        if condition.size == a.size == b.size == 1:
            return a
        shape = common_shape(a.shape, b.shape, "the operands")
        covered = shape[: condition.rank] if condition.rank < 2 else shape
        common_shape(condition.shape, covered, "the condition and the operands")
        return a.with_shape(shape)

    def version(self, inputs: Types, outputs: Types) -> int:
        return max({I8: 2, U32: 4}.get(outputs[0].dtype, 1), 3 * (outputs[0].rank > 4))


class AddN(Builtin):
    code = "ADD_N"
    elementwise = True
    dtypes = (F32, I32)

    def infer(self, *terms: TensorType) -> TensorType:
        require(len(terms) > 1, "there must be two terms or more")
        common_dtype(*terms)
        for term in terms[1:]:
            common_shape(terms[0].shape, term.shape, "the terms")
        return terms[0]

    def arithmetic(self, inputs: Types, outputs: Types) -> Dim:
        return (len(inputs) - 1) * outputs[0].size


class ZerosLike(Unary):
    code = "ZEROS_LIKE"
    dtypes = (F32, I32, I64)


class RankOf(Builtin):
    code = "RANK"
    scaling = Scaling.FREE

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(I32, ())


class BroadcastArgs(Builtin):
    """The shape to which two shapes broadcast."""

    code = "BROADCAST_ARGS"
    dtypes = (I32, I64)

    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        expect_rank(a, 1)
        expect_rank(b, 1)
        return TensorType(common_dtype(a, b), (maximum(a.size, b.size),))


class Bitcast(Conversion):
    """A narrower type adds a last axis, and a wider one consumes it."""

    code = "BITCAST"
    elementwise = False

    def infer(self, x: TensorType) -> TensorType:
        before, after = x.dtype.itemsize, self.dtype.itemsize
        if before >= after:
            return TensorType(self.dtype, x.shape + (before // after,) * (before > after))
        common_shape(x.shape[-1:], (after // before,), "the last axis and the widths' ratio")
        return TensorType(self.dtype, x.shape[:-1])


@dataclass(frozen=True)
class FakeQuant(Unary):
    """Rounds floats to a grid that spans about `low` to `high`, and holds zero."""

    low: float = option("min")
    high: float = option("max")
    bits: int = option("num_bits", default=8)
    narrow_range: bool = option("narrow_range", default=False)

    code = "FAKE_QUANT"
    table = "FakeQuantOptions"

    def infer(self, x: TensorType) -> TensorType:
        require(self.low < self.high and 1 < self.bits < 32, "the grid is empty or too fine")
        return x


class L2Pool2D(Pool2D):
    """The root of the mean square."""

    code = "L2_POOL_2D"
    scaling = Scaling.FLOAT_ONLY


@dataclass(frozen=True)
class Conv3DTranspose(Weighted):
    """The gradient of a CONV_3D whose input had `shape`. Weights are [*window, out, in]."""

    shape: Shape = operand(0)
    stride: tuple[int, ...] = option("stride_d", "stride_h", "stride_w", default=(1, 1, 1))
    padding: str = option("padding", enum="Padding", default="VALID")
    dilation: tuple[int, ...] = option(
        "dilation_d_factor", "dilation_h_factor", "dilation_w_factor", default=(1, 1, 1)
    )

    code = "CONV_3D_TRANSPOSE"
    table = "Conv3DOptions"
    weights_rank = 5
    output_axis = 3
    input_axis = 4
    scaling = Scaling.FLOAT_ONLY

    @classmethod
    def input_slots(cls, count: int) -> list[int]:
        return [2, 1, 3][: count - 1]

    def infer(self, x: TensorType, weights: TensorType, bias: Any = None) -> TensorType:
        expect_rank(x, 5)
        require(len(self.shape) == 5, "the output shape must have five sizes")
        require(min(self.stride + self.dilation) > 0, "strides and dilations must be positive")
        ends = x.shape[0], weights.shape[-1], self.channels(x, weights, bias)
        wanted = self.shape[0], x.shape[4], self.shape[4]
        for size, other in zip(ends, wanted, strict=True):
            same(size, other, "the batches or channels of the input, weights and output")
        return x.with_shape(self.shape)

    def pads(self, inputs: Types) -> Pads:
        """The cells cropped from the full result on each spatial axis."""
        if self.padding == "VALID":
            return ((0, 0),) * 3
        return same_pads(self.shape[1:4], dilated(inputs[1].shape[:3], self.dilation), self.stride)

    def arithmetic(self, inputs: Types, outputs: Types) -> Dim:
        return multiply_adds(inputs[0], *inputs[1].shape[:4]) + outputs[0].size * any(inputs[2:])
