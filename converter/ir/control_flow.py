"""Builder methods for branches and loops, whose bodies are Python functions.

A body may use any value from outside. The runtime's subgraphs may not, so each such value, and
each outer symbol, becomes one more input.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from ...schema import ops
from ...schema.dims import Dim, Symbolic, fresh_symbol, symbols_in
from ...schema.errors import InvalidModel, require
from ...schema.tensor_types import BOOL, TensorType
from .emitting import Operand
from .graph import Graph, Value
from .layers import Layers
from .neutral import DefineSymbol, Sizes


@dataclass
class _Scope:
    graph: Graph
    outer: Graph
    captured: dict[Value, Value] = field(default_factory=dict)  # outer value: input here
    rebuilt: dict[Value, Value] = field(default_factory=dict)  # outer value: its copy here
    results: list[Value] = field(default_factory=list)

    def add_input(self, type_: TensorType) -> Value:
        value = Value(self.graph, type_)
        self.graph.inputs[f"{self.graph.name}/input_{len(self.graph.inputs)}"] = value
        return value

    def finish(self, state_count: int, captured: Sequence[Value], pass_on: bool = False) -> Graph:
        """Give the graph these outer values as its last inputs, and as outputs if `pass_on`."""
        state = list(self.graph.inputs.values())[:state_count]
        extra = [self.captured.get(outer) or Value(self.graph, outer.type) for outer in captured]
        name = self.graph.name
        self.graph.inputs = {f"{name}/input_{i}": x for i, x in enumerate(state + extra)}
        # What a loop passes on unchanged keeps its name, and so its tensor: no step copies it.
        unchanged = dict(enumerate(state + extra)) if pass_on else {}
        self.graph.set_outputs(
            {
                f"{name}/{'input' if unchanged.get(i) is x else 'output'}_{i}": x
                for i, x in enumerate(self.results + extra * pass_on)
            }
        )
        return self.graph


class ControlFlow(Layers):
    def __init__(self, graph: Graph | None = None) -> None:
        super().__init__(graph)
        self._scopes: list[_Scope] = []
        self._size_tensors: dict[tuple[Graph, Symbolic], Value] = {}

    @property
    def in_subgraph(self) -> bool:
        return bool(self._scopes)

    def cond(
        self,
        condition: Value,
        if_true: Callable[[], Sequence[Operand]],
        if_false: Callable[[], Sequence[Operand]],
    ) -> list[Value]:
        """The results of one of two functions, chosen by a one-element bool."""
        if condition.scalar is not None:
            return [self.value(result) for result in (if_true if condition.scalar else if_false)()]
        scopes = self._trace("then", if_true, []), self._trace("else", if_false, [])
        require(len(scopes[0].results) == len(scopes[1].results), "the branches differ in length")
        pairs = zip(scopes[0].results, scopes[1].results, strict=True)
        types = tuple(_covering(a.type, b.type, "the branches' results") for a, b in pairs)
        captured = self._captured(scopes)
        branches = (scope.finish(0, captured) for scope in scopes)
        return self.emit_all(ops.If(types, *branches), [condition, *captured])

    def while_loop(
        self,
        condition: Callable[..., Value],
        body: Callable[..., Sequence[Operand]],
        state: Sequence[Operand],
    ) -> list[Value]:
        """`while condition(*state): state = body(*state)`. Sizes may change from step to step.

        The body is called again whenever it shows that one more size changes.
        """
        initial = [self.value(operand) for operand in state]
        types, changing = [value.type for value in initial], set()
        while True:
            step = self._trace("body", body, types)
            require(len(step.results) == len(types), "the body must return the whole state")
            pairs = zip(types, step.results, strict=True)
            wider = [
                _covering(t, x.type, "a loop's state and its update", changing) for t, x in pairs
            ]
            if wider == types:
                break
            types = wider
        if any(type_.shape[:1] and type_.shape[0] in changing for type_ in types):
            return self._loop_behind_unit_axes(condition, body, initial, types, changing)
        test = self._trace("condition", lambda *x: [self.reshape(condition(*x), ())], types)
        ops.expect_dtype(test.results[0].type, [BOOL], "a loop's condition")
        captured = self._captured([test, step])
        op = ops.While(
            (*types, *(value.type for value in captured)),
            test.finish(len(types), captured),
            step.finish(len(types), captured, pass_on=True),
        )
        return self.emit_all(op, initial + captured)[: len(types)]

    def _loop_behind_unit_axes(
        self,
        condition: Callable[..., Value],
        body: Callable[..., Sequence[Operand]],
        initial: Sequence[Value],
        types: Sequence[TensorType],
        changing: set[Dim],
    ) -> list[Value]:
        """The kernel overlooks a first axis that goes from 0 to 1, so no first axis may change."""
        hidden = [[0] if t.shape[:1] and t.shape[0] in changing else [] for t in types]

        def hide(state: Sequence[Operand]) -> list[Value]:
            return [self.expand_dims(self.value(x), a) for x, a in zip(state, hidden, strict=True)]

        def show(state: Sequence[Value]) -> list[Value]:
            return [self.squeeze(x, axes) for x, axes in zip(state, hidden, strict=True)]

        return show(
            self.while_loop(
                lambda *x: condition(*show(x)), lambda *x: hide(body(*show(x))), hide(initial)
            )
        )

    def result_types(
        self, function: Callable[..., Sequence[Operand]], types: Sequence[TensorType]
    ) -> list[TensorType]:
        """What `function` would give for arguments of these types. Nothing is added."""
        return [result.type for result in self._trace("trial", function, types).results]

    def _trace(
        self, name: str, function: Callable[..., Sequence[Operand]], types: Sequence[TensorType]
    ) -> _Scope:
        scope = _Scope(Graph(name), self.graph)
        self._scopes.append(scope)
        self.graph = scope.graph
        self.graph.builder = self
        try:
            results = function(*map(scope.add_input, types))
            scope.results = [self.local(self.value(result)) for result in results]
            self._capture_symbols(scope)
        finally:
            self.graph = self._scopes.pop().outer
        return scope

    def _capture_symbols(self, scope: _Scope) -> None:
        nodes = scope.graph.nodes(scope.results)
        values = [*scope.results, *(x for node in nodes for x in (*node.operands, *node.outputs))]
        used = symbols_in(size for value in values for size in value.shape)
        for size in dict.fromkeys(used + [s for node in nodes for s in node.symbols()]):
            if not scope.graph.knows(size) and self.knows(size):
                if (key := (scope.outer, size)) not in self._size_tensors:
                    self.graph = scope.outer
                    self._size_tensors[key] = self.sizes(size)
                    self.graph = scope.graph
                outer = self._size_tensors[key]
                scope.captured[outer] = inner = scope.add_input(outer.type)
                self.define(DefineSymbol(size, 0, in_shape=False), inner)

    @staticmethod
    def _captured(scopes: Sequence[_Scope]) -> list[Value]:
        return list(dict.fromkeys(outer for scope in scopes for outer in scope.captured))

    def knows(self, size: Symbolic) -> bool:
        return super().knows(size) or any(scope.outer.knows(size) for scope in self._scopes)

    def local(self, value: Value) -> Value:
        if not isinstance(value, Value) or value.graph is self.graph:
            return super().local(value)
        outers = [scope.outer for scope in self._scopes]
        if value.graph not in outers:
            return super().local(value)
        if _follows_from_constants(value):
            rebuilt = self._scopes[-1].rebuilt
            if value not in rebuilt:
                rebuilt[value] = self._rebuild(value)
            return rebuilt[value]
        for scope in self._scopes[outers.index(value.graph) :]:
            if value not in scope.captured:
                scope.captured[value] = scope.add_input(value.type)
            value = scope.captured[value]
        return value

    def _rebuild(self, value: Value) -> Value:
        if node := value.producer:
            copy = self.emit(node.op, *node.inputs, quantization=value.quantization)
        else:
            assert value.constant
            copy = self.constant(value.constant, None, value.quantization)
        copy.take_label(value.label)
        return copy


def _follows_from_constants(value: Value, depth: int = 4) -> bool:
    """Weights and sizes are made again inside, where kernels and passes then see them as such."""
    if not (node := value.producer):
        return value.is_stored
    is_cheap = isinstance(node.op, Sizes | ops.Movement | ops.Dequantize) and len(node.outputs) == 1
    return bool(is_cheap and depth) and all(
        _follows_from_constants(x, depth - 1) for x in node.operands
    )


def _covering(
    a: TensorType, b: TensorType, what: str, changing: set[Dim] | None = None
) -> TensorType:
    """A type that fits both: each size that differs becomes a symbol, noted in `changing`."""
    if (a.dtype, a.rank, a.quantization) != (b.dtype, b.rank, b.quantization):
        raise InvalidModel(f"{what} differ in type or rank: {a} and {b}")
    changing = set() if changing is None else changing
    shape = tuple(
        m if m == n or m in changing else fresh_symbol()
        for m, n in zip(a.shape, b.shape, strict=True)
    )
    changing.update(size for size, before in zip(shape, a.shape, strict=True) if size != before)
    return a.with_shape(shape)
