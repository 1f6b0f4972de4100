"""One run of a file against its reference: at the outputs, and layer by layer."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...schema.errors import CheckFailed
from ...schema.model import Tensor
from ...schema.tensor_types import F32, Array
from ..ir.labels import Label
from .channel_factors import EQUALIZED, decode_factors
from .metrics import stored_values
from .probes import Probe, computed_tensors, noise_key, size_tensors, tensor_key
from .running import ModelFile, Runner
from .shaking import amplitude, ranked_tensors, shaken_inputs, shaking_points
from .tolerances import (
    HYBRID_TOLERANCE,
    Judgement,
    Tolerance,
    hybrid_results,
    judge,
    quantization_steps,
)

_MOST_BYTES = 1 << 29  # of inner tensors; beyond it, the largest count as inside a layer


@dataclass
class Layer:
    """The operators between one tensor that the reference has too and the earlier ones."""

    tensor: int
    name: str  # in the source
    operator: str  # the last one
    depth: int  # how many follow one another
    own: Judgement  # given the reference's values for the earlier tensors
    accumulated: Judgement


@dataclass
class Comparison:
    runner: Runner
    file: ModelFile
    key: str
    inputs: Mapping[str, Array]  # as the file takes them
    expected: Mapping[str, Array]  # the reference's outputs, arranged as the file's
    inner: Callable[[Sequence[str]], Mapping[str, Array]]  # those tensors, and outputs as above
    calls: int = 1
    layer_steps: int = 2  # one for the kernel's rounding, and one for a float reference's

    def __post_init__(self) -> None:
        self.subgraph = self.file.subgraph(self.key)
        self.output_indices = self.file.entries[self.key].outputs
        self.steps = quantization_steps(self.subgraph)
        self.ranked = ranked_tensors(self.subgraph)
        self._computed = computed_tensors(self.subgraph)
        self._shaking_points = shaking_points(self.subgraph, self._computed)
        self._hybrid = hybrid_results(self.subgraph)
        self.tolerance = Tolerance.of(self.expected.values())

    @cached_property
    def results(self) -> dict[str, Array]:
        return self.runner.run(self.file, self.key, self.inputs, self.calls)

    @cached_property
    def outputs(self) -> dict[str, Judgement]:
        return {
            name: self._judge(self.output_indices[name], self.results[name], want, self.tolerance)
            for name, want in self.expected.items()
        }

    @cached_property
    def all_layers(self) -> list[Layer]:
        return self.layers()

    def layers(self, skipped: Collection[int] = ()) -> list[Layer]:
        """In the order they run. The tensors `skipped` count as inside a layer."""
        wanted = {index: x for index, x in self.counterparts.items() if index not in skipped}
        tolerance = self.layer_tolerance
        fed = {index: x for index, x in wanted.items() if self._can_feed(index, x)}
        shaken = self._shaking_points - fed.keys()
        probe = Probe(self.file, self.key, wanted, fed, shaken, self._sizes)
        inputs = dict(self.inputs)
        for index, array in fed.items():
            inputs[tensor_key(index)] = stored_values(array, self.subgraph.tensors[index].type)
        for index in shaken:
            inputs[noise_key(index)] = np.zeros_like(self._accumulated[tensor_key(index)])
        try:
            own, shake = self.runner.run(probe, self.key, inputs, self.calls), True
        except CheckFailed:  # where sizes depend on values, a wrong value breaks a later operator
            if not fed:
                raise
            own, shake = self._accumulated, False

        judgements = {
            i: self._judge(i, own[tensor_key(i)], x, tolerance) for i, x in wanted.items()
        }
        doubted = {tensor_key(i): i for i, judgement in judgements.items() if not judgement.agrees}
        if shake and doubted:
            for key, results in self._shaken_results(probe, inputs, doubted, shaken).items():
                i = doubted[key]
                judgements[i] = self._judge(i, own[key], wanted[i], tolerance, results)
        depths: dict[int, int] = {}
        for index, operator in self._computed.items():
            earlier = (depths.get(i, 0) for i in operator.inputs if i not in fed)
            depths[index] = 1 + max(earlier, default=0)
        names = {i: label.name for i, label in self._labels.items()}
        names |= {index: name for name, index in self.output_indices.items()}
        return [
            Layer(
                index,
                names[index],
                self._computed[index].code if index in self._computed else "constant",
                depths.get(index, 0),
                judgements[index],
                self._judge(index, self._accumulated[tensor_key(index)], want, tolerance),
            )
            for index, want in wanted.items()
        ]

    @cached_property
    def counterparts(self) -> dict[int, Array]:
        """The reference's value for each tensor that has one, in the file's arrangement."""
        # Showing its inner tensors may change how the reference rounds, so all come from that run.
        outputs = {name: self.inner_values.get(name, x) for name, x in self.expected.items()}
        found = {self.output_indices[name]: want for name, want in outputs.items()}
        for index, label in self._labels.items():
            if index not in found:
                array = self.inner_values[label.name]
                seen = self._accumulated[tensor_key(index)]
                arranged = _arranged(array, label, self.subgraph.tensors[index], seen.shape)
                if arranged is not None:
                    is_divided = index in self._factors and EQUALIZED not in label.name
                    found[index] = arranged / self._factors[index] if is_divided else arranged
        return {index: found[index] for index in (*self._computed, *found) if index in found}

    @property
    def has_inner_layers(self) -> bool:
        return bool(self._labels)

    @cached_property
    def inner_values(self) -> Mapping[str, Array]:
        names = dict.fromkeys(x.name for labels in self._readings.values() for x in labels)
        try:
            return self.inner(list(names | dict.fromkeys(self.expected)))
        except CheckFailed:
            return {}

    @property
    def layer_tolerance(self) -> Tolerance:
        return Tolerance.of(
            [*self.expected.values(), *self.inner_values.values()], self.layer_steps
        )

    def differs_when_opened(self) -> bool:
        """Whether the outputs change once inner tensors are shown, by more than rounding can do.

        A delegate may fuse operators wrongly, and no layer on its own would show it.
        """

        def agrees(name: str, shaken: Sequence[Array] = ()) -> bool:
            index = self.output_indices[name]
            got, opened = self.results[name], self._accumulated[tensor_key(index)]
            return self._judge(index, got, opened, self.layer_tolerance, shaken).agrees

        if self.steps or self._hybrid:  # those round otherwise when a delegate takes other parts
            return False
        doubted = [name for name in self.expected if not agrees(name)]
        shaken = self._shaken_results(self.file, self.inputs, doubted) if doubted else {}
        return not all(agrees(name, results) for name, results in shaken.items())

    def _judge(
        self, index: int, got: Array, want: Array, limit: Tolerance, shaken: Sequence[Array] = ()
    ) -> Judgement:
        type_ = self.subgraph.tensors[index].type
        if index in self._hybrid and limit is not self.tolerance:  # for a layer, not a whole model
            limit = limit._replace(relative=HYBRID_TOLERANCE)
        return judge(got, want, type_, self.steps.get(index), limit, shaken)

    @cached_property
    def _labels(self) -> dict[int, Label]:
        """Of the tensors that the reference has too."""
        known = self.inner_values.keys() - self.expected.keys()
        found = {i: [x for x in labels if x.name in known] for i, labels in self._readings.items()}
        return {index: labels[0] for index, labels in found.items() if labels}

    @cached_property
    def _readings(self) -> dict[int, tuple[Label, Label]]:
        """A tensor's name as it is, and as a label."""
        tensors, names, total = self.subgraph.tensors, {}, 0
        for index in sorted(self._computed, key=lambda index: tensors[index].type.stored_bytes):
            if (total := total + tensors[index].type.stored_bytes) <= _MOST_BYTES:
                names[index] = tensors[index].name
        labels = {index: _first_name(name) for index, name in names.items()}
        labels |= {i: labels[i].removesuffix(EQUALIZED) for i in self._factors.keys() & labels}
        return {i: (Label(names[i]), Label.parse(label)) for i, label in labels.items()}

    @cached_property
    def _factors(self) -> dict[int, Array]:
        recorded, tensors = decode_factors(self.file.model.metadata), self.subgraph.tensors
        found = {i: recorded.get(_first_name(tensors[i].name)) for i in self._computed}
        return {
            i: x
            for i, x in found.items()
            if x is not None and x.shape == tensors[i].type.shape[-1:]
        }

    @cached_property
    def _accumulated(self) -> dict[str, Array]:
        probe = Probe(
            self.file,
            self.key,
            [*self.output_indices.values(), *self._labels, *self._shaking_points],
            fixed=self._sizes,
        )
        return self.runner.run(probe, self.key, self.inputs, self.calls)

    @cached_property
    def _sizes(self) -> dict[int, Array]:
        """For each size computed as it runs, the runtime copies all the tensors that are shown."""
        if not (indices := size_tensors(self.subgraph)):
            return {}
        found = self.runner.run(Probe(self.file, self.key, indices), self.key, self.inputs)
        return {index: found[tensor_key(index)] for index in indices}

    def _can_feed(self, index: int, array: Array) -> bool:
        tensor = self.subgraph.tensors[index]
        sizes = tensor.shape_signature or tensor.type.shape
        fits = len(sizes) == array.ndim and all(
            n in (-1, m) for n, m in zip(sizes, array.shape, strict=True)
        )
        return index in self._computed and fits and not tensor.type.is_per_axis

    def _shaken_results(
        self,
        file: ModelFile,
        inputs: Mapping[str, Array],
        names: Collection[str],
        shaken: Collection[int] = (),
    ) -> dict[str, list[Array]]:
        ranked = self.ranked
        scores = {tensor_key(index) for index in ranked}
        scores |= {n for n, i in self.file.entries[self.key].inputs.items() if i in ranked}
        amplitudes = {
            name: amplitude(array, name in scores)
            for name, array in inputs.items()
            if array.dtype == F32
        }
        for index in shaken:
            values = self._accumulated[tensor_key(index)]
            amplitudes[noise_key(index)] = amplitude(values, index in ranked)
        results: dict[str, list[Array]] = {name: [] for name in names}
        for moved in shaken_inputs(inputs, amplitudes):
            with contextlib.suppress(CheckFailed):
                run = self.runner.run(file, self.key, moved, self.calls)
                for name in names:
                    results[name].append(run[name])
        return results


def _first_name(name: str) -> str:
    """A second tensor of one name ends in #1."""
    return re.sub(r"#\d+$", "", name)


def _arranged(array: Array, label: Label, tensor: Tensor, seen: tuple[int, ...]) -> Array | None:
    if label.perm:
        if sorted(label.perm) != list(range(array.ndim)):
            return None
        array = array.transpose(label.perm)
    if array.size == np.prod(seen):
        return array.reshape(seen)
    with contextlib.suppress(ValueError):  # the file may have found another number of results
        return array.reshape(tensor.shape_signature or tensor.type.shape)
    return array if array.ndim == len(seen) else None
