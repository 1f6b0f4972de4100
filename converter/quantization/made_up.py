"""Samples to measure a model with, where there is no calibration data."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from ...runtime.real import RealRuntime
from ...schema.errors import CheckFailed
from ..ir.graph import Program
from ..options import Options
from ..validation.given import read_inputs
from ..validation.made_up import STYLES, InputMaker
from .samples import Sample, SampleReader
from .tapping import run_signature

MADE_UP = "a made-up input"
_COUNT = 10


def stand_in_samples(
    runtime: RealRuntime, path: Path, program: Program, key: str, options: Options
) -> list[Sample] | None:
    """The inputs given for the check, or else made-up ones that the float file at `path` takes."""
    graph = program.signatures[key]
    names = [name for each in program.signatures.values() for name in each.inputs]
    if (given := read_inputs(options.input, names)).keys() >= graph.inputs.keys():
        return list(SampleReader(graph, program, options).samples(given))
    runtime.load(path, allocate=False)
    maker = InputMaker(graph)
    for style in range(len(STYLES)):
        made = (maker.make(None, style, seed) for seed in range(_COUNT))
        samples = [Sample(MADE_UP, list(inputs.values())) for inputs in made]
        try:
            results = run_signature(runtime, program, key, samples[0])
        except CheckFailed:
            continue
        if not any(np.isnan(result).any() for result in results):
            return samples
    return None
