"""Convert the models of keras_models.py in all three formats, and compare them with TensorFlow's.

    python benchmarks/keras_applications.py FOLDER [NAME ...]

Needs no TensorFlow. It fails if a model's logits are off by more than 1e-4 of the largest, if it
runs over 5% slower than TensorFlow's file (the noise of the timing), or if it has more operators
without running faster for them.
"""

import statistics
import sys
import time
from collections import Counter
from pathlib import Path

import flatlite
import numpy as np
from ai_edge_litert.interpreter import Interpreter
from flatlite.schema.reader import read_model

FORMATS = "model.keras", "model.h5", "saved_model"
TOLERANCE = 1e-4
TIMING_NOISE = 1.05


def operator_counts(path):
    return Counter(op.code for subgraph in read_model(path).subgraphs for op in subgraph.operators)


def runner(path, x):
    interpreter = Interpreter(model_path=str(path), num_threads=1)
    (entry,), (result,) = interpreter.get_input_details(), interpreter.get_output_details()
    interpreter.resize_tensor_input(entry["index"], x.shape)
    interpreter.allocate_tensors()

    def run():
        interpreter.set_tensor(entry["index"], x)
        interpreter.invoke()
        return interpreter.get_tensor(result["index"])

    return run


def time_ratio(ours, theirs, x, seconds=1.0):
    """The median of our CPU time over theirs, in pairs of runs."""
    runs, ratios, end = (runner(ours, x), runner(theirs, x)), [], time.process_time() + seconds
    while len(ratios) < 15 or time.process_time() < end:
        spent = {}
        for run in runs[:: 1 if len(ratios) % 2 else -1]:
            start = time.process_time()
            run()
            spent[run] = time.process_time() - start
        ratios.append(spent[runs[0]] / spent[runs[1]])
    return statistics.median(ratios)


def check(source, x, expected, theirs):
    signature = "serving_default" if source.is_dir() else None  # the one TensorFlow converted
    converted = flatlite.convert(source, function=signature, check=False)
    error = np.abs(runner(converted.path, x)() - expected).max() / np.abs(expected).max()
    ours, others = operator_counts(converted.path), operator_counts(theirs)
    ratio = time_ratio(converted.path, theirs, x[:1])
    passed = error <= TOLERANCE and ratio <= (TIMING_NOISE if ours.total() <= others.total() else 1)
    print(
        f"{source.parent.name:25} {source.name:12} error {error:.1e}  operators {ours.total():3}"
        f" / {others.total():3}  run time {ratio:.2f}",
        "" if passed else f"FAILED, with more of {dict(ours - others)}",
        flush=True,
    )
    return passed


def main(folder, *names):
    results = []
    for model in [Path(folder, name) for name in names] or sorted(Path(folder).iterdir()):
        with np.load(model / "data.npz") as data:
            x, y = data["x"], data["y"]
        assert np.abs(y[0] - y[1]).max() > 100 * TOLERANCE * np.abs(y).max(), "constant logits"
        results += [check(model / name, x, y, model / "tensorflow.tflite") for name in FORMATS]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
