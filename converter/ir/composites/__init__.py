"""Operations that TFLite lacks, as functions over the builder. Every frontend shares them."""

from ....schema.errors import Unsupported

_MOST_STEPS = 1024


def expect_few_steps(count: int, what: str) -> None:
    """Refuse a size for which operators are written one by one, if it is beyond reason."""
    if count > _MOST_STEPS:
        raise Unsupported(
            f"{what} would take {count} steps, and the limit is {_MOST_STEPS}",
            hint="cut the node off with --inputs or --outputs, and compute it in your application",
        )
