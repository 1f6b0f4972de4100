"""Convolutions and matrix products. Inputs are (data, weights, bias), channels-last."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

from ..dims import Dim, Shape, broadcast, divide_exactly, same
from ..errors import InvalidModel, require
from ..names import enum_values
from ..tensor_types import F32, I8, I16, I32, TensorType
from .base import Activated, Builtin, Scaling, Types, common_dtype, expect_rank, multiply_adds
from .fields import operand, option
from .windows import Pads, Windowed, dilated, same_pads


class Weighted(Activated):
    """result = activation(linear map of the data + bias), one bias per last-axis channel."""

    weights_rank: ClassVar[int] = 4
    output_axis: ClassVar[int] = 0  # of the weights; also the axis of per-channel scales
    input_axis: ClassVar[int] = 3
    scaling = Scaling.FREE
    dtypes = (F32,)

    def channels(self, x: TensorType, weights: TensorType, bias: TensorType | None) -> Dim:
        """The number of output channels, once the operands are seen to agree."""
        expect_rank(weights, self.weights_rank, "the weights")
        if not weights.quantization:
            common_dtype(x, weights, *filter(None, [bias]))
        count = weights.shape[self.output_axis]
        return same(count, bias.size, "output channels and bias length") if bias else count

    def arithmetic(self, inputs: Types, outputs: Types) -> Dim:
        taps = (size for axis, size in enumerate(inputs[1].shape) if axis != self.output_axis)
        return multiply_adds(outputs[0], *taps) + outputs[0].size * any(inputs[2:])

    def options(self, inputs: Types) -> dict[str, Any]:
        named = {"quantized_bias_type": enum_values("TensorType")["INT32"]}
        return super().options(inputs) | (named if self.names_bias_type(inputs) else {})

    def names_bias_type(self, inputs: Types) -> bool:
        """With int16 data the bias is int64 unless the options say otherwise."""
        return inputs[0].dtype == I16 and any(inputs[2:]) and inputs[2].dtype == I32


def is_hybrid(inputs: Types) -> bool:
    """Float data, quantized at run time to meet integer weights."""
    return inputs[0].dtype == F32 and inputs[1].dtype != F32


@dataclass(frozen=True)
class Convolution(Weighted, Windowed):
    _: KW_ONLY
    dilation: tuple[int, ...] = option("dilation_h_factor", "dilation_w_factor", default=(1, 1))

    def spans(self, inputs: Types) -> Shape:
        return dilated(inputs[1].shape[1:3], self.dilation)

    def infer(
        self, x: TensorType, weights: TensorType, bias: TensorType | None = None
    ) -> TensorType:
        expect_rank(x, self.weights_rank)
        require(min(self.dilation) > 0, "dilations must be positive")
        channels = self.channels(x, weights, bias)
        self.groups(x, weights)
        return self.slide((x, weights), channels)

    def groups(self, x: TensorType, weights: TensorType) -> Dim:
        """How many independent parts the channels form."""
        same(x.shape[-1], weights.shape[self.input_axis], "the input's and the weights' channels")
        return 1


class Conv2D(Convolution):
    """Weights are [out, height, width, in / groups]."""

    code = "CONV_2D"
    table = "Conv2DOptions"
    versions = {I8: 3, I16: 4}

    def groups(self, x: TensorType, weights: TensorType) -> Dim:
        if not isinstance(x.shape[3], int):
            return super().groups(x, weights)
        groups = divide_exactly(x.shape[3], weights.shape[3])
        if not groups or divide_exactly(weights.shape[0], groups) is None:
            raise InvalidModel(f"weights {weights} do not fit the channels of {x}")
        return groups

    def version(self, inputs: Types, outputs: Types) -> int:
        x, weights = inputs[:2]
        return max(
            super().version(inputs, outputs),
            (5 if weights.is_per_axis else 2) * is_hybrid(inputs),
            6 * (self.groups(x, weights) != 1),
            7 * weights.is_int4,
            8 * self.names_bias_type(inputs),
        )


class DepthwiseConv2D(Convolution):
    """Weights are [1, height, width, in * multiplier]; channel i feeds i * multiplier onward."""

    code = "DEPTHWISE_CONV_2D"
    table = "DepthwiseConv2DOptions"
    output_axis = 3
    versions = {I8: 3, I16: 5}

    def groups(self, x: TensorType, weights: TensorType) -> Dim:
        if weights.shape[0] != 1 or divide_exactly(weights.shape[3], x.shape[3]) is None:
            raise InvalidModel(f"depthwise weights {weights} do not fit the channels of {x}")
        return x.shape[3]

    def options(self, inputs: Types) -> dict[str, Any]:
        multiplier = inputs[1].shape[3] // inputs[0].shape[3]
        return super().options(inputs) | {"depth_multiplier": multiplier}

    def names_bias_type(self, inputs: Types) -> bool:
        return False

    def version(self, inputs: Types, outputs: Types) -> int:
        return max(
            super().version(inputs, outputs),
            2 * (self.dilation != (1, 1)),
            (6 if inputs[1].is_per_axis else 4) * is_hybrid(inputs),
            7 * inputs[1].is_int4,
        )


@dataclass(frozen=True)
class Conv3D(Convolution):
    """Weights are [depth, height, width, in, out]."""

    _: KW_ONLY
    stride: tuple[int, ...] = option("stride_d", "stride_h", "stride_w", default=(1, 1, 1))
    dilation: tuple[int, ...] = option(
        "dilation_d_factor", "dilation_h_factor", "dilation_w_factor",
        default=(1, 1, 1),
    )  # fmt: skip

    code = "CONV_3D"
    table = "Conv3DOptions"
    weights_rank = 5
    output_axis = 4
    scaling = Scaling.FLOAT_ONLY

    def spans(self, inputs: Types) -> Shape:
        return dilated(inputs[1].shape[:3], self.dilation)


@dataclass(frozen=True)
class TransposeConv(Weighted):
    """The gradient of a CONV_2D whose input had `shape`. Weights are [out, height, width, in]."""

    shape: Shape = operand(0)
    stride: tuple[int, ...] = option("stride_h", "stride_w", default=(1, 1))
    padding: str = option("padding", enum="Padding", default="VALID")

    code = "TRANSPOSE_CONV"
    table = "TransposeConvOptions"

    @classmethod
    def input_slots(cls, count: int) -> list[int]:
        return [2, 1, 3][: count - 1]

    def infer(
        self, x: TensorType, weights: TensorType, bias: TensorType | None = None
    ) -> TensorType:
        expect_rank(x, 4)
        require(len(self.shape) == 4, "the output shape must have four sizes")
        require(min(self.stride) > 0, "strides must be positive")
        same(self.channels(x, weights, bias), self.shape[3], "weights' and output's channels")
        same(x.shape[3], weights.shape[3], "the input's and the weights' channels")
        same(x.shape[0], self.shape[0], "the input's and the output's batch")
        return x.with_shape(self.shape)

    def pads(self, inputs: Types) -> Pads:
        """The cells cropped from the full result on each spatial axis."""
        if self.padding == "VALID":
            return (0, 0), (0, 0)
        return same_pads(self.shape[1:3], inputs[1].shape[1:3], self.stride)

    def arithmetic(self, inputs: Types, outputs: Types) -> Dim:
        return multiply_adds(inputs[0], *inputs[1].shape[:3]) + outputs[0].size * any(inputs[2:])

    def version(self, inputs: Types, outputs: Types) -> int:
        return max(
            2 if inputs[1].dtype == I8 else 1,
            3 * any(inputs[2:]),
            4 * (self.activation != "NONE"),
            5 * self.names_bias_type(inputs),
        )


@dataclass(frozen=True)
class FullyConnected(Weighted):
    """Weights are [out, in]. The data is read as rows of `in` elements."""

    keep_num_dims: bool = option("keep_num_dims", default=False)
    asymmetric_inputs: bool = option("asymmetric_quantize_inputs", default=False)

    code = "FULLY_CONNECTED"
    table = "FullyConnectedOptions"
    weights_rank = 2
    input_axis = 1
    versions = {I8: 4, I16: 7}

    def infer(
        self, x: TensorType, weights: TensorType, bias: TensorType | None = None
    ) -> TensorType:
        channels, depth = self.channels(x, weights, bias), weights.shape[-1]
        require(x.rank > 0 and depth != 0, "the input and the weights must have an axis to sum")
        if self.keep_num_dims:
            same(x.shape[-1], depth, "the last axes of the input and the weights")
            return x.with_dim(x.rank - 1, channels)
        rows = x.size // depth
        same(rows * depth, x.size, "the input's size and its whole rows")
        return x.with_shape((rows, channels))

    def version(self, inputs: Types, outputs: Types) -> int:
        x, weights = inputs[:2]
        hybrid = (
            12 if weights.is_per_axis or weights.is_int4 else 9 if self.asymmetric_inputs else 3
        )
        return max(
            super().version(inputs, outputs),
            hybrid * is_hybrid(inputs),
            5 * self.keep_num_dims,
            6 * (len(inputs) == 2),
            # No official rule says so, but releases before 12 miscompute this.
            12 * (x.dtype == I16 and weights.is_per_axis and self.keep_num_dims and x.rank > 2),
            (13 if x.dtype == I16 else 10) * weights.is_int4,
            11 * self.names_bias_type(inputs),
        )


@dataclass(frozen=True)
class BatchMatMul(Builtin):
    """`a @ b`, after swapping the last two axes of each operand whose flag is set."""

    adj_x: bool = option("adj_x", default=False)
    adj_y: bool = option("adj_y", default=False)
    asymmetric_inputs: bool = option("asymmetric_quantize_inputs", default=False)

    code = "BATCH_MATMUL"
    table = "BatchMatMulOptions"
    scaling = Scaling.FREE
    dtypes = (F32,)
    versions = {I8: 2, I16: 3}

    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        if min(a.rank, b.rank) < 2:
            raise InvalidModel(f"operands must have rank 2 or more, but are {a} and {b}")
        if not b.quantization:
            common_dtype(a, b)
        rows, a_depth = a.shape[:-3:-1] if self.adj_x else a.shape[-2:]
        b_depth, columns = b.shape[:-3:-1] if self.adj_y else b.shape[-2:]
        same(a_depth, b_depth, "the summed axes")
        return a.with_shape((*broadcast(a.shape[:-2], b.shape[:-2]), rows, columns))

    def arithmetic(self, inputs: Types, outputs: Types) -> Dim:
        return multiply_adds(outputs[0], inputs[0].shape[-2 if self.adj_x else -1])

    def version(self, inputs: Types, outputs: Types) -> int:
        asymmetric = self.asymmetric_inputs and is_hybrid(inputs)
        return 4 if asymmetric else super().version(inputs, outputs)
