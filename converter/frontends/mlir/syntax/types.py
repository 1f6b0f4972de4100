"""Types as the text declares them, and their parser."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from .scanner import Scanner, Text

MAX_RANK = 32

_SIZES = re.compile(rb"(?:(?:\d{1,18}|[?*])\s*x\s*)*")
_STORAGE = re.compile(r"(i|si|ui|u)([1-9]|[12]\d|3[012])")
_HANDLE = re.compile(r"!tf(_type)?\.(resource|variant)")
_BUILTIN = re.compile(r"[su]?i\d+|(b|t)?f\d+\w*|index|none|complex|tuple|memref|vector")


class Uniform(NamedTuple):
    """The parameters of `!quant.uniform`."""

    bits: int
    signed: bool
    low: int
    high: int
    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int | None

    def __str__(self) -> str:
        storage = f"{'i' if self.signed else 'u'}{self.bits}"
        if self.axis is None:
            return f"!quant.uniform<{storage}:f32, {self.scales[0]:g}:{self.zero_points[0]}>"
        return f"!quant.uniform<{storage}:f32:{self.axis}, {{{len(self.scales)} scales}}>"


@dataclass(frozen=True)
class Type:
    """A tensor type. Any other type counts as a scalar, with its text as the element."""

    element: str | Uniform
    shape: tuple[int | None, ...] | None = ()  # None for `?`, and as a whole for `*`

    @property
    def uniform(self) -> Uniform | None:
        return self.element if isinstance(self.element, Uniform) else None

    @property
    def is_complex(self) -> bool:
        return isinstance(self.element, str) and self.element.startswith("complex")

    @property
    def is_handle(self) -> bool:
        """One of TensorFlow's variables or lists, which stands for what it holds."""
        return isinstance(self.element, str) and bool(_HANDLE.match(self.element))

    def admits(self, shape: Sequence[object] | None) -> bool:
        """Whether a tensor could have both this type's shape and that one."""
        if self.shape is None or shape is None:
            return True
        return len(shape) == len(self.shape) and all(
            a == b or not (isinstance(a, int) and isinstance(b, int))
            for a, b in zip(self.shape, shape, strict=True)
        )

    def __str__(self) -> str:
        sizes = ["*"] if self.shape is None else ["?" if n is None else n for n in self.shape]
        return f"tensor<{''.join(f'{size}x' for size in sizes)}{self.element}>"


class FunctionType(NamedTuple):
    inputs: list[Type]
    results: list[Type]


class TypeParser(Scanner):
    def __init__(self, text: Text, span: range) -> None:
        super().__init__(text, span)
        self.type_aliases: dict[str, Type] = {}

    @property
    def at_type(self) -> bool:
        return self.kind == "type" or self.token == "tensor" or bool(_BUILTIN.fullmatch(self.token))

    def type(self) -> Type:
        start = self.start
        if not self.at_type:
            raise self.expected("a type")
        name = self.advance()
        if name in self.type_aliases:
            return self.type_aliases[name]
        if name == "tensor":
            return self._tensor(start)
        if self.token != "<":
            if name.startswith("!") and "." not in name:
                raise self.text.error(start, f"the type alias {name} is not defined")
            return Type(name)
        opening = self.start
        if name == "!quant.uniform" and (uniform := self._uniform()):
            return Type(uniform)
        self.seek(opening)
        self.skip_brackets()
        words = bytes(self.text.data[opening : self.start][:200]).partition(b"//")[0].split()
        return Type(name + b"".join(words).decode("ascii", "replace"))

    def types(self) -> list[Type]:
        """One type, or any number of them in parentheses."""
        return self.listed("(", self.type) if self.token == "(" else [self.type()]

    def function_type(self) -> FunctionType:
        inputs = self.listed("(", self.type)
        self.expect("->")
        return FunctionType(inputs, self.types())

    def _tensor(self, start: int) -> Type:
        self.expect("<")
        sizes = [size.strip() for size in self.take_raw(_SIZES).split(b"x")[:-1]]
        if b"*" in sizes and len(sizes) > 1:
            raise self.text.error(start, "* stands for a whole shape; an unknown size is ?")
        if len(sizes) > MAX_RANK:
            raise self.text.error(start, f"a tensor has more than {MAX_RANK} axes")
        shape = None if b"*" in sizes else tuple(None if n == b"?" else int(n) for n in sizes)
        with self.nested():
            tensor = replace(self.type(), shape=shape)
        if self.accept(","):  # an encoding, such as the bounds of dynamic sizes
            self.take("attribute", "an encoding")
            if self.token == "<":
                self.skip_brackets()
        self.expect(">")
        if (uniform := tensor.uniform) and uniform.axis is not None and shape is not None:
            length = shape[uniform.axis] if 0 <= uniform.axis < len(shape) else -1
            if length not in (None, len(uniform.scales)):
                raise self.text.error(start, f"{tensor} needs one scale per index of that axis")
        return tensor

    def _uniform(self) -> Uniform | None:
        """None for the forms that no TFLite tensor has: float storage, or scales per block."""
        self.expect("<")
        start = self.start
        if not (storage := _STORAGE.fullmatch(self.advance())):
            return None
        bits, signed = int(storage[2]), storage[1] in ("i", "si")
        low = least = -(1 << bits - 1) if signed else 0
        high = most = least + (1 << bits) - 1
        if self.accept("<"):
            low = self.integer()
            self.expect(":")
            high = self.integer()
            self.expect(">")
        if not least <= low < high <= most:
            raise self.text.error(start, f"{storage[0]} cannot hold the range {low} to {high}")
        self.expect(":")
        self.take("word", "a float type")
        per_axis = self.accept(":")
        if self.token == "{":
            return None
        axis = self.integer() if per_axis else None
        self.expect(",")
        pairs = self.listed("{", self._scale) if per_axis else [self._scale()]
        self.expect(">")
        if not pairs or not all(least <= zero_point <= most for _, zero_point in pairs):
            raise self.text.error(start, f"each scale needs a zero point that fits {storage[0]}")
        scales, zero_points = zip(*pairs, strict=True)
        return Uniform(bits, signed, low, high, scales, zero_points, axis)

    def _scale(self) -> tuple[float, int]:
        start, scale = self.start, self.number()
        if not 1e-44 < scale < 3e38:
            raise self.text.error(start, f"a scale must be a positive float32, not {scale}")
        return float(scale), self.integer() if self.accept(":") else 0
