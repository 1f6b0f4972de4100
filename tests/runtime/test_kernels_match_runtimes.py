"""Every operator, with drawn options, shapes and scales, against the real reference kernels."""

import os
from functools import partial
from importlib.util import find_spec

import numpy as np
import pytest
from flatlite.runtime.executor import Executor
from flatlite.schema import ops
from flatlite.schema.reader import read_model
from flatlite.schema.tensor_types import F32
from operator_cases import PLAIN, Draw
from operator_files import to_bytes
from quantized_cases import QUANTIZED
from support import OLD_PYTHON, assert_close, runtime

SEEDS = range(int(os.environ.get("FLATLITE_TEST_SEEDS", "6")))
ROWS = PLAIN | {name: partial(draw, dtype=dtype) for name, (draw, dtype) in QUANTIZED.items()}

MICRO_ONLY = {"ADD_N-int8", "CUMSUM-int8", "SQUARED_DIFFERENCE-int16", "LSTM-int16"}
# The reference kernel drops the window's last channel, or does not exist.
OPTIMIZED_INSTEAD = {"LOCAL_RESPONSE_NORMALIZATION", "FULLY_CONNECTED-blockwise-float32"}

# What 2.14 lacks, and SUM, which it gets wrong.
NOT_ON_OLD = {
    "SUM-int8", "SUM-int16", "EQUAL-int16",
    "GELU-int16", "DIV-int8", "SQRT-int8", "SQRT-int16", "RSQRT-int16",
    "LOG-int8", "LOG-int16", "ELU-int8", "TRANSPOSE_CONV-float32", "requantize-int8",
    "FULLY_CONNECTED-channels-float32", "FULLY_CONNECTED-blockwise-float32",
    "EMBEDDING_LOOKUP-rows-float32", *(name for name in QUANTIZED if "int4" in name),
}  # fmt: skip
ON_MICRO = {
    *(f"{code}-{dtype}" for dtype in ("int8", "int16") for code in (
        "CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV", "BATCH_MATMUL", "ADD",
        "SUB", "MUL", "SQUARED_DIFFERENCE", "RELU", "LEAKY_RELU", "LOGISTIC", "TANH", "SOFTMAX",
        "ABS", "RSQRT", "MAX_POOL_2D", "AVERAGE_POOL_2D", "MEAN", "SUM", "PAD", "CONCATENATION",
        "QUANTIZE", "requantize", "DEQUANTIZE", "LSTM",
    )),
    *(f"{code}-int8" for code in (
        "HARD_SWISH", "PRELU", "DIV", "ELU", "LOG_SOFTMAX", "L2_NORMALIZATION", "RESIZE_BILINEAR",
        "ADD_N", "CUMSUM", "SVDF", "LESS", "EQUAL", "SOFTMAX-to-int16", "CONV_2D-int4",
    )),
}  # fmt: skip


def runtime_is_right(case, kernels):
    """Whether the real kernel takes this case and computes what its operator means."""
    op, types = case.op, [x and x.type for x in case.operands]
    if isinstance(op, ops.BatchMatMul) and ops.is_hybrid(types):
        return types[1].rank == 2 and types[1].shape[op.adj_y] > 1
    if isinstance(op, ops.BatchMatMul) and op.adj_x and types[1].shape[-3:-2] == (1,):
        return kernels != "2.14"  # it merges the wrong axes
    if isinstance(op, ops.Conv2D) and ops.is_hybrid(types):
        return types[1].is_per_axis or op.groups(*types[:2]) == 1
    if isinstance(op, ops.FullyConnected) and kernels == "2.14" and types[1].is_per_axis:
        return not op.keep_num_dims or types[0].rank == 2
    if isinstance(op, ops.Exp) and kernels == "2.14":  # its table overflows 32 bits
        return types[0].quantization.scale * 256 < 15 or types[0].dtype.itemsize > 1
    return True


def compare(name, kernels, real, **settings):
    compared = 0
    for seed in SEEDS:
        case = ROWS[name](Draw(seed))
        if not runtime_is_right(case, kernels):
            continue
        data = to_bytes(case.model(**settings))
        ours = Executor(read_model(data), kernels)
        real.load(data, arena_size=1 << 20)
        for _ in range(1 + case.op.has_effects):
            results = ours.run(case.inputs), real.run(case.inputs)
            try:
                assert_close(*([split_complex(y) for y in side] for side in results))
            except AssertionError as error:
                raise AssertionError(f"seed {seed}: {case}") from error
        compared += 1
    assert compared


def split_complex(array):
    return np.ascontiguousarray(array).view(F32) if array.dtype.kind == "c" else array


@pytest.mark.parametrize("name", sorted(ROWS.keys() - MICRO_ONLY))
def test_litert(name):
    compare(name, "litert", runtime("optimized" if name in OPTIMIZED_INSTEAD else "reference"))


@pytest.mark.skipif(not OLD_PYTHON, reason="FLATLITE_TEST_OLD_PYTHON is not set")
@pytest.mark.parametrize("name", sorted(QUANTIZED.keys() - MICRO_ONLY - NOT_ON_OLD))
def test_release_2_14(name):
    # Its reference kernels are registered for fewer versions than they compute.
    compare(name, "2.14", runtime("reference", OLD_PYTHON), version=1)


@pytest.mark.skipif(not find_spec("tflite_micro"), reason="tflite-micro is not installed")
@pytest.mark.parametrize("name", sorted(ON_MICRO))
def test_micro(name):
    compare(name, "micro", runtime("micro"))


@pytest.mark.parametrize("seed", range(20))
def test_batched_hybrid_product_is_near_the_float_product(seed):
    case = ROWS["BATCH_MATMUL-float32"](Draw(seed))
    x, weights = case.operands
    a = x.array.swapaxes(-1, -2) if case.op.adj_x else x.array
    b = (
        weights.array.swapaxes(-1, -2) if case.op.adj_y else weights.array
    ) * weights.quantization.scale
    (result,) = Executor(case.model()).run(case.inputs)
    half_step = np.full_like(a, abs(a).max() / 254)
    assert (abs(result - a @ b) <= half_step @ abs(b) + 1e-6).all()


def test_every_builtin_is_drawn():
    drawn = {draw(Draw(0)).op.code for draw in ROWS.values()}
    with_subgraphs_or_state = ops.ControlFlow | ops.Stateful
    assert drawn == {
        code for code, op in ops.BUILTINS.items() if not issubclass(op, with_subgraphs_or_state)
    }
