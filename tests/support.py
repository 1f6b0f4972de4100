"""Shared by the tests: converting, running on the real runtimes, and writing ONNX graphs."""

import atexit
import os
from functools import cache

import flatlite
import numpy as np
import onnx
import onnx.parser
import onnxruntime
from flatlite.converter.targets.releases import parse_release
from flatlite.runtime.real import RealRuntime, RuntimeRefused
from flatlite.schema.reader import read_model

onnxruntime.set_default_logger_severity(4)

# A Python that has tflite-runtime 2.14. With it, every file that `run` is given runs there too.
OLD_PYTHON = os.environ.get("FLATLITE_TEST_OLD_PYTHON")


@cache
def runtime(kernels="default", python=None):
    """One worker process for the whole test run."""
    started = RealRuntime(kernels, python=python)
    atexit.register(started.close)
    return started


def convert(source, **options):
    """Without the default check: a test compares the numbers itself."""
    return flatlite.convert(source, **{"check": False, **options})


def run(model, *inputs, signature=None):
    """The outputs on LiteRT, which tflite-runtime 2.14 must match if the file is meant for it."""
    runtime().load(model.path)
    outputs = runtime().run(inputs, signature=signature)
    if OLD_PYTHON:
        old = runtime(python=OLD_PYTHON)
        try:
            old.load(model.path)
        except RuntimeRefused:
            assert parse_release(model.report["min_runtime_version"]) > (2, 14, 0)
        else:
            assert_close(old.run(inputs, signature=signature), outputs, 1e-4, steps_allowed(model))
    return outputs


def steps_allowed(model):
    """Releases round integer arithmetic differently, by one step in each quantized operator."""
    scales = [t.type.quantization for s in read_model(model.path).subgraphs for t in s.tensors]
    return sum(scale is not None for scale in scales)


def assert_close(actual, expected, tolerance=1e-5, steps=0):
    """Equal shapes and types; integers exactly, floats relative to the largest finite value."""
    for got, want in zip(actual, map(np.asarray, expected), strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        if want.dtype.kind == "f":
            peak = np.abs(want[np.isfinite(want)]).max(initial=0)
            slack = (tolerance + steps / 127) * peak
            np.testing.assert_allclose(got, want, rtol=0, atol=slack)
        elif steps and want.dtype.kind != "b":
            np.testing.assert_allclose(got.astype(np.int64), want, rtol=0, atol=steps)
        else:
            np.testing.assert_array_equal(got, want)


def operators(model, subgraph=0):
    return read_model(model.to_bytes()).subgraphs[subgraph].operators


def op_names(model, subgraph=0):
    return [operator.code for operator in operators(model, subgraph)]


def random(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def onnx_model(text, opset=17, **weights):
    """A model from ONNX's text syntax: `(float[2,3] x) => (y) { y = Add(x, k) }`.

    Each keyword is an initializer; plain lists of ints are int64, and floats float32.
    """
    header = f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1, "custom": 1]>'
    model = onnx.parser.parse_model(f"{header} graph {text}")
    for name, data in weights.items():
        array = np.asarray(data)
        plain_float = array.dtype == np.float64 and not isinstance(data, np.ndarray | np.generic)
        array = array.astype(np.float32) if plain_float else array
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model


def run_onnxruntime(model, *inputs):
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    settings.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), settings)
    names = [spec.name for spec in session.get_inputs()]
    return session.run(None, dict(zip(names, inputs, strict=True)))


def matches_onnxruntime(model, *inputs, tolerance=1e-5, **options):
    """Convert, compare on these inputs (or random floats), and return the converted model."""
    declared = ([d.dim_value for d in x.type.tensor_type.shape.dim] for x in model.graph.input)
    inputs = inputs or [random(*shape, seed=seed) for seed, shape in enumerate(declared)]
    converted = convert(model, **options)
    assert_close(run(converted, *inputs), run_onnxruntime(model, *inputs), tolerance)
    return converted
