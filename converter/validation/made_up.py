"""Inputs for a graph when the user gives none: seeded, and chosen from how the graph uses them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...schema import ops
from ...schema.dims import Dim, Symbolic, product, substitute, symbols_in
from ...schema.errors import UsageError
from ...schema.tensor_types import Array, TensorType
from ..ir.graph import Graph, Node, Value
from ..ir.neutral import DefineSymbol
from ..lowering.valid_sizes import SizeChoice, SizeRules
from .metrics import real_values

# Where one style of values is outside a model's domain, the next is tried. Each is the interval
# of its floats (None for a normal distribution), and of its integers.
STYLES = (
    (None, (-4, 9)),
    ((0.05, 0.95), (0, 1)),
    ((1.1, 3.0), (1, 1)),
    ((-0.02, 0.02), (0, 0)),
)
_MOST_ELEMENTS = 1 << 22
_MOST_GUESSES = 6
_REACH = 64  # values followed from an input
_NEEDS_POSITIVE = ops.Log | ops.Sqrt | ops.Rsqrt | ops.Pow
_KEEPS_VALUES = ops.Movement | ops.Cast | ops.SelectV2 | ops.Gather


@dataclass
class _Use:
    limits: list[Dim] = field(default_factory=list)  # lengths of the axes that it indexes
    reshaped: Dim | None = None  # the size of a tensor whose new shape it is
    grid: TensorType | None = None  # what it is quantized to
    is_size: bool = False
    is_mask: bool = False
    is_positive: bool = False


class InputMaker:
    """Reads the graph when it is created, so the graph may change afterwards."""

    def __init__(self, graph: Graph) -> None:
        self.types = {name: value.type for name, value in graph.inputs.items()}
        self._uses = {name: _use_of(name, value) for name, value in graph.inputs.items()}
        self._rules = SizeRules(graph)
        self.smallest = self._rules.smallest()
        self._sums = _sums_of_sizes(graph) if len(self.smallest) > 2 else []
        # Whether the model may be right to refuse some values.
        self.has_conditions = bool(graph.definitions or self.smallest) or any(
            self._uses[name].limits or (type_.dtype.kind in "iu" and not type_.quantization)
            for name, type_ in self.types.items()
        )

    def sizes(self) -> list[SizeChoice]:
        """Where sizes are free, an odd and an even choice: padding may be right for one alone."""
        odd, even = self._grown(2, (36, 6, 2)), self._grown(1, (23, 3, 1))
        masks = [self.types[name] for name, use in self._uses.items() if use.is_mask]
        lengths = [size for mask in masks for size in mask.shape[-1:]]
        odd, even = (next(self._with_sums(sizes, lengths), sizes) for sizes in (odd, even))
        return [odd] if odd == even else [odd, even]

    def other_sizes(self) -> list[SizeChoice]:
        """To try if the model refuses those."""
        small, large = self._grown(1, (3, 1)), self._grown(15, (127, 15, 3))
        guesses = itertools.islice(self._with_sums(small, self.smallest), _MOST_GUESSES)
        return [small, *guesses, self.smallest, large]

    def _with_sums(self, sizes: SizeChoice, symbols: Iterable[Dim]) -> Iterator[SizeChoice]:
        """A decoder's mask spans its past and new tokens, though no shape in it need say so."""
        summed = symbols_in(self._sums)
        for size, total in itertools.product(symbols, self._sums):
            if size in self.smallest and size not in summed:
                yield self._rules.near({**sizes, size: int(substitute(total, sizes))})  # pyright: ignore

    def _grown(self, batch: int, others: tuple[int, ...]) -> SizeChoice:
        """The smallest sizes plus `batch`, or about the first of `others` that fits in memory."""
        shapes = [type_.shape for type_ in self.types.values()]
        batches = {shape[0] for shape in shapes if len(shape) > 1}
        axes = {size: axis for shape in shapes for axis, size in enumerate(shape)}

        def wishes(other: int, spreads: Mapping[Any, int]) -> SizeChoice:
            return {
                size: least + (batch if size in batches else other + 2 * (spreads.get(size, 0) % 4))
                for size, least in self.smallest.items()
            }

        def is_small(sizes: SizeChoice) -> bool:
            return all(substitute(t.size, sizes) <= _MOST_ELEMENTS for t in self.types.values())

        # Unequal sizes show mixed-up axes, but the model may need those of one axis to be equal.
        distinct = {size: position for position, size in enumerate(self.smallest)}
        other = next((n for n in others if is_small(wishes(n, distinct))), others[-1])
        sizes = self._rules.near(wishes(other, distinct))
        if all(sizes[size] != least for size, least in self.smallest.items()):
            return sizes
        return max(sizes, self._rules.near(wishes(other, axes)), key=lambda s: sum(s.values()))

    def sizes_of(self, given: Mapping[str, Array], wishes: SizeChoice | None = None) -> SizeChoice:
        """Sizes for the other inputs that go with these."""
        fixed: SizeChoice = {}
        for name, array in given.items():
            for size, found in zip(self.types[name].shape, array.shape, strict=True):
                if isinstance(size, Symbolic) and fixed.setdefault(size, found) != found:
                    raise UsageError(f"the inputs give {size} as both {fixed[size]} and {found}")
        known = {symbol: size for symbol, size in fixed.items() if symbol in self.smallest}
        return self._rules.near((wishes or {}) | known) | fixed

    def make(
        self, sizes: SizeChoice | None = None, style: int = 0, seed: int = 0
    ) -> dict[str, Array]:
        """An array for each input. `style` is a position in `STYLES`."""
        sizes = self.sizes()[0] if sizes is None else sizes
        random = np.random.default_rng([seed, style, *sizes.values()])
        return {
            name: np.asarray(_values(type_, self._uses[name], sizes, style, random), type_.dtype)
            for name, type_ in self.types.items()
        }


def _sums_of_sizes(graph: Graph) -> list[Symbolic]:
    """The sizes in a graph that are two of its inputs' sizes added up."""
    given = symbols_in(size for value in graph.inputs.values() for size in value.shape)
    sizes = dict.fromkeys(n for node in graph.nodes() for x in node.outputs for n in x.shape)
    terms = {size: symbols_in([size]) for size in sizes if isinstance(size, Symbolic)}
    return [n for n, x in terms.items() if len(x) == 2 and n == sum(x) and set(x) <= set(given)]


def _values(
    type_: TensorType, use: _Use, sizes: SizeChoice, style: int, random: np.random.Generator
) -> Array:
    def known(size: Dim) -> int:
        return int(substitute(size, {s: sizes.get(s, 1) for s in symbols_in([size])}))

    shape, kind = tuple(map(known, type_.shape)), type_.dtype.kind
    floats, (low, high) = STYLES[style]
    if use.limits and style < 2:
        return random.integers(0, max(1, min(map(known, use.limits))), shape)
    if use.reshaped is not None and shape and style < 2:
        return np.reshape(_factors(known(use.reshaped), math.prod(shape)), shape)
    if use.is_size and style < 2:
        return random.integers(*((1, 3) if style else (3, 6)), shape)
    if use.is_mask or kind == "b":
        return _mask(shape, style, random)
    if use.grid and not style:
        limits = np.iinfo(use.grid.dtype)
        low, high = real_values(np.array([limits.min, limits.max], use.grid.dtype), use.grid)
        return random.triangular(low, (low + high) / 2, high, shape)
    if kind in "fc":
        floats = floats or (STYLES[1][0] if use.is_positive else None)
        return random.uniform(*floats, shape) if floats else random.standard_normal(shape)
    if type_.quantization and style:
        limits = np.iinfo(type_.dtype)
        spread = (limits.max - limits.min) >> (style + 2)
        return (limits.min + limits.max) // 2 + random.integers(-spread, spread + 1, shape)
    if type_.quantization or (type_.dtype.itemsize == 1 and not style and not use.is_positive):
        return random.integers(np.iinfo(type_.dtype).min, np.iinfo(type_.dtype).max + 1, shape)
    low = 1 if use.is_positive else max(low, 0) if kind == "u" else low
    return random.integers(low, max(low, high) + 1, shape)


def _mask(shape: tuple[int, ...], style: int, random: np.random.Generator) -> Array:
    """Each row has both values where it can: attention over nothing is NaN."""
    if style >= 2 or not shape or shape[-1] < 2:
        return np.full(shape, style % 2 == 0)
    kept = random.integers(shape[-1] // 2, shape[-1], (*shape[:-1], 1))
    return np.arange(shape[-1]) < kept


def _factors(size: int, count: int) -> list[int]:
    factors = []
    for _ in range(count - 1):
        factors.append(next((n for n in (2, 3, 5, 7) if size % n == 0), 1))
        size //= factors[-1]
    return [*factors, size]


def _use_of(name: str, start: Value) -> _Use:
    use = _Use(is_mask="mask" in name.lower())
    if start.quantization:
        return _Use()
    # `direct` says that a value has the input's own numbers.
    reached = {start: True}
    pending = [start]
    for value in pending:
        for node in value.users:
            follow = _note_use(use, node, value, reached[value])
            for result in node.outputs if follow and len(pending) < _REACH else ():
                if result not in reached:
                    reached[result] = reached[value] and isinstance(node.op, _KEEPS_VALUES)
                    pending.append(result)
    return use


def _note_use(use: _Use, node: Node, value: Value, direct: bool) -> bool:
    """Returns whether the node's results are worth following."""
    first, op = node.inputs[0], node.op
    is_second = len(node.inputs) > 1 and node.inputs[1] is value
    is_integer = value.dtype.kind in "iu"
    match op:
        case DefineSymbol(in_shape=False):
            use.is_size = True
            use.reshaped = use.reshaped or _size_reshaped_by(op.symbol, value)
        case ops.Gather() if is_second:
            use.limits.append(first.shape[op.axis])
        case ops.GatherNd() if is_second:
            use.limits += first.shape[: int(value.shape[-1])]
        case ops.EmbeddingLookup() if first is value:
            use.limits.append(node.inputs[1].shape[0])
        case ops.ScatterNd() if first is value:
            use.limits += node.output.shape[: int(value.shape[-1])]
        case ops.OneHot() if first is value:
            use.limits.append(node.output.shape[op.axis])
        case ops.While() | ops.Range() | ops.DynamicUpdateSlice() if is_integer:
            use.is_size = True
        case ops.Sub() if direct and is_second and first.scalar == 1:
            use.is_mask |= is_integer or _scaled_hugely(node.output)
        case ops.Quantize() if direct and not is_integer and not node.output.type.is_per_axis:
            use.grid = node.output.type
        case ops.Cast() if direct and node.output.dtype.kind == "b":
            use.is_mask = True
        case ops.Div() | ops.FloorDiv() | ops.FloorMod() if is_second and is_integer:
            use.is_positive = True
        case _ if direct and isinstance(op, _NEEDS_POSITIVE):
            whole_power = isinstance(op, ops.Pow) and node.inputs[1].scalar in (2, 3, 4)
            use.is_positive |= is_integer or (first is value and not whole_power)
        case _:
            stays_integer = is_integer and all(x.dtype.kind in "iu" for x in node.outputs)
            return stays_integer or (direct and isinstance(op, _KEEPS_VALUES))
    return False


def _scaled_hugely(value: Value) -> bool:
    """As in `(1 - mask) * -10000`."""
    products = (node for node in value.users if isinstance(node.op, ops.Mul))
    return any(abs(x.scalar or 0) >= 1e3 for node in products for x in node.operands)


def _size_reshaped_by(symbol: Symbolic, shape: Value) -> Dim | None:
    for node in shape.graph.nodes():
        if isinstance(node.op, ops.Reshape) and symbol in node.symbols():
            whole = node.output.rank == shape.type.size
            return product(node.inputs[0].shape) if whole else None
    return None
