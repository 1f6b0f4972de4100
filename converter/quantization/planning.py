"""Gives each node a precision, from what the kernels allow and what the user pinned."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import TypeAlias

import numpy as np

from ...schema import ops
from ...schema.errors import Unsupported
from ..ir.graph import Graph, Node, Program, Value
from ..options import expect_names
from ..problems import Problems
from . import kernels, roles
from .calibration import Ranges
from .encoding import INT4_BLOCK
from .request import Precision, Request
from .weights import array_of

Plan: TypeAlias = dict[Node, Precision]  # a node that is not in it is copied as it is

_MIXED_RANGES = 16  # a part this much narrower than the whole would be left with four bits
_SILENT = 1e-3  # a part no wider than this is taken to say nothing


def _matches(name: str, pattern: str) -> bool:
    return name == pattern or fnmatchcase(name, pattern)


def check_pins(program: Program, request: Request) -> None:
    nodes = (node for graph in program.graphs() for node in graph.nodes()) if request.pins else ()
    names = dict.fromkeys(name for node in nodes for name in roles.source_names(node))
    for pattern in request.pins:
        if not any(_matches(name, pattern) for name in names):
            expect_names([pattern], names, "layer")


def pinned(node: Node, request: Request) -> Precision | None:
    """Of several patterns that match, the last counts."""
    for pattern, precision in reversed(request.pins.items()):
        if any(_matches(name, pattern) for name in roles.source_names(node)):
            return precision
    return None


def float_form(node: Node, request: Request, wanted: Precision = Precision.DYNAMIC) -> Precision:
    """The nearest to `wanted` that the node can have, of the precisions with float data."""
    if wanted in (Precision.FLOAT, Precision.FLOAT16):
        return wanted
    slots = roles.weight_axes(node)
    if not slots or not request.has_hybrid_kernels or roles.is_channel_affine(node):
        return Precision.FLOAT
    if not all(_is_finite(node.inputs[slot]) for slot in slots):
        return Precision.FLOAT
    if wanted is Precision.WEIGHTS or not roles.has_constant_weights(node):
        return Precision.WEIGHTS
    if not kernels.has_fast_hybrid_kernel(node):
        return Precision.WEIGHTS
    weights = node.inputs[1]
    is_tied = any(isinstance(user.op, ops.Gather) for user in weights.users)  # one copy serves both
    in_blocks = roles.is_pointwise(node) and weights.shape[-1] % INT4_BLOCK == 0 and not is_tied
    in_blocks &= weights.shape[0] >= 4  # or the kernel outside XNNPACK refuses it
    is_dense = isinstance(node.op, ops.FullyConnected) or request.target.name == "cpu"
    return wanted if wanted is Precision.INT4 and in_blocks and is_dense else Precision.DYNAMIC


def _is_finite(constant: Value) -> bool:
    """And no mask, whose huge entries would flatten the others."""
    array = array_of(constant)
    return bool(np.maximum(array.max(), -array.min()) < 1e12)


def plan_weights(graph: Graph, request: Request) -> Plan:
    """For the modes that need no ranges, and for subgraphs, whose ranges cannot be observed."""
    default = Precision.DYNAMIC if request.precision.dtype else request.precision
    return {
        node: float_form(node, request, pinned(node, request) or default)
        for node in graph.nodes()
        if roles.computes_in_float(node)
    }


def obstacle(node: Node, precision: Precision, request: Request, ranges: Ranges) -> str | None:
    """Why the node cannot have an integer precision."""
    assert precision.dtype
    if not kernels.runs_in_integers(node, precision.dtype, request) or node.is_quantized:
        return f"{node.op.name} has no {precision.value} kernel that the target runs correctly"
    data = roles.float_operands(node)
    if isinstance(node.op, ops.Weighted):
        if not roles.has_constant_weights(node):
            return f"{node.op.name} needs constant weights to run in integers"
        data = data[:1]
    for value in (*data, *filter(roles.is_activation, node.outputs)):
        if value not in ranges or not ranges[value].is_bounded:
            return "its values are infinite or huge on the calibration data"
    return None


def plan_integers(graph: Graph, request: Request, ranges: Ranges, in_float: Iterable[Node]) -> Plan:
    plan: Plan = {}
    problems = Problems()
    choices = [request.precision, *[Precision.INT16] * (request.fallback == "int16")]
    for node in filter(roles.computes_in_float, graph.nodes()):
        pin = pinned(node, request)
        obstacles = {
            p: obstacle(node, p, request, ranges) for p in ([pin] if pin else choices) if p.dtype
        }
        possible = [precision for precision, reason in obstacles.items() if reason is None]
        if possible and (pin or request.fallback != "float" or not _prefers_float(node, request)):
            plan[node] = possible[0]
            continue
        plan[node] = float_form(node, request, pin or Precision.DYNAMIC)
        if obstacles and (pin or request.fallback != "float") and not _only_imports(node):
            hint = None if pin else _way_around(node, request)
            error = Unsupported(str(obstacles[pin or choices[0]]), hint=hint)
            problems.add(node.origin, error, node.inputs)
    problems.raise_if_any()
    for name, output in graph.outputs.items():
        _keep_parts_apart(name, output, plan, request, ranges)
    if request.fallback == "float":
        _spread_float(plan, request)
    return plan | dict.fromkeys(in_float, Precision.FLOAT)


def _way_around(node: Node, request: Request) -> str | None:
    ways = ["--fallback float lets it run in float"] * (request.target.name != "npu")
    if isinstance(node.op, ops.While | ops.Recurrent):
        ways.append("--rnn unrolled writes a recurrent layer as plain operators")
    return "; ".join(ways) or None


def _only_imports(node: Node) -> bool:
    """It turns integers or truth values into real data, as a model's input would."""
    return isinstance(node.op, ops.Cast) and not roles.float_operands(node)


def _prefers_float(node: Node, request: Request) -> bool:
    is_table = isinstance(node.op, ops.Gather) and roles.weight_axes(node)  # for its row scales
    return request.has_hybrid_kernels and bool(
        is_table or kernels.is_better_in_float(node, request)
    )


def mixed_parts(output: Value, ranges: Ranges) -> Sequence[Value]:
    """The tensors joined in an output, if one scale cannot serve them all."""
    _, parts = roles.joined_parts(output)
    intervals = {part: ranges[part].interval for part in parts if part in ranges}
    spans = {x: high - low for x, (low, high) in intervals.items() if high - low > _SILENT}
    is_mixed = spans and max(spans.values()) > _MIXED_RANGES * min(spans.values())
    return list(spans) if is_mixed else ()


def part_name(part: Value) -> str:
    return part.label.name if part.label else roles.name_of(part.producer) if part.producer else "?"


def _keep_parts_apart(
    name: str, output: Value, plan: Plan, request: Request, ranges: Ranges
) -> None:
    """Parts such as boxes and scores are dequantized first, and joined in float."""
    if not (parts := mixed_parts(output, ranges)):
        return
    if not request.io_dtype:
        plan.update(dict.fromkeys(roles.joined_parts(output)[0], Precision.FLOAT))
    elif request.io_dtype.itemsize == 1:
        spans = ", ".join(
            "{!r} in {:.3g}..{:.3g}".format(part_name(x), *ranges[x].interval) for x in parts
        )
        raise Unsupported(
            f"one {request.io_dtype} scale cannot hold the parts of the output {name!r}: {spans}",
            hint=f"return them apart, with --outputs {','.join(map(part_name, parts))}, "
            "or leave the outputs float",
        )


def _neighbours(node: Node) -> Iterator[Node]:
    yield from (x.producer for x in node.operands if roles.is_activation(x) and x.producer)
    yield from (user for y in node.outputs if roles.is_activation(y) for user in y.users)


def _spread_float(plan: Plan, request: Request) -> None:
    """The cheap nodes around a float one follow it up to the next layers, to save conversions.

    That keeps a whole layer norm, and the residual stream that it reads, in float.
    """
    free = {node for node in plan if plan[node].dtype and not pinned(node, request)}
    pending = [
        node
        for node in plan
        if not plan[node].dtype and not roles.is_layer(node) and not pinned(node, request)
        if not isinstance(node.op, ops.Reshape | ops.Transpose | ops.Concatenation)
    ]
    while pending:
        for node in _neighbours(pending.pop()):
            if node in free and plan[node].dtype and not roles.is_layer(node):
                plan[node] = float_form(node, request)
                pending.append(node)
    if request.has_hybrid_kernels and kernels.scales_dense_rows(request):
        # Between float nodes, scales found at run time are as fast as fixed ones, and closer.
        stranded = [node for node in free if _is_stranded(node, plan)]
        forms = {node: float_form(node, request) for node in stranded}
        plan.update({node: form for node, form in forms.items() if form is Precision.DYNAMIC})


def _is_stranded(node: Node, plan: Mapping[Node, Precision]) -> bool:
    if not roles.has_constant_weights(node) or not roles.is_pointwise(node):
        return False
    if node.inputs[0].producer not in plan:
        return False
    return not any(plan.get(other, Precision.FLOAT).dtype for other in _neighbours(node))
