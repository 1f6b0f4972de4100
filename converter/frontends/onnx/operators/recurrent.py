"""LSTM, GRU and RNN. Every operand has a first axis for the direction."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from .....schema.errors import Unsupported, require
from ....ir.composites import recurrent
from ....ir.composites.recurrent import Cell, Function
from ....ir.graph import Value
from ...calling import check_attributes
from ..registry import importer_for, onnx_op

if TYPE_CHECKING:
    from ..importer import Importer

_BACKWARD = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
# Activations are operators too. These take the next of activation_alpha, and of activation_beta.
_PARAMETERS = {
    "Relu": 0, "Tanh": 0, "Sigmoid": 0, "Softsign": 0, "Softplus": 0, "LeakyRelu": 1,
    "ThresholdedRelu": 1, "Elu": 1, "HardSigmoid": 2, "Affine": 2, "ScaledTanh": 2,
}  # fmt: skip
_NOT_OPERATORS: dict[str, Callable[..., Value]] = {
    "Affine": lambda b, x, alpha=1.0, beta=0.0: x * alpha + beta,
    "ScaledTanh": lambda b, x, alpha=1.0, beta=1.0: b.tanh(x * beta) * alpha,
}


@dataclass(kw_only=True)
class _Layer:
    """The attributes that the three share."""

    activations: Sequence[str] = ()
    activation_alpha: Sequence[float] = ()
    activation_beta: Sequence[float] = ()
    clip: float | None = None
    direction: str = "forward"
    hidden_size: int = 0
    layout: int = 0

    @staticmethod
    def of(attributes: dict[str, Any]) -> _Layer:
        check_attributes(_Layer, attributes)
        layer = _Layer(**attributes)
        require(layer.direction in _BACKWARD, f"direction={layer.direction!r} is not defined")
        return layer

    def functions(self, b: Importer, defaults: Sequence[str], direction: int) -> list[Function]:
        supplies = {"alpha": list(self.activation_alpha), "beta": list(self.activation_beta)}
        spelled, found = {name.lower(): name for name in _PARAMETERS}, []
        for given in self.activations or [*defaults, *defaults]:
            require(name := spelled.get(given.lower(), ""), f"{given!r} is not an activation")
            taken = list(supplies.items())[: _PARAMETERS[name]]
            settings = {key: values.pop(0) for key, values in taken if values}
            function = _NOT_OPERATORS.get(name) or importer_for("", name, 22)
            assert function
            found.append(partial(function, b, **settings))
        return found[direction * len(defaults) :][: len(defaults)]

    def clipped(self, b: Importer, function: Function) -> Function:
        clip = self.clip
        return function if clip is None else lambda x: function(b.clip(x, -clip, clip))

    def run(
        self,
        b: Importer,
        cell_for: Callable[[int], Cell],
        x: Value,
        units: Any,
        lengths: Value | None,
        initial: Sequence[Value | None],
    ) -> list[Value]:
        time = self.layout
        known = lengths and lengths.array
        if known is not None and isinstance(x.shape[time], int) and (known == x.shape[time]).all():
            lengths = None
        mask = lengths and b.move_axis(recurrent.length_mask(b, lengths, x.shape[time]), 0, time)
        outputs, states = [], []
        for direction, backward in enumerate(_BACKWARD[self.direction]):
            start = [
                b.move_axis(part, time, 0)[direction] if part else b.broadcast_to(0.0, (units,))
                for part in initial
            ]
            y, state = recurrent.run_cell(
                b, cell_for(direction), x, start, time_axis=time, reverse=backward, mask=mask,
                unroll=recurrent.unroll_limit(b.options),
            )  # fmt: skip
            if lengths:  # a row of no steps ends with zeros
                state = [b.select(b.expand_dims(lengths, 1) > 0, part, 0) for part in state]
            outputs.append(y)
            states.append(state)
        last = [b.stack(parts, time) for parts in zip(*states, strict=True)]
        return [b.stack(outputs, 1 + time), *last]


def _summed(b: Importer, bias: Value | None, direction: int) -> Value | None:
    return bias and b.sum(b.reshape(bias[direction], (2, -1)), 0)


@onnx_op("RNN")
def rnn(
    b: Importer,
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    hidden: Value | None = None,
    **attributes: Any,
) -> list[Value]:
    layer = _Layer.of(attributes)

    def cell(d: int) -> Cell:
        function = layer.clipped(b, *layer.functions(b, ["Tanh"], d))
        return recurrent.rnn_cell(b, w[d], r[d], _summed(b, bias, d), activation=function)

    return layer.run(b, cell, x, r.shape[2], lengths, [hidden])


@onnx_op("GRU")
def gru(
    b: Importer,
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    hidden: Value | None = None,
    *,
    linear_before_reset: int = 0,
    **attributes: Any,
) -> list[Value]:
    layer = _Layer.of(attributes)

    def cell(d: int) -> Cell:
        gate, tanh = (layer.clipped(b, f) for f in layer.functions(b, ["Sigmoid", "Tanh"], d))
        biases = b.split(bias[d], 2) if bias else []
        after = bool(linear_before_reset)
        return recurrent.gru_cell(
            b, w[d], r[d], *biases, reset_after=after, gate=gate, activation=tanh
        )

    return layer.run(b, cell, x, r.shape[2], lengths, [hidden])


@onnx_op("LSTM")
def lstm(
    b: Importer,
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    hidden: Value | None = None,
    memory: Value | None = None,
    peepholes: Value | None = None,
    *,
    input_forget: int = 0,
    **attributes: Any,
) -> list[Value]:
    layer, defaults = _Layer.of(attributes), ["Sigmoid", "Tanh", "Tanh"]

    def weights(d: int) -> list[Any]:
        """ONNX's gates are input, output, forget, candidate."""
        parts = (rows and b.split(rows, 4) for rows in (w[d], r[d], _summed(b, bias, d)))
        return [gates and b.concatenate([gates[i] for i in (0, 2, 3, 1)]) for gates in parts]

    def cell(d: int) -> Cell:
        gate, tanh, last = layer.functions(b, defaults, d)
        holes = peepholes and b.split(peepholes[d], 3)
        return recurrent.lstm_cell(
            b, *weights(d), gate=layer.clipped(b, gate), activation=layer.clipped(b, tanh),
            output_activation=last, peepholes=holes and [holes[i] for i in (0, 2, 1)],
            coupled=bool(input_forget),
        )  # fmt: skip

    if b.options.rnn != "fused":
        return layer.run(b, cell, x, r.shape[2], lengths, [hidden, memory])
    starts_at_zero = all(
        not s or (s.constant and not s.constant.array.any()) for s in (hidden, memory)
    )
    is_plain = list(layer.activations[:3]) in ([], defaults) and layer.direction == "forward"
    if not (starts_at_zero and is_plain) or any(
        (lengths, peepholes, input_forget, layer.clip, b.is_used(2))
    ):
        raise Unsupported(
            "the fused LSTM runs forward from zeros at a fixed batch size, with default settings,"
            " and does not show its cell state",
            hint="pin the batch size with --dim or --shape, or leave out --rnn fused",
        )
    b.notes[recurrent.FUSED_LSTM_NOTE] = None
    y = recurrent.fused_lstm(b, x, *weights(0), time_axis=layer.layout)
    return [b.expand_dims(y, 1 + layer.layout), y[:, -1:] if layer.layout else y[-1:]]
