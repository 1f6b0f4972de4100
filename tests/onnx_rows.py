"""Compares a few ONNX nodes with onnxruntime, pinned and at two dynamic sizes."""

import re

import numpy as np
import onnx
import pytest
from support import assert_close, convert, onnx_model, run, run_onnxruntime

SIZES = (
    {"N": 2, "S": 5, "T": 3, "D": 6, "H": 9, "W": 10},
    {"N": 1, "S": 8, "T": 7, "D": 7, "H": 12, "W": 7},
)


def case(inputs, nodes, opset=18, tolerance=1e-5, **given):
    """A row of a table. The outputs are the tensors whose names start with y.

    A keyword that names an input is its value, or the (low, high) of random ones. Any other is
    an initializer.
    """
    name = re.sub(r"\W+", "_", f"{nodes} {inputs} {opset}").strip("_")
    return pytest.param((inputs, nodes, opset, tolerance, given), id=name[:120])


def model_of(inputs, nodes, opset=18, **weights):
    outputs = ", ".join(dict.fromkeys(re.findall(r"\by\w*", nodes)))
    return onnx_model(f"({inputs}) => ({outputs}) {{ {nodes} }}", opset, **weights)


def check(row):
    inputs, nodes, opset, tolerance, given = row
    names = re.findall(r"(\w+)\s*(?:,(?![^\[]*\])|$)", inputs)
    model = model_of(inputs, nodes, opset, **{k: v for k, v in given.items() if k not in names})
    symbols = set(re.findall(r"\b[A-Z]\b", inputs))
    pinned = convert(model, dim={symbol: SIZES[0][symbol] for symbol in symbols})
    dynamic = convert(model) if symbols else None
    for converted, sizes in [(pinned, SIZES[0]), *((dynamic, s) for s in SIZES if symbols)]:
        feeds = [feed(value, sizes, given.get(value.name)) for value in model.graph.input]
        assert_close(run(converted, *feeds), run_onnxruntime(model, *feeds), tolerance)


def feed(value, sizes, given):
    tensor = value.type.tensor_type
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    shape = [sizes.get(dim.dim_param, dim.dim_value) for dim in tensor.shape.dim]
    rng = np.random.default_rng([*value.name.encode(), *shape])
    if given is not None and not isinstance(given, tuple):
        return np.array(given, dtype).reshape(shape)
    if dtype.kind == "f":
        return np.array(rng.uniform(*given, shape) if given else rng.normal(size=shape), dtype)
    low, high = given or {"b": (0, 1), "u": (0, 9), "i": (-9, 9)}[dtype.kind]
    return np.array(rng.integers(low, high, shape, dtype, endpoint=True))
