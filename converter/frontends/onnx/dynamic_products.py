"""Finds the five nodes that a dynamically quantized matrix product is spelled with."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .messages import messages


def with_dynamic_products(nodes: Sequence[Any], given: Sequence[str]) -> Sequence[Any]:
    """Mul(Cast(MatMulInteger(q, w, zero, w_zero)), Mul(scale, w_scale)) is one
    DynamicQuantizeMatMul, where DynamicQuantizeLinear made q, scale and zero."""
    if not any(node.op_type == "MatMulInteger" for node in nodes):
        return nodes
    producers = {name: node for node in nodes for name in node.output if name not in given}

    def made_by(name: str, op_type: str, inputs: int) -> Any:
        node = producers.get(name)
        return node if node and (node.op_type, len(node.input)) == (op_type, inputs) else None

    def fused(node: Any) -> Any:
        if (node.op_type, len(node.input)) != ("Mul", 2):
            return None
        cast, scales = made_by(node.input[0], "Cast", 1), made_by(node.input[1], "Mul", 2)
        product = cast and made_by(cast.input[0], "MatMulInteger", 4)
        source = product and made_by(product.input[0], "DynamicQuantizeLinear", 1)
        if not (source and scales) or source.output != [
            product.input[0],
            scales.input[0],
            product.input[2],
        ]:
            return None
        inputs = [source.input[0], product.input[1], scales.input[1], product.input[3]]
        names = {"op_type": "DynamicQuantizeMatMul", "domain": "com.microsoft"}
        return messages.Node(name=product.name, input=inputs, output=node.output, **names)

    return [fused(node) or node for node in nodes]
