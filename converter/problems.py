"""Collects every node that cannot be converted, to report them all in one run."""

from __future__ import annotations

from collections.abc import Iterable

from ..schema.errors import Error, InvalidModel, Unsupported
from .ir.graph import Value
from .ir.labels import Origin

_NODES_SHOWN = 5  # for each cause


class Problems:
    def __init__(self) -> None:
        self._places: dict[tuple[str, str | None], dict[str, None]] = {}
        self._all_invalid = True

    def __bool__(self) -> bool:
        return bool(self._places)

    def add(self, origin: Origin | None, error: Error, inputs: Iterable[Value | None] = ()) -> None:
        place = str(origin or "a node")
        if types := [str(value.type) for value in inputs if value]:
            place += f" on {', '.join(types[:4])}{', ...' * (len(types) > 4)}"
        self._places.setdefault((error.message, error.hint), {})[place] = None
        self._all_invalid &= isinstance(error, InvalidModel)

    def raise_if_any(self) -> None:
        if not self._places:
            return
        count = sum(map(len, self._places.values()))
        lines = [f"{count} node{'s' * (count > 1)} cannot be converted"]
        for (message, hint), places in self._places.items():
            lines += [f"  {place}" for place in list(places)[:_NODES_SHOWN]]
            if len(places) > _NODES_SHOWN:
                lines.append(f"  and {len(places) - _NODES_SHOWN} more like these")
            lines += [f"    {line}" for line in str(Error(message, hint=hint)).splitlines()]
        raise (InvalidModel if self._all_invalid else Unsupported)("\n".join(lines))
