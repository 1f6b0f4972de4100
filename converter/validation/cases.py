"""The inputs that a source is tried on, with its reference's answers."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...schema.errors import CheckFailed, UsageError
from ...schema.tensor_types import Array
from ..frontends.source import Reference
from ..ir.graph import Graph
from ..lowering.valid_sizes import SizeChoice
from .given import as_array, fitted
from .loops import LoopGuard
from .made_up import STYLES, InputMaker
from .mapping import InterfaceMapping
from .metrics import is_telling


@dataclass
class Case:
    """In the source's own layout and types."""

    inputs: dict[str, Array]
    expected: dict[str, Array]
    origin: str  # "given", "example" or "made up"
    sizes: SizeChoice
    style: int = 0

    @property
    def is_telling(self) -> bool:
        return any(map(is_telling, self.expected.values()))

    @property
    def is_finite(self) -> bool:
        return not any(np.isnan(x).any() or np.isposinf(x).any() for x in self.expected.values())


class Cases:
    """For one signature. Reads the graph when it is created, so that may change afterwards."""

    def __init__(
        self,
        key: str,
        graph: Graph,
        given: Mapping[str, Array],
        mapping: InterfaceMapping,
        examples: Any = None,
        sizes: SizeChoice | None = None,
    ) -> None:
        self.key, self.outputs = key, list(graph.output_names)
        self.maker = InputMaker(graph)
        self.types, self._mapping = self.maker.types, mapping
        self.given = {
            name: mapping.given(name, array, self.types[name])
            for name, array in given.items()
            if name in self.types
        }
        self._guard = LoopGuard(graph)
        self._examples = self._matched(examples)
        if self.given or sizes is not None:
            self._sizes = [self.maker.sizes_of(self.given, sizes)]
        else:
            self._sizes = self.maker.sizes()
        others = [] if self.given or not self.maker.smallest else self.maker.other_sizes()
        self._other_sizes = [sizes for sizes in others if sizes not in self._sizes]

    @property
    def may_be_invalid(self) -> bool:
        """Whether made-up inputs may be ones that the model is right to refuse."""
        return not self.is_given and (self.maker.has_conditions or self._guard.is_needed)

    @property
    def is_given(self) -> bool:
        return bool(self.given) and len(self.given) == len(self.types)

    def answered(self, reference: Reference) -> list[Case]:
        """Raises `CheckFailed` if the reference answers none."""
        cases, refusals = [], []
        if self._examples and not self.given:
            cases.append(Case(self._examples, self._ask(reference, self._examples), "example", {}))
            if not self.maker.smallest and cases[0].is_telling:
                return cases
        for sizes in self._sizes + self._other_sizes:
            try:
                if sizes in self._sizes or not cases:
                    cases.append(self._best(reference, sizes))
            except CheckFailed as refusal:
                refusals.append(refusal)
        if not cases:
            raise refusals[0]
        return cases

    def spare_inputs(self) -> dict[str, Array] | None:
        """Like the first made-up inputs, with other values."""
        if self.given or self._examples or not self.types or self._guard.is_needed:
            return None
        return self._made_up(self._sizes[0], seed=1)

    def others(self, reference: Reference, case: Case) -> Iterator[Case]:
        """The case's sizes with each later style of values that the reference takes."""
        for style in range(case.style + 1, len(STYLES)) if case.origin == "made up" else ():
            try:
                yield self._case(reference, case.sizes, style)
            except CheckFailed:
                continue

    def _best(self, reference: Reference, sizes: SizeChoice) -> Case:
        """The first style that stays inside the model's domain, and gives telling outputs."""
        found, refusal = [], None
        for style in range(len(STYLES) if len(self.given) < len(self.types) else 1):
            try:
                case = self._case(reference, sizes, style)
            except CheckFailed as error:
                refusal = refusal or error
                continue
            if case.is_finite and case.is_telling:
                return case
            found.append(case)
        if refusal and not found:
            raise refusal
        return max(found, key=lambda case: case.is_finite)

    def _case(self, reference: Reference, sizes: SizeChoice, style: int) -> Case:
        inputs = self._made_up(sizes, style) | self.given
        if not self.is_given:
            self._guard.refuse_endless(inputs)
        origin = "given" if self.is_given else "made up"
        return Case(inputs, self._ask(reference, inputs), origin, sizes, style)

    def _ask(self, reference: Reference, inputs: Mapping[str, Array]) -> dict[str, Array]:
        results = reference.run(self.key, inputs, self.outputs)
        if missing := [name for name in self.outputs if name not in results]:
            raise CheckFailed(f"{reference.name} does not give {missing[0]!r}")
        return {name: np.asarray(results[name]) for name in self.outputs}

    def _made_up(self, sizes: SizeChoice, style: int = 0, seed: int = 0) -> dict[str, Array]:
        arrays = self.maker.make(sizes, style, seed)
        return {name: self._mapping.made_up(name, array) for name, array in arrays.items()}

    def _matched(self, examples: Any) -> dict[str, Array]:
        """The example inputs by name, if they are values for exactly the graph's inputs."""
        if isinstance(examples, Mapping) and examples.keys() == self.types.keys():
            examples = [examples[name] for name in self.types]
        try:
            pairs = zip(self.types.items(), _leaves(examples), strict=True)
            arrays = {name: fitted(name, as_array(x), type_) for (name, type_), x in pairs}
            return {name: self._mapping.expressible(name, x) for name, x in arrays.items()}
        except (UsageError, ValueError):  # shapes alone, or a model that was cut or pinned since
            return {}


def _leaves(tree: Any) -> list[Any]:
    if isinstance(tree, Mapping):
        tree = list(tree.values())
    if isinstance(tree, Sequence) and not isinstance(tree, str):
        return [leaf for branch in tree for leaf in _leaves(branch)]
    return [] if tree is None else [tree]
