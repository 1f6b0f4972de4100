"""Random graphs agree with onnxruntime. FLATLITE_TEST_GRAPHS sets how many are tried."""

import os

import numpy as np
import pytest
from random_graphs import RandomGraph
from support import convert, run, run_onnxruntime


@pytest.mark.parametrize("seed", range(int(os.environ.get("FLATLITE_TEST_GRAPHS", 200))))
def test_random_graph(seed):
    graph = RandomGraph(seed)
    model, inputs = graph.model(), list(graph.inputs.values())
    expected = run_onnxruntime(model, *inputs)
    channels_last = ["x0"] * (seed % 2)
    if channels_last:
        inputs[0] = np.moveaxis(inputs[0], 1, -1)

    actual = run(convert(model, channels_last=channels_last), *inputs)

    for got, want in zip(actual, expected, strict=True):
        assert got.shape == want.shape
        # Values are of order 1 throughout, so that is the scale of rounding in a small result too.
        np.testing.assert_allclose(got, want, rtol=0, atol=1e-4 * max(1, np.abs(want).max()))
