"""Recurrent cells. Each returns its result, and then the new values of its state."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from ...schema import ops
from ...schema.errors import Unsupported
from ...schema.tensor_types import Array
from .registry import clamp, kernel
from .unary import logistic

Product: TypeAlias = Callable[[Array, Any], Array]  # of rows [..., in] and weights [out, in]


def _float_product(x: Array, weights: Array) -> Array:
    return x @ weights.T


def _activate(op: ops.Recurrent, x: Array) -> Array:
    if op.function == "TANH":
        return np.tanh(x)
    if op.function not in ops.ACTIVATIONS:
        raise Unsupported(f"flatlite cannot compute the activation {op.function}")
    return clamp(x, *ops.ACTIVATIONS[op.function])


def _clipped(x: Array, limit: float) -> Array:
    return clamp(x, -limit, limit) if limit > 0 else x


def time_first(op: ops.SequenceLstm | ops.SequenceRnn, x: Array) -> Array:
    """Swaps the axes if the batch comes first, so it also undoes itself."""
    return x if op.time_major else x.swapaxes(0, 1)


@kernel(ops.SequenceLstm)
def sequence_lstm(
    op: ops.SequenceLstm, *inputs: Any, product: Product = _float_product
) -> tuple[Array, ...]:
    x = time_first(op, inputs[0])
    recurrent, biases, norms = inputs[5:9], inputs[12:16], inputs[20:] or [None] * 4
    peepholes = inputs[9], inputs[10], None, inputs[11]
    hidden, cell = (state.reshape(x.shape[1], -1) for state in inputs[18:20])
    from_inputs: list[Any] = [None if w is None else product(x, w) for w in inputs[1:5]]

    def gate(index: int, step: int) -> Array:
        fed_back = hidden * recurrent[index] if op.diagonal else product(hidden, recurrent[index])
        total = from_inputs[index][step] + fed_back
        if peepholes[index] is not None:
            total += cell * peepholes[index]
        if norms[index] is not None:
            total -= total.mean(-1, keepdims=True)
            total *= norms[index] / np.sqrt((total * total).mean(-1, keepdims=True) + 1e-8)
        total += biases[index]
        return _activate(op, total) if index == 2 else logistic(op, total)

    result = np.empty((len(x), *hidden.shape), x.dtype)
    for step in range(len(x)):
        forget = gate(1, step)
        admit = 1 - forget if inputs[1] is None else gate(0, step)
        cell = _clipped(forget * cell + admit * gate(2, step), op.cell_clip)
        hidden = gate(3, step) * _activate(op, cell)
        if inputs[16] is not None:
            hidden = product(hidden, inputs[16]) + (0 if inputs[17] is None else inputs[17])
            hidden = _clipped(hidden, op.projection_clip)
        result[step] = hidden
    return time_first(op, result), hidden, cell


@kernel(ops.SequenceRnn)
def sequence_rnn(
    op: ops.SequenceRnn, *inputs: Any, product: Product = _float_product
) -> tuple[Array, ...]:
    x, weights, recurrent, bias, hidden = inputs
    result = product(time_first(op, x), weights) + bias
    hidden = hidden.reshape(result.shape[1:])
    for step in result:
        step[...] = hidden = _activate(op, step + product(hidden, recurrent))
    return time_first(op, result), hidden


def remember(memory: Array, newest: Array) -> Array:
    """[batch, filters, time], with the oldest values dropped."""
    return np.concatenate([memory.reshape(*newest.shape, -1)[..., 1:], newest[..., None]], -1)


def filter_in_time(op: ops.Svdf, memory: Array, weights: Array, bias: Array | None) -> Array:
    units = (memory * weights).reshape(len(memory), len(weights) // op.rank, -1).sum(-1)
    return units if bias is None else units + bias


@kernel(ops.Svdf)
def svdf(op: ops.Svdf, *inputs: Any, product: Product = _float_product) -> tuple[Array, ...]:
    x, feature_weights, time_weights, bias, memory = inputs
    memory = remember(memory, product(x, feature_weights))
    return _activate(op, filter_in_time(op, memory, time_weights, bias)), memory
