"""Declared types as the builder's: element types, quantization and constants."""

from __future__ import annotations

import numpy as np

from ....schema.constants import Constant
from ....schema.errors import InvalidModel, Unsupported, require
from ....schema.tensor_types import BOOL, F32, DType, Quantization
from ...ir.builder import Builder
from ...ir.composites.norms import along_axis
from ...ir.graph import Value
from .syntax.elements import Elements, stored_dtype
from .syntax.types import Type, Uniform


def is_accumulator(type_: Type) -> bool:
    """A 32-bit quantized type holds a layer's sums exactly, so real numbers stand in for it."""
    return type_.uniform is not None and type_.uniform.bits > 16


def computed_dtype(type_: Type) -> DType:
    """All floats are computed as float32, which is the one that every kernel takes."""
    dtype = stored_dtype(type_)
    return F32 if dtype.kind == "f" else dtype


def quantization_of(type_: Type) -> Quantization | None:
    if not (uniform := type_.uniform):
        return None
    bits = 4 if uniform.bits == 4 and uniform.signed else None
    return Quantization.of(uniform.scales, uniform.zero_points, uniform.axis or 0, bits)


def real_values(b: Builder, x: Value) -> Value:
    """The floats that a quantized tensor stands for. Any other is returned as it is."""
    if not (scales := x.quantization):
        return x
    if x.constant and (x.constant.size == 1 or x.dtype.itemsize > 2):
        return scaled_to_real(b, b.constant(x.constant), scales)
    return b.dequantize(x) if x.dtype.itemsize <= 2 else scaled_to_real(b, x, scales)


def scaled_to_real(b: Builder, integers: Value, scales: Quantization) -> Value:
    scale, zero_point = _per_axis(b, scales, integers.rank)
    return (b.cast(integers, F32) - zero_point) * scale


def scaled_to_steps(b: Builder, real: Value, scales: Quantization) -> Value:
    """The integers, still as floats, that stand for real numbers."""
    scale, zero_point = _per_axis(b, scales, real.rank)
    return b.round(real / scale) + zero_point


def quantized_as(b: Builder, real: Value, type_: Type | None) -> Value:
    """Real numbers in a declared type, if that is quantized."""
    if not type_ or not (scales := quantization_of(type_)) or is_accumulator(type_):
        return real
    assert type_.uniform
    low, high, dtype = type_.uniform.low, type_.uniform.high, stored_dtype(type_)
    if stored := stored_steps(b, real, type_):
        return stored
    if (low, high) != (np.iinfo(dtype).min, np.iinfo(dtype).max):
        scale, zero_point = _per_axis(b, scales, real.rank)
        real = b.clip(real, (low - zero_point) * scale, (high - zero_point) * scale)
    return b.quantize(real, scales.scale, scales.zero_point, dtype, scales.axis)


def stored_steps(b: Builder, real: Value, type_: Type) -> Value | None:
    """A constant in a quantized type. None for any other value."""
    if not real.constant or not type_.uniform or not (scales := quantization_of(type_)):
        return None
    steps = b.clip(scaled_to_steps(b, real, scales), type_.uniform.low, type_.uniform.high)
    integers = b.cast(steps, stored_dtype(type_)).constant
    return integers and b.constant(integers, None, scales)


def _per_axis(b: Builder, scales: Quantization, rank: int) -> list[Value]:
    vectors = (b.constant(array, F32) for array in (scales.scale, scales.zero_point))
    if scales.per_tensor:
        return [b.reshape(vector, ()) for vector in vectors]
    return [along_axis(b, vector, rank, scales.axis) for vector in vectors]


def stored_constant(elements: Elements, declared: Type) -> Constant:
    """The data of a constant of the declared type: a scalar, if one value fills it."""
    array, dtype = elements.compact(), computed_dtype(declared)
    if declared.uniform:
        if array.dtype.kind not in "iu":
            raise InvalidModel(f"{declared} must be given as integers, not as {elements.type}")
        array = array.view(dtype) if array.itemsize == dtype.itemsize else array.astype(dtype)
    if array.dtype.kind == "f" and array.dtype != dtype:
        with np.errstate(over="ignore"):
            array = array.astype(F32)
    return Constant(array)


def check_type(x: Value, declared: Type, what: str) -> None:
    dtype, scales = computed_dtype(declared), quantization_of(declared)
    same_elements = x.dtype == dtype and stored_alike(x.quantization, scales)
    if is_accumulator(declared):
        same_elements |= x.dtype == F32
    if not (same_elements and declared.admits(x.shape)):
        raise InvalidModel(f"{what} is declared as {declared}, but is {type_of(x)}")


def stored_alike(a: Quantization | None, b: Quantization | None) -> bool:
    """Test cases print scales with few digits, and a 4-bit activation is held in 8 bits."""
    if a is None or b is None or a.scale.shape != b.scale.shape:
        return a is b
    same_grid = np.allclose(a.scale, b.scale, 1e-5, 0) and (a.zero_point == b.zero_point).all()
    return bool(same_grid) and a.axis == b.axis


def type_of(x: Value) -> Type:
    shape = tuple(size if isinstance(size, int) else None for size in x.shape)
    bits = 1 if x.dtype == BOOL else 8 * x.dtype.itemsize
    if scales := x.quantization:
        limits, axis = np.iinfo(x.dtype), None if scales.per_tensor else scales.axis
        numbers = tuple(scales.scale.tolist()), tuple(scales.zero_point.tolist())
        return Type(
            Uniform(bits, x.dtype.kind == "i", limits.min, limits.max, *numbers, axis), shape
        )
    names = {"f": f"f{bits}", "u": f"ui{bits}", "c": f"complex<f{bits // 2}>"}
    return Type(names.get(x.dtype.kind, f"i{bits}"), shape)


def static_shape(type_: Type | None) -> tuple[int, ...]:
    """The shape of a result that nothing but its declared type gives."""
    sizes = type_.shape if type_ else None
    if sizes is None or None in sizes:
        raise Unsupported(
            f"its result must have a static shape, not {type_}",
            hint="write the sizes out, or use the operator's dynamic_ form",
        )
    shape = tuple(size or 0 for size in sizes)
    require(max(shape, default=0) < 2**31, f"{type_} has a size beyond 2147483647")
    return shape
