"""The arithmetic of sliding windows, shared by convolutions and pools."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TypeAlias

from ..dims import Dim, Shape, at_least, ceil_divide, maximum
from ..errors import InvalidModel
from ..tensor_types import TensorType
from .base import Activated, Types
from .fields import option

Pads: TypeAlias = tuple[tuple[Dim, Dim], ...]  # before and after, per axis


def dilated(sizes: Sequence[Dim], dilations: Sequence[int]) -> Shape:
    """The span that a dilated window covers."""
    return tuple((size - 1) * step + 1 for size, step in zip(sizes, dilations, strict=True))


def same_pads(sizes: Sequence[Dim], spans: Sequence[Dim], strides: Sequence[int]) -> Pads:
    """What SAME padding adds: the odd cell goes after."""
    totals = (
        maximum(0, (ceil_divide(size, stride) - 1) * stride + span - size)
        for size, span, stride in zip(sizes, spans, strides, strict=True)
    )
    return tuple((total // 2, total - total // 2) for total in totals)


def window_count(size: Dim, span: Dim, stride: int, padding: str) -> Dim:
    if stride < 1 or int(span) < 1:
        raise InvalidModel(f"window size {span} and stride {stride} must be positive")
    if padding == "SAME":
        return ceil_divide(size, stride)
    if at_least(span, size + 1):
        raise InvalidModel(f"a window of {span} does not fit an unpadded axis of {size}")
    return (size - span) // stride + 1


@dataclass(frozen=True)
class Windowed(Activated):
    """Slides a window over the middle axes of a channels-last tensor."""

    _: KW_ONLY
    stride: tuple[int, ...] = option("stride_h", "stride_w", default=(1, 1))
    padding: str = option("padding", enum="Padding", default="VALID")

    def spans(self, inputs: Types) -> Shape:
        """How many cells the window covers on each spatial axis."""
        raise NotImplementedError

    def pads(self, inputs: Types) -> Pads:
        """The cells that `padding` adds on each spatial axis."""
        if self.padding == "VALID":
            return ((0, 0),) * len(self.stride)
        return same_pads(inputs[0].shape[1:-1], self.spans(inputs), self.stride)

    def slide(self, inputs: Types, channels: Dim) -> TensorType:
        x = inputs[0]
        axes = zip(x.shape[1:-1], self.spans(inputs), self.stride, strict=True)
        sizes = (window_count(*axis, self.padding) for axis in axes)
        return x.with_shape((x.shape[0], *sizes, channels))
