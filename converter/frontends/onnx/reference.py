"""onnxruntime, in a child process, as the reference for an ONNX model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ....runtime.workers.process import Worker
from ....schema.errors import CheckFailed
from ....schema.tensor_types import Array
from ..source import Reference
from .element_types import DTYPES
from .messages import messages
from .ordering import needed_nodes

if TYPE_CHECKING:
    from . import OnnxSource
_INTEGER_PRODUCTS = {
    "QLinearConv", "QLinearMatMul", "QGemm", "QAttention", "MatMulInteger",
    "MatMulIntegerToFloat", "DynamicQuantizeMatMul", "DynamicQuantizeLSTM",
}  # fmt: skip


class OnnxRuntimeReference(Reference):
    def __init__(self, source: OnnxSource) -> None:
        self._source = source
        self._worker = Worker("onnxruntime", Path(__file__).with_name("onnxruntime_service.py"))
        self._is_cut = bool(source.options.inputs or source.options.outputs)
        self._shown: list[str] | None = None  # the outputs of an edited model, if one is loaded
        self._widens_weights = False
        self._load_whole()

    def _load_whole(self) -> None:
        if not self._is_cut:
            model = self._source.model
            whole = model if isinstance(model, bytes) else str(model.absolute())
            self._loading = self._worker.submit("load", whole)

    @cached_property
    def name(self) -> str:  # pyright: ignore[reportIncompatibleVariableOverride]
        return self._worker.call("name")

    def run(
        self, signature: str, inputs: Mapping[str, Array], tensors: Sequence[str]
    ) -> dict[str, Array]:
        graph = self._source.file.model.graph
        if any(map(_is_padded_wrongly, graph.node)):
            raise CheckFailed("onnxruntime leaves a pool's dilations out of its auto_pad")
        if not self._widens_weights and any(map(_may_saturate, self._source.file.all_nodes())):
            self._widens_weights = True
            self._worker.submit("widen_weights")
            self._load_whole()
        outputs = {value.name for value in graph.output}
        known = outputs.union(inputs, (name for node in graph.node for name in node.output))
        wanted = [name for name in tensors if name in known]
        is_plain = not self._is_cut and self._shown is None and outputs.issuperset(wanted)
        if not is_plain and not set(wanted) <= set(self._shown or ()):
            self._shown = list(dict.fromkeys([*(self._source.options.outputs or outputs), *wanted]))
            folder = self._source.path and str(self._source.path.absolute().parent)
            self._loading = self._worker.submit("load", self._edited(inputs, self._shown), folder)
        self._loading.result()
        return self._worker.call("run", dict(inputs), wanted)

    def close(self) -> None:
        self._worker.close()

    def _edited(self, inputs: Mapping[str, Array], outputs: Sequence[str]) -> bytes:
        """The model between these tensors. Fields that flatlite does not read are kept."""
        file, cut = self._source.file, self._source.options.inputs
        model = messages.Model()
        model.CopyFrom(file.model)
        graph = model.graph
        if self._is_cut:
            nodes, needed = needed_nodes(file.model.graph.node, outputs, cut)
            declared = [x for x in file.model.graph.input if x.name in needed and x.name not in cut]
            for field in (graph.node, graph.input, graph.value_info):
                del field[:]
            graph.node.extend(nodes)
            graph.input.extend(declared)
            for node in graph.node:  # it may still be needed for another of its outputs
                node.output[:] = [f"{name} (cut)" if name in cut else name for name in node.output]
            codes = {dtype: code for code, dtype in DTYPES.items()}
            for name in cut:
                graph.input.add(name=name).type.tensor_type.elem_type = codes[inputs[name].dtype]
        for tensor in graph.initializer:
            if tensor.name in file.raw_data:
                tensor.raw_data = bytes(file.raw_data[tensor.name])
        del graph.output[:]
        for name in outputs:
            graph.output.add(name=name)
        return model.SerializeToString()


def _may_saturate(node: Any) -> bool:
    return node.op_type in _INTEGER_PRODUCTS


def _is_padded_wrongly(node: Any) -> bool:
    attributes = node.attribute if node.op_type.endswith("Pool") else ()
    is_dilated = any(a.name == "dilations" and max(a.ints, default=1) > 1 for a in attributes)
    return is_dilated and any(a.name == "auto_pad" and b"SAME" in a.s for a in attributes)
