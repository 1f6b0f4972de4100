"""Operators over sequences, segments and sparse positions."""

from __future__ import annotations

from dataclasses import dataclass

from ..dims import Dim, Shape, minimum, same
from ..errors import require
from ..tensor_types import F32, I8, I16, I32, I64, U8, DType, TensorType
from .base import (
    Builtin,
    Scaling,
    Types,
    common_dtype,
    common_shape,
    expect_dtype,
    expect_rank,
    normalize_axis,
)
from .fields import operand, option
from .indexing import Counted, NonMaxSuppressionV4


@dataclass(frozen=True)
class Unique(Counted):
    """The distinct values in order of appearance, and each element's position among them."""

    index_dtype: DType = option("idx_out_type", enum="TensorType", default=I32)

    code = "UNIQUE"
    table = "UniqueOptions"
    scaling = Scaling.SAME
    dtypes = (F32, I32, I64, I16, I8, U8)

    def infer(self, x: TensorType) -> tuple[TensorType, ...]:
        expect_rank(x, 1)
        return x.with_shape((self.count,)), TensorType(self.index_dtype, x.shape)


@dataclass(frozen=True)
class ReverseSequence(Builtin):
    """Reverses the first `lengths[i]` steps of batch item i."""

    sequence_axis: int = option("seq_dim")
    batch_axis: int = option("batch_dim", default=0)

    code = "REVERSE_SEQUENCE"
    table = "ReverseSequenceOptions"
    dtypes = (F32, I32, I64, I16, U8)

    def infer(self, x: TensorType, lengths: TensorType) -> TensorType:
        expect_dtype(lengths, [I32, I64], "the lengths")
        batch_axis = normalize_axis(self.batch_axis, x.rank)
        require(normalize_axis(self.sequence_axis, x.rank) != batch_axis, "the two axes are one")
        common_shape(lengths.shape, (x.shape[batch_axis],), "the lengths and the batch")
        return x


class SegmentSum(Counted):
    """Adds up the rows with equal ids, which ascend."""

    code = "SEGMENT_SUM"
    dtypes = (F32, I32)

    def infer(self, x: TensorType, ids: TensorType) -> TensorType:
        expect_dtype(ids, [I32], "the ids")
        expect_rank(ids, 1, "the ids")
        common_shape(ids.shape, x.shape[:1], "the ids and the rows")
        return x.with_dim(0, self.count)

    def arithmetic(self, inputs: Types, outputs: Types) -> Dim:
        return inputs[0].size


@dataclass(frozen=True)
class UnsortedSegment(Builtin):
    """Combines the rows with equal ids, and drops those whose id is negative."""

    count: Dim = operand(2, "scalar")

    dtypes = (F32, I32)

    def infer(self, x: TensorType, ids: TensorType) -> TensorType:
        expect_dtype(ids, [I32], "the ids")
        common_shape(ids.shape, x.shape[: ids.rank], "the ids and the rows")
        return x.with_shape((self.count, *x.shape[ids.rank :]))

    def arithmetic(self, inputs: Types, outputs: Types) -> Dim:
        return inputs[0].size


class UnsortedSegmentSum(UnsortedSegment):
    code = "UNSORTED_SEGMENT_SUM"


class UnsortedSegmentProd(UnsortedSegment):
    code = "UNSORTED_SEGMENT_PROD"


class UnsortedSegmentMax(UnsortedSegment):
    """An empty segment gives the type's least finite value."""

    code = "UNSORTED_SEGMENT_MAX"


class UnsortedSegmentMin(UnsortedSegment):
    """An empty segment gives the type's greatest finite value."""

    code = "UNSORTED_SEGMENT_MIN"


@dataclass(frozen=True)
class SparseToDense(Builtin):
    shape: Shape = operand(1)

    code = "SPARSE_TO_DENSE"
    table = "SparseToDenseOptions"

    def infer(self, indices: TensorType, values: TensorType, default: TensorType) -> TensorType:
        expect_dtype(indices, [I32, I64], "the indices")
        require(indices.rank <= 2, "the indices must have rank 2 at most")
        count, named = (*indices.shape, 1, 1)[:2]
        same(named, len(self.shape), "the axes that an index names and the result's rank")
        if values.rank:
            common_shape(values.shape, (count,), "the values and the indices")
        return TensorType(common_dtype(values, default), self.shape)

    def version(self, inputs: Types, outputs: Types) -> int:
        return {I64: 2, I8: 3, U8: 3}.get(outputs[0].dtype, 1)


class MatrixDiag(Builtin):
    code = "MATRIX_DIAG"
    dtypes = (F32, I32, I64, I16, I8, U8)

    def infer(self, diagonal: TensorType) -> TensorType:
        require(diagonal.rank > 0, "the diagonal must have an axis")
        return diagonal.with_shape((*diagonal.shape, diagonal.shape[-1]))


class MatrixSetDiag(Builtin):
    code = "MATRIX_SET_DIAG"
    dtypes = (F32, I32, I64, I16, I8, U8)

    def infer(self, x: TensorType, diagonal: TensorType) -> TensorType:
        require(x.rank > 1, "the input must have rank 2 or more")
        common_dtype(x, diagonal)
        common_shape(diagonal.shape, (*x.shape[:-2], minimum(*x.shape[-2:])), "the diagonals")
        return x


class NonMaxSuppressionV5(NonMaxSuppressionV4):
    """Also gives the scores. A positive sigma, the last input, lowers those of overlapped boxes."""

    code = "NON_MAX_SUPPRESSION_V5"

    def infer(
        self, boxes: TensorType, scores: TensorType, *thresholds: TensorType
    ) -> tuple[TensorType, ...]:
        indices, count = super().infer(boxes, scores, *thresholds)
        return indices, TensorType(scores.dtype, indices.shape), count
