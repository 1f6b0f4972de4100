"""Branches and loops. What is decided when converting is inlined."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .....schema.dims import Dim, symbols_in
from .....schema.errors import InvalidModel, Unsupported, require
from .....schema.tensor_types import BOOL, I64, TensorType
from ....ir.composites import recurrent
from ....ir.graph import Value
from ..registry import onnx_op
from .sequences import Listed, Stacked, rows_of

if TYPE_CHECKING:
    from ..importer import Body, Importer

_PIN = "pin the sizes that decide it with --dim NAME=SIZE or --shape INPUT=SIZES"


def _as_tensors(b: Importer, values: Sequence[Any]) -> list[Value]:
    if None in values:
        raise Unsupported("an optional that is empty only at run time has no TFLite counterpart")
    return [x if isinstance(x, Value) else rows_of(b, x) for x in values]


def _like(kinds: Sequence[Any], tensors: Sequence[Value]) -> list[Any]:
    """The tensors, as sequences where `kinds` has sequences."""
    pairs = zip(kinds, tensors, strict=True)
    return [x if isinstance(kind, Value) else Stacked(x) for kind, x in pairs]


def _unroll_limit(b: Importer, body: Body) -> int:
    return min(recurrent.unroll_limit(b.options), _steps_that_fit(b, body))


def _steps_that_fit(b: Importer, body: Body) -> int:
    """Loops within loops multiply, so each may use a share of what is left."""
    return b.nodes_left // (5 * (body.size + 1))


@onnx_op("If")
def if_(b: Importer, condition: Value, *, then_branch: Body, else_branch: Body) -> list[Any]:
    """Unless the condition is constant, the branches' results must agree in rank."""
    if condition.scalar is not None:
        return (then_branch if condition.scalar else else_branch)()
    results: list[Any] = []

    def tensors(branch: Body) -> list[Value]:
        results[:] = branch()
        return _as_tensors(b, results)

    try:
        chosen = b.cond(condition, lambda: tensors(then_branch), lambda: tensors(else_branch))
    except InvalidModel as error:
        raise Unsupported(error.message, hint=_PIN) from None
    return _like(results, chosen)


@onnx_op("Loop")
def loop(
    b: Importer, limit: Value | None = None, going: Value | None = None, *state: Any, body: Body
) -> list[Any]:
    """Carried values must keep their rank."""
    require(limit or going, "the loop never ends")
    count = limit and b.reshape(limit, ())
    start = b.reshape(going, ()) if going else b.constant(True)
    # Sequences may hold tensors of any shape only while they are written out.
    has_lists = any(isinstance(x, Listed) for x in state)
    most = _steps_that_fit(b, body) if has_lists else _unroll_limit(b, body)
    steps = count.scalar if count and start.scalar else None
    unrolled = steps and 0 < steps <= most and _unrolled(b, body, steps, list(state))
    return unrolled or _looped(b, body, count, start, list(state))


def _unrolled(b: Importer, body: Body, count: int, state: list[Any]) -> list[Any] | None:
    """None if the body may end the loop at a step that only run time can tell."""
    rows = []
    for step in range(count):
        going, *results = body(b.constant(step, I64), b.constant(True), *state)
        state, row = results[: len(state)], results[len(state) :]
        rows.append(row)
        if not going.scalar and step + 1 < count:
            if going.scalar is None:
                return None
            break
    return state + [b.stack(column) for column in zip(*rows, strict=True)]


def _looped(
    b: Importer, body: Body, count: Value | None, going: Value, state: list[Any]
) -> list[Any]:
    """Each scan output is carried as all its elements so far, and the shape of one step's."""
    kept, seen = len(state), []

    def trial(step: Value, flag: Value, *tensors: Value) -> list[Value]:
        stand_ins = iter(tensors)
        unknown = [next(stand_ins) if isinstance(x, Value) else x for x in state]
        seen[:] = body(step, flag, *unknown)[1:]
        return []

    types = [x.type for x in state if isinstance(x, Value)]
    b.result_types(trial, [TensorType(I64, ()), TensorType(BOOL, ()), *types])
    require(len(seen) >= kept, "its body must return the whole state")
    state = [_started(b, x, after) for x, after in zip(state, seen, strict=False)]
    collected = [
        part for y in seen[kept:] for part in (np.zeros(0, y.dtype), np.zeros(y.rank + 1, I64))
    ]

    def condition(step: Value, flag: Value, *_: Value) -> Value:
        return flag & (step < count) if count else flag

    def advance(step: Value, flag: Value, *carried: Value) -> list[Value]:
        flag, *seen[:] = body(step, flag, *_like(state, carried[:kept]))
        grown = []
        for y, elements in zip(seen[kept:], carried[kept::2], strict=True):
            grown += [b.concatenate([elements, b.reshape(y, (-1,))]), b.sizes((1, *y.shape), I64)]
        return [step + 1, b.reshape(flag, ()), *_as_tensors(b, seen[:kept]), *grown]

    initial = [b.constant(0, I64), going, *_as_tensors(b, state), *collected]
    steps, _, *results = b.while_loop(condition, advance, initial)
    scans = []
    for y, elements, shape in zip(
        seen[kept:], results[kept::2], results[kept + 1 :: 2], strict=True
    ):
        sizes = [n if _known(b, n) else b.dims_of(shape, 0)[i] for i, n in enumerate(y.shape, 1)]
        scans.append(b.reshape(elements, (*b.dims_of(steps, 0), *sizes)))
    return _like(state, results[:kept]) + scans


def _known(b: Importer, size: Dim) -> bool:
    return all(map(b.knows, symbols_in([size])))


def _started(b: Importer, before: Any, after: Any) -> Any:
    """An empty sequence gets the type of what the first step puts into it."""
    if before != Listed(()):
        return before
    row = after.items[0].type if isinstance(after, Listed) else after.rows[0].type
    if not all(_known(b, size) for size in row.shape):
        raise Unsupported("it collects tensors whose shape changes from step to step", hint=_PIN)
    return Stacked(b.broadcast_to(b.constant(0, row.dtype), (0, *row.shape)))


@onnx_op("Scan", since=9)
def scan(
    b: Importer,
    *inputs: Value,
    body: Body,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> list[Value]:
    require(0 < num_scan_inputs <= len(inputs), "num_scan_inputs does not fit its inputs")
    kept = len(inputs) - num_scan_inputs
    sequences = [
        b.move_axis(x, scan_input_axes[i] if scan_input_axes else 0, 0)
        for i, x in enumerate(inputs[kept:])
    ]

    def directed(tensors: Sequence[Value], backward: Sequence[int]) -> list[Value]:
        return [b.reverse(x, 0) if backward and backward[i] else x for i, x in enumerate(tensors)]

    def step(state: list[Value], elements: list[Value]) -> tuple[list[Value], list[Value]]:
        results = body(*state, *elements)
        return results[:kept], results[kept:]

    sequences = directed(sequences, scan_input_directions)
    state, outputs = recurrent.scan(
        b, step, inputs[:kept], sequences, unroll=_unroll_limit(b, body)
    )
    return state + [
        b.move_axis(y, 0, scan_output_axes[i] if scan_output_axes else 0)
        for i, y in enumerate(directed(outputs, scan_output_directions))
    ]


@onnx_op("Scan")
def scan_batches(
    b: Importer,
    lengths: Value | None,
    *inputs: Value,
    body: Body,
    num_scan_inputs: int,
    directions: Sequence[int] = (),
) -> list[Value]:
    """At opset 8, no sequence_lens."""
    if lengths:
        raise Unsupported("sequence_lens is not supported", hint="export with opset 9 or later")
    settings = {"num_scan_inputs": num_scan_inputs, "scan_input_directions": directions}
    return recurrent.scan(
        b, lambda _, row: ([], scan(b, *row, body=body, **settings)), [], inputs, unroll=1
    )[1]
