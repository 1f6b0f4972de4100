"""Shared by the quantization tests."""

import flatlite
import numpy as np
from flatlite.converter.validation.metrics import real_values, stored_values
from flatlite.schema.reader import read_model
from support import convert, random, run, runtime


def built(function, *shapes):
    """A model of float inputs x0, x1, ..."""
    b = flatlite.Builder()
    return b.build(function(b, *(b.input(f"x{i}", shape) for i, shape in enumerate(shapes))))


def batches(*shapes, count=30, seed=0):
    return [
        [random(*shape, seed=seed + 10 * i + j) for j, shape in enumerate(shapes)]
        for i in range(count)
    ]


def weights(*shape, seed=0):
    """Of the size that keeps a layer's result as large as its input."""
    return random(*shape, seed=seed) / np.float32(np.prod(shape[1:]) ** 0.5)


def snr(got, want):
    noise = np.square(np.asarray(got, float) - want).sum()
    return 10 * np.log10(np.square(np.asarray(want, float)).sum() / max(noise, 1e-30))


def main_graph(model):
    return read_model(model.to_bytes()).subgraphs[0]


def run_real(model, *inputs, kernels=None):
    """Real values in and out, whatever the file's types."""
    graph = main_graph(model)
    stored = list(map(stored_values, inputs, graph.types(graph.inputs)))
    if kernels:
        runtime(kernels).load(model.path)
    outputs = runtime(kernels).run(stored) if kernels else run(model, *stored)
    return list(map(real_values, outputs, graph.types(graph.outputs)))


def least_snr(model, source, samples, kernels=None):
    """Of the outputs over these samples, against the float conversion."""
    reference = convert(source)
    got = [run_real(model, *inputs, kernels=kernels) for inputs in samples]
    want = [run_real(reference, *inputs, kernels="default") for inputs in samples]
    pairs = zip(zip(*got, strict=True), zip(*want, strict=True), strict=True)
    return min(snr(*(np.concatenate([y.ravel() for y in side]) for side in p)) for p in pairs)


def operand_types(model, code):
    """For each such operator, the names of its inputs' types."""
    graph = main_graph(model)
    found = (graph.types(op.inputs) for op in graph.operators if op.code == code)
    return [["int4" if t.is_int4 else t.dtype.name for t in types if t] for types in found]


def float_operators(model):
    """Those that touch float data, other than to convert it."""
    graph = main_graph(model)
    return [
        op.code
        for op in graph.operators
        if op.code not in ("QUANTIZE", "DEQUANTIZE")
        and any(t and t.dtype == np.float32 for t in graph.types(op.inputs + op.outputs))
    ]


def small_cnn(b, x):
    y = b.conv_2d(x, weights(32, 3, 3, 3), random(32) / 9, 2, "SAME", activation="RELU6")
    z = b.depthwise_conv_2d(y, random(1, 3, 3, 32) / 3, padding="SAME", activation="RELU")
    z = b.conv_2d(b.conv_2d(z, weights(64, 1, 1, 32), activation="RELU"), weights(32, 1, 1, 64))
    y = b.max_pool_2d(y + z, 2)
    return b.fully_connected(b.reshape(y, (1, 192)), weights(10, 192), random(10))


CNN_INPUT = 1, 8, 12, 3
