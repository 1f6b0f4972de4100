"""What stands in for a tensor that cannot be converted. It matters only if an output needs it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from .....schema.errors import Error
from ....ir.labels import Origin


@dataclass(frozen=True, eq=False, repr=False)
class Failed:
    origin: Origin | None
    error: Error | None  # None where the only fault is a failed input
    inputs: Sequence[Any] = ()


def causes(results: Sequence[Any]) -> list[Failed]:
    """The failures with an error of their own that these results depend on, earliest first."""
    found = list(dict.fromkeys(x for x in results if isinstance(x, Failed)))
    seen = set(found)
    for failure in found:
        for x in failure.inputs:
            if isinstance(x, Failed) and x not in seen:
                seen.add(x)
                found.append(x)
    return [failure for failure in reversed(found) if failure.error]
