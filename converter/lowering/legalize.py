"""Rewrites builtins into forms that the target runs, and refuses what is left."""

from __future__ import annotations

from dataclasses import replace

from ...schema import ops
from ...schema.dims import at_least
from ...schema.errors import Unsupported
from ...schema.tensor_types import I16
from ..ir.composites.convolution import convolution, pad_spatial
from ..ir.graph import Node, Program, Value
from ..passes.driver import Replacement, Rewriter, Rules
from ..passes.matching import either_order, made_by
from ..problems import Problems
from ..targets import Target
from ..targets.usage import Usage
from .alternatives import ALTERNATIVES, through_float
from .branches import LIMIT_BRANCHES
from .dtypes import LIMIT_DTYPES, lacks_kernel
from .empty import DROP_EMPTY
from .neutral_ops import LOWER
from .ranks import LIMIT_RANKS

# These rules come last, with no others beside them: theirs would undo these.
LEGALIZE = Rules(LOWER, DROP_EMPTY, LIMIT_DTYPES, LIMIT_RANKS, LIMIT_BRANCHES, ALTERNATIVES)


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


@LEGALIZE.on(ops.Conv3D)
def convolve_in_two_dimensions(b: Rewriter, node: Node) -> Value:
    """CONV_3D is wrong on 2.14 for some strides and dilations, and no delegate has it."""
    op, (x, weights, *bias) = node.op, node.inputs
    assert isinstance(op, ops.Conv3D)
    settings = {"stride": op.stride, "dilation": op.dilation, "pads": op.pads(node.input_types)}
    y = convolution(b, x, b.move_axis(weights, -1, 0), *bias, **settings)
    low, high = ops.ACTIVATIONS[op.activation]
    return y if op.activation == "NONE" else b.clip(y, low, high)


@LEGALIZE.on(ops.BatchMatMul)
def transpose_left_operand(b: Rewriter, node: Node) -> Value | None:
    """Runtimes silently miscompute `adj_x` where the batch axes broadcast."""
    op, (x, y) = node.op, node.inputs
    assert isinstance(op, ops.BatchMatMul)
    if not op.adj_x or x.shape[:-2] == y.shape[:-2]:
        return None
    return b.emit_like(node, replace(op, adj_x=False), b.move_axis(x, -1, -2), y)


@LEGALIZE.on(ops.FullyConnected)
def flatten_implicitly(b: Rewriter, node: Node) -> Value | None:
    """The kernel reads any shape as rows. On Micro, a RESHAPE before it is a copy."""
    op, (x, *weights) = node.op, node.inputs
    if b.target.name != "micro" or not isinstance(x.op, ops.Reshape) or node.output.rank != 2:
        return None
    return b.emit_like(node, replace(op, keep_num_dims=False), x.producer.inputs[0], *weights)


@LEGALIZE.on(ops.Sum)
def sum_int16_in_float(b: Rewriter, node: Node) -> Replacement:
    """Release 2.14 loads SUM on int16, and gives other numbers."""
    wrong = node.is_quantized and node.output.dtype == I16 and b.target.falls_back
    return through_float(b, node) if wrong else None


@LEGALIZE.on(ops.Rsqrt)
def divide_by_root(b: Rewriter, node: Node) -> Value | None:
    """XNNPACK's RSQRT gives NaN for 0, not infinity. It stays where an epsilon keeps 0 away."""
    (x,) = node.inputs
    if node.is_quantized or b.options.is_integer or not b.target.falls_back:
        return None
    guard = made_by(x, ops.Add, ops.Maximum)
    if any(floor.array is not None and (floor.array > 0).all() for _, floor in either_order(guard)):
        return None
    return 1 / b.sqrt(x)


def verify(program: Program, target: Target) -> None:
    """Refuse every node that the target would not run."""
    problems = Problems()
    for graph in program.graphs():
        for node in graph.nodes():
            if error := _refusal(node, target):
                problems.add(node.origin, error, node.inputs)
    problems.raise_if_any()


def _refusal(node: Node, target: Target) -> Unsupported | None:
    if lacks_kernel(node):
        return Unsupported(
            f"TFLite's {node.op.name} does not take {node.inputs[0].dtype.name}",
            hint="cast the operand to float32 or int32 in the source model",
        )
    if not target.falls_back and not all(x.type.is_static for x in (*node.operands, *node.outputs)):
        return Unsupported(
            f"{target.device} needs every size to be known when converting",
            hint="pin the inputs' sizes with --dim NAME=SIZE or --shape INPUT=SIZES",
        )
    if target.accepts_everything or not isinstance(node.op, ops.Builtin):
        return None
    if not (reason := target.refusal(Usage.of(node))):
        return None
    if target.name == "npu" and node.operands[0].dtype.kind == "f" and "float32" in reason:
        return Unsupported(reason, hint="add --quantize int8 --calibration SAMPLES")
    return Unsupported(
        reason, hint="cut it off with --inputs or --outputs, or choose another target or runtime"
    )
