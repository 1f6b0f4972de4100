"""Imports the main graph between its inputs and outputs, or those that the user named."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from ....schema.dims import Symbolic, symbol
from ....schema.errors import Error, Unsupported, require
from ...ir.graph import DEFAULT_SIGNATURE, Program, Value
from ...options import Options, expect_names
from ..input_shapes import Declared, input_shapes
from .dynamic_products import with_dynamic_products
from .element_types import DTYPES, OTHER_FLOATS, dtype_of, interface_dtype
from .importer import Importer
from .least_sizes import import_while_sizes_hold
from .ordering import needed_nodes
from .reading import OnnxFile, declared_shape
from .registry import OLDEST_OPSET

_FLOAT = 1


class _Declaration(NamedTuple):
    code: int  # of the element type; 0 if it is not known
    shape: Declared


def import_program(file: OnnxFile, options: Options) -> Program:
    graph = file.model.graph
    if file.opsets.get("", OLDEST_OPSET) < OLDEST_OPSET:
        raise Unsupported(
            f"opset {file.opsets['']} is older than {OLDEST_OPSET}, the oldest supported",
            hint="export again, or upgrade it with onnx.version_converter",
        )
    inputs = [value.name for value in file.inputs]
    outputs = list(options.outputs) or [value.name for value in graph.output]
    is_cut = options.inputs or options.outputs
    if is_cut:
        made = [name for node in graph.node for name in node.output]
        expect_names([*options.inputs, *options.outputs], [*inputs, *made], "tensor")
    nodes = with_dynamic_products(graph.node, options.inputs)
    nodes, needed = needed_nodes(nodes, outputs, options.inputs)
    if is_cut:
        inputs = [*options.inputs, *(name for name in inputs if name in needed)]

    wanted = {*inputs, *outputs}
    described = (x for x in (*graph.value_info, *graph.output, *graph.input) if x.name in wanted)
    declarations = dict.fromkeys(wanted, _Declaration(0, None)) | {
        x.name: _Declaration(x.type.tensor_type.elem_type, declared_shape(x)) for x in described
    }
    inner = [x for x in options.inputs if not declarations[x].code or not declarations[x].shape]
    declarations |= _inferred(file, inner, declarations)
    least: dict[str, int] = {}
    while True:
        b = Importer(file, options)
        b.scope.needed = needed
        _declare_inputs(b, {name: declarations[name] for name in inputs}, nodes, least)
        if import_while_sizes_hold(b, nodes, least):
            break
    b.problems.raise_if_any()
    results = {name: _output(b, name, declarations[name].code) for name in outputs}
    return Program({DEFAULT_SIGNATURE: b.finish(results | b.extra_outputs)}, notes=list(b.notes))


def _inferred(file: OnnxFile, names: Sequence[str], known: Any) -> dict[str, _Declaration]:
    """The types of inner tensors, from importing what comes before them, where that can be done."""
    if not names:
        return {}
    try:
        before = import_program(file, Options(outputs=names)).main
    except Error:
        return {name: known[name]._replace(code=known[name].code or _FLOAT) for name in names}
    codes = {dtype: code for code, dtype in DTYPES.items()}
    named = {n: str(n) for x in before.inputs.values() for n in x.shape if isinstance(n, Symbolic)}
    return {
        name: _Declaration(
            codes[x.dtype], [n if isinstance(n, int) else named.get(n) for n in x.shape]
        )
        for name, x in before.outputs.items()
    }


def _declare_inputs(
    b: Importer, inputs: dict[str, _Declaration], nodes: Sequence[Any], least: dict[str, int]
) -> None:
    for name, (code, shape) in inputs.items():
        if not code:
            raise Unsupported(
                f"input {name!r} is not a tensor", hint="export with each tensor as its own input"
            )
        sizes = [size for size in shape or () if isinstance(size, int)]
        possible = len(shape or ()) <= 32 and max(sizes, default=0) < 2**31
        require(possible, f"input {name!r} has an impossible shape")
    shapes = input_shapes({name: shape for name, (_, shape) in inputs.items()}, b.options)
    for name, (code, _) in inputs.items():
        b.note_precision(code)
        dtype = interface_dtype(code)
        scales = b.scaled.of_input(name, dtype, nodes)
        shape = [symbol(n, least.get(n, 0)) if isinstance(n, str) else n for n in shapes[name]]
        x = b.input(name, shape, dtype, scales)
        b.scope.tensors[name] = b.scaled.integers(x) if scales else b.cast(x, dtype_of(code))


def _output(b: Importer, name: str, code: int) -> Value:
    if not isinstance(y := b.tensor(name), Value):
        raise Unsupported(
            f"output {name!r} is not a tensor",
            hint="export with each tensor as its own output, or name tensors with --outputs",
        )
    b.note_precision(code)
    return b.cast(y, interface_dtype(code)) if code in OTHER_FLOATS else b.scaled.typed(y) or y
