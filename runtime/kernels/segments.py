"""Kernels over sequences, segments and sparse positions."""

from __future__ import annotations

import numpy as np

from ...schema import ops
from ...schema.tensor_types import Array
from .indexing import check_indices
from .reductions import limits
from .registry import KernelError, kernel


@kernel(ops.Unique)
def unique(op: ops.Unique, x: Array) -> tuple[Array, Array]:
    values, first, positions = np.unique(x, return_index=True, return_inverse=True)
    order = first.argsort()
    return values[order], order.argsort()[positions].astype(op.index_dtype)


@kernel(ops.ReverseSequence)
def reverse_sequence(op: ops.ReverseSequence, x: Array, lengths: Array) -> Array:
    axes = op.batch_axis, op.sequence_axis
    x = np.moveaxis(x, axes, (0, 1))
    steps, ends = np.arange(x.shape[1]), check_indices(lengths, x.shape[1] + 1)[:, None]
    sources = np.where(steps < ends, ends - 1 - steps, steps)
    return np.moveaxis(x[np.arange(len(x))[:, None], sources], (0, 1), axes)


@kernel(ops.SegmentSum)
def segment_sum(op: ops.SegmentSum, x: Array, ids: Array) -> Array:
    if not np.isin(np.diff(ids, prepend=0), (0, 1)).all():
        raise KernelError("segment ids must count up from 0, without gaps")
    return unsorted_segment(ops.UnsortedSegmentSum(int(ids.max(initial=-1)) + 1), x, ids)


@kernel(ops.UnsortedSegment)
def unsorted_segment(op: ops.UnsortedSegment, x: Array, ids: Array) -> Array:
    ufunc, initial = {
        ops.UnsortedSegmentSum: (np.add, 0),
        ops.UnsortedSegmentProd: (np.multiply, 1),
        ops.UnsortedSegmentMax: (np.maximum, limits(x)[0]),
        ops.UnsortedSegmentMin: (np.minimum, limits(x)[1]),
    }[type(op)]
    result = np.full((int(op.count), *x.shape[ids.ndim :]), initial, x.dtype)
    ufunc.at(result, check_indices(ids[ids >= 0], len(result)), x[ids >= 0])
    return result


@kernel(ops.SparseToDense)
def sparse_to_dense(op: ops.SparseToDense, indices: Array, values: Array, default: Array) -> Array:
    result = np.full(op.shape, default.reshape(()))
    columns = indices.reshape(-1, result.ndim).T
    result[tuple(map(check_indices, columns, result.shape))] = values
    return result


@kernel(ops.MatrixDiag)
def matrix_diag(op: ops.MatrixDiag, diagonal: Array) -> Array:
    zeros = np.zeros((*diagonal.shape, diagonal.shape[-1]), diagonal.dtype)
    return matrix_set_diag(op, zeros, diagonal)


@kernel(ops.MatrixSetDiag)
def matrix_set_diag(op: ops.Op, x: Array, diagonal: Array) -> Array:
    result, at = x.copy(), np.arange(diagonal.shape[-1])
    result[..., at, at] = diagonal
    return result
