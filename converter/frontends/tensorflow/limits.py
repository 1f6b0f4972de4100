"""Functions are inlined, so a small file can describe an endless model."""

from __future__ import annotations

from ....schema.errors import Unsupported

MAX_NESTING = 32
MAX_EXTRA_NODES = 100_000
MAX_COPIES = 50  # of each node, on average


def check_nesting(depth: int) -> None:
    if depth > MAX_NESTING:
        raise Unsupported(
            f"functions, branches and loops nest more than {MAX_NESTING} deep",
            hint="a function that calls itself must be written as a loop",
        )


def too_many_nodes(limit: int) -> Unsupported:
    return Unsupported(
        f"with its functions inlined, the model has more than {limit} nodes",
        hint="write repeated calls as a tf.while_loop",
    )
