"""Chooses an axis order for each region of nodes that can work in several, by bytes moved.

A transpose next to such a node proposes an order. The region is every connected node that can
take it. If fewer bytes are then reordered at the region's border, the region is rebuilt between
transposes, which cancel against those already there when the graph is next cleaned.
"""

from __future__ import annotations

import itertools
from collections.abc import Container, Iterator

from ...schema import ops
from ...schema.tensor_types import Perm, inverse
from ..ir.graph import Node, Program, Value
from ..options import Options
from ..problems import Problems
from ..targets import Target
from .cleanup import CLEANUP
from .driver import Rewriter, rewrite_graph
from .moves import Move, chains_to, is_move, typical_bytes

_MAX_ROUNDS = 12
# Of equal layouts the one that reorders later wins, so that transposes drift until they meet.
_COST_BEFORE, _COST_AFTER = 1001, 1000
_WIDE_GAIN = 0.75  # a wide region may trade one shared transpose for several, so it must save more


def choose_layouts(program: Program, options: Options, target: Target) -> None:
    for graph in program.graphs():
        b = Rewriter(graph, options, target)
        for _ in range(_MAX_ROUNDS):
            if not _improve_regions(b):
                break
            rewrite_graph(b, CLEANUP, problems := Problems())
            problems.raise_if_any()


def _improve_regions(b: Rewriter) -> bool:
    nodes = b.graph.drop_unused()
    position = {node: index for index, node in enumerate(nodes)}
    tried: set[tuple[Node, Perm, bool]] = set()
    improved = False
    for node in nodes:
        if node not in position or node.op.permuted(tuple(range(_rank(node)))) is None:
            continue
        for wide, perm in itertools.product((False, True), dict.fromkeys(_proposals(node))):
            if (node, perm, wide) in tried or not (region := _region(node, perm, position, wide)):
                continue
            tried.update((member, perm, wide) for member in region)
            if _cost(region, perm) < _cost(region, tuple(sorted(perm))) * (
                _WIDE_GAIN if wide else 1
            ):
                _rebuild(b, sorted(region, key=position.pop), perm)
                improved = True
                break
    b.created.clear()
    return improved


def _rank(node: Node) -> int:
    return max(1, node.output.rank) if node.outputs else 1


def _proposals(node: Node) -> Iterator[Perm]:
    """Axis orders that would turn a neighbouring move into a mere reshape."""
    moves = [_move_into(value) for value in node.operands if value.rank == _rank(node)]
    for value in node.outputs:
        for path in _paths_from(value):
            move = _follow(Move.identity(value.shape), path)
            moves.append(move and move.inverted(value.shape))
    for move in moves:
        if move and move.reorders and (perm := move.as_reshape_then_transpose()):
            yield inverse(perm)


def _region(seed: Node, perm: Perm, candidates: dict[Node, int], wide: bool) -> dict[Node, None]:
    """If `wide`, nodes that read the same value are connected too: they share its transpose."""
    region: dict[Node, None] = {}
    read: set[Value] = set()
    pending: list[Node | None] = [seed]
    while pending:
        node = pending.pop()
        if node and node not in region and node in candidates and _takes(node, perm):
            region[node] = None
            for value in node.operands:
                if value.rank == len(perm) and not value.constant and value not in read:
                    read.add(value)
                    pending += [value.producer, *(value.users if wide else ())]
            pending += [user for value in node.outputs for user in value.users]
    return region


def _takes(node: Node, perm: Perm) -> bool:
    if not node.outputs or node.output.rank != len(perm) or node.output.constant:
        return False
    per_axis = any(value.type.is_per_axis for value in (*node.operands, *node.outputs))
    return not per_axis and node.op.permuted(perm) is not None


def _cost(region: dict[Node, None], perm: Perm) -> int:
    """Bytes reordered at the region's border if it works in this order."""
    entering = (x for node in region for x in node.operands if x.producer not in region)
    before = sum(_cost_to_enter(x, perm, region) for x in dict.fromkeys(entering) if not x.constant)
    after = sum(_cost_to_leave(x, perm, region) for node in region for x in node.outputs)
    return _COST_BEFORE * before + _COST_AFTER * after


def _cost_to_enter(value: Value, perm: Perm, region: dict[Node, None]) -> int:
    if 0 in value.shape:
        return 0
    chain = next(chains_to(value))
    if chain.source.producer in region:  # counted where it leaves
        return typical_bytes(value) * (perm != tuple(sorted(perm)))
    padded = (1,) * (len(perm) - value.rank) + value.shape
    move = _follow(chain.move, [ops.Reshape(padded), ops.Transpose(perm)])
    if move is None:
        return 2 * typical_bytes(value)
    # A reordering that other nodes need anyway costs nothing more.
    start = Move.identity(chain.source.shape)
    others = (_follow(start, path) for path in _paths_from(chain.source, region))
    is_shared = any(other and other[:2] == move[:2] for other in others)
    return typical_bytes(value) * (move.reorders and not is_shared)


def _cost_to_leave(value: Value, perm: Perm, region: dict[Node, None]) -> int:
    if 0 in value.shape:
        return 0
    restored = _follow(Move.identity(ops.pick(value.shape, perm)), [ops.Transpose(inverse(perm))])
    moves = [_follow(restored, path) for path in _paths_from(value)]
    if any(user not in region and not is_move(user.op) for user in value.users):
        moves.append(restored)
    distinct = {move[:2] for move in moves if move and move.reorders}
    return typical_bytes(value) * (len(distinct) + 2 * moves.count(None))


def _move_into(value: Value) -> Move | None:
    return next(chains_to(value)).move if is_move(value.op) and 0 not in value.shape else None


def _paths_from(value: Value, ignored: Container[Node] = ()) -> Iterator[list[ops.Op]]:
    """The reshapes and transposes between a value and each of their other users."""
    pending = [(user, []) for user in value.users if is_move(user.op)]
    while pending:
        node, before = pending.pop()
        path, users = [*before, node.op], node.output.users
        pending += [(user, path) for user in users if is_move(user.op)]
        if any(not is_move(user.op) and user not in ignored for user in users):
            yield path


def _follow(move: Move | None, path: list[ops.Op]) -> Move | None:
    for op in path:
        move = move and move.then(op)
    return move


def _rebuild(b: Rewriter, region: list[Node], perm: Perm) -> None:
    permuted: dict[Value, Value] = {}
    for node in region:
        b.origin = node.origin
        for value in node.operands:
            if value not in permuted:
                fixed = value.type.size == 1 and value.rank < len(perm)
                permuted[value] = (
                    value if fixed else b.transpose(b.with_rank(value, len(perm)), perm)
                )
        op = node.op.permuted(perm)
        assert op is not None
        inputs = [value and permuted[value] for value in node.inputs]
        results = b.emit_all(op, inputs, [value.quantization for value in node.outputs])
        permuted.update(zip(node.outputs, results, strict=True))
    for node in reversed(region):
        b.origin = node.origin
        b.replace_node(
            node, [b.transpose(permuted[value], inverse(perm)) for value in node.outputs]
        )
    b.graph.prune(b.created)
    b.created.clear()
