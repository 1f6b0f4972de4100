"""Runs part of a graph on TensorFlow. A `Worker` script: it imports nothing from flatlite."""
# pyright: reportMissingImports=false, reportMissingModuleSource=false

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

# On the CPU, in full precision. Only oneDNN's kernels take NCHW there, so they are left on.
os.environ.update(CUDA_VISIBLE_DEVICES="-1", TF_CPP_MIN_LOG_LEVEL="2")

import numpy as np
import tensorflow
from google.protobuf import text_format
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

tf: Any = tensorflow.compat.v1


class Service:
    def __init__(self) -> None:
        self._loaded: Any = None
        self._session: Any = None

    def name(self) -> str:
        return f"TensorFlow {tensorflow.__version__}"

    def load(self, request: dict[str, Any]) -> None:
        if request == self._loaded:
            return
        part = _harmless_part(_read(request), request)
        with tf.Graph().as_default() as graph:
            tf.import_graph_def(part, name="")
            self._session = tf.Session(graph=graph)
            if request["variables"]:
                self._restore(request["variables"], request["checkpoint"])
        self._loaded = request

    def _restore(self, keys: dict[str, bytes], checkpoint: str) -> None:
        reader, assignments, values = tf.train.NewCheckpointReader(checkpoint), [], {}
        for name, key in keys.items():
            variable = self._session.graph.get_operation_by_name(name).outputs[0]
            array = reader.get_tensor(key.decode())
            values[value := tf.placeholder(array.dtype)] = array
            if variable.dtype == tf.resource:
                assignments.append(tf.raw_ops.AssignVariableOp(resource=variable, value=value))
            else:
                assignments.append(tf.assign(variable, value).op)
        self._session.run(assignments, values)

    def run(self, inputs: list[Any], fetches: dict[str, str], outputs: list[str]) -> dict[str, Any]:
        graph = self._session.graph
        tensors = {
            name: self._given(text) or text
            for name, text in fetches.items()
            if name in outputs or _can_show(graph, text)
        }
        feeds = {f"{_input_name(position)}:0": array for position, array in enumerate(inputs)}
        results = self._session.run(tensors, feeds)
        return {name: np.asarray(array) for name, array in results.items()}

    def _given(self, tensor: str) -> str | None:
        names = list(self._loaded["inputs"])
        return f"{_input_name(names.index(tensor))}:0" if tensor in names else None


def _input_name(position: int) -> str:
    return f"flatlite_input_{position}"


def _read(request: dict[str, Any]) -> Any:
    data, position = Path(request["path"]).read_bytes(), request["meta_graph"]
    root = tf.GraphDef() if position is None else SavedModel()
    if request["is_text"]:
        text_format.Parse(data.decode("utf-8-sig"), root, allow_unknown_field=True)
    else:
        root.ParseFromString(data)
    return root if position is None else root.meta_graphs[position].graph_def


def _harmless_part(whole: Any, request: dict[str, Any]) -> Any:
    """The wanted nodes, reading from placeholders, and the functions that they call."""
    part, wanted = tf.GraphDef(versions=whole.versions), set(request["nodes"])
    part.node.extend(node for node in whole.node if node.name in wanted)
    given = {tensor: _input_name(position) for position, tensor in enumerate(request["inputs"])}
    for node in part.node:
        node.input[:] = [given.get(x if ":" in x else f"{x}:0", x) for x in node.input]
    for name, dtype in zip(given.values(), request["inputs"].values(), strict=True):
        part.node.add(name=name, op="Placeholder").attr["dtype"].type = tf.as_dtype(
            dtype
        ).as_datatype_enum

    functions = {function.signature.name: function for function in whole.library.function}
    harmless, nodes, included = set(request["harmless"]), list(part.node), set()
    for node in nodes:
        if node.op not in harmless and (node.op not in functions or hasattr(tf.raw_ops, node.op)):
            raise ValueError(f"it is not shown the model, which would run {node.op}")
        node.device = ""
        for key in [key for key in node.attr if key.startswith("_")]:
            del node.attr[key]  # hints, which may name other nodes, kernels or sizes
        called = [f.name for value in node.attr.values() for f in (value.func, *value.list.func)]
        for name in (node.op, *called):
            if name in functions and name not in included:
                included.add(name)
                part.library.function.append(functions[name])
                function = part.library.function[-1]
                function.attr.clear()
                function.arg_attr.clear()
                nodes.extend(function.node_def)
    return part


def _can_show(graph: Any, name: str) -> bool:
    try:
        tensor = graph.get_tensor_by_name(name)
    except KeyError:
        return False
    return tensor.dtype.is_floating or tensor.dtype.is_integer or tensor.dtype.is_bool
