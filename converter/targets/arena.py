"""The memory that TFLite Micro needs for a model, and a tighter plan than its own.

The sizes of its records are those of the reference kernels on a 64-bit host. A 32-bit board's are
smaller; a vendor's kernels may add scratch.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from ...schema import ops
from ...schema.model import Model, Subgraph
from ...schema.tensor_types import F32, I16
from .lifetimes import Lifetime, lifetimes
from .usage import Usage, usages

PLAN_METADATA = "OfflineMemoryAllocation"

_ALIGNMENT = 16
_ALLOCATOR_BYTES = 512
_SUBGRAPH_BYTES, _TENSOR_BYTES, _NODE_BYTES = 16, 24, 64
_INTERFACE_BYTES, _INTERFACE_SCALE_BYTES = 72, 32
_PLANNING_BYTES = 80  # per tensor, only while the model is being set up
# Options and prepared constants of one operator; the first family that matches counts.
_KERNEL_BYTES: Mapping[type[ops.Op], int] = {
    ops.Convolution: 109,
    ops.Elu: 288,
    ops.Pool2D: 80,
    ops.Softmax: 96,
    ops.Additive | ops.Mul | ops.Reduce: 88,
    ops.Concatenation | ops.Padding: 96,
    ops.Reshape | ops.Transpose | ops.Slice: 40,
    ops.Recurrent: 1024,
    ops.Unary | ops.Conversion: 64,
    ops.FullyConnected: 112,
    ops.Op: 160,
}  # pyright: ignore[reportAssignmentType]


def arena_bytes(model: Model) -> int:
    main, *called = model.subgraphs
    buffers = _buffers(main)
    head = _top(buffers, _placed(buffers, _micro_order(buffers), _planned_offsets(model)))
    head += sum(life.size for subgraph in called for life in _buffers(subgraph).values())
    planning = 512 + _PLANNING_BYTES * sum(len(subgraph.tensors) for subgraph in model.subgraphs)
    interface = (main.tensors[index].type for index in main.inputs + main.outputs)
    records = sum(
        _INTERFACE_BYTES + _INTERFACE_SCALE_BYTES * bool(t.quantization) for t in interface
    )
    tail = _ALLOCATOR_BYTES + records + sum(map(_lasting_bytes, model.subgraphs))
    return _aligned(max(head, planning) + tail)


def plan_memory(model: Model) -> None:
    """Record an offset for each tensor, where that needs less than Micro's own placement."""
    if len(model.subgraphs) > 1:
        return
    (main,) = model.subgraphs
    buffers = _buffers(main)
    tensors = [index for index in buffers if index < len(main.tensors)]
    keys: list[Callable[[int], Any]] = [
        lambda index: buffers[index].first,
        lambda index: -buffers[index].last,
        lambda index: (-buffers[index].size, index),
        lambda index: -buffers[index].size * (buffers[index].last - buffers[index].first + 1),
    ]

    def top(offsets: Mapping[int, int]) -> int:
        return _top(buffers, _placed(buffers, _micro_order(buffers), offsets))

    if best := min(
        [{}, *(_placed(buffers, sorted(tensors, key=key), {}) for key in keys)], key=top
    ):
        offsets = [best.get(index, -1) for index in range(len(main.tensors))]
        model.metadata[PLAN_METADATA] = np.array([1, 0, len(offsets), *offsets], "<i4").tobytes()


def _planned_offsets(model: Model) -> dict[int, int]:
    data = model.metadata.get(PLAN_METADATA, b"")
    offsets = np.frombuffer(data, "<i4", len(data) // 4)[3:].tolist()
    return {index: at for index, at in enumerate(offsets) if at >= 0}


def _aligned(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT


def _buffers(subgraph: Subgraph) -> dict[int, Lifetime]:
    """Tensors by index, and after them each kernel's scratch."""
    buffers = {index: life for index, life in lifetimes(subgraph).items() if life.size}
    for step, usage in enumerate(usages(subgraph), 1):
        for size in _scratch(usage) if usage else ():
            buffers[len(subgraph.tensors) + len(buffers)] = Lifetime(size, step, step)
    return {index: life._replace(size=_aligned(life.size)) for index, life in buffers.items()}


def _scratch(usage: Usage) -> list[int]:
    op, result = usage.op, usage.outputs[0] if usage.outputs else None
    if result is None:
        return []
    sums = [] if result.dtype == F32 else [int(result.size) * (8 if result.dtype == I16 else 4)]
    unpacked = [int(tensor.size) for tensor in usage.tensors if tensor.is_int4]
    if isinstance(op, ops.Mean | ops.Sum):
        return [4 * int(result.size)] * len(sums) + [4 * usage.data.rank, 4 * len(op.axes)]
    if isinstance(op, ops.Reduce | ops.MirrorPad):
        return [4 * usage.data.rank] * 2
    if isinstance(op, ops.Recurrent):  # four gates, each as large as the state
        return [4 * max(int(tensor.size) for tensor in usage.outputs)] * 4
    if isinstance(op, ops.AddN):
        return [8 * len(usage.inputs)]
    return unpacked + sums * isinstance(op, ops.TransposeConv)


def _lasting_bytes(subgraph: Subgraph) -> int:
    state = sum(_aligned(t.type.stored_bytes) for t in subgraph.tensors if t.is_variable)
    kernels = (_NODE_BYTES + (_kernel_bytes(usage) if usage else 0) for usage in usages(subgraph))
    return _SUBGRAPH_BYTES + _TENSOR_BYTES * len(subgraph.tensors) + state + sum(kernels)


def _kernel_bytes(usage: Usage) -> int:
    op = usage.op
    size = next(size for family, size in _KERNEL_BYTES.items() if isinstance(op, family))
    if isinstance(op, ops.Weighted) and (usage.inputs[1].is_per_axis or usage.inputs[1].rank > 2):
        return size + 2 * _aligned(4 * int(usage.outputs[0].shape[-1]))  # multipliers and shifts
    if isinstance(op, ops.BatchMatMul):  # it keeps transposed copies
        copied = zip(usage.inputs, (op.adj_x, not op.adj_y), strict=True)
        return size + sum(_aligned(x.stored_bytes) + 64 for x, is_copied in copied if is_copied)
    if isinstance(op, ops.AssignVariable):
        return size + _aligned(usage.inputs[1].stored_bytes)
    return size + 2112 * (isinstance(op, ops.Softmax) and usage.data.dtype == I16)  # two tables


def _micro_order(buffers: Mapping[int, Lifetime]) -> list[int]:
    return sorted(buffers, key=lambda index: (-buffers[index].size, -index))


def _placed(
    buffers: Mapping[int, Lifetime], order: Iterable[int], fixed: Mapping[int, int]
) -> dict[int, int]:
    """Each buffer in turn goes in the lowest gap that is free for all its life."""
    offsets: dict[int, int] = {}
    by_step: dict[int, list[int]] = {}
    for index in [*(index for index in fixed if index in buffers), *order]:
        if index in offsets:
            continue
        size, first, last = buffers[index]
        steps = [by_step.setdefault(step, []) for step in range(first, last + 1)]
        at = 0
        for other in sorted(
            {other for placed in steps for other in placed}, key=offsets.__getitem__
        ):
            if offsets[other] - at >= size:
                break
            at = max(at, offsets[other] + buffers[other].size)
        offsets[index] = fixed.get(index, at)
        for placed in steps:
            placed.append(index)
    return offsets


def _top(buffers: Mapping[int, Lifetime], offsets: Mapping[int, int]) -> int:
    return max((at + buffers[index].size for index, at in offsets.items()), default=0)
