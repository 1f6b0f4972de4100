"""What the options ask of the quantizer, with the target's defaults filled in."""

from __future__ import annotations

import enum
import math
import os
from collections.abc import Iterable
from dataclasses import dataclass

from ...schema.errors import UsageError
from ...schema.tensor_types import I8, I16, U8, DType
from ..options import Options
from ..targets import Target, target_for
from ..targets.releases import parse_release

DEFAULT_MIN_SNR_DB = 8.0


class Precision(enum.Enum):
    """How one node computes."""

    FLOAT = "float"
    FLOAT16 = "float16 weights"  # widened when the model loads
    WEIGHTS = "int8 weights"  # likewise
    DYNAMIC = "dynamic"  # int8 weights, and float data that each run quantizes
    INT4 = "int4"  # the same, with blocks of 4-bit weights
    INT16 = "int16"  # int16 data and int8 weights
    INT8 = "int8"

    @property
    def dtype(self) -> DType | None:
        """Of its data, if that is stored as integers."""
        return {Precision.INT8: I8, Precision.INT16: I16}.get(self)


_MODES = {
    "float16": Precision.FLOAT16,
    "dynamic": Precision.DYNAMIC,
    "int4": Precision.INT4,
    "int8": Precision.INT8,
    "int16x8": Precision.INT16,
}
_PINS = {p.value: p for p in (Precision.FLOAT, Precision.DYNAMIC, Precision.INT16, Precision.INT8)}
_IO_DTYPES = {"int8": I8, "uint8": U8, "int16": I16}


@dataclass(frozen=True)
class Request:
    precision: Precision
    fallback: str
    io_dtype: DType | None
    pins: dict[str, Precision]  # by pattern
    min_snr: float
    target: Target

    @property
    def has_hybrid_kernels(self) -> bool:
        """Whether float data may meet quantized weights."""
        return self.target.falls_back

    def runtime_has(self, release: str) -> bool:
        return not self.target.release or self.target.release >= parse_release(release)


def check_request(options: Options) -> Request | None:
    """Refuse options that contradict each other, before any work is done."""
    if options.quantize is None:
        _refuse_any(options, "--quantize", "calibration", "io_type", "fallback", "precision")
        return None
    precision, target = _MODES[options.quantize], target_for(options)
    if precision.dtype:
        _expect_calibration(options)
    else:
        _refuse_any(options, "--quantize int8 or int16x8", "io_type", "fallback")
        if not target.falls_back:
            raise UsageError(
                f"--target {target.name} does not run --quantize {options.quantize}",
                hint="use --quantize int8 with --calibration",
            )
    min_snr = DEFAULT_MIN_SNR_DB if options.min_snr is None else options.min_snr
    if not isinstance(min_snr, int | float) or math.isnan(min_snr):
        raise UsageError(f"--min-snr must be a number of decibels, not {min_snr!r}")
    request = Request(
        precision,
        options.fallback or ("float" if target.falls_back else "none"),
        _IO_DTYPES.get(options.io_type or "")
        or (precision.dtype if target.name == "npu" else None),
        {pattern: _pin(name, precision, target) for pattern, name in options.precision.items()},
        min_snr,
        target,
    )
    if target.name == "npu" and request.fallback == "float":
        raise UsageError("--target npu runs no float operators")
    if precision is Precision.INT16 and request.io_dtype == U8:
        raise UsageError("int16x8 cannot have uint8 inputs and outputs", hint="use int8 or int16")
    if precision is Precision.INT4 and not request.runtime_has("2.18"):
        raise UsageError(
            f"runtime {options.runtime_version} does not run blockwise int4 weights",
            hint="use --quantize dynamic",
        )
    return request


def _refuse_any(options: Options, needed: str, *fields: str) -> None:
    for field in fields:
        value = getattr(options, field)
        if value is not None and not (isinstance(value, dict) and not value):
            raise UsageError(f"--{field.replace('_', '-')} needs {needed}")


def _expect_calibration(options: Options) -> None:
    data = options.calibration
    if data is None:
        raise UsageError(
            f"--quantize {options.quantize} needs calibration data, to find each tensor's range",
            hint="give --calibration about 100 real inputs: a .npy or .npz file, or a folder of "
            "those or of images; --quantize dynamic needs none",
        )
    if isinstance(data, str | os.PathLike):
        if not os.path.exists(data):
            raise UsageError(f"the calibration data {os.fspath(data)} does not exist")
    elif not (isinstance(data, Iterable) or callable(data) or hasattr(data, "__getitem__")):
        raise UsageError(f"calibration must be a path or an iterable, not {type(data).__name__}")


def _pin(name: str, mode: Precision, target: Target) -> Precision:
    if name not in _PINS:
        raise UsageError(f"a layer's precision must be one of {', '.join(_PINS)}, not {name!r}")
    pinned = _PINS[name]
    if pinned.dtype and not mode.dtype:
        raise UsageError(f"a layer can be {name} only with --quantize int8 or int16x8")
    if (pinned is Precision.DYNAMIC and not target.falls_back) or (
        pinned is Precision.FLOAT and target.name == "npu"
    ):
        raise UsageError(f"--target {target.name} runs no {name} layers")
    return pinned
