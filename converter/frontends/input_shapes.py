"""Applies `--shape` and `--dim` to the input shapes that a source declares."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any, TypeAlias

from ...schema.errors import Unsupported, UsageError
from ..options import Options, expect_names

# A size is a number, a name, or None if it is unknown. The whole is None if the rank is unknown.
Declared: TypeAlias = Sequence[int | str | None] | None


def input_shapes(
    declared: Mapping[str, Declared], options: Options
) -> dict[str, tuple[int | str, ...]]:
    """Shapes for `Builder.input`. Give the inputs of all signatures in one call.

    Sizes of one name stay equal, so pinning one input can pin others. An unnamed size is called
    INPUT:AXIS.
    """
    expect_names(options.shape, declared, "input")
    shapes = {
        name: _named(name, shape, options.shape.get(name)) for name, shape in declared.items()
    }
    dynamic = dict.fromkeys(
        size for shape in shapes.values() for size in shape if isinstance(size, str)
    )
    expect_names(options.dim, dynamic, "dynamic dimension")
    pinned = {name: _size(size, f"dimension {name!r}") for name, size in options.dim.items()}
    for name, wanted in options.shape.items():
        for axis, (size, wish) in enumerate(zip(shapes[name], wanted, strict=True)):
            if wish in (None, -1):
                continue
            wish = _size(wish, f"the shape of {name!r}")
            if wish != (fixed := pinned.setdefault(size, wish) if isinstance(size, str) else size):
                raise UsageError(
                    f"axis {axis} of {name!r} cannot be {wish}: it is already {fixed}",
                    hint=None if size in pinned else "export the model with that axis dynamic",
                )
    if options.target != "cpu":
        for shape in shapes.values():
            if len(shape) > 1 and isinstance(shape[0], str):
                pinned.setdefault(shape[0], 1)
    return {
        name: tuple(pinned.get(size, size) if isinstance(size, str) else size for size in shape)
        for name, shape in shapes.items()
    }


def _named(name: str, shape: Declared, wanted: Sequence[Any] | None) -> tuple[int | str, ...]:
    if shape is None and wanted is None:
        raise Unsupported(f"input {name!r} has no declared rank", hint=f"give --shape {name}=SIZES")
    sizes = [None] * len(wanted or ()) if shape is None else shape
    if wanted is not None and len(wanted) != len(sizes):
        raise UsageError(
            f"input {name!r} has rank {len(sizes)}, but its given shape is {list(wanted)}"
        )
    return tuple(
        f"{name}:{axis}" if size in (None, -1) else size for axis, size in enumerate(sizes)
    )  # pyright: ignore


def _size(size: Any, what: str) -> int:
    if not isinstance(size, Integral) or not 0 <= int(size) < 2**31:
        raise UsageError(f"{what} needs whole numbers from 0 to 2147483647, not {size!r}")
    return int(size)
