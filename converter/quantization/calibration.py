"""Finds each tensor's range per channel. The runtime itself reduces the tensors, as it runs."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from ...runtime.real import RealRuntime
from ...schema import ops
from ...schema.errors import UsageError
from ...schema.tensor_types import F32, Array
from ..ir.emitting import Emitting
from ..ir.graph import Graph, Value
from ..progress import progress
from .roles import activations
from .samples import Sample
from .tapping import tap

KEPT_SAMPLES = 32  # of each kind: all others are seen once
_HOLD_OUT_EVERY = 5
_SMALL_SIZE = 2048  # such a tensor is returned whole
_MOST_LOG_RATIO = 1.5
_MASKED = -5e3  # a score below this is there to be ignored
_LARGEST = 1e12  # a range beyond this is a mask or an overflow


@dataclass
class Range:
    """Per index of the last axis, or of the whole tensor if that axis has no fixed size."""

    low: Array
    high: Array
    mean: Array | None = None  # only for the inputs of layers
    least_row_peak: float = np.inf  # only for the inputs of softmax

    @property
    def interval(self) -> tuple[float, float]:
        """Zero is always inside, since it must be stored exactly."""
        return float(self.low.min(initial=0)), float(self.high.max(initial=0))

    @property
    def is_bounded(self) -> bool:
        return all(abs(end) < _LARGEST for end in self.interval)

    def divided(self, factors: Array) -> Range:
        mean = None if self.mean is None else self.mean / factors
        return Range(self.low / factors, self.high / factors, mean)


Ranges: TypeAlias = dict[Value, Range]


class SampleSplit:
    """Holds out every fifth sample, to measure with, and keeps a seeded choice of the others."""

    def __init__(self) -> None:
        self.fitting: list[Sample] = []
        self.held_out: list[Sample] = []
        self.fitted_count = 0
        self._random = np.random.default_rng(0)

    def stream(self, samples: Iterable[Sample]) -> Iterator[Sample]:
        """The samples to fit on."""
        for index, sample in enumerate(samples, 1):
            if index % _HOLD_OUT_EVERY == 0:
                self._keep(self.held_out, sample, index // _HOLD_OUT_EVERY)
            else:
                self.fitted_count += 1
                self._keep(self.fitting, sample, self.fitted_count)
                yield sample
        if not self.fitting:
            raise UsageError(
                "the calibration data holds no samples",
                hint="a generator can be used only once" if isinstance(samples, Iterator) else None,
            )
        self.fitting = [self.fitting[i] for i in self._random.permutation(len(self.fitting))]

    def _keep(self, kept: list[Sample], sample: Sample, seen: int) -> None:
        if len(kept) < KEPT_SAMPLES:
            kept.append(sample)
        elif (place := self._random.integers(seen)) < KEPT_SAMPLES:
            kept[place] = sample


def channel_count(value: Value) -> int:
    last = value.shape[-1] if value.rank else 1
    return last if isinstance(last, int) and last else 1


def calibrate(runtime: RealRuntime, graph: Graph, samples: Iterable[Sample]) -> Ranges:
    b = Emitting(graph)
    observers = {value: _Observer(b, value) for value in activations(graph)}
    taps = [value for observer in observers.values() for value in observer.taps.values()]
    for arrays in tap(
        runtime, graph, taps or graph.results.inputs, progress(samples, "calibrating")
    ):
        pending = deque(arrays)
        for observer in observers.values():
            observer.add({kind: pending.popleft() for kind in observer.taps})
    return {value: observer.range() for value, observer in observers.items()}


def check_inputs_vary(graph: Graph, ranges: Ranges) -> list[str]:
    """Notes on the inputs that were always zero. If all were, the data tells nothing."""
    inputs = graph.inputs.items()
    silent = [name for name, x in inputs if x in ranges and x.users and not any(ranges[x].interval)]
    if silent and len(silent) == len(inputs):
        raise UsageError("the calibration data is all zeros", hint="calibrate on real inputs")
    return [
        f"{name!r} is zero in all calibration samples, so other values will be cut off"
        for name in silent
    ]


class _Observer:
    def __init__(self, b: Emitting, value: Value) -> None:
        self.channels = channel_count(value)
        # One row for the even samples, and one for the odd.
        self.low, self.high = (np.full((2, self.channels), end, F32) for end in (np.inf, -np.inf))
        self.means, self.count = np.zeros(self.channels), 0
        self.least_row_peak, self.half = np.inf, 0

        axes = tuple(range(value.rank - (self.channels > 1)))
        whole = not axes or (value.type.is_static and value.type.size <= _SMALL_SIZE)
        kinds: list[type[ops.Reduce]] = [ops.ReduceMin, ops.ReduceMax]
        if any(isinstance(user.op, ops.Weighted) for user in value.users):
            kinds.append(ops.Mean)
        self.taps: dict[object, Value] = {
            kind: value if whole else b.emit(kind(axes), value) for kind in kinds
        }
        if any(isinstance(user.op, ops.Softmax) for user in value.users):
            self.taps[ops.Softmax] = b.emit(ops.ReduceMax((value.rank - 1,), True), value)

    def add(self, arrays: dict[object, Array]) -> None:
        lows, highs = (arrays[k].reshape(-1, self.channels) for k in (ops.ReduceMin, ops.ReduceMax))
        if not lows.size:
            return
        # NaN is passed over: a model may compute it in a branch that it then discards.
        low, high, self.half = self.low[self.half], self.high[self.half], 1 - self.half
        np.fmin(low, np.fmin.reduce(lows), out=low)
        np.fmax(high, np.fmax.reduce(highs), out=high)
        if ops.Mean in arrays:
            mean = arrays[ops.Mean].reshape(-1, self.channels).mean(axis=0, dtype=np.float64)
            if np.isfinite(mean).all():
                self.means, self.count = self.means + mean, self.count + 1
        if (peaks := arrays.get(ops.Softmax)) is not None:
            self.least_row_peak = float(peaks[peaks > _MASKED].min(initial=self.least_row_peak))

    def range(self) -> Range:
        """Each channel gets room to exceed what it showed, up to the whole tensor's range.

        How much is told by how far the peaks of the even and the odd samples disagree: little
        for an edge detector, and much for a feature that few inputs have.
        """
        low, high = np.minimum(self.low, 0), np.maximum(self.high, 0)
        peaks = np.maximum(-low, high).clip(0, _LARGEST)
        logs = np.log(peaks[:, peaks.any(axis=0)] + np.float32(1e-30))
        ratios = np.abs(logs[0] - logs[1]).clip(0, _MOST_LOG_RATIO)
        room = math.exp(math.sqrt(np.square(ratios).sum() / max(len(ratios), 1)))
        low, high = low.min(axis=0).astype(np.float64), high.max(axis=0).astype(np.float64)
        low, high = np.maximum(low * room, low.min()), np.minimum(high * room, high.max())
        mean = (self.means / self.count).astype(F32) if self.count else None
        return Range(low.astype(F32), high.astype(F32), mean, self.least_row_peak)
