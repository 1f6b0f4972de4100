"""What a conversion is asked to do. The fields are the keywords of `convert`, and its flags."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..schema.errors import UsageError

CHOICES: dict[str, tuple[str, ...]] = {
    "quantize": ("float16", "dynamic", "int4", "int8", "int16x8"),
    "io_type": ("int8", "uint8", "int16"),
    "fallback": ("float", "int16", "none"),
    "rnn": ("loop", "unrolled", "fused"),
    "target": ("cpu", "gpu", "npu", "micro"),
}


@dataclass(frozen=True)
class Options:
    # The interface
    shape: Mapping[str, Sequence[int]] = field(default_factory=dict)
    dim: Mapping[str, int] = field(default_factory=dict)
    inputs: Sequence[str] = ()
    outputs: Sequence[str] = ()
    channels_last: Sequence[str] = ()
    pixel_input: Sequence[str] = ()
    narrow_int64: bool = False
    labels: Any = None

    # The source
    example_inputs: Any = None
    dynamic_shapes: Any = None
    function: str | None = None
    rnn: str | None = None

    # Quantization
    quantize: str | None = None
    calibration: Any = None
    image_size: Sequence[int] = ()
    image_mean: Sequence[float] = ()
    image_std: Sequence[float] = ()
    precision: Mapping[str, str] = field(default_factory=dict)
    io_type: str | None = None
    fallback: str | None = None
    min_snr: float | None = None

    # The device
    target: str = "cpu"
    runtime_version: str | None = None
    c_array: Any = None
    max_arena: int | None = None
    max_size: int | None = None

    # The check
    check: bool = True
    input: Mapping[str, Any] = field(default_factory=dict)

    @property
    def is_integer(self) -> bool:
        """Whether the activations are to be quantized too."""
        return self.quantize in ("int8", "int16x8")

    @staticmethod
    def of(keywords: Mapping[str, Any]) -> Options:
        """Options from a caller's keywords, where None means the default."""
        known = {option.name: option for option in dataclasses.fields(Options)}
        given = {name: value for name, value in keywords.items() if value is not None}
        expect_names(keywords, known, "option")
        for name, value in given.items():
            if name in CHOICES and value not in CHOICES[name]:
                raise UsageError(f"{name} must be one of {', '.join(CHOICES[name])}, not {value!r}")
            if known[name].default_factory is dict and not isinstance(value, Mapping):
                raise UsageError(f"{name} must be a dict by name, not {value!r}")
            if known[name].default == () and isinstance(value, str | int | float):
                given[name] = (value,)
        if given.get("target") == "npu" and "calibration" in given:
            given.setdefault("quantize", "int8")
        return Options(**given)


def expect_names(given: Iterable[str], known: Iterable[str], what: str) -> None:
    """Refuse a name that the user gave and the model lacks, offering the likely ones."""
    known = list(known)
    for name in given:
        if name not in known:
            import difflib

            offered = known if len(known) <= 8 else difflib.get_close_matches(name, known, 5, 0.3)
            hint = f"did you mean {' or '.join(map(repr, offered))}?" if offered else None
            raise UsageError(f"there is no {what} named {name!r}", hint=hint)
