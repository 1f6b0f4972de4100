"""What each runtime and delegate accepts, as data."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from ...schema import ops
from ...schema.errors import UsageError
from ...schema.tensor_types import I16
from ..options import Options
from . import gpu, micro, npu, xnnpack
from .releases import Release, first_release, parse_release, release_text
from .usage import Usage

OLDEST_RELEASE = 2, 5, 0
_MEASURED_RELEASE = 2, 14, 0  # the oldest whose ranks and types are known from running it
# Release 2.14 loads these on int16, since no version tells them apart, and then fails.
_LATE_ON_INT16 = ops.Gelu, ops.Tile, ops.Greater, ops.LessEqual


@dataclass(frozen=True)
class Target:
    name: str
    device: str
    declines: Callable[[Usage], str | None]  # why the device does not take an operator
    falls_back: bool  # whether the CPU then runs it
    max_ranks: Mapping[type[ops.Op], int | None]  # by op or family; the first that matches counts
    release: Release | None = None  # the oldest that must run the file

    @property
    def has_int64(self) -> bool:
        return self.name == "cpu"

    @property
    def accepts_everything(self) -> bool:
        return self.name == "cpu" and self.release is None

    def max_rank(self, op: ops.Op) -> int | None:
        return next((rank for kind, rank in self.max_ranks.items() if isinstance(op, kind)), None)

    def refusal(self, usage: Usage) -> str | None:
        """Why the operator cannot run at all."""
        if not self.falls_back and (reason := self.declines(usage)):
            return f"{self.device} cannot run {usage.op.code}: {reason}"
        if not self.release:
            return None
        needed = first_release(usage.op.code, usage.op.version(usage.inputs, usage.outputs))
        if isinstance(usage.op, _LATE_ON_INT16) and usage.data.dtype == I16:
            needed = max(needed, (2, 23, 0))
        late = f"{usage.op.code} on {usage.kind} needs runtime {release_text(needed)}"
        return late if needed > self.release else None

    def objects_to(self, usage: Usage) -> bool:
        """Whether another form is needed. Leaving XNNPACK costs little; leaving a GPU, much."""
        return bool(self.refusal(usage) or (self.name == "gpu" and self.declines(usage)))

    def before_quantization(self) -> Target:
        """This target for a float graph that is about to become int8."""
        if self.name == "npu":
            return replace(self, declines=npu.declines_form)
        if self.name == "micro":  # GELU will be a table
            return replace(
                self, declines=lambda u: None if isinstance(u.op, ops.Gelu) else self.declines(u)
            )
        return self


# One more than these kills release 2.14, or its reference kernels refuse it.
_CPU_RANKS = {
    ops.Binary: 4,
    ops.SelectV2: 4,
    ops.Transpose: 5,
    ops.Slice: 5,
    ops.StridedSlice: 5,
    ops.Padding: 5,
    ops.BatchMatMul: 5,
    ops.BroadcastTo: 8,
    ops.Reshape: None,
    ops.Builtin: 6,  # XNNPACK accepts some operators above this, and then fails
}
_MICRO_RANKS: dict[type[ops.Op], int | None] = {
    ops.Reduce: 4,
    **_CPU_RANKS,
    ops.StridedSlice: 4,
    ops.BroadcastTo: 5,
}
_RANK_4 = {ops.Reshape: None, ops.Builtin: 4}

CPU = Target("cpu", "XNNPACK", xnnpack.declines, True, _CPU_RANKS)
TARGETS = {
    "cpu": CPU,
    "gpu": Target("gpu", "GPU", gpu.declines, True, _RANK_4),
    "npu": Target("npu", "NPU", npu.declines, False, _RANK_4),
    "micro": Target("micro", "TFLite Micro", micro.declines, False, _MICRO_RANKS),
}


def target_for(options: Options) -> Target:
    target = TARGETS[options.target]
    if options.runtime_version is None:
        return target
    try:
        release = parse_release(str(options.runtime_version))
    except ValueError:
        release = ()
    if release < OLDEST_RELEASE or isinstance(options.runtime_version, float):
        raise UsageError(
            f"{options.runtime_version!r} is not a runtime version: text like '2.14', from 2.5 on",
            hint="releases are numbered as TensorFlow's are; for current LiteRT, give none",
        )
    ranks = _RANK_4 if release < _MEASURED_RELEASE else target.max_ranks
    return replace(target, release=release, max_ranks=ranks)
