"""Chooses the factor of each class of channels, to leave the least error at the outputs.

Dividing channel c by s[c] makes a tensor's rounding noise

    (max over c of peak[c] / s[c])^2  *  (sum over c of importance[c] * s[c]^2),

its step squared times what a step costs. The rounding of a dense layer's weights has that form in
1 / s. The sum of all such terms is convex in log s, and is minimized with the maximum softened.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...schema import ops
from ...schema.tensor_types import F32, Array
from ..ir.graph import Node, Value
from ..validation.channel_factors import recordable
from .equalization import ChannelClasses
from .request import Precision
from .roles import has_constant_weights, is_rounded
from .sensitivity import Sensitivity
from .weights import array_of

_SOFTNESS = 6  # the power of the norm that stands for the maximum
_ROUNDS = 30
_LEAST_FACTOR = 2.0**-15
_LEAST_GAIN = 0.1  # of the predicted error, for equalizing at all
_LEAST_COSTLY_GAIN = 0.003  # where that adds an operator
_LEAST_OF_MEDIAN = 0.25  # a channel that was nearly silent in the samples may not stay so
_LEAST_IMPORTANCE = 0.3  # of the median, relative to the peaks: it comes from few samples
_ROWS_READ = 64
_GRID_SLACK = 1.1  # factors are rounded afterwards


class _Term(NamedTuple):
    ids: Array
    peaks: Array
    importance: Array
    noise: float  # with all factors 1
    power: int  # of the factors that divide the peaks


class _Objective:
    """All terms, end to end in flat arrays."""

    def __init__(self, terms: list[_Term], count: int) -> None:
        self.count = count
        self.term = np.repeat(np.arange(len(terms)), [len(term.ids) for term in terms])
        self.ids = np.concatenate([term.ids for term in terms])
        self.is_weights = np.array([term.power < 0 for term in terms])[self.term]
        self.peaks = np.concatenate([_shares(t.peaks.astype(float) ** _SOFTNESS) for t in terms])
        self.noise = np.concatenate([t.noise * _shares(t.importance) for t in terms])

    def parts(self, factors: Array) -> tuple[Array, Array]:
        """For each entry, its own noise, and the noise that its peak is to blame for."""
        divisors = np.where(self.is_weights, 1 / factors[self.ids], factors[self.ids])
        peaks = self.peaks / divisors**_SOFTNESS
        norms = np.bincount(self.term, peaks)
        noise = self.noise * divisors**2 * (norms ** (2 / _SOFTNESS))[self.term]
        return noise, peaks * (np.bincount(self.term, noise) / norms)[self.term]

    def by_class(self, amounts: Array) -> Array:
        return np.bincount(self.ids, amounts, self.count)

    def minimized(self, factors: Array, least: Array) -> Array:
        for _ in range(_ROUNDS):
            noise, blame = self.parts(factors)
            up = self.by_class(np.where(self.is_weights, noise, blame)) + 1e-30
            down = self.by_class(np.where(self.is_weights, blame, noise)) + 1e-30
            factors = (factors * (up / down) ** (1 / (_SOFTNESS + 2))).clip(least, 1)
        return factors


def _shares(amounts: Array) -> Array:
    total = amounts.sum()
    return amounts / total if total > 0 else np.full(len(amounts), 1 / len(amounts))


def choose_factors(classes: ChannelClasses, sensitivity: Sensitivity) -> dict[Value, Array] | None:
    """For each tensor, what to divide its channels by; or None if little would be gained."""
    terms = [term for term in _terms(classes, sensitivity) if term.noise]
    if not terms:
        return None
    objective, ones = _Objective(terms, classes.count), np.ones(classes.count)
    least = _least_factors(classes, sensitivity)
    factors = objective.minimized(ones, least)

    before, after = (objective.by_class(objective.parts(each)[0]) for each in (ones, factors))
    for value in classes.costly:
        if (before - after)[classes.ids[value]].sum() < _LEAST_COSTLY_GAIN * after.sum():
            least[classes.ids[value]] = 1
    factors = objective.minimized(np.maximum(factors, least), least)
    if objective.parts(factors)[0].sum() > (1 - _LEAST_GAIN) * before.sum():
        return None
    found = {value: recordable(factors[ids]).astype(F32) for value, ids in classes.ids.items()}
    return {value: each for value, each in found.items() if (each < 1).any()}


def _peaks(sensitivity: Sensitivity, value: Value) -> Array:
    found = sensitivity.ranges[value]
    peaks = np.maximum(-found.low, found.high)
    median = np.median(peaks[peaks > 0]) if peaks.any() else 1
    least = _LEAST_OF_MEDIAN * median if value.producer else 0  # features have their own units
    return np.where(peaks > 0, np.maximum(peaks, least), median)


def _terms(classes: ChannelClasses, sensitivity: Sensitivity) -> Iterator[_Term]:
    for value, cost in sensitivity.roundings.items():
        ids = classes.ids[value]
        if is_rounded(value, sensitivity.plan):
            peaks = _peaks(sensitivity, value)
            relative = cost.channel_weights * peaks**2
            importance = (relative + _LEAST_IMPORTANCE * np.median(relative)) / peaks**2
            yield _Term(ids, peaks, importance, max(cost.unclipped_cost, cost.white_noise_cost), 1)
        for user in filter(has_constant_weights, value.users):
            noise = sensitivity.of_weights(user, sensitivity.plan.get(user, Precision.FLOAT))
            if isinstance(user.op, ops.DepthwiseConv2D) or user.inputs[1].shape[-1] != len(ids):
                yield _Term(np.zeros(1, np.intp), np.ones(1), np.ones(1), noise, 1)
            else:
                yield _Term(ids, _column_peaks(user), cost.channel_powers, noise, -1)


def _column_peaks(layer: Node) -> Array:
    """How near each input channel's weights come to the peaks of their rows."""
    weights = array_of(layer.inputs[1])
    sizes = np.abs(weights[:: -(-len(weights) // _ROWS_READ)])
    sizes = sizes.reshape(len(sizes), -1, weights.shape[-1]).max(axis=1)
    sizes /= np.maximum(sizes.max(axis=1, keepdims=True), np.float32(1e-30))
    return (sizes.astype(float) ** _SOFTNESS).mean(axis=0) ** (1 / _SOFTNESS) + 1e-6


def _least_factors(classes: ChannelClasses, sensitivity: Sensitivity) -> Array:
    """A clamp stays where it is, so a channel may grow only until its peak nears the clamp."""
    least = np.full(classes.count, _LEAST_FACTOR)
    least[0] = 1
    for value, ids in classes.ids.items():
        op = value.op
        interval = op.interval if isinstance(op, ops.Clamp) else None
        _, bound = interval or ops.ACTIVATIONS.get(getattr(op, "activation", "NONE"), (0, 1e-30))
        if value not in sensitivity.roundings:
            least[ids] = 1
        elif bound < math.inf:
            np.maximum.at(
                least, ids, np.minimum(_GRID_SLACK * _peaks(sensitivity, value) / bound, 1)
            )
    return least
