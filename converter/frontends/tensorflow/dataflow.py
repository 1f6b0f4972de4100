"""Recovers TF1's branches and loops from their Switch, Merge, Enter and Exit nodes."""

from __future__ import annotations

from collections import defaultdict
from functools import cached_property
from typing import NamedTuple, TypeAlias

from ....schema.errors import Unsupported
from .graphs import Body, Node, Tensor
from .limits import check_nesting

# Nodes that hand on their first input. What they mean is dealt with at a Merge or an Exit.
FORWARDING_OPS = "Switch", "RefSwitch", "Enter", "RefEnter", "LoopCond", "NextIteration"
CLOSING_OPS = "Merge", "Exit"

Guard: TypeAlias = frozenset[tuple[Tensor, int]]  # the values that predicates have if a node runs


class Branch(NamedTuple):
    predicate: Tensor
    if_true: Tensor
    if_false: Tensor
    needs: list[Tensor]  # from outside


class Loop(NamedTuple):
    state: list[Tensor]
    initial: list[Tensor]
    updated: list[Tensor]
    predicate: Tensor
    needs: list[Tensor]


class Dataflow:
    def __init__(self, body: Body) -> None:
        self.body = body
        self._guards: dict[str, Guard] = {}
        self._found: dict[str | bytes, Branch | Loop] = {}

    def closed_by(self, node: Node) -> Branch | Loop:
        """Every Exit of a loop gives the same object."""
        try:
            key = node.name if node.op == "Merge" else self._frame(self.state_at(node))
            if key not in self._found:
                self._found[key] = self._branch(node) if isinstance(key, str) else self._loop(node)
        except (LookupError, ValueError):
            raise Unsupported(
                "it does not end a branch or a loop as tf.cond and tf.while_loop make them",
                hint="export with tf.compat.v1.enable_control_flow_v2()",
            ) from None
        return self._found[key]

    def state_at(self, exit_: Node) -> Tensor:
        return self.body.producer(exit_.inputs[0]).inputs[0]

    def _frame(self, state: Tensor) -> bytes:
        return self._input_from(self.body.producer(state), "Enter").attributes["frame_name"].s

    def _input_from(self, merge: Node, op: str) -> Node:
        (source,) = (node for node in map(self.body.producer, merge.inputs) if node.op == op)
        return source

    def _loop(self, exit_: Node) -> Loop:
        entries, merges = self._frames[self._frame(self.state_at(exit_))]
        _, predicate = self.body.producer(exit_.inputs[0]).inputs
        return Loop(
            [Tensor(merge.name) for merge in merges],
            [self._input_from(merge, "Enter").inputs[0] for merge in merges],
            [self._input_from(merge, "NextIteration").inputs[0] for merge in merges],
            predicate,
            [entry.inputs[0] for entry in entries],
        )

    @cached_property
    def _frames(self) -> dict[bytes, tuple[list[Node], list[Node]]]:
        """Each loop's Enter and Merge nodes."""
        frames = defaultdict(lambda: ([], []))
        for node in self.body.nodes.values():
            if node.op in ("Enter", "RefEnter"):
                frames[node.attributes["frame_name"].s][0].append(node)
            elif node.op == "Merge" and self._closes_cycle(node):
                frames[self._frame(Tensor(node.name))][1].append(node)
        return frames

    def _closes_cycle(self, merge: Node) -> bool:
        return any(self.body.producer(x).op == "NextIteration" for x in merge.inputs)

    def _branch(self, merge: Node) -> Branch:
        first, second = merge.inputs
        self._find_guards(merge)
        others = self._guard(second)
        predicate, truth = min((p, t) for p, t in self._guard(first) if (p, 1 - t) in others)
        needs, pending, seen = [predicate], [first, second], {first, second}
        while pending:
            tensor = pending.pop()
            guard = self._guard(tensor)
            if (predicate, 0) in guard or (predicate, 1) in guard:
                fresh = [x for x in self.body.producer(tensor).inputs if x not in seen]
                pending += fresh
                seen.update(fresh)
            else:
                needs.append(tensor)
        return Branch(predicate, *((first, second) if truth else (second, first)), needs)

    def _guard(self, tensor: Tensor) -> Guard:
        node = self.body.producer(tensor)
        if node.name not in self._guards:  # on the way back to a loop's start
            self._find_guards(node)
        guard = self._guards[node.name]
        if node.op not in ("Switch", "RefSwitch"):
            return guard
        predicate = self.body.behind(node.inputs[1], {"Identity": False})
        is_loop = self.body.producer(predicate).op == "LoopCond"
        return guard if is_loop else guard | {(predicate, tensor.position)}

    def _find_guards(self, last: Node) -> None:
        stack = [(last, False)]
        while stack:
            node, is_ready = stack.pop()
            sources = [self.body.nodes[name] for name in node.sources]
            if is_ready:
                data = zip(node.inputs, sources, strict=False)
                guards = [self._guard(x) for x, source in data if source.op != "NextIteration"]
                if node.op == "Merge":
                    guards = [guards[0].intersection(*guards)]
                guards += [self._guards.get(name, frozenset()) for name in node.controls]
                self._guards[node.name] = frozenset().union(*guards)
                check_nesting(len(self._guards[node.name]))
            elif node.name not in self._guards:
                self._guards[node.name] = frozenset()
                stack.append((node, True))
                stack += [(source, False) for source in sources if source.op != "NextIteration"]
