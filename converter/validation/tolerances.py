"""When a tensor in a file agrees with its reference."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ...schema import ops
from ...schema.model import Subgraph
from ...schema.tensor_types import F16, F32, I8, U8, Array, TensorType
from .metrics import Difference, difference, errors, magnitudes, real_values, stored_values

# Relative to a tensor's peak, by the precision that the reference computes in.
FLOAT32_TOLERANCE = 1e-4
FLOAT16_TOLERANCE = 1e-2
# A hybrid kernel rounds its float operand to 8 bits, each kind of kernel in its own way.
HYBRID_TOLERANCE = 5e-2
_JUMP = 100  # tolerances: more than rounding can move a continuous function


class Tolerance(NamedTuple):
    relative: float = FLOAT32_TOLERANCE
    steps: int = 1  # kernels round their integers differently

    @staticmethod
    def of(reference_values: Iterable[Array], steps: int = 1) -> Tolerance:
        halved = any(array.dtype == F16 for array in reference_values)
        return Tolerance(FLOAT16_TOLERANCE if halved else FLOAT32_TOLERANCE, steps)


class Judgement(NamedTuple):
    difference: Difference
    agrees: bool
    undecided: float = 0.0  # the share of elements that differ, but hang on rounding


def judge(
    got: Array,
    want: Array,
    type_: TensorType,
    step: float | None,
    tolerance: Tolerance,
    shaken: Sequence[Array] = (),
) -> Judgement:
    """`shaken` holds what the file gives when its operands change in their last digits.

    It need not be closer to the reference than to those. That excuses ties, thresholds and
    ill-conditioned sums, element by element, and nothing else.
    """
    if type_.quantization and want.dtype.kind in "iu":
        want = stored_values(want, type_)
    got, want, *shaken = (real_values(array, type_) for array in (got, want, *shaken))
    found = difference(got, want, step)
    if found.max_error == 0:
        return Judgement(found, True)
    if any(array.shape != got.shape for array in shaken):  # so does the number of results
        return Judgement(found, True, 1.0)
    if got.shape != want.shape:
        return Judgement(found, False)
    if type_.quantization:  # it cannot hold what lies outside its range
        want = real_values(stored_values(want, type_), type_)
    is_exact = got.dtype.kind in "biu" or want.dtype.kind in "biu"
    allowed = magnitudes(want) * (0 if is_exact else tolerance.relative)
    rounding = tolerance.steps * (step or 0)
    error = errors(got, want)
    wrong = error > allowed + rounding
    if not shaken or not wrong.any():
        return Judgement(found, not wrong.any())
    spread = np.maximum.reduce([errors(array, got) for array in shaken])
    jumps = spread > _JUMP * allowed + rounding
    explained = jumps | (error <= allowed + rounding + 2 * spread + 4 * np.median(spread))
    return Judgement(found, bool(explained.all()), float(np.mean(wrong & jumps)))


def hybrid_results(subgraph: Subgraph) -> set[int]:
    """The float results of operators with quantized weights."""
    found = set()
    for operator in subgraph.operators:
        op = ops.BUILTINS.get(operator.code)
        if op and issubclass(op, ops.Weighted | ops.BatchMatMul | ops.Recurrent):
            types = filter(None, subgraph.types(operator.inputs))
            if any(type_.dtype in (I8, U8) for type_ in types):
                found.update(i for i in operator.outputs if subgraph.tensors[i].type.dtype == F32)
    return found


def quantization_steps(subgraph: Subgraph) -> dict[int, float]:
    """The step of each quantized tensor, and of each that only moves or converts one."""
    steps = {
        index: float(quantization.scale.max())
        for index, tensor in enumerate(subgraph.tensors)
        if (quantization := tensor.type.quantization) and not tensor.constant
    }
    for operator in subgraph.operators:
        op = ops.BUILTINS.get(operator.code)
        inherited = [steps[index] for index in operator.inputs if index in steps]
        if inherited and op and issubclass(op, ops.Movement | ops.Conversion):
            for index in operator.outputs:
                steps[index] = 1.0 if op is ops.Cast else max(steps.get(index, 0), *inherited)
    return steps
