"""Operators that keep their state in variable tensors, from one run to the next."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

from ..dims import Dim, same
from ..errors import require
from ..tensor_types import F32, I16, TensorType
from .base import Builtin, Types, expect_rank
from .fields import option
from .weighted import is_hybrid


@dataclass(frozen=True)
class Recurrent(Builtin):
    """`function` is the cell's activation, which may be TANH."""

    function: str = option("fused_activation_function", enum="ActivationFunctionType")
    _: KW_ONLY
    asymmetric_inputs: bool = option("asymmetric_quantize_inputs", default=False)

    state_slots: ClassVar[tuple[int, ...]]  # the inputs that it overwrites
    has_effects = True
    dtypes = (F32,)

    def arithmetic(self, inputs: Types, outputs: Types) -> Dim:
        x, *others = inputs
        weights = (t for slot, t in enumerate(others, 1) if t and slot not in self.state_slots)
        return 2 * (x.size // x.shape[-1]) * sum(tensor.size for tensor in weights)

    def hybrid_version(self, inputs: Types, weights_slot: int) -> int:
        return 2 + self.asymmetric_inputs if is_hybrid([inputs[0], inputs[weights_slot]]) else 1


@dataclass(frozen=True)
class SequenceLstm(Recurrent):
    """Gates are ordered input, forget, cell, output; without the first, it is 1 - forget.

    Inputs: 0 data; 1-4 its weights; 5-8 recurrent weights; 9-11 peepholes (none for the cell
    gate); 12-15 biases; 16-17 projection and its bias; 18-19 hidden and cell state; 20-23 layer
    norm weights. A clip of 0 is none.
    """

    time_major: bool = option("time_major", default=False)
    cell_clip: float = option("cell_clip", default=0.0)
    projection_clip: float = option("proj_clip", default=0.0)
    diagonal: bool = option("diagonal_recurrent_tensors", default=False)
    intermediates: tuple[TensorType, ...] = ()  # they carry the integer kernel's inner scales

    code = "UNIDIRECTIONAL_SEQUENCE_LSTM"
    table = "UnidirectionalSequenceLSTMOptions"
    state_slots = (18, 19)

    def infer(self, *inputs: Any) -> TensorType:
        require(len(inputs) in (20, 24), f"it takes 20 or 24 inputs, not {len(inputs)}")
        for slot in (0, 2, 3, 4, 6, 7, 8, 13, 14, 15, 18, 19):
            require(inputs[slot], f"its input {slot} is missing")
        x, weights = inputs[0], inputs[4]
        expect_rank(x, 3)
        expect_rank(weights, 2, "the weights")
        same(x.shape[2], weights.shape[1], "the input's and the weights' features")
        batch, features = x.shape[self.time_major], (inputs[16] or weights).shape[0]
        same(inputs[18].size, batch * features, "the hidden state and one result")
        same(inputs[19].size, batch * weights.shape[0], "the cell state and one gate")
        return x.with_dim(2, features)

    def version(self, inputs: Types, outputs: Types) -> int:
        return max(self.hybrid_version(inputs, 2), 4 * self.diagonal, 5 * (inputs[0].dtype == I16))


@dataclass(frozen=True)
class SequenceRnn(Recurrent):
    time_major: bool = option("time_major", default=False)

    code = "UNIDIRECTIONAL_SEQUENCE_RNN"
    table = "SequenceRNNOptions"
    state_slots = (4,)

    def infer(
        self,
        x: TensorType,
        weights: TensorType,
        recurrent: TensorType,
        bias: TensorType,
        hidden: TensorType,
    ) -> TensorType:
        expect_rank(x, 3)
        units = bias.size
        same(weights.size, units * x.shape[2], "the weights and units times features")
        same(recurrent.size, units * units, "the recurrent weights and units squared")
        same(hidden.size, units * x.shape[self.time_major], "the state and one result")
        return x.with_dim(2, units)

    def version(self, inputs: Types, outputs: Types) -> int:
        return self.hybrid_version(inputs, 1)


@dataclass(frozen=True)
class Svdf(Recurrent):
    """Filters over features, then over each filter's recent results; `rank` filters per unit."""

    rank: int = option("rank", default=1)

    code = "SVDF"
    table = "SVDFOptions"
    state_slots = (4,)

    def infer(
        self,
        x: TensorType,
        feature_weights: TensorType,
        time_weights: TensorType,
        bias: TensorType | None,
        memory: TensorType,
    ) -> TensorType:
        for matrix in (x, feature_weights, time_weights):
            expect_rank(matrix, 2, "the input and the weights")
        require(self.rank > 0, "the rank must be positive")
        filters = same(feature_weights.shape[0], time_weights.shape[0], "the filter counts")
        same(filters // self.rank * self.rank, filters, "the filters and their whole units")
        same(x.shape[1], feature_weights.shape[1], "the input's and the weights' features")
        same(memory.size, x.shape[0] * time_weights.size, "the state and the filters' memory")
        return x.with_dim(1, filters // self.rank)

    def version(self, inputs: Types, outputs: Types) -> int:
        if is_hybrid(inputs):
            return 4 if self.asymmetric_inputs else 2
        return 3 if inputs[0].quantization else 1
