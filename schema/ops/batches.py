"""Operators that move blocks of cells between the spatial axes and the batch."""

from __future__ import annotations

from dataclasses import dataclass

from ..dims import at_least, product, same
from ..errors import require
from ..tensor_types import F32, I8, I16, I32, I64, U8, TensorType
from .base import Types
from .fields import operand
from .movement import Movement
from .windows import Pads


@dataclass(frozen=True)
class BatchMove(Movement):
    """The batch is ordered (cell in block, image)."""

    block: tuple[int, ...] = operand(1)
    margins: Pads = operand(2, "pairs")  # padded before the move, or cropped after it

    dtypes = (F32, I32, I64, I8, U8)
    versions = {I8: 2, I16: 4}

    def check(self, x: TensorType) -> None:
        spatial = len(self.block) == len(self.margins) == x.rank - 2
        require(spatial and x.rank in (3, 4), f"block and margins must suit the middle axes of {x}")
        require(min(self.block) > 0, "block sizes must be positive")
        require(not any(at_least(-1, n) for n in sum(self.margins, ())), "a margin is negative")

    def version(self, inputs: Types, outputs: Types) -> int:
        return max(super().version(inputs, outputs), 3 * (inputs[0].rank != 4))


class SpaceToBatchNd(BatchMove):
    code = "SPACE_TO_BATCH_ND"

    def infer(self, x: TensorType) -> TensorType:
        self.check(x)
        sizes = []
        for size, block, margins in zip(x.shape[1:-1], self.block, self.margins, strict=True):
            sizes.append((size + sum(margins)) // block)
            same(sizes[-1] * block, size + sum(margins), "a padded axis and its whole blocks")
        return x.with_shape((x.shape[0] * product(self.block), *sizes, x.shape[-1]))


class BatchToSpaceNd(BatchMove):
    code = "BATCH_TO_SPACE_ND"

    def infer(self, x: TensorType) -> TensorType:
        self.check(x)
        batch = x.shape[0] // product(self.block)
        same(batch * product(self.block), x.shape[0], "the batch and its whole blocks")
        axes = zip(x.shape[1:-1], self.block, self.margins, strict=True)
        sizes = [size * block - sum(margins) for size, block, margins in axes]
        require(not any(at_least(-1, size) for size in sizes), "more is cropped than there is")
        return x.with_shape((batch, *sizes, x.shape[-1]))
