"""Compares a quantized model's results with the float model's, over several samples."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...schema.tensor_types import Array
from ..validation.metrics import errors, snr_db

_MASK = 1e12  # an element this large would hide every other's error


@dataclass
class Score:
    """Of one tensor."""

    signal: float = 0.0
    noise: float = 0.0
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
        counts = np.abs(want) < _MASK
        self.signal += float(np.square(np.abs(want[counts]), dtype=np.float64).sum())
        self.noise += float(np.square(errors(got[counts], want[counts])).sum())
        if want.ndim >= 2 and want.shape[-1] > 1 and want.size == len(want) * want.shape[-1] > 0:
            self.choices += len(want)
            self.same_choices += int((got.argmax(axis=-1) == want.argmax(axis=-1)).sum())

    def as_dict(self, judged: bool) -> dict[str, Any]:
        telling = self.choices and (judged or self.is_integer)
        agreement = self.same_choices / self.choices if telling else None
        return {
            "judged": judged,
            "snr_db": round(snr_db(self.signal, self.noise), 1) if self.signal else None,
            "agreement" if self.is_integer else "top1_agreement": agreement,
        }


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
    return snr_db(1.0, sum(score.noise / score.signal for score in found if score.signal))
