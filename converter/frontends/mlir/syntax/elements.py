"""The numbers in `dense<...>` constants, decoded only when an importer asks for them."""

from __future__ import annotations

import binascii
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from .....schema.errors import InvalidModel, Unsupported, require
from .....schema.tensor_types import BOOL, C64, C128, F16, F32, F64, I8, I64, U8, U16, Array, DType
from .types import Type

MAX_ELEMENTS = 2**31 - 1

_DTYPES: dict[str, DType] = {
    **{f"{sign}i{n}": np.dtype(f"int{n}") for sign in ("", "s") for n in (8, 16, 32, 64)},
    **{f"ui{n}": np.dtype(f"uint{n}") for n in (8, 16, 32, 64)},
    "i1": BOOL, "i4": I8, "ui4": U8, "index": I64,
    "bf16": F32, "f16": F16, "f32": F32, "f64": F64, "complex<f32>": C64, "complex<f64>": C128,
}  # fmt: skip
_NOT_STRUCTURE = bytes(set(range(256)) - set(b"[](),"))


def stored_dtype(type_: Type) -> DType:
    """The NumPy type that holds the elements exactly."""
    if uniform := type_.uniform:
        bits = next(n for n in (8, 16, 32) if n >= uniform.bits)
        return np.dtype(f"{'' if uniform.signed else 'u'}int{bits}")
    if type_.element not in _DTYPES:
        raise Unsupported(
            f"tensors of {type_.element} cannot be converted",
            hint="use float, integer, bool or !quant.uniform tensors",
        )
    return _DTYPES[str(type_.element)]


@dataclass(eq=False, repr=False)
class Elements:
    """A tensor attribute."""

    type: Type

    def __repr__(self) -> str:
        return f"dense<...> : {self.type}"

    @property
    def shape(self) -> tuple[int, ...]:
        sizes = self.type.shape
        require(sizes is not None and None not in sizes, f"{self!r} needs a static shape")
        shape = tuple(size or 0 for size in sizes or ())
        if math.prod(filter(None, shape)) > MAX_ELEMENTS:
            raise Unsupported(f"{self!r} has more than {MAX_ELEMENTS} elements")
        return shape

    def compact(self) -> Array:
        """The array, or a scalar if that one value fills it."""
        raise Unsupported(
            f"the elements of this {self.type} are not written as numbers",
            hint="write the constant as dense<...>, and print the module without eliding it",
        )

    def array(self) -> Array:
        return np.broadcast_to(self.compact(), self.shape)

    def _from_bytes(self, data: bytes | memoryview) -> Array:
        dtype, count = stored_dtype(self.type), math.prod(self.shape)
        if dtype == BOOL:
            bits = np.frombuffer(data, U8)
            if len(bits) != count and len(bits) == -(-count // 8):
                bits = np.unpackbits(bits, count=count, bitorder="little")
            data = (bits != 0).tobytes()
        width = 2 if self.type.element == "bf16" else dtype.itemsize
        if len(data) not in (width, width * count):
            raise InvalidModel(f"{self.type} takes {width * count} bytes, but has {len(data)}")
        if self.type.element == "bf16":  # the upper half of a float32
            flat = (np.frombuffer(data, U16).astype(np.uint32) << 16).view(F32)
        else:
            flat = np.frombuffer(data, dtype)
        if self.type.element == "i4":
            flat = flat.view(I8) << 4 >> 4
        return flat.reshape(self.shape if flat.size == count else ())


@dataclass(eq=False, repr=False)
class HexElements(Elements):
    digits: memoryview

    def compact(self) -> Array:
        return self._from_bytes(_unhex(self.digits))


@dataclass(eq=False, repr=False)
class ResourceElements(Elements):
    """`dense_resource<key>`, whose bytes follow the module."""

    key: str
    blobs: Mapping[str, memoryview]

    def compact(self) -> Array:
        if self.key not in self.blobs:
            raise InvalidModel(
                f"the text lacks the weights of dense_resource<{self.key}>",
                hint="print the module without eliding large constants, or save it as bytecode",
            )
        return self._from_bytes(memoryview(_unhex(self.blobs[self.key]))[4:])  # after its alignment


@dataclass(eq=False, repr=False)
class ListedElements(Elements):
    literal: bytes

    def compact(self) -> Array:
        dtype, shape = stored_dtype(self.type), self.shape
        literal = re.sub(rb"//[^\r\n]*", b"", self.literal)
        words = literal.translate(bytes.maketrans(b"[](),", b"     ")).split()
        if not words and 0 in shape:
            return np.zeros(shape, dtype)
        shape = shape if b"[" in literal else ()
        parts = 2 if dtype.kind == "c" else 1
        if len(words) != math.prod(shape) * parts or not _is_nested_as(literal, shape, parts):
            raise InvalidModel(f"the elements of a constant are not arranged as {self.type}")
        try:
            flat = self._integers(words) if dtype.kind in "iub" else self._floats(words, literal)
        except (ValueError, OverflowError) as error:
            message = f"a constant holds what is no {self.type.element} ({str(error)[:80]})"
            raise InvalidModel(message) from None
        return flat.view(dtype).reshape(shape)

    def _integers(self, words: list[bytes]) -> Array:
        dtype, named = stored_dtype(self.type), {b"true": 1, b"false": 0}
        numbers = [named[w] if w in named else int(w, 16 if b"x" in w else 10) for w in words]
        bits = 1 if dtype == BOOL else 8 * dtype.itemsize
        # A signless integer may be written signed or unsigned.
        if (
            min(numbers) < (-(1 << bits - 1) if dtype.kind == "i" else 0)
            or max(numbers) >> bits > 0
        ):
            raise OverflowError("out of range")
        return np.array([number % (1 << bits) for number in numbers], f"u{dtype.itemsize}")

    def _floats(self, words: list[bytes], literal: bytes) -> Array:
        dtype = np.finfo(stored_dtype(self.type)).dtype
        if b"x" in literal:
            part = {"complex<f32>": "f32", "complex<f64>": "f64"}.get(str(self.type.element))
            element = part or str(self.type.element)
            numbers = [float_of_bits(int(w, 16), element) if b"x" in w else float(w) for w in words]
        else:
            numbers = list(map(float, words))
        with np.errstate(over="ignore"):
            return np.array(numbers, dtype)


def float_of_bits(bits: int, element: str) -> float:
    """A float that is written as its bit pattern, as infinities are."""
    dtype = stored_dtype(Type(element))
    bits <<= 16 * (element == "bf16")
    return np.frombuffer(bits.to_bytes(dtype.itemsize, "little"), dtype).item()


def _is_nested_as(literal: bytes, shape: tuple[int, ...], parts: int) -> bool:
    skeleton = b"(,)" if parts == 2 else b""
    for size in reversed(shape):
        skeleton = b"[" + b",".join([skeleton] * size) + b"]"
    return literal.translate(None, _NOT_STRUCTURE) == skeleton


def _unhex(digits: memoryview) -> bytes:
    try:
        require(digits[:2] == b"0x", "a constant's string must start with 0x")
        return binascii.a2b_hex(digits[2:])
    except binascii.Error as error:
        raise InvalidModel(f"a constant's hexadecimal data is damaged ({error})") from None
