"""Steps along a time axis, and the recurrent cells built on that.

All state is passed in and out, so nothing is left between calls, except by `fused_lstm`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from ....schema import ops
from ....schema.dims import Dim, same, static
from ....schema.errors import require
from ....schema.tensor_types import F32, I32, TensorType
from ...options import Options
from ..builder import Builder
from ..graph import Value

# (state, one element of each sequence) -> (next state, outputs)
Step: TypeAlias = Callable[[list[Value], list[Value]], tuple[Sequence[Value], Sequence[Value]]]
Function: TypeAlias = Callable[[Value], Value]

_SHORT = 32
_LONGEST_UNROLLED = 2048


def unroll_limit(options: Options) -> int:
    """The most steps to write out. Accelerators and integer kernels gain nothing in a loop."""
    if options.rnn == "loop":
        return 0
    needs_flat = options.target != "cpu" or options.quantize in ("int8", "int16x8")
    return _LONGEST_UNROLLED if needs_flat or options.rnn == "unrolled" else _SHORT


def scan(
    b: Builder,
    step: Step,
    state: Sequence[Value],
    sequences: Sequence[Value],
    *,
    length: Dim | None = None,
    reverse: bool = False,
    unroll: int = _SHORT,
) -> tuple[list[Value], list[Value]]:
    """The last state and the stacked outputs of `step` along axis 0. State keeps its shape.

    An output lies at its element's position, also in `reverse`. A known length of at most
    `unroll` is written out; any other is a loop.
    """
    require(sequences or length is not None, "a scan needs a sequence or a length")
    count = sequences[0].shape[0] if length is None else length
    for sequence in sequences:
        count = same(count, sequence.shape[0], "the sequences' lengths")

    def checked(state: list[Value], elements: list[Value]) -> tuple[list[Value], list[Value]]:
        after, outputs = step(state, elements)
        require(len(after) == len(state), "a step must return the whole state")
        return [b.reshape(y, x.shape) for x, y in zip(state, after, strict=True)], list(outputs)

    if not (isinstance(count, int) and 0 < count <= unroll):
        return _scan_in_loop(b, checked, list(state), sequences, count, reverse)
    state, rows, order = list(state), [], -1 if reverse else 1
    for time in range(count)[::order]:
        state, outputs = checked(state, [sequence[time] for sequence in sequences])
        rows.append(outputs)
    return state, [b.stack(column) for column in zip(*rows[::order], strict=True)]


def _scan_in_loop(
    b: Builder,
    step: Step,
    state: list[Value],
    sequences: Sequence[Value],
    count: Dim,
    reverse: bool,
) -> tuple[list[Value], list[Value]]:
    kept = len(state)
    types = [x.type for x in state] + [x.type.with_shape(x.shape[1:]) for x in sequences]
    outputs = b.result_types(lambda *x: step(list(x[:kept]), list(x[kept:]))[1], types)
    stacks = [b.broadcast_to(b.constant(0, y.dtype), (count, *y.shape)) for y in outputs]

    def body(done: Value, *carried: Value) -> list[Value]:
        time = b.sub(count - 1, done) if reverse else done
        after, outputs = step(list(carried[:kept]), [b.gather(x, time) for x in sequences])
        pairs = zip(carried[kept:], outputs, strict=True)
        return [done + 1, *after, *(with_row(b, stack, time, y) for stack, y in pairs)]

    start = [b.constant(0, I32), *state, *stacks]
    _, *results = b.while_loop(lambda done, *_: b.less(done, count), body, start)
    return results[:kept], results[kept:]


def with_row(b: Builder, stack: Value, position: Value, row: Value) -> Value:
    """`stack` with `row` at an int32 position of axis 0."""
    start = b.concatenate([b.reshape(position, (1,)), np.zeros(stack.rank - 1, I32)])
    return b.dynamic_update_slice(stack, b.reshape(row, (1, *stack.shape[1:])), start)


class Cell(NamedTuple):
    """`step(x @ weights.T + bias, state)` is the next state, whose first part is the output."""

    weights: Value
    bias: Value | None
    step: Callable[[Value, list[Value]], list[Value]]


def run_cell(
    b: Builder,
    cell: Cell,
    x: Value,
    state: Sequence[Value],
    *,
    time_axis: int = 0,
    reverse: bool = False,
    mask: Value | None = None,
    hold_output: bool = False,
    unroll: int = _SHORT,
) -> tuple[Value, list[Value]]:
    """Every step's output, and the last state. `x` is [time, batch, in] or [batch, time, in].

    Each part of `state` broadcasts to [batch, its last size]. Where the bool `mask`, shaped like
    the first two axes of `x`, is false, the state stays and the output is zero, or with
    `hold_output` the output before it.
    """
    ops.expect_rank(x.type, 3)
    # The input's share of all steps is one large product, outside the loop.
    sequences = [b.fully_connected(b.move_axis(x, time_axis, 0), cell.weights, cell.bias)]
    state = [b.broadcast_to(part, (sequences[0].shape[1], part.shape[-1])) for part in state]
    parts = len(state)
    if mask:
        sequences.append(b.expand_dims(b.move_axis(mask, time_axis, 0), -1))
        state += [b.broadcast_to(0.0, state[0].shape)] * hold_output

    def step(before: list[Value], elements: list[Value]) -> tuple[list[Value], list[Value]]:
        after = cell.step(elements[0], before[:parts])
        if mask:
            pairs = zip(after + after[:hold_output], before, strict=True)
            after = [b.select(elements[1], new, old) for new, old in pairs]
        return after, [after[-1 if mask and hold_output else 0]]

    state, (outputs,) = scan(b, step, state, sequences, reverse=reverse, unroll=unroll)
    if mask and not hold_output:
        outputs = b.select(sequences[1], outputs, 0)
    return b.move_axis(outputs, 0, time_axis), state[:parts]


def length_mask(b: Builder, lengths: Value, steps: Dim) -> Value:
    """[time, batch]: whether a step lies within its row's length."""
    return b.expand_dims(b.iota(steps, lengths.dtype), 1) < lengths


def rnn_cell(
    b: Builder,
    weights: Value,
    recurrent: Value,
    bias: Value | None = None,
    *,
    activation: Function | None = None,
) -> Cell:
    """Weights are [units, in] and [units, units]. The activation is tanh unless it is given."""
    function = activation or b.tanh
    return Cell(weights, bias, lambda x, h: [function(x + b.fully_connected(h[0], recurrent))])


def gru_cell(
    b: Builder,
    weights: Value,
    recurrent: Value,
    bias: Value | None = None,
    recurrent_bias: Value | None = None,
    *,
    reset_after: bool = True,
    gate: Function | None = None,
    activation: Function | None = None,
) -> Cell:
    """Rows are ordered update, reset, candidate.

    The reset gate scales the recurrent product if `reset_after`, and otherwise its operand.
    """
    gate, activation, units = gate or b.logistic, activation or b.tanh, recurrent.shape[1]
    sizes = [2 * units, units]
    matrices = b.split(recurrent, sizes)
    biases = b.split(recurrent_bias, sizes) if recurrent_bias else [None, None]

    def step(x: Value, state: list[Value]) -> list[Value]:
        (h,), (for_gates, for_candidate) = state, b.split(x, sizes, -1)
        gates = gate(for_gates + b.fully_connected(h, matrices[0], biases[0]))
        update, reset = b.split(gates, 2, -1)
        recalled = b.fully_connected(h if reset_after else reset * h, matrices[1], biases[1])
        candidate = activation(for_candidate + (reset * recalled if reset_after else recalled))
        return [candidate + update * (h - candidate)]

    return Cell(weights, bias, step)


def lstm_cell(
    b: Builder,
    weights: Value,
    recurrent: Value,
    bias: Value | None = None,
    *,
    gate: Function | None = None,
    activation: Function | None = None,
    output_activation: Function | None = None,
    peepholes: Sequence[Value] | None = None,
    coupled: bool = False,
    cell_clip: float | None = None,
) -> Cell:
    """Rows are ordered input, forget, candidate, output, and the state is (hidden, cell).

    `peepholes` are for the input, forget and output gates. If `coupled`, forget is 1 - input.
    """
    gate, activation = gate or b.logistic, activation or b.tanh
    output_activation = output_activation or activation

    def step(x: Value, state: list[Value]) -> list[Value]:
        h, c = state
        admit, forget, candidate, emit = b.split(x + b.fully_connected(h, recurrent), 4, -1)
        if peepholes:
            admit, forget = admit + peepholes[0] * c, forget + peepholes[1] * c
        admit = gate(admit)
        c = (1 - admit if coupled else gate(forget)) * c + admit * activation(candidate)
        if cell_clip:
            c = b.clip(c, -cell_clip, cell_clip)
        return [gate(emit + peepholes[2] * c if peepholes else emit) * output_activation(c), c]

    return Cell(weights, bias, step)


FUSED_LSTM_NOTE = "the fused LSTM keeps its state between calls: reset_all_variables() clears it"


def fused_lstm(
    b: Builder,
    x: Value,
    weights: Value,
    recurrent: Value,
    bias: Value | None = None,
    *,
    time_axis: int = 0,
) -> Value:
    """A default `lstm_cell`'s outputs by the builtin, whose state starts at zero and stays."""
    batch, units = static((x.shape[1 - time_axis], recurrent.shape[1]))
    variables = [Value(b.graph, TensorType(F32, (batch, units))) for _ in range(2)]
    for variable in variables:
        variable.is_variable = True
    biases = b.split(bias or b.constant(np.zeros(4 * units)), 4)
    operands = [*b.split(weights, 4), *b.split(recurrent, 4), *[None] * 3, *biases, None, None]
    op = ops.SequenceLstm("TANH", time_major=time_axis == 0)
    return b.emit(op, x, *operands, *variables, *[None] * 4)
