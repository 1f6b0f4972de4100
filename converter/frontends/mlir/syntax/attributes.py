"""Reads attributes as plain Python values.

Arrays are tuples, enumerations their member's name, and a dialect's structures dicts.
"""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from .....schema.errors import Unsupported
from .elements import Elements, HexElements, ListedElements, ResourceElements, float_of_bits
from .scanner import Text
from .types import TypeParser

_LITERAL = re.compile(rb'[^>"/]*(?:/[^\r\n]*[^>"/]*)*')  # a comment may hold anything
_SHAPE = re.compile(rb"(?:\*|(?:\d{1,18}|\?)(?:x(?:\d{1,18}|\?))*)?")
_WORDS = {"true": True, "false": False, "unit": True}
_MAX_BORROWED_PARTS = 500  # so that aliases of aliases cannot grow exponentially


class Symbol(str):
    """The name in `@name`."""


class Shape(NamedTuple):
    """TensorFlow's shape attribute, with None as in `Type.shape`."""

    sizes: tuple[int | None, ...] | None


class AttributeParser(TypeParser):
    def __init__(self, text: Text, span: range) -> None:
        super().__init__(text, span)
        self.blobs: dict[str, memoryview] = {}
        self.locations: dict[str, str] = {}  # by alias
        self._aliases: dict[str, tuple[Any, int]] = {}  # with the number of parts in each
        self._own_parts = self._borrowed_parts = 0

    def attribute(self) -> Any:
        self._own_parts += 1
        with self.nested():
            if self.kind == "number":
                return self._typed_number()
            if self.kind == "string":
                text = self.string()
                self._skip_type()
                return text
            if self.kind == "symbol":
                return self._symbol_path()
            if self.kind == "attribute":
                return self._dialect_attribute()
            if self.token == "[":
                return tuple(self.listed("[", self.attribute))
            if self.token == "{":
                return self.dictionary()
            if self.token == "(":
                return self.function_type()
            return self.type() if self.at_type else self._keyword_attribute()

    def dictionary(self) -> dict[str, Any]:
        start, entries = self.start, self.listed("{", self._entry)
        if len(result := dict(entries)) < len(entries):
            raise self.text.error(start, "an attribute is given twice")
        return result

    def optional_dictionary(self) -> dict[str, Any]:
        return self.dictionary() if self.token == "{" else {}

    def location(self) -> str:
        """The name in a `loc(...)`, the alias that it refers to, or nothing."""
        if not self.accept("loc"):
            return ""
        opening = self.start
        self.expect("(")
        name = self.string() if self.kind == "string" else self.advance()
        is_name = self.token in "()" and name not in ("unknown", "callsite")
        self.seek(opening)
        self.skip_brackets()
        return name if is_name else ""

    def alias_definition(self) -> None:
        name = self.advance()
        self.expect("=")
        if name.startswith("!"):
            self.accept("type")
            self.type_aliases[name] = self.type()
        elif self.token == "loc":
            self.locations[name] = self.location()
        else:
            start, self._own_parts, self._borrowed_parts = self.start, 0, 0
            self._aliases[name] = self.attribute(), self._own_parts + self._borrowed_parts
            if self._borrowed_parts > _MAX_BORROWED_PARTS:
                raise Unsupported(
                    f"{self.text.place(start)}: {name} takes more than {_MAX_BORROWED_PARTS} "
                    "values from other aliases"
                )

    def file_metadata(self) -> None:
        """`{-# dialect_resources: {builtin: {key: "0x..."}} #-}`"""
        self.expect("{-#")
        if self.token != "#-}":
            self.separated(self._resource)
        self.expect("#-}")

    def convolution_layouts(self) -> dict[str, Any]:
        """`[b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]` as the fields that it stands for."""
        fields = self._layout("input", b="batch", f="feature")
        self.expect("x")
        fields |= self._layout("kernel", i="input_feature", o="output_feature")
        self.expect("->")
        return fields | self._layout("output", b="batch", f="feature")

    def _layout(self, operand: str, **roles: str) -> dict[str, Any]:
        start, axes = self.start, self.listed("[", self.advance)
        spatial = [str(number) for number in range(len(axes) - 2)]
        if sorted(axes) != sorted([*roles, *spatial]):
            wanted = " and ".join(roles)
            raise self.text.error(start, f"a layout lists {wanted}, and numbers from 0, once each")
        named = {f"{operand}_{role}_dimension": axes.index(key) for key, role in roles.items()}
        return {**named, f"{operand}_spatial_dimensions": tuple(map(axes.index, spatial))}

    def _key(self) -> str:
        return self.string() if self.kind == "string" else self.take("word", "an attribute's name")

    def _entry(self) -> tuple[str, Any]:
        return self._key(), self.attribute() if self.accept("=") else True

    def _resource(self) -> None:
        key = self._key()
        self.expect(":")
        if self.token == "{":
            with self.nested():
                self.listed("{", self._resource)
        elif self.kind == "string":
            self.blobs[key] = self.quoted()
        else:
            self.attribute()

    def _skip_type(self) -> None:
        if self.accept(":"):
            self.type()

    def _typed_number(self) -> int | float:
        start, is_hex, number = self.start, "x" in self.token, self.number()
        element = self.type().element if self.accept(":") else "i64"
        try:
            if element in ("bf16", "f16", "f32", "f64"):
                return float_of_bits(int(number), str(element)) if is_hex else float(number)
            if isinstance(number, int) and abs(number) >= 2**64:
                raise OverflowError
        except OverflowError:
            raise self.text.error(start, f"the number does not fit {element}") from None
        return bool(number) if element == "i1" else number

    def _symbol_path(self) -> Symbol:
        name = self.symbol()
        while self.accept("::"):
            name = self.symbol()
        return Symbol(name)

    def _keyword_attribute(self) -> Any:
        if self.token == "loc":
            return self.location()
        word = self.take("word", "an attribute")
        if self.token != "<":
            return _WORDS.get(word, word)
        if word == "array":
            self.expect("<")
            self.type()
            values = self.separated(self.attribute) if self.accept(":") else ()
            self.expect(">")
            return tuple(values)
        if word in ("dense", "dense_resource"):
            return self._elements(word)
        self.skip_brackets()
        return Elements(self.type()) if self.accept(":") else word

    def _elements(self, form: str) -> Elements:
        opening = self.start
        self.expect("<")
        if form == "dense_resource":
            kind, content = ResourceElements, (self._key(), self.blobs)
        elif self.kind == "string":
            kind, content = HexElements, (self.quoted(),)
        else:
            kind, content = ListedElements, (self.take_raw(_LITERAL),)
        if kind is ListedElements and self.kind == "string":
            self.seek(opening)
            self.skip_brackets()
            kind, content = Elements, ()
        else:
            self.expect(">")
        self.expect(":")
        return kind(self.type(), *content)  # pyright: ignore

    def _dialect_attribute(self) -> Any:
        start, name = self.start, self.advance()
        if name in self._aliases:
            value, parts = self._aliases[name]
            self._borrowed_parts += parts
            return value
        if self.token != "<":
            if "." not in name and not name.startswith("#loc"):
                raise self.text.error(start, f"the alias {name} is not defined")
            return name
        dialect, _, kind = name[1:].partition(".")
        opening = self.start
        self.advance()
        if (value := self._known_contents(dialect, kind)) is not None:
            self.expect(">")
            return value
        self.seek(opening)
        self.skip_brackets()
        return Elements(self.type()) if self.accept(":") else name

    def _known_contents(self, dialect: str, kind: str) -> Any:
        if dialect in ("tf", "tf_type") and kind == "shape":
            text = self.take_raw(_SHAPE)
            sizes = (None if size == b"?" else int(size) for size in text.split(b"x") if size)
            return Shape(None if text == b"*" else tuple(sizes))
        if dialect in ("tf", "tf_type") and kind == "func":
            return self.separated(self.attribute)[0]
        if dialect not in ("stablehlo", "mhlo", "chlo", "tfl"):
            return None
        if kind == "conv" and not self.accept("raw"):
            return self.convolution_layouts()
        if kind in ("conv", "dot", "gather", "scatter"):
            fields = {}
            while self.token != ">":
                fields.update([self._entry()])
                self.accept(",")
            return fields
        quoted = self.string().split() if self.kind == "string" else []
        words = quoted or [self.advance() for _ in range(2) if self.kind == "word"]
        return words[-1] if words and self.token == ">" else None
