"""Recurrent layers: the standard cells, stacks of them, both directions, and ConvLSTM."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .....schema import ops
from .....schema.dims import Shape, static
from .....schema.errors import require
from .....schema.tensor_types import BOOL
from ....ir.builder import Builder
from ....ir.composites import recurrent
from ....ir.graph import Graph, Value
from ...calling import check_attributes
from ..architecture import Layer, flatten
from ..registry import Masked, keras_layer
from .activations import activate
from .basic import hands_on_masks
from .convolutions import convolve
from .operands import Ints, Layout, per_axis, refuse_training, refuse_unless

if TYPE_CHECKING:
    from ..importer import Importer

CELLS = "SimpleRNNCell", "GRUCell", "LSTMCell", "StackedRNNCells"

_STATEFUL_NOTE = "the stateful layers keep their state between calls; a new interpreter starts at 0"
_HOW_IT_RUNS = "unroll use_cudnn implementation unit_forget_bias input_dim input_length"


class _Cell(NamedTuple):
    cell: recurrent.Cell
    units: int
    state_count: int
    fused: Callable[[Value], Value] | None = None  # a whole sequence by TFLite's own LSTM


def _cell(
    b: Importer,
    kind: str,
    width: int,
    *,
    units: int,
    activation: Any = "tanh",
    recurrent_activation: Any = "sigmoid",
    use_bias: bool = True,
    reset_after: bool = False,
    dropout: float = 0.0,
    recurrent_dropout: float = 0.0,
    training: bool = False,
) -> _Cell:
    refuse_training(training and (dropout or recurrent_dropout))
    size = units * {"SimpleRNN": 1, "GRU": 3, "LSTM": 4}[kind]
    weights, again = (b.transpose(b.weight(rows, size)) for rows in (width, units))
    functions: dict[str, Any] = {"activation": lambda x: activate(b, x, activation)}
    if kind != "SimpleRNN":
        functions["gate"] = lambda x: activate(b, x, recurrent_activation)
    if kind == "GRU":
        stored = b.weight(*[2] * reset_after, size) if use_bias else None
        biases = b.unstack(stored) if stored and reset_after else [stored]
        cell = recurrent.gru_cell(b, weights, again, *biases, reset_after=reset_after, **functions)
        return _Cell(cell, units, 1)
    bias = b.weight(size) if use_bias else None
    if kind == "SimpleRNN":
        return _Cell(recurrent.rnn_cell(b, weights, again, bias, **functions), units, 1)
    cell = _Cell(recurrent.lstm_cell(b, weights, again, bias, **functions), units, 2)
    if (activation, recurrent_activation) != ("tanh", "sigmoid"):
        return cell
    return cell._replace(
        fused=lambda x: recurrent.fused_lstm(b, x, weights, again, bias, time_axis=1)
    )


def _cells(b: Importer, layer: Layer, width: int, training: bool) -> list[_Cell]:
    if layer.kind == "StackedRNNCells":
        cells: list[_Cell] = []
        for inner in layer.config["cells"]:
            cells += _cells(b, inner, cells[-1].units if cells else width, training)
        return cells
    kind = layer.kind.removesuffix("Cell")
    is_standard = kind in ("SimpleRNN", "GRU", "LSTM") and not layer.is_custom
    refuse_unless(is_standard, f"its cell {layer.kind} is custom code, which flatlite never runs")
    settings = {k: v for k, v in layer.config.items() if k not in _HOW_IT_RUNS.split()}
    check_attributes(_cell, settings)
    return [_cell(b, kind, width, training=training, **settings)]


@keras_layer("RNN", "SimpleRNN", "GRU", "LSTM", ignores=_HOW_IT_RUNS)
def recurrent_layer(
    b: Importer,
    x: Any,
    initial_state: Any = None,
    mask: Any = None,
    training: bool = False,
    *,
    x_mask: Any = None,
    cell: Layer | None = None,
    return_sequences: bool = False,
    return_state: bool = False,
    go_backwards: bool = False,
    stateful: bool = False,
    time_major: bool = False,
    zero_output_for_mask: bool = False,
    **cell_settings: Any,
) -> list[Masked]:
    x, given, mask = _inputs(b, x, initial_state, mask)
    time_axis = int(not time_major)
    x = b.move_axis(x, time_axis, 1)
    inner_mask = mask and b.move_axis(mask, time_axis, 1)
    require(not (cell and cell_settings), f"{list(cell_settings)} are not settings of an RNN")
    cells = _cells(b, cell or Layer(b.kind, "", cell_settings), x.shape[-1], training)
    shapes = [(x.shape[0], cell.units) for cell in cells for _ in range(cell.state_count)]

    is_plain = not (given or mask or return_state or go_backwards or len(cells) > 1)
    if b.options.rnn == "fused" and is_plain and cells[0].fused:
        b.notes[recurrent.FUSED_LSTM_NOTE] = None
        outputs = cells[0].fused(x)
        return [Masked(b.move_axis(outputs, 1, time_axis) if return_sequences else outputs[:, -1])]

    state = _State(b, shapes, given, stateful, go_backwards)
    final: list[Value] = []
    for inner in cells:
        start = state.initial[len(final) : len(final) + inner.state_count]
        x, end = recurrent.run_cell(
            b,
            inner.cell,
            x,
            start,
            time_axis=1,
            reverse=go_backwards,
            mask=inner_mask,
            hold_output=not zero_output_for_mask,
            unroll=recurrent.unroll_limit(b.options),
        )
        final += end
    state.keep(final)
    if return_sequences:
        x = b.reverse(x, 1) if go_backwards else x
        kept = (mask or flatten(x_mask)[0]) if hands_on_masks(b) else None
        result = Masked(b.move_axis(x, 1, time_axis), kept)
    elif mask and (given or stateful or zero_output_for_mask):
        result = Masked(x[:, 0 if go_backwards else -1])
    else:
        result = Masked(final[-cells[-1].state_count])
    return [result, *map(Masked, final * return_state)]


def _inputs(
    b: Importer, x: Any, initial_state: Any, mask: Any
) -> tuple[Value, list[Value], Value | None]:
    """Keras 2 saves the initial state among the inputs."""
    sequence, *given = flatten(x)
    mask = flatten(mask)[0]
    given = given or ([] if initial_state is None else flatten(initial_state))
    return b.floats(sequence), given, mask and b.cast(mask, BOOL)


class _State:
    """Where a layer's state comes from: the caller, zeros, or variables that outlive the call."""

    def __init__(
        self,
        b: Importer,
        shapes: Sequence[Shape],
        given: list[Value],
        stateful: bool,
        backwards: bool,
    ) -> None:
        self.b, self.handles = b, []
        require(len(given) in (0, len(shapes)), f"its state has {len(shapes)} parts")
        self.initial = given or [b.broadcast_to(0.0, shape) for shape in shapes]
        if stateful:
            refuse_unless(not given, "it is both stateful and given its initial state")
            refuse_unless((b.layer, backwards) not in b.stateful, "it is stateful and called twice")
            b.stateful.append((b.layer, backwards))
            self._create_variables([static(shape) for shape in shapes])

    def _create_variables(self, shapes: Sequence[tuple[int, ...]]) -> None:
        b, setup = self.b, Builder(Graph("zero_state"))
        b.notes[_STATEFUL_NOTE] = None
        names = [ops.VarHandle(f"state_{len(b.stateful)}_{part}") for part in range(len(shapes))]
        for name, shape in zip(names, shapes, strict=True):
            zeros = setup.broadcast_to(np.float32(0), shape)
            setup.emit_all(ops.AssignVariable(), [setup.emit(name), zeros])
        b.emit_all(ops.CallOnce(setup.finish({})), [])
        self.handles = [b.emit(name) for name in names]
        pairs = zip(self.initial, self.handles, strict=True)
        self.initial = [b.emit(ops.ReadVariable(zeros.type), handle) for zeros, handle in pairs]

    def keep(self, final: Sequence[Value]) -> None:
        for handle, part in zip(self.handles, final, strict=False):
            self.b.emit_all(ops.AssignVariable(), [handle, part])


@keras_layer("Bidirectional")
def bidirectional(
    b: Importer,
    x: Any,
    initial_state: Any = None,
    mask: Any = None,
    training: bool = False,
    *,
    x_mask: Any = None,
    layer: Layer,
    merge_mode: str | None = "concat",
    backward_layer: Layer | None = None,
) -> list[Masked]:
    x, given, mask = _inputs(b, x, initial_state, mask)
    config = layer.config
    sequences = bool(config.get("return_sequences"))
    turned = replace(layer, config=config | {"go_backwards": not config.get("go_backwards")})
    zeroes = sequences and not b.release.is_before_tf_keras
    halves = given[: len(given) // 2], given[len(given) // 2 :]
    (ahead, *states), (back, *more) = (
        b.apply_part(
            inner,
            [Masked(x), list(map(Masked, state)) or None],
            {"training": training, "zero_output_for_mask": zeroes, "mask": mask},
        )
        for inner, state in zip((layer, backward_layer or turned), halves, strict=True)
    )
    time_axis = int(not config.get("time_major"))
    pair = ahead.value, b.reverse(back.value, time_axis) if sequences else back.value
    merges: dict[str | None, Callable[[], Sequence[Value]]] = {
        "concat": lambda: [b.concatenate(pair, -1)],
        "sum": lambda: [b.add(*pair)],
        "ave": lambda: [b.add(*pair) / 2],
        "mul": lambda: [b.mul(*pair)],
        None: lambda: pair,
    }
    mask = (mask or flatten(x_mask)[0]) if sequences and hands_on_masks(b) else None
    return [*(Masked(y, mask) for y in merges[merge_mode]()), *states, *more]


@keras_layer("ConvLSTM{}", ignores=f"{_HOW_IT_RUNS} time_major")
def convolutional_lstm(
    b: Importer,
    x: Any,
    initial_state: Any = None,
    mask: Any = None,
    training: bool = False,
    *,
    filters: int,
    kernel_size: Ints,
    strides: Ints = 1,
    padding: str = "valid",
    data_format: str | None = None,
    dilation_rate: Ints = 1,
    activation: Any = "tanh",
    recurrent_activation: Any = "sigmoid",
    use_bias: bool = True,
    dropout: float = 0.0,
    recurrent_dropout: float = 0.0,
    return_sequences: bool = False,
    return_state: bool = False,
    go_backwards: bool = False,
    stateful: bool = False,
    zero_output_for_mask: bool = False,
) -> list[Masked]:
    refuse_training(training and (dropout or recurrent_dropout))
    x, given, mask = _inputs(b, x, initial_state, mask)
    refuse_unless(not mask, "a ConvLSTM is given a mask")
    layout, (batch, steps, *frame) = Layout(b, data_format), x.shape
    frames = layout.enter(b.reshape(b.move_axis(x, 1, 0), (steps * batch, *frame)))
    window = per_axis(kernel_size, frames)
    kernel, again = (b.weight(*window, rows, 4 * filters) for rows in (frames.shape[-1], filters))
    bias = b.weight(4 * filters) if use_bias else None
    shares = convolve(b, frames, kernel, bias, strides, padding, dilation_rate)

    def step(state: list[Value], elements: list[Value]) -> tuple[list[Value], list[Value]]:
        h, c = state
        sums = b.split(elements[0] + convolve(b, h, again, padding="same"), 4, -1)
        admit, forget, emit = (activate(b, sums[i], recurrent_activation) for i in (0, 1, 3))
        c = forget * c + admit * activate(b, sums[2], activation)
        h = emit * activate(b, c, activation)
        return [h, c], [layout.leave(h)]

    shape = (batch, *shares.shape[1:-1], filters)
    state = _State(b, [shape, shape], list(map(layout.enter, given)), stateful, go_backwards)
    sequence = b.reshape(shares, (steps, batch, *shares.shape[1:]))
    limit = recurrent.unroll_limit(b.options)
    final, (outputs,) = recurrent.scan(
        b, step, state.initial, [sequence], reverse=go_backwards, unroll=limit
    )
    state.keep(final)
    final = list(map(layout.leave, final))
    outputs = b.move_axis(b.reverse(outputs, 0) if go_backwards else outputs, 0, 1)
    return list(map(Masked, [outputs if return_sequences else final[0], *final * return_state]))
