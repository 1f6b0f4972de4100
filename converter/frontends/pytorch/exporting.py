"""Runs PyTorch's exporter, and keeps what is needed to call the module the same way."""
# pyright: reportMissingImports=false

from __future__ import annotations

import copy
import shutil
import tempfile
import weakref
from collections.abc import Generator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind
from torch.utils import _pytree as pytree

from ....schema.errors import Unsupported, UsageError
from ...options import Options

_HALF = torch.float16, torch.bfloat16


class Exported:
    """`path` is the ONNX file, which lasts as long as this object."""

    def __init__(self, model: Any, options: Options) -> None:
        self.notes: list[str] = []
        if not find_spec("onnxscript"):
            raise Unsupported(
                "PyTorch's exporter needs onnxscript", hint="run `pip install onnx onnxscript`"
            )
        if isinstance(model, torch.export.ExportedProgram):
            self.module, result = model.module(), _export(model)
        else:
            args, kwargs = self._prepare(model, options.example_inputs)
            with evaluating(self.module):
                result = _export(
                    self.module, args, kwargs=kwargs, dynamic_shapes=options.dynamic_shapes
                )
        self.program, graph = result.exported_program, result.model.graph
        signature = self.program.graph_signature
        if changed := list(signature.buffers_to_mutate.values()):
            raise Unsupported(
                f"the module changes its buffer {changed[0]!r} when it is called",
                hint="take that state as an input, and return the new one as an output",
            )
        self.arguments = [s.arg for s in signature.input_specs if s.kind is InputKind.USER_INPUT]
        self.inputs = [x.name for x in self.arguments if not isinstance(x, ConstantArgument)]
        self.outputs = _output_names(self.program, self.inputs)
        _rename_ends(graph, [*self.inputs, *self.outputs])

        folder = tempfile.mkdtemp(prefix="flatlite-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        self.path = Path(folder, "model.onnx")
        result.save(self.path, external_data=True)

    def _prepare(self, model: Any, examples: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
        if not isinstance(model, torch.nn.Module) or isinstance(model, torch.jit.ScriptModule):
            raise UsageError(
                f"cannot convert a {type(model).__name__}",
                hint="give a torch.nn.Module or an ExportedProgram; for TorchScript, convert the"
                " file that torch.onnx.export(model, inputs, PATH, dynamo=False) writes",
            )
        if examples is None:
            raise UsageError(
                "a PyTorch module needs example inputs",
                hint="flatlite.convert(module, example_inputs=(torch.randn(1, 3, 224, 224),))",
            )
        if any(layer.training for layer in model.modules()):
            self.notes.append("the module is in training mode; it was converted as in eval()")
        examples = pytree.tree_map_only(np.ndarray, torch.tensor, examples)
        if any(weights.dtype in _HALF for weights in model.parameters()):
            self.notes.append("the module has 16-bit weights; a float32 copy of it was converted")
            model = copy.deepcopy(model).float()
            examples = pytree.tree_map_only(torch.Tensor, widened, examples)
        self.module = model
        if isinstance(examples, Mapping):
            return (), dict(examples)
        return tuple(examples) if isinstance(examples, tuple | list) else (examples,), {}


def widened(tensor: Any) -> Any:
    return tensor.float() if tensor.dtype in _HALF else tensor


@contextmanager
def evaluating(module: Any) -> Generator[None]:
    """Inference mode for a while. `eval()` would not do: exported modules refuse it."""
    training = [layer for layer in module.modules() if layer.training]
    try:
        for layer in training:
            layer.training = False
        with torch.no_grad():
            yield
    finally:
        for layer in training:
            layer.training = True


def _export(model: Any, args: tuple[Any, ...] = (), **settings: Any) -> Any:
    try:
        return torch.onnx.export(model, args, dynamo=True, verbose=False, **settings)
    except Exception as error:  # the module's own code ran, so it may be anything
        cause = error
        while cause.__cause__:
            cause = cause.__cause__
        headline = str(cause).strip().partition("\n")[0]
        raise Unsupported(
            f"PyTorch cannot export the model: {type(cause).__name__}: {headline}",
            hint="it must pass torch.export.export and return only tensors;"
            " for a transformers model, set config.use_cache = False",
        ) from error


def _output_names(program: Any, taken: list[str]) -> dict[str, int]:
    """Each output's place among the flattened results. Keys and fields give the names."""
    specs = [s for s in program.graph_signature.output_specs if s.kind is OutputKind.USER_OUTPUT]
    structure = pytree.tree_unflatten(range(len(specs)), program.call_spec.out_spec)
    names: dict[str, int] = {}
    for path, place in pytree.tree_flatten_with_path(structure)[0]:
        if isinstance(specs[place].arg, ConstantArgument) and specs[place].arg.value is None:
            continue
        keys = [str(key).strip(".[]'") for key in path]
        name = "_".join(keys if keys and not keys[0].isdigit() else ["output", *keys])
        while name in names or name in taken:
            name += "_out"
        names[name] = place
    return names


def _rename_ends(graph: Any, names: list[str]) -> None:
    inner = [*graph.initializers.values(), *(y for node in graph.all_nodes() for y in node.outputs)]
    for value in inner:
        if value.name in names:
            value.name += " (inner)"
    ends = [*graph.inputs, *graph.outputs]
    if len(ends) != len(names):
        raise Unsupported(
            "the module changes its inputs, or returns more than tensors",
            hint="clone what it changes in place, and return only tensors",
        )
    for value, name in zip(ends, names, strict=True):
        value.name = name
