"""The module itself, as the reference for its conversion."""
# pyright: reportMissingImports=false

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.export.graph_signature import ConstantArgument
from torch.utils import _pytree as pytree

from ....schema.errors import CheckFailed
from ....schema.tensor_types import Array
from ..source import Reference
from .exporting import Exported, evaluating


class ModuleReference(Reference):
    def __init__(self, exported: Exported) -> None:
        self.name = f"PyTorch {torch.__version__}"
        self._exported = exported
        self._traced = {node.name: node.meta.get("val") for node in exported.program.graph.nodes}

    def run(
        self, signature: str, inputs: Mapping[str, Array], tensors: Sequence[str]
    ) -> dict[str, Array]:
        exported, names = self._exported, iter(self._exported.inputs)
        try:
            leaves = [
                x.value if isinstance(x, ConstantArgument) else self._like(x, inputs[next(names)])
                for x in exported.arguments
            ]
            args, kwargs = pytree.tree_unflatten(leaves, exported.program.call_spec.in_spec)
            with evaluating(exported.module):
                results = pytree.tree_leaves(exported.module(*args, **kwargs))
        except Exception as error:  # the module's own code
            headline = str(error).strip().partition("\n")[0]
            raise CheckFailed(f"the module raised {type(error).__name__}: {headline}") from error
        return {name: _array(results[place]) for name, place in exported.outputs.items()}

    def _like(self, argument: Any, array: Array) -> Any:
        traced = self._traced[argument.name]
        if not isinstance(traced, torch.Tensor):  # a symbolic number
            return array.item()
        return torch.tensor(array, dtype=traced.dtype, device=traced.device)


def _array(result: Any) -> Array:
    tensor = torch.as_tensor(result)
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True)
