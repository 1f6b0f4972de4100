"""Calls, branches and loops.

The builder's own take tensors alone. Here there are lists and failures too, and what a loop changes
is not declared. So a body is traced on a guess, and again whenever it shows the guess to be wrong.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from .....schema.dims import Shape, symbols_in
from .....schema.errors import Unsupported, require
from .....schema.tensor_types import BOOL
from ....ir.builder import Builder
from ....ir.graph import Value
from .failures import Failed
from .lists import TensorList
from .table import tf_op

Function: TypeAlias = Callable[..., Sequence[Any]]


class _TraceAgain(Exception):
    pass


def _until_settled(trace: Callable[[], list[Any]]) -> list[Any]:
    while True:
        with contextlib.suppress(_TraceAgain):
            return trace()


@tf_op("PartitionedCall", "StatefulPartitionedCall", needed_inputs=0)
def call(b: Builder, *inputs: Any, f: Function) -> Sequence[Any]:
    return f(*inputs)


@tf_op("If", "StatelessIf", needed_inputs=1)
def if_(
    b: Builder, condition: Value, *inputs: Any, then_branch: Function, else_branch: Function
) -> Sequence[Any]:
    truth = b.cast(condition, BOOL) if condition.rank == 0 else b.sizes(condition.type.size) > 0
    return branch(b, truth, lambda: then_branch(*inputs), lambda: else_branch(*inputs))


@tf_op("Case", "StatelessCase", needed_inputs=1)
def case(b: Builder, index: Value, *inputs: Any, branches: Sequence[Function]) -> Any:
    """An index out of range takes the last branch."""

    def among(start: int, stop: int) -> Sequence[Any]:
        if stop - start <= 1:
            return branches[start](*inputs)
        middle = (start + stop) // 2
        is_early = (index >= start) & (index < middle)
        return branch(b, is_early, lambda: among(start, middle), lambda: among(middle, stop))

    return among(0, len(branches))


def branch(b: Builder, condition: Value, if_true: Function, if_false: Function) -> Sequence[Any]:
    if condition.scalar is not None:
        return (if_true if condition.scalar else if_false)()
    failed: dict[int, Failed] = {}
    element_shapes: dict[int, Shape] = {}
    kinds: list[Any] = []

    def traced(function: Function) -> list[Value]:
        kinds[:] = results = function()
        before = len(failed), len(element_shapes)
        for slot, x in enumerate(results):
            if isinstance(x, Failed):
                failed.setdefault(slot, x)
            elif isinstance(x, TensorList) and x.element_shape is not None:
                element_shapes.setdefault(slot, x.element_shape)
        if (len(failed), len(element_shapes)) != before:
            raise _TraceAgain
        kept = (slot for slot in range(len(results)) if slot not in failed)
        return [_tensor(b, results[slot], element_shapes.get(slot)) for slot in kept]

    tensors = iter(
        _until_settled(lambda: b.cond(condition, lambda: traced(if_true), lambda: traced(if_false)))
    )
    return [failed.get(slot) or _like(x, next(tensors)) for slot, x in enumerate(kinds)]


@tf_op("While", "StatelessWhile", needed_inputs=0)
def loop(
    b: Builder, *inputs: Any, cond: Function, body: Function, unroll: int = 0
) -> Sequence[Any]:
    """A loop that is known to end within `unroll` steps is written out."""
    state = inputs
    for done in range(unroll + 1):
        (condition,) = cond(*state)
        if not isinstance(condition, Value) or condition.scalar is None:
            break
        if not condition.scalar:
            return state
        if done < unroll:
            state = body(*state)
    return _builtin_loop(b, inputs, cond, body)


def _builtin_loop(b: Builder, inputs: Sequence[Any], cond: Function, body: Function) -> list[Any]:
    """What the body hands on unchanged is not state, so weights stay constants inside it."""
    initial, changing = list(inputs), list[int]()
    element_shapes: dict[int, Shape] = {}

    def arguments(state: Sequence[Value]) -> list[Any]:
        current = dict(zip(changing, state, strict=True))
        return [_like(x, current[slot]) if slot in current else x for slot, x in enumerate(initial)]

    def step(*state: Value) -> list[Value]:
        given = arguments(state)
        results = body(*given)
        require(len(results) == len(given), "the body must return the whole state")
        changed = [
            slot
            for slot, (old, new) in enumerate(zip(given, results, strict=True))
            if new is not old and slot not in changing and not isinstance(old, Failed)
        ]
        # A failure counts only once it cannot come from taking a changing value for a constant.
        if usable := [slot for slot in changed if not isinstance(results[slot], Failed)]:
            for slot in usable:
                if isinstance(new := results[slot], TensorList) and new.element_shape is not None:
                    element_shapes[slot] = new.element_shape
            changing.extend(usable)
            raise _TraceAgain
        if failed := [slot for slot in changing + changed if isinstance(results[slot], Failed)]:
            for slot in failed:
                initial[slot] = results[slot]
            changing[:] = [slot for slot in changing if slot not in failed]
            raise _TraceAgain
        return [_tensor(b, results[slot], element_shapes.get(slot)) for slot in changing]

    def test(*state: Value) -> Value:
        (condition,) = cond(*arguments(state))
        if isinstance(condition, Failed):
            initial[:] = [Failed(None, None, [condition, x]) for x in initial]
            changing.clear()
            return b.constant(False)
        return b.cast(condition, BOOL)

    def trace() -> list[Value]:
        state = [_first_state(b, initial[slot], element_shapes.get(slot)) for slot in changing]
        return b.while_loop(test, step, state)

    final = _until_settled(trace)
    return arguments(final if changing else [])


def _first_state(b: Builder, x: Any, element_shape: Shape | None) -> Value:
    is_new = element_shape and x.element_shape is None
    if is_new and not all(map(b.knows, symbols_in(element_shape or ()))):
        raise Unsupported(
            "the shape of a list's elements is found only inside the loop",
            hint="pad the elements to a fixed shape, or pin the inputs with --shape",
        )
    return _tensor(b, x, element_shape)


def _tensor(b: Builder, x: Any, element_shape: Shape | None) -> Value:
    return x.tensor(b, element_shape) if isinstance(x, TensorList) else x


def _like(kind: Any, tensor: Value) -> Any:
    return TensorList.of(tensor) if isinstance(kind, TensorList) else tensor
