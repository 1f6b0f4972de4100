"""Loops, branches, tuples, composites and custom calls."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from .....schema.errors import Unsupported, UsageError, require
from ....ir.composites.recurrent import unroll_limit
from ....ir.graph import Value
from ...composites import registered_op
from ..importer import Importer, needed_operations
from ..registry import OPERATORS, Kind, Operator, mlir_op
from ..syntax.tree import Region
from .reductions import top_k
from .windows import reduce_window_op

as_is = partial(mlir_op, kind=Kind.AS_IS)

as_is("tuple")(lambda b, *parts: [parts])
as_is("get_tuple_element")(lambda b, parts, *, index: [parts[index]])
as_is("optimization_barrier", "sdy.sharding_constraint", "tensor.cast")(lambda b, *x, **hints: x)


@as_is("while")
def while_(b: Importer, *initial: Any) -> list[Any]:
    test, body = b.operation.regions
    return loop(b, test, body, initial)


def loop(b: Importer, test: Region, body: Region, initial: Sequence[Any]) -> list[Any]:
    """What the body hands on unchanged is not state, so weights stay constants inside it."""
    require(
        len(body.arguments) == len(body.results) == len(initial), "the body must return its state"
    )
    require(len(test.arguments) == len(initial), "the condition must take the whole state")
    require(len(test.results) == 1, "the condition must return one value")
    if (steps := _known_steps(b, test, body, initial)) is not None:
        return _unrolled(b, body, initial, steps)
    changing = [slot for slot, new in enumerate(body.results) if new is not body.arguments[slot]]

    def whole(state: Sequence[Value]) -> list[Any]:
        current = dict(zip(changing, state, strict=True))
        return [current.get(slot, x) for slot, x in enumerate(initial)]

    def step(*state: Value) -> list[Value]:
        results = b.run(body, whole(state))
        return [results[slot] for slot in changing]

    start = [initial[slot] for slot in changing]
    return whole(b.while_loop(lambda *state: b.run(test, whole(state))[0], step, start))


def _known_steps(b: Importer, test: Region, body: Region, initial: Sequence[Any]) -> int | None:
    """How often a loop runs, if constants decide that and it is worth writing out."""
    read = needed_operations(test, test.results, whole=False)[1]
    slots = [slot for slot, argument in enumerate(test.arguments) if argument in read]
    counters = [body.results[slot] for slot in slots]
    operations, read = needed_operations(body, counters, whole=False)
    if read.intersection(body.arguments) - {body.arguments[slot] for slot in slots}:
        return None
    if any(operation.regions or operation.name == "func.call" for operation in operations):
        return None
    state = list(initial)
    for steps in range(unroll_limit(b.options) // b.repeats + 1):
        (goes_on,) = b.run(test, state)
        if not goes_on.scalar:
            return None if goes_on.scalar is None else steps
        for slot, value in zip(slots, b.run(body, state, counters), strict=True):
            state[slot] = value
    return None


def _unrolled(b: Importer, body: Region, state: Sequence[Any], steps: int) -> list[Any]:
    outer = b.repeats
    b.repeats *= max(steps, 1)
    try:
        for _ in range(steps):
            state = b.run(body, state)
    finally:
        b.repeats = outer
    return list(state)


@as_is("if")
def if_(b: Importer, condition: Value) -> list[Value]:
    if_true, if_false = (partial(b.run, region, []) for region in b.operation.regions)
    return b.cond(condition, if_true, if_false)


@as_is("case")
def case(b: Importer, index: Value) -> Sequence[Value]:
    from ...tensorflow.operators.control_flow import case

    return case(b, index, branches=[partial(b.run, region, []) for region in b.operation.regions])


@as_is("composite")
def composite(
    b: Importer,
    *operands: Any,
    name: str,
    decomposition: str,
    composite_attributes: dict[str, Any] | None = None,
    version: int = 0,
) -> list[Any]:
    """JAX exports CHLO operations as composites, whose decompositions hide what they are."""
    if operator := _registered(name) or (name.startswith("chlo.") and OPERATORS.get(name)):
        return b.apply(operator, operands, composite_attributes or {})
    return b.run(b.function(decomposition), operands)


def _registered(name: str) -> Operator | None:
    importer = registered_op(name)
    return Operator(importer) if importer else None


@as_is("custom_call")
def custom_call(b: Importer, *operands: Any, call_target_name: str, **settings: Any) -> Any:
    attributes = b.operation.attributes
    given = (
        attributes.get(key) for key in ("mhlo.attributes", "mhlo.backend_config", "backend_config")
    )
    config = next((each for each in given if isinstance(each, dict)), {})
    is_operation = call_target_name.startswith(("mhlo.", "chlo."))
    if operator := _registered(call_target_name) or (
        is_operation and OPERATORS.get(call_target_name)
    ):
        return b.apply(operator, operands, config)
    if call_target_name in _CUSTOM_CALLS:
        return _CUSTOM_CALLS[call_target_name](b, *operands, **settings)
    raise Unsupported(
        f"it calls {call_target_name!r}, which is code outside the model",
        hint="define that name with flatlite.register_op, or cut it off with --inputs or --outputs",
    )


def _shape_assertion(
    b: Importer, holds: Value, *sizes: Value, error_message: str = "", **_: Any
) -> list[Value]:
    """JAX's checks on symbolic sizes, which can fail here only for pinned ones."""
    if holds.scalar is False:
        cause = re.sub(r"^Input shapes do not match[^.]*\. |\. Using .*", "", error_message)
        numbers = [str(b.dims_of(size)[0]) for size in sizes]
        cause = re.sub(r"\{(\d+)\}", lambda field: numbers[int(field[1])], cause)
        raise UsageError(f"the sizes do not fit the model: {cause}")
    return []


def _dynamic_window(
    b: Importer, *operands: Value, called_computations: Any, **_: Any
) -> list[Value]:
    size, stride, spacing, dilation, pads = map(b.dims_of, operands[-5:])
    return reduce_window_op(
        b,
        *operands[:-5],
        window_dimensions=size,
        window_strides=stride,
        base_dilations=spacing,
        window_dilations=dilation,
        padding=list(zip(pads[::2], pads[1::2], strict=True)),
        body=b.function(called_computations[0]),
    )


_CUSTOM_CALLS: dict[str, Callable[..., Any]] = {
    "Sharding": lambda b, x, **_: x,
    "annotate_device_placement": lambda b, x, **_: x,
    "shape_assertion": _shape_assertion,
    "stablehlo.dynamic_reduce_window": _dynamic_window,
    "stablehlo.dynamic_top_k": lambda b, x, k, **_: top_k(b, x, k=b.dims_of(k, least=0)[0]),
}
