"""`flatlite.Interpreter` behaves like the runtime's own class."""

import os
import subprocess
import sys
import tracemalloc

import flatlite
import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter as LiteRT
from ai_edge_litert.interpreter import OpResolverType
from flatlite.schema import ops
from flatlite.schema.model import Model, Subgraph
from flatlite.schema.tensor_types import F32, TensorType
from operator_cases import Draw, lstm
from operator_files import add_operator, add_tensor, to_bytes
from quantized_cases import QUANTIZED
from support import assert_close, convert, random


def both(data, **settings):
    settings |= {"experimental_op_resolver_type": OpResolverType.BUILTIN_REF, "num_threads": 1}
    pair = [cls(model_content=data, **settings) for cls in (flatlite.Interpreter, LiteRT)]
    for interpreter in pair:
        interpreter.allocate_tensors()
    return pair


def invoke(interpreter, *inputs):
    for detail, array in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.set_tensor(detail["index"], array)
    interpreter.invoke()
    return [interpreter.get_tensor(detail["index"]) for detail in interpreter.get_output_details()]


def assert_same_details(ours, theirs):
    """Keys that only newer releases have are left out."""
    for mine, real in zip(ours, theirs, strict=True):
        real["quantization_parameters"].pop("block_size", None)
        assert repr(mine) == repr(real)


@pytest.fixture(scope="module")
def dynamic():
    b = flatlite.Builder()
    x, scale = b.input("x", ("batch", "length", 3)), b.input("scale", ())
    rows = b.reshape(x * scale, (x.shape[1], x.shape[0], 3))
    return convert(b.build({"sum": b.sum(x, 1), "rows": rows})).to_bytes()


def test_details_of_quantized_tensors():
    draw, dtype = QUANTIZED["DEPTHWISE_CONV_2D-int8"]
    for seed in range(4):
        ours, real = both(to_bytes(draw(Draw(seed), dtype).model()))
        assert_same_details(ours.get_tensor_details(), real.get_tensor_details()[:4])
        assert_same_details(ours.get_output_details(), real.get_output_details())


def test_resized_inputs(dynamic):
    pair = both(dynamic)
    for shape in (2, 5, 3), (4, 1, 3):
        for interpreter in pair:
            interpreter.resize_tensor_input(
                interpreter.get_input_details()[0]["index"], shape, True
            )
            interpreter.allocate_tensors()
        shapes = [tuple(detail["shape"]) for detail in pair[0].get_output_details()]
        assert shapes == [shape[::2], (shape[1], shape[0], 3)]
        assert_close(*(invoke(each, random(*shape), np.float32(2)) for each in pair))
        assert_same_details(*(each.get_output_details() for each in pair))


def test_signature_runner(dynamic):
    ours, real = both(dynamic)
    assert ours.get_signature_list() == real.get_signature_list()
    inputs = {"x": random(2, 4, 3), "scale": np.array(3, F32)}
    runners = ours.get_signature_runner(), real.get_signature_runner()
    got, wanted = (runner(**inputs) for runner in runners)
    assert_close([got[name] for name in wanted], wanted.values())
    assert_same_details(*([runner.get_input_details()["x"]] for runner in runners))


def test_state_persists_until_it_is_reset():
    case = lstm(Draw(0))
    pair = both(to_bytes(case.model()))
    runs = [[invoke(each, *case.inputs) for each in pair] for _ in range(2)]
    for ours, real in runs:
        assert_close(ours, real)
    assert not np.allclose(runs[0][0], runs[1][0])
    pair[0].reset_all_variables()
    assert_close(invoke(pair[0], *case.inputs), runs[0][1])


def chain(op, shape, length):
    subgraph = Subgraph("main")
    subgraph.inputs = subgraph.outputs = [add_tensor(subgraph, TensorType(F32, shape))]
    for _ in range(length):
        subgraph.outputs = add_operator(subgraph, op, subgraph.outputs)
    return to_bytes(Model([subgraph]))


def test_tensors_are_freed_unless_they_are_asked_for():
    data, x = chain(ops.Neg(), (1 << 18,), 40), random(1 << 18)
    freeing, _ = both(data)
    tracemalloc.start()
    invoke(freeing, x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5 * x.nbytes
    with pytest.raises(ValueError, match="experimental_preserve_all_tensors"):
        freeing.get_tensor(3)
    keeping, _ = both(data, experimental_preserve_all_tensors=True)
    invoke(keeping, x)
    np.testing.assert_array_equal(keeping.get_tensor(3), -x)


def test_writing_through_tensor_feeds_the_run_but_not_its_result():
    ours, _ = both(chain(ops.Reshape((3, 2)), (2, 3), 1))
    ours.tensor(0)()[:] = 5
    ours.invoke()
    ours.tensor(0)()[:] = 7
    np.testing.assert_array_equal(ours.tensor(2)(), np.full((3, 2), 5))


def resize_then_invoke(interpreter):
    interpreter.resize_tensor_input(0, (4, 3))
    interpreter.invoke()


MISTAKES = {  # with the error that the runtime raises
    "dtype": (lambda it: it.set_tensor(0, np.zeros((2, 3))), ValueError),
    "shape": (lambda it: it.set_tensor(0, np.zeros((3, 2), F32)), ValueError),
    "index": (lambda it: it.get_tensor(99), ValueError),
    "signature": (lambda it: it.get_signature_runner("missing"), ValueError),
    "strict": (lambda it: it.resize_tensor_input(0, (4, 3), strict=True), RuntimeError),
    "not_allocated": (resize_then_invoke, RuntimeError),
    "no_model": (lambda it: type(it)(), ValueError),
    "no_file": (lambda it: type(it)(model_path="missing.tflite"), ValueError),
}


@pytest.mark.parametrize("mistake, error", MISTAKES.values(), ids=list(MISTAKES))
def test_mistakes_raise_the_same_kind_of_error(mistake, error):
    for interpreter in both(chain(ops.Neg(), (2, 3), 1)):
        with pytest.raises(error):
            mistake(interpreter)


def test_it_imports_only_numpy_and_flatbuffers():
    script = (
        "import sys; before = set(sys.modules); from flatlite import Interpreter;"
        "print(*{name.split('.')[0] for name in set(sys.modules) - before}"
        " - sys.stdlib_module_names)"
    )
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    imported = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert set(imported.split()) == {"flatlite", "numpy", "flatbuffers"}
