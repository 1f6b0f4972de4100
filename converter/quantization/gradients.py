"""Carries a gradient back through a float graph, given the values of one run."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from ...runtime.kernels import KernelError, evaluate, has_kernel
from ...runtime.kernels.registry import Registry, activation_interval
from ...runtime.kernels.windows import types_of, windows
from ...schema import ops
from ...schema.dims import is_static
from ...schema.ops.fields import encode_parameters
from ...schema.tensor_types import F32, Array, inverse

# (op, inputs, result, its gradient, position) -> the gradient of that input, or None if unknown
Rule: TypeAlias = Callable[[Any, Sequence[Any], Array, Array, int], Array | None]

_rule = Registry()


def before_activation(op: ops.Op, y: Array, gradient: Array) -> Array:
    if interval := activation_interval(op):
        passed = y > interval[0] if interval[1] == np.inf else (y > interval[0]) & (y < interval[1])
        return gradient * passed
    return gradient


def input_gradient(
    op: ops.Op, inputs: Sequence[Any], results: Mapping[int, tuple[Array, Array]], slot: int
) -> Array:
    """`results` holds a value and its gradient, before any fused activation, by position."""
    x = inputs[slot]
    known = all(is_static(parameter.values) for parameter in encode_parameters(op).values())
    gradient = None
    if (rule := _rule.find(type(op))) and list(results) == [0]:
        gradient = rule(op, inputs, *results[0], slot)
    if gradient is None and known and has_kernel(op) and all(a is not None for a in inputs):
        if op.elementwise and 0 in results:
            gradient = _by_differences(op, inputs, results[0][1], slot)
        elif isinstance(op, ops.Movement | ops.Gather | ops.GatherNd | ops.BlockMove):
            gradient = _by_positions(op, inputs, results, slot)
    if gradient is None:
        return _keeping_relative_error(x, results)
    return _summed_to(gradient, x.shape)


def _summed_to(gradient: Array, shape: tuple[int, ...]) -> Array:
    """Undoes broadcasting."""
    padded = (1,) * (gradient.ndim - len(shape)) + shape
    axes = tuple(axis for axis, size in enumerate(padded) if size == 1 != gradient.shape[axis])
    summed = gradient.sum(axis=axes, keepdims=True) if axes else gradient
    return np.broadcast_to(summed, padded).reshape(shape)


def _by_differences(op: ops.Op, inputs: Sequence[Array], gradient: Array, slot: int) -> Array:
    x = inputs[slot]
    step = np.abs(x) * np.float32(1e-2) + np.float32(1e-6)
    plain = replace(op, activation="NONE") if isinstance(op, ops.Activated) else op
    above, below = (
        evaluate(plain, *inputs[:slot], x + s, *inputs[slot + 1 :])[0] for s in (step, -step)
    )
    slope = (above - below) / (2 * step)
    return gradient * np.where(np.isfinite(slope), slope, 0)


def _by_positions(
    op: ops.Op, inputs: Sequence[Array], results: Mapping[int, tuple[Array, Array]], slot: int
) -> Array | None:
    """Moving each element's position shows where the element went. Position 0 is for padding."""
    x = inputs[slot]
    operands = [np.zeros(a.shape, np.intp) if a.dtype == F32 else a for a in inputs]
    operands[slot] = np.arange(1, x.size + 1).reshape(x.shape)
    try:
        moved = evaluate(op, *operands)
    except KernelError:
        return None
    total = np.zeros(x.size + 1)
    for index, (_, gradient) in results.items():
        total += np.bincount(moved[index].ravel(), gradient.ravel(), x.size + 1)
    return total[1:].astype(F32).reshape(x.shape)


def _keeping_relative_error(x: Array, results: Mapping[int, tuple[Array, Array]]) -> Array:
    """For loops and rare ops: noise under which a relative error costs what it does after them."""
    cost = sum(_power(y) * _power(gradient) * y.size for y, gradient in results.values())
    size = np.sqrt(cost / max(_power(x) * x.size, 1e-30))
    return np.random.default_rng(x.size).standard_normal(x.shape, F32) * np.float32(size)


def _power(x: Array) -> float:
    return float(np.square(np.nan_to_num(x, posinf=0, neginf=0), dtype=np.float64).sum()) / max(
        x.size, 1
    )


@_rule(ops.Additive)
def _sum(op: Any, inputs: Sequence[Array], y: Array, gradient: Array, slot: int) -> Array:
    return -gradient if slot and isinstance(op, ops.Sub) else gradient


@_rule(ops.Mul)
def _product(op: Any, inputs: Sequence[Array], y: Array, gradient: Array, slot: int) -> Array:
    return gradient * inputs[1 - slot]


@_rule(ops.Logistic)
def _logistic(op: Any, inputs: Sequence[Array], y: Array, gradient: Array, slot: int) -> Array:
    return gradient * y * (1 - y)


@_rule(ops.Square)
def _square(op: Any, inputs: Sequence[Array], y: Array, gradient: Array, slot: int) -> Array:
    return gradient * 2 * inputs[0]


@_rule(ops.Gelu)
def _gelu(op: Any, inputs: Sequence[Array], y: Array, gradient: Array, slot: int) -> Array:
    """That of x * sigmoid(1.702 x), which is close, and far cheaper than erf."""
    scaled = inputs[0] * np.float32(0.851)
    tanh = np.tanh(scaled)
    return gradient * (1 + tanh + scaled * (1 - tanh * tanh)) / 2


@_rule(ops.Softmax)
def _softmax(op: Any, inputs: Sequence[Array], y: Array, gradient: Array, slot: int) -> Array:
    return np.float32(op.beta) * y * (gradient - (gradient * y).sum(axis=-1, keepdims=True))


@_rule(ops.LogSoftmax)
def _log_softmax(op: Any, inputs: Sequence[Array], y: Array, gradient: Array, slot: int) -> Array:
    return gradient - np.exp(y) * gradient.sum(axis=-1, keepdims=True)


@_rule(ops.Reshape)
def _reshape(op: Any, inputs: Sequence[Array], y: Array, gradient: Array, slot: int) -> Array:
    return gradient.reshape(inputs[0].shape)


@_rule(ops.Transpose)
def _transpose(op: Any, inputs: Sequence[Array], y: Array, gradient: Array, slot: int) -> Array:
    return gradient.transpose(inverse(op.perm))


@_rule(ops.Pad, ops.PadV2)
def _pad(op: Any, inputs: Sequence[Array], y: Array, gradient: Array, slot: int) -> Array | None:
    starts = [before for before, _ in op.pads]
    if slot or not is_static(starts):
        return None
    return gradient[tuple(slice(at, at + n) for at, n in zip(starts, inputs[0].shape, strict=True))]


@_rule(ops.Mean, ops.Sum, ops.ReduceMax, ops.ReduceMin)
def _reduce(op: Any, inputs: Sequence[Array], y: Array, gradient: Array, slot: int) -> Array:
    (x,) = inputs
    kept = [1 if axis in op.axes else size for axis, size in enumerate(x.shape)]
    gradient = gradient.reshape(kept)
    if isinstance(op, ops.ReduceMax | ops.ReduceMin):
        return gradient * (x == y.reshape(kept))
    return gradient * np.float32(y.size / max(x.size, 1) if isinstance(op, ops.Mean) else 1)


@_rule(ops.Resize)
def _resize(op: Any, inputs: Sequence[Array], y: Array, gradient: Array, slot: int) -> Array | None:
    """That of taking the nearest cell."""
    return _by_positions(ops.ResizeNearestNeighbor(y.shape[1:3]), inputs, {0: (y, gradient)}, 0)


@_rule(ops.FullyConnected)
def _dense(op: Any, inputs: Sequence[Array], y: Array, gradient: Array, slot: int) -> Array | None:
    x, weights = inputs[:2]
    return None if slot else (gradient.reshape(-1, len(weights)) @ weights).reshape(x.shape)


@_rule(ops.BatchMatMul)
def _matmul(op: Any, inputs: Sequence[Array], y: Array, gradient: Array, slot: int) -> Array:
    a, b = inputs
    if slot:
        result = (a if op.adj_x else a.swapaxes(-1, -2)) @ gradient
    else:
        result = gradient @ (b if op.adj_y else b.swapaxes(-1, -2))
    return result.swapaxes(-1, -2) if (op.adj_x, op.adj_y)[slot] else result


def _cells(op: Any, inputs: Sequence[Array], sizes: Sequence[int]) -> tuple[Array, Iterator[Any]]:
    """A zero gradient for the input, and for each cell of the window a view of where it falls."""
    x, pads = inputs[0], op.pads(types_of(*inputs[:2]))
    whole = np.pad(np.zeros_like(x), [(0, 0), *pads, (0, 0)])
    views = windows(whole, ((0, 0), (0, 0)), sizes, op.stride, getattr(op, "dilation", (1, 1)))
    cells = (((i, j), views[:, :, :, i, j]) for i, j in itertools.product(*map(range, sizes)))
    (top, _), (left, _) = pads
    return whole[:, top : top + x.shape[1], left : left + x.shape[2]], cells


@_rule(ops.Conv2D, ops.DepthwiseConv2D)
def _conv(op: Any, inputs: Sequence[Array], y: Array, gradient: Array, slot: int) -> Array | None:
    if slot:
        return None
    x, weights = inputs[:2]
    is_depthwise = isinstance(op, ops.DepthwiseConv2D)
    groups = x.shape[3] // (1 if is_depthwise else weights.shape[3])
    rows = gradient.reshape(-1, groups, y.shape[3] // groups).swapaxes(0, 1)
    result, cells = _cells(op, inputs, weights.shape[1:3])
    for (i, j), view in cells:
        if is_depthwise:
            part = gradient * weights[0, i, j]
            view += part if part.shape == view.shape else part.reshape(*view.shape, -1).sum(axis=-1)
        else:
            part = rows @ weights[:, i, j].reshape(groups, -1, weights.shape[3])
            view += part.swapaxes(0, 1).reshape(view.shape)
    return result


@_rule(ops.TransposeConv)
def _transpose_conv(
    op: Any, inputs: Sequence[Array], y: Array, gradient: Array, slot: int
) -> Array | None:
    x, weights = inputs[:2]
    forward = ops.Conv2D(stride=op.stride, padding=op.padding)
    result = None if slot else evaluate(forward, gradient, weights.swapaxes(0, 3))[0]
    return result if result is not None and result.shape == x.shape else None


@_rule(ops.MaxPool2D, ops.AveragePool2D)
def _pool(op: Any, inputs: Sequence[Array], y: Array, gradient: Array, slot: int) -> Array:
    result, cells = _cells(op, inputs, op.filter)
    values = windows(inputs[0], op.pads(types_of(*inputs)), op.filter, op.stride, (1, 1), -np.inf)
    is_max, share = isinstance(op, ops.MaxPool2D), np.float32(1 / np.prod(op.filter))
    for (i, j), view in cells:
        view += gradient * ((values[:, :, :, i, j] == y) if is_max else share)
    return result
