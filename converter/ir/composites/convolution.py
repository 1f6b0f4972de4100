"""Convolution and its transpose over one to three axes, with any padding.

Data is [N, *spatial, C], and weights are [out, *kernel, in / groups].
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Literal, TypeAlias

from ....schema import ops
from ....schema.dims import Dim, at_least, ceil_divide, same
from ....schema.errors import Unsupported, require
from ....schema.ops import Pads, dilated, same_pads
from ..builder import Builder
from ..emitting import Operand
from ..graph import Value

PadsOrMode: TypeAlias = Sequence[Sequence[Dim]] | Literal["SAME", "VALID"]


def explicit_pads(
    pads: PadsOrMode, sizes: Sequence[Dim], spans: Sequence[Dim], stride: Sequence[int]
) -> Pads:
    require(
        len(sizes) == len(spans) == len(stride), "window and strides must match the input's rank"
    )
    require(min(stride, default=1) > 0, "strides must be positive")
    if isinstance(pads, str):
        return same_pads(sizes, spans, stride) if pads == "SAME" else ((0, 0),) * len(sizes)
    require(len(pads) == len(sizes), "there must be one pair of pads per spatial axis")
    return tuple((before, after) for before, after in pads)


def builtin_padding(
    pads: Pads, sizes: Sequence[Dim], spans: Sequence[Dim], stride: Sequence[int]
) -> str | None:
    """VALID or SAME, if that places the same windows as `pads` at every size."""
    for padding in ("VALID", "SAME"):
        implied = explicit_pads(padding, sizes, spans, stride)
        if all(
            _is_half(ours[0], sum(theirs))
            and (n + sum(ours) - k) // s == (n + sum(theirs) - k) // s
            for ours, theirs, n, k, s in zip(pads, implied, sizes, spans, stride, strict=True)
        ):
            return padding
    return None


def _is_half(half: Dim, total: Dim) -> bool:
    return half == total // 2 or (at_least(total, 2 * half) and at_least(2 * half + 1, total))


def pad_spatial(b: Builder, x: Value, pads: Pads, value: Operand = 0) -> Value:
    return b.pad(x, [(0, 0), *pads, (0, 0)], value)


def convolution(
    b: Builder,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    stride: Sequence[int] | None = None,
    dilation: Sequence[int] | None = None,
    pads: PadsOrMode = "VALID",
    groups: int = 1,
) -> Value:
    """A negative pad crops."""
    stride, dilation = _settings(x, weights, stride, dilation, groups)
    spans = dilated(weights.shape[1:-1], dilation)
    pads = explicit_pads(pads, x.shape[1:-1], spans, stride)
    if x.rank == 3:
        x, weights = b.expand_dims(x, 1), b.expand_dims(weights, 1)
        stride, dilation, pads = (1, *stride), (1, *dilation), ((0, 0), *pads)
        y = convolution(
            b, x, weights, bias, stride=stride, dilation=dilation, pads=pads, groups=groups
        )
        return b.squeeze(y, 1)
    if x.rank == 5:
        flat = partial(
            convolution, stride=stride[1:], dilation=dilation[1:], pads=pads[1:], groups=groups
        )
        return _by_depth_taps(b, flat, x, weights, bias, stride[0], dilation[0], pads[0])
    if not (padding := builtin_padding(pads, x.shape[1:-1], spans, stride)):
        x, padding = pad_spatial(b, x, pads), "VALID"
    window = {"stride": stride, "dilation": dilation, "padding": padding}
    if groups > 1 and not isinstance(x.shape[-1], int):  # the kernels count groups by the channels
        x = b.reshape(x, (*x.shape[:-1], groups * weights.shape[-1]))
    if groups > 1 and weights.shape[-1] == 1:
        return b.weighted(
            ops.DepthwiseConv2D(**window), x, b.transpose(weights, (3, 1, 2, 0)), bias
        )
    return b.weighted(ops.Conv2D(**window), x, weights, bias)


def _by_depth_taps(
    b: Builder,
    flat: Callable[..., Value],
    x: Value,
    weights: Value,
    bias: Value | None,
    stride: int,
    dilation: int,
    pads: tuple[Dim, Dim],
) -> Value:
    """A sum of 2-D convolutions. CONV_3D has no groups or delegate, and 2.14's can be wrong."""
    x = pad_spatial(b, x, (pads, (0, 0), (0, 0)))
    batch, depth, *image = x.shape
    count = ops.window_count(depth, (weights.shape[1] - 1) * dilation + 1, stride, "VALID")
    terms = []
    for tap, kernel in enumerate(b.unstack(weights, 1)):
        planes = every_nth(b, x, 1, tap * dilation, count, stride)
        terms.append(
            flat(b, b.reshape(planes, (batch * count, *image)), kernel, None if tap else bias)
        )
    total = reduce(b.add, terms)
    return b.reshape(total, (batch, count, *total.shape[1:]))


def every_nth(b: Builder, x: Value, axis: int, start: Dim, count: Dim, step: int) -> Value:
    """`count` elements of an axis, `step` apart."""
    span = b.narrow(x, axis, start, (count - 1) * step + 1)
    return span[(slice(None),) * axis + (slice(None, None, step),)] if step > 1 else span


def transposed_convolution(
    b: Builder,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    stride: Sequence[int] | None = None,
    dilation: Sequence[int] | None = None,
    crops: Sequence[Sequence[Dim]] | None = None,
    groups: int = 1,
) -> Value:
    """Each input cell adds the kernel, unflipped, at `stride` times its position.

    `crops` are cut from both ends of that full result; a negative one extends it.
    """
    stride, dilation = _settings(x, weights, stride, dilation, groups)
    sizes, spans = x.shape[1:-1], dilated(weights.shape[1:-1], dilation)
    crops = explicit_pads(crops or "VALID", sizes, spans, stride)
    # The same as a convolution of the spread input, with these pads and the kernel flipped.
    pads = [(k - 1 - first, k - 1 - last) for k, (first, last) in zip(spans, crops, strict=True)]
    if x.rank == 5:
        settings = {"stride": stride[1:], "dilation": dilation[1:], "crops": crops[1:]}
        flat = partial(transposed_convolution, groups=groups, **settings)
        spread, flipped = dilate(b, x, (1, stride[0])), b.reverse(weights, 1)
        return _by_depth_taps(b, flat, spread, flipped, bias, 1, dilation[0], pads[0])
    if groups > 1 or set(dilation) != {1}:
        spread, flipped = dilate(b, x, (1, *stride, 1)), b.reverse(weights, range(1, x.rank - 1))
        return convolution(b, spread, flipped, bias, dilation=dilation, pads=pads, groups=groups)
    if x.rank == 3:
        x, weights = b.expand_dims(x, 1), b.expand_dims(weights, 1)
        y = transposed_convolution(b, x, weights, bias, stride=(1, *stride), crops=((0, 0), *crops))
        return b.squeeze(y, 1)

    def builtin(out: Sequence[Dim], padding: str, bias: Value | None) -> Value:
        op = ops.TransposeConv((x.shape[0], *out, weights.shape[0]), stride, padding)
        return b.emit(op, x, weights, *filter(None, [bias]))

    full = [(n - 1) * s + k for n, s, k in zip(sizes, stride, spans, strict=True)]
    out = [n - before - after for n, (before, after) in zip(full, crops, strict=True)]
    fits = tuple(map(ceil_divide, out, stride)) == sizes
    if fits and [pair[0] for pair in crops] == [pair[0] for pair in same_pads(out, spans, stride)]:
        return builtin(out, "SAME", bias)
    grown = tuple((-before, -after) for before, after in crops)
    if all(isinstance(n, int) and n <= 0 for pair in grown for n in pair):
        return pad_spatial(b, builtin(full, "VALID", bias), grown)
    y = pad_spatial(b, builtin(full, "VALID", None), grown)
    return y + bias if bias else y


def dilate(b: Builder, x: Value, steps: Sequence[int], value: Operand = 0) -> Value:
    """Put `step - 1` cells of `value` between neighbours, on every axis."""
    for axis, step in enumerate(steps):
        if step > 1:
            length = x.shape[axis]
            pads = [(0, (step - 1) * (inner == axis + 1)) for inner in range(x.rank + 1)]
            spread = b.pad(b.expand_dims(x, axis + 1), pads, value)
            spread = b.reshape(spread, x.type.with_dim(axis, length * step).shape)
            x = b.narrow(spread, axis, 0, (length - 1) * step + 1)
    return x


def _settings(
    x: Value,
    weights: Value,
    stride: Sequence[int] | None,
    dilation: Sequence[int] | None,
    groups: int,
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    if not 3 <= x.rank <= 5:
        raise Unsupported(
            f"a convolution over {x.rank - 2} axes has no TFLite builtin",
            hint="reshape the data to one, two or three spatial axes",
        )
    ops.expect_rank(weights.type, x.rank, "the weights")
    require(groups > 0, "the number of groups must be positive")
    same(x.shape[-1], weights.shape[-1] * groups, "the input's and the weights' channels")
    ones = (1,) * (x.rank - 2)
    stride, dilation = tuple(stride or ones), tuple(dilation or ones)
    require(
        len(stride) == len(dilation) == len(ones), "there must be a stride and dilation per axis"
    )
    return stride, dilation
