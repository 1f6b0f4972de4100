"""The normal form of any chain of reshapes and transposes.

A chain cuts its input's elements into factors, reorders the factors, and groups them into axes.
Factors that stay neighbours are merged, so at most reshape-transpose-reshape is left, and the
transpose has the least rank possible.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...schema import ops
from ...schema.dims import Dim, Shape, divide_exactly, product, substitute, symbols_in
from ...schema.errors import InvalidModel
from ...schema.tensor_types import Perm, inverse
from ..ir.builder import Builder
from ..ir.graph import Value

_MAX_CHAIN = 8
_TYPICAL_SIZE = 32


class Move(NamedTuple):
    """reshape(factors), transpose(order), reshape(shape)."""

    factors: Shape
    order: Perm
    shape: Shape

    @staticmethod
    def identity(shape: Shape) -> Move:
        size = product(shape)
        return Move((), (), shape) if size == 1 else Move((size,), (0,), shape)

    @property
    def reorders(self) -> bool:
        """False for a mere reshape, which moves no data."""
        return len(self.order) > 1

    def then(self, op: ops.Op) -> Move | None:
        """This move followed by a reshape or a transpose, if that is one move too."""
        if isinstance(op, ops.Reshape):
            return self._replace(shape=op.shape)
        assert isinstance(op, ops.Transpose)
        if _keeps_order(self.shape, op.perm):
            return self._replace(shape=ops.pick(self.shape, op.perm))
        if (axes := self.pieces_by_axis()) is None:
            return None
        pieces = [piece for axis in op.perm for piece in axes[axis]]
        return _merged(pieces, ops.pick(self.shape, op.perm))

    def inverted(self, source: Shape) -> Move:
        return Move(ops.pick(self.factors, self.order), inverse(self.order), source)

    def as_reshape_then_transpose(self) -> Perm | None:
        """The perm of one transpose that, after some reshape, makes this move."""
        axes = self.pieces_by_axis()
        if axes is None or any(len(pieces) > 1 for pieces in axes):
            return None
        # A unit axis can go anywhere, so it stays behind its neighbour.
        places, place = [], (-1, 0)
        for pieces in axes:
            places.append(place := pieces[0].place if pieces else place)
        return inverse(tuple(sorted(range(len(axes)), key=places.__getitem__)))

    def build(self, b: Builder, x: Value, max_rank: int = 4) -> Value:
        """Make the move with the fewest nodes; above `max_rank`, at the least rank instead."""
        if not self.reorders:
            return b.reshape(x, self.shape)
        limit = max(max_rank, len(self.order))
        late = self.as_reshape_then_transpose() if len(self.shape) <= limit else None
        early = self.inverted(x.shape).as_reshape_then_transpose() if x.rank <= limit else None
        if (
            early
            and x.rank == len(self.shape)
            and (whole := _perm_onto(x.shape, inverse(early), self.shape))
        ):
            return b.transpose(x, whole)
        if late:
            return b.transpose(b.reshape(x, ops.pick(self.shape, inverse(late))), late)
        if early:
            return b.reshape(b.transpose(x, inverse(early)), self.shape)
        return b.reshape(b.transpose(b.reshape(x, self.factors), self.order), self.shape)

    def pieces_by_axis(self) -> list[list[_Piece]] | None:
        """The factors that make up each axis, split where an axis ends inside one."""
        pending = [_Piece((factor, 0), self.factors[factor]) for factor in reversed(self.order)]
        axes = []
        for size in self.shape:
            axes.append(pieces := [])
            while size != 1:
                if not pending:
                    return None
                (factor, part), length = piece = pending.pop()
                if (left := divide_exactly(size, length)) is not None:
                    pieces.append(piece)
                    size = left
                elif (rest := divide_exactly(length, size)) is not None:
                    pieces.append(_Piece(piece.place, size))
                    pending.append(_Piece((factor, part + 1), rest))
                    size = 1
                else:
                    return None
        return None if pending else axes


def common_refinement(before: Shape, after: Shape) -> list[Shape] | None:
    """Each axis of `after`, a reshape of `before`, cut where an axis of `before` ends."""
    factors = tuple(size for size in before if size != 1)
    axes = Move(factors, tuple(range(len(factors))), after).pieces_by_axis()
    return [tuple(piece.size for piece in pieces) or (1,) for pieces in axes] if axes else None


class _Piece(NamedTuple):
    place: tuple[int, int]  # in the input: which factor, and which part of it
    size: Dim


def _merged(pieces: Sequence[_Piece], shape: Shape) -> Move:
    ranks = {place: rank for rank, place in enumerate(sorted(piece.place for piece in pieces))}
    runs: list[list[_Piece]] = []
    for piece in pieces:
        if runs and ranks[runs[-1][-1].place] + 1 == ranks[piece.place]:
            runs[-1].append(piece)
        else:
            runs.append([piece])
    by_place = sorted(range(len(runs)), key=lambda run: runs[run][0].place)
    factors = tuple(product(piece.size for piece in runs[run]) for run in by_place)
    return Move(factors, inverse(tuple(by_place)), shape)


def _keeps_order(shape: Shape, perm: Perm) -> bool:
    moved = [axis for axis in perm if shape[axis] != 1]
    return moved == sorted(moved)


def _perm_onto(source: Shape, perm: Perm, shape: Shape) -> Perm | None:
    """`perm` with its unit axes placed so that it gives `shape`, if they can be."""
    units = [axis for axis, size in enumerate(source) if size == 1]
    others = [axis for axis in perm if source[axis] != 1]
    if [source[axis] for axis in others] != [size for size in shape if size != 1]:
        return None
    return tuple((units if size == 1 else others).pop(0) for size in shape)


def is_move(op: ops.Op | None) -> bool:
    return isinstance(op, ops.Reshape | ops.Transpose)


class Chain(NamedTuple):
    """`move` makes some value from `source`, as `steps` (the values on the way) now do."""

    source: Value
    move: Move
    steps: tuple[Value, ...]


def chains_to(value: Value) -> Iterator[Chain]:
    """Each way to see the value as one move of an earlier one, longest first, itself last."""
    steps, source = [], value
    while source.producer and is_move(source.op) and len(steps) < _MAX_CHAIN:
        steps.insert(0, source)
        source = source.producer.inputs[0]
    for start, first in enumerate([source, *steps]):
        move = Move.identity(first.shape) if 0 not in first.shape else None
        for step in steps[start:]:
            move = move and step.op and move.then(step.op)
        if move:
            yield Chain(first, move, tuple(steps[start:]))


def typical_bytes(value: Value) -> int:
    """A value's size, for weighing costs when some sizes are symbolic."""
    size = value.type.size
    if not isinstance(size, int):
        sizes = dict.fromkeys(symbols_in(value.shape), _TYPICAL_SIZE)
        try:
            size = math.prod(max(1, int(substitute(n, sizes))) for n in value.shape)
        except InvalidModel:  # the model needs larger sizes: at these it divides by zero
            size = math.prod(n if isinstance(n, int) else _TYPICAL_SIZE for n in value.shape)
    return size * value.dtype.itemsize
