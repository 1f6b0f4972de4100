"""Works around the IF kernel, which swaps its own memory in for that of a branch's results."""

from __future__ import annotations

from ...schema import ops
from ..ir.builder import Builder
from ..ir.graph import Graph, Node, Value
from ..passes.driver import Replacement, Rewriter, Rules

LIMIT_BRANCHES = Rules()


@LIMIT_BRANCHES.on(ops.If)
def compute_results_when_run(b: Rewriter, node: Node) -> Replacement:
    """Results of constants and sizes alone are written at allocation, and would be lost.

    So each goes through a SELECT_V2 on the condition, which becomes one more input.
    """
    if not any(map(_settled_early, node.subgraphs)):
        return None
    condition = b.reshape(node.inputs[0], ())
    for branch in node.subgraphs:
        early, inner = _settled_early(branch), Builder(branch)
        flag = inner.input(f"{branch.name}/condition", (), condition.dtype)
        outputs = branch.outputs.items()
        inner.finish({name: inner.select(flag, y, y) if y in early else y for name, y in outputs})
    return b.emit_all(node.op, [*node.inputs, condition])


def _settled_early(branch: Graph) -> set[Value]:
    late = set(branch.inputs.values())
    for node in branch.nodes():
        if node.op.has_effects or not late.isdisjoint(node.operands):
            late.update(node.outputs)
    return {y for y in branch.results.inputs if y not in late and 0 not in y.shape}
