"""Equivalent forms that XNNPACK runs faster."""

from __future__ import annotations

from dataclasses import replace
from functools import reduce

from ...schema import ops
from ...schema.dims import static
from ..ir.graph import Node, Value
from .driver import Rewriter, Rules

CPU_FORMS = Rules()

_MOST_FAST_TAPS = 25  # XNNPACK has depthwise kernels up to here, and a general one that crawls

Part = tuple[range, range]  # some rows and columns of a window


@CPU_FORMS.on(ops.DepthwiseConv2D)
def split_large_window(b: Rewriter, node: Node) -> Value | None:
    """A large depthwise window is the sum of small ones.

    Each part has the window's centre, with its taps spaced by dilation, so all read the same
    input under SAME padding. Other windows are cut in bands, which read slices.
    """
    op, (x, weights, bias) = node.op, node.inputs
    assert isinstance(op, ops.DepthwiseConv2D)
    if node.is_quantized or not weights.is_stored or weights.shape[3] != x.shape[3]:
        return None
    height, width = static(weights.shape[1:3])
    if height * width <= _MOST_FAST_TAPS:
        return None
    is_centred = op.padding == "SAME" and op.stride == (1, 1) and height % 2 and width % 2
    parts, bands = _centred_parts(height, width), _bands(height, width)
    if not is_centred or len(parts) > 1.5 * len(bands):  # a band costs a slice as well
        is_centred, parts = False, bands
    padded = x if is_centred else b.pad(x, [(0, 0), *op.pads(node.input_types), (0, 0)])

    def convolve(part: Part, bias: Value | None) -> Value:
        rows, columns = (slice(taps.start, taps.stop, taps.step) for taps in part)
        dilation = tuple(gap * taps.step for gap, taps in zip(op.dilation, part, strict=True))
        small = replace(op, dilation=dilation, activation="NONE")
        if is_centred:
            return b.weighted(small, x, weights[:, rows, columns], bias)
        axes = zip(part, (height, width), op.dilation, padded.shape[1:3], strict=True)
        spans = [(taps.start * gap, n - (all_ - len(taps)) * gap) for taps, all_, gap, n in axes]
        begin, size = zip((0, x.shape[0]), *spans, (0, x.shape[3]), strict=True)
        seen = b.slice(padded, begin, size)
        return b.weighted(replace(small, padding="VALID"), seen, weights[:, rows, columns], bias)

    *others, last = (convolve(part, None if index else bias) for index, part in enumerate(parts))
    return b.emit(ops.Add(activation=op.activation), reduce(b.add, others), last)


def _centred_parts(height: int, width: int) -> list[Part]:
    """Odd and even rows, each with as many middle columns as fit and the rest in mirrored pairs."""
    parts = []
    for rows in _centred_sets(height, _MOST_FAST_TAPS // 2, alternate=height > 5):
        most = _MOST_FAST_TAPS // len(rows)
        parts += [(rows, columns) for columns in _centred_sets(width, most, alternate=False)]
    return parts


def _centred_sets(size: int, most: int, alternate: bool) -> list[range]:
    """Evenly spaced sets of at most `most` taps, symmetric about the middle, that cover `size`."""
    if alternate and size <= 2 * most - 1:
        return [range(0, size, 2), range(1, size, 2)]
    edge = max(0, (size - most + 1) // 2)
    pairs = [range(tap, size - tap, size - 1 - 2 * tap) for tap in range(edge)]
    return [range(edge, size - edge), *pairs]


def _bands(height: int, width: int) -> list[Part]:
    across = min(width, _MOST_FAST_TAPS)
    down = _MOST_FAST_TAPS // across
    return [
        (range(row, min(row + down, height)), range(column, min(column + across, width)))
        for row in range(0, height, down)
        for column in range(0, width, across)
    ]
