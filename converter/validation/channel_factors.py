"""The factors by which the quantizer divided the channels of inner tensors.

A file records them, so that those tensors can still be compared with the source's.
"""

from __future__ import annotations

import json
import zlib
from collections.abc import Mapping

import numpy as np

from ...schema.errors import InvalidModel
from ...schema.tensor_types import F32, I8, Array

CHANNEL_FACTORS_METADATA = "flatlite.channel_factors"
EQUALIZED = ":equalized"  # follows the label of such a tensor, in its name
_STEPS_PER_OCTAVE = 8
_MOST_BYTES = 1 << 26


def recordable(factors: Array) -> Array:
    """The nearest factors that take one byte each."""
    return _factors(_exponents(factors))


def encode_factors(factors: Mapping[str, Array]) -> bytes:
    """From `recordable` factors along the last axis, by the tensor's label as text."""
    header = json.dumps({label: len(vector) for label, vector in factors.items()}).encode()
    vectors = b"".join(_exponents(vector).tobytes() for vector in factors.values())
    return zlib.compress(header + b"\n" + vectors)


def decode_factors(metadata: Mapping[str, bytes]) -> dict[str, Array]:
    """By the tensor's name."""
    if CHANNEL_FACTORS_METADATA not in metadata:
        return {}
    try:
        data = zlib.decompressobj().decompress(metadata[CHANNEL_FACTORS_METADATA], _MOST_BYTES)
        header, _, vectors = data.partition(b"\n")
        lengths = dict(json.loads(header))
        ends = np.cumsum(list(lengths.values()), dtype=int)
        parts = np.split(_factors(np.frombuffer(vectors, I8)), ends)
        return {label + EQUALIZED: part for label, part in zip(lengths, parts, strict=False)}
    except (zlib.error, ValueError, TypeError, OverflowError, RecursionError):
        raise InvalidModel(f"the metadata {CHANNEL_FACTORS_METADATA} is damaged") from None


def _exponents(factors: Array) -> Array:
    return np.clip(np.rint(np.log2(factors) * _STEPS_PER_OCTAVE), -127, 127).astype(I8)


def _factors(exponents: Array) -> Array:
    return np.exp2(exponents / _STEPS_PER_OCTAVE).astype(F32)
