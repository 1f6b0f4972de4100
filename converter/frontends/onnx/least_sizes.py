"""Learns how small the dynamic sizes can be: no convolution or pool gives an empty result.

Exporters spell one length in several ways, with clamps and truncating divisions. Those turn out
equal, and vanish, only once it is known that nothing in them is negative.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from typing import Any

from ....schema.dims import Dim, Symbolic, at_least, substitute, symbols_in
from ...ir.graph import Value
from .importer import Importer

_WINDOWED = ("Conv", "MaxPool", "AveragePool", "QLinearConv", "FusedConv")
_FIRST_CHECKPOINT = 64
_SIZES_TRIED = range(1 << 20)


def import_while_sizes_hold(b: Importer, nodes: Sequence[Any], least: dict[str, int]) -> bool:
    """Import the nodes, or raise some of the `least` sizes and return False to start again.

    That is decided each time the count of nodes doubles, so that all attempts take linear time.
    """
    own = symbols_in(size for x in b.graph.inputs.values() for size in x.shape)
    known, checkpoint = dict(least), _FIRST_CHECKPOINT
    for count, node in enumerate(nodes, 1):
        b.import_nodes([node])
        if own and node.op_type in _WINDOWED:
            result = b.scope.tensors.get(node.output[0])
            for size in result.shape[2:] if isinstance(result, Value) else ():
                if (
                    not at_least(size, 1)
                    and len(used := symbols_in([size])) == 1
                    and used[0] in own
                ):
                    _raise(least, used[0], size)
        if count in (checkpoint, len(nodes)):
            if least != known:
                return False
            checkpoint *= 2
    return True


def _raise(least: dict[str, int], symbol: Symbolic, size: Dim) -> None:
    def is_valid(value: int) -> bool:
        return substitute(size, {symbol: value}) >= 1

    start = least.get(str(symbol), 0)
    found = bisect_left(_SIZES_TRIED, True, start, key=is_valid)
    if start < found < len(_SIZES_TRIED) and not is_valid(start):
        least[str(symbol)] = found
