"""Applies rules until none applies. Folding, sharing equal nodes and pruning come with it."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias, TypeVar

from ...schema import ops
from ...schema.errors import Error
from ...schema.tensor_types import TensorType
from ..ir.builder import Builder
from ..ir.graph import Graph, Node, Program, Value
from ..options import Options
from ..problems import Problems
from ..targets import Target

Replacement: TypeAlias = Value | Sequence[Value] | None
Rule: TypeAlias = Callable[["Rewriter", Node], Replacement]
R = TypeVar("R", bound=Rule)

_REWRITES_PER_NODE = 200  # far above what any graph needs; it turns a fault from a hang to an error


class Rules:
    """A set of rules, tried in the order they were declared, before those of the `included`."""

    def __init__(self, *included: Rules) -> None:
        self._included = included
        self._rules: list[tuple[tuple[type[ops.Op], ...], Rule]] = []

    def on(self, *op_types: type[ops.Op]) -> Callable[[R], R]:
        """Declare a rule for nodes of these op types or families.

        A rule returns what replaces the node's results, or None. It must make something smaller,
        so that rewriting ends. Nodes that it builds and does not return are dropped.
        """

        def register(rule: R) -> R:
            self._rules.append((op_types, rule))
            return rule

        return register

    def matching(self, op_type: type[ops.Op]) -> list[Rule]:
        own = [rule for op_types, rule in self._rules if issubclass(op_type, op_types)]
        return own + [rule for rules in self._included for rule in rules.matching(op_type)]


class Rewriter(Builder):
    """The builder that rules are given. It knows what the conversion is for."""

    def __init__(self, graph: Graph, options: Options, target: Target) -> None:
        super().__init__(graph)
        self.options, self.target = options, target
        self.created: list[Node] = []

    def add_node(self, op: ops.Op, inputs: Sequence[Any], types: Sequence[TensorType]) -> Node:
        self.created.append(node := super().add_node(op, inputs, types))
        return node

    def replace_node(self, node: Node, results: Sequence[Value]) -> list[Value]:
        """Use `results` for the node's own. Returns the values that lost a user."""
        for old, new in zip(node.outputs, results, strict=True):
            assert _fits(old.type, new.type), f"{node} was replaced by {new}"
            if new is not old:
                self.graph.replace(old, new)
        if node.op.has_effects:
            self._take_place_of(node)
        return self.graph.prune([node])

    def _take_place_of(self, node: Node) -> None:
        effects = self.graph.effects
        added = [new for new in self.created if new.op.has_effects]
        del effects[len(effects) - len(added) :]
        effects[effects.index(node) : effects.index(node) + 1] = added
        node.set_inputs([])


def _fits(old: TensorType, new: TensorType) -> bool:
    sizes = zip(old.shape, new.shape, strict=False)
    same_sizes = all(a == b or not (isinstance(a, int) and isinstance(b, int)) for a, b in sizes)
    return same_sizes and (old.dtype, old.rank) == (new.dtype, new.rank)


def rewrite(program: Program, rules: Rules, options: Options, target: Target) -> None:
    """Rewrite every graph. Raises one error for all the nodes on which a rule raised."""
    problems, pending, done = Problems(), deque(program.signatures.values()), set()
    while pending:
        if (graph := pending.popleft()) not in done:
            done.add(graph)
            rewrite_graph(Rewriter(graph, options, target), rules, problems)
            pending.extend(inner for node in graph.nodes() for inner in node.subgraphs)
    problems.raise_if_any()


def rewrite_graph(b: Rewriter, rules: Rules, problems: Problems) -> None:
    worklist = _Worklist(nodes := b.graph.drop_unused())
    allowance = _REWRITES_PER_NODE * (len(nodes) + 100)
    by_type: dict[type[ops.Op], list[Rule]] = {}
    seen: dict[object, Node] = {}
    for node in worklist:
        if not node.op.has_effects and not any(value.users for value in node.outputs):
            continue
        if (op_type := type(node.op)) not in by_type:
            by_type[op_type] = [_fold, *rules.matching(op_type)]
        b.origin = node.origin
        try:
            results = _equal_node(node, seen) or _apply_first(b, node, by_type[op_type])
        except Error as error:
            problems.add(node.origin, error, node.inputs)
            results = None
        if results is not None:
            allowance -= 1
            assert allowance, f"rules undo each other at {node}"
            made = (value for new in b.created for value in new.outputs)
            users = [user for value in (*node.outputs, *made) for user in value.users]
            freed = b.replace_node(node, results) + b.graph.prune(b.created)
            # A value with one user left may now merge with it.
            lone = (value.only_user for value in (*freed, *results))
            # Rules look at a node's producers and theirs, so a change matters two steps on.
            later = (u for user in users for value in user.outputs for u in value.users)
            worklist.add_first([*b.created, *filter(None, lone), *users])
            worklist.add_last(later)
        b.created.clear()
    b.origin = None


class _Worklist:
    """Nodes in an order that mostly follows the data, each queued at most once."""

    def __init__(self, nodes: list[Node]) -> None:
        self._queue, self._queued = deque(nodes), set(nodes)

    def add_first(self, nodes: Iterable[Node]) -> None:
        self._queue.extendleft(reversed(self._claim(nodes)))

    def add_last(self, nodes: Iterable[Node]) -> None:
        self._queue.extend(self._claim(nodes))

    def _claim(self, nodes: Iterable[Node]) -> list[Node]:
        new = [node for node in dict.fromkeys(nodes) if node not in self._queued]
        self._queued.update(new)
        return new

    def __iter__(self) -> Any:
        while self._queue:
            self._queued.remove(node := self._queue.popleft())
            yield node


def _apply_first(b: Rewriter, node: Node, rules: Sequence[Rule]) -> Sequence[Value] | None:
    for rule in rules:
        replacement = rule(b, node)
        results = [replacement] if isinstance(replacement, Value) else replacement
        if results is not None and (node.op.has_effects or list(results) != node.outputs):
            return results
        if b.created:
            b.graph.prune(b.created)
            b.created.clear()
    return None


def _equal_node(node: Node, seen: dict[object, Node]) -> list[Value] | None:
    """The results of an earlier node that computes the same."""
    if node.op.has_effects or any(value.is_variable for value in node.operands):
        return None
    key = node.op, *node.inputs, *node.output_types
    first = seen.setdefault(key, node)
    if first is node:
        return None
    if first.inputs != node.inputs or not any(value.users for value in first.outputs):
        seen[key] = node
        return None
    return first.outputs


def _fold(b: Rewriter, node: Node) -> Replacement:
    """Rewrites may have made a node's inputs known."""
    known = node.inputs and all(value.constant for value in node.operands)
    if not known or node.op.has_effects or node.output.is_stored or node.subgraphs:
        return None
    results = b.emit_all(node.op, node.inputs, [value.quantization for value in node.outputs])
    return results if all(value.is_stored for value in results) else None
