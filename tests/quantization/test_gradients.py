"""The backward pass, against differences of the real runtime's results."""

import numpy as np
import pytest
from flatlite.converter.quantization.gradients import before_activation, input_gradient
from flatlite.converter.quantization.samples import Sample
from flatlite.converter.quantization.tapping import tap
from quantizing import built, weights
from support import random, runtime

SHAPE = 2, 6, 7, 4
CASES = {
    "conv": lambda b, x: b.conv_2d(x, weights(5, 3, 2, 4), None, (2, 1), "SAME", 1, "RELU"),
    "grouped": lambda b, x: b.conv_2d(x, weights(6, 3, 3, 2), dilation=(1, 2)),
    "depthwise": lambda b, x: b.depthwise_conv_2d(x, random(1, 3, 2, 8), None, 2, "SAME"),
    "transpose_conv": lambda b, x: b.transpose_conv(x, weights(3, 3, 2, 4), None, 2, "SAME"),
    "dense": lambda b, x: b.fully_connected(x, weights(5, 4)),
    "matmul_left": lambda b, x: b.matmul(x, random(4, 3)),
    "matmul_right": lambda b, x: b.matmul(random(3, 1, 1, 5, 7), x),
    "subtrahend": lambda b, x: b.sub(random(4), x),
    "tanh": lambda b, x: b.tanh(x),
    "gelu": lambda b, x: b.gelu(x),
    "softmax": lambda b, x: b.softmax(x, beta=2),
    "log_softmax": lambda b, x: b.log_softmax(x),
    "mean": lambda b, x: b.mean(x, (1, 3)),
    "reduce_max": lambda b, x: b.reduce_max(x, 2),
    "max_pool": lambda b, x: b.max_pool_2d(x, (3, 2), 2, "SAME"),
    "average_pool": lambda b, x: b.average_pool_2d(x, (3, 2), 1),
    "pad": lambda b, x: b.pad(x, [(0, 0), (1, 2), (3, 0), (0, 1)]),
    "transpose": lambda b, x: b.transpose(x, (2, 0, 3, 1)),
    "gather": lambda b, x: b.gather(x, [4, 0, 4], 2),
    "concatenate": lambda b, x: b.concatenate([random(2, 1, 7, 4), x], 1),
    "resize": lambda b, x: b.resize_nearest_neighbor(x, (12, 14)),
}


@pytest.mark.parametrize("function", CASES.values(), ids=list(CASES))
def test_gradient(function):
    graph = built(function, SHAPE).main
    (node,), x, step = graph.nodes(), random(*SHAPE), 1e-4 * random(*SHAPE, seed=1)
    samples = [Sample("", [each]) for each in (x, x + step, x - step)]
    (y,), (above,), (below,) = tap(runtime(), graph, [node.output], samples)

    direction = np.sign(above - below) + random(*y.shape) / 2
    inputs = [value and (value.array if value.constant else x) for value in node.inputs]
    results = {0: (y, before_activation(node.op, y, direction))}
    gradient = input_gradient(node.op, inputs, results, node.inputs.index(graph.inputs["x0"]))
    assert np.vdot(gradient, step) == pytest.approx(np.vdot(direction, above - below) / 2, rel=0.02)
