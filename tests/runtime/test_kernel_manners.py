"""What constant folding relies on, and sizes that the drawn cases do not reach."""

import math

import numpy as np
import pytest
from flatlite.runtime.executor import Executor
from flatlite.runtime.kernels import erf, evaluate, weighted
from flatlite.schema import ops
from flatlite.schema.dims import symbol
from flatlite.schema.tensor_types import F32, I8, I32, Quantization
from operator_cases import PLAIN, Draw
from operator_files import Case, Operand, constant, to_bytes
from support import assert_close, random, runtime


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", PLAIN)
def test_results_have_the_inferred_types_and_inputs_stay(name):
    for seed in range(4):
        case = PLAIN[name](Draw(seed))
        arrays = [x and np.broadcast_to(x.array, x.array.shape) for x in case.operands]  # read-only
        inferred = case.op.results([x and x.type for x in case.operands])
        for result, type_ in zip(evaluate(case.op, *arrays), inferred, strict=False):
            assert isinstance(result, np.ndarray) and result.dtype == type_.dtype
            assert result.shape == type_.shape or not type_.is_static


def test_movement_keeps_symbolic_sizes():
    sizes = np.array([symbol("n"), 3], object)
    for index in (0, 1):
        (picked,) = evaluate(ops.Gather(), sizes, np.array(index))
        assert picked.dtype == object and picked.item() == sizes[index]


def test_erf():
    x = np.linspace(-6, 6, 100_001, dtype=F32)
    np.testing.assert_allclose(erf(x), [math.erf(value) for value in x], rtol=4e-7)


def matches_reference(case):
    runtime("reference").load(to_bytes(case.model()))
    assert_close(Executor(case.model()).run(case.inputs), runtime("reference").run(case.inputs))


@pytest.mark.parametrize("limit", [1, 5000, 30000], ids=["row", "rows", "images"])
def test_convolution_in_parts(monkeypatch, limit):
    monkeypatch.setattr(weighted, "_MAX_COLUMN_BYTES", limit)
    op = ops.Conv2D(padding="SAME")
    matches_reference(Case(op, random(3, 11, 7, 4), random(6, 3, 3, 2), random(6)))


@pytest.mark.parametrize("stride", [1, 2])
def test_depthwise_convolution_of_many_channels(stride):
    op = ops.DepthwiseConv2D(padding="SAME", stride=(1, stride))
    matches_reference(Case(op, random(2, 4, 5, 260), random(1, 3, 2, 260), random(260)))


def test_softmax_of_many_rows():
    matches_reference(Case(ops.Softmax(), random(700, 99)))


def test_sums_above_2_to_the_24_stay_exact():
    d, unit = Draw(0), Quantization.of(1)
    x, weights = d.array((1, 4001), I8, 100, 127), d.array((16, 4001), I8, 100, 127)
    remainders = np.arange(16)
    bias = (remainders - x.astype(int) @ weights.T)[0].astype(I32)
    operands = Operand(x, unit), constant(weights, unit), constant(bias, unit)
    (result,) = Executor(Case(ops.FullyConnected(), *operands).model()).run([x])
    np.testing.assert_array_equal(result[0], remainders)
