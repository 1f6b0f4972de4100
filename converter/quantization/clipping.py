"""What rounding a tensor to eight bits costs the outputs, and the range where that is least."""

from __future__ import annotations

import numpy as np

from ...schema.tensor_types import I8, Array, Quantization
from ..ir.graph import Value
from .calibration import Range, channel_count
from .encoding import covering, reach
from .limits import Interval

_BINS = 256
_MOST_BINNED = 1 << 15  # elements of one sample
# Clipping errs in one direction over whole regions, so it adds up faster than rounding noise.
_CLIPPING_PENALTY = 16.0
_LEAST_WEIGHT = 0.1  # of the mean: an element that no sample found important may be in another


class RoundingCost:
    """Gathers a tensor's values, each weighted by its squared gradient."""

    def __init__(self, value: Value, found: Range) -> None:
        self.range, self.channels = found, channel_count(value)
        fixed = value.op.fixed_output.get(I8) if value.op else None
        self.is_fixed = fixed is not None
        grid = Quantization.of(*fixed) if fixed else covering(*found.interval, I8)
        self.step, (self.low, self.high) = grid.scale.item(), reach(grid, I8)
        self.samples = self.rows = 0
        self.squared_effect = 0.0  # of rounding over the whole range
        self.histogram = np.zeros(_BINS)
        self.channel_weights = np.zeros(self.channels)  # sums of squared gradients
        self.channel_powers = np.zeros(self.channels)  # sums of squared values

    def add(self, x: Array, gradient: Array) -> None:
        steps = x.reshape(-1, self.channels).clip(self.low, self.high) * np.float32(1 / self.step)
        gradient = gradient.reshape(steps.shape)
        effect = float(np.vdot(np.rint(steps) - steps, gradient)) * self.step
        if not np.isfinite(effect):
            return
        self.samples, self.rows = self.samples + 1, self.rows + len(steps)
        self.squared_effect += effect**2

        stride = (steps.size // _MOST_BINNED) | 1
        rows = slice(self.samples % min(stride, len(steps)), None, stride)
        share = len(steps) / len(steps[rows])
        steps, weights = steps[rows], np.square(gradient[rows])
        self.channel_weights += weights.sum(axis=0) * share
        self.channel_powers += np.square(steps).sum(axis=0) * (share * self.step**2)
        weights += _LEAST_WEIGHT * weights.mean()
        weights *= steps != 0  # which is stored exactly
        bins = (steps - np.float32(self.low / self.step - 0.5)).astype(np.intp)
        self.histogram += np.bincount(bins.ravel(), weights.ravel(), _BINS)[:_BINS] * share

    @property
    def unclipped_cost(self) -> float:
        return self.squared_effect / max(self.samples, 1)

    @property
    def white_noise_cost(self) -> float:
        """What that would be if the elements' errors were independent."""
        return float(self.channel_weights.sum()) / max(self.samples, 1) * self.step**2 / 12

    def best(self, fitted_count: int) -> tuple[Interval, float]:
        """The range of least cost, and that cost. `fitted_count` samples gave the full range."""
        if self.is_fixed or not self.histogram.any():
            return self.range.interval, self.unclipped_cost
        # The extremes of each channel over all the samples are the tail that these few lack.
        weights = self.histogram / self.samples
        rare = self.channel_weights / self.rows
        rare = (rare + _LEAST_WEIGHT * rare.mean()) / fitted_count
        for ends in (self.range.low, self.range.high):
            bins = np.rint((ends - self.low) / self.step).clip(0, _BINS - 1).astype(np.intp)
            weights += np.bincount(bins, np.broadcast_to(rare, bins.shape), _BINS)

        places, zero = np.arange(_BINS), round(-self.low / self.step)
        below = weights @ np.square(np.maximum(places[: zero + 1] - places[:, None], 0))
        above = weights @ np.square(np.maximum(places[:, None] - places[zero:], 0))
        widths = (places[zero:] - places[: zero + 1, None]) / 255
        costs = _CLIPPING_PENALTY * (below[:, None] + above) + weights.sum() * widths**2 / 12
        costs[widths < 1 / 64] = np.inf
        first, last = np.unravel_index(np.argmin(costs), costs.shape)
        interval = self.low + first * self.step, self.low + (zero + last) * self.step
        gain = costs[first, last] / costs[0, -1]
        return (float(interval[0]), float(interval[1])), self.unclipped_cost * float(gain)
