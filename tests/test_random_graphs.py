"""Random graphs agree with onnxruntime. FLATLITE_TEST_GRAPHS sets how many are tried."""

import os

import numpy as np
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, RuntimeException
from random_graphs import RandomGraph
from support import convert, run, run_onnxruntime

KINDS = [  # of graph, and options
    ({}, {}),
    ({"dynamic": True}, {}),
    ({"large": True}, {}),
    ({}, {"target": "gpu"}),
    ({"dynamic": True, "large": True}, {}),
    ({}, {"runtime_version": "2.9"}),
    ({}, {}),
    ({"dynamic": True}, {"runtime_version": "2.9"}),
    ({}, {"target": "micro"}),
]


def valid_runs(graph, model):
    yield (inputs := list(graph.inputs.values())), run_onnxruntime(model, *inputs)
    for inputs in graph.resized_inputs():
        try:
            expected = run_onnxruntime(model, *inputs)
        except (Fail, InvalidArgument, RuntimeException):
            continue
        if all(y.size for y in expected):
            yield inputs, expected


@pytest.mark.parametrize("seed", range(int(os.environ.get("FLATLITE_TEST_GRAPHS", 200))))
def test_random_graph(seed):
    kind, options = KINDS[seed % len(KINDS)]
    graph = RandomGraph(seed, **kind)
    model, channels_last = graph.model(), ["x0"] * (seed // 14 % 2)

    converted = convert(model, channels_last=channels_last, **options)

    for (first, *others), expected in valid_runs(graph, model):
        actual = run(converted, np.moveaxis(first, 1, -1) if channels_last else first, *others)
        for got, want in zip(actual, expected, strict=True):
            assert got.shape == want.shape
            # Values are of order 1 throughout, so that is the scale of rounding in a small result.
            np.testing.assert_allclose(got, want, rtol=0, atol=1e-4 * max(1, np.abs(want).max()))
