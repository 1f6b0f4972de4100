"""Pooling, resizing and block rearrangement of [batch, height, width, channels] tensors."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from ..dims import Dim, Shape, product, same
from ..errors import require
from ..tensor_types import F32, I8, I16, I32, I64, U8, Perm, TensorType
from .base import Builtin, Scaling, Types, expect_rank, pick
from .fields import operand, option
from .windows import Windowed

if TYPE_CHECKING:
    from typing_extensions import Self


@dataclass(frozen=True)
class Pool2D(Windowed):
    """Cells that SAME padding adds take no part in a window's result."""

    filter: tuple[int, ...] = option("filter_height", "filter_width")

    table = "Pool2DOptions"
    scaling = Scaling.SAME
    dtypes = (F32,)
    versions = {I8: 2, I16: 3}

    def spans(self, inputs: Types) -> Shape:
        return self.filter

    def infer(self, x: TensorType) -> TensorType:
        expect_rank(x, 4)
        return self.slide((x,), x.shape[3])

    def permuted(self, perm: Perm) -> Self | None:
        window, stride = pick((1, *self.filter, 1), perm), pick((1, *self.stride, 1), perm)
        if window[::3] != (1, 1) or stride[::3] != (1, 1):
            return None
        return replace(self, filter=window[1:3], stride=stride[1:3])

    def arithmetic(self, inputs: Types, outputs: Types) -> Dim:
        return outputs[0].size * product(self.filter)


class MaxPool2D(Pool2D):
    code = "MAX_POOL_2D"


class AveragePool2D(Pool2D):
    code = "AVERAGE_POOL_2D"


@dataclass(frozen=True)
class Resize(Builtin):
    size: Shape = operand(1)
    align_corners: bool = option("align_corners", default=False)
    half_pixel_centers: bool = option("half_pixel_centers", default=False)

    scaling = Scaling.SAME
    dtypes = (F32,)
    versions = {I8: 2, I16: 4}

    def infer(self, x: TensorType) -> TensorType:
        expect_rank(x, 4)
        require(len(self.size) == 2, "the size must be a height and a width")
        return x.with_shape((x.shape[0], *self.size, x.shape[3]))


class ResizeBilinear(Resize):
    code = "RESIZE_BILINEAR"
    table = "ResizeBilinearOptions"

    def infer(self, x: TensorType) -> TensorType:
        both = self.align_corners and self.half_pixel_centers
        require(not both, "align_corners and half_pixel_centers exclude each other")
        return super().infer(x)

    def arithmetic(self, inputs: Types, outputs: Types) -> Dim:
        return 7 * outputs[0].size

    def version(self, inputs: Types, outputs: Types) -> int:
        return max(super().version(inputs, outputs), 3 * self.half_pixel_centers)


class ResizeNearestNeighbor(Resize):
    code = "RESIZE_NEAREST_NEIGHBOR"
    table = "ResizeNearestNeighborOptions"
    dtypes = (F32, I16, I8, U8)

    def version(self, inputs: Types, outputs: Types) -> int:
        flagged = self.half_pixel_centers or self.align_corners
        return max(super().version(inputs, outputs), 3 * flagged)


@dataclass(frozen=True)
class BlockMove(Builtin):
    """Channels are ordered (row in block, column in block, channel)."""

    block_size: int = option("block_size")

    scaling = Scaling.SAME
    dtypes = (F32, I32, I64, I8, U8)
    versions = {I8: 2}

    def whole(self, size: Dim, divisor: int) -> Dim:
        require(self.block_size > 0, "the block size must be positive")
        same(size // divisor * divisor, size, "an axis and its whole blocks")
        return size // divisor


class DepthToSpace(BlockMove):
    code = "DEPTH_TO_SPACE"
    table = "DepthToSpaceOptions"

    def infer(self, x: TensorType) -> TensorType:
        expect_rank(x, 4)
        (n, h, w, c), block = x.shape, self.block_size
        return x.with_shape((n, h * block, w * block, self.whole(c, block * block)))


class SpaceToDepth(BlockMove):
    code = "SPACE_TO_DEPTH"
    table = "SpaceToDepthOptions"

    def infer(self, x: TensorType) -> TensorType:
        expect_rank(x, 4)
        (n, h, w, c), block = x.shape, self.block_size
        return x.with_shape((n, self.whole(h, block), self.whole(w, block), c * block * block))
