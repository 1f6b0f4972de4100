"""What the importers share for turning Keras's arguments into the builder's."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from .....schema.dims import Dim
from .....schema.errors import Unsupported, require
from .....schema.tensor_types import F32, I32, DType
from ....ir.graph import Value
from ..architecture import flatten
from ..reading import EXPORT_HINT

if TYPE_CHECKING:
    from ..importer import Importer

Ints: TypeAlias = int | Sequence[int]


def refuse_unless(condition: object, message: str) -> None:
    if not condition:
        raise Unsupported(message, hint=f"change the layer, or {EXPORT_HINT}")


def refuse_training(training: object) -> None:
    if training:
        raise Unsupported(
            "it is called with training=True, so it is random or depends on the batch",
            hint="build the model without that argument",
        )


class Layout:
    """Moves the channels, which are on `first_axis` in channels_first, to the end and back."""

    def __init__(self, b: Importer, data_format: str | None, first_axis: int = 1) -> None:
        known = None, "channels_last", "channels_first", "NHWC", "NCHW"
        require(data_format in known, f"{data_format!r:.60} is not a data format")
        self.b, self.is_first = b, data_format in ("channels_first", "NCHW")
        self._axis = first_axis

    def enter(self, x: Value) -> Value:
        return self.b.move_axis(x, self._axis, -1) if self.is_first else x

    def leave(self, x: Value) -> Value:
        return self.b.move_axis(x, -1, self._axis) if self.is_first else x


def per_axis(setting: Ints, x: Value) -> tuple[int, ...]:
    """One number for each spatial axis."""
    count = x.rank - 2
    numbers = tuple(map(int, setting)) if isinstance(setting, Sequence) else (int(setting),) * count
    require(len(numbers) == count, f"{setting} is not one number for each of {count} axes")
    return numbers


def tensor(b: Importer, operand: Any, dtype: DType | None = None) -> Value:
    """A value, a number, or lists of either."""
    if isinstance(operand, list) and any(isinstance(leaf, Value) for leaf in flatten(operand)):
        operand = b.stack(promoted(b, *operand))
    if isinstance(operand, Value):
        return operand if dtype is None else b.cast(operand, dtype)
    return b.constant(operand, dtype)


def promoted(b: Importer, *operands: Any) -> list[Value]:
    """In one type. Plain numbers count only for being bool, integer or float."""
    values = [tensor(b, operand) for operand in operands]
    kinds = {value.dtype.kind for value in values}
    if "f" in kinds:
        return list(map(b.floats, values))
    typed = [leaf.dtype for leaf in flatten(list(operands)) if isinstance(leaf, Value | np.ndarray)]
    dtype = np.result_type(*(typed or [value.dtype for value in values]))
    dtype = I32 if dtype.kind == "b" and kinds != {"b"} else dtype
    return [b.cast(value, dtype) for value in values]


def sizes_in(b: Importer, operand: Any) -> list[Dim]:
    """The integers in a number, a tensor or lists of them. None is -1."""
    leaves = (
        leaf.ravel().tolist() if isinstance(leaf, np.ndarray) else leaf for leaf in flatten(operand)
    )
    return [
        size
        for leaf in flatten(list(leaves))
        for size in (b.dims_of(leaf) if isinstance(leaf, Value) else [-1 if leaf is None else leaf])
    ]


def dtype_named(name: Any, default: DType = F32) -> DType:
    """Every float is computed as float32."""
    return default if name is None else F32 if "float" in str(name) else np.dtype(str(name))


def tf_operator(b: Importer, name: str, *operands: Any, **attributes: Any) -> list[Value]:
    from ...tensorflow.operators import apply_operator  # most models never need that table

    return apply_operator(b, name, [tensor(b, operand) for operand in operands], attributes)
