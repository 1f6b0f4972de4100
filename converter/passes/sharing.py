"""Makes equal weights one value, so that rules can see that changing one would store it twice."""

from __future__ import annotations

from ...schema.constants import ConstantPool
from ..ir.graph import Program, Value


def share_equal_constants(program: Program) -> None:
    for graph in program.graphs():
        pool, first = ConstantPool(), dict[object, Value]()
        for value in dict.fromkeys(value for node in graph.nodes() for value in node.operands):
            if value.constant and value.is_stored and value.rank > 1:
                original = first.setdefault((pool.intern(value.constant), value.type), value)
                if original is not value:
                    graph.replace(value, original)
