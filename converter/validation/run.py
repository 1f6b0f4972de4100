"""`flatlite run`: one call of a .tflite file."""

from __future__ import annotations

import os
import zipfile
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from ...runtime.real import RealRuntime
from ...schema.errors import UsageError
from ...schema.tensor_types import Array
from ..converted import refuse_overwriting
from ..files import replacing
from .file_inputs import ModelLike, cases_for, open_file
from .metrics import real_values
from .references import FileReference
from .running import ModelFile, Runner, start_runtime

_VALUES_SHOWN = 16
_TIMED_SECONDS = 2.0


def run(
    model: ModelLike,
    input: Any = None,
    output: str | os.PathLike[str] | None = None,
    function: str | None = None,
    runtime: str = "default",
    benchmark: bool = False,
    threads: int = 1,
) -> dict[str, Any]:
    """Describes the outputs, and writes them as they are stored to the .npz file `output`.

    With `benchmark`, the call is then repeated and timed.
    """
    if threads < 1:
        raise UsageError(f"threads must be 1 or more, not {threads}")
    with closing(Runner(start_runtime(runtime, threads))) as runner:
        file = open_file(model)
        if output is not None:
            _refuse_overwriting(Path(output), [file.source, *_values(input)])
        key = next(iter(file.entries)) if function is None else function
        (cases,) = cases_for(file, input, key, as_declared=True)
        reference = FileReference(file, runner.runtime.name, runner, calls=1)
        inputs = cases.answered(reference)[0].inputs
        results = runner.run(file, key, inputs)
        timing = _timing(runner, file, key, inputs) | {"threads": threads} if benchmark else None
    if output is not None:
        _save(results, output)
    tensors, indices = file.subgraph(key).tensors, file.entries[key].outputs
    return {
        "runtime": reference.name,
        "signature": key,
        "inputs": {
            name: {
                "dtype": x.dtype.name,
                "shape": list(x.shape),
                "made_up": name not in cases.given,
            }
            for name, x in inputs.items()
        },
        "outputs": {
            name: _described(array, real_values(array, tensors[indices[name]].type))
            for name, array in results.items()
        },
        "benchmark": timing,
        "output": output and os.fspath(output),
    }


def _timing(
    runner: Runner, file: ModelFile, key: str, inputs: Mapping[str, Array]
) -> dict[str, Any]:
    entry = file.entries[key]
    if entry.subgraph or not isinstance(runner.runtime, RealRuntime):
        raise UsageError(
            "only a file's first signature, on a real runtime, can be timed",
            hint="`flatlite convert --function NAME` writes a file of one signature",
        )
    times = runner.runtime.time([inputs[name] for name in entry.inputs], _TIMED_SECONDS)
    fastest, median, p90 = (1e3 * np.percentile(times, [0, 50, 90])).tolist()
    return {"median_ms": median, "fastest_ms": fastest, "p90_ms": p90, "runs": len(times)}


def _values(given: Any) -> list[Any]:
    return list(given.values()) if isinstance(given, Mapping) else [given]


def _refuse_overwriting(output: Path, sources: list[Any]) -> None:
    if output.suffix.lower() == ".npy":
        raise UsageError(f"the outputs are written by name, so {output} should end in .npz")
    for source in sources:
        refuse_overwriting(Path(source) if isinstance(source, str | os.PathLike) else None, output)


def _save(arrays: Mapping[str, Array], path: str | os.PathLike[str]) -> None:
    """`numpy.savez` takes the names as keywords, so it fails on an output called "file"."""
    with replacing(path) as draft, zipfile.ZipFile(draft, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def _described(stored: Array, real: Array) -> dict[str, Any]:
    """The statistics are of real values, or of a complex tensor's magnitudes."""
    described: dict[str, Any] = {"dtype": stored.dtype.name, "shape": list(stored.shape)}
    real = np.abs(real) if real.dtype.kind == "c" else real
    if real.size:
        with np.errstate(all="ignore"):
            mean = real.mean(dtype=np.float64)
        statistics = {"min": real.min(), "max": real.max(), "mean": mean, "argmax": real.argmax()}
        described |= {key: number.item() for key, number in statistics.items()}
    if real.size <= _VALUES_SHOWN:
        described["values"] = real.ravel().tolist()
    return described
