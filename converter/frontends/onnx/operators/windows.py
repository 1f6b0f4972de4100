"""The attributes that convolutions and pools share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from .....schema.dims import Dim, Shape
from .....schema.errors import require
from .....schema.ops import Pads, dilated, same_pads

Ints: TypeAlias = Sequence[int]


class Window(NamedTuple):
    strides: Ints
    dilations: Ints
    spans: Shape
    pads: Pads


def window_of(
    sizes: Sequence[Dim],
    kernel: Sequence[Dim],
    strides: Ints = (),
    dilations: Ints = (),
    pads: Ints = (),
    auto_pad: str = "NOTSET",
) -> Window:
    count = len(sizes)
    strides, dilations = strides or (1,) * count, dilations or (1,) * count
    for name, values in ("kernel", kernel), ("strides", strides), ("dilations", dilations):
        require(len(values) == count, f"the {name} must have one entry for each of {count} axes")
    require(min(*strides, *dilations) > 0, "strides and dilations must be positive")
    spans = dilated(kernel, dilations)
    if auto_pad in ("SAME_UPPER", "SAME_LOWER"):
        upper = same_pads(sizes, spans, strides)
        lower = tuple((after, before) for before, after in upper)
        return Window(strides, dilations, spans, upper if auto_pad == "SAME_UPPER" else lower)
    require(auto_pad in ("NOTSET", "VALID", ""), f"auto_pad={auto_pad!r} is not defined")
    listed = pads if pads and auto_pad != "VALID" else (0,) * 2 * count
    return Window(strides, dilations, spans, pad_pairs(listed, count))


def pad_pairs(pads: Sequence[Dim], count: int) -> Pads:
    """ONNX lists all the beginnings, then all the ends."""
    require(len(pads) == 2 * count, f"there must be two pads for each of {count} axes")
    return tuple(zip(pads[:count], pads[count:], strict=True))
