"""What each runtime and delegate accepts, as data."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from ...schema import ops
from ..options import Options


@dataclass(frozen=True)
class Target:
    name: str
    max_ranks: Mapping[type[ops.Op], int]  # by op or family; the first that matches counts

    def max_rank(self, op: ops.Op) -> int | None:
        return next((rank for kind, rank in self.max_ranks.items() if isinstance(op, kind)), None)


# One more than these kills tflite-runtime 2.14, or its reference kernels refuse it.
CPU = Target(
    "cpu",
    {
        ops.Binary: 4,
        ops.SelectV2: 4,
        ops.Transpose: 5,
        ops.Slice: 5,
        ops.StridedSlice: 5,
        ops.Padding: 5,
        ops.BatchMatMul: 5,
        ops.BroadcastTo: 8,
        ops.ReverseV2: 8,
    },
)


def target_for(options: Options) -> Target:
    return CPU
