"""Times flatlite's interpreter against LiteRT's reference kernels, both on one thread.

    python benchmarks/interpreter_speed.py MODEL.tflite ...

The two take turns, and each one's fastest run counts. Their results are compared too.
"""

import argparse
import os
import statistics
import time
from pathlib import Path

for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"):
    os.environ[variable] = "1"  # read when NumPy is imported

import numpy as np  # noqa: E402
from flatlite import Interpreter  # noqa: E402
from flatlite.runtime.real import RealRuntime  # noqa: E402


def made_up(detail, rng):
    dtype, shape = np.dtype(detail["dtype"]), detail["shape"]
    if dtype.kind == "f":
        return rng.standard_normal(shape).astype(dtype)
    if detail["quantization"][0]:
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)
    return np.ones(shape, dtype)  # valid as a token and as a mask


def time_ours(interpreter, seconds):
    times = []
    while not times or sum(times) < seconds:
        start = time.perf_counter()
        interpreter.invoke()
        times.append(time.perf_counter() - start)
    return times


def measure(path, reference, arguments):
    """The fastest run of each, and the largest difference relative to an output's peak."""
    ours, rng = Interpreter(path), np.random.default_rng(0)
    for detail in ours.get_input_details():
        batch, *others = detail["shape_signature"]
        sizes = [max(batch, 1), *(arguments.length if n == -1 else n for n in others)]
        ours.resize_tensor_input(detail["index"], sizes)
    ours.allocate_tensors()
    inputs = [made_up(detail, rng) for detail in ours.get_input_details()]
    for detail, array in zip(ours.get_input_details(), inputs, strict=True):
        ours.set_tensor(detail["index"], array)
    ours.invoke()
    reference.load(path)
    pairs = zip(ours.get_output_details(), reference.run(inputs), strict=True)
    error = max(
        abs(ours.get_tensor(detail["index"]) - wanted.astype(float)).max()
        / abs(wanted.astype(float)).max()
        for detail, wanted in pairs
    )
    our_times, their_times = [], []
    for _ in range(arguments.rounds):
        our_times += time_ours(ours, arguments.seconds)
        their_times += reference.time(inputs, arguments.seconds)
    return min(our_times), min(their_times), error


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.5, help="per round and side")
    parser.add_argument("--length", type=int, default=128, help="of dynamic axes after the batch")
    arguments = parser.parse_args()
    ratios = []
    with RealRuntime("reference") as reference:
        print(f"| Model | flatlite, ms | {reference.name} reference, ms | Speed-up | Difference |")
        print("|---|--:|--:|--:|--:|")
        for path in arguments.models:
            ours, theirs, error = measure(path, reference, arguments)
            ratios.append(theirs / ours)
            cells = f"{ours * 1e3:.1f} | {theirs * 1e3:.1f} | {ratios[-1]:.1f}x | {error:.0e}"
            print(f"| {path.stem} | {cells} |", flush=True)
    print(f"\nGeometric mean {statistics.geometric_mean(ratios):.1f}x, least {min(ratios):.1f}x")


if __name__ == "__main__":
    main()
