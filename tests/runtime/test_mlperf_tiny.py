"""The MLPerf Tiny models, from the folder mlperf-tiny in FLATLITE_TEST_DATA."""

import os
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from flatlite.runtime.executor import Executor
from flatlite.schema.reader import read_model
from operator_files import to_bytes
from support import OLD_PYTHON, assert_close, convert, runtime

DATA = os.environ.get("FLATLITE_TEST_DATA")
MODELS = (
    "kws_ref_model",
    "pretrainedResnet",
    "pretrainedResnet_quant",
    "vww_96_float",
    "vww_96_int8",
)
WHOLE_MODEL = 1e-4  # float rounding adds up from layer to layer; integers are always exact
pytestmark = pytest.mark.skipif(not DATA, reason="FLATLITE_TEST_DATA is not set")


@pytest.fixture(params=["litert", "2.14", "micro"])
def kernels(request):
    if not {"litert": True, "2.14": OLD_PYTHON, "micro": find_spec("tflite_micro")}[request.param]:
        pytest.skip("that runtime is not installed")
    return request.param


def real_runtime(kernels):
    if kernels == "micro":
        return runtime("micro")
    return runtime("reference", OLD_PYTHON) if kernels == "2.14" else runtime("reference")


def samples(model):
    (type_,) = model.subgraphs[0].types(model.subgraphs[0].inputs)
    rng = np.random.default_rng(0)
    return [[rng.integers(-top, top, type_.shape).astype(type_.dtype)] for top in (4, 32, 128)]


@pytest.mark.parametrize("name", MODELS)
def test_every_layer_agrees(name, kernels):
    model, real = read_model(Path(DATA, "mlperf-tiny", f"{name}.tflite")), real_runtime(kernels)
    # As outputs they are safe from 2.14, which overwrites even tensors that it is asked to keep.
    main = model.subgraphs[0]
    main.outputs = [operator.outputs[0] for operator in main.operators]
    real.load(to_bytes(model))
    ours = Executor(model, kernels)
    for inputs in samples(model):
        wanted = real.run(inputs)
        tensors = dict(zip(main.inputs + main.outputs, inputs + wanted, strict=True))
        for index, operator in enumerate(main.operators):
            operands = [tensors.get(at) for at in operator.inputs]
            assert_close(ours.run_operator(index, operands), [wanted[index]])
        assert_close(ours.run(inputs), wanted, WHOLE_MODEL)


@pytest.mark.parametrize("name", MODELS)
def test_converted_again_it_gives_what_the_original_gives(name, kernels):
    path, real = Path(DATA, "mlperf-tiny", f"{name}.tflite"), real_runtime(kernels)
    converted = convert(path).to_bytes()
    ours = Executor(read_model(converted), kernels)
    for file in (path, converted):
        real.load(file)
        for inputs in samples(ours.model):
            assert_close(ours.run(inputs), real.run(inputs), WHOLE_MODEL)
