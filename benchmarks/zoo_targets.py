"""Convert the zoo for other targets, and run each file on the runtime it is meant for.

    python benchmarks/zoo_targets.py ZOO OLD_PYTHON [NAME ...]

OLD_PYTHON has tflite-runtime 2.14. Needs tflite-micro. It fails on the first disagreement.
"""

import sys
from pathlib import Path

import flatlite
import numpy as np
from flatlite.runtime.real import RealRuntime
from zoo import IMAGE_MODELS, NAMES, TOKENS, sources


def run(model, inputs, *kernels, python=None, **loading):
    with RealRuntime(*kernels, python=python) as runtime:
        runtime.load(model.path, **loading)
        return runtime.run(inputs)[0], None if kernels else runtime.delegated()


def error(got, want):
    relative = np.abs(got - want).max() / np.abs(want).max()
    assert relative < 1e-4, relative
    return f"{relative:.0e}"


def check(source, name, old_python):
    options = {"check": False, "channels_last": ["input"] * (name in IMAGE_MODELS)}
    options["shape"] = {"input_ids": (1, TOKENS)} if name == "minilm" else {}
    model, rng = flatlite.convert(source, **options), np.random.default_rng(0)
    inputs = [rng.uniform(0, 2, x["shape"]).astype(x["dtype"]) for x in model.report["inputs"]]
    want, delegated = run(model, inputs)
    assert [x["device"] == "XNNPACK" for x in flatlite.inspect(model.path)["layers"]] == delegated
    yield "XNNPACK as predicted"

    old = flatlite.convert(source, runtime_version="2.14", **options)
    yield f"2.14 error {error(run(old, inputs, 'default', python=old_python)[0], want)}"
    if name not in IMAGE_MODELS:
        return
    micro = flatlite.convert(source, target="micro", **options)
    got = run(micro, inputs, "micro", arena_size=micro.report["arena_bytes"])[0]
    yield f"Micro error {error(got, want)} in {micro.report['arena_bytes']:,} bytes"

    samples = rng.uniform(0, 2, (5, *inputs[0].shape[1:])).astype(np.float32)
    micro = flatlite.convert(
        source, target="micro", quantize="int8", calibration=samples, **options
    )
    got = run(micro, inputs, "micro", arena_size=micro.report["arena_bytes"])[0]
    ours = flatlite.Interpreter(model_path=str(micro.path), kernels="micro").get_signature_runner()
    assert np.array_equal(got, ours(input=inputs[0])["output"])
    yield f"int8 bit-identical in {micro.report['arena_bytes']:,} bytes"


if __name__ == "__main__":
    for name in sys.argv[3:] or NAMES:
        found = check(sources(Path(sys.argv[1]), name)[0], name, sys.argv[2])
        print(f"{name}: {'; '.join(found)}", flush=True)
