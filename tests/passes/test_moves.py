"""Chains of reshapes and transposes, and ranks that kernels cannot take."""

from functools import reduce
from math import prod

import flatlite
import numpy as np
import pytest
from flatlite.schema.reader import read_model
from support import assert_close, convert, op_names, random, run

CHAINS = {  # input shape, steps (a tuple is a perm, a list a shape), operators left
    "inverse_pair": ((2, 3, 5, 7), [(0, 2, 3, 1), (0, 3, 1, 2)], "RESHAPE"),
    "order_matters": ((2, 3, 5), [(1, 0, 2), (0, 2, 1)], "TRANSPOSE"),
    "only_unit_axes_move": ((1, 8, 1, 1), [(0, 2, 3, 1)], "RESHAPE"),
    "patches_to_tokens": ((2, 3, 5, 7), [(0, 3, 1, 2), [2, 7, 15], (0, 2, 1)], "RESHAPE"),
    "attention_keys": ((2, 5, 12), [[2, 5, 3, 4], (0, 2, 1, 3), (0, 1, 3, 2)], "TRANSPOSE RESHAPE"),
    "there_and_back": (
        (2, 4, 6, 3),
        [[2, 2, 2, 2, 3, 3], (0, 1, 3, 2, 4, 5), [8, 6, 3], [2, 2, 2, 2, 3, 3], (0, 1, 3, 2, 4, 5)],
        "RESHAPE",
    ),
    "no_common_factors": ((2, 3), [(1, 0), [2, 3], (1, 0)], "TRANSPOSE RESHAPE TRANSPOSE"),
}


def ranks(model, *codes):
    subgraph = read_model(model.path).subgraphs[0]
    chosen = (operator for operator in subgraph.operators if operator.code in codes)
    return [subgraph.tensors[operator.outputs[0]].type.rank for operator in chosen]


def chained(library, x, steps):
    return reduce(
        lambda x, s: (library.reshape if type(s) is list else library.transpose)(x, s), steps, x
    )


@pytest.mark.parametrize("shape, steps, left", CHAINS.values(), ids=CHAINS)
def test_chains(shape, steps, left):
    b, x = flatlite.Builder(), np.arange(prod(shape), dtype=np.float32).reshape(shape)
    model = convert(b.build(chained(b, b.input("x", shape), steps)))
    assert sorted(op_names(model)) == sorted(left.split())
    assert_close(run(model, x), [chained(np, x, steps)], 0)


@pytest.mark.parametrize(
    "perm, rank", [((0, 1, 3, 2, 4, 5), 4), ((5, 4, 3, 2, 1, 0), 5), ((1, 2, 3, 4, 5, 0), 2)]
)
def test_transposes_above_rank_4(perm, rank):
    b, x = flatlite.Builder(), random(2, 3, 4, 5, 6, 7)
    model = convert(b.build(b.transpose(b.input("x", x.shape), perm)))
    assert max(ranks(model, "TRANSPOSE")) <= rank
    assert_close(run(model, x), [x.transpose(perm)], 0)


@pytest.mark.parametrize("target", ["cpu", "gpu"])
@pytest.mark.parametrize("seed", range(15))
def test_high_ranks(seed, target):
    rng = np.random.default_rng(seed)
    shape = rng.integers(2, 4, rng.integers(5, 8))
    x, y = (random(*np.where(rng.random(len(shape)) < 0.6, shape, 1), seed=s) for s in (0, 1))
    pads = rng.integers(0, 2, (len(shape), 2)).tolist()
    index = tuple(slice(0, None, step) for step in rng.integers(1, 3, len(shape)).tolist())
    b = flatlite.Builder()
    first, second = b.input("x", x.shape), b.input("y", y.shape)
    padded = b.pad(b.select(first < second, first * second, 1.0), pads)

    model = convert(b.build([padded[index], b.sum(padded, (0, 2, 4))]), target=target)

    assert max(ranks(model, "MUL", "LESS", "SELECT_V2")) <= 4
    assert max(ranks(model, "PAD", "STRIDED_SLICE"), default=0) <= (4 if target == "gpu" else 5)
    expected = np.pad(np.where(x < y, x * y, np.float32(1)), pads)
    assert_close(run(model, x, y), [expected[index], expected.sum((0, 2, 4))])
