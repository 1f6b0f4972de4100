"""Operators that combine the elements along axes."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from ..dims import Dim, at_most
from ..errors import require
from ..tensor_types import BOOL, F16, F32, I8, I16, I32, I64, U8, DType, Perm, TensorType
from .base import Builtin, Scaling, Types, normalize_axis
from .fields import operand, option

if TYPE_CHECKING:
    from typing_extensions import Self


@dataclass(frozen=True)
class Reduce(Builtin):
    axes: tuple[int, ...] = operand(1, axis=True)  # ascending
    keep_dims: bool = option("keep_dims", default=False)

    table = "ReducerOptions"
    dtypes = (F32, I32, I64)
    versions = {I8: 2, I16: 3}

    def infer(self, x: TensorType) -> TensorType:
        axes = {normalize_axis(axis, x.rank) for axis in self.axes}
        sizes = enumerate(x.shape)
        if self.keep_dims:
            return x.with_shape(tuple(1 if axis in axes else size for axis, size in sizes))
        return x.with_shape(tuple(size for axis, size in sizes if axis not in axes))

    def permuted(self, perm: Perm) -> Self | None:
        axes = tuple(sorted(map(perm.index, self.axes)))
        return replace(self, axes=axes) if self.keep_dims else None

    def arithmetic(self, inputs: Types, outputs: Types) -> Dim:
        return inputs[0].size


class Mean(Reduce):
    code = "MEAN"
    scaling = Scaling.FREE


class Sum(Reduce):
    code = "SUM"
    scaling = Scaling.FREE
    versions = {I8: 2}


class ReduceProd(Reduce):
    code = "REDUCE_PROD"
    versions = {I8: 2, I16: 2}


class ReduceMax(Reduce):
    code = "REDUCE_MAX"
    scaling = Scaling.SAME


class ReduceMin(Reduce):
    code = "REDUCE_MIN"
    scaling = Scaling.SAME


class ReduceAny(Reduce):
    code = "REDUCE_ANY"
    dtypes = (BOOL,)


class ReduceAll(Reduce):
    code = "REDUCE_ALL"
    dtypes = (BOOL,)


@dataclass(frozen=True)
class ArgExtremum(Builtin):
    """The first index of the extreme value. The axis is dropped."""

    axis: int = operand(1, "scalar", axis=True)
    dtype: DType = option("output_type", enum="TensorType", default=I64)

    scaling = Scaling.FREE
    dtypes = (F32, I32, I8, U8, BOOL)
    versions = {I8: 2, BOOL: 3}

    def infer(self, x: TensorType) -> TensorType:
        axis = normalize_axis(self.axis, x.rank)
        require(self.dtype in (I32, I64), "indices must be int32 or int64")
        return TensorType(self.dtype, x.shape[:axis] + x.shape[axis + 1 :])

    def arithmetic(self, inputs: Types, outputs: Types) -> Dim:
        return inputs[0].size


class ArgMax(ArgExtremum):
    code = "ARG_MAX"
    table = "ArgMaxOptions"


class ArgMin(ArgExtremum):
    code = "ARG_MIN"
    table = "ArgMinOptions"


@dataclass(frozen=True)
class Cumsum(Builtin):
    axis: int = operand(1, "scalar", axis=True)
    exclusive: bool = option("exclusive", default=False)
    reverse: bool = option("reverse", default=False)

    code = "CUMSUM"
    table = "CumsumOptions"
    dtypes = (F32, I32, I64)

    def infer(self, x: TensorType) -> TensorType:
        normalize_axis(self.axis, x.rank)
        return x

    def permuted(self, perm: Perm) -> Self:
        return replace(self, axis=perm.index(self.axis))

    def arithmetic(self, inputs: Types, outputs: Types) -> Dim:
        return inputs[0].size


class AlongLastAxis(Builtin):
    """Treats each row of the last axis by itself."""

    scaling = Scaling.FREE
    dtypes = (F32,)

    def infer(self, x: TensorType) -> TensorType | tuple[TensorType, ...]:
        require(x.rank > 0, "the input must have an axis")
        return x

    def permuted(self, perm: Perm) -> Self | None:
        return self if perm[-1] == len(perm) - 1 else None

    def arithmetic(self, inputs: Types, outputs: Types) -> Dim:
        return 3 * inputs[0].size


@dataclass(frozen=True)
class Softmax(AlongLastAxis):
    beta: float = option("beta", default=1.0)

    code = "SOFTMAX"
    table = "SoftmaxOptions"
    fixed_output = {I8: (1 / 256, -128), U8: (1 / 256, 0), I16: (1 / 32768, 0)}
    versions = {I8: 2, I16: 3, F16: 4}


class LogSoftmax(AlongLastAxis):
    code = "LOG_SOFTMAX"
    fixed_output = {I8: (1 / 16, 127), U8: (1 / 16, 255)}
    versions = {I8: 2}


class L2Normalization(AlongLastAxis):
    """x / max(norm, 1e-6)."""

    code = "L2_NORMALIZATION"
    table = "L2NormOptions"
    fixed_output = {I8: (1 / 128, 0), U8: (1 / 128, 128)}
    versions = {I8: 2}


@dataclass(frozen=True)
class LocalResponseNormalization(AlongLastAxis):
    """x / (bias + alpha * sum of squares within `radius` channels) ** beta, at rank 4."""

    radius: int = option("radius")
    bias: float = option("bias")
    alpha: float = option("alpha")
    beta: float = option("beta")

    code = "LOCAL_RESPONSE_NORMALIZATION"
    table = "LocalResponseNormalizationOptions"
    scaling = Scaling.FLOAT_ONLY


@dataclass(frozen=True)
class TopKV2(AlongLastAxis):
    """The k largest values, descending, and their indices; of equals, the first comes first."""

    k: Dim = operand(1, "scalar")

    code = "TOPK_V2"
    scaling = Scaling.SAME
    dtypes = (F32, I32, I64, I16, I8, U8)
    versions = {I8: 2, I16: 3}

    def infer(self, x: TensorType) -> tuple[TensorType, ...]:
        require(x.rank > 0 and at_most(self.k, x.shape[-1]), "k exceeds the last axis")
        values = x.with_dim(x.rank - 1, self.k)
        return values, TensorType(I32, values.shape)
