"""Compares a quantized model's results with the float model's, over several samples."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...schema.tensor_types import Array
from ..validation.metrics import errors, snr_db

_MASK = 1e12  # an element this large would hide every other's error
_LEAST_CLASSES = 1000  # rows this long are taken to be the scores of words or classes
_LEAST_OFFSET = 5.0  # in standard deviations


def has_common_offset(x: Array) -> bool:
    """A language model's logits may all lie near -100, and only their differences matter."""
    if x.dtype.kind != "f" or x.ndim < 2 or x.shape[-1] < _LEAST_CLASSES or not x.size:
        return False
    is_finite = np.abs(x).max() < _MASK
    return bool(
        is_finite and np.abs(x.mean(axis=-1)).mean() > _LEAST_OFFSET * x.std(axis=-1).mean()
    )


def centred(x: Array) -> Array:
    return x - x.mean(axis=-1, keepdims=True)


@dataclass
class Score:
    """Of one tensor."""

    signal: float = 0.0
    noise: float = 0.0
    centred_signal: float = 0.0  # the same, less any common offset
    centred_noise: float = 0.0
    choices: int = 0  # rows of class scores, or the elements of an integer tensor
    same_choices: int = 0
    is_integer: bool = False

    def add(self, got: Array, want: Array) -> None:
        self.is_integer = want.dtype.kind in "biu"
        if got.shape != want.shape:  # another number of things was found
            got = np.zeros_like(want)
        if self.is_integer:
            self.choices += want.size
            self.same_choices += int((got == want).sum())
            return
        powers = centred_powers = _powers(got, want)
        if is_offset := has_common_offset(want):
            centred_powers = _powers(centred(got), centred(want))
        self.signal, self.noise = self.signal + powers[0], self.noise + powers[1]
        self.centred_signal += centred_powers[0]
        self.centred_noise += centred_powers[1]
        is_one_row_each = want.ndim > 1 and 1 < want.shape[-1] == want.size / max(len(want), 1)
        if is_one_row_each or is_offset:
            same = got.argmax(axis=-1) == want.argmax(axis=-1)
            self.choices += same.size
            self.same_choices += int(same.sum())

    def as_dict(self, judged: bool) -> dict[str, Any]:
        telling = self.choices and (judged or self.is_integer)
        agreement = self.same_choices / self.choices if telling else None
        is_offset = self.centred_signal != self.signal
        return {
            "judged": judged,
            "snr_db": round(snr_db(self.signal, self.noise), 1) if self.signal else None,
            "centred_snr_db": round(self.centred_snr, 1) if is_offset else None,
            "agreement" if self.is_integer else "top1_agreement": agreement,
        }

    @property
    def centred_snr(self) -> float:
        return snr_db(self.centred_signal, self.centred_noise * bool(self.centred_signal))


def _powers(got: Array, want: Array) -> tuple[float, float]:
    """Of the signal and of the noise."""
    if not np.abs(want).max(initial=0) < _MASK:
        got, want = got[counts := np.abs(want) < _MASK], want[counts]
    signal = np.square(np.abs(want), dtype=np.float64).sum()
    return float(signal), float(np.square(errors(got, want)).sum())


def scores(got: Iterable[Sequence[Array]], want: Iterable[Sequence[Array]]) -> list[Score]:
    """Each argument has a list of tensors for each sample."""
    found: list[Score] = []
    for results, references in zip(got, want, strict=True):
        found = found or [Score() for _ in references]
        for score, result, reference in zip(found, results, references, strict=True):
            score.add(result, reference)
    return found


def joint_snr(found: Iterable[Score]) -> float:
    """In decibels, with the tensors' relative errors added up."""
    return snr_db(1.0, sum(10 ** (-score.centred_snr / 10) for score in found))
