"""A GraphDef or a SavedModel as a source."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ....schema.errors import Error, Unsupported
from ....schema.tensor_types import F32
from ...ir.builder import Builder
from ...ir.composites.recurrent import unroll_limit
from ...ir.graph import Graph, Program, Value
from ...ir.labels import Origin
from ...options import Options, expect_names
from ...problems import Problems
from ..source import Description, Reference, Source
from .graphs import Tensor
from .importer import PLACEHOLDER_OPS, STRUCTURAL_OPS, Importer
from .input_types import InputType, input_type, pinned_inputs
from .interface import Interface, declaration, interfaces, twins
from .operators.failures import Failed, causes
from .operators.spectral import Complex
from .operators.table import find_operator
from .reading import TensorFlowFile
from .tensors import OTHER_FLOATS, computed_dtype, interface_dtype, type_name
from .variables import Variables

_NAMES_SHOWN = 8


class TensorFlowSource(Source):
    def __init__(self, path: Path, options: Options) -> None:
        super().__init__(path, options)
        self._path = path
        self.types_met: set[str] = set()  # by `load`

    @cached_property
    def file(self) -> TensorFlowFile:
        return TensorFlowFile(self._path)

    @cached_property
    def interfaces(self) -> dict[str, Interface]:
        return interfaces(self.file, self.options)

    @cached_property
    def variables(self) -> Variables:
        """What one signature changes, another may read."""
        return Variables(self.file, (x for each in self.interfaces.values() for x in each.roots))

    @cached_property
    def twins(self) -> dict[str, str]:
        return twins(self.file, self.interfaces)

    def load(self) -> Program:
        inputs = {key: self._inputs(interface) for key, interface in self.interfaces.items()}
        pinned = pinned_inputs(inputs, self.options)
        graphs = {key: self._graph(key, pinned[key]) for key in inputs if key not in self.twins}
        roots = (x.node for interface in self.interfaces.values() for x in interface.roots)
        given = {x for interface in self.interfaces.values() for x in interface.inputs.values()}
        notes = [
            f"{node.name!r} keeps its default value; name it in --inputs to make it an input"
            for node in self.file.graph.needed_by(roots, given)
            if node.op == "PlaceholderWithDefault" and Tensor(node.name) not in given
        ]
        notes += [
            f"the source's {name} values are computed in float32"
            for name in OTHER_FLOATS
            if name in self.types_met
        ]
        return Program(graphs, notes=notes, aliases=dict(self.twins))

    def _inputs(self, interface: Interface) -> dict[str, InputType | Error]:
        """A tensor that the model computes has the type that it is found to have, if it is."""
        graph, inputs = self.file.graph, {}
        computed = {
            name: x
            for name, x in interface.inputs.items()
            if x not in interface.declarations
            and not (x.node in graph.nodes and graph.nodes[x.node].op in PLACEHOLDER_OPS)
        }
        uncut = self._uncut(interface, computed) if computed else None
        for name, tensor in interface.inputs.items():
            if uncut and name in computed:
                expect_names([str(tensor)], uncut.tensors, "tensor")
                if isinstance(value := uncut.tensors[str(tensor)], Value):
                    sizes = tuple(n if isinstance(n, int) else None for n in value.shape)
                    inputs[name] = InputType(
                        value.dtype, None if name in self.options.shape else sizes
                    )
                else:
                    place = uncut.producers.get(str(tensor), (graph, tensor))
                    inputs[name] = input_type(declaration(self.file, *place))
            else:
                inputs[name] = input_type(interface.declared(self.file, tensor))
        return inputs

    def _uncut(self, interface: Interface, cuts: Mapping[str, Tensor]) -> Importer:
        """An import of the tensors to be replaced, from the model's own inputs."""
        graph = self.file.graph
        roots = [x for x in cuts.values() if x.node in graph.nodes]
        roots += interface.roots if len(roots) < len(cuts) else []
        needed = graph.needed_by(x.node for x in roots)
        tensors = {n.name: Tensor(n.name) for n in needed if n.op in PLACEHOLDER_OPS}
        inputs = {name: input_type(interface.declared(self.file, x)) for name, x in tensors.items()}
        importer = self._importer(tensors, pinned_inputs({"": inputs}, Options())[""])
        importer.values(roots)
        return importer

    def _importer(
        self, tensors: Mapping[str, Tensor], inputs: Mapping[str, InputType | Error]
    ) -> Importer:
        b, values = Builder(), {}
        for name, x in inputs.items():
            if isinstance(x, Error):
                value = Failed(Origin("input", name), x)
            else:
                value = b.cast(b.input(name, x.shape or (), x.dtype), computed_dtype(x.dtype))
            values[str(tensors[name])] = value
        return Importer(b, self.file, self.variables, values, unroll_limit(self.options))

    def _graph(self, key: str, inputs: Mapping[str, InputType | Error]) -> Graph:
        interface = self.interfaces[key]
        importer = self._importer(interface.inputs, inputs)
        roots = dict(zip(interface.roots, importer.values(interface.roots), strict=True))
        inner = [str(x) for x in interface.outputs.values() if x not in roots]
        expect_names(inner, importer.tensors, "tensor")
        outputs = {
            name: _as_output(name, roots[x] if x in roots else importer.tensors[str(x)])
            for name, x in interface.outputs.items()
        }
        if failures := causes(list(outputs.values())):
            self._refuse(key, failures, outputs)
        self.types_met |= importer.types_met
        for name, x in interface.outputs.items():
            if x in roots and outputs[name].dtype == F32:
                code = interface.declared(self.file, x).type_code
                if type_name(code) in OTHER_FLOATS:
                    outputs[name] = importer.b.cast(outputs[name], interface_dtype(code))
        if interface.is_inside_functions(self.file.graph):  # only now is it known what they need
            return importer.b.build(signatures={key: outputs}).main
        return importer.b.finish(outputs)

    def _refuse(self, key: str, failures: list[Failed], outputs: Mapping[str, Any]) -> None:
        problems = Problems()
        for failure in failures:
            assert failure.error
            values = [x for x in failure.inputs if isinstance(x, Value)]
            problems.add(failure.origin, failure.error, values)
        convertible = [name for name, x in outputs.items() if isinstance(x, Value)]
        convertible += [
            x.label.name
            for failure in failures
            for x in failure.inputs
            if isinstance(x, Value) and x.producer and x.label and not x.constant
        ]
        hints = []
        if names := list(dict.fromkeys(convertible))[:_NAMES_SHOWN]:
            hints.append(f"these can be converted: --outputs {','.join(names)}")
        if others := ", ".join(x for x in self.interfaces if self.twins.get(x, x) != key):
            hints.append(f"this is signature {key!r}; --function picks another: {others}")
        try:
            problems.raise_if_any()
        except Error as error:
            raise type(error)(error.message, hint="\nhint: ".join(hints) or None) from None

    def describe(self) -> Description:
        file, inputs, outputs = self.file, {}, {}
        for interface in self.interfaces.values():
            for types, tensors in (inputs, interface.inputs), (outputs, interface.outputs):
                for name, x in tensors.items():
                    types.setdefault(name, str(interface.declared(file, x)))
        nodes = file.graph.needed_by(
            x.node for each in self.interfaces.values() for x in each.roots
        )
        called = set()
        for node in nodes:
            for name in file.functions_of(node):
                if name not in called:
                    called.add(name)
                    body = file.function(name)
                    nodes += body.needed_by(x.node for x in body.results)
        counts = Counter(node.op for node in nodes)
        known = {*STRUCTURAL_OPS, *file.functions}
        kind = f"SavedModel ({', '.join(file.signatures)})" if file.is_saved_model else "GraphDef"
        unsupported = sorted(op for op in counts if op not in known and not find_operator(op))
        return Description(f"TensorFlow {kind}", inputs, outputs, counts, unsupported)

    def reference(self) -> Reference | None:
        if not find_spec("tensorflow"):
            return None
        from .reference import TensorFlowReference

        return TensorFlowReference(self)


def _as_output(name: str, x: Any) -> Any:
    if isinstance(x, Complex) and x.whole:
        return x.whole
    if isinstance(x, Value | Failed):
        return x
    kind = "complex" if isinstance(x, Complex) else "a list"
    error = Unsupported(f"it is {kind}", hint="return its parts, or its elements stacked")
    return Failed(Origin("output", name), error)
