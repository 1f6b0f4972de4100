"""Cuts MLIR text into tokens. It works on bytes, so that weights are never decoded as text."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Callable, Generator
from contextlib import contextmanager
from functools import cached_property
from typing import TypeVar

from .....schema.errors import InvalidModel, Unsupported

T = TypeVar("T")

MAX_NESTING = 64

_STRING = rb'"0x[^"]*"|"[^"\\\n]*(?:\\.[^"\\\n]*)*"'  # the first form is only faster
_TOKEN = re.compile(
    rb"""(?:\s+|//[^\r\n]*)*(?:
        (?P<word>[A-Za-z_][\w$.]*)
      | (?P<variable>%[\w$.-]+(?:\#\d{1,9})?)
      | (?P<number>-?0x[0-9A-Fa-f]+|-?\d+(?:\.\d*)?(?:[eE][-+]?\d+)?)
      | (?P<string>STRING)
      | (?P<symbol>@(?:[\w$.]+|STRING))
      | (?P<attribute>\#[A-Za-z_][\w$.]*)
      | (?P<type>![A-Za-z_][\w$.]*)
      | (?P<block>\^[\w$.-]+)
      | (?P<mark>->|::|\{-\#|\#-\}|[\xc0-\xff][\x80-\xbf]{0,3}|.)
      | (?P<end>\Z)
    )""".replace(b"STRING", _STRING),
    re.VERBOSE,
)
_ESCAPE = re.compile(rb"\\([0-9A-Fa-f]{2}|.)")
_CLOSERS = {"(": ")", "[": "]", "{": "}", "<": ">"}
_MAX_DIGITS = 400


class Text:
    """A file's bytes, and how to name a place in them."""

    def __init__(self, data: memoryview) -> None:
        self.data = data

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *(match.end() for match in re.finditer(rb"\n", self.data))]

    def place(self, offset: int) -> str:
        line = bisect_right(self._line_starts, offset)
        return f"line {line}, column {offset - self._line_starts[line - 1] + 1}"

    def error(self, offset: int, message: str, hint: str | None = None) -> InvalidModel:
        return InvalidModel(f"{self.place(offset)}: {message}", hint=hint)


class Scanner:
    """`token` is the next one to read, `kind` its group in the pattern, `start` its offset."""

    def __init__(self, text: Text, span: range) -> None:
        self.text, self._limit = text, span.stop
        self.depth = 0
        self.seek(span.start)

    def seek(self, offset: int) -> None:
        match = _TOKEN.match(self.text.data, offset, self._limit)
        assert match and match.lastgroup
        self.kind = match.lastgroup
        self.start, self.end = match.span(self.kind)
        self.token = '"..."' if self.kind == "string" else match[self.kind].decode(errors="replace")

    def advance(self) -> str:
        token = self.token
        self.seek(self.end)
        return token

    def accept(self, token: str) -> bool:
        if found := self.token == token:
            self.advance()
        return found

    def expect(self, *tokens: str) -> None:
        for token in tokens:
            if not self.accept(token):
                raise self.expected(repr(token))

    def take(self, kind: str, what: str) -> str:
        if self.kind != kind:
            raise self.expected(what)
        return self.advance()

    def take_raw(self, pattern: re.Pattern[bytes]) -> bytes:
        """Text that does not fall into tokens, by a pattern that always matches."""
        match = pattern.match(self.text.data, self.start, self._limit)
        assert match
        self.seek(match.end())
        return match[0]

    def error(self, message: str) -> InvalidModel:
        return self.text.error(self.start, message)

    def expected(self, what: str) -> InvalidModel:
        special = {"": "the end of the text", '"': "a string that is never closed"}
        found = special.get(self.token) or repr(self.token[:40])
        return self.error(f"expected {what}, but found {found}")

    @contextmanager
    def nested(self) -> Generator[None]:
        if self.depth == MAX_NESTING:
            place = self.text.place(self.start)
            raise Unsupported(f"{place}: the text is nested more than {MAX_NESTING} levels deep")
        self.depth += 1
        try:
            yield
        finally:
            self.depth -= 1

    def separated(self, item: Callable[[], T]) -> list[T]:
        """One item or more, with commas between them."""
        items = [item()]
        while self.accept(","):
            items.append(item())
        return items

    def listed(self, opener: str, item: Callable[[], T]) -> list[T]:
        """Any number of items in brackets."""
        self.expect(opener)
        items = [] if self.token == _CLOSERS[opener] else self.separated(item)
        if not self.accept(_CLOSERS[opener]):
            raise self.expected(f"',' or {_CLOSERS[opener]!r}")
        return items

    def skip_brackets(self) -> None:
        """Pass the opening bracket at hand, and all up to the one that closes it."""
        closers = [_CLOSERS[self.advance()]]
        while closers:
            if self.token in _CLOSERS:
                closers.append(_CLOSERS[self.token])
            elif self.token == closers[-1]:
                closers.pop()
            elif self.token in ("", ")", "]", "}"):
                raise self.expected(repr(closers[-1]))
            self.advance()

    def quoted(self) -> memoryview:
        """What stands between a string's quotes, uncopied."""
        content = self.text.data[self.start + 1 : self.end - 1]
        self.take("string", "a string")
        return content

    def string(self) -> str:
        return _unescaped(bytes(self.quoted()))

    def symbol(self) -> str:
        name = self.take("symbol", "a name that starts with @")[1:]
        return _unescaped(name[1:-1].encode()) if name.startswith('"') else name

    def number(self) -> int | float:
        if len(self.token) > _MAX_DIGITS:
            raise self.error(f"a number has more than {_MAX_DIGITS} digits")
        text = self.take("number", "a number")
        if "x" in text:
            return int(text, 16)
        return int(text) if text.lstrip("-").isdigit() else float(text)

    def integer(self) -> int:
        start, number = self.start, self.number()
        if not isinstance(number, int) or not -(2**63) <= number < 2**63:
            raise self.text.error(start, f"expected a 64-bit integer, but found {number}")
        return number


def _unescaped(content: bytes) -> str:
    def character(match: re.Match[bytes]) -> bytes:
        code = match[1]
        return bytes([int(code, 16)]) if code[1:] else {b"n": b"\n", b"t": b"\t"}.get(code, code)

    return _ESCAPE.sub(character, content).decode(errors="replace")
