"""NHWC and NCHW, for the operators that take either."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from .....schema.errors import Unsupported, require
from ....ir.builder import Builder
from ....ir.composites.convolution import (
    PadsOrMode,
)
from ....ir.graph import Value
from .shapes import pairs

Ints = Sequence[int]


@dataclass(frozen=True)
class Layout:
    """Moves tensors and per-axis attributes between a `data_format` and channels-last."""

    b: Builder
    data_format: str

    def __post_init__(self) -> None:
        if self.data_format not in ("NHWC", "NCHW", "NDHWC", "NCDHW"):
            raise Unsupported(
                f"data_format={self.data_format!r} is not converted", hint="export with NHWC"
            )

    @property
    def is_channels_first(self) -> bool:
        return self.data_format[1] == "C"

    def enter(self, x: Value) -> Value:
        return self.b.channels_last(x) if self.is_channels_first else x

    def leave(self, x: Value) -> Value:
        return self.b.channels_first(x) if self.is_channels_first else x

    @property
    def channel_axis(self) -> int:
        return 1 if self.is_channels_first else -1

    def reordered(self, entries: Sequence[Any]) -> tuple[Any, ...]:
        return (entries[0], *entries[2:], entries[1]) if self.is_channels_first else tuple(entries)

    def spatial(self, entries: Sequence[Any], neutral: Any = 1) -> tuple[Any, ...]:
        batch, *spatial, channels = self.reordered(entries) if entries else (neutral, neutral)
        require(batch == channels == neutral, f"{list(entries)} reaches beyond the spatial axes")
        return tuple(spatial)

    def pads(self, padding: str, explicit: Ints = ()) -> PadsOrMode:
        if padding in ("SAME", "VALID"):
            return padding
        require(padding == "EXPLICIT", f"padding {padding!r} is not SAME, VALID or EXPLICIT")
        return self.spatial(pairs(explicit), (0, 0))
