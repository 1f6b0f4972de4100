"""Resizing and rearranging images."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import TYPE_CHECKING

from .....schema import ops
from .....schema.dims import Dim
from .....schema.errors import InvalidModel, Unsupported, require
from .....schema.ops import normalize_axis
from .....schema.tensor_types import F32, I32
from ....ir.builder import Builder
from ....ir.composites import sampling
from ....ir.composites.norms import along_axis
from ....ir.composites.resize import Sampling, resize
from ....ir.graph import Value
from ..registry import onnx_op

if TYPE_CHECKING:
    from ..importer import Importer

_EXACT_DENOMINATOR = 256


def _elements(b: Builder, vector: Value) -> list[Value]:
    """Exporters join known and computed scales, and the known ones should stay known."""
    joined = vector.producer and isinstance(vector.op, ops.Concatenation)
    parts = vector.producer.inputs if vector.producer and joined else [vector]
    return [element for part in parts for element in b.unstack(b.reshape(part, [part.type.size]))]


def _scaled(b: Builder, size: Dim, scale: Value, rounding: float = 0.0) -> Dim:
    if scale.scalar is not None:
        require(0 < scale.scalar < 2**31, f"{scale.scalar} is not a scale")
        numerator, denominator = scale.scalar.as_integer_ratio()
        if denominator <= _EXACT_DENOMINATOR and not rounding:
            return size * numerator // denominator
    return b.dims_of(b.cast(scale * size + rounding, I32), 0)[0]


@onnx_op("Upsample")
@onnx_op("Resize")
def upsample(
    b: Builder,
    x: Value,
    given: Value | None = None,
    *,
    mode: str = "nearest",
    scales: Sequence[float] = (),
) -> Value:
    factors = dict(enumerate(_elements(b, given or b.constant(scales))))
    require(len(factors) == x.rank, "there must be one scale per axis")
    how = Sampling("linear" if mode == "bilinear" else mode, "asymmetric", "floor")
    sizes = {axis: _scaled(b, x.shape[axis], scale) for axis, scale in factors.items()}
    # Opset 10 leaves the rounding open. onnxruntime rounds up on the axes that shrink.
    shrunk = {axis: sizes.pop(axis) for axis, scale in factors.items() if (scale.scalar or 1) < 1}
    x = resize(b, x, shrunk, replace(how, rounding="ceil"), factors)
    return resize(b, x, sizes, how, factors)


@onnx_op("Resize", since=11)
def resize_(
    b: Importer,
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
    *,
    antialias: int = 0,
    axes: Sequence[int] = (),
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Value:
    """With align_corners, scales must give whole sizes, unless PyTorch exported the model."""
    how = Sampling(
        mode,
        coordinates=coordinate_transformation_mode,
        rounding=nearest_mode,
        cubic_a=cubic_coeff_a,
        antialias=bool(antialias),
        exclude_outside=bool(exclude_outside),
        extrapolation=extrapolation_value,
    )
    axes = [normalize_axis(axis, x.rank) for axis in axes or range(x.rank)]
    if scales and scales.shape != (0,):
        factors = dict(zip(axes, _elements(b, scales), strict=True))
        wanted = {axis: _scaled(b, x.shape[axis], scale) for axis, scale in factors.items()}
        if how.coordinates == "align_corners" and b.file.model.producer_name != "pytorch":
            _expect_whole_sizes(x, factors)
    elif not sizes:
        raise InvalidModel("there must be scales or sizes")
    else:
        wanted, factors = dict(zip(axes, b.dims_of(sizes, 0), strict=True)), {}
        if keep_aspect_ratio_policy != "stretch":
            pick = {"not_larger": b.minimum, "not_smaller": b.maximum}[keep_aspect_ratio_policy]
            scale = reduce(pick, (b.value(wanted[axis], F32) / x.shape[axis] for axis in axes))
            factors = dict.fromkeys(axes, scale)
            wanted = {axis: _scaled(b, x.shape[axis], scale, rounding=0.5) for axis in axes}
    regions = {}
    if roi and how.coordinates == "tf_crop_and_resize":
        bounds = _elements(b, roi)
        pairs = zip(axes, bounds[: len(axes)], bounds[len(axes) :], strict=True)
        regions = {axis: (lo, hi) for axis, lo, hi in pairs if (lo.scalar, hi.scalar) != (0, 1)}
    if not regions and all(size == x.shape[axis] for axis, size in wanted.items()):
        return x  # whatever the scales, as in onnxruntime and PyTorch
    return resize(b, x, wanted, how, factors, regions)


def _expect_whole_sizes(x: Value, scales: dict[int, Value]) -> None:
    for axis, scale in scales.items():
        size = x.shape[axis]
        if isinstance(size, int) and scale.scalar and round(size * scale.scalar, 4) % 1:
            raise Unsupported(
                f"align_corners with a size of {size * scale.scalar:g} has two meanings: "
                "onnxruntime rounds that size down, and ONNX's own reference does not",
                hint="export the node with sizes instead of scales",
            )


@onnx_op("GridSample")
def grid_sample(
    b: Builder,
    x: Value,
    grid: Value,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> Value:
    image, mode = b.cast(b.channels_last(x), F32), mode.removeprefix("bi")
    y = sampling.grid_sample(b, image, grid, mode, padding_mode, bool(align_corners))
    return b.cast(b.channels_first(y), x.dtype)


@onnx_op("AffineGrid")
def affine_grid(b: Builder, theta: Value, size: Value, *, align_corners: int = 0) -> Value:
    sizes = b.dims_of(size, 0)[2:]
    *columns, grid = b.unstack(b.expand_dims(theta, range(1, len(sizes) + 1)), -1)
    for axis, (length, column) in enumerate(zip(sizes, columns[::-1], strict=True)):
        doubled, last = b.iota(length, F32) * 2, b.value(length - 1, F32)
        places = doubled / b.maximum(last, 1) if align_corners else (doubled + 1) / length
        grid = grid + column * along_axis(b, places - 1, grid.rank, axis + 1)
    return grid


def _swap_channel_factors(b: Builder, x: Value, outer: Dim) -> Value:
    split = b.reshape(x, (*x.shape[:-1], outer, x.shape[-1] // outer))
    return b.reshape(b.move_axis(split, -1, -2), x.shape)


@onnx_op("DepthToSpace")
def depth_to_space(b: Builder, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    require(mode in ("DCR", "CRD"), f"mode={mode!r} is not defined")
    x = b.channels_last(x)
    x = _swap_channel_factors(b, x, x.shape[-1] // blocksize**2) if mode == "CRD" else x
    return b.channels_first(b.depth_to_space(x, blocksize))


@onnx_op("SpaceToDepth")
def space_to_depth(b: Builder, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    require(mode in ("DCR", "CRD"), f"mode={mode!r} is not defined")
    y = b.space_to_depth(b.channels_last(x), blocksize)
    return b.channels_first(_swap_channel_factors(b, y, blocksize**2) if mode == "CRD" else y)
