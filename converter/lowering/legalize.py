"""Rewrites builtins into forms that the target runs, and refuses what is left."""

from __future__ import annotations

from dataclasses import replace

from ...schema import ops
from ...schema.dims import at_least
from ...schema.errors import Unsupported
from ..ir.composites.convolution import pad_spatial
from ..ir.graph import Node, Program, Value
from ..passes.driver import Rewriter, Rules
from ..problems import Problems
from ..targets import Target
from .dtypes import LIMIT_DTYPES, lacks_kernel
from .ranks import LIMIT_RANKS

# These rules come last, with no others beside them: theirs would undo these.
LEGALIZE = Rules(LIMIT_DTYPES, LIMIT_RANKS)


@LEGALIZE.on(ops.Reshape)
def merge_reshapes(b: Rewriter, node: Node) -> Value | None:
    (x,) = node.inputs
    if x.shape == node.output.shape:
        return x
    earlier = x.producer.inputs[0] if isinstance(x.op, ops.Reshape) else None
    return earlier and b.reshape(earlier, node.output.shape)


@LEGALIZE.on(ops.ReverseV2)
def reverse_one_axis_at_a_time(b: Rewriter, node: Node) -> Value | None:
    assert isinstance(node.op, ops.ReverseV2)
    return b.reverse(node.inputs[0], node.op.axes) if len(node.op.axes) != 1 else None


@LEGALIZE.on(ops.Atan2, ops.Prelu)
def broadcast_explicitly(b: Rewriter, node: Node) -> Value | None:
    """ATAN2 broadcasts neither operand, and PRELU only its slope."""
    count = 2 if isinstance(node.op, ops.Atan2) else 1
    spread = [b.broadcast_to(x, node.output.shape) for x in node.inputs[:count]]
    if spread == node.inputs[:count]:
        return None
    return b.emit_like(node, node.op, *spread, *node.inputs[count:])


@LEGALIZE.on(ops.Conv2D, ops.DepthwiseConv2D)
def pad_sparse_windows_explicitly(b: Rewriter, node: Node) -> Value | None:
    """In 2.14, XNNPACK silently miscomputes SAME padding where the windows end before the input."""
    op, (x, *weights) = node.op, node.inputs
    assert isinstance(op, ops.Convolution)
    axes = zip(
        x.shape[1:3], node.output.shape[1:3], op.spans(node.input_types), op.stride, strict=True
    )
    if op.padding == "VALID" or all(at_least((out - 1) * s + k, n) for n, out, k, s in axes):
        return None
    padded = pad_spatial(b, x, op.pads(node.input_types))
    return b.emit_like(node, replace(op, padding="VALID"), padded, *weights)


def verify(program: Program, target: Target) -> None:
    """Refuse every node that the target's kernels would not run."""
    problems = Problems()
    for graph in program.graphs():
        for node in graph.nodes():
            if lacks_kernel(node):
                error = Unsupported(
                    f"TFLite's {node.op.name} does not take {node.inputs[0].dtype.name}",
                    hint="cast the operand to float32 or int32 in the source model",
                )
                problems.add(node.origin, error, node.inputs)
    problems.raise_if_any()
