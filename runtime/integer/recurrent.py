"""Recurrent cells with quantized weights."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ...schema import ops
from ...schema.errors import Unsupported
from ...schema.tensor_types import F32, F64, I16, I32, I64, Array, DType, TensorType
from ..kernels.recurrent import filter_in_time, remember, time_first
from ..kernels.registry import kernel
from . import fixed_point
from .conversions import dequantize, signed
from .dialects import Dialect
from .fixed_point import Multiplier, saturate, shift_right
from .hybrid import quantize_rows
from .rescaling import short_mantissa, twice_rounded
from .site import Grid, Range, Site, quantized
from .tables import Function, logistic_int16, tabulated, tanh_int16

Cell = Callable[..., tuple[Array, ...]]
_GATE_SCALE = 2.0**-12  # of the sums that enter an LSTM gate


def _hybrid(site: Site, matrix_slots: set[int]) -> Cell:
    """The float kernel, with data quantized for each matrix; the other weights are dequantized."""
    op, cell = site.op, kernel.find(type(site.op))
    assert cell

    def product(x: Array, weights: tuple[Array, np.float32]) -> Array:
        steps, step = quantize_rows(x, -1, op.asymmetric_inputs)
        return (steps @ weights[0].T).astype(F32) * (step * weights[1])

    def operand(slot: int, array: Array | None) -> Any:
        if array is None or not (quantization := site.inputs[slot].quantization):
            return array
        if slot in matrix_slots:
            return signed(array).astype(F64), quantization.scale
        return dequantize(signed(array), quantization)

    return lambda *arrays: cell(op, *map(operand, range(len(arrays)), arrays), product=product)


def _sums(x: Array, tensor: TensorType, weights: Array) -> Array:
    return (Grid.of(tensor).centred(x).astype(F64) @ weights.T.astype(F64)).astype(I64)


@quantized(ops.SequenceRnn)
def sequence_rnn(site: Site, dialect: Dialect) -> Cell:
    ops.expect_dtype(site.inputs[0], [F32])
    return _hybrid(site, {1, 2})


@quantized(ops.Svdf)
def svdf(site: Site, dialect: Dialect) -> Cell:
    if site.inputs[0].dtype == F32:
        return _hybrid(site, {1})
    x, features, times, state = (Grid.of(site.inputs[slot]) for slot in (0, 1, 2, 4))
    to_state = Multiplier.of(x.scale * features.scale / state.scale)
    to_result = Multiplier.of(state.scale * times.scale / Grid.of(site.outputs[0]).scale)
    stored_state, result = Range.of(site.inputs[4]), site.result()

    def run(
        data: Array, by_feature: Array, by_time: Array, bias: Any, memory: Array
    ) -> tuple[Array, ...]:
        newest = stored_state.store(to_state(_sums(data, site.inputs[0], by_feature)))
        memory = remember(memory, newest)
        return result.store(
            to_result(filter_in_time(site.op, state.centred(memory), by_time, bias))
        ), memory

    return run


def _squashers(dialect: Dialect, cell_bits: int) -> list[Function]:
    """Logistic and tanh of a gate's sums, and tanh of the cell state: all to steps of 2^-15."""
    if dialect.composed_lstm:
        functions = [
            lambda x: logistic_int16(3 * x),
            lambda x: tanh_int16(3 * x),
            lambda x: tanh_int16((3 * x << cell_bits) + 4 >> 3),
        ]
    else:
        functions = [
            lambda x: fixed_point.logistic(x, 3, 16),
            lambda x: fixed_point.tanh(x, 3, 16),
            lambda x: fixed_point.tanh(x, cell_bits, 16),
        ]
    return [tabulated(function, I16) for function in functions]


@quantized(ops.SequenceLstm)
def sequence_lstm(site: Site, dialect: Dialect) -> Cell:
    op, types = site.op, site.inputs
    if types[0].dtype == F32:
        return _hybrid(site, {1, 2, 3, 4, 16, *(() if op.diagonal else (5, 6, 7, 8))})
    if any(types[9:12]) or types[16] or any(types[20:]) or types[19].dtype != I16 or op.diagonal:
        raise Unsupported(
            "an integer LSTM with peepholes, a projection or layer norm has no kernel"
        )
    cell_scale, result = Grid.of(types[19]).scale, Range.of(types[18])
    cell_bits = 15 + round(math.log2(cell_scale))
    logistic, tanh, cell_tanh = _squashers(dialect, cell_bits)
    limit = int(min(np.float32(op.cell_clip) / cell_scale, 32767)) if op.cell_clip > 0 else 32768
    hidden_grid = Grid.of(types[18] if dialect.composed_lstm else site.intermediates[4])
    factor = 2**-30 / float(hidden_grid.scale)
    to_hidden = Multiplier.of(factor if dialect.composed_lstm else np.float32(factor))
    result = result._replace(zero=hidden_grid.zero)
    rescale = short_mantissa if types[13].dtype == I64 else twice_rounded

    def to_gate(slot: int, data_slot: int, dtype: DType, bias: Array | None = None) -> Function:
        factor = dialect.ratio(
            Grid.of(types[slot]).scale, Grid.of(types[data_slot]).scale, _GATE_SCALE
        )
        return rescale(factor, Range.of(TensorType(dtype, ())), bias)

    def run(*inputs: Any) -> tuple[Array, ...]:
        x = time_first(op, inputs[0])
        hidden, cell = (state.reshape(x.shape[1], -1) for state in inputs[18:20])
        gates = [slot for slot in range(1, 5) if types[slot]]
        from_inputs = {
            slot: to_gate(slot, 0, I16, inputs[slot + 11])(_sums(x, types[0], inputs[slot]))
            for slot in gates
        }
        width = I16 if dialect.composed_lstm else I32
        feedback = {slot: to_gate(slot + 4, 18, width) for slot in gates}

        def gate(slot: int, step: int) -> Array:
            fed_back = feedback[slot](_sums(hidden, types[18], inputs[slot + 4])).astype(I64)
            total = saturate(from_inputs[slot][step] + fed_back, 16).astype(I16)
            return tanh(total) if slot == 3 else logistic(total)

        def scaled(product: Array, shift: int) -> Array:
            if dialect.composed_lstm:
                return saturate(Multiplier.of(2.0**-shift)(product), 16)
            return shift_right(product, shift)

        steps = np.empty((len(x), *hidden.shape), result.dtype)
        for step in range(len(x)):
            forget = gate(2, step)
            admitted = (gate(1, step) if types[1] else 32767 - forget) * gate(3, step)
            total = scaled(forget * cell, 15) + scaled(admitted, 15 + cell_bits)
            cell = saturate(total.clip(-limit, limit), 16).astype(I16)
            steps[step] = hidden = result.store(to_hidden(gate(4, step) * cell_tanh(cell)))
        return time_first(op, steps), hidden, cell

    return run
