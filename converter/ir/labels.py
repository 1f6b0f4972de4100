"""Where a node or a value came from in the source model."""

from __future__ import annotations

import re
from typing import NamedTuple

from ...schema.tensor_types import Perm


class Origin(NamedTuple):
    """The source node that a node computes, or helps to."""

    kind: str
    name: str
    detail: str = ""  # an opset, a line and column

    def __str__(self) -> str:
        named = f"{self.kind} {self.name!r}" if self.name else self.kind
        return f"{named} ({self.detail})" if self.detail else named


class Label(NamedTuple):
    """A value has the elements of the source tensor `name`, transposed by `perm` if there is one.

    The element order is the same; the shape may have been changed since.
    """

    name: str
    perm: Perm | None = None
    reshaped: bool = False  # its axes may not be the source's, so no `perm` could name them

    def __str__(self) -> str:
        """The tensor's name in the file."""
        return self.name if self.perm is None else f"{self.name}@{','.join(map(str, self.perm))}"

    @staticmethod
    def parse(text: str) -> Label:
        if match := re.fullmatch(r"(.*)@(\d{1,2}(?:,\d{1,2})+)", text, re.DOTALL):
            return Label(match[1], tuple(map(int, match[2].split(","))))
        return Label(text)
