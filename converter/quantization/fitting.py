"""Finds the best quantization of one signature, trying each remedy on the real runtime."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from ...runtime.real import RealRuntime
from ...schema.constants import Constant
from ...schema.dims import Symbolic
from ...schema.tensor_types import Array
from ..ir.graph import Graph, Node, Value
from . import roles
from .applying import Applier, Corrections, WeightApplier
from .balancing import choose_factors
from .calibration import Ranges, SampleSplit, calibrate, check_inputs_vary
from .drift import channel_means, drifting_inputs
from .equalization import ChannelClasses, Equalizer
from .limits import limit_ranges
from .measuring import joint_snr, scores
from .planning import Plan, mixed_parts, part_name, plan_integers, plan_weights
from .promotion import Allowance, Predictor, Promoter
from .request import Precision, Request
from .roles import Head
from .samples import Sample
from .scales import Scales
from .sensitivity import Sensitivity
from .tapping import tap
from .weights import WeightStore

_FINE_DB = 24.0  # beyond this, measuring drift is not worth its time
_GOOD_DB = 20.0  # weights that reach this need no remedy
_POOR_DB = 12.0  # below this, accuracy counts for more than speed and size
_WORTHWHILE_DB = 1.0
_FIRST_LOOK = 4  # samples
_LEAST_SAMPLES, _MOST_SAMPLES = 6, 16
_MOST_KEPT_ELEMENTS = 1 << 25
_WORK = 2.5e8  # elements, over the samples of one step; 100 multiply-adds count as one

# Each is tried only if the one before leaves a poor result.
_ALLOWANCES = {
    Precision.INT8: (Allowance(0.09, 0.03), Allowance(0.3, 0.1), Allowance(1, 0.25)),
    Precision.INT16: (Allowance(1, 0.03), Allowance(1, 0.25)),
    Precision.DYNAMIC: (Allowance(0.3, 0.03), Allowance(1, 0.03), Allowance(1, 0.25)),
    Precision.INT4: (Allowance(1, 0.02), Allowance(1, 0.06), Allowance(1, 0.25)),
}


@dataclass
class Fit:
    """One way to quantize a float graph."""

    graph: Graph
    heads: list[Head]
    plan: Plan
    ranges: Ranges = field(default_factory=dict)
    sensitivity: Sensitivity | None = None
    clipped: dict[Value, tuple[float, float]] = field(default_factory=dict)
    roundings: dict[Value, float] = field(default_factory=dict)
    factors: dict[Value, Array] = field(default_factory=dict)  # by tensor before equalizing
    corrects_biases: bool = False
    drifts: dict[Value, Array] = field(default_factory=dict)  # of layers' mean inputs
    snr: float = -math.inf  # on the tuning samples

    def layer_errors(self) -> dict[Node, float]:
        if not self.sensitivity:
            return {}
        return Predictor(self.sensitivity, self.roundings, self.plan).by_node()


class Fitter:
    def __init__(
        self,
        graph: Graph,
        runtime: RealRuntime,
        store: WeightStore,
        bodies: Mapping[Graph, Graph],
    ) -> None:
        self.graph, self.runtime, self.store, self.bodies = graph, runtime, store, bodies
        self.request: Request = store.request
        self.split = SampleSplit()
        self.notes: list[str] = []
        self.heads = _heads(graph, {})

    def fit_weights(self, samples: Iterable[Sample] | None) -> Fit:
        """With no samples, the plain plan."""
        fit = Fit(self.graph, self.heads, plan_weights(self.graph, self.request))
        if samples is not None:
            deque(self.split.stream(samples), maxlen=0)
        if samples is None or not self.heads or self.request.precision is Precision.FLOAT16:
            return fit
        if self._tried(fit).snr >= max(_GOOD_DB, self.request.min_snr + _WORTHWHILE_DB):
            return fit
        return self._promoted(self._studied(fit, self._sample_count))

    def fit_integers(self, samples: Iterable[Sample], shared: Container[Constant]) -> Fit:
        ranges = calibrate(self.runtime, self.graph, self.split.stream(samples))
        self.notes = check_inputs_vary(self.graph, ranges)
        plain = self._planned(self.graph, ranges)
        self.heads = plain.heads = _heads(self.graph, ranges)
        if not self.heads:
            return plain
        plain = self._studied(plain, _FIRST_LOOK)
        equalized = self._equalized(plain, shared)
        best = self._promoted(self._studied(equalized or plain, self._sample_count))
        if equalized and self._predicted_snr(plain) > best.snr - 6:
            best = _better(best, self._promoted(plain))
        best = _better(best, self._tried(replace(best, corrects_biases=False)), _WORTHWHILE_DB)
        return best if best.snr >= _FINE_DB else _better(best, self._without_drift(best), 0.3)

    def built(self, fit: Fit) -> WeightApplier:
        """Its `graph` is the quantized one."""
        means = {x: found.mean for x, found in fit.ranges.items() if fit.corrects_biases}
        arguments = fit.graph, fit.plan, self.store, Corrections(means, fit.drifts), self.bodies
        if self.request.precision.dtype:
            applier = Applier(*arguments, Scales(fit.graph, fit.plan, fit.ranges, fit.clipped))
        else:
            applier = WeightApplier(*arguments)
        applier.rebuild()
        return applier

    def head_values(self, fit: Fit, samples: Sequence[Sample]) -> Iterable[list[Array]]:
        applier = self.built(fit)
        return tap(self.runtime, applier.graph, [applier.copy_of(x) for _, x in fit.heads], samples)

    def float_head_values(self, samples: Sequence[Sample]) -> list[list[Array]]:
        return list(tap(self.runtime, self.graph, [x for _, x in self.heads], samples))

    @cached_property
    def measuring_samples(self) -> list[Sample]:
        """Held out if there are any, and few enough that their outputs can be kept."""
        size = sum(roles.concrete(x.type.size, self.sizes) for x in self.graph.results.inputs)
        count = max(_MOST_KEPT_ELEMENTS // max(size, 1), _LEAST_SAMPLES)
        return (self.split.held_out or self.split.fitting)[:count]

    @cached_property
    def sizes(self) -> dict[Symbolic, int]:
        arrays = self.split.fitting[0].arrays if self.split.fitting else []
        return roles.sizes_in(zip(self.graph.inputs.values(), arrays, strict=False))

    @cached_property
    def _sample_count(self) -> int:
        """Fewer for a larger model. Time does not enter, so that the result can be reproduced."""
        work = sum(roles.arithmetic(node, self.sizes) for node in self.graph.nodes()) / 200
        work += sum(roles.concrete(x.type.size, self.sizes) for x in roles.activations(self.graph))
        return min(max(int(_WORK / (work + 1)), _LEAST_SAMPLES), _MOST_SAMPLES)

    @cached_property
    def _tuning(self) -> tuple[list[Sample], list[list[Array]]]:
        samples = self.split.fitting[-self._sample_count :]
        return samples, self.float_head_values(samples)

    def _tried(self, fit: Fit) -> Fit:
        samples, wanted = self._tuning
        fit.snr = joint_snr(scores(self.head_values(fit, samples), wanted))
        return fit

    def _planned(self, graph: Graph, ranges: Ranges, in_float: Iterable[Node] = ()) -> Fit:
        assert self.request.precision.dtype
        limit_ranges(graph, ranges, self.request.precision.dtype)
        plan = plan_integers(graph, self.request, ranges, in_float)
        return Fit(graph, [], plan, ranges, corrects_biases=True)

    def _studied(self, fit: Fit, count: int) -> Fit:
        """With its sensitivities from this many samples, and the ranges that they call for."""
        heads = [value for _, value in fit.heads]
        seeds = heads + roles.outputs_of_chosen_layers(fit.graph)
        found = fit.sensitivity or Sensitivity(fit.graph, seeds, fit.plan, self.store, fit.ranges)
        if samples := self.split.fitting[found.count : count]:
            found.observe(self.runtime, samples)
        whole = {*fit.graph.inputs.values()} if self.request.io_dtype else set()
        whole.update(part for head in heads for part in (head, *roles.joined_parts(head)[1]))
        clipped, roundings = {}, {}
        for value, cost in found.roundings.items():
            if value in whole:  # the largest score, or a user's own input, must not be cut off
                roundings[value] = cost.unclipped_cost
            else:
                clipped[value], roundings[value] = cost.best(self.split.fitted_count)
        return replace(fit, sensitivity=found, clipped=clipped, roundings=roundings)

    def _equalized(self, plain: Fit, shared: Container[Constant]) -> Fit | None:
        assert plain.sensitivity
        with_inputs = self.request.fallback == "float" and not self.request.io_dtype
        classes = ChannelClasses(self.graph, shared, [x for _, x in plain.heads], with_inputs)
        factors = choose_factors(classes, plain.sensitivity)
        if not factors:
            return None
        equalizer = Equalizer(self.graph, factors, plain.ranges)
        fit = self._planned(equalizer.rebuild(), equalizer.ranges, equalizer.input_scalings)
        heads = [Head(name, equalizer.copy_of(value)) for name, value in plain.heads]
        return replace(fit, heads=heads, factors=factors)

    def _without_drift(self, fit: Fit) -> Fit:
        """Each correction is measured with those before it in place."""
        samples = self.split.fitting[: self._sample_count]
        if not (inputs := drifting_inputs(fit.plan, fit.roundings)):
            return fit
        fit = replace(fit, drifts={})
        wanted = channel_means(self.runtime, fit.graph, inputs, samples)
        for value, want in zip(inputs, wanted, strict=True):
            built = self.built(fit)
            (got,) = channel_means(self.runtime, built.graph, [built.copy_of(value)], samples)
            fit.drifts[value] = got - want
        return self._tried(fit)

    def _plan_within(self, fit: Fit, allowance: Allowance) -> Plan:
        assert fit.sensitivity
        if self.request.fallback == "none":
            return fit.plan
        if self.request.fallback == "int16":  # which takes no float arithmetic, but is slow
            allowance = allowance._replace(arithmetic=max(allowance.arithmetic, 0.3))
        return Promoter(
            fit.sensitivity, fit.roundings, self.request, self.sizes, allowance
        ).promote()

    def _predicted_snr(self, fit: Fit) -> float:
        plan = self._plan_within(fit, _ALLOWANCES[self.request.precision][0])
        return -10 * math.log10(sum(replace(fit, plan=plan).layer_errors().values()) + 1e-20)

    def _promoted(self, fit: Fit) -> Fit:
        first, *larger = _ALLOWANCES[self.request.precision]
        best = _better(fit, self._tried(replace(fit, plan=self._plan_within(fit, first))))
        for allowance in larger:
            if best.snr >= max(_POOR_DB, self.request.min_snr + _WORTHWHILE_DB):
                break
            if (plan := self._plan_within(fit, allowance)) != best.plan:
                best = _better(best, self._tried(replace(fit, plan=plan)), _WORTHWHILE_DB)
        return best


def _better(current: Fit, other: Fit, margin: float = 0.0) -> Fit:
    return other if other.snr > current.snr + margin else current


def _heads(graph: Graph, ranges: Ranges) -> list[Head]:
    """The float outputs, their parts where these differ in range, and the scores of selections."""
    heads, chosen = roles.selection_inputs(graph)
    for name, output in graph.outputs.items():
        if roles.is_activation(output) and output not in chosen:
            parts = mixed_parts(output, ranges)
            heads += [Head(f"{part_name(x)} in {name}", x) for x in parts] or [Head(name, output)]
    return list({head.value: head for head in heads}.values())
