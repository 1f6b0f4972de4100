"""Operators that no TFLite file can reproduce, refused with the reason."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .....schema.errors import Unsupported
from ..registry import onnx_op

_CUT_OFF = "compute it in your application, and name its result with --inputs"
_REASONS = {
    "it draws random numbers, which no other runtime would repeat": (
        "Bernoulli", "Multinomial",
        "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike",
    ),
    "TFLite has no builtin that works on text": (
        "RegexFullMatch", "StringConcat", "StringNormalizer", "StringSplit",
    ),
    "TFLite has no builtin that decodes images": ("ImageDecoder",),
    "its packed weight formats are not read": ("DequantizePacked",),
}  # fmt: skip


def _refusing(reason: str) -> Callable[..., None]:
    def importer(*inputs: Any, **attributes: Any) -> None:
        raise Unsupported(reason, hint=_CUT_OFF)

    importer.__doc__ = f"Refused: {reason}."
    return importer


for _reason, _names in _REASONS.items():
    onnx_op(*_names)(_refusing(_reason))
